"""Where each value that has been emitted so far can be found."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from croton.graph.nodes import Node
from croton.graph.storage import native_layout
from croton.ir.places import Buffer, Place, Placed, Role, Slot
from croton.ir.program import Instruction, Operation, Reserve
from croton.ops.scalar import LARGEST_SIZE
from croton.schedule.facts import SizeFacts
from croton.schedule.scoped import ScopedTable


class Exports(NamedTuple):
    """What a region gains by forcing a thunk. `forced` are the thunks that this one forces itself."""

    done: Slot
    places: Mapping[Node, Place]
    forced: Sequence[Exports]


class Environment:
    """The values of the region that is being emitted, and of those around it."""

    def __init__(self) -> None:
        self.facts = SizeFacts()
        self.places: ScopedTable[Node, Place] = ScopedTable()
        self._forced: list[Exports] = []
        self._numbers = itertools.count()
        self._constants: dict[tuple[str, bytes], Slot] = {}
        self._arrays: dict[Node, Buffer] = {}

    @contextmanager
    def region(self, scope: int | None = None) -> Iterator[None]:
        """`scope` is that of the loop whose step it is."""
        mark, forced = self.places.mark(), len(self._forced)
        with self.facts.region(scope):
            yield
        self.places.restore(mark)
        del self._forced[forced:]

    def adopt(self, thunk: Exports) -> None:
        self.places.bind_all(thunk.places)
        self._forced.append(thunk)

    def new_slot(self, dtype: str) -> Slot:
        return Slot(next(self._numbers), dtype)

    def new_place(self, node: Node, role: Role = "temporary") -> Place:
        return Buffer(next(self._numbers), node.dtype, role) if node.ndim else self.new_slot(node.dtype)

    def number(self, value: float, dtype: str = "int64") -> Slot:
        key = (dtype, np.asarray(value, dtype).tobytes())
        return self._constants.get(key) or self._constants.setdefault(key, Slot(next(self._numbers), dtype, value))

    def place(self, node: Node) -> Place:
        node = self.facts.find(node)
        if node.known is None:
            return self.places.get(node) or self._from_earlier_thunk(node)
        if node.ndim == 0:
            return self.number(node.known.item(), node.dtype)
        if node not in self._arrays:
            self._arrays[node] = Buffer(next(self._numbers), node.dtype, "constant", native_layout(node.known))
        return self._arrays[node]

    def _from_earlier_thunk(self, size: Node) -> Place:
        """The size of an array that a thunk made may have been worked out by one that it forced."""
        pending, seen = list(self._forced), set[Slot]()
        for thunk in pending:
            if size in thunk.places:
                return thunk.places[size]
            pending += [other for other in thunk.forced if other.done not in seen]
            seen.update(other.done for other in thunk.forced)
        raise AssertionError(f"{size} = {size.op} is read before it is computed")

    def slot(self, scalar: Node) -> Slot:
        slot = self.place(scalar)
        assert isinstance(slot, Slot)
        return slot

    def placed(self, place: Place, node: Node) -> Placed:
        return Placed(place, tuple(map(self.slot, node.shape)), node.type)

    def reserve(
        self, target: Place, shape: Sequence[Node], origins: tuple[int, ...], keep: bool = False
    ) -> list[Instruction]:
        """The instruction, if one is needed, that makes room for an array of this shape."""
        if isinstance(target, Slot):
            return []
        number, sizes = self.facts.monomial(shape)
        factors = [*map(self.slot, sizes), *([self.number(min(number, LARGEST_SIZE))] if number != 1 else [])]
        return [Reserve(target, factors, keep, operations=[Operation("allocate", 0, origins)])]
