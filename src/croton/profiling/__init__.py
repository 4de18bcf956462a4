"""Where the time went, where it ran, and what to change."""

from importlib import import_module
from typing import TYPE_CHECKING

from croton.profiling.record import Profile, ProfileError
from croton.profiling.recording import record

if TYPE_CHECKING:
    from croton.profiling.loading import load
    from croton.profiling.merging import merge
    from croton.profiling.reports.terminal import write_report
    from croton.profiling.stats import ProfileStats

__all__ = ["Profile", "ProfileError", "ProfileStats", "load", "merge", "record", "write_report"]

_HOMES = {"ProfileStats": "stats", "load": "loading", "merge": "merging", "write_report": "reports.terminal"}


def __getattr__(name: str) -> object:
    """`import croton` does not wait for the readers, the analysis and the reports."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
