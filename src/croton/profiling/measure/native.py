"""Reading the counters of a function that runs on the CPU.

Note [Counting some calls]
The driver reads the cycle counter after every record. A loop of tiny steps would be slowed by that, so once counting is
seen to cost more than a fiftieth of a long call, only one call in so many is counted. The others are still timed whole,
and their time is divided as it was in the counted ones.
"""

from __future__ import annotations

import math
import statistics

import numpy as np

from croton.backends.cpu.executable import CpuExecutable
from croton.backends.cpu.runtime.layout import Descriptor
from croton.compile.build import Build
from croton.graph.types import Array
from croton.profiling.measure.clock import clock
from croton.profiling.measure.memory import held_buffers
from croton.profiling.measure.steps import Counts, StepTable
from croton.profiling.record import Event, Profile, Timing, walk
from croton.profiling.words import counted

_TICKS, _RUNS, _JOBS = range(3)
_AFFORDABLE = 0.02
_SHORTEST_WORTH_SPARING = 50e-6
_LEAST_GAP = 8
_MOST_BUFFERS = 20
_CALLS_WITH_STEPS_ON_TIMELINE = 3


class NativeProbe:
    def __init__(self, executable: CpuExecutable, build: Build) -> None:
        self._executable, self._build = executable, build
        self._table: StepTable | None = None
        self._on = False
        self.reset_counts()

    @property
    def table(self) -> StepTable:
        if self._table is None:
            self._table = StepTable(self._executable.descriptions, self._build.order)
        return self._table

    def set_counting(self, on: bool) -> None:
        clock()  # calibrated now, and not in the middle of the calls
        self._on = on
        self._executable.set_counting(on)

    def reset_counts(self) -> None:
        self._executable.counters[:] = 0
        self._executable.descriptor[[Descriptor.CALLS, Descriptor.TICKS]] = 0
        self._executable.set_counting(self._on)
        self._frames: list[tuple[int, Array]] = []  # of sampled calls, each with its call's number
        self._traced: list[tuple[float, Array]] = []  # the start and the counts of the first calls
        self._gap = 0  # between counted calls; 0 while all are
        self._before_sparing = self.counters()
        self._typical_calls, self._typical_seconds = 0, 0.0  # of the counted calls since then, which stand for the rest
        self._shortest = math.inf
        self._overheads: list[float] = []  # of sampled calls

    def counters(self) -> Array:
        return self._executable.counters.copy()

    def count_next_call(self) -> None:
        if self._gap:
            self._executable.set_counting(self._on)

    def note_sample(self, before: Array, number: int, start: float, end: float) -> None:
        """`before` has the counters as the call found them."""
        counts = self._executable.counters - before
        ticks, runs, _ = counts.sum(axis=0).tolist()
        self._frames.append((number, self._executable.last_frame()))
        self._overheads.append(max(end - start - ticks * clock().tick_seconds, 0.0))
        if number <= _CALLS_WITH_STEPS_ON_TIMELINE:
            self._traced.append((start, counts))
        counting, self._shortest = runs * clock().record_seconds, min(self._shortest, end - start)
        share = counting / max(end - start - counting, 0.1 * (end - start))
        if not self._gap and number > 1 and self._shortest >= _SHORTEST_WORTH_SPARING and share > _AFFORDABLE:
            self._gap, self._before_sparing = math.ceil(2 * share / _AFFORDABLE) + _LEAST_GAP, before

    def calls_to_spare(self, seconds: float) -> int:
        """After a counted call that took `seconds`: how many calls to leave uncounted, if any."""
        if self._gap:
            self._executable.set_counting(False)
            self._typical_calls += 1
            self._typical_seconds += seconds
        return self._gap

    def _seconds(self, counters: Array) -> Array:
        """The time of each record, without that of counting it."""
        seconds: Array = counters[:, _TICKS] * clock().tick_seconds - counters[:, _RUNS] * clock().record_seconds
        return np.maximum(seconds, 0.0)

    def fill_profile(self, profile: Profile) -> None:
        """`profile` has the calls that the meter timed. The counters also have those that failed, or went round it."""
        counters, (tick, _) = self._executable.counters.copy(), clock()
        calls, ticks = self._executable.descriptor[[Descriptor.CALLS, Descriptor.TICKS]].tolist()
        uncounted = max((profile.calls or 0) - calls, 0) if self._typical_calls else 0
        profile.calls = max(profile.calls or 0, calls)
        if not profile.calls:
            return
        seconds, runs = self._seconds(counters), counters[:, _RUNS]
        counting = int(counters[:, _TICKS].sum()) * tick - float(seconds.sum())
        profile.seconds = max(profile.seconds or 0.0, ticks * tick) - counting
        profile.vm_seconds = ticks * tick - counting
        if uncounted:
            since = counters - self._before_sparing
            outside = (self._typical_seconds - int(since[:, _TICKS].sum()) * tick) / self._typical_calls
            in_steps = max(profile.seconds - profile.calls * outside, 0.5 * profile.seconds)
            runs = runs + np.rint(since[:, _RUNS] * (uncounted / self._typical_calls)).astype("int64")
            typical = self._seconds(since) + 1e-15 * since[:, _RUNS]
            seconds = seconds + typical * (max(in_steps - seconds.sum(), 0.0) / typical.sum())
            profile.vm_seconds = float(seconds.sum())
            profile.notes.append(
                f"Timing every step would slow this function, so steps were timed in {calls:,} of its "
                f"{counted(profile.calls, 'call')}, and their times and counts are scaled to the whole."
            )
        frames = self._weighted_frames(profile.calls)
        profile.steps = self.table.steps(Counts(seconds, runs, counters[:, _JOBS]), frames)
        for step in walk(profile.steps) if uncounted else ():
            step.timing = Timing.SAMPLED
        if self.table.sizes_differ([frame for _, frame in frames]):
            profile.notes.append("Sizes changed between calls, so bytes and FLOPs are estimated from a sample of them.")
        profile.timer_seconds = max(tick, clock().record_seconds)
        profile.median_overhead_seconds = statistics.median(self._overheads) if self._overheads else None
        profile.nodes = self.table.operation_count
        largest = max((frame for _, frame in frames), key=self.table.largest_array)
        buffers = held_buffers(self._executable.image, self._build, largest, runs.tolist())
        profile.peak_bytes, profile.buffers = sum(buffer.bytes for buffer in buffers), buffers[:_MOST_BUFFERS]
        profile.timeline = [event for start, counts in self._traced for event in self._events(start, counts)]

    def _weighted_frames(self, calls: int) -> list[tuple[float, Array]]:
        """Each sampled frame stands for the calls since the one before, and the last frame for the rest."""
        frames = [*self._frames, (calls, self._executable.last_frame())]
        numbers = [0, *(number for number, _ in frames)]
        return [((number - last) / calls, frame) for last, (number, frame) in zip(numbers, frames) if number > last]

    def _events(self, start: float, counts: Array) -> list[Event]:
        from croton.profiling.reports.trace import in_turn

        steps = self.table.steps(Counts(self._seconds(counts), counts[:, _RUNS], counts[:, _JOBS]), [])
        return list(in_turn(steps, "host", start, math.inf, 1.0))
