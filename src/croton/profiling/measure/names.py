"""Names for steps, in the words of the user's program."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from croton.backends.description import Description
from croton.backends.listing import Kind
from croton.graph.purposes import Purpose
from croton.graph.variables import Variable
from croton.ir.program import Operation
from croton.ops.reductions import Dot
from croton.profiling.record import SOLVERS

_STEPS = {Kind.FILL: "fill an array", Kind.COPY: "copy an array", Kind.BRANCH: "ifelse", Kind.GEMM: "matrix product"}
_IN_DOT = "mul (of dot)"
_ALONE = {_IN_DOT: "outer product", "store step": "save a step's result", "copy": _STEPS[Kind.COPY]}
_COSTLY = 4
_MOST_NAMED = 3


def as_written(operation: Operation, order: Sequence[Variable]) -> Operation:
    """A product with a vector is compiled as a multiplication and a sum, but is still called `dot`."""
    is_part = operation.purpose in (Purpose.MULTIPLY, Purpose.SUM)
    if not is_part or not any(type(order[position].op) is Dot for position in operation.origins):
        return operation
    if operation.purpose is Purpose.SUM:
        return operation._replace(name="dot")
    return operation._replace(name=_IN_DOT, purpose=Purpose.MOVE)


def step_name(info: Description, order: Sequence[Variable]) -> str:
    operations = [as_written(operation, order) for operation in info.operations]
    if info.kind in (Kind.LOOP, Kind.RECURRENCE):
        name = ("scalar " if info.is_scalar else "") + (f"scan {info.name}" if info.name else "scan")
        name = info.name if info.name in SOLVERS else name
        backward = [order[position].origin.backward for position in operations[0].origins]
        return f"gradient of {name}" if backward and all(backward) else name
    if info.kind is Kind.KERNEL:
        return _kernel_name(operations)
    return _STEPS.get(info.kind) or (operations[0].name if operations else info.kind.value)


def _kernel_name(operations: Sequence[Operation]) -> str:
    """`exp x2, sum and 9 more`: the costliest operations, and those that shape the result."""
    named = [operation for operation in operations if operation.purpose is not Purpose.CHECK]
    named = [operation for operation in named if operation.purpose is not Purpose.MOVE] or named
    if not named:
        return "check sizes and indices" if operations else _STEPS[Kind.COPY]
    counts, weights = Counter(operation.name for operation in named), Counter[str]()
    for operation in named:
        weights[operation.name] += operation.cost + _COSTLY * (operation.purpose in (Purpose.SUM, Purpose.SHAPE))
    notable = [name for name in counts if weights[name] >= _COSTLY * counts[name]]
    chosen = sorted(notable if notable and len(counts) > _MOST_NAMED else counts, key=lambda name: -weights[name])
    chosen = chosen[:_MOST_NAMED]
    rest = len(named) - sum(counts[name] for name in chosen)
    names = [name if counts[name] == 1 else f"{name} x{counts[name]}" for name in counts if name in chosen]
    name = ", ".join(names) + (f" and {rest} more" if rest else "")
    return _ALONE.get(name, name)
