"""Where each value that has been computed so far can be found."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from croton.graph.nodes import Node
from croton.graph.storage import native_layout
from croton.schedule.domains import SizeFacts
from croton.schedule.program import Buffer, Operation, Place, Reserve, Role, Slot, Step, Tensor


class Places:
    """Makes the slots and buffers of one program."""

    def __init__(self) -> None:
        self._numbers = itertools.count()
        self._constants: dict[Any, Any] = {}

    def slot(self, dtype: str) -> Slot:
        return Slot(next(self._numbers), dtype)

    def buffer(self, dtype: str, role: Role = "temporary") -> Buffer:
        return Buffer(next(self._numbers), dtype, role)

    def for_node(self, node: Node, role: Role = "temporary") -> Place:
        return self.buffer(node.dtype, role) if node.ndim else self.slot(node.dtype)

    def number(self, value: Any, dtype: str = "int64") -> Slot:
        key = (dtype, np.asarray(value, dtype).tobytes())
        slot: Slot = self._constants.get(key) or self._constants.setdefault(
            key, Slot(next(self._numbers), dtype, value)
        )
        return slot

    def constant(self, node: Node) -> Place:
        assert node.known is not None
        if node.ndim == 0:
            return self.number(node.known.item(), node.dtype)
        if node not in self._constants:
            self._constants[node] = Buffer(next(self._numbers), node.dtype, "constant", native_layout(node.known))
        buffer: Buffer = self._constants[node]
        return buffer


class Environment:
    """The values of one region, and through `outer` those of the regions around it.

    A value that a kernel computes is stored only once something outside that kernel asks for its place.
    """

    def __init__(self, places: Places, outer: Environment | None = None, scope: int | None = None) -> None:
        self.places, self.outer, self.scope = places, outer, scope
        self.facts: SizeFacts = SizeFacts(outer.facts if outer else None)
        self.found: dict[Node, Place | Callable[[], Place]] = {}
        self._adopted: dict[Node, Callable[[], Place]] = {}

    def adopt(self, routine: Environment) -> None:
        """Take up what a routine has computed, and what the routines that it ran did."""
        lent = {node: routine._adopted.get(node) or partial(routine.place, node) for node in routine.found}
        self.found.update(lent)
        self._adopted.update(lent)
        self.facts.adopt(routine.facts)

    def _holder(self, node: Node) -> Environment | None:
        environment: Environment | None = self
        while environment is not None and node not in environment.found:
            # An enclosing loop may share this one's scope, and its step's values are not ours.
            environment = None if environment.scope in node.free else environment.outer
        return environment

    def knows(self, node: Node) -> bool:
        return node.known is not None or self._holder(node) is not None

    def place(self, node: Node) -> Place:
        node = self.facts.find(node)
        if node.known is not None:
            return self.places.constant(node)
        holder = self._holder(node)
        assert holder is not None, f"{node} = {node.op} is read before it is computed"
        found = holder.found[node]
        if callable(found):
            found = holder.found[node] = found()
        return found

    def slot(self, scalar: Node) -> Slot:
        slot = self.place(scalar)
        assert isinstance(slot, Slot)
        return slot

    def tensor(self, place: Place, node: Node) -> Tensor:
        return Tensor(place, tuple(map(self.slot, node.shape)), node.type)

    def reserve(self, target: Place, shape: Sequence[Node], origins: tuple[int, ...] = ()) -> list[Step]:
        """The step, if one is needed, that makes room for an array of this shape."""
        if isinstance(target, Slot):
            return []
        number, sizes = self.facts.monomial(shape)
        factors = [*map(self.slot, sizes), *([self.places.number(min(number, 2**63 - 1))] if number != 1 else [])]
        return [Reserve(target, factors, operations=[Operation("allocate", 0, origins)])]
