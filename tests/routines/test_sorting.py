import numpy as np
import pytest
from autodiff.derivative_checks import check_orders
from routines.both_ways import BothWays, both_ways

import croton
import croton.tensor as T


def awkward(dtype, *shape):
    """Many ties, among the extremes of a dtype."""
    if dtype[0] == "f":
        values = [0.0, -0.0, 1.5, -1.5, np.inf, -np.inf, np.nan, -np.nan, 1e-40, -1e-40, 3.0]
    else:
        values = [0, 1] if dtype == "bool" else [0, 1, 5, np.iinfo(dtype).min, np.iinfo(dtype).max]
    return np.random.default_rng(0).choice(np.array(values, dtype), shape)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "int64", "uint32", "uint64", "bool"])
def test_sorting_and_searching(dtype):
    def formula(x):
        table = T.sort(x, None)
        return [x.argsort(), x.argsort(0), x.sort(0), table, *(T.searchsorted(table, x, s) for s in ("left", "right"))]

    run = BothWays(formula, awkward(dtype, 2, 2))
    for shape in [(0, 3), (3, 0), (1, 1), (2, 7), (16, 33), (1, 1000)]:
        x = awkward(dtype, *shape)
        table = np.sort(x, None)
        expected = [x.argsort(kind="stable"), x.argsort(0, "stable"), np.sort(x, 0), table]
        expected += [table.searchsorted(x, side) for side in ("left", "right")]
        for found, wanted in zip(run(x), expected, strict=True):
            np.testing.assert_array_equal(found, wanted)


def test_searching_through_a_sorter_and_an_empty_table():
    search = BothWays(lambda x, v: T.searchsorted(x, v, sorter=x.argsort()), np.zeros(2, "int64"), 0.0)
    assert search(np.array([5, 1, 3]), 3.5) == 2
    assert search(np.zeros(0, "int64"), 3.5) == 0


def test_the_gradient_of_a_sort():
    x, weights = np.random.default_rng(0).normal(size=(2, 3, 4))
    check_orders(lambda x: T.sort(x, 0) * weights, [x])
    slope = both_ways(lambda x: croton.grad((x.sort() * weights).sum() + x.argsort().sum(), x), x)
    assert np.array_equal(np.take_along_axis(slope, x.argsort(), 1), weights)


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_unique(axis):
    x = np.random.default_rng(0).integers(0, 2, (6, 3)).repeat(2, 1)
    values, *extras = both_ways(lambda x: T.extra_ops.unique(x, True, True, True, axis), x)
    expected, *expected_extras = np.unique(x, True, True, True, axis)
    assert np.array_equal(values, expected)
    assert all(np.array_equal(found, wanted.ravel()) for found, wanted in zip(extras, expected_extras, strict=True))
    assert both_ways(T.extra_ops.unique, x[:0]).shape == (0,)
