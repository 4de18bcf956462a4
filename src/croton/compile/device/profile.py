"""A device's timings as a Profile."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from croton.backends.cpu.assemble import Image
from croton.backends.description import StepInfo
from croton.backends.gpu.counting import TO_HOST, Row, Tally, Timings
from croton.backends.gpu.executable import DeviceExecutable
from croton.backends.gpu.routines import ROUTINES
from croton.compile.profiled.steps import Counts, StepTable
from croton.graph.variables import Variable
from croton.profiling.record import Event, Kind, Operation, Profile, Step, Where, walk
from croton.schedule import program as P
from croton.schedule.program import is_recurrence


class _Listing:
    """The program's steps in order, each after the transfers that it caused."""

    def __init__(self, executable: DeviceExecutable, timings: Timings) -> None:
        self.executable, program = executable, executable.program
        self.rows: list[Row] = []
        self.infos: list[StepInfo] = []
        self.transfers: dict[P.Step | None, list[Row]] = defaultdict(list)
        for row in timings.rows:
            self.transfers[row.step] += [row] * bool(row.direction)
        for block in (program.setup, *(routine.body for routine in program.routines), program.main):
            self._add_block(block, None, 0)
        for row in self.transfers[None]:
            self._add(row, StepInfo("transfer", []))
        self._add_block(program.commit, None, 0)

    def _add(self, row: Row, info: StepInfo) -> int:
        self.rows.append(row)
        self.infos.append(info)
        return len(self.infos) - 1

    def _add_block(self, block: Sequence[P.Step], parent: int | None, side: int) -> None:
        for step in block:
            for row in self.transfers[step]:
                self._add(row, StepInfo("transfer", step.operations, parent, side))
            # The tallies hold the amounts, worked out call by call.
            info = replace(self.executable.steps.describe(step)[0], parent=parent, side=side, shape=[], flops=[])
            info.name, info.bytes_moved = getattr(step, "name", None), [(0, ())] * bool(info.bytes_moved)
            if is_recurrence(step):
                inside = [operation for inner in P.walk(step.blocks()[0]) for operation in inner.operations]
                self._add(Row(step), replace(info, kind="recurrence", operations=info.operations + inside, shape=[[]]))
                continue
            number = self._add(Row(step), info)
            for inner_side, inner in enumerate(step.blocks()):
                self._add_block(inner, number, inner_side)


def _seconds(row: Row, tally: Tally) -> float:
    return tally.device_seconds if tally.launches or row.direction else max(tally.host_seconds, 0.0)


def fill_profile(profile: Profile, executable: DeviceExecutable, timings: Timings, order: Sequence[Variable]) -> None:
    if not timings.calls:
        return
    listing = _Listing(executable, timings)
    tallies = [timings.rows.get(row) or Tally() for row in listing.rows]
    seconds, runs = np.array(list(map(_seconds, listing.rows, tallies))), np.array([x.runs for x in tallies], "int64")
    table = StepTable(Image(steps=listing.infos), order)
    profile.steps = table.steps(Counts(seconds, runs, 0 * runs), [])
    steps = {listing.rows[step.id]: step for step in walk(profile.steps)}
    for row, step in steps.items():
        _complete(step, row, tallies[step.id], profile)
    profile.calls, profile.seconds = max(profile.calls or 0, timings.calls), max(profile.seconds or 0, timings.seconds)
    profile.launches = sum(tally.launches for tally in timings.rows.values())
    profile.synchronisations, profile.nodes = timings.synchronisations, table.operation_count
    lane = f"GPU {executable.device.name}"
    for cause, on_device, start, length in timings.spans:
        shown = steps.get(cause) if cause else None
        name = shown.name if shown else "wait for the device" if cause is None else "bookkeeping"
        profile.timeline.append(Event(name, lane if on_device else "host", start, length, shown.id if shown else None))
    profile.notes.append(
        f"Ran on {executable.device.name} ({executable.device.model}). Kernels and transfers are timed by its events. "
        "The host's time to start them is overhead, and the two overlap."
    )


def _complete(step: Step, row: Row, tally: Tally, profile: Profile) -> None:
    step.threads = None
    if row.direction:
        step.kind, step.where, step.direction, step.reason = Kind.TRANSFER, Where.TRANSFER, row.direction, row.reason
        step.name, step.bytes = "download" if row.direction == TO_HOST else "upload", tally.bytes
        if not any(operation.lines for operation in step.operations):
            step.operations = [Operation(step.name, lines=[profile.line] if profile.line else [])]
        return
    step.bytes, step.flops = tally.bytes or None, tally.flops or None
    if tally.shape:
        step.shapes = [tally.shape[:2], tally.shape[1:]] if isinstance(row.step, P.Gemm) else [tally.shape]
    for body, runs in zip(step.bodies, tally.block_runs):
        body.runs = runs
    op: Any = getattr(row.step, "op", None)
    if op is not None and op.routine not in ROUTINES:
        step.kind, step.where, step.reason = Kind.PYTHON, Where.PYTHON, "it has no device kernel"
    elif tally.launches:
        step.where = Where.GPU
        step.kind = Kind.KERNEL if op is not None else step.kind
