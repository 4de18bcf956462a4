"""The values whose last digit shows, because something discrete is decided from them.

Note [One computation of a value]
Two computations of one formula may round differently: one fuses a multiply with an add, or sums in another order. So
`x == max(x)` can fail everywhere if its two sides read two copies of `x`, and `switch(x > 0, sqrt(x), 0)` can give NaN.
Hence a value that a decision reads is computed once, and stored for all who need it. A loop's gradient reads such
values from histories, no rule reassociates them, and splitting a loop gives each rounded value one home.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from croton.graph.traverse import toposort
from croton.graph.value import V, Value, is_float, moved_inputs
from croton.ops.checks import Identity
from croton.ops.elementwise import CAST, function_of
from croton.ops.external import External
from croton.ops.loop import Element


def is_decision(x: Value) -> bool:
    """Whether an operation turns floats into something with steps."""
    function = function_of(x)
    if function is CAST or isinstance(x.op, External):
        return not is_float(x)
    return function is not None and function.has_steps


def exact_operands(x: V) -> Sequence[V]:
    """The operands whose digits an operation hands on unrounded. There are none if it rounds."""
    if type(x.op) is Element or isinstance(x.op, Identity):
        return x.inputs[:1]
    if positions := moved_inputs(x):
        return [x.inputs[position] for position in positions]
    return x.inputs if x.op is not None and x.op.is_exact and not (x.op.is_opaque or is_decision(x)) else ()


def rounds(x: Value) -> bool:
    return is_float(x) and x.op is not None and not exact_operands(x) and not is_decision(x)


def decisive_values(values: Iterable[V]) -> set[V]:
    """The floats that the decisions among these values read, directly or through exact operations."""
    read = [operand for x in values if is_decision(x) for operand in x.inputs if is_float(operand)]
    return set(toposort(read, exact_operands))
