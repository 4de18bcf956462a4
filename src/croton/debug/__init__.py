"""The modes that help to find faults: NanGuardMode for a user's, and DebugMode for ours. Each loads when it is used."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from croton.compile.arguments import Arguments
    from croton.compile.build import Build
    from croton.compile.runner import Runner


def _debug_mode(build: Build, arguments: Arguments) -> Runner:
    from croton.debug.debug_mode import DebugRunner

    return DebugRunner(build, arguments)


def _nan_guard_mode(build: Build, arguments: Arguments) -> Runner:
    from croton.debug.nan_guard import NanGuardRunner

    return NanGuardRunner(build, arguments)


MODES = {"DebugMode": _debug_mode, "NanGuardMode": _nan_guard_mode}
