"""Index arrays and written values broadcast from a length that is 1 only when they run."""

import itertools

import numpy as np
import pytest
from frontend.support import same

import croton
import croton.tensor as T
from croton.compile.build import Build
from croton.compile.signature import make_signature
from croton.ir.printer import program_text
from croton.ir.target import CPU
from croton.tensor.indexing import indexed
from croton.tensor.updating import updated

rng = np.random.default_rng(0)
m, y = T.dmatrices("m", "y")
i, j = T.lvectors("i", "j")
MODES = ["FAST_RUN", "FAST_COMPILE", "REFERENCE"]


def in_a_loop(build, varied):
    """The sum of two steps that each give half of the expression."""
    steps, _ = croton.map(lambda half: build(half * 2) / 2, T.stack([varied / 2] * 2))
    return steps.sum(0)


@pytest.mark.parametrize("mode", MODES)
def test_index_arrays_broadcast_against_each_other(mode):
    k, cube, data = T.lmatrix(), T.dtensor3(), rng.normal(size=(3, 3, 3))
    read = cube[i, j, k]
    f = croton.function([cube, i, j, k], [read, croton.grad((read**2).sum(), cube)], mode=mode)
    for lengths in itertools.product([0, 1, 2], repeat=3):
        key = tuple(rng.integers(-3, 3, shape) for shape in (lengths[0], lengths[1], (2, lengths[2])))
        if {0, 2} <= set(lengths):
            with pytest.raises(ValueError, match="Shapes do not match"):
                f(data, *key)
            continue
        slope = np.zeros_like(data)
        np.add.at(slope, key, 2 * data[key])
        for got, want in zip(f(data, *key), [data[key], slope]):
            same(got, want)


@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.parametrize("labels", [[2], [1, 0, 1]])
def test_a_range_of_rows_broadcasts_against_labels(rows, labels):
    cost = T.log(T.nnet.softmax(m))[T.arange(m.shape[0]), i].sum()
    data = rng.normal(size=(rows, 3))
    shares, picked = np.exp(data) / np.exp(data).sum(1, keepdims=True), np.zeros((rows, 3))
    np.add.at(picked, (np.arange(rows), labels), 1)
    value, slope = croton.function([m, i], [cost, croton.grad(cost, m)])(data, labels)
    same(value, (picked * np.log(shares)).sum())
    same(slope, picked - shares * picked.sum(1, keepdims=True))


@pytest.mark.parametrize(("mode", "looped"), [*((mode, False) for mode in MODES), ("FAST_RUN", True)])
@pytest.mark.parametrize("key", [np.s_[1:], np.s_[[3, 0, 1]], np.s_[[[0], [3], [2]], [1, 0]]], ids=str)
def test_a_written_value_broadcasts(key, mode, looped):
    def both(value):
        return T.set_subtensor(m[key], value) + 3 * T.inc_subtensor(m[key], value)

    data, weights = rng.normal(size=(2, 4, 2))
    result = in_a_loop(both, y) if looped else both(y)
    slope = croton.grad((result**2 * weights).sum(), y)
    f = croton.function([m, y], [result, slope, croton.grad(slope.sum(), y)], mode=mode)
    for shape in itertools.product([1, 3], [1, 2]):
        value, want = rng.normal(size=shape), 4 * data
        want[key] = 3 * data[key] + 4 * value
        axes = tuple(axis for axis in (0, 1) if shape[axis] == 1)
        slopes = [(part * weights)[key].sum(axes, keepdims=True) for part in (8 * want, 32)]
        for got, expected in zip(f(data, value), [want, *slopes]):
            same(got, expected)
    with pytest.raises(ValueError, match=r"length [23] meets one of length [23]"):
        f(data, np.ones((2, 2)))


def test_only_the_value_stretches_and_an_error_names_it():
    f = croton.function([m, y], T.set_subtensor(m[1:], y))
    same(f(np.ones((1, 2)), [[5.0]]), [[1, 1]])
    with pytest.raises(ValueError, match=r"(?s)set_subtensor.*'y' with shape \(3, 2\)"):
        f(np.ones((2, 2)), np.ones((3, 2)))


def test_an_overwritten_element_contributes_nothing_through_a_stretch():
    v = T.dvector()
    cost = T.set_subtensor(m[0][i], T.sqrt(v)).sum()
    same(croton.grad(cost, v).eval({m: np.ones((1, 2)), i: [1, 1], v: [-1, 4]}), [0, 0.25])


def test_the_functions_that_index_broadcast_too():
    v = T.dvector()
    f = croton.function([m, i, j, v], [T.choose(j, m), T.bincount(i, v), T.repeat(i, j)])
    assert [x.tolist() for x in f(np.eye(3), [0, 2, 2], [2], [0.5])] == [[0, 0, 1], [0.5, 0, 1], [0, 0, 2, 2, 2, 2]]
    same(T.ravel_multi_index((i, j), (3, 3)).eval({i: [1], j: [0, 2]}), [3, 5])


def idioms(stretches):
    def add(part, value):
        return updated(part, value, "add", stretches)

    def step(row, state):
        return updated(state[1:], state[:-1] * row[0], "set", stretches)

    def with_gradient(result):
        return [result, croton.grad((result**2).sum(), m)]

    table = croton.shared(np.ones((5, 3)))
    rows = table[i]
    yield [], {table: add(rows, -0.1 * croton.grad((rows**2).sum(), rows))}
    yield with_gradient(indexed(T.log(T.nnet.softmax(m)), (T.arange(i.shape[0]), i), stretches)), None
    yield with_gradient(add(m[1:-1, 1:-1], m[2:, 1:-1] + m[:-2, 1:-1] + m[1:-1, 2:])), None
    yield with_gradient(add(m[2:], m[1:][:-1])), None
    yield with_gradient(add(m[:, i], T.exp(m[:, i]))), None
    yield with_gradient(add(m[0, :3], T.stack([m[0, 0], m[1, 1], m[2, 2]]))), None
    yield with_gradient(croton.scan(step, m, T.ones(3))[0]), None


def test_where_sizes_show_that_nothing_stretches_the_program_is_the_same():
    def program(outputs, updates):
        signature = make_signature([m, i], outputs, updates, None, False, None, "ignore")
        return program_text(Build(signature, "FAST_RUN").program(CPU))

    for allowed, strict in zip(idioms(True), idioms(False)):
        assert program(*allowed) == program(*strict)
