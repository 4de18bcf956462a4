"""The leaves of the compiler's graphs: inputs, constants, and the sizes of arrays."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from croton.graph.op import Op, Sizes, building
from croton.graph.types import Array, TensorType, dtype_name
from croton.graph.value import Value

if TYPE_CHECKING:
    from croton.graph.nodes import Node

SIZE_TYPE = TensorType("int64", ())


@dataclass(frozen=True)
class Input(Op, name="input"):
    """An argument or a shared variable. `hint` is a shared variable's present shape: a guide, never a fact."""

    position: int
    type: TensorType
    hint: tuple[int, ...] | None = None

    foldable = False

    def __str__(self) -> str:
        return f"input{self.position}"

    def result_type(self) -> TensorType:
        return self.type

    def sizes(self) -> Sizes:
        return Sizes([None] * self.type.ndim)


def array_key(data: Array) -> tuple[Any, ...]:
    """Equal for arrays of the same dtype, shape and bits."""
    bits = data.tobytes() if data.size <= 8 else hashlib.sha256(np.ascontiguousarray(data).data).digest()
    return data.dtype.char, data.shape, bits


class Literal(Op, name="literal"):
    """A constant."""

    def __init__(self, data: Array, broadcastable: tuple[bool, ...]) -> None:
        self.data, self.broadcastable = data, broadcastable
        self.type = TensorType(dtype_name(data.dtype), broadcastable)
        self._key = (array_key(data), broadcastable)
        self._hash = hash(self._key)

    def __eq__(self, other: object) -> bool:
        return type(other) is Literal and self._key == other._key

    def __hash__(self) -> int:
        return self._hash

    def __str__(self) -> str:
        return str(self.data) if self.data.size <= 6 else "constant"

    def result_type(self) -> TensorType:
        return self.type

    def sizes(self) -> Sizes:
        return Sizes([constant(size, "int64") for size in self.data.shape])

    def evaluate(self) -> Array:
        return self.data


def constant(value: Any, dtype: Any = None, broadcastable: Sequence[bool] | None = None) -> Any:
    """A constant variable, or a node while compiling. An array is not copied. Axes of length 1 broadcast by default."""
    interner = building.interner
    is_size = interner is not None and type(value) is int and dtype == "int64"
    if interner is not None and is_size and value in interner.integers:
        return interner.integers[value]
    data = np.asarray(value, dtype)
    pattern = tuple([size == 1 for size in data.shape] if broadcastable is None else broadcastable)
    if interner is None:
        variable = TensorType.constant_class(TensorType(data.dtype, pattern), data)
        variable.is_held = False
        return variable
    node = interner.apply(Literal(data, pattern), ())[0]
    if is_size:
        interner.integers[value] = node
    return node


def literal_value(x: Value) -> Array | None:
    """The value of a constant that no user holds. Only such a one may be folded away while a graph is built."""
    return None if x.known is None or getattr(x, "is_held", False) else x.known


@dataclass(frozen=True)
class Size(Op, name="size"):
    """The length of one axis. The compiler works it out without computing the array."""

    axis: int

    def __str__(self) -> str:
        return f"size{self.axis}"

    def result_type(self, x: Value) -> TensorType:
        return SIZE_TYPE

    def sizes(self, x: Node) -> Sizes:
        return Sizes(())

    def fold(self, x: Node) -> Node:
        return x.shape[self.axis]

    def evaluate(self, x: Array) -> int:
        return int(x.shape[self.axis])

    def connected(self, inputs: Sequence[Value]) -> Sequence[int]:
        return ()

    def batch(self, inputs: Sequence[Node], batched: Sequence[bool], count: Node) -> None:
        """A size that survives in a compiler's graph is one that only running gives."""


def shape_of(x: Value) -> list[Any]:
    """The length of each axis, as int64 scalars."""
    if (data := literal_value(x)) is not None:
        return [constant(size, "int64") for size in data.shape]
    return [constant(1, "int64") if unit else Size(axis)(x) for axis, unit in enumerate(x.broadcastable)]
