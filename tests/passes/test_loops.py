"""Loops merge, keep only what is read, and run only their recurrence."""

import numpy as np
import pytest
from passes.optimised import ON_WHOLE_ARRAYS, Optimised, names

import croton
import croton.tensor as T
from croton.ifelse import ifelse

rng = np.random.default_rng(0)
s, n, v, w = T.dscalar("s"), T.lscalar("n"), T.dvector("v"), T.dvector("w")
xs, W, U, index = T.dtensor3("xs"), T.dmatrix("W"), T.dmatrix("U"), T.lvector("index")


def normal(*shape):
    return rng.normal(size=shape) * 0.5


def scan(*args, **kwargs):
    return croton.scan(*args, **kwargs)[0]


@pytest.mark.parametrize("steps", [0, 1, 5])
def test_an_lstm_keeps_only_its_recurrent_products(steps):
    def step(x, h, c):
        z = T.dot(x, W) + T.dot(h, U) + v
        c = T.nnet.sigmoid(z[:, :3]) * c + T.nnet.sigmoid(z[:, 3:6]) * T.tanh(z[:, 9:])
        return T.nnet.sigmoid(z[:, 6:9]) * T.tanh(c), c

    hs, _ = scan(step, xs, [T.zeros((xs.shape[1], 3))] * 2)
    loss = T.sum(hs**2)
    f = Optimised([xs, W, U, v], [loss, *croton.grad(loss, [xs, W, U, v])], ON_WHOLE_ARRAYS)
    f.check(normal(steps, 2, 4), normal(4, 12), normal(3, 12), normal(12))
    forward, backward = f.loops
    assert (forward.reverse, backward.reverse, len(forward.carries), len(backward.carries)) == (False, True, 2, 2)
    assert f.body(0).count("dot") == f.body(1).count("dot") == 1 and f.count("dot") == 6
    assert not {"same", "sum", "tanh", "sigmoid"} & set(f.body(1)) and len(backward.outs) == 1
    assert not any(name == "ifelse" for name in names(backward.eager))
    assert max(node.ndim for node in f.nodes) == 3


def test_a_scalar_recurrence_keeps_its_logarithm_outside():
    variance = scan(lambda r, before: T.exp(s) + r**2 / 5 + s * before, v, T.constant(1.0, dtype="float64"))
    logp = T.sum(T.log(variance) + v**2 / variance)
    f = Optimised([s, v], [logp, croton.grad(logp, s)]).check(0.5, normal(9)).check(0.5, []).check(0.5, [1, np.nan])
    assert len(f.loops) == 2 and sorted(f.body(0)) == ["add", "mul"] and set(f.body(1)) <= {"add", "mul"}


def test_a_last_value_needs_no_history():
    state, twice = scan(lambda x: (T.sin(x), 2 * x), outputs_info=[v, None], n_steps=n)
    f = Optimised([v, n], [state[-1], twice[-1, 1:]]).check(normal(3), 1).check(normal(3), 4).check_fails(normal(3), 0)
    assert [len(loop.outs) for loop in f.loops] == [0]


def test_unused_repeated_and_unchanging_carries_go():
    def step(a, b, c, d, e):
        return T.sin(a) + d, T.sin(b) + d, T.exp(c), d, T.sin(e) + 1

    a, b, _, d, e = scan(step, outputs_info=[v, v, v, w, v], n_steps=n)
    f = Optimised([v, w, n], [a, b, d, e]).check(normal(3), normal(3), 4).check(normal(3), normal(3), 0)
    assert [(len(loop.carries), len(loop.outs)) for loop in f.loops] == [(2, 2)] and not f.count("exp")


def test_carries_that_differ_only_later_stay_apart():
    a, b, *_ = scan(lambda a, b, c, d: (T.sin(c), T.sin(d), c + a, d * b), outputs_info=[s] * 4, n_steps=5)
    Optimised([s], [a, b]).check(0.3)


def test_independent_loops_merge_and_dependent_ones_do_not():
    first, second = (scan(lambda x, y, f=f: f(x + y), v, s) for f in (T.sin, T.cos))
    assert len(Optimised([v, s], [first, second]).check(normal(4), 1).check([], 1).loops) == 1
    later = scan(lambda x, y: T.cos(x + y), first, s)
    assert len(Optimised([v, s], [later, second]).check(normal(4), 1).loops) == 2
    lazy = ifelse(s > 0, second, v)
    assert len(Optimised([v, s], [first, lazy]).check(normal(4), 1).check(normal(4), -1).loops) == 2


def test_a_loop_and_its_clone_with_other_weights_merge_rightly():
    history = scan(lambda x: T.sin(x * w), outputs_info=v, n_steps=3)
    f = Optimised([v, w], [history, croton.clone(history, {w: w + 1})]).check(normal(3), normal(3))
    assert [len(loop.carries) for loop in f.loops] == [2]


def test_an_until_loop_runs_once_for_value_and_gradient():
    history = scan(lambda x, y: (T.exp(x) + y * s, croton.until(y > 3)), v, s)
    f = Optimised([v, s], [history, croton.grad(history.sum(), s)]).check(normal(9), 0.9).check([], 0.9)
    assert [loop.stop is not None for loop in f.loops] == [True, False] and "exp" in f.body(0)


def test_nested_loops_merge_with_their_residuals():
    def outer(row, total):
        return T.tanh(scan(lambda x, y: T.sin(x * y + s), row, total)[-1])

    history = scan(outer, W, s)
    f = Optimised([W, s], [history, croton.grad(history.sum(), s)]).check(normal(3, 4), 0.5).check(normal(0, 4), 0.5)
    # The backward step runs the inner loop again, and then its gradient.
    assert [loop.reverse for loop in f.loops] == [False, False, False, True, True]


def test_a_sequence_that_repeats_one_row_is_not_read():
    history = scan(lambda x, y, h: T.tanh(h * x + y), [T.alloc(w, W.shape[0], w.shape[0]), W], v)
    f = (
        Optimised([w, W, v], history)
        .check(normal(3), normal(4, 3), normal(3))
        .check(normal(3), normal(0, 3), normal(3))
    )
    assert [len(loop.elements) for loop in f.loops] == [1]


@pytest.mark.parametrize("steps", [0, 4])
def test_a_loop_with_no_recurrence_disappears(steps):
    rows = scan(lambda x, t: T.tanh(T.dot(x, W)) * v[t], [U, T.arange(U.shape[0])])
    f = Optimised([U, W, v], [rows, *croton.grad(T.sum(rows**2), [U, W, v])])
    assert not f.check(normal(steps, 3), normal(3, 2), normal(5)).loops


def test_outputs_that_feed_no_carry_are_computed_afterwards():
    def step(x, h):
        h = T.tanh(x + T.dot(h, U))
        return h, T.nnet.softmax(T.dot(h, W))

    _, ys = scan(step, xs, [T.zeros_like(xs[0]), None])
    f = Optimised([xs, U, W], ys).check(normal(4, 2, 3), normal(3, 3), normal(3, 5))
    assert sorted(f.body()) == ["add", "dot", "tanh"]


@pytest.mark.parametrize("places", [[], [0, 3, -1, 0]])
def test_embedding_and_weight_gradients_are_summed_afterwards(places):
    history = scan(lambda k, h: T.tanh(W[k] + T.dot(h, U)), index, v)
    f = Optimised([index, W, U, v], croton.grad(history.sum(), [W, U]))
    f.check(places, normal(5, 3), normal(3, 3), normal(3)).check_fails([5], normal(5, 3), normal(3, 3), normal(3))
    assert [len(loop.carries) for loop in f.loops] == [1, 1] and f.count("scatter_add") == f.count("dot") == 1
    assert max(node.ndim for node in f.nodes) == 2


def test_nothing_is_stacked_where_no_history_was_kept():
    def step(h, total):
        return T.tanh(h), total + T.outer(h, h)

    _, totals = scan(step, outputs_info=[v, W], n_steps=n)
    f = Optimised([v, W, n], totals[-1]).check(normal(3), normal(3, 3), 4)
    assert [len(loop.outs) for loop in f.loops] == [0]


def test_no_matrix_is_made_for_each_step():
    history = scan(lambda x, h: T.tanh(T.dot(T.exp(x[:, None] * W), h)), U, v)
    f = Optimised([U, W, v], history).check(normal(4, 3), normal(3, 3), normal(3))
    assert "exp" in f.body()


def test_cheap_maps_stay_and_expensive_ones_move():
    history = scan(lambda x, h: T.tanh(h * (x + 1) + T.log(x**2)), W, v)
    f = Optimised([W, v], history).check(normal(4, 3), normal(3))
    assert sorted(f.body()) == ["add", "add", "mul", "tanh"]


def test_invariants_are_computed_once_and_only_if_a_step_runs():
    history = scan(lambda h: T.tanh(h + T.exp(w) * w[3]), outputs_info=v, n_steps=n)
    f = Optimised([v, w, n], history).check(normal(4), normal(4), 3).check_fails(normal(2), normal(2), 1)
    assert f.run(normal(2), normal(2), 0)[0].shape == (0, 2)
    assert sorted(f.body()) == ["add", "tanh"]
    f.check_fails(normal(4), normal(4), -1)


def test_batched_work_cannot_fail_in_a_loop_of_no_steps():
    history = scan(lambda x, h: T.tanh(T.dot(x, W) + h), U, v)
    f = Optimised([U, W, v], history.sum()).check(normal(0, 7), normal(3, 2), normal(2))
    f.check_fails(normal(1, 7), normal(3, 2), normal(2))


def test_a_sum_over_no_steps_is_zero_whatever_its_factor():
    history = scan(lambda x, h: T.sin(h) + T.log(s) * x, v, s)
    Optimised([v, s], croton.grad(history.sum(), s)).check([], -1).check([], 0).check(normal(3), 2)


def test_work_under_a_condition_stays_there():
    def step(k, h):
        return ifelse(k < w.shape[0], T.exp(w[k]) + w[5] + h, h / 2)

    f = Optimised([index, w, s], scan(step, index, s)).check([7, 9], normal(3), 1).check([7, 0, 1], normal(6), 1)
    assert f.body().count("index") == 2 and "exp" in f.body()


def test_an_outer_value_is_not_computed_again_under_a_condition():
    outer = T.exp(w)
    history = scan(lambda x, h: ifelse(x > 0, h + outer * 1, h), v, w)
    assert "exp" not in Optimised([v, w], history).check(normal(5), normal(2)).body()


def test_a_loop_that_stops_early_reads_no_further():
    history = scan(lambda k, h: (h + T.exp(w[k]), croton.until(k < 0)), index, s)
    Optimised([index, w, s], history).check([0, -1, 99], normal(3), 0).check([], normal(3), 0)


def test_shapes_that_change_with_the_step():
    history = scan(lambda t, h: h + T.exp(v[: t + 1]).sum(), T.arange(n), s)
    Optimised([v, n, s], [history, croton.grad(history.sum(), v)]).check(normal(4), 3, 1).check(normal(4), 0, 1)


@pytest.mark.parametrize("options", [{}, {"go_backwards": True}, {"truncate_gradient": 2}])
def test_taps_and_second_derivatives(options):
    def step(x, later, older, old):
        return T.tanh(T.dot(old, U) + older * x + T.dot(later, U))

    history = scan(step, {"input": W, "taps": [0, 1]}, {"initial": W[:2], "taps": [-2, -1]}, **options)
    first = croton.grad(T.sum(history[-1] ** 2), U)
    Optimised([W, U], [first, *croton.grad(T.sum(first**2), [W, U])]).check(normal(5, 3), normal(3, 3))
