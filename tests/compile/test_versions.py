"""A large call with a short axis runs a version for that length, and nothing but its speed shows it."""

import copy
import io
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from schedule.scheduled import Compiled, normal, outcome

import croton
import croton.tensor as T
from croton import function, scan, shared
from croton.backends.cpu.executable import CpuExecutable
from croton.ifelse import ifelse
from croton.ir import costs
from croton.profiling.record import walk
from croton.tensor.random.mrg import MRG_RandomStreams

ROWS = 50_000
POINTS, CENTRE, FIRST = normal(ROWS, 3), normal(3), np.zeros(ROWS, "int64")


def distances(points, centre):
    return ((points - centre) ** 2).sum(1)


def compiled(**options):
    points, centre = T.dmatrix("points"), T.dvector("centre")
    return function([points, centre], distances(points, centre), **options)


def check(f, rows=ROWS, columns=3):
    points, centre = normal(rows, columns), normal(columns)
    assert_allclose(f(points, centre), distances(points, centre), 1e-12)


def versions(f):
    return f._runner.executable.versions


@pytest.fixture
def eager(monkeypatch):
    """Whatever is short gets a version, however little work it has."""
    monkeypatch.setattr(costs, "LEAST_WORK_FOR_A_VERSION", 1)
    with croton.config.change_flags(cache_megabytes=0):
        yield


@pytest.mark.parametrize(
    ("rows", "columns", "count"), [(ROWS, 3, 1), (10, 3, 0), (0, 3, 0), (ROWS, 0, 0), (2000, 100, 0)]
)
def test_only_a_large_call_with_a_short_axis_gets_a_version(rows, columns, count):
    f = compiled()
    check(f, rows, columns)
    assert len(versions(f)) == count


def test_one_version_serves_every_long_length():
    f = compiled()
    for rows in range(ROWS, ROWS + 9):
        check(f, rows)
    assert len(versions(f)) == 1


def test_short_lengths_in_turn_each_keep_their_version(eager):
    f = compiled()
    for columns in [*range(19), *reversed(range(19))]:
        check(f, 101, columns)
    assert {(2,), (3,), (4,)} <= set(versions(f))


def test_a_result_does_not_depend_on_earlier_calls():
    fresh, used = compiled(), compiled()
    check(used)
    assert_array_equal(fresh(POINTS[:50], CENTRE), used(POINTS[:50], CENTRE))


def test_the_flag_is_read_when_a_function_is_compiled():
    with croton.config.change_flags(specialise=False):
        without = compiled()
    for f, count in [(without, 0), (compiled(), 1), (compiled(mode="FAST_COMPILE"), 0)]:
        check(f)
        assert len(versions(f)) == count


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_the_native_key_is_that_of_python(monkeypatch, dtype):
    class Asked(Exception):
        pass

    def refuse(_, key):
        raise Asked(key)

    def formula(a, b, c, state, steps):
        last = scan(lambda h: T.tanh(h[::-1] + 1), outputs_info=state, n_steps=steps)[0]
        return [T.dot(a, b), T.nnet.softmax(c), last]

    monkeypatch.setattr(costs, "LEAST_WORK_FOR_A_VERSION", 2000)
    monkeypatch.setattr(CpuExecutable, "version", refuse)
    with croton.config.change_flags(cache_megabytes=0):
        f = Compiled(formula, *[np.ones((1, 1))] * 3, CENTRE, np.zeros((), dtype)).native
    rng, keys = np.random.default_rng(0), set()
    for _ in range(500):
        m, k, n, rows, columns, size, steps = rng.choice([0, 1, 2, 3, 6, 16, 17, 32, 33, 125, 200], 7)
        shapes = [(m, k), (k + (rng.random() < 0.1), n), (rows, columns), size]
        arguments, key = [*map(np.ones, shapes), np.array(steps, dtype)], None
        try:
            outcome(f, *arguments)
        except Asked as asked:
            (key,) = asked.args
        assert key == f._runner.executable.key(arguments)
        keys.add(key)
    assert None in keys and len(keys) > 10


def with_one(array, value):
    changed = array.copy()
    changed[777] = value
    return changed


def likelihoods(scores, labels):
    return T.nnet.softmax(scores)[T.arange(scores.shape[0]), labels]


MISTAKES = {
    "short axes that differ": (distances, POINTS, normal(4)),
    "a length of 1 that does not broadcast": (distances, POINTS, normal(1)),
    "long axes that differ": (lambda p, q: (p * q).sum(1), POINTS, POINTS[1:]),
    "a constant of another length": (lambda p: distances(p, np.ones(4)), POINTS),
    "a slice of another length": (lambda p, q: distances(p[:, 1:], q), POINTS, CENTRE),
    "a product that does not fit": (T.dot, POINTS, normal(2, 2)),
    "a reshape that does not fit": (lambda p: T.nnet.softmax(p).reshape((-1, 7)), POINTS),
    "a row out of range": (lambda p, i: (p[i] ** 2).sum(1), POINTS, with_one(FIRST, ROWS)),
    "a label out of range": (likelihoods, POINTS, with_one(FIRST, 3)),
    "a negative label out of range": (likelihoods, POINTS, with_one(FIRST, -4)),
    "a constant column out of range": (lambda p: T.nnet.softmax(p)[:, 3], POINTS),
    "a bad index in a column that is not read": (
        lambda p, i: (p[i] * i.sum(1, keepdims=True))[:, 0],
        CENTRE,
        np.tile([0, 99, 0], (ROWS, 1)),
    ),
    "an assertion on the length": (lambda p: T.opt.Assert("two")(p, T.eq(p.shape[1], 2)).sum(1), POINTS),
    "a division by the length less 3": (lambda p: p.sum(1) * (7 // (p.shape[1] - 3)), POINTS),
    "matrices that are not square": (T.nlinalg.det, normal(ROWS, 3, 2)),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_an_error_has_the_same_words_and_line_as_without_versions(name):
    formula, *arrays = MISTAKES[name]
    errors = []
    for specialise in (False, True):
        with croton.config.change_flags(specialise=specialise):
            errors.append(outcome(Compiled(formula, *arrays).native, *arrays))
    assert isinstance(errors[0], Exception)
    assert repr(errors[1]) == repr(errors[0])


def test_what_an_untaken_side_assumes_is_not_checked():
    def formula(p, q, side):
        return ifelse(side, distances(p, q) + p[:, 5], (p**2).sum(1) + q.sum())

    run = Compiled(formula, POINTS, CENTRE, 0)
    run(POINTS, CENTRE, 0)
    run(POINTS, normal(4), 0)
    assert isinstance(outcome(run.native, POINTS, CENTRE, 1), IndexError)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda f: pickle.loads(pickle.dumps(f))])
def test_a_copy_has_versions_too(duplicate):
    f = compiled()
    check(f)
    twin = duplicate(f)
    check(twin, columns=2)
    assert_array_equal(twin(POINTS, CENTRE), f(POINTS, CENTRE))
    assert len(versions(twin)) == 2


def test_the_disk_cache_keeps_each_version_apart(tmp_path, monkeypatch):
    with croton.config.change_flags(base_compiledir=str(tmp_path)):
        for _ in range(2):
            f = compiled()
            for columns in (3, 2, 40):
                check(f, columns=columns)
            assert len(versions(f)) == 2
            monkeypatch.setattr("croton.compile.build.Build.program", None)  # nothing more may be compiled


def test_versions_share_the_variables_that_they_update():
    table, calls = shared(normal(ROWS, 1)), shared(0)
    wider = T.concatenate([table, table.sum(1, keepdims=True)], 1)
    f = function([], (table**2).sum(1), updates={table: wider, calls: calls + 1})
    for _ in range(4):
        before = table.get_value()
        assert_allclose(f(), (before**2).sum(1))
        assert_allclose(table.get_value(), np.c_[before, before.sum(1)])
    assert calls.get_value() == 4 and len(versions(f)) > 1


def test_a_version_that_fails_updates_nothing():
    table, rows = shared(POINTS), T.lvector()
    f = function([rows], (table[rows] ** 2).sum(1), updates={table: T.inc_subtensor(table[rows], 1)})
    assert isinstance(outcome(f, with_one(FIRST, ROWS)), IndexError) and versions(f)
    assert_array_equal(table.get_value(), POINTS)
    f(np.arange(ROWS))
    assert_array_equal(table.get_value(), POINTS + 1)


def test_a_random_stream_runs_on_through_versions():
    draws = []
    for specialise in (False, True):
        points = T.dmatrix()
        with croton.config.change_flags(specialise=specialise):
            f = function([points], (points * MRG_RandomStreams(1).uniform(points.shape)).sum(1))
        draws.append(np.concatenate([f(x) for x in (POINTS, POINTS[:5], POINTS[:, :2], POINTS)]))
        assert bool(versions(f)) == specialise
    assert_allclose(*draws, atol=1e-12)


def test_threads_may_ask_for_versions_at_once():
    points, calls = T.dmatrix(), shared(0)
    plain, counting = compiled(), function([points], (points**2).sum(1), updates={calls: calls + 1})

    def work(columns):
        check(plain, columns=columns)
        assert_allclose(counting(np.ones((ROWS, columns))), columns)

    with croton.config.change_flags(cache_megabytes=0), ThreadPoolExecutor(6) as pool:
        list(pool.map(work, [2, 2, 3, 3, 4, 20] * 4))
    assert calls.get_value() == 24 and {(2,), (3,)} <= set(versions(plain))


def test_no_python_runs_once_a_version_exists():
    f, events = compiled(), []
    check(f)
    sys.setprofile(lambda frame, event, _: events.append(event))
    try:
        f(POINTS, CENTRE)
    finally:
        sys.setprofile(None)
    assert versions(f) and "call" not in events


@pytest.mark.parametrize(
    "points",
    [np.asfortranarray(POINTS), POINTS[::-1], normal(ROWS, 6)[:, ::2], np.broadcast_to(CENTRE, (ROWS, 3))],
    ids=["by columns", "reversed", "strided", "broadcast"],
)
def test_arguments_that_need_converting_reach_a_version(points):
    f = compiled()
    assert_allclose(f(centre=[1, 2, 3], points=points), distances(points, [1, 2, 3]))
    assert versions(f)


def test_a_profile_counts_every_version_and_names_it():
    f, text = compiled(profile=True), io.StringIO()
    for columns in (3, 3, 2):
        check(f, columns=columns)
    profile = f.profile.total()
    assert profile.calls == 3
    assert sorted(step.calls for step in walk(profile.steps) if step.flops) == [1, 2]
    f.profile.summary(file=text)
    assert "points (any, 3), centre (3)" in " ".join(text.getvalue().split())


def test_a_profile_gives_each_version_the_shapes_of_its_own_calls():
    f = compiled(profile=True)
    check(f, rows=5)
    check(f, columns=2)
    shapes = [shape for step in walk(f.profile.total().steps) if step.flops for shape in step.shapes]
    assert (5, 3) in shapes
