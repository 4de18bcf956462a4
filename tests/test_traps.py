"""Kinds of fault that tensor compilers are known to have shipped. Expected values are NumPy's, or worked by hand."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import croton
import croton.tensor as T
from croton import function, grad, scan, shared
from croton.ifelse import ifelse


@pytest.fixture(autouse=True, params=["FAST_RUN", "FAST_COMPILE", "REFERENCE"])
def _every_mode(request):
    with croton.config.change_flags(mode=request.param):
        yield


def test_different_reductions_are_not_merged():
    m, value = T.dmatrix(), np.array([[1.0, -2.0], [3.0, 4.0], [0.5, 6.0]])
    pairs = [("prod", "sum"), ("sum", "prod"), ("max", "min"), ("min", "sum"), ("sum", "max")]

    def nested(x):
        return [getattr(getattr(x, inner)(axis=1), outer)() for inner, outer in pairs]

    assert_allclose(function([m], nested(m))(value), nested(value))


def test_inverse_functions_cancel_only_where_both_are_defined():
    v = T.dvector()
    f = function([v], [T.sqrt(v**2), T.sqrt(v) ** 2, T.exp(T.log(v)), v / v])
    assert_allclose(f([-3.0, 0.0, 4.0]), [[3, 0, 4], [np.nan, 0, 4], [np.nan, 0, 4], [1, np.nan, 1]])


def test_slices_with_a_negative_step():
    v, start, stop = T.dvector(), T.lscalar(), T.lscalar()
    cuts = [slice(a, b, step) for a in (None, 0, 2, -8) for b in (None, 0, -8) for step in (-1, -3)]
    fixed, symbolic = function([v], [v[cut] for cut in cuts]), function([v, start, stop], v[start:stop:-2])
    for value in (np.arange(6.0), np.arange(1.0), np.arange(0.0)):
        for got, cut in zip(fixed(value), cuts):
            assert_array_equal(got, value[cut])
        for a, b in np.ndindex(17, 17):
            assert_array_equal(symbolic(value, a - 8, b - 8), value[a - 8 : b - 8 : -2])


def test_reading_back_an_increment_sees_every_repeat():
    v, at = T.dvector(), T.lvector()
    f = function([v, at], [update(T.zeros([5])[at], v)[at] for update in (T.inc_subtensor, T.set_subtensor)])
    assert_array_equal(f([1.0, 2.0, 4.0, 8.0], [4, 1, -1, 4]), [[13, 2, 13, 13], [8, 2, 8, 8]])


def test_gradient_of_a_write_that_broadcasts():
    v = T.dvector()
    costs = [(T.set_subtensor(T.zeros([rows, 2])[:], v) ** 3).sum() for rows in (1, 4)]
    assert_allclose(function([v], [grad(cost, v) for cost in costs])([2.0, -1.0]), [[12, 3], [48, 12]])


def test_gradient_of_a_switch_that_guards_a_division():
    v = T.dvector()
    f = function([v], grad(T.switch(T.neq(v, 0), T.sin(v) / v, 1).sum(), v))
    assert_allclose(f([np.pi, 0.0]), [-1 / np.pi, 0])


def test_gradients_of_products_at_zero():
    v = T.dvector()
    f = function([v], [grad(T.cumprod(v).sum(), v), grad(v.prod(), v)])
    assert_allclose(f([3.0, 0.0, 2.0, 5.0]), [[1, 39, 0, 0], [0, 30, 0, 0]])
    assert_allclose(f([0.0, 4.0, 0.0, 5.0]), [[5, 0, 0, 0], [0, 0, 0, 0]])


def test_gradient_ignores_elements_that_nothing_reads():
    s, v = T.dscalar(), T.dvector()
    logs = T.log(s * v)
    f = function([s, v], [grad(part.sum(), s) for part in (logs[2], logs[2:], logs[[2, 3, 2]])])
    assert_allclose(f(2.0, [0.0, -1.0, 5.0, 7.0]), [0.5, 1, 1.5])


def test_gradient_does_not_run_the_untaken_side():
    m, row = T.dmatrix(), T.lscalar()
    f = function([m, row], grad(ifelse(row >= m.shape[0], m.sum(), (m[row] ** 3).sum()), m))
    assert_allclose(f([[1.0], [2.0]], 1), [[0], [12]])
    assert_allclose(f([[1.0], [2.0]], 99), [[1], [1]])


def test_branch_stays_lazy_and_reads_old_values_beside_an_update_in_place():
    table, k = shared(np.array([5.0, 6.0, 7.0])), T.lscalar()
    f = function([k], ifelse(k > 2, T.zeros(()), table[k]), updates={table: T.inc_subtensor(table[:2], 10)})
    assert [f(0), f(50), f(1), f(2)] == [5, 0, 26, 7]


def test_truncated_gradient_of_a_linear_recurrence():
    xs, scale, w = T.dmatrix(), T.dmatrix(), T.dmatrix()
    h, _ = scan(lambda x, h: T.dot(h, w) + x, T.dot(xs, scale), T.zeros([3]), truncate_gradient=3)
    by_w, by_xs = function([xs, scale, w], grad(h[-1].sum(), [w, xs]))(np.ones((7, 3)), 2 * np.eye(3), np.eye(3))
    assert_allclose(by_w, np.full((3, 3), 12 + 10 + 8))  # step t reads a state of 2 (t - 1)
    assert_allclose(by_xs[:, 0], [0, 0, 0, 0, 2, 2, 2])


def test_a_loop_of_no_steps_has_no_last_row():
    start, count = T.dvector(), T.lscalar()
    history, _ = scan(lambda x: x + 1, outputs_info=start, n_steps=count)
    last = function([start, count], history[-1])
    assert_array_equal(last([1.0, 2.0], 3), [4, 5])
    with pytest.raises(IndexError):
        last([1.0, 2.0], 0)
    assert function([start, count], history)([1.0, 2.0], 0).shape == (0, 2)


def test_a_mutable_input_that_overlaps_another():
    column, whole, value = T.dvector(), T.dvector(), np.arange(6.0)
    f = function([croton.In(column, mutable=True), whole], [T.inc_subtensor(column[:], 9), whole * 2])
    changed, doubled = f(value[2:5], value)
    assert_array_equal(changed, [11, 12, 13])
    assert_array_equal([doubled / 2, value], [np.arange(6.0)] * 2)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
def test_products_over_an_empty_axis_are_zero_after_a_call_that_left_numbers(dtype):
    a, b, v = T.matrix(dtype=dtype), T.matrix(dtype=dtype), T.vector(dtype=dtype)
    f = function([a, b, v], [T.dot(a, v) + 1, T.dot(v, b) + 1, T.dot(a, b) + 1])
    for inner in (5, 0):
        for result in f(np.ones((40, inner), dtype), np.ones((inner, 40), dtype), np.ones(inner, dtype)):
            assert result.shape[0] == 40 and np.all(result == inner + 1)


def test_arithmetic_among_small_literals_does_not_wrap():
    assert [x.eval() for x in (T.add(100, 100), T.mul(16, 16), T.pow(2, 10), T.sub(-100, 100))] == [
        200,
        256,
        1024,
        -200,
    ]


def test_gradient_of_a_chain_deeper_than_the_recursion_limit():
    x = y = T.dscalar()
    value, slope = 0.25, 1.0
    for _ in range(400):
        y, value, slope = y - y * y / 64, value - value * value / 64, slope * (1 - value / 32)
    assert_allclose(function([x], [y, grad(y, x)])(0.25), [value, slope])
