"""Scalar work. The host does what it has the operands for, and one thread of the device does the rest."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Sequence

from croton.backends.gpu.frame import Frame
from croton.backends.gpu.nests import Action
from croton.backends.gpu.printer import Launcher, Printer, Source
from croton.backends.gpu.words import to_word
from croton.graph.faults import Failure
from croton.ir.evaluate import Evaluator
from croton.ir.expr import (
    Expr,
    Load,
    Read,
    reachable,
    with_bodies,
)
from croton.ir.places import Buffer, Place, Slot
from croton.ir.program import (
    Assignment,
    Block,
    Branch,
    Call,
    Kernel,
    Program,
    Repeat,
    Sink,
)
from croton.ir.traverse import Descent, descend, is_recurrence, walk

_ONE_THREAD = "if (THREAD > 0 || pack[0]) return;"


def slots_on_device(program: Program, given: Sequence[Slot]) -> set[Slot]:
    """The slots whose value may be on the device, if those `given` may. All others are always on the host."""
    users: dict[Place | Expr, list[Place | Expr]] = defaultdict(list)
    pending: list[Place | Expr] = list(given)
    for x in walk(*program.blocks()):
        if isinstance(x, Kernel) and not x.loops:
            for expr in x.body:
                pending += [expr] * _loads(expr)
                for operand in [expr.slot] if type(expr) is Read else expr.args:
                    users[operand].append(expr)
            for sink in x.sinks:
                (users[sink.value] if _is_plain_scalar(sink) else pending).append(sink.target)
        elif isinstance(x, Kernel):
            pending += x.writes()
        elif isinstance(x, Assignment):
            users[x.source].append(x.target)
        elif isinstance(x, Call):
            pending += [result.place for result in x.results]
        elif isinstance(x, Repeat) and is_recurrence(x):
            pending += x.scalar_results
    reached = set()
    while pending:
        if (item := pending.pop()) not in reached:
            reached.add(item)
            pending += users[item]
    return {item for item in reached if isinstance(item, Slot)}


def _loads(expr: Expr) -> bool:
    return any(type(x) is Load for x in with_bodies([expr]))


def _varying(expressions: Sequence[Expr], on_device: Container[Slot]) -> set[Expr]:
    """The expressions that the host may be unable to compute."""
    found: set[Expr] = set()
    for expr in expressions:
        if _loads(expr) or (type(expr) is Read and expr.slot in on_device) or not found.isdisjoint(expr.args):
            found.add(expr)
    return found


def _is_plain_scalar(sink: Sink) -> bool:
    return isinstance(sink.target, Slot) and not sink.accumulates


class ScalarKernel:
    """A kernel with no loops."""

    def __init__(self, source: Source, kernel: Kernel) -> None:
        self.expressions = kernel.body
        varying = _varying(self.expressions, source.on_device)
        self.scalars = [(x.target, x.value) for x in kernel.sinks if isinstance(x.target, Slot) and not x.accumulates]
        self.always_launched = len(self.scalars) < len(kernel.sinks)
        sinks = [sink for sink in kernel.sinks if sink.value in varying or not _is_plain_scalar(sink)]
        roots = [*(e for e in kernel.checks if e in varying), *(e for s in sinks for e in (s.offset, s.value))]
        self.launcher: Launcher | None = None
        if roots:
            out = Printer(source)
            out.add(_ONE_THREAD)
            out.compute(reachable(roots))
            out.add(*[out.store(sink, out.values[sink.value]) for sink in sinks])
            self.launcher = out.finish("scalars")
        self.reads = [expr.slot for expr in self.expressions if type(expr) is Read]
        self.has_loads = bool(kernel.loads)
        # Sizes seldom change between calls, so the last operands and their results are kept.
        self._last: tuple[list[int | None] | None, list[tuple[Slot, int]], bool] = (None, [], False)

    def run(self, frame: Frame) -> None:
        operands = None if self.has_loads else [frame.words.get(slot) for slot in self.reads]
        last, results, is_done = self._last
        if operands is None or operands != last:
            values = (evaluator := Evaluator(frame)).values
            try:
                evaluator.compute_available(self.expressions)
            except Failure:
                frame.fetch([], "an earlier failure on the device is reported first")
                raise
            results = [(slot, to_word(values[expr], slot.dtype)) for slot, expr in self.scalars if expr in values]
            is_done = all(expr in values for expr in self.expressions) and not self.always_launched
            self._last = operands, results, is_done
        if not is_done and self.launcher:
            frame.launch(self.launcher, 1)
        for slot, word in results:
            frame.set_word(slot, word)


def prepare_recurrence(source: Source, loop: Repeat) -> Action:
    """A whole loop as one kernel, with its carries in registers."""
    out, carries = Printer(source), loop.scalar_results
    trips, steps_run = out.slot(loop.trips), out.slot(loop.steps_run, given=False)
    names = [out.slot(slot) for slot in carries]
    for place in (place for x in walk([loop]) for place in x.writes()):
        if isinstance(place, Slot):
            out.slot(place, given=False)
    out.add(_ONE_THREAD, f"while ({steps_run} < {trips}) {{")
    out.add(f"{out.slot(loop.counter)} = {f'{trips} - 1 - ' * loop.reverse}{steps_run}++;")
    descend(_print_block(out, loop.body))
    out.add(*[f"if ({out.slot(stop)}) break;" for stop in [loop.stop] if stop], "}")
    out.add(*[out.publish(slot, name) for slot, name in zip(carries, names)])
    launcher = out.finish("recurrence")

    def run(frame: Frame) -> None:
        frame.launch(launcher, 1)
        if loop.stop is None and loop.trips in frame.words:
            frame.set_word(loop.steps_run, max(frame.words[loop.trips], 0))

    return run


def _print_block(out: Printer, block: Block) -> Descent:
    for x in block:
        if isinstance(x, Kernel):
            out.values = {}
            out.compute(x.body)
            for sink in x.sinks:
                value = out.values[sink.value]
                if isinstance(sink.target, Buffer):
                    out.add(out.store(sink, value))
                else:
                    name = out.slot(sink.target)
                    out.add(f"{name} = {out.combined(sink, name, value) if sink.accumulates else value};")
        elif isinstance(x, Branch):
            out.add(f"if ({out.slot(x.condition)}) {{")
            yield _print_block(out, x.if_true)
            out.add("} else {")
            yield _print_block(out, x.if_false)
            out.add("}")
        else:
            assert isinstance(x, Assignment) and isinstance(x.target, Slot) and isinstance(x.source, Slot)
            out.add(f"{out.slot(x.target)} = {out.slot(x.source)};")
