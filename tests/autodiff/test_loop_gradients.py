"""The gradients of loops: their values, and what the backward step is left to do."""

import numpy as np
import pytest
from autodiff.derivative_checks import check_orders, loop, op_names, random_arrays, run, total, variable

from croton.gradient import DisconnectedInputError, grad
from croton.graph.leaves import constant, shape_of
from croton.graph.traverse import toposort
from croton.ops import scalar
from croton.ops.branch import ifelse
from croton.ops.elementwise import cast, function_of
from croton.ops.gather import gather
from croton.ops.loop import Loop, LoopParts
from croton.ops.reductions import Dot, dot
from croton.ops.scalar import add, gt, mul, sigmoid, sin, tanh
from croton.ops.slices import sliced
from croton.ops.views import full_like


def rnn(xs, h0, w, **options):
    def step(t, h, x):
        h = tanh(add(dot(h, w), mul(x, cast(add(t, 1), "float64"))))
        return [h], [h, sin(x)]

    return loop(step, shape_of(xs)[0], [h0], [xs], [w], **options)


READINGS = {
    "last": lambda r: r.lasts[0],
    "history": lambda r: r.histories[0],
    "last row": lambda r: sliced(r.histories[0], [-1]),
    "first row": lambda r: sliced(r.histories[0], [0, 0]),
    "no carry": lambda r: r.histories[1],
    "all": lambda r: mul(add(*r.histories), r.lasts[0]),
}


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("reading", READINGS)
def test_recurrence(reading, reverse):
    points = [x - 0.8 for x in random_arrays((3, 1, 2), (1, 2), (2, 2))]
    check_orders(lambda *inputs: READINGS[reading](rnn(*inputs, reverse=reverse)), points)


def test_third_order():
    def cubed(a):
        return loop(lambda t, p: ([sin(mul(p, a))], []), 3, [a], [], [a]).lasts[0]

    check_orders(cubed, random_arrays(()), orders=3)


def test_a_gradient_that_crosses_carries_over_several_steps():
    def shifted(a):
        one = constant(1.0)
        return loop(lambda t, p, q, r: ([sin(q), mul(r, p), mul(r, a)], []), 5, [one, one, one], [], [a]).lasts[0]

    check_orders(shifted, random_arrays(()))


def test_until():
    def grown(xs, a):
        def step(t, p, x):
            p = add(mul(p, a), x)
            return [p], [p], gt(p, 2.5)

        results = loop(step, 6, [a], [xs], [a])
        return mul(results.histories[0], sliced(results.histories[0], [-1]))

    points = [np.linspace(0.5, 1, 6), np.array(1.1)]
    assert len(run(grown(*map(constant, points)), {})) == 3
    check_orders(grown, points)


def test_nested_loops():
    def nested(xs, a):
        def outer(t, p, row):
            scale = sin(mul(p, a))
            inner = loop(lambda k, q, x: ([tanh(add(mul(q, scale), mul(x, a)))], [q]), 2, [p], [row], [scale, a])
            return [add(inner.lasts[0], total(inner.histories[0]))], [inner.histories[0]]

        return loop(outer, 2, [a], [xs], [a]).histories[0]

    check_orders(nested, random_arrays((2, 2), ()))


def test_an_integer_carry_that_indexes_an_invariant():
    def walked(table):
        def step(t, k, p):
            return [scalar.mod(add(k, 2), 3), mul(sin(p), gather(table, [k]))], []

        return loop(step, 4, [constant(0), constant(1.0)], [], [table]).lasts[1]

    check_orders(walked, random_arrays((3,)))


def test_values_that_the_loop_does_not_list():
    def unlisted(a, b):
        scale = scalar.exp(a)
        return loop(lambda t, p: ([sin(mul(mul(p, scale), mul(a, b)))], [b]), 3, [b], [], [scale]).histories[0]

    check_orders(unlisted, random_arrays((), ()))
    check_orders(lambda a: loop(lambda t, p: ([mul(p, sin(a))], []), 3, [a]).lasts[0], random_arrays(()))


def test_a_branch_in_the_step_stays_lazy():
    def guarded(v):
        def step(t, p):
            return [ifelse(scalar.lt(t, 2), tanh(mul(p, sliced(v, [t]))), sin(p))], []

        return loop(step, 4, [constant(1.0)], [], [v]).lasts[0]

    check_orders(guarded, random_arrays((2,)))


def test_a_costly_value_whose_shape_changes_is_not_saved():
    def growing(v):
        def step(t, p):
            return [total(tanh(mul(sliced(v, [slice(None, add(t, 1))]), p)))], []

        return loop(step, 3, [constant(1.0)], [], [v]).lasts[0]

    check_orders(growing, random_arrays((3,)))


def test_grad_inside_a_step():
    def descent(x0, a):
        def step(t, x):
            return [scalar.sub(x, mul(grad(total(sin(mul(x, a))), x), 0.1))], []

        return loop(step, 3, [x0], [], [a]).lasts[0]

    check_orders(descent, random_arrays((2,), ()))


def test_zero_steps():
    xs, h0, w = variable(3), variable(2), variable(2)
    results = rnn(xs, h0, w)
    values = {xs: np.zeros((0, 1, 2)), h0: [[1, 2]], w: np.ones((2, 2))}
    of_xs, of_h0, of_w = run(grad(add(total(results.lasts[0]), total(results.histories[0])), [xs, h0, w]), values)
    assert (of_xs.shape, of_h0.tolist(), of_w.tolist()) == ((0, 1, 2), [[1, 1]], [[0, 0], [0, 0]])
    with pytest.raises(IndexError, match="out of range"):
        run(grad(total(sliced(results.histories[0], [-1])), h0), values)


@pytest.mark.parametrize(
    ("keep", "reverse", "of_v", "of_start"),
    [(2, False, [0, 0, 2, 3], 0), (2, True, [0, 1, 0, 0], 0), (4, False, [0, 1, 2, 3], 1), (9, True, [0, 1, 2, 3], 1)],
)
def test_truncation(keep, reverse, of_v, of_start):
    v, start = variable(1), variable()

    def step(t, p, x):
        return [add(p, mul(x, t))], []

    last = loop(step, 4, [start], [v], truncate_gradient=keep, reverse=reverse).lasts[0]
    got = run(grad(last, [v, start]), {v: np.ones(4), start: 0})
    assert (got[0].tolist(), got[1]) == (of_v, of_start)


def test_a_carry_whose_adjoint_is_wider_than_itself():
    start, a = variable(dtype="float32"), variable()
    results = loop(lambda t, p, q: ([cast(mul(q, a), "float32"), p], []), 4, [start, start], [], [a])
    slopes = grad(results.lasts[1], [start, a])
    assert [g.dtype for g in slopes] == ["float64", "float64"]
    np.testing.assert_allclose(run(slopes, {start: 2, a: 3}), [9, 12])


def test_a_result_is_disconnected_from_what_only_another_reads():
    xs, h0, w = variable(3), variable(2), variable(2)
    with pytest.raises(DisconnectedInputError):
        grad(total(rnn(xs, h0, w).histories[1]), w)
    a = variable()
    floored = loop(lambda t, p: ([scalar.floor(mul(p, a))], []), 2, [constant(1.0)], [], [a]).lasts[0]
    assert run(grad(floored, a), {a: 2.5}) == 0


def backward_loop(slopes):
    (parts,) = {x.owner: LoopParts.of(x) for x in toposort(slopes) if type(x.op) is Loop and x.op.reverse}.values()
    return parts


def test_the_last_row_needs_no_rows_of_zeros_unless_the_history_is_named():
    xs, h0, w = variable(3), variable(2), variable(2)
    history = rnn(xs, h0, w).histories[0]
    cost = total(sliced(history, [-1]))
    assert not any("subtensor" in name for name in op_names([grad(cost, w)]))
    values = dict(zip([xs, h0, w], random_arrays((2, 1, 2), (1, 2), (2, 2))))
    assert run(grad(cost, history), values).ravel().tolist() == [0, 0, 1, 1]


def test_the_backward_step_of_an_lstm_has_one_recurrent_product_and_no_transcendental():
    xs, w, u, b, zero, n = variable(3), variable(2), variable(2), variable(1), variable(2), 2

    def step(t, h, c, x):
        z = add(add(dot(x, w), dot(h, u)), b)
        f, i, o, g = (sliced(z, [slice(None), slice(k * n, k * n + n)]) for k in range(4))
        c = add(mul(sigmoid(f), c), mul(sigmoid(i), tanh(g)))
        h = mul(sigmoid(o), tanh(c))
        return [h, c], [h, c]

    hs = loop(step, shape_of(xs)[0], [zero, full_like(zero, 0)], [xs], [w, u, b]).histories[0]
    parts = backward_loop(grad(total(sin(hs)), [w, u, b]))

    def computed(roots):
        return toposort(roots, lambda x: () if parts.scope.owns(x) or str(x.op).startswith("size") else x.inputs)

    assert sum(type(x.op) is Dot for x in computed(parts.nexts[:2])) == 1
    assert sum(type(x.op) is Dot for x in computed(parts.roots)) == 3
    assert {function_of(x).name for x in computed(parts.roots) if function_of(x)} <= {"add", "sub", "mul", "sqr"}
    assert not parts.outs  # no one asked for the gradient of xs
    for carry, following in zip(parts.carries[2:], parts.nexts[2:], strict=True):
        assert function_of(following) is add
        assert following.inputs[0] is carry
