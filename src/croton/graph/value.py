"""What a user's variable and a compiler's node have in common, so that one rule can serve both."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Self, TypeAlias, TypeVar

from croton.graph.types import FLOATS, Array, TensorType

if TYPE_CHECKING:  # a value has an Op, and an Op's rules take values
    from croton.graph.op import Op

NO_SCOPES: frozenset[int] = frozenset()
Computed: TypeAlias = Mapping[Hashable, Array]  # the evaluator's arrays so far, by their values


class Value:
    """One tensor in a graph."""

    __slots__ = ()

    is_held = False  # whether it is a constant that a user holds, and may replace or differentiate by

    if TYPE_CHECKING:

        @property
        def dtype(self) -> str: ...
        @property
        def broadcastable(self) -> tuple[bool, ...]: ...
        @property
        def ndim(self) -> int: ...
        @property
        def op(self) -> Op | None:
            """The Op that made it. A user's leaf has none."""

        @property
        def inputs(self) -> Sequence[Self]: ...
        @property
        def outputs(self) -> Sequence[Self]:
            """All the results of that Op, this one at `index`."""

        type: TensorType
        index: int
        known: Array | None  # a constant's value
        free: frozenset[int]  # the scopes of the loops whose step it changes with
        serial: int  # the order of creation


V = TypeVar("V", bound=Value)
_Kind = TypeVar("_Kind", bound="Op")


def free_scopes(inputs: Iterable[Value]) -> frozenset[int]:
    scopes = NO_SCOPES
    for value in inputs:
        if value.free and value.free is not scopes:
            scopes = scopes | value.free if scopes else value.free
    return scopes


def is_float(value: Value) -> bool:
    return value.dtype in FLOATS


def rank(value: Value) -> int:
    """The number of axes that may be longer than 1."""
    return value.broadcastable.count(False)


def op_of(value: Value, kind: type[_Kind]) -> _Kind:
    """A value's Op, which the caller knows to be of this kind."""
    op = value.op
    assert isinstance(op, kind), f"{op} is no {kind.__name__}"
    return op


def strict_inputs(value: V) -> Sequence[V]:
    """The inputs that are computed whenever the value is."""
    op = value.op
    return () if op is None else op.strict_inputs(value.inputs)


def moved_inputs(value: Value) -> Sequence[int]:
    """See `Op.moved_inputs`."""
    op = value.op
    return () if op is None else op.moved_inputs(value.inputs)
