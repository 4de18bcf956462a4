"""`vmap`, Jacobians, the solvers and the transforms give the reference's values on a device."""

import numpy as np
import pytest

import croton
import croton.tensor as T
from croton.ifelse import ifelse
from croton.integrate import odeint
from croton.optimize import root


def halvings(x):
    states, _ = croton.scan(lambda y: (y / 2, croton.until(y < 0.1)), outputs_info=x, n_steps=50)
    return states[-1] * states.shape[0]


CASES = {
    "rows that stop by themselves": croton.vmap(halvings),
    "rows that branch": lambda v: croton.vmap(lambda x, k: ifelse(k < 2, v[:2][k] * x, -x))(v, T.arange(v.size)),
    "jacobian": lambda v: T.jacobian(T.sin(T.outer(v, v)).ravel(), v),
    "odeint": lambda v: odeint(lambda y, t: [y[1], -v[0] * y[0]], [v[1], v[2]], [0, 0.5]),
    "root": lambda v: root(lambda x: x**3 + x - v, T.zeros_like(v)),
    "fft": lambda v: T.fft.irfft(T.fft.rfft(T.outer(v, v)) ** 2, is_odd=True),
    "einsum": lambda v: T.einsum("i,ij,jk->k", v, T.outer(v, v), T.outer(v, v + 1)),
}


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(name, quick_device):
    v, value = T.dvector("v"), np.array([0.7, 1.9, 3.3])
    outputs = [y := CASES[name](v), croton.grad(T.cos(y).sum(), v)]
    wanted = croton.function([v], outputs, mode="REFERENCE")(value)
    for got, expected in zip(croton.function([v], outputs, device=quick_device)(value), wanted, strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-7, atol=1e-9)
