"""Long float32 sums keep their digits, and the thread count changes no bit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import croton
import croton.tensor as T
from croton import function

v, m, at = T.fvector(), T.fmatrix(), T.lvector()


def test_a_sum_of_a_hundred_million_terms():
    count = T.lscalar()
    terms = T.cast(T.arange(count) & 7, "float32") * np.float32(0.1)
    total = function([count], terms.sum())(10**8)
    assert total.dtype == "float32"
    assert_allclose(total, (np.arange(8, dtype="float32") * np.float32(0.1)).sum(dtype="float64") * 10**8 / 8, 1e-6)


@pytest.mark.parametrize("shape", [(1, 3_000_000), (3, 1_000_000), (1_000_000, 3), (3_000_000, 1)])
def test_sums_of_a_matrix_are_as_accurate_as_numpy(shape):
    values = np.full(shape, 0.1, "float32")
    axes = [None, 0, 1]
    for axis, got in zip(axes, function([m], [m.sum(axis) for axis in axes])(values)):
        exact = values.sum(axis, "float64")
        assert abs(got / exact - 1).max() <= max(abs(values.sum(axis) / exact - 1).max(), 1e-6), axis


def test_means_and_inner_products_of_many_terms():
    values = np.full(5_000_000, 0.1, "float32")
    assert_allclose(function([v], [v.mean(), T.dot(v, v)])(values), [0.1, 50_000], 1e-6)


def test_an_explicit_accumulator_is_used_throughout():
    assert function([v], v.sum(acc_dtype="float64"))(np.array([1e8, 1, -1e8], "float32")) == 1


def test_the_thread_count_changes_no_bit():
    rng, wide = np.random.default_rng(0), T.tanh(m)
    outputs = [wide.sum(), wide.sum(0), wide.sum(1), wide.max(0), T.dot(wide, v), T.dot(wide.T, wide)]
    f = function([m, v, at], [*outputs, T.inc_subtensor(v[at], wide[:, 0])])
    arguments = (
        rng.normal(size=(40_000, 37)).astype("f"),
        rng.normal(size=37).astype("f"),
        rng.integers(37, size=40_000),
    )
    results = []
    for threads in (1, 2, 5):
        with croton.config.change_flags(threads=threads):
            results.append(f(*arguments))
    for one, *others in zip(*results):
        assert_array_equal(others, [one, one])


@pytest.mark.parametrize(
    ("formula", "point", "value", "slope"),
    [
        ("T.log(1 + T.erf(x))", -7, -51.528231093710154, 14.140096),
        ("T.log(1 - T.erf(x))", 30, -903.9741171106439, -60.033296),
        ("T.log(0.5 * (1 + T.erf(x)))", -7, -52.2213782742701, None),
        ("1 - T.erfc(x)", 1e-20, 1.1283791670955125e-20, 1.1283792),
        ("T.erf(x) - 1", 7, -4.183825607779414e-23, 5.9159630e-22),
        ("T.log(T.exp(x) + T.exp(2 * x))", 800, 1600, 2),
        ("T.log(T.exp(x) + T.exp(2 * x))", 0, np.log(2), 1.5),
    ],
)
def test_stable_forms_of_erf_and_of_two_exponentials(formula, point, value, slope):
    x = T.dscalar()
    y = eval(formula)
    assert y.eval({x: point}) == pytest.approx(value, rel=1e-12, abs=0)
    assert slope is None or T.grad(y, x).eval({x: point}) == pytest.approx(slope, rel=1e-5, abs=0)
