"""`root` on hard starts, with derivatives against exact ones."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import croton
import croton.tensor as T
from croton.optimize import root

GRID = np.arange(1, 11) / 11


def boundary_value(x):
    padded = T.concatenate([[0.0], x, [0.0]])
    return 2 * x - padded[2:] - padded[:-2] + (x + GRID + 1) ** 3 / 242


def helical_valley(x):
    angle = T.arctan(x[1] / x[0]) / (2 * np.pi) + 0.5 * (x[0] < 0)
    return [10 * (x[2] - 10 * angle), 10 * (T.sqrt(x[0] ** 2 + x[1] ** 2) - 1), x[2]]


# Each has a start, and the root if there is just one. Several are from More, Garbow and Hillstrom (1981).
PROBLEMS = {
    "Newton would diverge": (T.arctan, 20.0, 0),
    "Newton would leave the domain": (lambda x: T.log(x) + 3, 10.0, np.exp(-3)),
    "a flat start": (lambda x: x**2 - 4, 0.0, None),
    "a double root": (lambda x: (x - 1) ** 2, 3.0, 1),
    "a triple root at zero": (lambda x: x**3, 1.0, 0),
    "zero, under rounding": (lambda x: T.exp(x) - 1, 1.0, 0),
    "a tiny root": (lambda x: x * x / 1e-26 - 1, 1e-7, 1e-13),
    "a huge root": (lambda x: T.sqrt(x) - 1e6, 1.0, 1e12),
    "a steep wall": (lambda x: T.exp(x) - 2, 300.0, np.log(2)),
    "Rosenbrock": (lambda x: [1 - x[0], 10 * (x[1] - x[0] ** 2)], [-120.0, 100], [1, 1]),
    "badly scaled": (lambda x: [1e4 * x[0] * x[1] - 1, T.exp(-x).sum() - 1.0001], [0.0, 1], None),
    "helical valley": (helical_valley, [-1.0, 0, 0], [1, 0, 0]),
    "singular at the start": (lambda x: [x[0] ** 2 - 1 + x[1], x[1] - 3 * x[0] * x[1] - 0.5], [0.0, 0], None),
    "boundary value": (boundary_value, 100 * GRID * (GRID - 1), None),
    "a matrix": (lambda x: T.dot(x, x) - [[4.0, 1], [0, 9]], np.eye(2), [[2, 0.2], [0, 3]]),
}


@pytest.mark.parametrize("name", PROBLEMS)
def test_hard_starts(name):
    fun, start, expected = PROBLEMS[name]
    x = root(fun, start)
    found, residual = croton.function([], [x, T.as_tensor_variable(fun(x))])()
    assert_allclose(residual, 0, atol=1e-9)
    if expected is not None:
        assert_allclose(found, expected, 1e-7, 1e-15)


def test_derivatives_of_two_orders_in_both_modes():
    p, start = T.dvector(), T.dvector()
    found = root(lambda x, a: [x[0] ** 3 - a, x[0] * x[1] - p[1]], start, (p[0],))
    exact = T.stack([p[0] ** (1 / 3), p[1] / p[0] ** (1 / 3)])

    def derivatives(x):
        cost = T.sin(x).prod()
        return [T.jacobian(x, p, mode=mode) for mode in ("forward", "reverse")] + [
            T.hessian(cost, p, mode=mode) for mode in ("forward", "reverse")
        ]

    outputs = [*derivatives(found), *derivatives(exact), croton.grad(found.sum(), start)]
    *got, by_start = croton.function([p, start], outputs)([2, 3], [1, 1])
    assert_allclose(got[:4], got[4:], 1e-9, 1e-12)
    assert by_start.tolist() == [0, 0]


def test_in_a_vmap_a_scan_and_a_pickle():
    means, e = T.dvector(), T.dscalar()

    def anomaly(mean):
        return root(lambda x: x - e * T.sin(x) - mean, mean)

    results = [croton.vmap(anomaly)(means), croton.map(anomaly, means)[0]]
    means, e, results = pickle.loads(pickle.dumps((means, e, results)))
    f = croton.function([means, e], [y for x in results for y in (x, croton.grad(x.sum(), e))])
    values = np.linspace(0, 6, 37)
    x, slope, *again = f(values, 0.9)
    assert_allclose(x - 0.9 * np.sin(x), values, atol=1e-13)
    assert_allclose(slope, (np.sin(x) / (1 - 0.9 * np.cos(x))).sum())
    assert_allclose(np.r_[x, slope], np.r_[*again], atol=1e-12)


def test_failures_name_the_line_or_give_nan():
    a = T.dscalar()
    x = root(lambda x: x * x + T.sqrt(a), 1.0)
    with pytest.raises(RuntimeError, match=r"(?s)no nearer than a residual of 3\..*x = root"):
        x.eval({a: 9})
    with pytest.raises(RuntimeError, match="NaN or infinite at x0"):
        x.eval({a: -1})
    x = root(lambda x: x * x + T.sqrt(a), [1.0, 2], on_error="nan")
    f = croton.function([a], [x, croton.grad(x.sum(), a)])
    assert all(np.isnan(y).all() for value in (9, -1) for y in f(value))
    with pytest.raises(ValueError, match="fun must return as many values as x0 has"):
        root(lambda x: x.sum(), [1.0, 2]).eval()


STEEP = {
    "beyond its domain": (lambda x: T.sqrt(x - 1) + 0.1, 2.0, np.nan),
    "a cusp above zero": (lambda x: T.cbrt(x) ** 2 + 1e-3, 1.0, np.nan),
    "from beside a pole": (lambda x: 1 / (x - 1) - 2, 1 + 1e-9, 1.5),
    "from beside an edge": (lambda x: T.logit(x) - 3, 1 - 1e-10, 1 / (1 + np.exp(-3))),
    "a triple root": (lambda x: (x - 2) ** 3, 0.0, 2.0),
}


@pytest.mark.parametrize("name", STEEP)
def test_a_short_step_alone_is_no_root(name):
    f, start, wanted = STEEP[name]
    found = root(f, start, on_error="nan").eval()
    np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-6)
