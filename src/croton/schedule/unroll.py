"""The stage `unroll_loops`: a loop's step on tiny arrays of fixed sizes becomes one kernel of scalars.

The step is run symbolically: each of its own arrays becomes a list of expressions (scalar replacement). Back ends keep
such a loop in registers, where kernels of two or four elements would spend their time on getting in and out.

A step that branches is not one kernel. But a side of it that holds a short loop of known length can be.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from croton.ir import costs
from croton.ir import expr as E
from croton.ir import program as P
from croton.ir.builder import Builder
from croton.ir.copier import Copier, HasInnerLoop
from croton.ir.expr import ONE, ZERO, Const, Expr, Poly
from croton.ir.functions import ADD, IN_RANGE, MUL, POSITION, Intrinsic
from croton.ir.places import Buffer, Place, Slot
from croton.ir.target import Target
from croton.ir.traverse import rewrite, walk

_MOST_ELEMENTS, _MOST_ELEMENTS_IN_A_SIDE, _MOST_TRIPS = 64, 256, 16


class _NotFixed(Exception):
    """Something about the step is known only at run time, or is too large."""


def unroll_loops(program: P.Program, target: Target) -> P.Program:
    def unrolled(x: P.Instruction) -> Iterable[P.Instruction]:
        try:
            return (_unrolled(x, target) if isinstance(x, P.Repeat) else x,)
        except (_NotFixed, HasInnerLoop):
            return (x,)

    return _with_straight_sides(rewrite(program, unrolled), target)


def _with_straight_sides(program: P.Program, target: Target) -> P.Program:
    loops = [x for x in walk(*program.blocks()) if isinstance(x, P.Repeat)]
    conditions = {x.condition for loop in loops for x in loop.body if isinstance(x, P.Branch)}
    if not conditions:
        return program
    uses = Counter(place for x in walk(*program.blocks()) for place in x.places())
    uses.update(place for x in program.results for place in (x.place, *x.shape))

    def straight(side: P.Block) -> P.Block:
        try:
            return _straight(side, uses, target) if any(isinstance(x, P.Repeat) for x in side) else side
        except (_NotFixed, HasInnerLoop):
            return side

    def rewritten(x: P.Instruction) -> Iterable[P.Instruction]:
        is_in_a_loop = isinstance(x, P.Branch) and x.condition in conditions
        return (x.with_blocks(list(map(straight, x.blocks()))) if is_in_a_loop else x,)

    return rewrite(program, rewritten)


def _straight(side: P.Block, uses: Counter[Place], target: Target) -> P.Block:
    """One kernel, which stores only what is used elsewhere. Much of a loop proves dead, so it is weighed at the end."""
    step = _SymbolicStep(4 * target.most_unrolled_cost, _MOST_ELEMENTS_IN_A_SIDE)
    for x in side:
        step.run_with_loops(x)
    own = Counter(place for x in walk(side) for place in x.places())
    kept = [x for x in side if isinstance(x, P.Reserve) and uses[x.buffer] > own[x.buffer]]
    if step.edited or step.sinks or any(slot.value is None for x in kept for slot in x.factors):
        raise _NotFixed
    for slot in step.scalars:
        if uses[slot] > own[slot]:
            step.export(slot)
    for x in kept:
        for offset in map(Poly.of, range(len(step.arrays[x.buffer]))):
            step.sinks.append(P.Sink(x.buffer, step.builder.affine(offset), step.load(x.buffer, offset)))
    kernel = P.Kernel.of([], step.sinks, step.builder.checks, [one for x in walk(side) for one in x.operations])
    if sum(x.function.cost for x in kernel.body if type(x) is E.Apply) > target.most_unrolled_cost:
        raise _NotFixed
    return [*kept, kernel]


def _unrolled(loop: P.Repeat, target: Target) -> P.Repeat:
    growth = [x for x in loop.body if isinstance(x, P.Reserve) and x.keep]
    rest = loop.body[len(growth) :]
    work = sum(not isinstance(x, P.Reserve) for x in rest)
    if work == len(rest):
        return loop
    step = _SymbolicStep(min(target.most_unrolled_cost, costs.INSTRUCTION * work))
    for x in rest:
        step.run(x)
    if step.edited:
        return loop
    if loop.stop is not None:
        step.export(loop.stop)
    kernel = P.Kernel.of([], step.sinks, step.builder.checks, [operation for x in rest for operation in x.operations])
    handovers = [x for x in loop.handovers if isinstance(x.target, Slot)]
    return replace(loop, body=[*growth, kernel, *handovers])


def _fixed(poly: Poly) -> int:
    if poly.number is None:
        raise _NotFixed
    return poly.number


class _SymbolicStep:
    """All of a kernel's loads come before its sinks, so an outer array can be read and then handed its next value."""

    def __init__(self, budget: int, most_elements: int = _MOST_ELEMENTS) -> None:
        self.budget, self.most_elements, self.builder = budget, most_elements, Builder()
        self.sinks: list[P.Sink] = []
        self.arrays: dict[Buffer, list[Expr | None]] = {}
        self.scalars: dict[Slot, Expr] = {}
        # Arrays of any size that start as a copy of a carry and will replace it. Writes go straight to that carry.
        self.edited: dict[Buffer, Buffer | None] = {}

    def run(self, x: P.Instruction) -> None:
        match x:
            case P.Reserve():
                count = math.prod((Poly.of(self.scalar(slot)) for slot in x.factors), start=ONE).number
                if count is None or count > self.most_elements:
                    self.edited[x.buffer] = None
                else:
                    self.arrays[x.buffer] = [None] * count
            case P.Fill() if x.buffer in self.arrays:
                self.arrays[x.buffer][:] = [self.scalar(x.value)] * len(self.arrays[x.buffer])
            case P.Copy(Slot() as target, Slot() as source):
                self.scalars[target] = self.scalar(source)
            case P.Copy(Buffer() as target, Buffer() as source):
                self._copy(target, source)
            case P.Handover(Slot(), Slot() as following):
                self.export(following)
            case P.Handover(Buffer() as carry, Buffer() as following):
                self._hand_over(carry, following)
            case P.Kernel():
                self._kernel(x)
            case P.Gemm():
                self._gemm(x)
            case _:
                raise _NotFixed

    def run_with_loops(self, x: P.Instruction) -> None:
        """A loop must have been unrolled, so that it hands over only scalars."""
        if isinstance(x, P.Handover) or (isinstance(x, P.Reserve) and x.keep):
            raise _NotFixed
        if not isinstance(x, P.Repeat):
            return self.run(x)
        trips, handovers = _fixed(Poly.of(self.scalar(x.trips))), x.handovers
        pairs = [(a, b) for y in handovers if isinstance(a := y.target, Slot) and isinstance(b := y.source, Slot)]
        rest = [y for y in x.body if y not in handovers]
        if (
            x.stop
            or not 0 < trips <= _MOST_TRIPS
            or len(pairs) < len(handovers)
            or not all(type(y) is P.Kernel for y in rest)
        ):
            raise _NotFixed
        for k in range(trips):
            self.scalars[x.counter] = self.builder.const(trips - 1 - k if x.reverse else k, "int64")
            self.scalars[x.steps_run] = self.builder.const(k + 1, "int64")
            for y in rest:
                self.run(y)
            self.scalars |= {carry: self.scalar(following) for carry, following in pairs}
        return None

    def export(self, slot: Slot) -> None:
        self.sinks.append(P.Sink(slot, self.builder.affine(ZERO), self.scalar(slot)))

    def _copy(self, target: Buffer, source: Buffer) -> None:
        if target in self.arrays:
            self._copy_elements(target, source, len(self.arrays[target]))
        elif source in self.edited or source in self.edited.values():
            raise _NotFixed
        else:
            self.edited[target] = source

    def _hand_over(self, carry: Buffer, following: Buffer) -> None:
        if following in self.arrays:
            self._copy_elements(carry, following, len(self.arrays[following]))
            return
        started_as = self.edited.pop(following, None)
        if started_as is not carry:
            raise _NotFixed

    def _copy_elements(self, target: Buffer, source: Buffer, count: int) -> None:
        for offset in map(Poly.of, range(count)):
            self._store(target, offset, self.load(source, offset))

    def scalar(self, slot: Slot) -> Expr:
        return self.scalars.get(slot) or self.builder.read(slot)

    def load(self, buffer: Buffer, offset: Poly) -> Expr:
        if buffer in self.edited:
            raise _NotFixed
        if buffer not in self.arrays:
            return self.builder.load(buffer, offset)
        return self.arrays[buffer][self._position(buffer, offset)] or self.builder.const(0, buffer.dtype)

    def _position(self, buffer: Buffer, offset: Poly) -> int:
        # A position out of range follows a check that always fails.
        if not 0 <= (position := _fixed(offset)) < len(self.arrays[buffer]):
            raise _NotFixed
        return position

    def _store(self, target: Place, offset: Poly, value: Expr) -> None:
        if isinstance(target, Slot):
            self.scalars[target] = value
        elif target in self.edited:
            raise _NotFixed
        elif target in self.arrays:
            self.arrays[target][self._position(target, offset)] = value
        else:
            self.sinks.append(P.Sink(target, self.builder.affine(offset), value))

    def apply(self, function: Intrinsic, dtype: str, *operands: Expr) -> Expr:
        if type(first := operands[0]) is Const:
            if first.value == 0 and function == ADD:
                return operands[1]
            if first.value >= 0 and function == POSITION:
                return first
            if function in (POSITION, IN_RANGE) and type(length := operands[1]) is Const:
                return self.builder.const(np.asarray(function.numpy(first.value, length.value)).item(), dtype)
        self.budget -= (
            function.cost if function.cost < costs.LONG_FUNCTION else function.cost // 3
        )  # they share vectors
        if self.budget < 0:
            raise _NotFixed
        return self.builder.apply(function, dtype, *operands)

    def _kernel(self, kernel: P.Kernel) -> None:
        lengths = [_fixed(length) for _, length in kernel.loops]
        if math.prod(lengths) > self.most_elements * 2 or 0 in lengths:
            raise _NotFixed
        totals: dict[tuple[P.Sink, Poly], Expr] = {}
        for point in itertools.product(*map(range, lengths)):
            at = _AtPoint(self, {loop: k for (loop, _), k in zip(kernel.loops, point)}, kernel.body)
            for sink in kernel.sinks:
                target, offset, value = sink.target, Poly.of(at.values[sink.offset]), at.values[sink.value]
                if isinstance(target, Buffer) and (carry := self.edited.get(target)):
                    self.sinks.append(P.Sink(carry, self.builder.affine(offset), value, sink.combiner))
                    continue
                if sink.combiner is not None:
                    if sink.accumulates:
                        old = self.scalar(target) if isinstance(target, Slot) else self.load(target, offset)
                    else:
                        identity = sink.combiner.identity(value.dtype)
                        old = totals.get((sink, offset)) or self.builder.const(identity, value.dtype)
                    value = totals[sink, offset] = self.apply(sink.combiner.function, value.dtype, old, value)
                self._store(target, offset, value)

    def _gemm(self, gemm: P.Gemm) -> None:
        sizes, dtype, at = [_fixed(size) for size in gemm.shape], gemm.target.dtype, _AtPoint(self, {}, gemm.body)
        for position, (layer, i, j) in enumerate(itertools.product(*map(range, sizes[:3]))):
            total = self.builder.const(0, dtype)
            for k in range(sizes[3]):
                factors = []
                for matrix, index in ((gemm.a, (layer, i, k)), (gemm.b, (layer, k, j))):
                    offset = sum((stride * Poly.of(n) for stride, n in zip(matrix.strides, index)), matrix.offset)
                    factors.append(self.load(matrix.buffer, at.poly(offset)))
                total = self.apply(ADD, dtype, total, self.apply(MUL, dtype, *factors))
                self.budget += 1  # the two are one instruction
            self._store(gemm.target, Poly.of(position), total)


class _AtPoint(Copier):
    """A kernel's expressions at one point of its domain, as expressions of the unrolled step."""

    def __init__(self, step: _SymbolicStep, point: Mapping[int, int], body: Sequence[Expr]) -> None:
        super().__init__(step.builder)
        self._step, self._point = step, point
        self.compute(body)

    def index(self, expr: E.Index) -> Expr:
        return self.builder.const(self._point.get(expr.loop, 0), "int64")

    def read(self, expr: E.Read) -> Expr:
        return self._step.scalar(expr.slot)

    def affine(self, expr: E.Affine) -> Expr:
        poly = self.poly(expr.poly)
        return self.builder.affine(poly) if poly.number is None else self.builder.const(poly.number, "int64")

    def load(self, expr: E.Load) -> Expr:
        if expr.guard:
            raise _NotFixed
        return self._step.load(expr.buffer, Poly.of(self.values[expr.offset]))

    def apply(self, expr: E.Apply) -> Expr:
        return self._step.apply(expr.function, expr.dtype, *[self.values[x] for x in expr.args])

    def check(self, expr: E.Check) -> Expr:
        """A constant stays one. The kernel will have no loops, so what follows the check is still made after it."""
        value, condition, *details = [self.values[x] for x in expr.args]
        if type(condition) is Const and condition.value:
            return value
        checked = self.builder.check(value, condition, expr.site, *details)
        return value if type(value) is Const else checked
