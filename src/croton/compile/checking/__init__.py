"""The modes that help to find faults: NanGuardMode for a user's, and DebugMode for ours."""

from __future__ import annotations

from croton.compile.arguments import Arguments
from croton.compile.build import Build
from croton.compile.checking.debug import DebugRunner
from croton.compile.checking.nan_guard import NanGuardRunner


def checking_runner(build: Build, arguments: Arguments, device: str) -> DebugRunner | NanGuardRunner:
    return DebugRunner(build, arguments, device) if build.mode == "DebugMode" else NanGuardRunner(build, arguments)
