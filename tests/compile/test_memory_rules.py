"""Results are fresh, arguments are never written, and any layout in memory gives the same numbers."""

import gc
import sys

import numpy as np
import pytest
from fuzzing.data import LAYOUTS, laid_out
from numpy.testing import assert_allclose, assert_array_equal

import croton
import croton.tensor as T
from croton import function, shared

v, m = T.dvector("v"), T.dmatrix("m")


def test_results_share_memory_with_nothing():
    s, fixed, argument = shared(np.ones(3)), np.arange(3.0), np.ones(3)
    doubled = v * 2
    f = function(
        [v], [v, v, v[::-1], v[None], s, T.constant(fixed), doubled, doubled, doubled[1:]], updates={s: doubled}
    )
    arrays = [argument, fixed, s.get_value(borrow=True), *f(argument), *f(argument), s.get_value(borrow=True)]
    assert not any(np.shares_memory(a, b) for k, a in enumerate(arrays) for b in arrays[:k])
    assert all(a.flags.writeable and a.flags.c_contiguous for a in arrays)


def test_changing_a_result_or_an_argument_afterwards_changes_nothing_else():
    s, argument = shared(np.zeros(2)), np.ones(2)
    f = function([v], T.constant(np.array([5.0, 6.0])), updates={s: v})
    f(argument)[:] = 0
    argument[:] = 9
    assert_array_equal([s.get_value(), f(argument)], [[1, 1], [5, 6]])


@pytest.mark.parametrize("size", [0, 3, 100_000])
def test_a_result_outlives_its_function_and_can_be_resized(size):
    result = function([v], v + 1)(np.zeros(size))
    gc.collect()
    result.resize(size + 1000, refcheck=False)
    assert result.sum() == size


def test_an_update_in_place_leaves_alone_an_array_that_the_user_holds():
    s = shared(np.zeros(3))
    f = function([v], updates={s: T.inc_subtensor(s[::-1], v)})
    f([1.0, 2.0, 3.0])
    held = s.get_value(borrow=True)
    f(held)
    assert_array_equal([held, s.get_value()], [[3, 2, 1], [4, 4, 4]])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(layout):
    f = function([m, v], [T.dot(m, v), T.dot(m.T, m), T.set_subtensor(m[1:], v), T.tanh(m).sum(0)])
    for shape in [(5, 3), (1, 17), (40, 33), (2, 0)]:
        a, b = np.random.default_rng(0).normal(size=shape), np.arange(float(shape[1]))
        arguments = laid_out(a, layout), laid_out(b, layout)
        for got, wanted in zip(
            f(*arguments), [a @ b, a.T @ a, np.vstack([a[0], *[b] * (len(a) - 1)]), np.tanh(a).sum(0)]
        ):
            assert_allclose(got, wanted, atol=1e-12)
        assert_array_equal(arguments[0], a)


def test_subclasses_and_broadcast_arrays_are_taken_as_their_numbers(tmp_path):
    f = function([m], m * m)
    mapped = np.memmap(tmp_path / "data", "float64", "w+", shape=(2, 2))
    mapped[:] = 3
    for value in [mapped, np.broadcast_to(3.0, (2, 2)), np.ma.array(mapped)]:
        assert type(f(value)) is np.ndarray
        assert_array_equal(f(value), np.full((2, 2), 9))
    with pytest.raises(TypeError, match="mask"):
        f(np.ma.array(mapped, mask=np.eye(2)))


def test_calls_leave_reference_counts_as_they_were():
    s, at = shared(np.zeros(3)), T.lscalar()
    f, argument = function([v, at], v[at] + s), np.ones(3)
    watched = [argument, s.get_value(borrow=True), argument.dtype]
    f(argument, 0)
    gc.collect()
    before = [sys.getrefcount(x) for x in watched]
    for _ in range(20):
        f(argument, 0)
        with pytest.raises(IndexError):
            f(argument, 3)
    gc.collect()
    assert [sys.getrefcount(x) for x in watched] == before


def test_no_python_runs_during_a_call():
    s, called = shared(np.zeros(3)), []
    history, _ = croton.scan(lambda row, h: croton.ifelse.ifelse(row[0] > 0, T.dot(h, m), -h), m, v)
    f, arguments = function([m, v], history, updates={s: s + history[-1]}), (np.eye(3), np.ones(3))
    f(*arguments)
    sys.setprofile(lambda frame, event, _: event == "call" and called.append(frame.f_code.co_name))
    try:
        result = f(*arguments)
    finally:
        sys.setprofile(None)
    assert not called
    assert_array_equal(result[:, 0], [1, -1, 1])
