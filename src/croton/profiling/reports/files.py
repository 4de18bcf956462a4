"""The reports that are saved as files."""

from __future__ import annotations

from collections.abc import Sequence

from croton.profiling.record import Profile
from croton.profiling.reports.html import html_report
from croton.profiling.reports.trace import trace_report
from croton.profiling.serial import to_json

FORMATS = {"json": to_json, "html": html_report, "trace": trace_report}


def render(profiles: Sequence[Profile], format: str) -> str:
    """The text of a file in one of ``FORMATS``."""
    if format not in FORMATS:
        raise ValueError(f"format must be 'json', 'html' or 'trace', not {format!r}")
    return FORMATS[format](profiles)
