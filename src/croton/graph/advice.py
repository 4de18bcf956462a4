"""What to do about a call that failed on a shape or an index.

Equal checks are made once and share one message, so the advice is chosen afterwards, by the operation to blame.
"""

from __future__ import annotations

import re
from typing import Any

_FOR_SHAPES = {
    "Dot": "The first factor needs as many columns as the second has rows. Check their order, or transpose one.",
    "Reshape": "The new shape must hold as many elements as the old. Write -1 for a length that follows from the rest.",
    "Concatenate": "The parts must have equal lengths along every axis but the one that joins them.",
    "Loop": (
        "In a scan, each output and each updated variable must keep one shape from step to step. "
        "Give it the final shape from the start, and fill it with set_subtensor."
    ),
}
_TO_ALIGN = "Operands are aligned at their last axes. Check the shapes, or insert an axis, as in x[:, None]."
_TO_STRETCH = (
    "An axis of length 1 stretches only if its type says so. Mark it with tensor.addbroadcast(x, axis), "
    "or use tensor.row(), tensor.col() or shared(value, broadcastable=...)."
)
_FOR_INDICES = (
    "An index must be at least -length and below length. Check its source, or guard it with ifelse "
    "(switch computes both of its sides)."
)


def advice_for(problem: str, op: Any) -> str | None:
    if re.match(r"Index -?\d+ is out of range", problem):
        return _FOR_INDICES
    if not problem.startswith("Shapes do not match"):
        return None
    kind = type(op).__name__
    if kind in ("Map", "Broadcast", "SliceUpdate", "Scatter"):
        return _TO_STRETCH if "1" in re.findall(r"\d+", problem) else _TO_ALIGN
    return _FOR_SHAPES.get(kind)
