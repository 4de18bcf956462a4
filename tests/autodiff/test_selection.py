"""What is not selected contributes zero to a gradient, and the untaken side of an ifelse does not run."""

import itertools

import numpy as np
import pytest
from autodiff.derivative_checks import check_orders, loop, op_names, random_arrays, run, total, variable

from croton.gradient import grad
from croton.graph.faults import Fault
from croton.graph.leaves import constant
from croton.ops import scalar
from croton.ops.branch import ifelse
from croton.ops.checks import require
from croton.ops.gather import gather, scatter
from croton.ops.reductions import CumulativeSum, dot, reduce
from croton.ops.scalar import add, exp, gt, log, mul, sin, sqrt, where
from croton.ops.slices import sliced, update_slice
from croton.ops.transpose import transpose
from croton.ops.views import broadcast, concatenate, reshape

ALL = slice(None)
ONE = constant(1.0)

# Each of these reads only the last two elements of [[0, 0], [1, 4]], where the square root has a finite slope.
SELECTIONS = {
    "switch": lambda y: where(gt(y, 0), y, 0),
    "other side": lambda y: where(scalar.eq(y, 0), 7, y),
    "maximum": lambda y: scalar.maximum(y, 0.5),
    "minimum": lambda y: scalar.neg(scalar.minimum(-0.5, scalar.neg(y))),
    "max": lambda y: reduce(scalar.maximum, y, [0]),
    "index": lambda y: sliced(y, [1]),
    "two indices": lambda y: add(sliced(y, [1, 0]), sliced(y, [1, 1])),
    "slice of a slice": lambda y: sliced(sliced(y, [slice(None, None, -1)]), [slice(0, 1)]),
    "gather": lambda y: gather(y, [constant([1, 1]), constant([0, 1])]),
    "switch over a gather": lambda y: where(constant([[False], [True]]), gather(y, [constant([0, 1])]), 0),
    "transpose": lambda y: sliced(transpose(y, [1, None, 0]), [ALL, 0, 1]),
    "reshape": lambda y: sliced(reshape(y, [4]), [slice(2, None)]),
    "broadcast": lambda y: sliced(broadcast(y, [3, 2, 2]), [2, 1]),
    "sum": lambda y: sliced(reduce(scalar.add, y, [1]), [1]),
    "concatenate": lambda y: sliced(concatenate([y, y], 0), [3]),
    "concatenate across": lambda y: mul(sliced(concatenate([y, y], 1), [1]), 0.5),
    "overwritten": lambda y: update_slice(y, [0], ONE, "set"),
    "overwritten by scatter": lambda y: scatter(y, [constant([0, 0])], ONE, "set"),
    "an earlier write": lambda y: scatter(constant(np.ones((2, 2))), [constant([0, 0])], y, "set"),
    "added": lambda y: sliced(update_slice(constant(np.ones((3, 2))), [slice(1, 3)], y, "add"), [2]),
    "cumsum": lambda y: sliced(CumulativeSum(0)(sliced(y, [slice(None, None, -1)])), [0]),
    "branch": lambda y: sliced(ifelse(gt(total(y), 0), y, sin(y)), [1]),
    "beside a closed branch": lambda y: add(total(sliced(y, [1])), ifelse(gt(total(y), 9), total(y), ONE)),
}


@pytest.mark.parametrize("name", SELECTIONS)
def test_an_infinite_slope_that_is_not_selected(name):
    x = variable(2)
    slope = grad(total(SELECTIONS[name](sqrt(x))), x)
    np.testing.assert_array_equal(run(slope, {x: [[0, 0], [1, 4]]}), [[0, 0], [0.5, 0.25]])


def test_a_selected_nan_is_not_hidden():
    x = variable(1)
    y = sqrt(x)
    np.testing.assert_array_equal(run(grad(total(sliced(y, [slice(1, 3)])), x), {x: [-1, -1, 0]}), [0, np.nan, np.inf])
    assert np.isnan(run(grad(add(sliced(y, [1]), total(y)), x), {x: [-1, 1]})[0])


def test_a_sum_over_selected_and_unselected_elements():
    s, u = variable(), variable(1)
    assert run(grad(sliced(sqrt(mul(s, u)), [1]), s), {s: 4, u: [0, 9]}) == 0.75


def test_a_guarded_division_to_second_order():
    u = variable(1)
    first = grad(total(where(scalar.eq(u, 0), 1, scalar.div(scalar.expm1(u), u))), u)
    np.testing.assert_allclose(run([first, grad(total(first), u)], {u: [0, 1]}), [[0, 1], [0, np.e - 2]])


def test_an_infinite_constant_factor_is_not_linear():
    x = variable(1)
    assert run(grad(sliced(mul(x, constant([np.inf, 2])), [1]), x), {x: [1, 1]}).tolist() == [0, 2]


def test_linear_paths_build_no_mask():
    x, w, b = variable(2), variable(2), variable(1)
    z = scalar.neg(mul(add(dot(x, w), b), 2))
    cost = total(mul(sin(sliced(z, [ALL, slice(0, 2)])), exp(gather(z, [constant([2, 3])], 1))))
    names = op_names(grad(cost, [x, w, b]))
    assert not {"switch", "or", "any", "scatter_set"}.intersection(names)
    assert not any(name.startswith("set_") for name in names)


def test_uses_under_one_mask_are_zeroed_once():
    x = variable(1)
    y = log(x)
    assert op_names([grad(total(where(gt(x, 0), add(mul(y, sin(y)), y), 0)), x)]).count("switch") == 1


def test_both_sides_of_a_switch_select_everything():
    x = variable(1)
    y = exp(x)
    names = op_names([grad(total(where(gt(x, 0), sin(y), y)), x)])
    assert (names.count("switch"), names.count("or")) == (2, 0)


def test_an_untaken_side_does_not_raise():
    u, n = variable(1), variable(dtype="int64")
    cost = ifelse(scalar.lt(n, 2), scalar.square(sliced(u, [n])), total(u))
    first = grad(cost, u)
    both = [first, grad(total(first), u)]
    np.testing.assert_array_equal(run(both, {u: [3, 4], n: 1}), [[0, 8], [0, 2]])
    np.testing.assert_array_equal(run(both, {u: [3, 4], n: 5}), [[1, 1], [0, 0]])


def test_sides_of_different_shapes():
    def either(a, b):
        return sliced(sqrt(ifelse(gt(total(a), total(b)), a, b)), [slice(1, None)])

    check_orders(either, random_arrays((2,), (5,)))
    check_orders(either, random_arrays((5,), (2,)))


@pytest.mark.parametrize("flags", list(itertools.product([False, True], repeat=3)))
def test_a_value_that_only_unrelated_branches_need(flags):
    a, b, c = conditions = [variable(dtype="bool") for _ in range(3)]
    x, needed = variable(1), flags[0] or (flags[1] and not flags[2])
    shared = exp(require(x, constant(needed), Fault(ValueError, "it must not run")))
    shared = loop(lambda t, p: ([mul(p, 2)], []), 1, [shared]).lasts[0]
    cost = add(ifelse(a, total(shared), ONE), ifelse(b, ifelse(c, ONE, sliced(sin(shared), [0])), total(x)))
    first = grad(cost, x)
    got = run([first, grad(total(first), x)], {x: [0, 0], **dict(zip(conditions, flags))})
    inner = np.array([flags[1] and not flags[2], 0])
    np.testing.assert_allclose(got[0], 2 * flags[0] + (not flags[1]) + inner * 2 * np.cos(2))
    np.testing.assert_allclose(got[1], 2 * flags[0] + inner * (2 * np.cos(2) - 4 * np.sin(2)))


def test_results_of_one_loop_under_different_conditions():
    a, b, x = variable(dtype="bool"), variable(dtype="bool"), variable()
    start = require(x, scalar.or_(a, b), Fault(ValueError, "it must not run"))
    p, q = loop(lambda t, p, q: ([mul(p, 2), mul(q, 3)], []), 2, [start, start]).lasts
    slope = grad(add(ifelse(a, p, ONE), ifelse(b, q, ONE)), x)
    assert [run(slope, {x: 1, a: i, b: j}) for i in (0, 1) for j in (0, 1)] == [0, 9, 4, 13]


def test_both_sides_of_a_branch_need_no_guard():
    c, x = variable(dtype="bool"), variable()
    y = exp(x)
    assert op_names([grad(ifelse(c, sin(y), mul(y, y)), x)]).count("ifelse") == 1


def test_deep_graphs_need_no_recursion_and_give_gradients_of_linear_size():
    x = variable(1)
    y, depth = x, 1200
    for _ in range(depth):
        y = ifelse(gt(total(x), 0), where(gt(x, 0), add(y, x), 0), x)
    slope = grad(total(y), x)
    assert len(op_names([slope])) < 40 * depth
    assert run(slope, {x: [2, -1]}).tolist() == [depth + 1, 0]
