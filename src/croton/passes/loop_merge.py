"""Loops that take the same trips, are needed together and do not depend on each other become one loop."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace

from croton.graph.function_graph import Graph
from croton.graph.nodes import Node, current_interner
from croton.graph.traverse import substitute, toposort
from croton.graph.value import op_of
from croton.ops.loop import Carry, Counter, Loop, LoopParts, Scope, new_scope
from croton.passes.demand import demands
from croton.passes.walk import loops_of, nodes_of, transform


def merge_loops(graph: Graph) -> Graph:
    # Once two loops are one, the loops in their bodies are needed together.
    while len(loops_of(graph)) > 1 and (groups := _groups(graph)):
        graph = _merge_groups(graph, groups)
    return graph


def _groups(graph: Graph) -> dict[Node, list[Node]]:
    """For each loop that can be merged, its group. Loops behind equally many others cannot depend on each other."""
    level: dict[Node, int] = {}
    for node in nodes_of(graph):
        level[node.outputs[0]] = level[node] = max([level[x] for x in node.inputs] or [0]) + (type(node.op) is Loop)
    alike: dict[Hashable, list[Node]] = {}
    for loop in loops_of(graph):
        parts = LoopParts.of(loop)
        # A recurrence on scalars alone runs in registers, which another loop's tensors would spoil.
        kind: Hashable = any(carry.ndim for carry in parts.carries)
        if parts.stop is not None:
            kind = (parts.scope, parts.stop, *parts.carries, *parts.nexts)
        alike.setdefault((level[loop], parts.trips, parts.reverse, loop.free, kind), []).append(loop)
    candidates = [loops for loops in alike.values() if len(loops) > 1]
    demand = demands(graph) if candidates else {}
    groups: dict[Hashable, list[Node]] = {}
    for number, loops in enumerate(candidates):
        if _are_one_run(loops):
            groups[number] = loops
            continue
        for loop in loops:
            if demand[loop].certain:
                groups.setdefault((number, demand[loop]), []).append(loop)
    return {loop: group for group in groups.values() if len(group) > 1 for loop in group}


def _are_one_run(loops: Sequence[Node]) -> bool:
    """Whether these are a loop that stops by itself, and the copies of it that save more for its gradients.

    They must be one wherever each is needed: two runs could round differently, and stop at different steps.
    """
    outs = sorted((set(LoopParts.of(loop).outs) for loop in loops), key=len)
    return op_of(loops[0], Loop).stops_early and all(outs[0] <= more for more in outs)


def _merge_groups(graph: Graph, groups: dict[Node, list[Node]]) -> Graph:
    def children(node: Node) -> Sequence[Node]:
        group = groups.get(node.outputs[0])
        return node.inputs if group is None else [x for loop in group for x in loop.inputs]

    def visit(node: Node, new: dict[Node, Node]) -> Sequence[Node] | None:
        if (group := groups.get(node.outputs[0])) is None:
            return None
        current_interner().origins = tuple(dict.fromkeys([origin for loop in group for origin in loop.origins]))
        for loop, results in zip(
            group, _merge([op_of(loop, Loop).parts([new[x] for x in loop.inputs]) for loop in group])
        ):
            new.update(zip(loop.outputs, results))
        return [new[output] for output in node.outputs]

    return transform(graph, visit, toposort(graph.outputs, children))


def _merge(loops: list[LoopParts[Node]]) -> list[list[Node]]:
    """The results of each loop, as results of one."""
    inner = {x.op.scope for parts in loops[1:] for x in parts.scope.body(parts.roots) if type(x.op) is Loop}
    if loops[0].scope.id in inner:  # a copy of the first runs inside another, and would capture that one's step
        loops[0] = _moved(loops[0], new_scope(), 0)
    nexts = dict(zip(loops[0].carries, loops[0].nexts))
    for k, parts in enumerate(loops[1:], 1):
        # A loop that shares the scope, and steps the shared carries alike, is the same recurrence.
        slots = {op_of(carry, Carry).slot for carry in nexts}
        clashes = [
            c for c, n in zip(parts.carries, parts.nexts) if op_of(c, Carry).slot in slots and nexts.get(c) is not n
        ]
        if parts.scope != loops[0].scope or clashes:
            loops[k] = parts = _moved(parts, loops[0].scope, max(slots, default=-1) + 1)
        nexts.update(zip(parts.carries, parts.nexts))
    outs = list(dict.fromkeys([out for parts in loops for out in parts.outs]))
    invariants = list(dict.fromkeys([x for parts in loops for x in parts.invariants]))
    merged = replace(
        loops[0], carries=list(nexts), nexts=list(nexts.values()), outs=outs, invariants=invariants
    ).apply()
    lasts, histories = dict(zip(nexts, merged.lasts)), dict(zip(outs, merged.histories))
    return [[merged.steps_run, *map(lasts.__getitem__, x.carries), *map(histories.__getitem__, x.outs)] for x in loops]


def _moved(parts: LoopParts[Node], scope: Scope, first_slot: int) -> LoopParts[Node]:
    """A loop that cannot stop early in another scope, with its carries in unused slots."""
    carries = [scope.carry(slot, initial) for slot, initial in enumerate(parts.initials, first_slot)]
    renamed = {x: scope.counter() if type(x.op) is Counter else scope.element(x.inputs[0]) for x in parts.parameters}
    roots = substitute(parts.roots, renamed | dict(zip(parts.carries, carries)), parts.scope.id)
    return replace(parts, scope=scope, carries=carries, nexts=roots[: len(carries)], outs=roots[len(carries) :])
