"""The special functions that distributions need, against SciPy and finite differences. None of this needs PyMC."""

import numpy as np
import pytest
from scipy import special, stats

import croton
import croton.tensor as T
from croton.ops.elementwise import TABLE
from croton.ops.special import FROM_SCIPY

ORDERS = [1.7, 2.4, 3.1]


@pytest.mark.parametrize("name", [*FROM_SCIPY, "gammainc", "gammaincc", "hyp2f1"])
def test_values_and_slopes(name):
    row, x = TABLE[name], T.dvector()
    orders = ORDERS[: len(row.partials) - 1]
    points = np.linspace(0.05, 0.9, 11) * (-1 if name == "ndtri_exp" else 1)
    if name in ("i0", "i1", "i0e", "i1e", "j0", "j1", "owens_t"):
        points = np.linspace(-4.1, 5, 11)
    y = row(*orders, x)
    value, slope = croton.function([x], [y, croton.grad(y.sum(), x)])(points)
    exact = getattr(special, name)
    np.testing.assert_allclose(value, exact(*orders, points), rtol=1e-13)
    np.testing.assert_allclose(
        slope, (exact(*orders, points + 1e-6) - exact(*orders, points - 1e-6)) / 2e-6, rtol=1e-6, atol=1e-9
    )


def test_the_public_functions():
    x, points = T.dvector(), np.array([0.0, 0.5, 3.0, 40.0])
    lower, upper, tail = croton.function([x], [T.gammal(2.5, x), T.gammau(2.5, x), T.chi2sf(x - 1, 3)])(points)
    np.testing.assert_allclose(lower, special.gammainc(2.5, points) * special.gamma(2.5), rtol=1e-13)
    np.testing.assert_allclose(upper, special.gammaincc(2.5, points) * special.gamma(2.5), rtol=1e-13)
    np.testing.assert_allclose(tail, stats.chi2.sf(points - 1, 3), rtol=1e-12)
    assert T.iv(2, T.fvector()).dtype == "float32"


def test_an_order_has_no_derivative():
    order = T.dscalar()
    with pytest.raises(NotImplementedError, match="jv with respect to its first"):
        croton.grad(T.jv(order, 2.0), order)
