"""Batching: a graph for one case becomes a graph for many, stacked along a new first axis.

Each Op gives its own batched form. Where it has none, a loop over the cases computes it. Values whose shape may differ
from case to case cannot be stacked, and the sides of a branch may not be computed for cases that do not take them, so
both go inside the loop of whatever reads them.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Generic

from croton.graph.leaves import Size, shape_of
from croton.graph.op import Op
from croton.graph.traverse import attributed_like, rebuild, toposort
from croton.graph.value import V, op_of, strict_inputs
from croton.ops.composite import Composite
from croton.ops.loop import LoopParts, new_scope
from croton.ops.views import broadcast, stacked


def batch(outputs: Sequence[V], stacks: Mapping[V, V], count: V) -> list[V]:
    """The outputs for `count` cases, given all the cases of some of the values that they depend on."""
    return _Graph(outputs, stacks, count).run()


def batched_form(x: V, inputs: Sequence[V], stacks: Sequence[V | None], count: V) -> list[V]:
    """The stacks of the results of `x`'s Op, which must have a batched form. See `Op.batch` for the arguments."""
    results = op_of(x, Op).batch(inputs, stacks, count)
    assert results is not None, f"{x.op} has no batched form"
    return [_as_stack(result, y, count) for result, y in zip(results, x.outputs, strict=True)]


def _as_stack(result: V, case: V, count: V) -> V:
    """A rule's result, with the full type of a stack of cases."""
    pattern = (False, *case.broadcastable)
    if result.broadcastable == pattern:
        return result
    sizes = [1 if unit else size for size, unit in zip(shape_of(result)[1:], case.broadcastable)]
    return broadcast(result, [count, *sizes], pattern)


class _Graph(Generic[V]):
    def __init__(self, outputs: Sequence[V], stacks: Mapping[V, V], count: V) -> None:
        self.outputs, self.given, self.count = outputs, stacks, count
        self.new = dict(stacks)  # the stack of what varies, and for what reads only its sizes, an equal value
        self.definitions: dict[V, V] = {}
        self.dependent, self.varying = set(stacks), set(stacks)
        self.ragged: set[V] = set()  # the values whose shapes may vary too
        for x in toposort(outputs, self._inputs):
            if not self.dependent.isdisjoint(self._inputs(x)):
                self._classify(x)

    def _inputs(self, x: V) -> Sequence[V]:
        if x in self.given:
            return ()
        if isinstance(x.op, Composite) and x not in self.definitions:
            with attributed_like(x):
                self.definitions[x] = x.op.definition(*x.inputs)
        return [self.definitions[x]] if x in self.definitions else x.inputs

    def _classify(self, x: V) -> None:
        inputs = self._inputs(x)
        sizing = [] if x in self.definitions else [inputs[k] for k in op_of(x, Op).sizing_inputs(inputs)]
        self.dependent.add(x)
        if not (self.ragged if type(x.op) is Size else self.varying).isdisjoint(inputs):
            self.varying.add(x)
        if not all(x.broadcastable) and not (self.ragged.isdisjoint(inputs) and self.varying.isdisjoint(sizing)):
            self.ragged.add(x)

    def _needs_loop(self, x: V) -> bool:
        if x not in self.varying:
            return False
        if x in self.ragged or not self.ragged.isdisjoint(self._inputs(x)):
            return True
        return x not in self.definitions and not op_of(x, Op).can_batch(x.inputs, [y in self.varying for y in x.inputs])

    def _operands(self, x: V) -> list[V]:
        """The values that are made before `x` is: for a loop, those that it is sure to read and that can be stacked."""
        if x in self.given:
            return []
        if not self._needs_loop(x):
            return [y for y in self._inputs(x) if y in self.dependent]

        def read(y: V) -> Sequence[V]:
            is_inside = y is x or y in self.ragged
            return () if not is_inside else self._inputs(y) if y in self.definitions else strict_inputs(y)

        return [y for y in toposort([x], read) if y in self.dependent and y is not x and y not in self.ragged]

    def run(self) -> list[V]:
        for x in toposort([y for y in self.outputs if y in self.dependent], self._operands):
            if x not in self.new:
                with attributed_like(x):
                    for old, new in self._made(x):
                        self.new.setdefault(old, new)
        return [stacked(self.new.get(y, y), y in self.varying, self.count) for y in self.outputs]

    def _made(self, x: V) -> Iterable[tuple[V, V]]:
        if self._needs_loop(x):
            return self._by_loop(x)
        if x in self.definitions:
            return [(x, self.new[self.definitions[x]])]
        if type(x.op) is Size and x.inputs[0] in self.varying:
            return [(x, Size(x.op.axis + 1)(self.new[x.inputs[0]]))]
        inputs = [y if y in self.varying else self.new.get(y, y) for y in x.inputs]
        if x not in self.varying:
            return zip(x.outputs, rebuild(x, inputs))
        stacks = [self.new[y] if y in self.varying else None for y in x.inputs]
        return zip(x.outputs, batched_form(x, inputs, stacks, self.count))

    def _by_loop(self, x: V) -> Iterable[tuple[V, V]]:
        scope, ready = new_scope(), {*self._operands(x), *self.given}
        results = [y for y in x.outputs if y is x or (y in self.varying and y not in self.ragged and y not in ready)]
        inside: dict[V, V] = {}
        for y in toposort(results, lambda y: () if y in ready or y not in self.dependent else self._inputs(y)):
            if y in ready:
                inside[y] = scope.element(self.new[y]) if y in self.varying else self.new[y]
            elif y in self.dependent and y not in inside:
                inputs = [inside.get(z, z) for z in self._inputs(y)]
                for old, new in zip(y.outputs, inputs if y in self.definitions else rebuild(y, inputs)):
                    inside.setdefault(old, new)
        histories = LoopParts(scope, self.count, [], [], [inside[y] for y in results]).apply().histories
        return zip(results, histories)
