"""Turning profiling on for a function."""

from __future__ import annotations

from typing import Any


def attach_profile(compiled: Any, profile: Any) -> Any:
    return None
