"""What a program means, by NumPy. A kernel's expressions are evaluated at all the points of its domain at once."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np

from croton.graph.faults import Failure
from croton.graph.types import FLOATS, Array
from croton.ir import expr as E
from croton.ir import program as P
from croton.ir.functions import Combiner
from croton.ir.places import Buffer, Place, Placed, Slot
from croton.ir.traverse import Descent, descend


class Unavailable(Exception):
    """A slot's value, or a buffer's element, is not to be had."""


class Memory(Protocol):
    def scalar(self, slot: Slot) -> Array: ...

    def elements(self, buffer: Buffer) -> Array:
        """With one axis."""


class Evaluator(E.Visitor[Array]):
    """A value has an axis of `points`, or no axis if all share it. A local array has its own axis before that."""

    def __init__(self, memory: Memory, indices: Mapping[int, Array] | None = None, points: int = 1) -> None:
        super().__init__()
        self._memory, self._indices, self._points = memory, indices or {}, points

    def compute_available(self, expressions: Sequence[E.Expr]) -> None:
        """Leave out those that need what the memory does not have."""
        for expr in expressions:
            if all(arg in self.values for arg in expr.args):
                try:
                    self.values[expr] = expr.accept(self)
                except Unavailable:
                    continue

    def spread(self, expr: E.Expr) -> Array:
        """A value with its axis of points."""
        return np.broadcast_to(self.values[expr], (expr.length, self._points) if expr.length else self._points)

    def poly(self, poly: E.Poly) -> Array:
        total = np.zeros((), "int64")
        for atoms, number in poly.terms.items():
            term = np.asarray((number + 2**63) % 2**64 - 2**63, "int64")
            for atom in atoms:
                term = np.multiply(term, self.values[atom])
            total = np.add(total, term)
        return np.asarray(total)

    def const(self, expr: E.Const) -> Array:
        return np.asarray(expr.value, expr.dtype)

    def index(self, expr: E.Index) -> Array:
        return self._indices.get(expr.loop, np.zeros((), "int64"))

    def read(self, expr: E.Read) -> Array:
        return self._memory.scalar(expr.slot)

    def affine(self, expr: E.Affine) -> Array:
        return self.poly(expr.poly)

    def load(self, expr: E.Load) -> Array:
        elements, offset = self._memory.elements(expr.buffer), self.values[expr.offset]
        if not self._points:  # nothing will use it
            return np.zeros(offset.shape, expr.dtype)
        if expr.guard is not None:
            offset, elements = (
                np.where(self.values[expr.guard], offset, 0),
                elements if len(elements) else np.zeros(1, expr.dtype),
            )
        if np.any((offset < 0) | (offset >= len(elements))):
            raise Unavailable(f"{expr.buffer} has {len(elements)} elements, and is read at {offset}.")
        return np.asarray(elements[offset])

    def apply(self, expr: E.Apply) -> Array:
        if expr.loops and not self._points:
            return np.zeros(0, expr.dtype)
        with np.errstate(all="ignore"):
            result = expr.function.numpy(*[self.values[arg] for arg in expr.args])
            return np.asarray(result).astype(expr.dtype, copy=False)

    def check(self, expr: E.Check) -> Array:
        holds = self.spread(expr.condition) if expr.loops else self.values[expr.condition]
        if not holds.all():
            point = np.argmin(holds)
            details = [np.broadcast_to(self.values[x], holds.shape).flat[point] for x in expr.details]
            raise Failure(expr.site, list(map(int, details)))
        return self.values[expr.value]

    def filled(self, expr: E.Filled) -> Array:
        return np.broadcast_to(self.values[expr.value], (expr.length, self._points))

    def insert(self, expr: E.Insert) -> Array:
        array = np.array(self.spread(expr.array))
        array[self.spread(expr.position), np.arange(self._points)] = self.spread(expr.value)
        return array

    def extract(self, expr: E.Extract) -> Array:
        return self._shared_if_fixed(expr, self.spread(expr.array)[self.spread(expr.position), np.arange(self._points)])

    def inner_loop(self, expr: E.InnerLoop) -> Array:
        state = [np.array(self.spread(carry.initial)) for carry in expr.carries]
        trips, steps_run = self.spread(expr.trips), np.zeros(self._points, "int64")
        running, step = np.flatnonzero(trips > 0), 0
        while running.size:
            inside = Evaluator(self._memory, None, running.size)
            inside.values = {x: self.spread(x)[..., running] for x in expr.args}
            inside.values |= {carry: now[..., running] for carry, now in zip(expr.carries, state)}
            inside.values[expr.counter] = np.asarray(step, "int64")
            inside.compute(expr.body)
            for now, following in zip(state, expr.nexts):
                now[..., running] = inside.spread(following)
            steps_run[running] = step = step + 1
            goes_on = trips[running] > step
            running = running[goes_on if expr.stop is None else goes_on & ~inside.spread(expr.stop)]
        self.values.update(zip(expr.carries, state))
        return self._shared_if_fixed(expr, steps_run)

    def final(self, expr: E.Final) -> Array:
        return self._shared_if_fixed(expr, self.values[expr.carry])

    def _shared_if_fixed(self, expr: E.Expr, value: Array) -> Array:
        return value if expr.loops or expr.length or not self._points else value[0, ...]


def run_program(program: P.Program, inputs: Sequence[Array]) -> list[Array]:
    """The outputs, and then the new value of each updated input. A check that fails raises a `Failure`."""
    machine = _Machine(program)
    for placed, array in zip(program.inputs, inputs, strict=True):
        machine.put(placed, array, [size for size in placed.shape if size.value is None])
    descend(machine.run([*program.setup, *program.main, *program.commit]))
    updated = [new or program.inputs[position] for position, new in program.updates.items()]
    return [machine.array(x) for x in (*program.outputs, *updated)]


class _Machine:
    def __init__(self, program: P.Program) -> None:
        self._program = program
        self._held: dict[Place, Array] = {}  # a slot's value is one element

    def _memory(self, place: Place) -> Place:
        return self._program.memory.get(place, place) if isinstance(place, Buffer) else place

    def scalar(self, slot: Slot) -> Array:
        return np.asarray(slot.value, slot.dtype) if slot.value is not None else self._held[slot][0, ...].copy()

    def elements(self, buffer: Buffer) -> Array:
        return self._held[self._memory(buffer)] if buffer.data is None else buffer.data.reshape(-1)

    def array(self, x: Placed) -> Array:
        if isinstance(x.place, Slot):
            return self.scalar(x.place)
        shape = [int(self.scalar(size)) for size in x.shape]
        return self.elements(x.place)[: math.prod(shape)].reshape(shape).copy()

    def put(self, x: Placed, array: Array, open_sizes: Sequence[Slot]) -> None:
        self._set(x.place, array)
        for size, length in zip(x.shape, array.shape, strict=True):
            if size in open_sizes:
                self._set(size, length)

    def _set(self, place: Place, value: Array | int) -> None:
        self._held[self._memory(place)] = np.array(value, place.dtype, order="C").reshape(-1)

    def _room(self, buffer: Buffer) -> Array:
        """Buffers that share memory may differ in dtype, though not in the size of an element."""
        self._held[self._memory(buffer)] = elements = self.elements(buffer).view(buffer.dtype)
        return elements

    def run(self, block: P.Block) -> Descent:
        for x in block:
            if isinstance(x, P.Branch):
                yield self.run(x.if_true if self.scalar(x.condition) else x.if_false)
            elif isinstance(x, P.Repeat):
                yield self._repeat(x)
            elif isinstance(x, P.Blocks):
                yield self._blocks(x)
            elif not isinstance(x, P.Force):
                self._do(x)
            elif not self.scalar(x.done):
                self._set(x.done, True)
                yield self.run(self._program.thunks[x.done])

    def _repeat(self, loop: P.Repeat) -> Descent:
        steps = range(int(self.scalar(loop.trips)))
        self._set(loop.steps_run, 0)
        for done, step in enumerate(reversed(steps) if loop.reverse else steps, 1):
            self._set(loop.counter, step)
            self._set(loop.steps_run, done)
            yield self.run(loop.body)
            if loop.stop is not None and self.scalar(loop.stop):
                break

    def _blocks(self, blocks: P.Blocks) -> Descent:
        """Backwards, since no order is promised."""
        rows, size = (int(self.scalar(slot)) for slot in (blocks.rows, blocks.size))
        for first in reversed(range(0, max(rows, 1), max(size, 1))):
            self._set(blocks.first, first)
            self._set(blocks.count, min(size, rows - first))
            yield self.run(blocks.body)

    def _do(self, x: P.Instruction) -> None:
        match x:
            case P.Reserve():
                room = np.zeros(math.prod(int(self.scalar(factor)) for factor in x.factors), x.buffer.dtype)
                kept = self.elements(x.buffer)[: len(room)] if x.keep else room[:0]
                room[: len(kept)] = kept
                self._set(x.buffer, room)
            case P.Fill():
                self._room(x.buffer)[:] = self.scalar(x.value)
            case P.Assignment():
                self._set(x.target, self.scalar(x.source) if isinstance(x.source, Slot) else self.elements(x.source))
            case P.Kernel():
                self._kernel(x)
            case P.Gemm():
                self._gemm(x)
            case P.Call():
                for placed, result in zip(x.results, x.callee.compute(*map(self.array, x.arguments)), strict=True):
                    self.put(placed, np.asarray(result), x.open_sizes)

    def _kernel(self, kernel: P.Kernel) -> None:
        sizes = Evaluator(self)
        sizes.compute(E.reachable(atom for _, length in kernel.loops for atom in length.atoms))
        lengths = [int(sizes.poly(length)) for _, length in kernel.loops]
        values = Evaluator(self, _indices(kernel, lengths), math.prod(lengths))
        values.compute(kernel.body)
        for sink in kernel.sinks:
            if isinstance(sink.target, Slot) and not sink.accumulates:
                self._set(sink.target, 0)
            target = self._held[sink.target] if isinstance(sink.target, Slot) else self._room(sink.target)
            if sink.combiner and not sink.accumulates:
                kept = [n if loop in sink.offset.loops else 1 for (loop, _), n in zip(kernel.loops, lengths)]
                outer = Evaluator(self, _indices(kernel, kept), math.prod(kept))
                outer.compute(E.reachable([sink.offset]))
                target[outer.spread(sink.offset)] = sink.combiner.identity(sink.value.dtype)
            _put(sink, target, values.spread(sink.offset), values.spread(sink.value))

    def _gemm(self, gemm: P.Gemm) -> None:
        values = Evaluator(self)
        values.compute(gemm.body)
        stack, m, n, k = (int(values.poly(size)) for size in gemm.shape)

        def matrices(x: P.Strided, *shape: int) -> Array:
            steps = (index * values.poly(stride) for index, stride in zip(np.indices(shape), x.strides))
            elements: Array = self.elements(x.buffer)[sum(steps, values.poly(x.offset))]
            return elements

        product = values.values[gemm.scale] * (matrices(gemm.a, stack, m, k) @ matrices(gemm.b, stack, k, n))
        target = self._room(gemm.target)[int(values.poly(gemm.start)) :][: product.size]
        target[:] = product.reshape(-1) + target if gemm.accumulate else product.reshape(-1)


def _indices(kernel: P.Kernel, lengths: Sequence[int]) -> dict[int, Array]:
    return {loop: index.reshape(-1) for (loop, _), index in zip(kernel.loops, np.indices(lengths))}


def _put(sink: P.Sink, target: Array, offsets: Array, values: Array) -> None:
    if sink.combiner is None:
        target[offsets] = values
        return
    totals = target.astype("float64") if sink.combiner is Combiner.ADD and sink.value.dtype in FLOATS else target
    with np.errstate(all="ignore"):
        sink.combiner.ufunc.at(totals, offsets, np.array(values))
        target[:] = totals
