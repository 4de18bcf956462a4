"""The incomplete gamma and beta functions, their logarithms and their inverses."""

import itertools

import mpmath as mp
import numpy as np
import pytest
import scipy.special
from autodiff.derivative_checks import check_orders
from special.exact import check, log_beta_tails, log_gamma_tails, value_and_gradient

import croton
import croton.tensor as T
from croton.ops import special

GAMMA, BETA = (special.log_gammainc, special.log_gammaincc), (special.log_betainc, special.log_betaincc)
INF = np.inf


def shape(rng):
    return rng.choice([*10 ** rng.uniform([-12, -1, 1, 3], [0, 1.5, 3.5, 7]), rng.integers(1, 30)])


def test_the_logarithms_of_both_gamma_tails():
    rng, points = np.random.default_rng(0), [(1000, 1000), (3, 1e15), (1e12, 0.9999e12)]
    for k in (shape(rng) for _ in range(24)):
        near = np.abs(k + rng.normal(size=2) * [3, 25] * k**0.5)
        points += [(k, x) for x in (*near, *10 ** rng.uniform([-200, -1], [12, 1.3]))]
    check(GAMMA, log_gamma_tails, points)


def test_the_logarithms_of_both_beta_tails():
    rng, points = (
        np.random.default_rng(0),
        [(23, 23, 1 - 1e-13), (2e3, 2e3, 0.5), (1e-8, 1e-9, 0.3), (0.5, 1e12, 3e-12)],
    )
    for a, b in ((shape(rng), shape(rng)) for _ in range(20)):
        near = a / (a + b) + rng.normal(size=2) * [2, 20] * (a * b / (a + b + 1)) ** 0.5 / (a + b)
        points += [(a, b, x) for x in (*near, 10 ** rng.uniform(-99, 0), 1 - 10 ** rng.uniform(-15, 0)) if 0 < x < 1]
    check(BETA, log_beta_tails, points)


def test_the_tails_themselves():
    """SciPy's gammainc is 4% out at the first point."""
    points = [(1e7, 1e7 - 4.6 * 1e7**0.5), (1e7, 1e7 + 500), (0.01, 0.3), (3, 60), (40, 2)]
    check((special.gammainc, special.gammaincc), lambda *p: [*map(mp.exp, log_gamma_tails(*p))], points)
    points = [(0.2, 3, 0.01), (300, 20, 0.5), (2, 2, 1 - 1e-9)]
    check([special.betainc], lambda *p: [mp.exp(log_beta_tails(*p)[0])], points)


@pytest.mark.parametrize("mode", ["FAST_RUN", "REFERENCE"])
@pytest.mark.parametrize("row", [*GAMMA, *BETA], ids=repr)
def test_edges_are_scipys_and_no_extreme_is_nan(row, mode):
    count, run = len(row.partials) - 1, value_and_gradient(row, mode)
    edges = [-1, 0, 0.5, 1, 2, INF, np.nan]
    points = np.array(list(itertools.product(edges, repeat=count + 1)))
    with np.errstate(divide="ignore"):
        expected = np.log(getattr(scipy.special, row.name.removeprefix("log_"))(*points.T))
    is_proper = ~np.isin(points[:, :-1], [0, INF]).any(1)  # older SciPy gives NaN at those limits
    compared = is_proper | ~np.isnan(expected)
    np.testing.assert_allclose(run(points)[0][compared], expected[compared], 1e-13)
    shapes = [1e-300, 1e-17, 1, 999, 1001, 1e17, 1e300]
    places = [5e-324, 1e-150, 0.5, 1 - 2**-53, *[1001, 1e17, 1e300] * (count == 1)]
    found = run(list(itertools.product(*[shapes] * count, places)))
    assert np.isfinite(found[:-1]).all() and (found[0] <= 0).all() and not np.isnan(found).any()


@pytest.mark.parametrize(
    ("row", "point", "expected"),
    [
        (special.log_gammainc, (2, 0), (-INF, 0, INF)),
        (special.log_gammainc, (2, INF), (0, 0, 0)),
        (special.log_gammaincc, (2, INF), (-INF, 0, -1)),
        (special.log_gammaincc, (1, 0), (0, 0, -1)),
        (special.gammainc, (2, 0), (0, 0, 0)),
        (special.gammaincc, (2, INF), (0, 0, 0)),
        (special.log_betainc, (3, 1, 1), (0, 0, 0, 3)),
        (special.log_betaincc, (0.5, 2, 0), (0, 0, 0, -INF)),
        (special.betainc, (2, 3, 1), (1, 0, 0, 0)),
        (special.gammaincinv, (2, 1), (INF, 0, INF)),
        (special.betaincinv, (2, 3, 0), (0, 0, 0, INF)),
    ],
    ids=str,
)
def test_an_edge_does_not_depend_on_the_shape(row, point, expected):
    np.testing.assert_array_equal(value_and_gradient(row, "REFERENCE")([point])[:, 0], expected)


@pytest.mark.parametrize("row", [special.gammaincinv, special.gammainccinv, special.betaincinv], ids=repr)
def test_the_inverses_have_every_first_derivative(row):
    check_orders(row, [*[np.array([0.6, 2, 30])] * (len(row.partials) - 1), np.array([0.3, 0.9, 0.02])], orders=1)


@pytest.mark.parametrize("row", [*GAMMA, *BETA, special.gammaincc, special.betainc], ids=repr)
def test_second_derivatives(row):
    points = [*[np.array([0.6, 1, 12])] * (len(row.partials) - 1), np.array([0.3, 0.9, 0.45])]
    inputs = [T.dvector() for _ in points]
    slopes = croton.grad(row(*inputs).sum(), inputs)
    by_x_first = croton.grad(slopes[-1].sum(), inputs)
    by_x_last = [croton.grad(slope.sum(), inputs[-1]) for slope in slopes]
    run, step = croton.function(inputs, [*slopes, *by_x_first, *by_x_last], "REFERENCE"), 1e-6
    up, here, down = (np.split(np.array(run(*points[:-1], points[-1] + move)), 3) for move in (step, 0, -step))
    for found in here[1:]:
        np.testing.assert_allclose(found, (up[0] - down[0]) / (2 * step), 1e-6, 1e-9)
    with pytest.raises(NotImplementedError, match="first argument"):
        croton.grad(slopes[0].sum(), inputs[0])


def test_float32_is_computed_in_float64():
    k, x = T.fvectors("k", "x")
    found = croton.function([k, x], special.log_gammaincc(k, x))([1, 3], np.float32([500, 1e-9]))
    assert found.dtype == "float32"
    np.testing.assert_allclose(found, [-500, -1e-27 / 6], 1e-6)
