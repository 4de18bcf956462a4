"""The stage `emit`: each group as instructions. Every value is stored, whether or not anything will read it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from croton.graph.nodes import Node
from croton.graph.value import op_of
from croton.ir.places import Place, Slot
from croton.ir.program import Block, Branch, Copy, Force, Handover, Instruction, Program, Repeat
from croton.ir.traverse import Descent, descend
from croton.ops.agreement import Same
from croton.ops.loop import LoopParts, results_of
from croton.ops.lowering import Update
from croton.ops.reductions import Dot, Reduce
from croton.schedule.environment import Environment, Exports
from croton.schedule.fusion import FusedGraph, Group, Part, Write
from croton.schedule.in_place import InPlace
from croton.schedule.indexing import Indexer
from croton.schedule.kernels import KernelWriter, operation_of
from croton.schedule.regions import Choice, Control, Output, Region, Thunk, changing_carries
from croton.schedule.unfused import call, copy_into, gemm


def emit(fused: FusedGraph) -> Program:
    placed, emitter = fused.placed, _Emitter(fused)
    environment, main, commit = emitter.environment, list[Instruction](), list[Instruction]()
    for node in placed.inputs:
        environment.places.bind(node, environment.new_place(node, "input"))
        environment.places.bind_all({size: environment.new_slot("int64") for size in node.shape if size.known is None})
    inputs = [environment.placed(environment.place(node), node) for node in placed.inputs]
    targets = [environment.new_place(node, "result") for node in placed.whole.results]
    setup: list[Instruction] = []
    if placed.preparation:
        descend(emitter.thunk(placed.preparation, setup))
    is_prepared = next(reversed(emitter.thunks), None)
    descend(emitter.region(placed.whole, targets, main))
    for plan in placed.in_place.values():
        commit.append(_in_place(environment, plan, main))
    results = list(map(environment.placed, targets, placed.whole.results))
    kept = len(results) - len(placed.replaced)
    updates = dict.fromkeys(placed.in_place) | dict(zip(placed.replaced, results[kept:]))
    return Program(inputs, results[:kept], updates, main, commit, emitter.thunks, setup, is_prepared=is_prepared)


def _in_place(environment: Environment, plan: InPlace, main: list[Instruction]) -> Instruction:
    target = environment.place(plan.variable)
    if plan.product is not None and plan.scale is not None:
        product = gemm(environment, plan.product, target, main, Indexer(environment, ()).read(plan.scale, []))
        return replace(product, operations=[*product.operations, operation_of(plan.update, 0)])
    writer = KernelWriter(environment, environment.facts.domain(op_of(plan.update, Update).written_shape(plan.update)))
    writer.update(plan.update, target)
    return writer.finish()


class _Targets(dict[Node, Place]):
    """Where a region's nodes go. What it must deliver is computed straight into place, and the rest gets a new one."""

    def __init__(self, environment: Environment, deliveries: Mapping[Node, Place]) -> None:
        super().__init__(deliveries)
        self._environment = environment
        self.prepared: set[Node] = set()  # arrays that several pieces write, once the first has come

    def __missing__(self, node: Node) -> Place:
        return self.setdefault(node, self._environment.new_place(node))

    def bind(self, node: Node) -> Place:
        self._environment.places.bind(node, self[node])
        return self[node]


class _Emitter:
    def __init__(self, fused: FusedGraph) -> None:
        self.environment, self._plans = Environment(), fused.plans
        self.thunks: dict[Slot, Block] = {}
        self._exports: dict[Thunk, Exports] = {}

    def region(self, region: Region, places: Sequence[Place], block: list[Instruction]) -> Descent:
        """Put its results in `places`. What it computes stays bound in the environment."""
        self._force(region, block)
        return self._work(region, places, block)

    def _work(self, region: Region, places: Sequence[Place], block: list[Instruction]) -> Descent:
        environment, plan = self.environment, self._plans[region]
        targets = self._early(region, places, block)
        for group in plan.groups:
            piece = group.pieces[0]
            if group.domain is not None:
                self._kernel(group, targets, block)
            elif isinstance(piece, Control):
                yield self._control(piece, targets, block)
            else:
                assert isinstance(piece, Node)
                self._whole_arrays(piece, targets, block)
        for node, place in zip(region.results, places, strict=True):
            block += copy_into(environment, node, place)

    def _force(self, region: Region, block: list[Instruction]) -> None:
        for thunk in region.forced:
            block.append(Force(self._exports[thunk].done))
            self.environment.adopt(self._exports[thunk])
            self.environment.facts.adopt(self._plans[thunk.regions[0]].learned.equal_to)

    def _early(self, region: Region, places: Sequence[Place], block: list[Instruction]) -> _Targets:
        """A check of sizes is relied on only by what follows it, so facts are learned again here, one by one."""
        environment, facts, plan = self.environment, self.environment.facts, self._plans[region]
        targets = _Targets(environment, dict(zip(region.results[::-1], places[::-1])))
        for scalars in plan.scalars:
            writer = KernelWriter(environment, ())
            for node in scalars:
                if type(node.op) is Same and len(set(map(facts.find, node.inputs))) == 1:
                    environment.places.bind(node, environment.place(node.inputs[0]))
                else:
                    writer.compute(node, targets.bind(node))
                facts.learn_check(node)
            block.append(writer.finish())
        facts.adopt(*plan.learned)
        bases = {facts.plain_base(node): place for node, place in zip(region.results[::-1], places[::-1])}
        return _Targets(environment, {base: place for base, place in bases.items() if base is not None})

    def _kernel(self, group: Group, targets: _Targets, block: list[Instruction]) -> None:
        assert group.domain is not None
        environment, writer = self.environment, KernelWriter(self.environment, group.domain)
        for piece in group.pieces:
            if isinstance(piece, Node):
                place = targets.bind(piece)
                block += environment.reserve(place, piece.shape, piece.origins)
                (writer.reduce if type(piece.op) is Reduce else writer.compute)(piece, place)
            elif isinstance(piece, Write):
                if piece.result not in targets.prepared:
                    block += copy_into(environment, piece.start, targets[piece.result])
                    targets.prepared.add(piece.result)
                writer.update(piece.update, targets.bind(piece.result))
            elif isinstance(piece, Part):
                if piece.joined not in targets.prepared:
                    block += environment.reserve(targets[piece.joined], piece.joined.shape, piece.joined.origins)
                    targets.prepared.add(piece.joined)
                writer.join(piece, targets.bind(piece.joined))
            else:
                assert isinstance(piece, Output)
                writer.output(piece, environment.place(piece.history))
        block.append(writer.finish())

    def _whole_arrays(self, node: Node, targets: _Targets, block: list[Instruction]) -> None:
        places = [targets.bind(result) for result in node.outputs]
        if type(node.op) is Dot:
            product = gemm(self.environment, node, places[0], block)
            block += [*self.environment.reserve(places[0], node.shape, node.origins), product]
        else:
            block += call(self.environment, node, places)

    def _control(self, control: Control, targets: _Targets, block: list[Instruction]) -> Descent:
        if isinstance(control, Thunk):
            return self.thunk(control, block)
        return (
            self._branch(control, targets, block)
            if isinstance(control, Choice)
            else self._loop(control, targets, block)
        )

    def _branch(self, choice: Choice, targets: _Targets, block: list[Instruction]) -> Descent:
        sides: list[list[Instruction]] = [[], []]
        for region, side in zip(choice.regions, sides):
            with self.environment.region():
                yield self.region(region, [targets[node] for node in choice.nodes], side)
        condition = self.environment.slot(choice.nodes[0].inputs[0])
        block.append(Branch(condition, sides[0], sides[1], operations=list(map(operation_of, choice.nodes))))
        for node in choice.nodes:
            targets.bind(node)

    def thunk(self, thunk: Thunk, block: list[Instruction]) -> Descent:
        """Its flag is cleared in `block`."""
        environment, (region,), body = self.environment, thunk.regions, list[Instruction]()
        done, forced = environment.new_slot("bool"), [self._exports[other] for other in region.forced]
        with environment.region():
            self._force(region, body)
            start = environment.places.mark()
            yield self._work(region, (), body)
            self._exports[thunk] = Exports(done, environment.places.bound_since(start), forced)
        self.thunks[done] = body
        block.append(Copy(done, environment.number(False, "bool")))

    def _loop(self, loop: Control, targets: _Targets, block: list[Instruction]) -> Descent:
        environment, (node,), (step,) = self.environment, loop.nodes, loop.regions
        parts, results = LoopParts.of(node), results_of(node)
        counter, steps_run = environment.new_slot("int64"), environment.new_slot("int64")
        carries = {carry: targets[last] for carry, last in zip(parts.carries, results.lasts)}
        for carry, place in carries.items():
            block += copy_into(environment, carry.inputs[0], place)
        stop = None if parts.stop is None else environment.new_slot("bool")
        for history in results.histories:
            block += environment.reserve(targets[history], [] if stop else history.shape, node.origins)
        made = {results.steps_run: steps_run} | {result: targets[result] for result in node.outputs[1:]}
        spares = {carry: environment.new_place(carry) for carry in changing_carries(parts)}

        body: list[Instruction] = []
        with environment.region(parts.scope.id):
            environment.places.bind_all({parts.scope.counter(): counter, **carries, **made})
            # The bound of a loop that stops early may be far more than memory holds, so its histories grow.
            for history in results.histories if stop else ():
                body += environment.reserve(made[history], history.shape, node.origins, keep=True)
            yield self.region(step, [*spares.values(), *([stop] if stop else [])], body)
        body += [Handover(carries[carry], spare) for carry, spare in spares.items()]
        trips, operations = environment.slot(parts.trips), [operation_of(node)]
        block.append(Repeat(trips, counter, steps_run, stop, parts.reverse, body, parts.name, operations=operations))
        environment.places.bind_all(made)
