"""The derivatives of primitives and scalar functions agree with finite differences, to higher orders too."""

import numpy as np
import pytest
import scipy.special
from autodiff.derivative_checks import check_orders, random_arrays, run, total, variable

import croton
import croton.tensor as T
from croton.gradient import grad
from croton.graph.faults import Fault
from croton.graph.leaves import constant, shape_of
from croton.ops import scalar, special
from croton.ops.checks import GradientMark, require
from croton.ops.elementwise import TABLE, cast
from croton.ops.gather import gather, scatter
from croton.ops.reductions import CumulativeSum, along_axis, dot, reduce
from croton.ops.slices import sliced, update_slice
from croton.ops.transpose import transpose
from croton.ops.views import broadcast, concatenate, reshape, with_pattern

TESTED_ELSEWHERE = ("cast", "switch", "zeta", *special.FROM_SCIPY, *special.ALGORITHMS)
DIFFERENTIABLE = [
    function for function in TABLE.values() if any(function.partials) and function.name not in TESTED_ELSEWHERE
]


@pytest.mark.parametrize("function", DIFFERENTIABLE, ids=repr)
def test_scalar_function(function):
    first = np.array([0.31, 0.47, 0.83]) + {"arccosh": 1, "log1mexp": -1}.get(function.name, 0)
    check_orders(function, [first, np.array([0.7, 1.21, 0.67])][: len(function.partials)], orders=3)


@pytest.mark.parametrize("function", [function for function in TABLE.values() if not any(function.partials)], ids=repr)
def test_a_flat_function_has_a_gradient_of_zero(function):
    x = variable(1)
    operand = cast(x, "int64") if function.kind == "bitwise" else x
    cost = total(cast(function(*[operand] * len(function.partials)), "float64"))
    assert run(grad(cost, x), {x: [1.3, 2.6]}).tolist() == [0, 0]


@pytest.mark.parametrize("mode", ["FAST_RUN", "REFERENCE"])
@pytest.mark.parametrize("order", [2, 3])
def test_zeta_far_below_zero(order, mode):
    x, points = T.dvector(), np.array([-1e-20, -0.999, -3, -7.3, -1000.25, 0, 2.5, np.nan])
    zeta = croton.function([x], scalar.zeta(order, x), mode)
    np.testing.assert_allclose(zeta(points), scipy.special.zeta(order, points), 1e-12)
    np.testing.assert_allclose(zeta([-1e12 - 0.25]), scipy.special.zeta(order, -1e6 - 0.25), 1e-6)


def test_zeta_has_a_derivative_in_its_second_argument_only():
    check_orders(lambda x: scalar.zeta(3, x), [np.array([1.5, 2.0])])
    s = variable()
    with pytest.raises(NotImplementedError, match="zeta"):
        grad(scalar.zeta(s, 2), s)


def test_power_at_a_base_of_zero():
    a, b = variable(1), variable(1)
    slopes = grad(total(scalar.power(a, b)), [a, b])
    np.testing.assert_array_equal(run(slopes, {a: [0, 0, 0], b: [0, 1, 2]}), [[0, 1, 0], [0, 0, 0]])


AT, PAIRS = constant([2, 0, 2, -1]), constant([[0, 1], [1, 1]])
ALL, BACK = slice(None), slice(None, None, -1)

CASES = {
    "broadcasting": (scalar.mul, (3, 1), (1, 4)),
    "rank padding": (scalar.div, (2, 3, 4), (4,)),
    "scalar operand": (scalar.power, (), (2, 3)),
    "switch": (lambda a, b: scalar.where(scalar.gt(a, 0.8), a, b), (2, 3), (3,)),
    "switch on a column": (lambda a, b: scalar.where(scalar.gt(a, 0.8), scalar.exp(b), a), (3, 1), (3, 2)),
    "maximum with a scalar": (scalar.maximum, (), (5,)),
    "transpose": (lambda x: transpose(x, [2, None, 0]), (2, 1, 3)),
    "alloc": (lambda x: broadcast(x, [2, 3, 4]), (3, 1)),
    "alloc of a scalar": (lambda x: broadcast(x, [2, 1]), ()),
    "pattern": (lambda x: with_pattern(x, (False, False)), (1, 3)),
    "reshape": (lambda x: reshape(x, [-1, 2]), (2, 1, 3)),
    "reshape to a scalar": (lambda x: reshape(x, []), (1, 1)),
    "concatenate": (lambda a, b: concatenate([a, b, a], 1), (2, 1), (2, 3)),
    "concatenate rows": (lambda a, b: concatenate([a, with_pattern(b, (False, False))], 1), (1, 2), (1, 3)),
    "slice": (lambda x: sliced(x, [slice(1, None), slice(3, 0, -2)]), (3, 4)),
    "index": (lambda x: sliced(x, [ALL, -1]), (3, 4)),
    "reversal": (lambda x: sliced(x, [BACK, 0]), (3, 1)),
    "empty slice": (lambda x: scalar.add(total(sliced(x, [slice(0, 0)])), 1), (1, 2)),
    "computed bound": (lambda x: sliced(x, [slice(None, scalar.sub(shape_of(x)[0], 1))]), (4,)),
    "set slice": (lambda x, y: update_slice(x, [slice(1, 3)], y, "set"), (4, 2), (2,)),
    "set row": (lambda x, y: update_slice(x, [ALL], y, "set"), (1, 3), (3,)),
    "add to slice": (lambda x, y: update_slice(x, [ALL, 1], y, "add"), (3, 2), ()),
    "gather": (lambda x: gather(x, [AT]), (4, 2)),
    "gather columns": (lambda x: gather(x, [PAIRS], 1), (2, 3, 2)),
    "gather pairs": (lambda x: gather(x, [PAIRS, constant([2, 0])]), (2, 3)),
    "gather from one row": (lambda x: gather(x, [constant([0, 0])]), (1, 3)),
    "scatter add": (lambda x, y: scatter(x, [AT], y, "add"), (4, 2), (4, 1)),
    "scatter set": (lambda x, y: scatter(x, [AT], y, "set"), (4, 2), (4, 2)),
    "scatter set a scalar": (lambda x, y: scatter(x, [AT], y, "set", 1), (2, 4), ()),
    "sum": (lambda x: reduce(scalar.add, x, [0, 2]), (2, 3, 2)),
    "prod": (lambda x: reduce(scalar.mul, x, [1, 2]), (2, 2, 2)),
    "prod of a unit axis": (lambda x: reduce(scalar.mul, x, [0]), (1, 3)),
    "max": (lambda x: reduce(scalar.maximum, x, [1]), (2, 3)),
    "min": (lambda x: reduce(scalar.minimum, x, [0, 1]), (2, 3)),
    "cumsum": (lambda x: CumulativeSum(1)(x), (2, 3)),
    "cumprod": (lambda x: along_axis(scalar.mul, x, 1), (2, 3)),
    "dot": (dot, (2, 3), (3, 2)),
    "row by matrix": (dot, (1, 3), (3, 2)),
    "outer product": (dot, (2, 1), (1, 3)),
    "batched dot": (dot, (2, 1, 2), (2, 2, 2)),
    "check": (lambda x: require(x, scalar.gt(total(x), 0), Fault(ValueError, "not positive")), (3,)),
    "copy": (GradientMark("same"), (3,)),
}


@pytest.mark.parametrize("name", CASES)
def test_primitive(name):
    function, *shapes = CASES[name]
    check_orders(function, random_arrays(*shapes))


@pytest.mark.parametrize("select", ["switch", "row", "column", "scalar"])
@pytest.mark.parametrize("name", CASES)
def test_primitive_under_a_mask(name, select):
    function, *shapes = CASES[name]

    def masked(*inputs):
        y = scalar.exp(function(*map(scalar.sqrt, inputs)))
        if select in ("row", "column") and y.ndim:
            return sliced(y, [0] if select == "row" else [*[ALL] * (y.ndim - 1), -1])
        tested = y if select == "switch" else total(y)
        return scalar.where(scalar.gt(scalar.sin(scalar.mul(tested, 40)), 0), y, 0)

    check_orders(masked, random_arrays(*shapes, seed=1), orders=1)


def test_products_at_zero():
    check_orders(lambda x: reduce(scalar.mul, x, [0]), [np.array([0.0, 2.0, 0.0, 0.5])], orders=3)
    u = variable(1)
    assert run(grad(total(along_axis(scalar.mul, u, 0)), u), {u: [2, 0, 5]}).tolist() == [1, 12, 0]
