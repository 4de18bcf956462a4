"""Rows that each run a scalar loop share one kernel, and a sequence that lies across its steps is copied first."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from passes.optimised import Optimised

import croton
import croton.tensor as T
from croton import scan, until, vmap
from croton.ifelse import ifelse
from croton.optimize import root
from croton.profiling.record import walk

TABLE = np.arange(8.0) ** 2


def collatz(n):
    return scan(lambda k: ((m := ifelse(T.eq(k % 2, 0), k // 2, 3 * k + 1)), until(m < 2)), None, n, n_steps=200)[0]


def backwards_over_its_own_trips(n):
    return scan(lambda s: s * 0.5 + n, None, n * 1.0, n_steps=n % 5 + 1, go_backwards=True)[0][-1]


def guarded_index(n):
    def step(k, total):
        return (k + 1, total + ifelse(k < 8, T.constant(TABLE)[k], 1 / (k - 7))), until(k > n)

    return scan(step, None, [n // 3, np.float64(0)], n_steps=99)[0][1][-1]


ROWS = {
    "a count of steps": lambda n: collatz(n).shape[0],
    "its own trips": backwards_over_its_own_trips,
    "an index that only a branch makes safe": guarded_index,
    "a root": lambda n: root(lambda x: x * T.exp(x) - n, 1.0),
}


@pytest.mark.parametrize("name", ROWS)
def test_rows_with_loops_are_one_kernel(name):
    counts = T.lvector()
    y = vmap(ROWS[name])(counts)
    f, reference = croton.function([counts], y, profile=True), croton.function([counts], y, "REFERENCE")
    for length in (0, 1, 19):
        assert_allclose(f(np.arange(1, length + 1)), reference(np.arange(1, length + 1)))
    assert not any(step.kind == "loop" for step in walk(f.profile.total().steps))


def test_a_row_that_fails_inside_its_loop_raises():
    counts = T.lvector()
    y = vmap(lambda n: scan(lambda k: (k + 1, until(T.constant(TABLE)[k] > n)), None, n * 0, n_steps=99)[0][-1])(counts)
    assert y.eval({counts: [0, 48, 5]}).tolist() == [2, 8, 4]
    with pytest.raises(IndexError, match="Index 8 is out of range"):
        y.eval({counts: [0, 49, 5]})


def test_only_a_sequence_that_lies_across_its_steps_is_copied():
    x = T.dmatrix()
    total = vmap(lambda row: (scan(lambda a, h: T.tanh(h + a), row, row[0])[0] ** 2).sum())(x).sum()
    assert len(Optimised([x], [croton.grad(total, x)]).find("contiguous")) == 1
    assert not Optimised([x], [scan(lambda a, h: T.tanh(h + a), x, x[0])[0]]).find("contiguous")
