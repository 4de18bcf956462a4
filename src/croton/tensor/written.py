"""Keeping what the user wrote, where the graph that is built leaves some of it out.

Note [As written]
A variable's `mentions` are those that its expression named but its value does not need. They count as used, and `clone`
carries them along. A shortcut, such as a size in place of `x.shape[0]`, mentions the long way first and then all that
it bypasses; `clone` goes back to the long way if one of those is replaced. A value that no operand can carry, such as
an axis, is pinned, and `clone` refuses to change it. A gradient's long way is made only when it is needed, from its
`Derivation`.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TypeVar

import numpy as np

from croton.config import config
from croton.graph.leaves import Size
from croton.graph.traverse import toposort
from croton.graph.types import Array
from croton.graph.variables import Variable
from croton.ops.elementwise import Map
from croton.ops.slices import Slice
from croton.ops.transpose import Transpose
from croton.ops.views import Broadcast, Concatenate
from croton.transforms.derivation import Derivation

_MOST_WRAPPERS = 8
_Other = TypeVar("_Other")


def alias(x: Variable) -> Variable:
    """Another variable with the same value. It compiles to nothing."""
    return Transpose(tuple(range(x.ndim)))(x)


def distinct(result: Variable, *operands: object) -> Variable:
    """A result as a variable of its own, which can be named, replaced or made an input, even where nothing was done."""
    return alias(result) if result.owner is None or any(result is x for x in operands) else result


def mentioning(results: Sequence[Variable], operands: Iterable[Variable]) -> None:
    """Record what new variables were written in terms of."""
    mentions = tuple(operands)
    if len(results) > 1 and len(mentions) > 1:  # one go-between keeps the links linear in number
        with config.change_flags(compute_test_value="off"):
            between = alias(mentions[0])
        between.mentions, mentions = mentions[1:], (between,)
    for result in results:
        result.mentions = (*result.mentions, *mentions)


def own_results(
    results: Sequence[Variable | _Other], mark: int, operands: Iterable[Variable]
) -> list[Variable | _Other]:
    """The results: each variable among them a different one newer than the serial `mark`, mentioning the operands."""
    own, found = list(results), dict[Variable, None]()
    for k, x in enumerate(results):
        if isinstance(x, Variable):
            own[k] = new = x if x.owner and x.serial > mark and not x.is_shortcut and x not in found else alias(x)
            found[new] = None
    mentioning(list(found), operands)
    return own


def derivation_of(x: Variable) -> tuple[Derivation, int] | None:
    """The sweep that made a gradient, and its position among that one's."""
    found: tuple[Derivation, int] | None = vars(x).get("_derivation")
    return found


def set_derivation(x: Variable, derivation: Derivation, position: int) -> None:
    vars(x)["_derivation"] = derivation, position


def derived(derivation: Derivation) -> list[Variable | None]:
    """A sweep's results, as variables that can be derived again."""
    results = [None if result is None else alias(result) for result in derivation.results()]
    for position, result in enumerate(results):
        if result is not None:
            set_derivation(result, derivation, position)
    mentioning([result for result in results if result is not None], derivation.roots)
    return results


def written_inputs(x: Variable) -> Sequence[Variable]:
    return [*x.inputs, *x.mentions] if x.mentions else x.inputs


def _looked_into(x: Variable) -> Sequence[Variable]:
    """The operands whose values or entries may have been read while building."""
    kind = type(x.op)
    if kind is Size:
        is_open = x.inputs[0].known is not None
    elif x.ndim == 1:
        is_open = kind in (Broadcast, Concatenate, Map, Slice, Transpose)
    else:
        is_open = _is_renaming(x)
    return [*(x.inputs if is_open else ()), *(x.mentions[1:] if x.is_shortcut else ())]


def _is_renaming(x: Variable) -> bool:
    return isinstance(x.op, (Map, Transpose)) and x.op.is_wrapper and x.inputs[0].broadcastable == x.broadcastable


def shortcut(quick: Variable, written: Variable, *operands: Variable) -> Variable:
    """A new variable equal to `quick`, which was worked out from the operands and stands for `written`."""
    result = quick.op(*quick.inputs) if isinstance(quick.op, (Size, Concatenate)) else alias(quick)
    result.mentions, result.is_shortcut = (written, *toposort(operands, _looked_into)), True
    return result


def fixed_value(x: Variable, depth: int = _MOST_WRAPPERS) -> Array | None:
    """The value of a constant, even a cast one, or of a size that cannot vary.

    It may choose a type or refuse early. The variable must then stay in the graph, or be bypassed by a `shortcut`.
    """
    if x.known is not None:
        return x.known
    if type(x.op) is Size:
        array, axis = x.inputs[0], x.op.axis
        if array.broadcastable[axis] or array.known is not None:
            return np.asarray(1 if array.known is None else array.known.shape[axis])
    elif depth and _is_renaming(x) and (value := fixed_value(x.inputs[0], depth - 1)) is not None:
        with np.errstate(all="ignore"):
            return value.astype(x.dtype, copy=False)
    elif depth and type(x.op) is Concatenate and all(type(part.op) is Transpose for part in x.inputs):
        entries = [None if part.inputs[0].ndim else fixed_value(part.inputs[0], depth - 1) for part in x.inputs]
        return None if x.ndim > 1 or any(entry is None for entry in entries) else np.array(entries)
    return None


def pinned_value(x: Variable, role: str) -> Array | None:
    """`fixed_value`, for a use that leaves the variable out of the graph."""
    value = fixed_value(x)
    for operand in () if value is None else toposort([x], _looked_into):
        operand.pinned_as = role
    return value


def unit_pattern(sizes: Sequence[Variable]) -> list[bool]:
    """Which of the sizes are fixed at 1, and so make their axes broadcastable."""
    return [bool(fixed_value(size) == 1) for size in sizes]
