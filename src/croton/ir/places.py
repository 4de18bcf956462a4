"""Where a program keeps its numbers: a scalar in a slot, and an array in a buffer, in C order."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from croton.graph.types import Array, TensorType

Role: TypeAlias = Literal["temporary", "input", "constant", "result"]


@dataclass(frozen=True, eq=False, slots=True)
class Slot:
    number: int
    dtype: str
    value: float | None = None  # set if it is a constant

    def __repr__(self) -> str:
        return f"s{self.number}" if self.value is None else str(self.value)


@dataclass(frozen=True, eq=False, slots=True)
class Buffer:
    number: int
    dtype: str
    role: Role = "temporary"
    data: Array | None = None  # a constant's value

    def __repr__(self) -> str:
        return f"b{self.number}"


Place: TypeAlias = Slot | Buffer


class Placed(NamedTuple):
    """A whole array, or a scalar, with the slots that hold its shape."""

    place: Place
    shape: tuple[Slot, ...]
    type: TensorType
