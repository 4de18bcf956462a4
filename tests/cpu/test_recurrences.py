"""A loop on small arrays of known sizes is one native function."""

import numpy as np
import pytest
from routines.both_ways import with_gradients
from schedule.scheduled import Compiled, normal

import croton
import croton.tensor as T
from croton import scan
from croton.backends.listing import Kind
from croton.ifelse import ifelse
from croton.ir import costs


@pytest.fixture(autouse=True)
def _eager(monkeypatch):
    """Whatever is short gets a version, however little work it has."""
    monkeypatch.setattr(costs, "LEAST_WORK_FOR_A_VERSION", 1)
    with croton.config.change_flags(cache_megabytes=0):
        yield


def traded(xs, h, w):
    ends = [history[-1] for history in scan(lambda x, a, b, c: [b, a, T.tanh(a * x + c)], xs, [h, w[0], w[-1]])[0]]
    return ends[0] * ends[1] + ends[2]


def states(step, *arguments, **options):
    return scan(step, *arguments, **options)[0]


LOOPS = {
    "a recurrent network": lambda xs, h, w: states(lambda x, h: T.tanh(x + T.dot(h, w)), xs, h),
    "carries that trade places": traded,
    "a reversed carry": lambda xs, h, w: states(lambda x, h: T.tanh(h[::-1] + x), xs, h * w[0], go_backwards=True),
    "a transposed carry": lambda xs, h, w: states(lambda x, m: m.T / 2 + x * h, xs, w)[-1],
    "a shifted carry": lambda xs, h, w: states(lambda x, h: T.set_subtensor(h[1:], h[:-1] * x[1:]), xs, h + w[0]),
    "hidden states": lambda xs, h, w: states(lambda x, h: T.logsumexp(h[:, None] + w, 0) + x - 2, xs, h)[-1],
    "a branch": lambda xs, h, w: states(lambda x, h: ifelse(x[0] > 0, T.tanh(T.dot(w, h)), h / 2 + x), xs, h),
}


@pytest.mark.parametrize(("size", "dtype"), [(3, "float32"), (13, "float64")])
@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_and_its_gradient_run_whole(name, size, dtype):
    h, w = normal(size, dtype=dtype), normal(size, size, dtype=dtype) / 4
    run = Compiled(with_gradients(LOOPS[name]), w, h, w)
    for steps in (1, 2, 21):
        xs = normal(steps, size, dtype=dtype)
        run(xs, h, w)
    kinds = run.kinds(xs, h, w)
    assert Kind.RECURRENCE in kinds and Kind.LOOP not in kinds


def test_a_bad_index_stops_the_loop():
    table, rows = normal(5, 12), np.arange(100) % 5
    run = Compiled(lambda table, rows: scan(lambda i, h: T.tanh(h + table[i]), rows, table[0])[0], table, rows)
    assert Kind.RECURRENCE in run.kinds(table, rows)
    with pytest.raises(IndexError, match=r"(?s)Index 7 is out of range.*test_recurrences"):
        run.native(table, np.where(np.arange(100) == 60, 7, rows))
    run(table, rows)
