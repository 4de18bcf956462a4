"""Forward mode gives what two reverse passes give, and keeps no history."""

import itertools
import pickle

import numpy as np
import pytest
from autodiff.derivative_checks import run
from numpy.testing import assert_allclose
from passes.optimised import Optimised

import croton
import croton.tensor as T
from croton.gradient import Lop, Rop, grad_clip, grad_scale, zero_grad
from croton.ifelse import ifelse

AT, DIRECTION = np.array([0.4, -1.3, 0.9, 2.1]), np.array([0.7, 0.2, -1.1, 0.5])
DATA = np.array([2.0, 0, 1, 0])


def by_two_reverse_passes(y, x, v):
    point = T.zeros_like(y)
    return Lop(Lop(y, x, point), point, v, disconnected_inputs="ignore")


def scanned(step, *arguments, **options):
    return croton.scan(step, *arguments, **options)[0]


def nested(x):
    def outer(a, state):
        return scanned(lambda b, inner: T.sin(inner * a + b), x, state)[-1]

    return scanned(outer, x, x.sum())


SMOOTH = {
    "reductions": lambda x: T.outer(x, x + 1).max(0) * x.prod() + x.cumprod() - x.var(),
    "softmax": lambda x: T.log(T.nnet.softmax(x * 3))[0],
    "stretching": lambda x: T.inc_subtensor(x[T.arange(3)], x[:1] ** 2),
    "sorting": lambda x: T.sort(x**2),
    "branches": lambda x: ifelse(x[0] > 0, T.exp(x), T.log(-x)) + ifelse(x[1] > 0, x, T.ones_like(x)),
    "a gradient": lambda x: croton.grad(T.switch(x > 0, T.sqrt(x), x**3).sum(), x),
    "a tangent": lambda x: Rop(scanned(lambda a, s: T.sin(s * a), x, x[0]), x, x),
    "a recurrence": lambda x: scanned(lambda a, s: T.tanh(s * x + a), x, T.zeros_like(x)),
    "its last value": lambda x: scanned(lambda s: T.sin(s) + x, None, T.ones_like(x), n_steps=5)[-1],
    "no steps": lambda x: x + scanned(lambda a, s: s * a, x[:0], x).sum(0),
    "taps": lambda x: scanned(lambda a, b: a * T.cos(b), None, {"initial": x[:2], "taps": [-2, -1]}, n_steps=5),
    "a carry that moves late": lambda x: scanned(
        lambda a, b: (b, a * b + x[0]), None, [T.ones(()), T.ones(())], n_steps=4
    )[0],
    "backwards": lambda x: scanned(lambda a, s: s * a + 1, x, x[0], go_backwards=True),
    "until": lambda x: scanned(lambda a, s: (s + a * a, croton.until(s > 1)), x, x[0]),
    "nested loops": nested,
    "a loop's gradient": lambda x: croton.grad(scanned(lambda a, s: T.sin(s * a + x.sum()), x, x[0]).sum(), x),
    "a branch in a loop": lambda x: scanned(lambda a, s: ifelse(a > 0, s * T.log(a), s), x, x[3]),
    "a subgraph": lambda x: croton.OpFromGraph([x], [x * x], grad_overrides=lambda i, g: [2 * i[0] * g[0]])(T.sin(x)),
}
NOT_THE_TRUE_SLOPE = {
    "marks": lambda x: grad_clip(x**2, -1, 1) + grad_clip(x, 1, 2) + grad_scale(x, 3) * zero_grad(x),
    "ties": lambda x: T.stack([x[0], x[0] * 1, x[1]]).max() + T.maximum(x, x * 1),
    **{
        f"truncated to {k}": lambda x, k=k: scanned(lambda a, s: T.sin(s * a) + x[1], x, x[0], truncate_gradient=k)
        for k in (1, 3, 9)
    },
}
WITH_POLES = {
    "unselected": lambda x: T.switch(x > 0, T.sqrt(x), 0),
    "unread": lambda x: T.log(x)[[0, 2]],
    "a root of a selection": lambda x: T.sqrt(T.switch(x > 0, x, 0) * 2).sum(),
    "a root of a bound": lambda x: T.sqrt(T.maximum(x, 0)[::-1]),
    "a root of padding": lambda x: T.sqrt(T.concatenate([x**2, T.zeros(2)])),
    "a root of a fill": lambda x: T.sqrt(T.set_subtensor(T.zeros((2, 4))[0], x**2).sum(1)),
    "a root of a largest": lambda x: T.sqrt(T.stack([x, T.zeros(4)]).max(0)),
    "a root of a branch": lambda x: T.sqrt(ifelse(x[0] > 1, x, T.zeros(4))),
    "a root in a loop": lambda x: scanned(T.sqrt, T.maximum(x, 0)),
    "fixed by a zero": lambda x: T.sqrt(x**2 * DATA),
    "fixed by a bound": lambda x: T.erfc((np.array([1, np.inf, 0, -np.inf]) - x) / T.exp(x)),
    "a zero weight": lambda x: DATA * T.log(x**2 * DATA),
    "a stable form": lambda x: T.log(1 + T.exp(x * 900)),
}
CASES = SMOOTH | NOT_THE_TRUE_SLOPE | WITH_POLES


@pytest.mark.parametrize("name", CASES)
def test_it_agrees_with_reverse_mode(name):
    x, v = T.dvector(), T.dvector()
    with croton.config.change_flags(floatX="float64"):
        y = CASES[name](x)
    tangent = Rop(y, x, v)
    got, wanted = run([tangent, by_two_reverse_passes(y, x, v)], {x: AT, v: DIRECTION})
    assert tangent.type == y.type and np.isfinite(got).all()
    assert_allclose(got, wanted, 1e-10, 1e-12)
    assert_allclose(croton.function([x, v], tangent)(AT, DIRECTION), got, 1e-10, 1e-12)
    if name in SMOOTH:
        ends = [run(y, {x: AT + step * DIRECTION}) for step in (1e-6, -1e-6)]
        assert_allclose(got, (ends[0] - ends[1]) / 2e-6, 1e-6, 1e-7)


def test_a_pole_that_is_reached_is_not_hidden():
    x = T.dscalar()
    assert np.isnan(run(Rop(T.sqrt(x * x), x, 1.0), {x: 0}))


STEPS = [
    lambda x: x * 2,
    lambda x: x.astype("float32"),
    lambda x: x.astype("float64"),
    lambda x: x + T.dvector(),
    lambda x: T.dscalar() - x,
    lambda x: x * T.dvector(),
    lambda x: x + T.dmatrix(),
    lambda x: x.sum(0, keepdims=True),
    lambda x: x[::-1],
]


@pytest.mark.parametrize("dtypes", [("float32", "float32"), ("float32", "float64"), ("float64", "float32")], ids=str)
def test_a_tangent_has_the_wider_dtype_of_its_result_and_its_direction(dtypes):
    for steps in itertools.product(range(len(STEPS)), repeat=2):
        y = x = T.vector(dtype=dtypes[0])
        v = T.vector(dtype=dtypes[1])
        for k in steps:
            y = STEPS[k](y)
        assert Rop(y, x, v).dtype == np.result_type(y.dtype, v.dtype), steps


def test_variables_that_repeat_depend_on_each_other_or_are_integers():
    x, n = T.dscalar(), T.lscalar()
    inner = x * 3
    assert run(Rop(inner**2 + n * x, [x, inner, x, n], [1.0, 10.0, 100.0, 0.5]), {x: 1, n: 2}) == 6 * 313 + 202.5


def test_a_loop_keeps_no_history():
    x, v = T.dvector(), T.dvector()
    last = scanned(lambda s: T.sin(s) * x, None, x, n_steps=50)[-1]
    (loop,) = Optimised([x, v], [last, Rop(last, x, v)]).check(AT, DIRECTION).loops
    assert (len(loop.carries), len(loop.outs)) == (2, 0)


def test_what_a_stable_form_goes_around_can_be_replaced_after_pickling():
    x = T.dscalar()
    inner = T.exp(x)
    x, inner, tangent = pickle.loads(pickle.dumps((x, inner, Rop(T.log(1 + inner) * x, x, 1.0))))
    slope = np.log(4) + 2 * 3 / 4  # the chain rule, with 3 wherever `inner` was
    assert croton.clone(tangent, {inner: 3.0}).eval({x: 2}) == pytest.approx(slope)


class Scaled(croton.Op):
    itypes, otypes = [T.dvector, T.dscalar], [T.dvector]

    def __init__(self, rule):
        self.R_op = rule

    def perform(self, node, inputs, output_storage):
        output_storage[0][0] = inputs[0] * inputs[1]

    def grad(self, inputs, output_grads):
        return [output_grads[0] * inputs[1], (output_grads[0] * inputs[0]).sum()]


def refuse(inputs, points):
    raise NotImplementedError


@pytest.mark.parametrize(
    ("rule", "factor"),
    [(lambda i, p: [10 * (p[0] * i[1] + i[0] * p[1])], 30), (lambda i, p: [None], 3), (refuse, 3)],
    ids=["its own", "declined", "not implemented"],
)
def test_a_users_forward_rule_comes_before_its_gradient(rule, factor):
    x = T.dvector()
    assert_allclose(Rop(Scaled(rule)(x, 3.0), x, DIRECTION).eval({x: AT}), factor * DIRECTION)


@pytest.mark.parametrize(
    ("rule", "words"), [(lambda i, p: p, "each of its 1 output"), (lambda i, p: p[1:], "0 dimension")]
)
def test_a_wrong_forward_rule_is_refused(rule, words):
    x = T.dvector()
    with pytest.raises(ValueError, match=words):
        Rop(Scaled(rule)(x, 3.0), x, x)
