"""Which values of a graph differ from case to case, and which are sure to be computed."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from operator import or_
from typing import Generic

from croton.graph.leaves import Input, Size, constant_node
from croton.graph.nodes import Interner, Node
from croton.graph.op import Op
from croton.graph.traverse import attributed_like, toposort
from croton.graph.value import V, Value, op_of, strict_inputs
from croton.ops.branch import IfElse
from croton.ops.composite import Composite
from croton.ops.loop import Carry, Loop, LoopParts
from croton.ops.views import Broadcast


class Shapes:
    """The compiler's symbolic sizes, for users' variables too. Only a branch asks for them."""

    def __init__(self) -> None:
        self._interner, self._nodes = Interner(), dict[Value, Node]()

    def sides_agree(self, branch: Value) -> bool:
        return all(branch.broadcastable) or not any(type(size.op) is IfElse for size in self._node(branch).shape)

    def _node(self, value: Value) -> Node:
        if isinstance(value, Node):
            return value
        nodes = self._nodes
        with self._interner:
            for x in toposort([value], lambda x: () if x in nodes else x.inputs):
                if x in nodes:
                    continue
                if x.op is not None:
                    nodes.update(zip(x.outputs, x.op.apply([nodes[y] for y in x.inputs])))
                elif x.known is not None:
                    nodes[x] = constant_node(x.known, None, x.broadcastable)
                else:
                    nodes[x] = Input(len(nodes), x.type)()
        return nodes[value]


class Cases(Generic[V]):
    """Of the values behind some outputs, given those that differ between cases and others that are replaced."""

    def __init__(self, outputs: Sequence[V], varying: Iterable[V], replaced: Iterable[V], shapes: Shapes) -> None:
        self.varying = set(varying)
        self.given = self.varying.union(replaced)
        self.dependent = set(self.given)  # some read only the sizes of what varies
        self.ragged: set[V] = set()  # the values whose shapes may vary too
        self.definitions: dict[V, V] = {}
        self._outputs, self._shapes = outputs, shapes
        self._order = toposort(outputs, self._named_inputs)
        loops = {x.outputs[0] for x in self._order if type(x.op) is Loop and x not in self.given}
        self._nexts: dict[V, list[V]] = {}
        for parts in map(LoopParts.of, loops):
            for carry, following in zip(parts.carries, parts.nexts):
                self._nexts.setdefault(carry, []).append(following)
        # A carry varies if its next value does, so this goes round until no more carries are drawn in.
        while True:
            for x in self._order:
                if x not in self.given and not self.dependent.isdisjoint(self._named_inputs(x)):
                    self._classify(x)
            late = [x for x, nexts in self._nexts.items() if x not in self.varying and self.varying.intersection(nexts)]
            if not late:
                break
            self.varying.update(late)
            self.dependent.update(late)

    def inputs(self, x: V) -> Sequence[V]:
        if x in self.given:
            return ()
        if isinstance(x.op, Composite) and x not in self.definitions:
            with attributed_like(x):
                self.definitions[x] = x.op.definition(*x.inputs)
        return [self.definitions[x]] if x in self.definitions else x.inputs

    def _named_inputs(self, x: V) -> Sequence[V]:
        """With any operand that a definition leaves out, which must still be replaced."""
        inputs = self.inputs(x)
        return [*inputs, *x.inputs] if x in self.definitions else inputs

    def strict_inputs(self, x: V) -> Sequence[V]:
        return self.inputs(x) if x in self.given or x in self.definitions else strict_inputs(x)

    def _classify(self, x: V) -> None:
        inputs, kind = self.inputs(x), type(x.op)
        self.dependent.add(x)
        if kind is Loop and self.runs_in_step(parts := LoopParts.of(x)):
            if x.index and [*parts.carries, *parts.outs][x.index - 1] in self.varying:
                self.varying.add(x)
            return
        if not (self.ragged if kind is Size else self.varying).isdisjoint(inputs):
            self.varying.add(x)
        if not all(x.broadcastable) and self._is_ragged(x, inputs):
            self.ragged.add(x)

    def _is_ragged(self, x: V, inputs: Sequence[V]) -> bool:
        if x in self.definitions or type(x.op) is Carry:
            return inputs[0] in self.ragged
        if type(x.op) is Broadcast:
            return not self.varying.isdisjoint(inputs[1:])
        if not self.ragged.isdisjoint(inputs):
            return True
        if type(x.op) is IfElse:
            return inputs[0] in self.varying and not self._shapes.sides_agree(x)
        return not self.varying.isdisjoint(inputs[k] for k in op_of(x, Op).sizing_inputs(inputs))

    def runs_in_step(self, parts: LoopParts[V]) -> bool:
        """Whether all cases of a loop take the same steps, on arrays of the same shapes."""
        entering = [*parts.carries, *(x.inputs[0] for x in parts.elements), *parts.outs]
        return self.varying.isdisjoint([parts.trips, parts.stop]) and self.ragged.isdisjoint(entering)

    def is_sure(self, x: V, reader: V) -> bool:
        """Whether a value is computed for every case whenever `reader` is."""
        positions, sure, always = self._sure
        return bool((always | sure[reader]) >> positions[x] & 1)

    @functools.cached_property
    def _sure(self) -> tuple[dict[V, int], dict[V, int], int]:
        """Sets of values, as bits. What both sides of a branch need is sure."""
        positions, sure = {x: k for k, x in enumerate(self._order)}, dict[V, int]()
        for x, k in positions.items():
            both = sure[x.inputs[1]] & sure[x.inputs[2]] if type(x.op) is IfElse and x not in self.given else 0
            sure[x] = functools.reduce(or_, map(sure.__getitem__, self.strict_inputs(x)), both | 1 << k)
        return positions, sure, functools.reduce(or_, map(sure.__getitem__, self._outputs), 0)
