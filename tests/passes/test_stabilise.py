"""Stable forms: as a pass over nodes, and as what `grad` differentiates."""

import mpmath
import numpy as np
import pytest
from autodiff.derivative_checks import check_orders, op_names, random_arrays, run, total, variable

from croton.gradient import grad
from croton.graph.evaluate import evaluate
from croton.graph.function_graph import Graph, intern_variables, variables_between
from croton.graph.leaves import Input, constant
from croton.graph.nodes import Interner
from croton.ops import scalar
from croton.ops.checks import GradientMark
from croton.ops.gather import gather
from croton.ops.reductions import reduce
from croton.ops.scalar import add, div, exp, log, log1p, mul, neg, sigmoid, sub
from croton.ops.slices import sliced
from croton.ops.transpose import insert_axes
from croton.passes.stabilise import stabilise


def stabilised(y, x, value):
    """The value of y after the pass, and the Ops that are left."""
    with Interner():
        leaf = Input(0, x.type)()
        node = intern_variables(variables_between({x}, [y]), {x: leaf})[y]
        (result,) = stabilise(Graph((leaf,), (node,))).outputs
    assert result.type == y.type
    return evaluate([result], {leaf: np.asarray(value, x.dtype)})[0], op_names([result])


def logistic(x):
    return 1 / (1 + mpmath.exp(-x))


WIDE, SMALL, NEGATIVE = [-800, -40, -1, 0.5, 40, 800], [-1e-20, 1e-20, 0.5], [-1e-20, -1, -50]
PADDED_ONE = constant([1], "int8")

# The formula, its exact value, and points at which it is unstable as written.
FORMULAS = {
    "log(1 + x)": (lambda x: log(add(1, x)), mpmath.log1p, SMALL),
    "log(x + [1])": (lambda x: log(add(x, PADDED_ONE)), mpmath.log1p, SMALL),
    "log(1 - x)": (lambda x: log(sub(1, x)), lambda x: mpmath.log1p(-x), SMALL),
    "exp(x) - 1": (lambda x: sub(exp(x), 1), mpmath.expm1, SMALL),
    "-1 + exp(x)": (lambda x: add(-1, exp(x)), mpmath.expm1, SMALL),
    "1 - exp(x)": (lambda x: sub(1, exp(x)), lambda x: -mpmath.expm1(x), SMALL),
    "log(1 + exp(x))": (lambda x: log(add(exp(x), 1)), lambda x: -mpmath.log(logistic(-x)), WIDE),
    "log1p(exp(x))": (lambda x: log1p(exp(x)), lambda x: -mpmath.log(logistic(-x)), WIDE),
    "3 / (1 + exp(-x))": (lambda x: div(3, add(1, exp(neg(x)))), lambda x: 3 * logistic(x), WIDE),
    "exp(x) / (1 + exp(x))": (lambda x: div(exp(x), add(1, exp(x))), logistic, WIDE),
    "exp(-x) / (1 + exp(-x))": (lambda x: div(exp(neg(x)), add(1, exp(neg(x)))), lambda x: logistic(-x), WIDE),
    "1 - sigmoid(x)": (lambda x: sub(1, sigmoid(x)), lambda x: logistic(-x), WIDE),
    "log(sigmoid(x))": (lambda x: log(sigmoid(x)), lambda x: mpmath.log(logistic(x)), WIDE),
    "log(1 - sigmoid(x))": (lambda x: log(sub(1, sigmoid(x))), lambda x: mpmath.log(logistic(-x)), WIDE),
    "log1p(-sigmoid(x))": (lambda x: log1p(neg(sigmoid(x))), lambda x: mpmath.log(logistic(-x)), WIDE),
    "log(1 - 1 / (1 + exp(x)))": (
        lambda x: log(sub(1, div(1, add(1, exp(x))))),
        lambda x: mpmath.log(logistic(x)),
        WIDE,
    ),
    "log(1 - exp(x))": (lambda x: log(sub(1, exp(x))), lambda x: mpmath.log(1 - mpmath.exp(x)), NEGATIVE),
    "log1p(-exp(x))": (lambda x: log1p(neg(exp(x))), lambda x: mpmath.log(1 - mpmath.exp(x)), NEGATIVE),
    "log(erfc(x))": (lambda x: log(scalar.erfc(x)), lambda x: mpmath.log(mpmath.erfc(x)), [-30, 1e-20, 0.5, 3, 90]),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_values_and_gradients_are_accurate(name):
    formula, exact, points = FORMULAS[name]
    x = variable(1)
    with mpmath.workdps(80):
        values = [float(exact(mpmath.mpf(p))) for p in points]
        slopes = [float(mpmath.diff(exact, mpmath.mpf(p))) for p in points]
    np.testing.assert_allclose(stabilised(formula(x), x, points)[0], values, rtol=1e-13)
    slope = grad(total(formula(x)), x)
    np.testing.assert_allclose(run(slope, {x: points}), slopes, rtol=1e-12, atol=1e-16)
    np.testing.assert_allclose(stabilised(slope, x, points)[0], slopes, rtol=1e-12, atol=1e-70)
    check_orders(formula, [np.array([-0.7, -0.2])])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", FORMULAS)
def test_no_nan_is_made_or_hidden(name, dtype):
    x, points = variable(1, dtype), [np.nan, -3, -1, 0, 1, 3]
    y = FORMULAS[name][0](x)
    np.testing.assert_allclose(stabilised(y, x, points)[0], run(y, {x: points}), rtol=1e-5)


@pytest.mark.parametrize(
    "formula",
    [
        lambda x: log(add(2, x)),
        lambda x: log(sub(x, 1)),
        lambda x: log(add(x, constant([1.0, 2.0]))),
        lambda x: add(exp(x), 1),
        lambda x: sub(-1, exp(x)),
        lambda x: add(1, sigmoid(x)),
        lambda x: sub(sigmoid(x), 1),
        lambda x: div(1, sub(1, exp(x))),
        lambda x: div(exp(neg(x)), add(1, exp(x))),
        lambda x: log(div(exp(x), total(exp(neg(x))))),
        lambda x: log(reduce(scalar.mul, exp(x), [0])),
    ],
)
def test_near_misses_keep_their_values(formula):
    x, points = variable(1), np.array([1.5, 2.5])
    np.testing.assert_allclose(stabilised(formula(x), x, points)[0], run(formula(x), {x: points}))
    check_orders(formula, [points], orders=1)


def row_sums(x):
    return insert_axes(reduce(add, x, [1]), [1])


def softmax(x):
    e = exp(sub(x, GradientMark("disconnected")(insert_axes(reduce(scalar.maximum, x, [1]), [1]))))
    return div(e, row_sums(e))


ROWS, LABELS = constant([0, 1]), constant([0, 1])
LIKELIHOODS = {
    "log, then gather": lambda x: gather(log(softmax(x)), [ROWS, LABELS]),
    "gather, then log": lambda x: log(gather(softmax(x), [ROWS, LABELS])),
    "slice, then log": lambda x: log(gather(sliced(softmax(x), [slice(0, 2)]), [ROWS, LABELS])),
    "unshifted": lambda x: log(gather(div(exp(x), row_sums(exp(x))), [ROWS, LABELS])),
    "by log-sum-exp": lambda x: gather(sub(x, log(row_sums(exp(x)))), [ROWS, LABELS]),
}


@pytest.mark.parametrize("name", LIKELIHOODS)
def test_log_softmax(name):
    x, logits = variable(2), [[0, 1000], [-np.inf, -2000]]
    y = LIKELIHOODS[name](x)
    value, names = stabilised(y, x, logits)
    assert (value.tolist(), names.count("max"), names.count("exp")) == ([-1000, 0], 1, 1)
    assert run(grad(total(y), x), {x: logits}).tolist() == [[1, -1], [0, 0]]
    check_orders(LIKELIHOODS[name], random_arrays((2, 3)))


def test_log_sum_exp_at_the_edges():
    x, inf = variable(2), np.inf
    y = log(reduce(add, exp(x), [1]))
    rows = [[-inf, -inf], [inf, 0], [np.nan, 0], [inf, -inf], [900, 900]]
    np.testing.assert_allclose(stabilised(y, x, rows)[0], [-inf, inf, np.nan, inf, 900 + np.log(2)])
    assert stabilised(y, x, np.zeros((2, 0)))[0].tolist() == [-inf, -inf]
    assert run(grad(total(y), x), {x: np.zeros((2, 0))}).shape == (2, 0)


def test_grad_never_skips_a_variable_that_it_was_given():
    x = variable()
    p = sigmoid(x)
    cost = mul(log(p), x)
    assert run(grad(cost, [x, p]), {x: 2})[1] == pytest.approx(2 + 2 * np.exp(-2))
    assert run(grad(cost, x, consider_constant=[p]), {x: 0}) == np.log(0.5)
    assert run(grad(log(p), x, known_grads={p: constant(4.0)}), {x: 0}) == 1

    m = variable(2)
    ratios = softmax(m)
    cost = total(log(sliced(ratios, [0, 0])))
    assert run(grad(cost, ratios), {m: [[0, 0]]}).tolist() == [[2, 0]]
    assert run(grad(cost, ratios.inputs[0]), {m: [[0, 0]]}).tolist() == [[0.5, -0.5]]
