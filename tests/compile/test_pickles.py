"""Graphs, shared variables and functions pickle, in a numbered format, and load in other processes."""

import copy
import pathlib
import pickle

import numpy as np
import pytest
from compile.processes import run
from numpy.testing import assert_allclose

import croton
import croton.tensor as T
from croton import function, grad, scan, shared, stored
from croton.ifelse import ifelse
from croton.ops.linalg import Solve

FIXTURES = pathlib.Path(__file__).parent / "fixtures"


def sample():
    """What the fixture of format 1 holds: the commonest Ops. The pickles in tests/release have all of them."""
    m, at, k = T.dmatrix("m"), T.lvector("at"), T.lscalar("k")
    weights, calls = shared(np.array([0.5, -1.0]), "weights"), shared(0, "calls")
    calls.default_update = calls + 1
    history, _ = scan(lambda row, h: (T.tanh(T.dot(m, h) + row * weights), croton.until(h[0] > 9)), m, T.zeros([2]))
    joined = T.concatenate([T.cumsum(history, 0).flatten()[at], T.set_subtensor(m[0], 1).T[::-1, 0], m[m > 2]])
    checked = T.opt.Assert()(croton.gradient.grad_clip(joined, -5, 5), k >= 0)
    cost = ifelse(k > 0, checked.sum(), m.max()) + calls + m.argmax() + T.arange(k).sum()
    f = function([m, at, croton.In(k, value=2)], {"cost": cost}, updates={weights: weights - grad(cost, weights)})
    return {"inputs": [m, at, k], "cost": cost, "weights": weights, "function": f}


def behaviour(parts):
    arguments, f = ([[0.1, 0.2], [3.0, -0.4]], [3, 0]), parts["function"]
    costs = [f(*arguments)["cost"], f(*arguments, k=0)["cost"], f(*arguments)["cost"]]
    slope = function(parts["inputs"], grad(parts["cost"], parts["inputs"][0]))(*arguments, 1)
    return [*costs, *parts["weights"].get_value(), *slope.flat]


def test_format_1_still_loads():
    assert_allclose(behaviour(pickle.loads((FIXTURES / "format-1.pickle").read_bytes())), behaviour(sample()))


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_every_protocol_serves(protocol):
    assert_allclose(behaviour(pickle.loads(pickle.dumps(sample(), protocol))), behaviour(sample()))


@pytest.mark.parametrize("make", [T.dvector, lambda: shared(1.0), lambda: function([], shared(1.0))])
def test_a_newer_format_is_refused(make, monkeypatch):
    made = make()  # before the format changes, or the cache would keep an entry in that format
    monkeypatch.setattr(stored, "FORMAT", 99)
    data = pickle.dumps(made)
    monkeypatch.undo()
    with pytest.raises(ValueError, match="format 99, by a newer Croton"):
        pickle.loads(data)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("solve", "dissolve", "holds a 'dissolve', which this Croton does not know"),
        ("variable", "tensile", "holds a 'tensile'"),
        ("transposed", "twisted", "holds a 'solve' with the field 'twisted'"),
        ("owner", "tenant", "holds a 'variable' with the field 'tenant'"),
        ("autoname", "surname", "holds a 'in' with the field 'surname'"),
        ("tanh", "tanhh", "holds the scalar function 'tanhh'"),
    ],
)
def test_an_unknown_name_or_field_is_refused(old, new, message):
    data = pickle.dumps([T.tanh(T.slinalg.solve(T.dmatrix(), T.dvector())), croton.In(T.dvector())], 0)
    with pytest.raises(ValueError, match=message):
        pickle.loads(data.replace(f"V{old}\n".encode(), f"V{new}\n".encode()))


def test_a_field_with_a_default_may_be_missing():
    assert stored.load(2, "solve", {"transposed": True}) == Solve(transposed=True, on_error="raise")
    old = stored.empty("in")
    vars(old).update(stored.load(2, "in", {"variable": T.dvector()}))
    assert (old.strict, old.autoname) == (False, True)
    with pytest.raises(ValueError, match="damaged: a 'gather' lacks 'axis'"):
        stored.load(2, "gather", {})


def test_a_stable_name_is_given_once():
    with pytest.raises(ValueError, match="cannot be stored as 'dot'"):
        stored.stored_object("dot")(type("Other", (), {}))


@pytest.mark.parametrize("twin_of", [copy.deepcopy, lambda parts: pickle.loads(pickle.dumps(parts))])
@pytest.mark.parametrize("mode", ["FAST_RUN", "REFERENCE", "DebugMode"])
def test_a_copy_has_its_own_state_and_keeps_identities(mode, twin_of):
    s = shared(0, "s")
    s.note = 7
    twin, f = twin_of((s, function([], s, mode, {s: s + 1})))
    assert [f(), f()] == [0, 1]
    assert (s.get_value(), twin.get_value(), twin.name, twin.note) == (0, 2, "s", 7)


def test_another_process_runs_a_function_without_compiling_and_names_its_lines(tmp_path):
    parts = sample()
    (tmp_path / "f").write_bytes(pickle.dumps(parts["function"]))
    script = """
        from croton.compile.build import Build
        del Build.program
        f = pickle.load(open(sys.argv[1], "rb"))
        print(f(np.eye(2), [1])["cost"])
        try:
            f(np.eye(2), [9])
        except IndexError as error:
            print(error)
    """
    value, _, error = run(script, tmp_path / "f").partition("\n")
    assert float(value) == parts["function"](np.eye(2), [1])["cost"]
    assert "joined = T.concatenate" in error


def test_loops_from_another_process_nest_inside_new_ones(tmp_path):
    """Each is the first loop of its process, so counting loops from zero would confuse them."""
    writer = """
        v, scale = T.dvector(), T.dscalar()
        total = croton.scan(lambda a, total: total + a * scale, v, T.zeros(()))[0][-1]
        pickle.dump((v, scale, total), open(sys.argv[1], "wb"))
    """
    reader = """
        def step(factor):
            global v
            v, scale, total = pickle.load(open(sys.argv[1], "rb"))
            return croton.clone(total, {scale: factor})
        u = T.dvector()
        totals = croton.scan(step, u)[0]
        print(*croton.function([v, u], [totals, croton.grad(totals.sum(), u)])([1.0, 2.0, 3.0], [1.0, 10.0]))
    """
    run(writer, tmp_path / "graph")
    assert run(reader, tmp_path / "graph") == "[ 6. 60.] [6. 6.]"
