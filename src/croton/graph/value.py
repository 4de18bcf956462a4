"""What a user's variable and a compiler's node have in common, so that one rule can serve both."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from croton.graph.types import Array, TensorType

NO_SCOPES: frozenset[int] = frozenset()


class Value:
    """One tensor in a graph."""

    __slots__ = ()

    if TYPE_CHECKING:
        type: TensorType
        dtype: str
        broadcastable: tuple[bool, ...]
        ndim: int
        op: Any  # the Op that made it; None for a user's leaf
        inputs: Sequence[Any]
        outputs: Sequence[Any]  # all the results of that Op, this one at `index`
        index: int
        known: Array | None  # a constant's value
        free: frozenset[int]  # the scopes of the loops whose step it changes with
        serial: int  # the order of creation


V = TypeVar("V", bound=Value)


def free_scopes(inputs: Iterable[Value]) -> frozenset[int]:
    scopes = NO_SCOPES
    for value in inputs:
        if value.free and value.free is not scopes:
            scopes = scopes | value.free if scopes else value.free
    return scopes


def is_float(value: Value) -> bool:
    return value.dtype[0] == "f"
