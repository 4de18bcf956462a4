"""What is checked of a whole function as it is made: the limits, and the flag `warn_float64`."""

from __future__ import annotations

import warnings

from croton.compile.build import Build
from croton.config import config
from croton.graph.errors import label
from croton.graph.leaves import Size
from croton.graph.limits import MOST_AXES, MOST_NESTED_LOOPS, too_many_axes, too_many_loops
from croton.ops.loop import Loop


def check_limits(build: Build) -> None:
    """Those that were not checked as each variable was made. The scheduler finds how deeply branches nest."""
    for x in (*build.signature.inputs, *build.signature.results):
        if x.ndim > MOST_AXES:
            raise too_many_axes(x.ndim, x.origin)
    depths: dict[int, int] = {}  # by scope; a loop comes before those inside it
    for x in reversed(build.order):
        if type(x.op) is Loop:
            depths[x.op.scope] = 1 + max((depths.get(scope, 0) for scope in x.free), default=0)
            if depths[x.op.scope] > MOST_NESTED_LOOPS:
                raise too_many_loops(x.origin)


def report_float64(build: Build) -> None:
    """Warn of each line where float64 enters a function, or raise at the first.

    A value that is narrowed again on the line that made it does not count: `arange` and random numbers have those.
    """
    if config.warn_float64 == "ignore":
        return
    order = build.order
    wide = {x for x in order if x.dtype == "float64" and x.known is None}
    kept = wide.intersection(build.signature.results)
    for y in (y for y in reversed(order) if type(y.op) is not Size):
        kept.update(x for x in y.inputs if x in wide and (y in kept or x.owner is None or x.origin[:2] != y.origin[:2]))
    sources = {x.origin[:2]: x for x in reversed(order) if x in kept and kept.isdisjoint(x.inputs)}
    for (file, line), x in reversed(sources.items()):
        message = (
            f"The flag warn_float64 is set, and {'a result' if x.owner else label(x)} is float64 here:\n{x.origin}"
        )
        if config.warn_float64 == "raise":
            raise TypeError(message)
        warnings.warn_explicit(message, UserWarning, file, line)
