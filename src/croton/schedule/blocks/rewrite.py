"""A run as one `Blocks` instruction, with all that must come before and after it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from croton.graph.purposes import Purpose
from croton.ir import costs
from croton.ir import expr as E
from croton.ir.builder import Builder
from croton.ir.copier import Copier
from croton.ir.expr import ONE, ZERO, Expr, Poly
from croton.ir.functions import AND, CAST, LT, QUOTIENT, SELECT, Combiner
from croton.ir.places import Buffer, Place, Slot
from croton.ir.program import (
    Blocks,
    Copy,
    Extent,
    Fill,
    Gemm,
    Instruction,
    Kernel,
    Operation,
    Reserve,
    Sink,
    Start,
    Strided,
)
from croton.ir.target import Target
from croton.schedule.blocks.accesses import DEPTH, ROWS, STACK, UNIT, Count
from croton.schedule.blocks.runs import Layout, Member, Run


def _bytes(place: Place) -> int:
    return np.dtype(place.dtype).itemsize


def flat_kernel(target: Place, source: Place, size: Count, operations: Sequence[Operation]) -> Kernel:
    """A copy, which casts if it must."""
    builder = Builder([0] * isinstance(source, Buffer))
    at, loops = (builder.index(0), [Extent(0, size.poly(builder))]) if isinstance(source, Buffer) else (ZERO, [])
    value = builder.load(source, at) if isinstance(source, Buffer) else builder.read(source)
    value = value if value.dtype == target.dtype else builder.apply(CAST, target.dtype, value)
    return Kernel.of(loops, [Sink(target, builder.affine(at), value)], (), operations)


class _InBlock(Copier):
    """A member's expressions for one block. An index counts from the block's start only in scratch arrays."""

    def __init__(self, builder: Builder, member: Member, blocks: _Writer) -> None:
        super().__init__(builder)
        self._loop, self._blocks, multiple = member.dimension.number, blocks, member.multiple.poly(builder)
        self.start, self.length = (Poly.of(builder.read(slot)) * multiple for slot in (blocks.first, blocks.count))

    def index(self, expr: E.Index) -> Expr:
        return self.builder.affine(self.builder.index(expr.loop) + (self.start if expr.loop == self._loop else ZERO))

    def shrunk(self, place: Place, others: Poly) -> Poly:
        """The part of an offset that steps over whole columns of a scratch array."""
        if self._blocks.scratch[place].outer == UNIT:
            return others
        return others.divided(self._blocks.run.rows.poly(self.builder))[0] * Poly.of(
            self.builder.read(self._blocks.size)
        )

    def offset(self, place: Place, offset: Poly) -> Poly:
        if place not in self._blocks.scratch:
            return self.poly(offset)
        base, stride, indirect = offset.along(self._loop)
        return self.shrunk(place, self.poly(base + indirect)) + self.poly(stride) * self.builder.index(self._loop)

    def load(self, expr: E.Load) -> Expr:
        guard = expr.guard and self.values[expr.guard]
        return self.builder.load(expr.buffer, self.offset(expr.buffer, expr.offset.poly), guard)

    def matrix(self, x: Strided, axis: int | None) -> Strided:
        offset, strides = self.poly(x.offset), tuple(map(self.poly, x.strides))
        if x.buffer in self._blocks.scratch:
            strides = tuple(stride if k == axis else self.shrunk(x.buffer, stride) for k, stride in enumerate(strides))
            return Strided(x.buffer, self.shrunk(x.buffer, offset), strides)
        return Strided(x.buffer, offset if axis is None else offset + self.start * strides[axis], strides)


class _Writer:
    def __init__(
        self, run: Run, scratch: Mapping[Place, Layout], sizes: Mapping[Buffer, Count], numbers: Iterator[int]
    ) -> None:
        self.run, self.scratch, self._sizes, self._numbers = run, scratch, sizes, numbers
        self.rows, self.size, self.work, self.first, self.count = (Slot(next(numbers), "int64") for _ in range(5))
        self.starts: list[Instruction] = []
        self.ends: list[Instruction] = []
        self.sums = dict(run.sums)

    def reserve(self, buffer: Buffer, size: Count, *more: Slot) -> Reserve:
        number = [Slot(next(self._numbers), "int64", size.number)] * (size.number != 1)
        return Reserve(buffer, [*more, *size.slots, *number])

    def _clear(self, place: Place, member: Instruction) -> None:
        zero, operations = Slot(next(self._numbers), place.dtype, 0), member.operations[-1:]
        self.starts.append(Fill(place, zero, operations=operations) if isinstance(place, Buffer) else Copy(place, zero))

    def _sum(self, sink: Sink, kernel: Kernel) -> Sink:
        """A reduction across blocks adds to its target. A float32 one does so in float64, to stay accurate."""
        target: Place = sink.target
        if target.dtype == "float32":
            size = self._sizes[target] if isinstance(target, Buffer) else UNIT
            del self.sums[target]
            target = type(target)(next(self._numbers), "float64")
            self.sums[target] = None
            self.starts += [self.reserve(target, size)] if isinstance(target, Buffer) else []
            self.ends.append(
                flat_kernel(
                    sink.target, target, size, [Operation("cast", 1, kernel.operations[-1].origins, Purpose.MOVE)]
                )
            )
        self._clear(target, kernel)
        return replace(sink, target=target, start=Start.TARGET)

    def kernel(self, kernel: Kernel, member: Member) -> Kernel:
        copy = _InBlock(Builder(loop for loop, _ in kernel.loops), member, self)
        copy.compute(kernel.body)
        sinks = []
        for old, sink in zip(kernel.sinks, copy.sinks(kernel.sinks)):
            sink = replace(sink, offset=copy.builder.affine(copy.offset(sink.target, old.offset.poly)))
            sinks.append(self._sum(sink, kernel) if sink.target in self.run.sums and not sink.accumulates else sink)
        own = member.dimension.number
        loops = [Extent(loop, copy.length if loop == own else copy.poly(length)) for loop, length in kernel.loops]
        return copy.kernel(kernel, loops, sinks)

    def gemm(self, gemm: Gemm, member: Member) -> Gemm:
        copy, own = _InBlock(Builder(), member, self), member.dimension.number
        copy.compute(gemm.body)
        _, m, n, _ = shape = tuple(copy.length if k == own else copy.poly(size) for k, size in enumerate(gemm.shape))
        a = copy.matrix(gemm.a, {STACK: 0, ROWS: 1, DEPTH: 2}[own])
        b = copy.matrix(gemm.b, {STACK: 0, DEPTH: 1}.get(own))
        if own == DEPTH:
            self._clear(gemm.target, gemm)
        start = ZERO if own == DEPTH or gemm.target in self.scratch else copy.start * (m * n if own == STACK else n)
        return Gemm(gemm.target, a, b, shape, copy.values[gemm.scale], own == DEPTH, start, operations=gemm.operations)


def can_widen_sums(run: Run, sizes: Mapping[Buffer, Count]) -> bool:
    """The float64 copy of a float32 sum needs its size. That is unknown if each branch reserves the array."""
    sinks = [sink for x, _, _ in run.members if isinstance(x, Kernel) for sink in x.sinks]
    targets = [sink.target for sink in sinks if sink.target in run.sums and not sink.accumulates]
    return all(x in sizes for x in targets if isinstance(x, Buffer) and x.dtype == "float32")


def _cost(member: Member, builder: Builder) -> Poly:
    """For each row."""
    x, copy = member.instruction, Copier(builder)
    if isinstance(x, Kernel):
        lengths, each = dict(x.loops), sum(expr.cost for expr in x.body) + len(x.sinks)
    else:
        assert isinstance(x, Gemm)
        lengths, each = dict(enumerate(x.shape)), 1
    others = [copy.poly(length) for number, length in lengths.items() if number != member.dimension.number]
    return math.prod(others, start=member.multiple.poly(builder) * Poly.of(each * costs.BLOCK_WORK))


def row_bytes(run: Run) -> list[Count]:
    """Of each array that the run goes through row by row."""
    found: dict[Place, Count] = {}
    for _, dimension, multiple in run.members:
        for access in dimension.accesses:
            layout = run.layouts[access.place]
            if layout and layout.outer == UNIT:
                found[access.place] = layout.inner
            elif access.span:
                found.setdefault(access.place, access.span.times(multiple))
    return [count.times(Count(_bytes(place))) for place, count in found.items()]


def _sizing(run: Run, blocks: _Writer, target: Target) -> Kernel:
    """It sets the number of rows, how many a block has, and the work of one."""
    b = Builder()

    def quotient(above: Poly, below: Poly) -> Poly:
        if above.number is not None and below.number:
            return Poly.of(above.number // below.number)
        return Poly.of(b.apply(QUOTIENT, "int64", b.affine(above), b.affine(below)))

    def if_less(left: Poly, right: Poly, then: Poly, otherwise: Poly) -> Poly:
        test = b.apply(LT, "bool", b.affine(left), b.affine(right))
        return Poly.of(b.apply(SELECT, "int64", test, b.affine(then), b.affine(otherwise)))

    def larger(first: Poly, second: Poly) -> Poly:
        if first.number is not None and second.number is not None:
            return Poly.of(max(first.number, second.number))
        return Poly.of(b.apply(Combiner.MAXIMUM.function, "int64", b.affine(first), b.affine(second)))

    rows, each = run.rows.poly(b), sum((count.poly(b) for count in row_bytes(run)), ZERO)
    size = quotient(Poly.of(target.block_bytes), each)
    least, is_narrow = ONE, any(member.dimension.is_vector_axis for member in run.members)
    for x, dimension, multiple in run.members:
        if isinstance(x, Gemm) and dimension.number != STACK:
            # Each block packs or adds to a whole matrix again, which many rows must pay for.
            least = larger(least, quotient(Poly.of(costs.PRODUCT_BLOCK_ROWS), multiple.poly(b)))
        elif any(access.stride == UNIT for access in dimension.accesses):
            least = larger(least, Poly.of(costs.NARROW_BLOCK_ROWS if is_narrow else 2 * costs.BLOCK_GRAIN))
    size = larger(size, least)
    size = if_less(
        size,
        Poly.of(costs.BLOCK_GRAIN),
        size,
        Poly.of(b.apply(AND, "int64", b.affine(size), b.const(-costs.BLOCK_GRAIN, "int64"))),
    )
    if is_narrow:  # if even the narrowest block overflows the cache, cutting rows gains nothing
        size = if_less(Poly.of(target.cache_bytes), size * each, rows, size)
    size = if_less(rows, size * Poly.of(costs.FEWEST_BLOCKS), rows, size)
    values = {blocks.rows: rows, blocks.size: size, blocks.work: sum((_cost(x, b) for x in run.members), ZERO)}
    return Kernel.of([], [Sink(slot, b.affine(ZERO), b.affine(value)) for slot, value in values.items()])


def in_blocks(
    run: Run,
    scratch: Mapping[Place, Layout],
    prepared: Sequence[Instruction],
    sizes: Mapping[Buffer, Count],
    numbers: Iterator[int],
    target: Target,
) -> list[Instruction]:
    """`prepared` are the reservations and fills of the scratch arrays, whose place it takes."""
    blocks = _Writer(run, scratch, sizes, numbers)
    body: list[Instruction] = [x for x in prepared if isinstance(x, Fill)]
    for member in run.members:
        x = member.instruction
        assert isinstance(x, Kernel | Gemm)
        body.append(blocks.kernel(x, member) if isinstance(x, Kernel) else blocks.gemm(x, member))
    room = [
        replace(blocks.reserve(x.buffer, layout.outer.times(layout.inner), blocks.size), operations=x.operations)
        for x in prepared
        if isinstance(x, Reserve) and (layout := scratch[x.buffer])
    ]
    slots = blocks.rows, blocks.size, blocks.work, blocks.first, blocks.count
    whole = Blocks(*slots, body, [x.buffer for x in room], list(blocks.sums))
    return [*blocks.starts, _sizing(run, blocks, target), *room, whole, *blocks.ends]
