"""A merge sort and a binary search, both on 64-bit keys whose order is that of the numbers."""

from __future__ import annotations

from croton.backends.cpu.llvm.writer import Cell, Register, larger, smaller
from croton.backends.cpu.routines.call import NativeArray, NativeCall
from croton.backends.cpu.routines.support import call_helper, count, release_gil_for, scratch
from croton.graph.types import FLOATS
from croton.ops.sorting import SearchSorted

_LARGEST = 2**63 - 1


def _key(array: NativeArray, index: Register) -> Register:
    x = array.pointer.at(index, array.dtype).load(array.dtype)
    if array.dtype not in FLOATS:
        return x.to("int64") ^ ~_LARGEST if array.dtype == "uint64" else x.to("int64")
    bits = x.to("float64").view("int64")
    return x.ne(x).select(_LARGEST, (bits < 0).select(-(bits & _LARGEST), bits))


def _write_merges(
    source: Register, target: Register, n: Register, run: Register, begin: Register, end: Register, resumed: Register
) -> None:
    """Merge neighbouring sorted runs of (key, position) pairs, without a branch that depends on the data.

    It writes `target` from `begin` to `end`. Where that splits a merge, `resumed` keeps the place in the left run.
    """
    f, base = n.function, begin & -(run * 2)
    left, right = Cell(base), Cell(base)
    with f.loop(0, (end - base + run * 2 - 1) / (run * 2)) as pair:
        start = base + pair * run * 2
        middle, stop = smaller(start + run, n), smaller(start + run * 2, n)
        left.set(start)
        right.set(middle)
        with f.when(start < begin, rare=True):
            left.set(resumed.load("int64"))
            right.set(middle + begin - left.get())
        with f.loop(larger(start, begin), smaller(stop, end)) as k:
            i, j = left.get(), right.get()
            first, second = (source.at(index * 2, "int64").load("int64") for index in (i, j))
            takes_right = ((i >= middle) | ((j < stop) & (second < first))).to("int64")
            target.at(k * 2, "int64").store(source.at((i + (j - i) * takes_right) * 2, "int64").load("int64", 2))
            left.set(i + 1 - takes_right)
            right.set(j + takes_right)
    resumed.store(left.get())


def argsort(call: NativeCall) -> None:
    f, (x,), (order,) = call.function, call.arguments, call.results
    rows, n = count(f, x.shape[:-1]), x.shape[-1]
    release_gil_for(call, *x.shape, f.constant(32))
    # A merge reads one pair past a run that has ended.
    with f.when(count(f, x.shape) > 0), scratch(call, "int64", n * 4 + 4) as memory, f.loop(0, rows) as row:
        pairs, spare, run = Cell(memory.pointer), Cell(memory.pointer.at(n * 2 + 2, "int64")), Cell(f.constant(1))
        with call.poller.loop(n) as k:
            memory.pointer.at(k * 2, "int64").store(_key(x, row * n + k))
            memory.pointer.at(k * 2 + 1, "int64").store(k)
        with f.forever() as done:
            with f.when(run.get() >= n):
                f.jump(done)
            source, target = pairs.get(), spare.get()
            with call.poller.blocks(n) as block:
                call_helper("merge_runs", [source, target, n, run.get(), *block, f.stack("i64")], _write_merges)
            pairs.set(target)
            spare.set(source)
            run.set(run.get() * 2)
        with call.poller.loop(n) as k:
            order.pointer.at(row * n + k, "int64").store(pairs.get().at(k * 2 + 1, "int64").load("int64"))


def searchsorted(call: NativeCall) -> None:
    f, (table, values), (found,) = call.function, call.arguments, call.results
    release_gil_for(call, *values.shape, f.constant(16))
    with call.poller.loop(count(f, values.shape), cost=16) as k:
        key, low, length = _key(values, k), Cell(f.constant(0)), Cell(table.shape[0])
        with f.forever() as done:
            with f.when(length.get().eq(0)):
                f.jump(done)
            half = length.get() >> 1
            middle = _key(table, low.get() + half)
            is_beyond = middle <= key if call.op(SearchSorted).after else middle < key
            low.set(low.get() + is_beyond.to("int64") * (length.get() - half))
            length.set(half)
        found.pointer.at(k, "int64").store(low.get())
