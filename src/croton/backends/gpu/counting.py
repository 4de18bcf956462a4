"""What calls have cost: counts, which are always kept, and times from the device's events, for a profile."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from croton.backends.gpu.device import Device

TO_DEVICE, TO_HOST = "to GPU", "to host"
_MOST_SPANS = 5000


class Transfer(NamedTuple):
    direction: str
    size: int
    reason: str


@dataclass
class Counts:
    """A launch is a kernel, a library call or a copy within the device."""

    launches: int = 0
    uploads: int = 0
    downloads: int = 0
    bytes_up: int = 0
    bytes_down: int = 0
    synchronisations: int = 0

    def note(self, transfer: Transfer | None) -> None:
        if transfer is None:
            self.launches += 1
        elif transfer.direction == TO_DEVICE:
            self.uploads += 1
            self.bytes_up += transfer.size
        else:
            self.downloads += 1
            self.bytes_down += transfer.size


@dataclass
class Tally:
    runs: int = 0
    launches: int = 0
    host_seconds: float = 0.0  # without the waits
    device_seconds: float = 0.0
    bytes: int = 0
    flops: int = 0
    shape: tuple[int, ...] = ()
    steps: int = 0  # of a recurrence


class Cause(NamedTuple):
    """An entry of the listing, or one kind of transfer that it makes. The end of `main` stands for the call itself."""

    entry: int
    direction: str = ""
    reason: str = ""


class Span(NamedTuple):
    cause: Cause | None  # None is a wait
    on_device: bool
    start: float
    seconds: float


@dataclass
class Timings:
    calls: int = 0
    synchronisations: int = 0
    seconds: float = 0.0
    tallies: dict[Cause, Tally] = field(default_factory=lambda: defaultdict(Tally))
    spans: list[Span] = field(default_factory=list)  # of the first calls


class Recorder:
    """Times one call. The events are read when it is over, so that it waits no more often than it would have."""

    def __init__(self, device: Device, timings: Timings) -> None:
        self.device, self.timings = device, timings
        self.waited = 0.0
        self._events: list[tuple[Cause, object]] = []
        self._spans: list[Span] = []
        self._mark = device.mark()
        self._start = time.perf_counter()

    def issue(
        self, entry: int, transfer: Transfer | None, action: Callable[..., object], arguments: Sequence[object]
    ) -> None:
        cause = Cause(entry) if transfer is None else Cause(entry, transfer.direction, transfer.reason)
        start, tally = time.perf_counter(), self.timings.tallies[cause]
        self._events.append((cause, self.device.timed(action, *arguments)))
        if transfer is None:
            tally.launches += 1
        else:
            tally.runs += 1
            tally.bytes += transfer.size
            self.waited += time.perf_counter() - start

    def wait(self) -> None:
        start = time.perf_counter()
        self.device.wait()
        self.timings.synchronisations += 1
        self.waited += self.on_host(None, start)

    def on_host(self, cause: Cause | None, start: float) -> float:
        """Note what the host has done since `start`, and give its length."""
        seconds = time.perf_counter() - start
        if len(self._spans) < _MOST_SPANS:
            self._spans.append(Span(cause, False, start - self._start, seconds))
        return seconds

    def finish(self) -> None:
        self.device.wait()
        timings, seconds = self.timings, time.perf_counter() - self._start
        for cause, events in self._events:
            start, length = self.device.interval(self._mark, events)
            timings.tallies[cause].device_seconds += length
            self._spans.append(Span(cause, True, max(start, 0.0), length))
        if len(timings.spans) < _MOST_SPANS:
            kept = sorted(self._spans, key=lambda span: span.start)[:_MOST_SPANS]
            timings.spans += [span._replace(start=timings.seconds + span.start) for span in kept]
        timings.calls += 1
        timings.seconds += seconds
