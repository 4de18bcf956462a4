"""Gradients through the front end's compositions, against finite differences."""

import numpy as np
import pytest
from frontend.support import ARRAYS, cases

import croton
import croton.tensor as T

EXPRESSIONS = """
T.repeat(m, 2, 1); T.repeat(m, lv, 0); T.tile(m, (2, 1, 2)); T.roll(m, 1); m[m > 0]; m[1:, [0, 0]]; m.cumprod(1)
T.set_subtensor(m[1:, [0, 0]], m[:2, :2] ** 2); T.inc_subtensor(m[m > 0], m[0, 0]); T.diag(T.diag(m, 1), -1); T.tril(m)
T.logsumexp(m, 0); m.std(1); m.norm(3, 0); m.ptp(1); m[m.argmax(0), T.arange(4)]; T.cov(m); T.tensordot(m, m)
T.nnet.softmax(m); T.nnet.logsoftmax(m); T.nnet.elu(m); T.bincount(lv, m[:, 0]); T.choose([0, 2, 1, 1], m)
T.fill(m[:, :1].sum(), m); m + T.ones_like(m[0, 0]); T.stack([m[0, 0], 1, m.shape[0]]); m[None] @ T.stack([m.T, m.T])
croton.scan(lambda a, b, p, q: p * a + q * b, dict(input=m[0], taps=[-1, 0]), dict(initial=m[1], taps=[-2, -1]))[0]
"""


@pytest.mark.parametrize("expression", [expression for expression, _ in cases(EXPRESSIONS)])
def test_gradient(expression):
    m, point, step = T.dmatrix("m"), ARRAYS["m"], 1e-6
    cost = T.sin(eval(expression, {"T": T, "croton": croton, "m": m, "lv": ARRAYS["lv"]})).sum()
    f = croton.function([m], [cost, T.grad(cost, m)])
    nudges = step * np.eye(point.size).reshape(-1, *point.shape)
    slopes = [(f(point + nudge)[0] - f(point - nudge)[0]) / (2 * step) for nudge in nudges]
    np.testing.assert_allclose(f(point)[1].ravel(), slopes, atol=1e-7)
