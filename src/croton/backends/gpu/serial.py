"""Scalar work. The host does what it has the operands for, and one thread of the device does the rest."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from croton.backends.description import Failure, Site
from croton.backends.gpu.counting import Row
from croton.backends.gpu.frame import Cell, Frame
from croton.backends.gpu.nests import Action
from croton.backends.gpu.printer import Entry, Printer, Source
from croton.backends.gpu.words import from_word, to_word
from croton.ops.elementwise import TABLE
from croton.schedule.expressions import Expr, reachable
from croton.schedule.program import (
    Branch,
    Buffer,
    Call,
    Copy,
    Kernel,
    Program,
    Repeat,
    Sink,
    Slot,
    Step,
    is_recurrence,
    walk,
)

_ONE_THREAD = "if (THREAD > 0 || pack[0]) return;"


def _carries(loop: Repeat) -> list[Slot]:
    copied = [step.target for step in loop.body if isinstance(step, Copy) and isinstance(step.target, Slot)]
    return list(dict.fromkeys([loop.steps_run, *copied]))


def slots_on_device(program: Program, given: Sequence[Slot]) -> set[Slot]:
    """The slots whose value may be on the device, if those `given` may. All others are always on the host."""
    users: dict[Any, list[Any]] = defaultdict(list)
    pending: list[Any] = list(given)
    for step in program.steps():
        if isinstance(step, Kernel) and step.loops:
            pending += [sink.target for sink in step.sinks]
        elif isinstance(step, Kernel):
            for expr in step.expressions():
                pending += [expr] * (expr.kind == "load")
                for operand in [expr.detail] if expr.kind == "read" else expr.args:
                    users[operand].append(expr)
            for sink in step.sinks:
                (users[sink.value] if _is_plain_scalar(sink) else pending).append(sink.target)
        elif isinstance(step, Copy):
            users[step.source].append(step.target)
        elif isinstance(step, Call):
            pending += [result.place for result in step.results]
        elif isinstance(step, Repeat) and is_recurrence(step):
            pending += _carries(step)
    reached = set()
    while pending:
        if (item := pending.pop()) not in reached:
            reached.add(item)
            pending += users[item]
    return {item for item in reached if isinstance(item, Slot)}


def evaluate_on_host(
    words: Mapping[Slot, int], expressions: Sequence[Expr], cells: Mapping[Buffer, Cell] | None = None
) -> dict[Expr, Any]:
    """The values of those expressions whose operands are all on the host."""
    values: dict[Expr, Any] = {}
    with np.errstate(all="ignore"):
        for expr in expressions:
            value = _value_of(expr, values, words, cells) if all(arg in values for arg in expr.args) else None
            if value is not None:
                values[expr] = value
    return values


def _value_of(
    expr: Expr, values: Mapping[Expr, Any], words: Mapping[Slot, int], cells: Mapping[Buffer, Cell] | None
) -> Any:
    if expr.kind in ("constant", "index"):
        return np.asarray(expr.detail if expr.kind == "constant" else 0, expr.dtype)
    if expr.kind == "read":
        return from_word(words[expr.detail], expr.dtype) if expr.detail in words else None
    if expr.kind == "affine":
        total = sum(n * math.prod(int(values[atom]) for atom in atoms) for atoms, n in expr.detail.terms.items())
        return np.asarray((total + 2**63) % 2**64 - 2**63, "int64")
    operands = [values[arg] for arg in expr.args]
    if expr.kind == "load":
        host = None if cells is None else cells[expr.detail].host
        elements = () if host is None else host.reshape(-1).view(expr.dtype)
        # An offset can be outside the array only if a check on the device is about to fail.
        return np.asarray(elements[operands[0]]) if 0 <= operands[0] < len(elements) else None
    if expr.kind == "check":
        if not operands[0]:
            raise Failure(Site(expr.detail[0], expr.detail[1], expr.origins or ()), [int(x) for x in operands[1:]])
        return operands[0]
    if expr.detail == "quotient":
        return np.asarray(operands[0] // max(operands[1], 1))
    try:
        return np.asarray(TABLE[expr.detail].numpy(*operands)).astype(expr.dtype, copy=False)
    except (ArithmeticError, IndexError, ValueError) as error:
        raise Failure(Site(type(error), str(error), expr.origins or ()), []) from None


def _varying(expressions: Sequence[Expr], on_device: Container[Slot]) -> set[Expr]:
    """The expressions that the host may be unable to compute."""
    found: set[Expr] = set()
    for expr in expressions:
        if expr.kind == "load" or (expr.kind == "read" and expr.detail in on_device) or not found.isdisjoint(expr.args):
            found.add(expr)
    return found


def _is_plain_scalar(sink: Sink) -> bool:
    return isinstance(sink.target, Slot) and (sink.complete or sink.combiner is None)


class ScalarKernel:
    """A kernel with no loops."""

    def __init__(self, source: Source, kernel: Kernel) -> None:
        self.expressions = kernel.expressions()
        varying = _varying(self.expressions, source.on_device)
        self.scalars = [(sink.target, sink.value) for sink in kernel.sinks if _is_plain_scalar(sink)]
        self.always_launched = len(self.scalars) < len(kernel.sinks)
        sinks = [sink for sink in kernel.sinks if sink.value in varying or not _is_plain_scalar(sink)]
        roots = [*(e for e in kernel.checks if e in varying), *(e for s in sinks for e in (s.offset, s.value))]
        self.entry: Entry | None = None
        if roots:
            out = Printer(source)
            out.add(_ONE_THREAD)
            out.compute(reachable(roots))
            out.add(*[out.store(sink, out.names[sink.value]) for sink in sinks])
            self.entry = out.finish("scalars")
        self.reads = [expr.detail for expr in self.expressions if expr.kind == "read"]
        self.has_loads = any(expr.kind == "load" for expr in self.expressions)
        # Sizes seldom change between calls, so the last operands and their results are kept.
        self._last: tuple[Any, list[tuple[Any, int]], bool] = (None, [], False)

    def run(self, frame: Frame) -> None:
        operands = None if self.has_loads else [frame.words.get(slot) for slot in self.reads]
        last, results, is_done = self._last
        if operands is None or operands != last:
            try:
                values = evaluate_on_host(frame.words, self.expressions, frame.cells)
            except Failure:
                frame.fetch([], "an earlier failure on the device is reported first")
                raise
            results = [(slot, to_word(values[expr], slot.dtype)) for slot, expr in self.scalars if expr in values]
            is_done = len(values) == len(self.expressions) and not self.always_launched
            self._last = operands, results, is_done
        if not is_done and self.entry:
            frame.launch(self.entry, 1)
        for slot, word in results:
            frame.set_word(slot, word)


def prepare_recurrence(source: Source, loop: Repeat) -> Action:
    """A whole loop as one kernel, with its carries in registers."""
    out, carries = Printer(source), _carries(loop)
    trips, steps_run = out.slot(loop.trips), out.slot(loop.steps_run, given=False)
    names = [out.slot(slot) for slot in carries]
    for slot in (loop.counter, *_written(loop.body)):
        out.slot(slot, given=False)
    out.add(_ONE_THREAD, f"while ({steps_run} < {trips}) {{")
    out.add(f"{out.slot(loop.counter)} = {f'{trips} - 1 - ' * loop.reverse}{steps_run}++;")
    _print_block(out, loop.body)
    out.add(*[f"if ({out.slot(stop)}) break;" for stop in [loop.stop] if stop], "}")
    out.add(*[out.publish(slot, name) for slot, name in zip(carries, names)])
    entry = out.finish("recurrence")

    def run(frame: Frame) -> None:
        frame.launch(entry, 1)
        if loop.stop is None and loop.trips in frame.words:
            frame.set_word(loop.steps_run, max(frame.words[loop.trips], 0))
        if frame.recorder is not None:
            frame.recorder.timings.rows[Row(loop)].block_runs[0] += frame.words.get(loop.steps_run, 0)

    return run


def _written(block: Sequence[Step]) -> Iterator[Slot]:
    for step in walk(block):
        targets = [sink.target for sink in step.sinks] if isinstance(step, Kernel) else [getattr(step, "target", None)]
        yield from (target for target in targets if isinstance(target, Slot))


def _print_block(out: Printer, block: Sequence[Step]) -> None:
    for step in block:
        if isinstance(step, Kernel):
            out.names = {}
            out.compute(step.expressions())
            for sink in step.sinks:
                value = out.names[sink.value]
                if isinstance(sink.target, Buffer):
                    out.add(out.store(sink, value))
                    continue
                name = out.slot(sink.target)
                new = (
                    value
                    if _is_plain_scalar(sink)
                    else out.combined(str(sink.combiner), sink.target.dtype, name, value)
                )
                out.add(f"{name} = {new};")
        elif isinstance(step, Branch):
            out.add(f"if ({out.slot(step.condition)}) {{")
            _print_block(out, step.if_true)
            out.add("} else {")
            _print_block(out, step.if_false)
            out.add("}")
        else:
            assert isinstance(step, Copy) and isinstance(step.target, Slot) and isinstance(step.source, Slot)
            out.add(f"{out.slot(step.target)} = {out.slot(step.source)};")
