"""A device's timings as a Profile."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

import numpy as np

from croton.backends.base import Executable
from croton.backends.description import Amount, Description
from croton.backends.gpu.counting import TO_HOST, Cause, Tally, Timings
from croton.backends.gpu.executable import DeviceExecutable
from croton.backends.listing import Kind as Listed
from croton.compile.build import Build
from croton.profiling.measure.steps import Counts, StepTable
from croton.profiling.record import Event, Kind, Operation, Profile, Step, Where, walk


class DeviceProbe:
    def __init__(self, executable: Executable, build: Build) -> None:
        assert isinstance(executable, DeviceExecutable)
        self._executable, self._order = executable, build.order

    def set_counting(self, on: bool) -> None:
        self._executable.set_counting(on)

    def reset_counts(self) -> None:
        self._executable.timings = Timings()

    def _with_transfers(self) -> dict[Cause, Description]:
        """The listing, with each entry after the transfers that it made. The tallies hold the amounts, call by call."""
        transfers: dict[int, list[Cause]] = defaultdict(list)
        for cause in self._executable.timings.tallies:
            transfers[cause.entry] += [cause] * bool(cause.direction)
        listed: dict[Cause, Description] = {}
        numbers: dict[int | None, int | None] = {None: None}
        for entry, info in enumerate(descriptions := self._executable.descriptions):
            owner = descriptions[info.parent] if info.kind is Listed.ITERATE and info.parent is not None else info
            for cause in transfers[entry]:
                listed[cause] = Description(Listed.TRANSFER, owner.operations, numbers[info.parent], info.side)
            numbers[entry] = len(listed)
            nothing: Amount = [(0, ())]
            has_bytes, shape = nothing * bool(info.bytes_moved), [nothing] * (info.kind is Listed.RECURRENCE)
            listed[Cause(entry)] = replace(
                info, parent=numbers[info.parent], shape=shape, flops=[], bytes_moved=has_bytes
            )
        return listed

    def fill_profile(self, profile: Profile) -> None:
        timings, device = self._executable.timings, self._executable.device
        if not timings.calls:
            return
        listed = self._with_transfers()
        causes, tallies = list(listed), [timings.tallies.get(cause) or Tally() for cause in listed]
        seconds, runs = np.array(list(map(_seconds, causes, tallies))), np.array([x.runs for x in tallies], "int64")
        table = StepTable(list(listed.values()), self._order)
        profile.steps = table.steps(Counts(seconds, runs, 0 * runs), [])
        steps = {causes[step.id]: step for step in walk(profile.steps)}
        for cause, step in steps.items():
            _complete(step, cause, listed[cause].kind, tallies[step.id], profile)
        profile.calls = max(profile.calls or 0, timings.calls)
        profile.seconds = max(profile.seconds or 0, timings.seconds)
        profile.launches = sum(tally.launches for tally in tallies)
        profile.synchronisations, profile.nodes = timings.synchronisations, table.operation_count
        for source, on_device, start, length in timings.spans:
            shown, lane = steps.get(source) if source else None, f"GPU {device.name}" if on_device else "host"
            name = shown.name if shown else "wait for the device" if source is None else "bookkeeping"
            profile.timeline.append(Event(name, lane, start, length, shown.id if shown else None))
        profile.notes.append(
            f"Ran on {device.name} ({device.model}). Kernels and transfers are timed by its events. "
            "The host's time to start them is overhead, and the two overlap."
        )


def _seconds(cause: Cause, tally: Tally) -> float:
    return tally.device_seconds if tally.launches or cause.direction else max(tally.host_seconds, 0.0)


def _complete(step: Step, cause: Cause, kind: Listed, tally: Tally, profile: Profile) -> None:
    step.threads = None
    if kind is Listed.TRANSFER:
        step.where, step.direction, step.reason = Where.TRANSFER, cause.direction, cause.reason
        step.name, step.bytes = "download" if cause.direction == TO_HOST else "upload", tally.bytes
        if not any(operation.lines for operation in step.operations):
            step.operations = [Operation(step.name, lines=[profile.line] if profile.line else [])]
        return
    step.bytes, step.flops = tally.bytes or None, tally.flops or None
    if kind is Listed.RECURRENCE:
        step.bodies[0].runs = tally.steps
    elif tally.shape:
        step.shapes = [tally.shape[:2], tally.shape[1:]] if kind is Listed.GEMM else [tally.shape]
    if kind is Listed.PYTHON:
        step.reason = "it has no device kernel"
    elif tally.launches:
        step.where, step.kind = Where.GPU, Kind.KERNEL if kind is Listed.ROUTINE else step.kind
