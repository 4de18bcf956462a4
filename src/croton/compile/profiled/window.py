"""One observer's view of a function. `f.profile` and any number of `record` blocks can watch it at once."""

from __future__ import annotations

import weakref
from dataclasses import replace
from typing import TYPE_CHECKING

from croton.compile.profiled.meter import Meter
from croton.profiling.merge import merge
from croton.profiling.record import Profile, Trial

if TYPE_CHECKING:
    from croton.compile.function import Function

_meters: weakref.WeakKeyDictionary[Function, tuple[Meter, weakref.WeakSet[Window]]] = weakref.WeakKeyDictionary()


class Window:
    """The calls between two moments. Whenever one window opens, closes or resets, all bank what the meter holds."""

    def __init__(self, function: Function, compiled_now: bool, keep_calls: bool) -> None:
        if function not in _meters:
            _meters[function] = Meter(function), weakref.WeakSet()
        self._meter, self._open = _meters[function]
        self._compiled_now, self._keep_calls = compiled_now, keep_calls
        self._banked: list[Profile] = []
        self._bank()
        self._open.add(self)
        self._meter.start()
        self._kept = self._meter.keep_calls() if keep_calls else []

    def _bank(self) -> None:
        if self._open and (reading := self._meter.read()).calls:
            for window in self._open:
                window._banked = [_joined([*window._banked, reading])]
        self._meter.reset()

    def reset(self) -> None:
        if self in self._open:
            self._bank()
        self._banked = []

    def close(self) -> None:
        self._bank()
        self._open.discard(self)
        if not self._open:
            self._meter.stop()

    def measured(self) -> Profile | None:
        meter = self._meter
        readings = [*self._banked, meter.read()] if self in self._open else self._banked
        readings = [reading for reading in readings if reading.calls]
        if not readings and not self._compiled_now:
            return None
        profile = _joined(readings) if readings else meter.blank()
        if not self._compiled_now:
            return replace(profile)
        phases = dict(meter.build.seconds)
        hit = meter.build.cache_hit if "cache" in phases else None
        return replace(profile, compile_seconds=sum(phases.values()), compile_phases=phases, cache_hit=hit)

    def examined(self) -> Profile | None:
        return self.measured()

    def trials(self) -> list[Trial]:
        return []


def _joined(readings: list[Profile]) -> Profile:
    if len(readings) == 1:
        return readings[0]
    fingerprints = [fingerprint for reading in readings for fingerprint in reading.argument_fingerprints]
    return replace(merge(readings, readings[0].name), argument_fingerprints=fingerprints[:64])
