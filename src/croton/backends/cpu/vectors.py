"""One pass of a kernel's innermost loop, over a vector of neighbouring iterations."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from croton.backends.cpu.ir import Value
from croton.backends.cpu.values import Line, Scalars, combine
from croton.backends.description import Site
from croton.schedule.expressions import Expr
from croton.schedule.program import Place, Sink


class Lanes(NamedTuple):
    """`count` iterations from `first` on. With a mask, only the first `left` of them are real."""

    first: Value
    count: int  # type: ignore[assignment]
    left: Value | None = None
    mask: Value | None = None

    @staticmethod
    def masked(first: Value, count: int, left: Value, mask_dtype: str) -> Lanes:
        left = first.function.intrinsic("smin", left, count)
        return Lanes(first, count, left, first.function.vector(range(count), mask_dtype) < left.to(mask_dtype))


class Vectors(Scalars):
    def __init__(self, outer: Scalars, lanes: Lanes) -> None:
        super().__init__(outer.writer, outer.fixed_integers, outer.inline)
        self.values, self.pointers, self.lines = dict(outer.values), outer.pointers, outer.lines
        self.reciprocals = outer.reciprocals
        self.first, self.lanes, self.left, self.mask = lanes

    def __getitem__(self, expr: Expr) -> Value:
        # Most affine expressions only address memory, and are never needed as vectors.
        if expr not in self.values:
            self.values[expr] = self._along(self.lines[expr], self.lines[expr].base)
        return self.values[expr]

    def _along(self, line: Line, base: Value | int) -> Value:
        total = self.poly(line.indirect) if line.indirect.terms else self.function.constant(0)
        if line.fixed_stride != 0:
            total = total + self.function.vector(range(self.lanes), "int64") * line.stride + self.first * line.stride
        return (total + base).splat(self.lanes)

    def compute(self, expressions: Sequence[Expr]) -> None:  # type: ignore[override]
        for expr in expressions:
            if expr.kind == "load":
                self.values[expr] = self._load(expr)
            elif expr.kind == "call" and expr.detail == "div" and expr.args[1] in self.reciprocals:
                self.values[expr] = self.reciprocals[expr.args[1]].times(self[expr.args[0]].splat(self.lanes))
            elif expr.kind not in ("affine", "index"):
                self.values[expr] = self.call(expr).splat(self.lanes)

    def check(self, bad: Value, site: Site, details: Sequence[Value]) -> None:
        bad = bad.splat(self.lanes) if self.mask is None else bad & self.mask
        with self.function.when(bad.any(), rare=True):
            spaces = [self.function.stack(f"<{self.lanes} x i64>") for _ in range(len(details) + 1)]
            for space, value in zip(spaces, (bad, *details)):
                space.store(value.to("int64").splat(self.lanes))
            with self.function.loop(0, self.lanes) as lane:
                failed, *found = (space.at(lane, "int64").load("int64") for space in spaces)
                with self.function.when(failed.ne(0)):
                    self.writer.fail(site, found)

    def _start(self, place: Place, line: Line, dtype: str) -> Value:
        """The lowest address of a contiguous vector."""
        origin = self.pointer(place).at(line.base, dtype)
        return origin.at(self.first if line.fixed_stride == 1 else (1 - self.lanes) - self.first, dtype)

    def _oriented(self, line: Line, vector: Value) -> Value:
        return vector if line.fixed_stride == 1 else vector.shuffle(range(self.lanes)[::-1])

    def _addresses(self, place: Place, line: Line, dtype: str) -> list[Value]:
        """An address for each lane. A lane that is masked off takes the first one's, which is always valid."""
        origin = self.pointer(place).at(line.base, dtype)
        if self.mask is None and not line.indirect.terms:
            origin = origin.at(self.first * line.stride, dtype)
            return [origin.at(line.stride * lane, dtype) for lane in range(self.lanes)]
        offsets = self._along(line, 0)
        offsets = offsets if self.mask is None else self.mask.select(offsets, offsets.lane(0))
        return [origin.at(offsets.lane(lane), dtype) for lane in range(self.lanes)]

    def _load(self, expr: Expr) -> Value:
        line, dtype = self.lines[expr.args[0]], expr.dtype
        if line.is_contiguous:
            mask = None if self.mask is None else self._oriented(line, self.mask)
            return self._oriented(line, self._start(expr.detail, line, dtype).load(dtype, self.lanes, mask))
        vector = self.function.undefined(dtype, self.lanes)
        for lane, address in enumerate(self._addresses(expr.detail, line, dtype)):
            vector = vector.with_lane(lane, address.load(dtype))
        return vector

    def store_all(self, values: Mapping[Sink, Value], may_be_full: bool) -> None:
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

    def _store_vectors(self, values: Mapping[Sink, Value]) -> None:
        for sink, value in values.items():
            line = self.lines[sink.offset]
            _put(sink, self._start(sink.target, line, value.dtype), self._oriented(line, value))

    def _store_first(self, values: Mapping[Sink, Value], count: Value) -> None:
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

    def _store_lanes(self, sink: Sink, value: Value) -> None:
        """In order, so that lanes with one address add up, or leave the last value."""
        addresses = self._addresses(sink.target, self.lines[sink.offset], value.dtype)
        spare = self.function.stack("i64") if self.left is not None else None
        for lane, address in enumerate(addresses):
            if lane and self.left is not None and spare is not None:
                address = (self.left > lane).select(address, spare)
            _put(sink, address, value.lane(lane))


def _put(sink: Sink, address: Value, value: Value) -> None:
    replaces = sink.combiner is None or sink.complete
    address.store(value if replaces else combine(sink, address.load(value.dtype, value.lanes), value))
