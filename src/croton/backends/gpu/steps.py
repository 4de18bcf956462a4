"""Each step of a program, prepared once as an action on a call's frame."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from croton.backends.description import StepInfo, amount_value, describe
from croton.backends.gpu.counting import Row
from croton.backends.gpu.frame import Cell, Frame
from croton.backends.gpu.nests import Action, affine, in_turn, index_of, make, prepare_nest, read
from croton.backends.gpu.printer import NeedsFloat64, Source
from croton.backends.gpu.products import prepare_product
from croton.backends.gpu.routines import ROUTINES
from croton.backends.gpu.serial import ScalarKernel, prepare_recurrence
from croton.backends.gpu.words import to_word
from croton.graph.types import Array
from croton.schedule import program as P
from croton.schedule.kernels import identity_of
from croton.schedule.program import Buffer, Slot, Step, is_recurrence

# Runs the Op of a Call on the CPU.
HostCall: TypeAlias = Callable[[P.Call, Sequence[Array]], Sequence[Array]]


class Steps:
    def __init__(self, source: Source, call_on_host: HostCall) -> None:
        self._source, self._call_on_host = source, call_on_host
        self._routines: dict[P.Routine, Action] = {}
        self._described: dict[Step, tuple[StepInfo, list[P.Place]]] = {}

    def prepare_routines(self, routines: Sequence[P.Routine]) -> None:
        self._routines.update({routine: self.block(routine.body) for routine in routines})

    def block(self, steps: Sequence[Step]) -> Action:
        actions = [(step, self._prepare(step, simpler)) for step, simpler in _without_needless_fills(steps)]

        def run(frame: Frame) -> None:
            for step, action in actions:
                frame.step = step
                if frame.recorder is None:
                    action(frame)
                else:
                    self._run_recorded(frame, step, action)

        return run

    def _prepare(self, original: Step, step: Any) -> Action:
        try:
            action: Action = getattr(self, "_" + type(step).__name__.lower())(step)
        except NeedsFloat64 as error:
            error.origins = error.origins or tuple(k for each in original.operations for k in each.origins)
            raise
        return action

    def describe(self, step: Step) -> tuple[StepInfo, list[P.Place]]:
        """The amounts in the description count positions in the list."""
        if step not in self._described:
            places: list[P.Place] = []

            def position(place: P.Place) -> int:
                places.append(place)
                return len(places) - 1

            self._described[step] = describe(step, position, position), places
        return self._described[step]

    def _run_recorded(self, frame: Frame, step: Step, action: Action) -> None:
        recorder = frame.recorder
        assert recorder is not None
        start, waited, tally = time.perf_counter(), recorder.waited, recorder.timings.rows[Row(step)]
        action(frame)
        tally.runs += 1
        if isinstance(step, P.Kernel | P.Gemm | P.Call | P.Fill) or is_recurrence(step):
            tally.host_seconds += recorder.on_host(Row(step), start) - (recorder.waited - waited)
        info, places = self.describe(step)
        sizes = [frame.cells[x].size if isinstance(x, Buffer) else frame.words.get(x, 0) for x in places]
        tally.bytes += amount_value(info.bytes_moved, sizes)
        tally.flops += amount_value(info.flops, sizes)
        tally.shape = tuple(amount_value(size, sizes) for size in info.shape)

    def _reserve(self, step: P.Reserve) -> Action:
        item = np.dtype(step.buffer.dtype).itemsize

        def run(frame: Frame) -> None:
            """Memory is taken only when the device first writes to it."""
            cell, size = frame.cells[step.buffer], item * math.prod(map(frame.word, step.factors))
            size = size if size >= 0 else 2**63 - 1  # a sum of sizes has overflowed
            if step.keep and (cell.region or cell.host is not None):
                region = frame.region_to_write(cell)
                if region.size < size:
                    cell.region = frame.duplicate(region, cell.size, 2 * size)
            elif cell.region and cell.region.size < size:
                cell.region = None
            cell.size, cell.host = size, None

        return run

    def _fill(self, step: P.Fill) -> Action:
        count, item = Slot(-1, "int64"), np.dtype(step.buffer.dtype).itemsize
        loop, value = P.Extent(0, read(count)), make("read", step.value.dtype, (), step.value)
        fill = prepare_nest(
            self._source, P.Kernel([loop], [P.Sink(step.buffer, affine(index_of(loop)), value)], [], [])
        )

        def run(frame: Frame) -> None:
            frame.words[count] = frame.cells[step.buffer].size // item
            fill(frame)

        return run

    def _copy(self, step: P.Copy) -> Action:
        target: Any = step.target
        source: Any = step.source

        def copy_scalar(frame: Frame) -> None:
            if source in frame.positions:
                frame.set_position(target, frame.positions[source])
            else:
                frame.set_word(target, frame.words[source])

        def copy_array(frame: Frame) -> None:
            new, old = frame.cells[target], frame.cells[source]
            if old.region is None and (old.bring is None or new.is_output):
                new.region = None
            else:
                new.host = None
                frame.copy(frame.region(new), frame.region(old), new.size)
            new.host, new.reason = old.host, old.reason  # nothing writes to an array on the host

        return copy_scalar if isinstance(target, Slot) else copy_array

    def _move(self, step: P.Move) -> Action:
        def run(frame: Frame) -> None:
            new, old = frame.cells[step.target], frame.cells[step.source]
            if new is not old:
                new.size, new.host, new.region, new.reason = old.size, old.host, old.region, old.reason
                old.host = old.region = None

        return run

    def _kernel(self, step: P.Kernel) -> Action:
        if not step.loops:
            return ScalarKernel(self._source, step).run
        # These must be made even if the loops are empty.
        outside = [check for check in step.checks if not check.loops]
        first = [ScalarKernel(self._source, P.Kernel([], [], outside, [])).run] if outside else []
        return in_turn([*first, prepare_nest(self._source, step)])

    def _gemm(self, step: P.Gemm) -> Action:
        return prepare_product(self._source, step)

    def _call(self, step: P.Call) -> Action:
        if step.op.routine in ROUTINES:
            return ROUTINES[step.op.routine](self._source, step)
        reason, arguments = f"{step.op} has no device kernel, and runs on the CPU", step.arguments

        def run(frame: Frame) -> None:
            cells = [frame.cells[x.place] for x in arguments if isinstance(x.place, Buffer)]
            scalars = [slot for x in arguments for slot in (x.place, *x.shape)]
            # An Op must not see, or print, what was computed after a failure.
            if frame.unchecked or any(c.host is None for c in cells) or any(x in frame.positions for x in scalars):
                frame.fetch(cells, reason)
            results = self._call_on_host(step, [np.array(frame.host_array(x)) for x in arguments])
            for tensor, result in zip(step.results, results, strict=True):
                _deliver(frame, step, tensor, result)

        return run

    def _branch(self, step: P.Branch) -> Action:
        sides = self.block(step.if_true), self.block(step.if_false)

        def run(frame: Frame) -> None:
            side = 0 if frame.word(step.condition, "the condition of an ifelse was computed on the device") else 1
            if frame.recorder is not None:
                frame.recorder.timings.rows[Row(step)].block_runs[side] += 1
            sides[side](frame)

        return run

    def _repeat(self, step: P.Repeat) -> Action:
        if is_recurrence(step):
            return prepare_recurrence(self._source, step)
        body = self.block(step.body)

        def run(frame: Frame) -> None:
            trips = frame.word(step.trips, "the length of a scan was computed on the device")
            frame.set_word(step.steps_run, 0)
            for done in range(trips):
                frame.set_word(step.counter, trips - 1 - done if step.reverse else done)
                frame.set_word(step.steps_run, done + 1)
                body(frame)
                frame.step = step
                if step.stop and frame.word(step.stop, "the stop test of a scan was computed on the device"):
                    break
            if frame.recorder is not None:
                frame.recorder.timings.rows[Row(step)].block_runs[0] += frame.words[step.steps_run]

        return run

    def _ensure(self, step: P.Ensure) -> Action:
        routine, routines = step.routine, self._routines

        def run(frame: Frame) -> None:
            if not frame.words[routine.done]:
                frame.set_word(routine.done, 1)
                routines[routine](frame)

        return run


def _deliver(frame: Frame, step: P.Call, tensor: P.Tensor, result: Array) -> None:
    for slot, length in zip(tensor.shape, result.shape, strict=True):
        if slot in step.open_sizes:
            frame.set_word(slot, length)
    if (expected := frame.shape(tensor)) != result.shape:
        raise ValueError(f"An Op's result has the shape {result.shape}, where it had promised {expected}.")
    if isinstance(tensor.place, Slot):
        frame.set_word(tensor.place, to_word(result, tensor.place.dtype))
    else:
        cell: Cell = frame.cells[tensor.place]
        # A copy, since the Op may keep what it returns, and change it later.
        cell.size, cell.host, cell.region = result.nbytes, np.array(result, order="C"), None
        cell.reason = f"{step.op} ran on the CPU, and its result is used on the device"


def _without_needless_fills(steps: Sequence[Step]) -> Iterator[tuple[Step, Step]]:
    """Each step with the form to run. Here every reduction is stored whole, so its target needs no starting value."""
    fills: dict[P.Place, P.Fill] = {}
    for step in steps:
        if isinstance(step, P.Fill) and step.buffer not in fills:
            fills[step.buffer] = step
            continue
        simpler = step
        if isinstance(step, P.Kernel):
            whole = [sink for sink in step.sinks if sink.target in fills and _starts(fills[sink.target], sink, step)]
            simpler = replace(step, sinks=[replace(s, complete=True) if s in whole else s for s in step.sinks])
            for sink in whole:
                del fills[sink.target]
        yield from ((fill, fill) for fill in fills.values())
        fills = {}
        yield step, simpler
    yield from ((fill, fill) for fill in fills.values())


def _starts(fill: P.Fill, sink: P.Sink, kernel: P.Kernel) -> bool:
    """Whether the scheduler made this fill to start this reduction."""
    is_reduction = not sink.may_repeat and any(loop.index not in sink.offset.loops for loop in kernel.loops)
    is_alone = sum(other.target is sink.target for other in kernel.sinks) == 1
    if not (sink.combiner and is_reduction and is_alone and fill.operations == kernel.operations[-1:]):
        return False
    return bool(fill.value.value == identity_of(sink.combiner, sink.value.dtype))
