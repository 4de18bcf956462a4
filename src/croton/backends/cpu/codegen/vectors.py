"""One pass of a kernel's innermost loop, over a vector of neighbouring iterations."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from croton.backends.cpu.codegen.values import Line, Scalars, combine
from croton.backends.cpu.llvm.writer import Register
from croton.ir.expr import (
    Affine,
    Apply,
    Check,
    Expr,
    Index,
    Load,
)
from croton.ir.functions import DIV
from croton.ir.places import Place
from croton.ir.program import Sink


class Lanes(NamedTuple):
    """`width` iterations of a loop, from `first` on. With a mask, only the first `left` of them are real."""

    loop: int
    first: Register
    width: int
    left: Register | None = None
    mask: Register | None = None

    @staticmethod
    def masked(loop: int, first: Register, width: int, left: Register, mask_dtype: str) -> Lanes:
        left = first.function.intrinsic("smin", left, width)
        return Lanes(loop, first, width, left, first.function.vector(range(width), mask_dtype) < left.to(mask_dtype))


class Vectors(Scalars):
    """What does not change along the lanes, such as an inner loop's counter, stays a scalar."""

    def __init__(self, outer: Scalars, lanes: Lanes) -> None:
        super().__init__(outer.writer, outer.fixed_integers, outer.inline)
        self.values, self.pointers, self.lines = dict(outer.values), outer.pointers, dict(outer.lines)
        self.reciprocals = outer.reciprocals
        self.loop, self.first, self.lanes, self.left, self.mask = lanes

    def lanes_of(self, expr: Expr) -> int:
        return self.lanes if self.loop in expr.loops else 1

    def __getitem__(self, expr: Expr) -> Register:
        # Most affine expressions only address memory, and are never needed as vectors.
        if expr not in self.values:
            if type(expr) is Index:
                return self.function.vector(range(self.lanes), "int64") + self.first
            self.values[expr] = self._along(self.lines[expr], self.lines[expr].base)
        return self.values[expr]

    def _along(self, line: Line, base: Register | int) -> Register:
        total = self.poly(line.indirect) if line.indirect.terms else self.function.constant(0)
        if line.fixed_stride != 0:
            total = total + self.function.vector(range(self.lanes), "int64") * line.stride + self.first * line.stride
        return (total + base).splat(self.lanes)

    def compute(self, expressions: Iterable[Expr]) -> None:
        for expr in expressions:
            if self.loop not in expr.loops or type(expr) not in (Affine, Index):
                self.values[expr] = expr.accept(self)
            elif type(expr) is Affine and expr not in self.lines:
                self.lines[expr] = self.line(expr, self.loop)

    def apply(self, expr: Apply) -> Register:
        if expr.args[-1] in self.reciprocals and expr.function == DIV:
            return self.reciprocals[expr.args[1]].times(self[expr.args[0]].splat(self.lanes_of(expr)))
        return super().apply(expr).splat(self.lanes_of(expr))

    def check(self, expr: Check) -> Register:
        if self.loop not in expr.loops:
            return super().check(expr)
        bad, details = ~self[expr.condition], [self[x] for x in expr.details]
        bad = bad.splat(self.lanes) if self.mask is None else bad & self.mask
        with self.function.when(bad.any(), rare=True):
            spaces = [self.function.stack(f"<{self.lanes} x i64>") for _ in range(len(details) + 1)]
            for space, value in zip(spaces, (bad, *details)):
                space.store(value.to("int64").splat(self.lanes))
            with self.function.loop(0, self.lanes) as lane:
                failed, *found = (space.at(lane, "int64").load("int64") for space in spaces)
                with self.function.when(failed.ne(0)):
                    self._fail(expr, found)
        return self[expr.value].splat(self.lanes)

    def _start(self, place: Place, line: Line, dtype: str) -> Register:
        """The lowest address of a contiguous vector."""
        origin = self.pointer(place).at(line.base, dtype)
        return origin.at(self.first if line.fixed_stride == 1 else (1 - self.lanes) - self.first, dtype)

    def _oriented(self, line: Line, vector: Register) -> Register:
        return vector if line.fixed_stride == 1 else vector.shuffle(range(self.lanes)[::-1])

    def _addresses(self, place: Place, line: Line, dtype: str) -> list[Register]:
        """An address for each lane. A lane that is masked off takes a valid one: the first lane's, if that runs."""
        origin = self.pointer(place).at(line.base, dtype)
        if self.mask is None and not line.indirect.terms:
            origin = origin.at(self.first * line.stride, dtype)
            return [origin.at(line.stride * lane, dtype) for lane in range(self.lanes)]
        offsets = self._along(line, 0)
        if self.has_diverged and self.mask is not None:
            spare, mask = self.function.stack("i64"), self.mask
            return [mask.lane(k).select(origin.at(offsets.lane(k), dtype), spare) for k in range(self.lanes)]
        offsets = offsets if self.mask is None else self.mask.select(offsets, offsets.lane(0))
        return [origin.at(offsets.lane(lane), dtype) for lane in range(self.lanes)]

    def load(self, expr: Load) -> Register:
        if self.loop not in expr.loops:
            return super().load(expr)
        line, dtype = self.lines[expr.offset], expr.dtype
        if line.is_contiguous:
            mask = None if self.mask is None else self._oriented(line, self.mask)
            return self._oriented(line, self._start(expr.buffer, line, dtype).load(dtype, self.lanes, mask))
        vector = self.function.undefined(dtype, self.lanes)
        for lane, address in enumerate(self._addresses(expr.buffer, line, dtype)):
            vector = vector.with_lane(lane, address.load(dtype))
        return vector

    def store_all(self, values: Mapping[Sink, Register], may_be_full: bool) -> None:
        regular = {sink: value for sink, value in values.items() if self.lines[sink.offset].is_contiguous}
        if self.left is None:
            self._store_vectors(regular)
        elif regular and may_be_full:
            with self.function.choose(self.left.eq(self.lanes)) as sides:
                for is_full in sides:
                    self._store_vectors(regular) if is_full else self._store_first(regular, self.left)
        elif regular:
            self._store_first(regular, self.left)
        for sink, value in values.items():
            if sink not in regular:
                self._store_lanes(sink, value)

    def _store_vectors(self, values: Mapping[Sink, Register]) -> None:
        for sink, value in values.items():
            line = self.lines[sink.offset]
            _put(sink, self._start(sink.target, line, value.dtype), self._oriented(line, value))

    def _store_first(self, values: Mapping[Sink, Register], count: Register) -> None:
        """One element at a time, since a masked store is far slower than that on many processors."""
        spaces = {sink: self.function.stack(f"[{self.lanes} x i64], align 64") for sink in values}
        for sink, value in values.items():
            spaces[sink].store(value)
        with self.function.loop(0, count) as lane:
            position = self.first + lane
            for sink, value in values.items():
                line, dtype = self.lines[sink.offset], value.dtype
                address = self.pointer(sink.target).at(line.base, dtype).at(position * line.stride, dtype)
                _put(sink, address, spaces[sink].at(lane, dtype).load(dtype))

    def _store_lanes(self, sink: Sink, value: Register) -> None:
        """In order, so that lanes with one address add up, or leave the last value."""
        addresses = self._addresses(sink.target, self.lines[sink.offset], value.dtype)
        spare = self.function.stack("i64") if self.left is not None else None
        for lane, address in enumerate(addresses):
            if lane and self.left is not None and spare is not None:
                address = (self.left > lane).select(address, spare)
            _put(sink, address, value.lane(lane))


def _put(sink: Sink, address: Register, value: Register) -> None:
    address.store(combine(sink, address.load(value.dtype, value.lanes), value) if sink.accumulates else value)
