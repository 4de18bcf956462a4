"""The memory that a call holds. Buffers are kept from call to call, so all are held at once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from croton.backends.cpu import frame as F
from croton.compile.profiled.steps import StepTable
from croton.graph.types import Array
from croton.profiling.record import Buffer

if TYPE_CHECKING:
    from croton.compile.runners import NativeRunner


def held_buffers(runner: NativeRunner, table: StepTable, frames: Sequence[Array]) -> list[Buffer]:
    return []
