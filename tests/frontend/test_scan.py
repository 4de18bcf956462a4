"""The front end of loops: arguments, taps, updates and nesting."""

import numpy as np
import pytest
from frontend.support import run, same

import croton
import croton.tensor as T
from croton import scan, shared, until
from croton.ops.loop import LoopParts

x, y = T.dscalars("xy")
v, u = T.dvectors("vu")
m, i = T.dmatrix("m"), T.iscalar("i")


def test_argument_order_and_names():
    names = []

    def step(s, p, n):
        names.extend([s.name, p.name, n.name])
        return p * n + s

    same(scan(step, sequences=v, outputs_info=x, non_sequences=y)[0].eval({v: [1, 2], x: 3, y: 10}), [31, 312])
    assert names == ["v[t]", "x[t-1]", "y"]


@pytest.mark.parametrize(("taps", "want"), [([-2, -1], [12, 32]), ([-1, -2], [21, 212]), ([-3, -1], [13, 33])])
def test_output_taps(taps, want):
    out, _ = scan(lambda a, b: 10 * a + b, outputs_info={"initial": v, "taps": taps}, n_steps=2)
    same(out.eval({v: [1, 2, 3][: -min(taps)]}), want)


@pytest.mark.parametrize(
    ("taps", "want"), [([-1, 1], [[0, 2], [1, 3]]), ([1], [[1], [2], [3]]), ([-1], [[0], [1], [2]])]
)
def test_sequence_taps(taps, want):
    same(scan(lambda *a: T.stack(a), sequences={"input": v, "taps": taps})[0].eval({v: [0, 1, 2, 3]}), want)


def test_shortest_sequence_wins_backwards():
    out, _ = scan(lambda a, b: T.stack([a, b]), sequences=[v, u], go_backwards=True)
    same(out.eval({v: [1, 2, 3], u: [10, 20]}), [[3, 20], [2, 10]])


def test_n_steps():
    out, _ = scan(lambda a, p: a + p, sequences=v, outputs_info=T.zeros(()), n_steps=i)
    f = croton.function([v, i], out)
    same(f([1, 2], 1), [1])
    same(f([1, 2], 0), [])
    for steps, message in [(3, "only 2 row"), (-1, "negative")]:
        with pytest.raises(ValueError, match=message):
            f([1, 2], steps)


def test_until_includes_the_step_that_stopped():
    same(scan(lambda p: (p * 2, until(p * 2 > 5)), outputs_info=x, n_steps=9)[0].eval({x: 1}), [2, 4, 8])


def test_types_of_outputs():
    assert isinstance(scan(lambda a: [a], sequences=v)[0], T.TensorVariable)
    assert isinstance(scan(lambda a: a, sequences=v, return_list=True)[0], list)
    assert scan(lambda p: 1, outputs_info=x, n_steps=2)[0].dtype == "float64"
    with pytest.raises(ValueError, match="lose precision"):
        scan(lambda a, p: a + p, sequences=v, outputs_info=T.constant(0.0))


def test_a_broadcastable_start_is_accepted_where_shapes_agree():
    out, _ = scan(lambda p: p + m, outputs_info=T.zeros((1, 2)), n_steps=2)
    same(out.eval({m: [[1, 2]]}), [[[1, 2]], [[2, 4]]])
    with pytest.raises(ValueError, match="do not match"):
        out.eval({m: np.ones((2, 2))})


def test_truncate_gradient():
    out, _ = scan(lambda a, p: a + p, sequences=v, outputs_info=T.zeros(()), truncate_gradient=2)
    same(T.grad(out[-1], v).eval({v: [1, 1, 1, 1]}), [0, 0, 1, 1])


def test_updates_apply_only_when_passed_on():
    s = shared(0)
    nothing, updates = scan(lambda: {s: s + 1}, n_steps=3)
    assert nothing is None and run(updates[s]) == 3 and s.get_value() == 0
    croton.function([], [], updates=updates)()
    assert s.get_value() == 3


def test_a_step_may_return_its_parts_in_any_grouping():
    s = shared(1.0)
    forms = [
        lambda a: ([a, s], {s: s + a}, until(a > 1)),
        lambda a: ([(s, s + a)], [a, s], until(a > 1)),
        lambda a: (a, s, until(a > 1), ((s, s + a),)),
    ]
    for step in forms:
        (rows, states), updates = scan(step, v)
        same(run([rows, states, T.stack([updates[s]] * 2)], {v: [1, 2, 3]}), [[1, 2], [1, 2], [4, 4]])


def test_closures_see_updates_but_non_sequences_do_not():
    s = shared(1.0)
    enclosed, passed = s * 10, s * 100
    out, _ = scan(lambda fixed: (enclosed + fixed, {s: s + 1}), non_sequences=passed, n_steps=3)
    same(run(out), [110, 120, 130])


def test_default_updates_advance_at_each_step():
    ticks = []

    def step(a):
        ticks.append(shared(0.0))
        ticks[0].default_update = ticks[0] + a
        return ticks[0] * 2

    out, updates = scan(step, v)
    f = croton.function([v], out)
    same(f([1, 2, 3]), [0, 2, 6])
    same(f([1]), [12])
    assert list(updates) == ticks


def test_nested_loops_with_updates():
    count = shared(0)

    def over_row(row, before):
        sums, updates = scan(lambda a, p: (p + a * y + before, {count: count + 1}), row, T.zeros(()))
        return sums[-1], updates

    out, updates = scan(over_row, m, x)
    totals, steps = run([out, updates[count]], {m: [[1, 2], [3, 4]], x: 1, y: 10})
    same(totals, [32, 134])
    same(steps, 4)


def test_the_loop_lists_what_its_body_reads_from_outside():
    outer, weight = T.exp(x), shared(2.0)
    out, _ = scan(lambda a, p, unused: p + a * outer * T.sin(weight) + 3, v, x, y, profile=True)
    parts = LoopParts.of(out)
    assert set(parts.invariants) == {outer, weight, y}
    assert parts.outs[0] is parts.nexts[0] and parts.elements[0].owner.inputs == [v] and out.tag.profile


def test_short_forms():
    def digits(a, p):
        return 10 * p + a

    forms = [croton.map(lambda a, k: a * k, v, x)[0].sum(), croton.reduce(digits, v, x)[0]]
    forms += [croton.foldl(digits, v, x)[0], croton.foldr(digits, v, x)[0]]
    same(run(forms, {v: [1, 2, 3], x: 4}), [24, 4123, 4123, 4321])


@pytest.mark.parametrize("steps", [6, 7])
def test_checkpoints_give_the_same_values_and_gradient(steps):
    def step(a, p, k):
        return T.tanh(p * k + a)

    every, saved = scan(step, v, x, y)[0], croton.scan_checkpoints(step, v, x, y, save_every_N=3)[0]
    values = {v: np.linspace(-1, 1, steps), x: 0.3, y: 0.9}
    all_rows, saved_rows, slope, saved_slope = run([every, saved, *(T.grad(e[-1], v) for e in (every, saved))], values)
    same(saved_rows, all_rows[[2, 5, 6][: -(-steps // 3)]])
    same(saved_slope, slope)


def smoothed(rows, weight):
    return scan(lambda a, h: T.tanh(h * weight + a), rows, np.float64(0))[0]


@pytest.mark.parametrize("way", ["clone", "OpFromGraph", "gradient", "Jacobian"])
def test_a_scan_from_outside_runs_in_a_step(way):
    def built(rows):
        path = smoothed(rows, x)
        if way == "Jacobian":
            return croton.gradient.jacobian(path, rows).sum(0)
        return croton.grad(path.sum(), rows) if way == "gradient" else path

    outside = built(v)
    op = croton.OpFromGraph([v, x], [outside])
    moved = (lambda row: op(row, x)) if way == "OpFromGraph" else (lambda row: croton.clone(outside, {v: row}))
    results = []
    for step in (moved, built):
        rows = scan(step, m)[0]
        outputs = [rows, outside, *croton.grad((rows**2).sum(), [m, x])]
        results.append(croton.function([m, v, x], outputs)([[1, 2, 0], [0.5, -1, 1]], [0.1, 0.2], 0.7))
    for got, want in zip(*results):
        np.testing.assert_allclose(got, want, rtol=1e-12)


def test_steps_of_descent_on_a_scan_from_outside():
    weight = shared(0.5)
    cost = (smoothed(v, weight) ** 2).sum()
    update = {weight: weight - 0.1 * croton.grad(cost, weight)}
    once = croton.function([v], cost, updates=update)
    want = [once([1, -2, 0.5]) for _ in range(3)], weight.get_value()
    weight.set_value(0.5)
    costs, updates = scan(lambda: (cost, update), n_steps=3)
    np.testing.assert_allclose(croton.function([v], costs, updates=updates)([1, -2, 0.5]), want[0], rtol=1e-12)
    np.testing.assert_allclose(weight.get_value(), want[1], rtol=1e-12)


def test_a_loop_merges_with_one_that_runs_a_copy_of_it():
    start = T.dvector()
    inner = scan(lambda h: T.sin(h) + v, outputs_info=start, n_steps=3)[0][-1]
    beside = croton.clone(inner, {start: scan(lambda h: h * 2, outputs_info=u, n_steps=2)[0][-1]})
    around = scan(lambda h: croton.clone(inner, {v: h, start: h}), outputs_info=u, n_steps=3)[0][-1]
    for outputs in ([beside, around], [around, beside]):
        got, want = (croton.function([u, v], outputs, mode)([1, 2], [3, 4]) for mode in ("FAST_RUN", "REFERENCE"))
        np.testing.assert_allclose(got, want, rtol=1e-12)
