"""Huge arrays, deep graphs and long lives."""

import pickle

import numpy as np
import pytest
from compile.processes import run, slow
from numpy.testing import assert_allclose

import croton
import croton.tensor as T
from croton import function, grad, scan, shared
from croton.ifelse import ifelse

n, x = T.lscalar("n"), T.dscalar("x")


def test_too_large_an_array_is_a_memory_error_with_its_line_and_size():
    count = shared(0)
    grid = T.alloc(x, n, n) + T.arange(n)
    f = function([x, n], grid, updates={count: count + 1})
    with pytest.raises(MemoryError, match=r"(?s)800,000,000,000,000 bytes.*grid = T.alloc"):
        f(1, 10**7)
    assert f(1, 2).tolist() == [[1, 2], [1, 2]] and count.get_value() == 1


HUGE = {
    "zeros": lambda: T.zeros([n, n]),
    "four axes": lambda: T.ones([n, n, n, n], "int8"),
    "flattened": lambda: T.alloc(x, n, n).flatten(),
    "repeated": lambda: T.repeat(T.alloc(x, n), n),
    "tiled": lambda: T.tile(T.arange(4), n),
    "joined": lambda: T.concatenate([T.zeros([n], "int8")] * 4),
    "history": lambda: scan(lambda h: h + x, outputs_info=T.zeros([4]), n_steps=n)[0],
    "product": lambda: T.dot(T.zeros([n, 0]) + x, T.zeros([0, n]) + x),
    "written": lambda: T.set_subtensor(T.zeros([n, 4])[-1], x),
}


@pytest.mark.parametrize("name", HUGE)
def test_sizes_that_would_wrap_around_are_refused(name):
    f = function([x, n], HUGE[name](), on_unused_input="ignore")
    for size in (2**48, 2**61, 2**62, 2**62 + 1, 2**63 - 1):
        with pytest.raises((MemoryError, ValueError)):
            f(1, size)
    assert f(1, 2).size


def test_a_sum_of_sizes_that_wraps_to_a_negative_number_is_refused():
    with pytest.raises(MemoryError):
        function([n], T.ones_like(T.concatenate([T.zeros([n])] * 2)))(2**63 - 1)


def test_a_reshape_cannot_wrap_around_to_the_right_count():
    v = T.dvector()
    f = function([v, n], v.reshape([n, 4])[-1].sum())
    with pytest.raises(ValueError):
        f(np.ones(4), 2**62 + 1)


def test_a_loop_that_stops_early_may_have_any_bound():
    history, _ = scan(lambda h: (h * 2, croton.until(h > 100)), outputs_info=x, n_steps=n)
    assert_allclose(function([x, n], [history[-1], history.shape[0], grad(history[-1], x)])(1, 2**62), [256, 8, 256])


@slow
def test_more_than_two_to_the_31_elements():
    m, at = T.bmatrix(), T.lvector()
    values, places = np.zeros((3, 2**30), "int8"), np.array([2**31 + 5, 3 * 2**30 - 1])
    values.flat[places] = 3, 7
    flat = m.flatten()
    results = function([m, at], [m.sum(), flat.argmax(), flat[at], m.max(1), (m + m).T[5]])(values, places)
    assert [result.tolist() for result in results] == [10, places[1], [3, 7], [0, 0, 7], [0, 0, 6]]
    assert function([m], (m + m)[::-1])(values)[0, -1] == 14


@pytest.mark.parametrize("length", [1_500, pytest.param(50_000, marks=slow)])
def test_a_long_chain_differentiates_compiles_prints_and_pickles(length):
    v = y = T.dvector()
    value, slope = 0.5, 1.0
    for _ in range(length // 2):
        y, value, slope = T.sin(y) * 1.001, np.sin(value) * 1.001, slope * np.cos(value) * 1.001
    f = function([v], [y, grad(y.sum(), v)])
    assert_allclose(pickle.loads(pickle.dumps(f))([0.5]), [[value], [slope]], 1e-8)
    assert croton.debugprint(y, file="str").count("sin") == length // 2


@pytest.mark.parametrize("depth", [150, pytest.param(1_000, marks=slow)])
def test_deeply_nested_branches(depth):
    y = x
    for k in range(depth):
        y = ifelse(n > k, x * k, y + x)
    f = function([x, n], [y, grad(y, x)])
    for count, factor in [(0, depth + 1), (5, depth - 1), (depth + 1, depth - 1)]:
        assert f(2, count) == [2 * factor, factor]


@pytest.mark.parametrize("in_a_loop", [False, True])
def test_a_long_chain_that_many_branches_share(in_a_loop):
    """Each link is needed under other conditions, so each is a routine that runs the one before it."""

    def step(link):
        total = link
        for k in range(300):
            link = T.sin(link) + 1
            total = ifelse(n > k % 3, total + link, total)
        return total

    y = scan(step, None, x, n_steps=2)[0][-1] if in_a_loop else step(x)
    assert function([x, n], y)(0.3, 2) == pytest.approx(function([x, n], y, "REFERENCE")(0.3, 2))


_GROWTH = """
    import gc, resource
    croton.config.cache_megabytes = 0
    v, at, s = T.dvector(), T.lscalar(), croton.shared(np.zeros(3))
    f = croton.function([v, at], [v[at], v * s], updates={s: s + 1})
    def calls(k, values=np.ones(3)):
        f(values if k % 16 else [1, 2, 3], 0)
        if k % 1000 == 0:
            try:
                f(values, 5)
            except IndexError:
                pass
    def compiles(k):
        croton.function([v], T.exp(v[k % 7 :] * k)[::-1] / v.sum())(np.ones(100_000))
    def peak_after(count):
        for k in range(count):
            globals()[sys.argv[1]](k)
            if k % 20 == 0 and sys.argv[1] == "compiles":
                gc.collect()
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1 << (20 if sys.platform == "darwin" else 10))
    count = int(sys.argv[2])
    print(-peak_after(max(count // 10, 41)) + peak_after(count))
"""


@pytest.mark.parametrize(
    ("work", "count", "megabytes"),
    [
        ("calls", 200_000, 2),
        ("compiles", 40, 8),
        pytest.param("calls", 1_000_000, 2, marks=slow),
        pytest.param("compiles", 2_000, 30, marks=slow),
    ],
)
def test_memory_stays_flat(work, count, megabytes):
    assert float(run(_GROWTH, work, count)) < megabytes


@pytest.mark.parametrize("count", [16, 40])
def test_many_inputs_of_one_size(count):
    """From 16 sizes on, the check that they agree is no longer one flat list."""
    parts, m = [T.dvector() for _ in range(count)], T.dmatrix()
    total = sum(parts[1:], parts[0])
    cost = T.tanh(T.concatenate([m, (m + total) * parts[0]]).T).sum() + T.tanh(total).sum()
    slopes = grad(T.tanh(grad(cost, m)).sum() + grad(cost, parts[0]).sum(), [m, parts[1]])
    f, values = function([m, *parts], slopes, "DebugMode"), np.random.default_rng(0).normal(size=(count + 2, 3)) / 4
    assert [slope.shape for slope in f(values[:2], *values[2:])] == [(2, 3), (3,)]
    with pytest.raises(ValueError, match="Shapes do not match"):
        f(values[:2], *values[3:], np.ones(4))
