"""Branches, loops and routines as steps."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from croton.graph.nodes import Node, current_interner
from croton.ops.agreement import same
from croton.ops.loop import LoopParts
from croton.schedule.environment import Environment
from croton.schedule.kernels import operation_of
from croton.schedule.placement import Choice, Region
from croton.schedule.program import Branch, Buffer, Copy, Ensure, Move, Place, Repeat, Reserve, Routine, Step
from croton.schedule.steps import copy_into
from croton.schedule.writes import Row

if TYPE_CHECKING:
    from croton.schedule.regions import RegionScheduler


def branch(scheduler: RegionScheduler, choice: Choice) -> None:
    targets = {node: scheduler.new_place(node) for node in choice.nodes}
    sides: list[Any] = [
        scheduler.inner(side).run([(node.inputs[position], target) for node, target in targets.items()])
        for position, side in enumerate(choice.sides, 1)
    ]
    condition = scheduler.environment.slot(choice.nodes[0].inputs[0])
    scheduler.block.append(Branch(condition, *sides, operations=[operation_of(node) for node in choice.nodes]))
    scheduler.environment.found.update(targets)


def ensure(scheduler: RegionScheduler, region: Region) -> None:
    unit, places = scheduler.unit, scheduler.environment.places
    if region not in unit.routines:
        assert region.parent is not None
        body: Any = scheduler.inner(region).run([], region.nodes)
        unit.routines[region] = Routine(places.slot("bool"), body)
        unit.all_routines.append(unit.routines[region])
        unit.schedulers[region.parent].block.insert(0, Copy(unit.routines[region].done, places.number(False, "bool")))
    scheduler.block.append(Ensure(unit.routines[region]))
    scheduler.environment.adopt(unit.schedulers[region].environment)


def loop(scheduler: RegionScheduler, node: Node) -> None:
    outer, parts, results = scheduler.environment, LoopParts.of(node), node.op.results(node.outputs)
    current_interner().origins = node.origins  # of the checks that carries and outputs keep their shapes
    places, counter = outer.places, parts.scope.counter()
    inner = Environment(places, outer, parts.scope.id)
    counter_slot = inner.found[counter] = places.slot("int64")
    steps_run = inner.found[results.steps_run] = places.slot("int64")
    made: dict[Node, Place] = {result: scheduler.new_place(result) for result in node.outputs[1:]}

    deliveries: list[tuple[Node, Place]] = []
    handovers: list[Step] = []
    checks: list[Node] = []
    for carry, following, last in zip(parts.carries, parts.nexts, results.lasts):
        place = inner.found[carry] = made[last]
        scheduler.block += copy_into(outer, carry.inputs[0], place)
        if following is not carry:
            spare = places.for_node(carry)
            deliveries.append((following, spare))
            handovers.append(Move(place, spare) if isinstance(place, Buffer) else Copy(place, spare))  # type: ignore[arg-type]
            checks += map(same, carry.shape, following.shape)
    stop = None
    if parts.stop is not None:
        stop = places.slot("bool")
        deliveries.append((parts.stop, stop))

    rows, growth = [], []
    for out, history in zip(parts.outs, results.histories):
        rows.append(Row(out, counter, made[history], list(map(same, history.shape[1:], out.shape))))
        if stop is None:
            scheduler.block += outer.reserve(made[history], history.shape, node.origins)
        else:
            # The bound of a loop that stops early may be far more than memory holds, so its history grows.
            scheduler.block += outer.reserve(made[history], [], node.origins)
            growth += inner.reserve(made[history], history.shape, node.origins)
    for step in growth:
        assert isinstance(step, Reserve)
        step.keep = True

    current_interner().origins = ()
    roots = [*parts.roots, *checks, *(check for row in rows for check in row.checks)]
    body: Any = scheduler.step(inner, roots).run(deliveries, checks, rows)
    body[:] = [*growth, *body, *handovers]
    repeat = Repeat(outer.slot(parts.trips), counter_slot, steps_run, stop, parts.reverse, body, parts.name)
    repeat.operations.append(operation_of(node))
    scheduler.block.append(repeat)
    outer.found.update(made | {results.steps_run: steps_run})
