"""Where a model's log-density and gradient spend their time."""

from __future__ import annotations

import sys
import time
from collections import defaultdict
from dataclasses import replace
from html import escape
from typing import IO

import numpy as np
import pymc as pm

from croton.profiling import Profile, ProfileStats, analysis
from croton.profiling.words import duration, printable, share
from croton.pymc.density import Density, starting_points
from croton.pymc.foreign import one_call

_SHARED = "(bookkeeping)"
_TITLE = "By random variable, for each call (a fused step is split by estimated cost)"


class ModelProfile(ProfileStats):
    """A ProfileStats that also splits its time among a model's variables."""

    def profiles(self) -> list[Profile]:
        """A sampler compiles once and calls through a pointer, so the time outside the steps is left out."""
        return [
            replace(
                whole, seconds=analysis.step_seconds(whole), vm_seconds=None, overhead_seconds=None,
                compile_seconds=None, compile_phases={},
            )
            for whole in super().profiles()
        ]  # fmt: skip

    def by_variable(self) -> dict[str, float]:
        """Seconds for each call, largest first. Work that several variables need counts for the first of them."""
        total, seconds = self.total(), defaultdict[str, float](float)
        for step in analysis.work(total):
            weights = [(line, op.cost / len(op.lines)) for op in step.operations for line in op.lines]
            whole = sum(weight for _, weight in weights)
            for line, weight in weights if whole else ():
                seconds[line.label or _SHARED] += step.seconds * weight / whole
            if not whole:
                seconds[_SHARED] += step.seconds
        ranked = sorted(seconds.items(), key=lambda item: -item[1])
        return {name: spent / (total.calls or 1) for name, spent in ranked if spent > 0}

    def _rows(self) -> list[tuple[str, str, str]]:
        seconds = self.by_variable()
        return [(share(own, sum(seconds.values())), duration(own), printable(name)) for name, own in seconds.items()]

    def summary(
        self,
        file: IO[str] | None = None,
        n_ops_to_print: int = 20,
        n_apply_to_print: int = 20,
        format: str = "terminal",
    ) -> None:
        """Prints the usual report, then the time of each variable."""
        super().summary(file, n_ops_to_print, n_apply_to_print, format)
        rows = [f"{part:>8} {spent:>9}  {name}" for part, spent, name in self._rows()]
        print("", _TITLE, *rows, sep="\n", file=file or sys.stderr)

    def _repr_html_(self) -> str:
        rows = "".join("<tr>" + "".join(f"<td>{escape(cell)}</td>" for cell in row) + "</tr>" for row in self._rows())
        return f"<table><caption>{_TITLE}</caption>{rows}</table>{super()._repr_html_()}"


def profile(model: pm.Model | None = None, *, seconds: float = 0.5, summary: bool = True) -> ModelProfile:
    """Time the log-density and gradient that `sample` runs, at the model's initial point, and print the report."""
    model, stats = pm.modelcontext(model), ModelProfile(atexit_print=False)
    point = [np.asarray(x, "float64", order="C") for x in starting_points(model, None, jitter=True)(0)]
    density, name = Density(model, point), "log-density and gradient"
    logp = density.compiled(density.value_and_gradient(), name, stats)
    for length in (0, seconds):  # the first call allocates, and is not counted
        stats.reset()
        end, calls = time.perf_counter() + length, 0
        while not calls or time.perf_counter() < end:
            with one_call():
                logp(*point)
            calls += 1
    if summary:
        stats.summary()
    return stats
