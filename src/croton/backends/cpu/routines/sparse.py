"""Products with a compressed sparse matrix, a line at a time. Each index is checked as it is read."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from croton.backends.cpu.llvm.writer import Cell, Register, byte_size, smaller
from croton.backends.cpu.routines.call import NativeArray, NativeCall
from croton.backends.cpu.routines.support import clear, release_gil_for
from croton.graph.types import FLOATS
from croton.ops.sparse import INSIDE, RISES, SparseProduct

_BLOCK = 256  # lines between polls
_NEAR_BYTES, _AHEAD = 2 << 20, 24  # a larger vector is fetched, this many entries early
_UNROLLED, _LONG_LINE = 4, 12
_MOST_LANES = 32


def product(call: NativeCall) -> None:
    _Product(call).write()


def _times_plus(a: Register, b: Register, c: Register) -> Register:
    return a.function.fmuladd(a, b, c) if a.dtype in FLOATS else a * b + c


def _lane_sum(x: Register) -> Register:
    while x.lanes > 1:
        x = x.shuffle(range(x.lanes // 2)) + x.shuffle(range(x.lanes // 2, x.lanes))
    return x


class _Block(NamedTuple):
    """A range of lines, and that of their entries."""

    first: Register
    last: Register
    start: Register
    stop: Register


class _Product:
    def __init__(self, call: NativeCall) -> None:
        op, (a, b, self.indices, self.indptr, *_) = call.op(SparseProduct), call.arguments
        arrays = op.by_role([a, b], call.results[0])
        self.data, self.major, self.minor = arrays["data"], arrays["major"], arrays["minor"]
        self.call, self.f, self.wanted, self.dtype = call, call.function, op.wanted, b.dtype
        self.count = self.indices.shape[0]
        self.width = b.shape[1] if len(b.shape) > 1 else self.f.constant(1)
        self.reached = Cell(self.f.constant(0))  # the entries so far
        self.falls, self.outside = self.f.label(), self.f.label()

    def write(self) -> None:
        f, done = self.f, self.f.label()
        release_gil_for(self.call, self.count + self.major.shape[0], self.width + 4)
        self._stop_if(self._read(self.indptr, 0).ne(0), self.falls)
        self._stop_if(self._read(self.indptr, self.major.shape[0]).ne(self.count), self.falls)
        if self.wanted == "minor":
            clear(self.minor.pointer, self.minor.shape[0] * self.width, self.dtype)
        if len(self.minor.shape) > 1:
            with f.when(self.width.ne(1)):
                if self.wanted == "data":
                    clear(self.data.pointer, self.count, self.dtype)
                with self._blocks() as block, self._lines(block) as line:
                    self._wide_line(*line)
                f.jump(done)
        with self._blocks() as block:
            self._thin_block(block)
        f.jump(done)
        for label, check, detail in ((self.falls, RISES, self.count), (self.outside, INSIDE, self.minor.shape[0])):
            f.enter(label)
            self.call.fail(ValueError, check.message, [detail])
        f.enter(done)

    def _stop_if(self, condition: Register, label: str) -> None:
        with self.f.when(condition, rare=True):
            self.f.jump(label)

    def _read(self, integers: NativeArray, k: Register | int) -> Register:
        return integers.pointer.at(k, integers.dtype).load(integers.dtype).to("int64")

    def _index(self, k: Register) -> Register:
        index = self._read(self.indices, k)
        self._stop_if(index.to("uint64") >= self.minor.shape[0], self.outside)
        return index

    def _at(self, array: NativeArray, offset: Register) -> Register:
        return array.pointer.at(offset, self.dtype)

    @contextmanager
    def _blocks(self) -> Iterator[_Block]:
        f, lines = self.f, self.major.shape[0]
        with f.loop(0, lines, _BLOCK) as first:
            last = smaller(first + _BLOCK, lines)
            start, stop = self.reached.get(), self._read(self.indptr, last)
            self._stop_if((stop < start) | (stop > self.count), self.falls)
            yield _Block(first, last, start, stop)
            self.call.poller.after((stop - start + _BLOCK) * self.width)

    @contextmanager
    def _lines(self, block: _Block) -> Iterator[tuple[Register, Register, Register]]:
        """Each line, with where its entries start and stop."""
        with self.f.loop(block.first, block.last) as line:
            start, stop = self.reached.get(), self._read(self.indptr, line + 1)
            self._stop_if(stop > block.stop, self.falls)
            self._stop_if(stop < start, self.falls)
            yield line, start, stop
            self.reached.set(stop)

    def _entry(self, k: Register, held: Sequence[Cell], places: Sequence[Register], fresh: Register | None) -> None:
        """One entry's work. `held` are pieces of its line's row of `major`, and `places` those of `minor`'s."""
        data, own = self._at(self.data, k), [cell.get() for cell in held]
        other = [place.load(self.dtype, own[0].lanes) for place in places]
        if self.wanted == "major":
            for cell, total, x in zip(held, own, other):
                cell.set(_times_plus(data.load(self.dtype), x, total))
        elif self.wanted == "minor":
            value = data.load(self.dtype)
            for place, x, total in zip(places, own, other):
                place.store(_times_plus(value, x, total))
        elif fresh is None:
            data.store(own[0] * other[0])
        else:
            terms = _times_plus(own[0], other[0], fresh.select(own[1] * other[1], 0))
            data.store(data.load(self.dtype) + _lane_sum(terms))

    @contextmanager
    def _holding(self, places: Sequence[Register], lanes: int) -> Iterator[list[Cell]]:
        """Keep pieces of a row of `major` in registers."""
        is_sum, zero = self.wanted == "major", self.f.constant(0, self.dtype, lanes)
        held = [Cell(zero if is_sum else place.load(self.dtype, lanes)) for place in places]
        yield held
        for place, cell in zip(places, held) if is_sum else ():
            place.store(cell.get())

    def _thin_block(self, block: _Block) -> None:
        f, done = self.f, self.f.label()
        is_long = block.stop - block.start >= (block.last - block.first) * _LONG_LINE
        is_far = (self.minor.shape[0] * byte_size(self.dtype) > _NEAR_BYTES) & (block.stop + _AHEAD <= self.count)
        for condition, unrolls, fetches in ((is_far, False, True), (is_long, True, False)):
            with f.when(condition):
                self._thin_lines(block, unrolls, fetches)
                f.jump(done)
        self._thin_lines(block)
        f.enter(done)

    def _thin_lines(self, block: _Block, unrolls: bool = False, fetches: bool = False) -> None:
        f = self.f
        with self._lines(block) as (line, start, stop), self._holding([self._at(self.major, line)], 1) as (held,):
            rest = start
            if unrolls:
                # Separate sums do not wait for each other.
                cells = [held, *(Cell(held.get()) for _ in range(_UNROLLED - 1))]
                rest = stop - ((stop - start) & (_UNROLLED - 1))
                with f.loop(start, rest, _UNROLLED) as k:
                    for step, cell in enumerate(cells):
                        self._entry(k + step, [cell], [self._at(self.minor, self._index(k + step))], None)
                for cell in cells[1:] if self.wanted == "major" else ():
                    held.set(held.get() + cell.get())
            with f.loop(rest, stop) as k:
                if fetches:
                    self._at(self.minor, self._read(self.indices, k + _AHEAD)).prefetch()
                self._entry(k, [held], [self._at(self.minor, self._index(k))], None)

    def _wide_line(self, line: Register, start: Register, stop: Register) -> None:
        """The columns go in spans. Two pieces of one length, which may overlap, cover a span with no masked store."""
        f = self.f
        most = min(2 * f.machine.vector_bytes // byte_size(self.dtype), _MOST_LANES)
        with f.loop(0, self.width, 2 * most) as column:
            span, covered = smaller(self.width - column, 2 * most), f.label()
            for lanes in (1 << power for power in reversed(range(most.bit_length()))):
                with f.when(span > lanes if lanes > 1 else span > 0):
                    columns = column, column + span - lanes
                    fresh = f.vector(range(lanes), "int32") if lanes > 1 else f.constant(0, "int32")
                    fresh = fresh >= (2 * lanes - span).to("int32")  # the lanes that only the second piece has
                    own = [self._at(self.major, line * self.width + offset) for offset in columns]
                    with self._holding(own, lanes) as held, f.loop(start, stop) as k:
                        row = self._index(k) * self.width
                        self._entry(k, held, [self._at(self.minor, row + offset) for offset in columns], fresh)
                    f.jump(covered)
            f.enter(covered)
