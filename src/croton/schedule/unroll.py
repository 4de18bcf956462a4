"""A loop's step that works on tiny arrays of fixed sizes, rewritten as one kernel of scalars.

The step is run symbolically: each of its own arrays becomes a list of expressions. Back ends keep such a loop in
registers, where stepping through kernels of two or four elements would spend its time on getting in and out of them.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from croton.ops.elementwise import TABLE
from croton.schedule.expressions import Expr, Expressions, Poly
from croton.schedule.kernels import identity_of
from croton.schedule.program import Buffer, Copy, Fill, Gemm, Kernel, Move, Place, Repeat, Reserve, Sink, Slot, Step

_MOST_ELEMENTS = 64
_MOST_COST = 2400  # scalar instructions; this bounds the compile time
# What one step costs beyond its arithmetic, in scalar instructions. Unrolling gives up vectors to save this.
_COST_OF_A_STEP = 48


class _NotFixed(Exception):
    """Something about the step is known only at run time, or is too large."""


def unroll(loop: Repeat) -> None:
    """Call this before buffers are planned, while each array is still reserved where it is made."""
    growth = [step for step in loop.body if isinstance(step, Reserve) and step.keep]
    steps = loop.body[len(growth) :]
    if not any(isinstance(step, Reserve) for step in steps):
        return
    work = sum(not isinstance(step, Reserve) for step in steps)
    runner = _SymbolicRun(min(_MOST_COST, _COST_OF_A_STEP * work))
    try:
        for step in steps:
            runner.run(step)
    except _NotFixed:
        return
    if runner.edited:
        return
    if loop.stop is not None:
        runner.export(loop.stop)
    kernel = Kernel([], runner.sinks, runner.checks, [], operations=[x for step in steps for x in step.operations])
    loop.body[:] = [*growth, kernel, *runner.handovers]


def _fixed(poly: Poly) -> int:
    if poly.number is None:
        raise _NotFixed
    return poly.number


class _SymbolicRun:
    """All of a kernel's loads come before its sinks, so an outer array can be read and then handed its next value."""

    def __init__(self, budget: int) -> None:
        self.budget, self.expressions = budget, Expressions()
        self.sinks: list[Sink] = []
        self.checks: list[Expr] = []
        self.handovers: list[Step] = []
        self.arrays: dict[Buffer, list[Expr | None]] = {}
        self.scalars: dict[Slot, Expr] = {}
        # Arrays of any size that start as a copy of a carry and will replace it. Writes go straight to that carry.
        self.edited: dict[Buffer, Buffer | None] = {}

    def run(self, step: Step) -> None:
        if isinstance(step, Reserve):
            count = math.prod((Poly.of(self._scalar(slot)) for slot in step.factors), start=Poly.of(1)).number
            if count is None or count > _MOST_ELEMENTS:
                self.edited[step.buffer] = None
            else:
                self.arrays[step.buffer] = [None] * count
        elif isinstance(step, Fill) and step.buffer in self.arrays:
            self.arrays[step.buffer][:] = [self._scalar(step.value)] * len(self.arrays[step.buffer])
        elif isinstance(step, Copy | Move):
            self._copy(step)
        elif isinstance(step, Kernel):
            self._kernel(step)
        elif isinstance(step, Gemm):
            self._gemm(step)
        else:
            raise _NotFixed

    def export(self, slot: Slot) -> None:
        self.sinks.append(Sink(slot, self.expressions.affine(Poly.of(0)), self._scalar(slot)))

    def _copy(self, step: Copy | Move) -> None:
        target, source = step.target, step.source
        if isinstance(target, Slot) and isinstance(source, Slot):
            if step.operations:
                self.scalars[target] = self._scalar(source)
            else:  # a carry's handover
                self.export(source)
                self.handovers.append(step)
        else:
            assert isinstance(target, Buffer) and isinstance(source, Buffer)
            own = source if isinstance(step, Move) else target
            if own in self.arrays:
                for k in range(len(self.arrays[own])):
                    self._store(target, Poly.of(k), self._load(source, Poly.of(k)))
            elif isinstance(step, Copy) and source not in self.edited and source not in self.edited.values():
                self.edited[target] = source
            elif isinstance(step, Copy) or self.edited.pop(source, None) is not target:
                raise _NotFixed

    def _number(self, number: float, dtype: str) -> Expr:
        return self.expressions.make("constant", dtype, (), number)

    def _scalar(self, slot: Slot) -> Expr:
        if slot.value is not None:
            return self._number(slot.value, slot.dtype)
        return self.scalars.get(slot) or self.expressions.make("read", slot.dtype, (), slot)

    def _load(self, buffer: Buffer, offset: Poly) -> Expr:
        if buffer in self.edited:
            raise _NotFixed
        if buffer not in self.arrays:
            return self.expressions.make("load", buffer.dtype, [self.expressions.affine(offset)], buffer)
        return self._element(buffer, offset)[1] or self._number(0, buffer.dtype)

    def _element(self, buffer: Buffer, offset: Poly) -> tuple[int, Expr | None]:
        # A position out of range follows a check that always fails.
        if not 0 <= (position := _fixed(offset)) < len(self.arrays[buffer]):
            raise _NotFixed
        return position, self.arrays[buffer][position]

    def _store(self, target: Place, offset: Poly, value: Expr) -> None:
        if isinstance(target, Slot):
            self.scalars[target] = value
        elif target in self.edited:
            raise _NotFixed
        elif target in self.arrays:
            self.arrays[target][self._element(target, offset)[0]] = value
        else:
            self.sinks.append(Sink(target, self.expressions.affine(offset), value))

    def _call(self, name: str, dtype: str, operands: Sequence[Expr]) -> Expr:
        if name == "add" and operands[0].kind == "constant" and operands[0].detail == 0:
            return operands[1]
        self.budget -= TABLE[name].cost if name in TABLE else 1
        if self.budget < 0:
            raise _NotFixed
        return self.expressions.make("call", dtype, operands, name)

    def _poly(self, poly: Poly, values: dict[Expr, Expr]) -> Poly:
        terms = (math.prod((Poly.of(values[x]) for x in atoms), start=Poly.of(n)) for atoms, n in poly.terms.items())
        return sum(terms, Poly.of(0))

    def _evaluate(self, expressions: Sequence[Expr], index: dict[int, int]) -> dict[Expr, Expr]:
        values: dict[Expr, Expr] = {}
        for expr in expressions:
            operands = [values[x] for x in expr.args]
            if expr.kind in ("constant", "index"):
                value = self._number(expr.detail if expr.kind == "constant" else index.get(expr.detail, 0), expr.dtype)
            elif expr.kind == "read":
                value = self._scalar(expr.detail)
            elif expr.kind == "affine":
                poly = self._poly(expr.detail, values)
                value = self.expressions.affine(poly) if poly.number is None else self._number(poly.number, "int64")
            elif expr.kind == "load":
                value = self._load(expr.detail, Poly.of(operands[0]))
            elif expr.kind == "call" and expr.origins is None:
                value = self._call(expr.detail, expr.dtype, operands)
            else:
                value = self._checked(expr, operands)
            values[expr] = value
        return values

    def _checked(self, expr: Expr, operands: Sequence[Expr]) -> Expr:
        if expr.detail == "position" and operands[0].kind == "constant" and operands[0].detail >= 0:
            position, length = operands
            if length.kind != "constant" or position.detail >= length.detail:
                self._keep_check(expr, operands)
            return position
        return self._keep_check(expr, operands)

    def _keep_check(self, expr: Expr, operands: Sequence[Expr]) -> Expr:
        check = self.expressions.make(expr.kind, expr.dtype, operands, expr.detail)
        check.origins = check.origins or expr.origins
        self.checks.append(check)
        return check

    def _kernel(self, kernel: Kernel) -> None:
        lengths = [_fixed(length) for _, length in kernel.loops]
        if math.prod(lengths) > _MOST_ELEMENTS * 2 or 0 in lengths:
            raise _NotFixed
        totals: dict[tuple[Sink, Poly], Expr] = {}
        for point in itertools.product(*map(range, lengths)):
            values = self._evaluate(kernel.expressions(), {loop.index: k for loop, k in zip(kernel.loops, point)})
            for sink in kernel.sinks:
                offset, value = Poly.of(values[sink.offset]), values[sink.value]
                if isinstance(sink.target, Buffer) and (carry := self.edited.get(sink.target)):
                    self.sinks.append(Sink(carry, self.expressions.affine(offset), value, sink.combiner))
                    continue
                if sink.combiner and sink.complete:
                    start = totals.get((sink, offset)) or self._number(
                        identity_of(sink.combiner, value.dtype), value.dtype
                    )
                    value = totals[sink, offset] = self._call(sink.combiner, value.dtype, [start, value])
                elif sink.combiner:
                    old = (
                        self._scalar(sink.target) if isinstance(sink.target, Slot) else self._load(sink.target, offset)
                    )
                    value = self._call(sink.combiner, value.dtype, [old, value])
                self._store(sink.target, offset, value)

    def _gemm(self, step: Gemm) -> None:
        sizes, dtype = [_fixed(size) for size in step.shape], step.target.dtype
        values = self._evaluate(step.expressions(), {})
        for position, (layer, i, j) in enumerate(itertools.product(*map(range, sizes[:3]))):
            total = self._number(0, dtype)
            for k in range(sizes[3]):
                factors = []
                for matrix, index in ((step.a, (layer, i, k)), (step.b, (layer, k, j))):
                    offset = sum((s * Poly.of(at) for s, at in zip(matrix.strides, index)), matrix.offset)
                    factors.append(self._load(matrix.buffer, self._poly(offset, values)))
                total = self._call("add", dtype, [total, self._call("mul", dtype, factors)])
                self.budget += 1  # the two are one instruction
            self._store(step.target, Poly.of(position), total)
