"""A whole graph as a program."""

from __future__ import annotations

from typing import Any

from croton.graph.function_graph import Graph
from croton.schedule.buffers import plan_buffers
from croton.schedule.environment import Environment, Places
from croton.schedule.in_place import in_place_updates
from croton.schedule.kernels import finished
from croton.schedule.placement import Placement
from croton.schedule.program import Program, Repeat, Tensor
from croton.schedule.regions import RegionScheduler, Unit
from croton.schedule.steps import Block
from croton.schedule.unroll import unroll


def schedule(graph: Graph) -> Program:
    """Call this inside the graph's interner."""
    places = Places()
    environment = Environment(places)
    for node in graph.inputs:
        environment.found[node] = places.for_node(node, "input")
        environment.found.update({size: places.slot("int64") for size in node.shape if size.known is None})
    inputs = [environment.tensor(environment.place(node), node) for node in graph.inputs]

    in_place = in_place_updates(graph)
    kept = len(graph.outputs) - len(graph.updated)
    new_values = {k: node for k, node in zip(graph.updated, graph.outputs[kept:]) if k not in in_place}
    deliveries = [(node, places.for_node(node, "result")) for node in (*graph.outputs[:kept], *new_values.values())]
    also = [need for plan in in_place.values() for need in plan.needs]

    placement = Placement([*(node for node, _ in deliveries), *also], environment.knows)
    commit: Block = []
    unit = Unit(placement, [commit], [])
    main = RegionScheduler(unit, placement.whole, environment).run(deliveries, also)
    for plan in in_place.values():
        plan.emit(environment, main, commit)
    results = [environment.tensor(place, node) for node, place in deliveries]

    blocks: list[Any] = unit.blocks
    for block in blocks:
        block[:] = finished(block)
    updates: dict[int, Tensor | None] = dict.fromkeys(in_place) | dict(zip(new_values, results[kept:]))
    program = Program(inputs, results[:kept], updates, blocks[1], blocks[0], unit.all_routines)
    for loop in [step for step in program.steps() if isinstance(step, Repeat)]:
        unroll(loop)
    plan_buffers(program)
    return program
