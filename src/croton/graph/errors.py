"""Errors that name the user's line."""

from __future__ import annotations

from collections.abc import Iterable

from croton.graph.faults import MISMATCH, OUT_OF_RANGE, Failure
from croton.graph.variables import Variable

_FOR_INDICES = (
    "An index must be at least -length and below length. Check its source, or guard it with ifelse "
    "(switch computes both of its sides)."
)


class NullTypeGradError(TypeError):
    """A gradient passes through an input for which an Op has none."""


class MissingInputError(Exception):
    """A result depends on a variable that was given no value."""


def label(variable: Variable) -> str:
    """A short name for a variable in a message."""
    # The front end wraps operands in views and casts that the user never wrote.
    while not variable.name and variable.op is not None and variable.op.is_wrapper:
        variable = variable.inputs[0]
    if variable.name or variable.known is not None:
        return f"'{variable}'" if variable.name else str(variable)
    return f"the result of {variable.op}" if variable.owner else f"an unnamed {variable.type}"


def explain(
    problem: str,
    variable: Variable,
    operand_shapes: Iterable[tuple[Variable, tuple[int, ...] | None]],
    cause: Failure | None = None,
) -> str:
    """The message for a failure while computing a user's variable."""
    shapes = {x: shape for x, shape in operand_shapes if x.ndim}
    operands = [f"{label(x)} with shape {shape}" if shape else label(x) for x, shape in shapes.items()]
    detail = f", applied to {' and '.join(operands[:6])}" if operands else ""
    place = f"This happened in {variable.op}{detail}, which was made at\n{variable.origin}"
    advice = None
    # Equal checks are made once and share one message, so the advice comes from the operation to blame.
    if cause and cause.site.fault == OUT_OF_RANGE:
        advice = _FOR_INDICES
    elif cause and cause.site.fault.message == MISMATCH.message and variable.op:
        advice = variable.op.shape_advice(cause.details)
    return "\n".join(filter(None, (problem, place, advice)))
