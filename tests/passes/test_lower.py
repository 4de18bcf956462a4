"""What the scheduler is given: no cumulative sum, and only the products that are for GEMM."""

import itertools

import numpy as np
import pytest
from passes.optimised import MINIMAL, PIPELINE, Optimised

import croton.tensor as T
from croton.ops.reductions import dot

rng = np.random.default_rng(0)


@pytest.mark.parametrize("rank", [2, 3])
def test_every_pattern_of_a_product(rank):
    for units in itertools.product([False, True], repeat=2 * rank):
        a, b = T.TensorType("float64", units[:rank])(), T.TensorType("float64", units[rank:])()
        left, right = "smk"[-rank:], "skn"[-rank:]
        ones = {name for name, unit in zip(left + right, units) if unit}
        f = Optimised([a, b], dot(a, b))
        assert f.count("dot") == (ones <= {"s"})
        for length in (0, 3):
            sizes = {"s": 2, "m": 4, "k": length, "n": 5} | dict.fromkeys(ones, 1)
            f.check(*[rng.normal(size=[sizes[name] for name in names]) for names in (left, right)])


def test_no_axis_of_a_product_stretches():
    a, b = T.dcol(), T.dmatrix()
    Optimised([a, b], dot(a, b)).check_fails(np.ones((3, 1)), np.ones((2, 3)))


@pytest.mark.parametrize(
    ("form", "axis"),
    [(lambda m, v: T.dot(m, v), 1), (lambda m, v: T.dot(v, m), 0), (lambda m, v: T.dot(m.T, v), 0),
     (lambda m, v: T.dot(v, m.T), 1)],
)  # fmt: skip
def test_a_matrix_is_read_in_its_own_order(form, axis):
    m, v = T.fmatrix(), T.fvector()
    f = Optimised([m, v], form(m, v)).check(rng.normal(size=(3, 3)), [1, np.nan, 3]).check_fails(np.eye(3), [1, 2])
    (total,) = f.find("sum")
    assert total.op.axes == (axis,) and total.dtype == "float32" and f.graph.inputs[0] in total.inputs[0].inputs


def test_only_tiny_static_products_are_kernels():
    m = T.dmatrix()
    for n, dots in ((4, 0), (40, 1)):
        f = Optimised([m], T.dot(m.reshape((n, n)), rng.normal(size=(n, n)))).check(rng.normal(size=(n, n)))
        assert f.count("dot") == dots


@pytest.mark.parametrize("passes", [PIPELINE, MINIMAL])
def test_integer_products_and_cumulative_sums_are_always_lowered(passes):
    m = T.lmatrix()
    f = Optimised([m], [T.dot(m, m.T), T.cumsum(m, 0), T.cumsum(m, 1)], passes)
    f.check(rng.integers(9, size=(3, 4))).check(np.ones((0, 4))).check(np.ones((2, 0)))
    assert not f.count("dot") and not f.count("cumsum")


def test_a_float32_sum_of_rows_is_taken_in_float64():
    m = T.fmatrix()
    for total, dtype in ((m.sum(0), "float64"), (m.T.sum(1), "float64"), (m.sum(1), "float32"), (m.sum(), "float32")):
        f = Optimised([m], total).check(rng.normal(size=(5, 3)))
        assert [node.dtype for node in f.find("sum")] == [dtype]
