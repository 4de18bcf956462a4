"""Batching: a graph for one case becomes a graph for many, stacked along a new first axis.

Note [Batching]
Each Op gives its own batched form. A loop whose cases all take the same steps becomes one loop on stacks. A branch on
a condition that varies parts the cases, and computes each side for its own, unless both are cheap and cannot fail.

Where there is no such form, a loop over the cases computes the value: for a Python Op, for a loop that each case stops
by itself, and for a *ragged* value, whose shape may differ from case to case. That one cannot be stacked, so it goes
inside the loop of whatever reads it. A loop or a branch takes from outside only what is sure to be computed for every
case, so nothing runs for a case that would not have run for it alone.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Generic, Literal, TypeAlias

from croton.graph.leaves import Size, shape_of
from croton.graph.op import Op
from croton.graph.traverse import attributed_like, rebuild, toposort
from croton.graph.value import V, op_of
from croton.ops.branch import IfElse
from croton.ops.checks import After, Require
from croton.ops.gather import gather
from croton.ops.loop import Carry, Loop, LoopParts, new_scope
from croton.ops.slices import WHOLE, Slice
from croton.ops.views import broadcast, stacked
from croton.transforms.batch import control
from croton.transforms.batch.cases import Cases, Shapes

_Kind: TypeAlias = Literal["plain", "in step", "parted", "by case"]
_MOST_PARTINGS = 6  # one inside another. Each may copy work that its sides share.


def batch(outputs: Sequence[V], stacks: Mapping[V, V], count: V) -> list[V]:
    """The outputs for `count` cases, given all the cases of some of the values that they depend on."""
    batcher = _Batcher(outputs, stacks, {}, count, Shapes(), 0)
    return list(map(batcher.stack, outputs))


def unbatched(output: V, stacks: Mapping[V, V], count: V) -> V | None:
    """An output that is the same in all cases, in terms of their stacks. None if it may differ."""
    batcher = _Batcher([output], stacks, {}, count, Shapes(), 0)
    return None if output in batcher.cases.varying else batcher.new.get(output, output)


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


class _Batcher(Generic[V]):
    """For a graph, a side of a branch in it, or a loop's step. `equals` replace values that do not vary."""

    def __init__(
        self, outputs: Sequence[V], stacks: Mapping[V, V], equals: Mapping[V, V], count: V, shapes: Shapes, depth: int
    ) -> None:
        self.count, self.shapes, self.depth = count, shapes, depth
        self.cases = cases = Cases(outputs, stacks, equals, shapes)
        self.new = {**equals, **stacks}  # the stack of what varies, and for other dependent values an equal one
        self.by_step: dict[V, V] = {}  # histories, with the steps still first
        self.kinds: dict[V, _Kind] = {}
        for x in toposort([y for y in outputs if y in cases.dependent], self._operands):
            if x not in self.new:
                with attributed_like(x):
                    for old, new in self._made(x):
                        self.new.setdefault(old, new)

    def stack(self, x: V) -> V:
        return stacked(self.new.get(x, x), x in self.cases.varying, self.count)

    def _kind(self, x: V) -> _Kind:
        if x not in self.kinds:
            self.kinds[x] = self._choose_kind(x)
        return self.kinds[x]

    def _choose_kind(self, x: V) -> _Kind:
        cases, kind = self.cases, type(x.op)
        if kind is Loop:
            return "in step" if cases.runs_in_step(LoopParts.of(x)) else "by case"
        if x not in cases.varying:
            return "plain"
        if x in cases.ragged or not cases.ragged.isdisjoint(cases.inputs(x)):
            return "by case"
        if kind is IfElse and x.inputs[0] in cases.varying:
            work = [y for y in toposort(x.inputs[1:], lambda y: self._unless_sure(y, x)) if not cases.is_sure(y, x)]
            return "plain" if control.are_harmless(work) else "parted" if self.depth < _MOST_PARTINGS else "by case"
        has_form = x in cases.definitions or kind in (After, Require)
        return "plain" if has_form or op_of(x, Op).can_batch(x.inputs, self._flags(x)) else "by case"

    def _unless_sure(self, y: V, reader: V) -> Sequence[V]:
        return () if self.cases.is_sure(y, reader) else self.cases.inputs(y)

    def _flags(self, x: V) -> list[bool]:
        return [y in self.cases.varying for y in x.inputs]

    def _operands(self, x: V) -> list[V]:
        """The dependent values that are made before `x` is."""
        cases = self.cases
        if x in cases.given:
            return []
        if self._kind(x) == "plain":
            return [y for y in cases.inputs(x) if y in cases.dependent]

        def is_ready(y: V) -> bool:
            if y in cases.given or y not in cases.dependent:
                return True
            return y not in cases.ragged and cases.is_sure(y, x)

        found = toposort(cases.inputs(x), lambda y: () if is_ready(y) else cases.inputs(y))
        return [y for y in found if y in cases.dependent and is_ready(y)]

    def _made(self, x: V) -> Iterable[tuple[V, V]]:
        cases, kind = self.cases, self._kind(x)
        if kind != "plain":
            return {"in step": self._in_step, "parted": self._parted, "by case": self._by_case}[kind](x)
        if x in cases.definitions:
            return [(x, self.new.get(cases.definitions[x], cases.definitions[x]))]
        inputs, flags = [self.new.get(y, y) for y in x.inputs], self._flags(x)
        if type(x.op) is Size and flags[0]:
            return [(x, Size(x.op.axis + 1)(inputs[0]))]
        if x not in cases.varying:
            return zip(x.outputs, rebuild(x, inputs))
        if type(x.op) is IfElse and flags[0]:
            return [(x, _as_stack(control.selected(inputs, flags), x, self.count))]
        if type(x.op) is Require or (type(x.op) is After and any(flags[1:])):
            return [(x, control.checked(x, inputs, flags, self.count))]
        if type(x.op) is Slice and x.inputs[0] in self.by_step and len(x.op.cuts[0]) == 1 and not any(flags[1:]):
            # Only in this form is the last row seen to need no history.
            return [(x, Slice((x.op.cuts[0], WHOLE, *x.op.cuts[1:]))(self.by_step[x.inputs[0]], *inputs[1:]))]
        case = [y if flag else new for y, new, flag in zip(x.inputs, inputs, flags)]
        return zip(
            x.outputs, batched_form(x, case, [y if flag else None for y, flag in zip(inputs, flags)], self.count)
        )

    def _inner(self, outputs: Sequence[V], new: Mapping[V, V], count: V, depth: int) -> _Batcher[V]:
        stacks = {x: y for x, y in new.items() if x in self.cases.varying}
        return _Batcher(outputs, stacks, {x: y for x, y in new.items() if x not in stacks}, count, self.shapes, depth)

    def _parted(self, x: V) -> Iterable[tuple[V, V]]:
        def side(position: int, rows: V) -> V:
            new = {
                y: gather(self.new[y], [rows]) if y in self.cases.varying else self.new[y] for y in self._operands(x)
            }
            return self._inner([x.inputs[position]], new, Size(0)(rows), self.depth + 1).stack(x.inputs[position])

        stack = control.parted(self.new[x.inputs[0]], self.count, side, x.broadcastable)
        return [(x, _as_stack(stack, x, self.count))]

    def _in_step(self, x: V) -> Iterable[tuple[V, V]]:
        parts, varying, new = LoopParts.of(x), self.cases.varying, {y: self.new[y] for y in self._operands(x)}
        for parameter in filter(self.cases.dependent.__contains__, (*parts.carries, *parts.elements)):
            (source,) = parameter.inputs
            source = self.stack(source) if parameter in varying else new.get(source, source)
            is_rows = parameter in varying and type(parameter.op) is not Carry
            new[parameter] = op_of(parameter, Op)(control.swapped_first_axes(source) if is_rows else source)
        step = self._inner(parts.roots, new, self.count, self.depth)
        wide = [*(y in varying for y in (*parts.carries, *parts.outs)), False]
        roots = [step.stack(y) if flag else step.new.get(y, y) for y, flag in zip(parts.roots, wide)]
        listed = [new.get(y, y) for y in parts.invariants if y in new or y not in self.cases.dependent]
        results = control.in_step(parts, new, new.get(parts.trips, parts.trips), roots, listed)
        made = dict(zip(x.outputs, results.steps_run.outputs))
        for history, flag in list(zip(x.outputs[1:], wide))[len(parts.carries) :]:
            if flag:
                self.by_step[history], made[history] = made[history], control.swapped_first_axes(made[history])
        return made.items()

    def _by_case(self, x: V) -> Iterable[tuple[V, V]]:
        cases, scope, ready = self.cases, new_scope(), set(self._operands(x))
        results = [y for y in x.outputs if y is x or (y in cases.varying and y not in cases.ragged)]
        inside = {y: scope.element(self.new[y]) if y in cases.varying else self.new[y] for y in self._operands(x)}
        for y in toposort(results, lambda y: () if y in ready or y not in cases.dependent else cases.inputs(y)):
            if y in cases.dependent and y not in inside:
                inputs = [inside.get(z, z) for z in cases.inputs(y)]
                for old, new in zip(y.outputs, inputs if y in cases.definitions else rebuild(y, inputs)):
                    inside.setdefault(old, new)
        parts = LoopParts(scope, self.count, [], [], [inside[y] for y in results], name="over rows")
        return zip(results, parts.apply().histories)
