"""Names for steps, in the words of the user's program."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from croton.backends.description import Description
from croton.backends.listing import Kind
from croton.graph.variables import Variable
from croton.ops.reductions import Dot
from croton.profiling.record import Operation

_STEPS = {Kind.FILL: "fill an array", Kind.COPY: "copy an array", Kind.BRANCH: "ifelse", Kind.GEMM: "matrix product"}
_OPERATIONS = {
    "gather": "indexing", "scatter_add": "inc_subtensor", "scatter_set": "set_subtensor",
    "same": "check", "position": "check", "times": "check",
}  # fmt: skip
_IN_DOT = "mul (of dot)"
_UNMENTIONED = ("check", "cast", "copy", "store step", _IN_DOT)
_ALONE = {_IN_DOT: "outer product", "store step": "save a step's result", "copy": _STEPS[Kind.COPY]}
_SHAPING = ("dot", "sum", "prod", "max", "min", "all", "any", "concatenate", "inc_subtensor", "set_subtensor")
_COSTLY = 4
_MOST_NAMED = 3


def operation_name(name: str, origins: Sequence[Variable]) -> str:
    """A product with a vector is compiled as a multiplication and a sum, but is still called `dot`."""
    if name in ("mul", "sum") and any(type(x.op) is Dot for x in origins):
        return "dot" if name == "sum" else _IN_DOT
    return _OPERATIONS.get(name) or name.partition("[")[0]


def step_name(info: Description, operations: Sequence[Operation]) -> str:
    if info.kind in (Kind.LOOP, Kind.RECURRENCE):
        name = ("scalar " if info.kind is Kind.RECURRENCE else "") + (f"scan {info.name}" if info.name else "scan")
        return f"gradient of {name}" if any(line.backward for line in operations[0].lines) else name
    if info.kind is Kind.KERNEL:
        return _kernel_name(operations)
    return _STEPS.get(info.kind) or (operations[0].name if operations else info.kind.value)


def _kernel_name(operations: Sequence[Operation]) -> str:
    """`exp x2, sum and 9 more`: the costliest operations, and those that shape the result."""
    named = [operation for operation in operations if not operation.name.startswith(_UNMENTIONED)]
    named = named or [operation for operation in operations if operation.name != "check"]
    if not named:
        return "check sizes and indices" if operations else _STEPS[Kind.COPY]
    counts, weights = Counter(operation.name for operation in named), Counter[str]()
    for operation in named:
        weights[operation.name] += round(operation.cost) + _COSTLY * (operation.name in _SHAPING)
    notable = [name for name in counts if weights[name] >= _COSTLY * counts[name]]
    chosen = sorted(notable if notable and len(counts) > _MOST_NAMED else counts, key=lambda name: -weights[name])
    chosen = chosen[:_MOST_NAMED]
    rest = len(named) - sum(counts[name] for name in chosen)
    names = [name if counts[name] == 1 else f"{name} x{counts[name]}" for name in counts if name in chosen]
    name = ", ".join(names) + (f" and {rest} more" if rest else "")
    return _ALONE.get(name, name)
