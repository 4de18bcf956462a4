"""A program's listing as actions on a call's frame, prepared once, and the loop that runs them."""

from __future__ import annotations

import functools
import math
import time
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from croton.backends.base import Binding, Host, Promise, Refusal
from croton.backends.description import Description, amount_value, describe
from croton.backends.gpu.counting import Cause, Recorder
from croton.backends.gpu.device import Device
from croton.backends.gpu.frame import Frame
from croton.backends.gpu.nests import Action, in_turn, prepare_nest
from croton.backends.gpu.printer import Source
from croton.backends.gpu.products import prepare_product
from croton.backends.gpu.routines import ROUTINES
from croton.backends.gpu.serial import ScalarKernel, prepare_recurrence, slots_on_device
from croton.backends.gpu.words import to_word
from croton.backends.listing import Entry, Kind, flatten
from croton.graph.types import Array
from croton.ir import program as P
from croton.ir.builder import Builder
from croton.ir.expr import Poly
from croton.ir.places import Buffer, Place, Placed, Slot
from croton.ir.traverse import is_recurrence

# An entry's work, which says whether to take its jump.
Work: TypeAlias = Callable[[Frame], bool | None]
_TIMED_ON_HOST = (Kind.KERNEL, Kind.GEMM, Kind.ROUTINE, Kind.PYTHON, Kind.FILL, Kind.RECURRENCE)


class Interpreter:
    def __init__(self, program: P.Program, device: Device, binding: Binding) -> None:
        shared = program.inputs[len(program.inputs) - len(binding.storages) :]
        self.program, self._host = program, binding.host
        self.source = Source(device, slots_on_device(program, [x.place for x in shared if isinstance(x.place, Slot)]))
        self.listing = flatten(program, is_recurrence, ROUTINES.__contains__)
        self._work = list(map(self._prepare_blaming, self.listing.entries))

    def run(self, frame: Frame, start: int) -> None:
        """From an entry to the end of its phase, where the frame is left."""
        entries, work, returns, at = self.listing.entries, self._work, list[int](), start
        while (entry := entries[at]).kind is not Kind.END:
            frame.at = at
            jumps = work[at](frame) if frame.recorder is None else self._recorded(frame, frame.recorder)
            if jumps and entry.kind is Kind.FORCE:
                returns.append(at + 1)
            at = returns.pop() if entry.kind is Kind.RETURN else entry.jump if jumps else at + 1
        frame.at = at

    @functools.cached_property
    def described(self) -> list[tuple[Description, list[Place]]]:
        """The words that an entry's amounts count are positions in its list of places."""

        def describe_with_places(entry: Entry) -> tuple[Description, list[Place]]:
            words: dict[Place, int] = {}
            return describe(entry, lambda place: words.setdefault(place, len(words))), list(words)

        return list(map(describe_with_places, self.listing.entries))

    def _recorded(self, frame: Frame, recorder: Recorder) -> bool | None:
        (description, places), cause = self.described[frame.at], Cause(frame.at)
        start, waited, tally = time.perf_counter(), recorder.waited, recorder.timings.tallies[cause]
        jumps = self._work[frame.at](frame)
        tally.runs += 1
        if description.kind in _TIMED_ON_HOST:
            tally.host_seconds += recorder.on_host(cause, start) - (recorder.waited - waited)
        words = [frame.cells[x].size if isinstance(x, Buffer) else frame.words.get(x, 0) for x in places]
        tally.bytes += amount_value(description.bytes_moved, words)
        tally.flops += amount_value(description.flops, words)
        tally.shape = tuple(amount_value(size, words) for size in description.shape)
        tally.steps += tally.shape[0] if description.kind is Kind.RECURRENCE else 0
        return jumps

    def _prepare_blaming(self, entry: Entry) -> Work:
        try:
            return self._prepare(entry.instruction, entry.kind)
        except Refusal as refusal:
            refusal.origins = [k for operation in entry.instruction.operations for k in operation.origins]
            raise

    def _prepare(self, x: P.Instruction, kind: Kind) -> Work:
        match x:
            case P.Kernel():
                return _kernel(self.source, x)
            case P.Reserve():
                return _reserve(x)
            case P.Fill():
                return _fill(self.source, x)
            case P.Assignment(Slot() as target, Slot() as source):
                return functools.partial(_copy_scalar, target, source)
            case P.Assignment(Buffer() as target, Buffer() as source):
                return functools.partial(_move if kind is Kind.MOVE else _copy_array, target, source)
            case P.Gemm():
                return prepare_product(self.source, x)
            case P.Call() if kind is Kind.ROUTINE:
                return ROUTINES[str(x.callee.routine)](self.source, x)
            case P.Call():
                return functools.partial(_call_python, x, self._host)
            case P.Branch() if kind is Kind.BRANCH:
                return lambda frame: (
                    not frame.word(x.condition, "the condition of an ifelse was computed on the device")
                )
            case P.Repeat() if kind is Kind.RECURRENCE:
                return prepare_recurrence(self.source, x)
            case P.Repeat():
                return functools.partial(_begin if kind is Kind.LOOP else _iterate, x)
            case P.Force() if kind is Kind.FORCE:
                return functools.partial(_force, x.done)
        return lambda frame: True


def _reserve(x: P.Reserve) -> Action:
    item = np.dtype(x.buffer.dtype).itemsize

    def run(frame: Frame) -> None:
        """Memory is taken only when the device first writes to it."""
        cell, size = frame.cells[x.buffer], item * math.prod(map(frame.word, x.factors))
        size = size if size >= 0 else 2**63 - 1  # a sum of sizes has overflowed
        if x.keep and (cell.region or cell.host is not None):
            region = frame.region_to_write(cell)
            if region.size < size:
                cell.region = frame.duplicate(region, cell.size, 2 * size)
        elif cell.region and cell.region.size < size:
            cell.region = None
        cell.size, cell.host = size, None

    return run


def _fill(source: Source, x: P.Fill) -> Action:
    count, item, builder = Slot(-1, "int64"), np.dtype(x.buffer.dtype).itemsize, Builder()
    sink = P.Sink(x.buffer, builder.affine(builder.index(0)), builder.read(x.value))
    fill = prepare_nest(source, P.Kernel.of([P.Extent(0, Poly.of(builder.read(count)))], [sink]))

    def run(frame: Frame) -> None:
        frame.words[count] = frame.cells[x.buffer].size // item
        fill(frame)

    return run


def _copy_scalar(target: Slot, source: Slot, frame: Frame) -> None:
    if source in frame.positions:
        frame.set_position(target, frame.positions[source])
    else:
        frame.set_word(target, frame.words[source])


def _copy_array(target: Buffer, source: Buffer, frame: Frame) -> None:
    new, old = frame.cells[target], frame.cells[source]
    if old.region is None and (old.bring is None or new.is_output):
        new.region = None
    else:
        new.host = None
        frame.copy(frame.region(new), frame.region(old), new.size)
    new.host, new.reason = old.host, old.reason  # nothing writes to an array on the host


def _move(target: Buffer, source: Buffer, frame: Frame) -> None:
    new, old = frame.cells[target], frame.cells[source]
    if new is not old:
        new.size, new.host, new.region, new.reason = old.size, old.host, old.region, old.reason
        old.host = old.region = None


def _kernel(source: Source, kernel: P.Kernel) -> Action:
    if not kernel.loops:
        return ScalarKernel(source, kernel).run
    # These must be made even if the loops are empty.
    outside = [check for check in kernel.checks if not check.loops]
    first = [ScalarKernel(source, P.Kernel.of([], [], outside)).run] if outside else []
    return in_turn([*first, prepare_nest(source, kernel)])


def _call_python(call: P.Call, host: Host, frame: Frame) -> None:
    cells = [frame.cells[x.place] for x in call.arguments if isinstance(x.place, Buffer)]
    scalars = [slot for x in call.arguments for slot in (x.place, *x.shape)]
    # An Op must not see, or print, what was computed after a failure.
    if frame.unchecked or any(cell.host is None for cell in cells) or any(x in frame.positions for x in scalars):
        frame.fetch(cells, f"{call.callee} has no device kernel, and runs on the CPU")
    arguments = [np.array(frame.host_array(x)) for x in call.arguments]
    promises = [
        Promise(x.type, [None if size in call.open_sizes else frame.word(size) for size in x.shape])
        for x in call.results
    ]
    for x, result in zip(call.results, host.call_python(call.callee, call.origins, arguments, promises)):
        _deliver(frame, x, result, f"{call.callee} ran on the CPU, and its result is used on the device")


def _deliver(frame: Frame, x: Placed, result: Array, reason: str) -> None:
    for slot, length in zip(x.shape, result.shape):
        frame.set_word(slot, length)
    if isinstance(x.place, Slot):
        frame.set_word(x.place, to_word(result, x.place.dtype))
    else:
        cell = frame.cells[x.place]
        # A copy, since the Op may keep what it returns, and change it later.
        cell.size, cell.host, cell.region, cell.reason = result.nbytes, np.array(result, order="C"), None, reason


def _begin(loop: P.Repeat, frame: Frame) -> bool:
    frame.set_word(loop.steps_run, 0)
    return not _start_step(loop, frame)


def _iterate(loop: P.Repeat, frame: Frame) -> bool:
    stops = loop.stop and frame.word(loop.stop, "the stop test of a scan was computed on the device")
    return not stops and _start_step(loop, frame)


def _start_step(loop: P.Repeat, frame: Frame) -> bool:
    trips, done = frame.word(loop.trips, "the length of a scan was computed on the device"), frame.words[loop.steps_run]
    if done < trips:
        frame.set_word(loop.counter, trips - 1 - done if loop.reverse else done)
        frame.set_word(loop.steps_run, done + 1)
    return done < trips


def _force(done: Slot, frame: Frame) -> bool:
    has_run = frame.words[done]
    frame.set_word(done, 1)
    return not has_run
