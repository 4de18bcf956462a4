"""Scheduling one region: its nodes become tasks, the tasks groups, and the groups steps."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from croton.graph.nodes import Node
from croton.graph.traverse import toposort
from croton.ops import scalar
from croton.ops.agreement import Same
from croton.ops.branch import IfElse
from croton.ops.elementwise import function_of
from croton.ops.gather import Gather, Scatter
from croton.ops.loop import Loop
from croton.ops.reductions import Dot, Reduce
from croton.ops.sizes import integer
from croton.ops.slices import SliceUpdate
from croton.ops.views import Concatenate, Iota, Reshape
from croton.schedule import control, writes
from croton.schedule.environment import Environment
from croton.schedule.grouping import Task, group
from croton.schedule.kernels import KernelBuilder
from croton.schedule.kinds import is_elementwise, is_view, keeps_order, producer, strict_needs
from croton.schedule.placement import Choice, Placement, Region
from croton.schedule.program import Place, Routine
from croton.schedule.steps import Block, copy_into, external_call, gemm, plain_base

# LLVM's time grows faster than a function's length, so longer groups are cut into several kernels.
_MOST_TASKS = 192


class Source(NamedTuple):
    """What reading a view comes down to."""

    base: Node | None
    in_order: bool
    scalars: frozenset[Node]  # late sizes and checks along the way


@dataclass
class Assembly:
    """An array that several tasks write into. Whichever runs first prepares it."""

    node: Node
    start: Node | None
    tasks: list[Task] = field(default_factory=list)
    place: Place | None = None
    written: int = 0


@dataclass
class Unit:
    """A function, or a loop's step: the regions of one placement."""

    placement: Placement
    blocks: list[Block]  # every block of the program, to be finished at the end
    all_routines: list[Routine]
    schedulers: dict[Region, RegionScheduler] = field(default_factory=dict)
    routines: dict[Region, Routine] = field(default_factory=dict)


def cost_of(node: Node) -> int:
    function = function_of(node)
    return function.cost if function else 4 if type(node.op) is Gather else 1


class RegionScheduler:
    def __init__(self, unit: Unit, region: Region, environment: Environment) -> None:
        self.unit, self.region, self.environment, self.facts = unit, region, environment, environment.facts
        self.block: Block = []
        unit.blocks.append(self.block)
        unit.schedulers[region] = self
        self._targets: dict[Node, Place] = {}
        self._tasks: list[Task] = []
        self._makers: dict[Node, list[Task]] = {}
        self._sources: dict[Node, Source] = {}
        self._assemblies: dict[Node, Assembly] = {}
        self._branches: dict[Choice, Task] = {}
        self._choice_needs: dict[Choice, list[Node]] = {}
        self._uses: Counter[Node] = Counter()

    def run(
        self, deliveries: Sequence[tuple[Node, Place]], also: Sequence[Node] = (), rows: Sequence[writes.Row] = ()
    ) -> Block:
        """Put each delivery's value in its place, and compute `also`."""
        roots = [*(node for node, _ in deliveries), *also, *(x for row in rows for x in (row.value, *row.checks))]
        order = toposort(self._unknown(roots), self._needs)
        late = self._run_early_scalars(order)
        for node in order:
            if type(node.op) is Reshape:
                self.facts.learn_reshape(node, lambda size: self.environment.knows(self.facts.find(size)))
        for node, target in deliveries:
            if (base := plain_base(self.environment, node)) is not None:
                self._targets.setdefault(base, target)
        for node in late:
            self._add(node)
        for row in rows:
            task = self._task(row.value.shape, partial(writes.write_row, row))
            self._link(task, [row.value], row.checks)
        for members in group(self._tasks):
            self._emit(members)
        for node, target in deliveries:
            self.block += copy_into(self.environment, node, target)
        return self.block

    def inner(self, region: Region) -> RegionScheduler:
        """A scheduler for a branch's side or a routine."""
        assert region.parent is not None
        outer = self.unit.schedulers[region.parent].environment
        return RegionScheduler(self.unit, region, Environment(outer.places, outer))

    def step(self, environment: Environment, roots: Sequence[Node]) -> RegionScheduler:
        """A scheduler for the step of a loop."""
        placement = Placement(roots, environment.knows)
        return RegionScheduler(Unit(placement, self.unit.blocks, self.unit.all_routines), placement.whole, environment)

    def new_place(self, node: Node) -> Place:
        return self._targets.get(node) or self.environment.places.for_node(node)

    def _unknown(self, nodes: Iterable[Node]) -> list[Node]:
        """What is still to be computed. A routine needs nothing of its callers, so it is run on sight, first."""
        found = []
        for node in map(producer, nodes):
            home = self.unit.placement.homes.get(node, self.region)
            if home.callers and home is not self.region and not self.environment.knows(node):
                control.ensure(self, home)
            if not self.environment.knows(node):
                found.append(node)
        self._uses.update(found)
        return found

    def _needs(self, node: Node) -> Sequence[Node]:
        if type(node.op) is not IfElse:
            return self._unknown(strict_needs(node))
        choice = self.unit.placement.choices[node]
        if choice not in self._choice_needs:
            own = [need for member in choice.nodes for need in strict_needs(member)]
            self._choice_needs[choice] = self._unknown([*own, *self.unit.placement.captured(choice, self.region)])
        return self._choice_needs[choice]

    def _run_early_scalars(self, order: Sequence[Node]) -> list[Node]:
        """Compute first the scalars that need no array work, learn from their checks, and give the other nodes."""
        late: dict[Node, None] = {}
        builder = None
        for node in order:
            simple = is_view(node) or (node.ndim == 0 and is_elementwise(node))
            if not simple or any(producer(need) in late for need in node.deps):
                late[node] = None
                continue
            if is_view(node):
                continue
            if type(node.op) is not Same or len({self.facts.find(size) for size in node.inputs}) > 1:
                if builder is None or len(builder.values) >= _MOST_TASKS:
                    builder = KernelBuilder(self.environment, ())
                    self.block.append(builder)
                self._compute(node, builder)
            else:
                self.environment.found[node] = partial(self.environment.place, node.inputs[0])
            for size in node.inputs if type(node.op) is Same else ():
                self.facts.unite(node, size)
        self.facts.learn_consequences([node for node in order if node.ndim == 0 and node not in late])
        return list(late)

    def _compute(self, node: Node, builder: KernelBuilder) -> None:
        builder.compute(node, cost_of(node))
        self.environment.found[node] = partial(self._store, node, builder)

    def _store(self, node: Node, builder: KernelBuilder) -> Place:
        place = self.new_place(node)
        builder.before += self.environment.reserve(place, node.shape, node.origins)
        builder.write(place, builder.offset(builder.own_index(node.shape), node.shape), builder.values[node])
        return place

    def _task(self, shape: Sequence[Node] | None, emit: Callable[..., Any]) -> Task:
        task = Task(None if shape is None else self.facts.domain(shape), emit)
        self._tasks.append(task)
        return task

    def _source(self, node: Node) -> Source:
        return self._sources.get(node) or Source(node, True, frozenset())

    def _link(self, task: Task, aligned: Iterable[Node], others: Iterable[Node] = ()) -> None:
        """Make a task wait for what it reads: `aligned` at its own index if domains agree, `others` anywhere."""
        for nodes, may_fuse in ((aligned, True), (others, False)):
            for node in nodes:
                base, in_order, scalars = self._source(node)
                fuses = may_fuse and (in_order or not task.domain)
                for read in (base, *sorted(scalars, key=lambda x: x.serial)):
                    for maker in self._makers.get(producer(read), ()) if read else ():
                        together = fuses and maker.movable and maker.domain == task.domain
                        (task.beside if together else task.after).append(maker)

    def _add(self, node: Node) -> None:
        kind = type(node.op)
        if is_view(node):
            base, in_order, scalars = Source(None, False, frozenset()) if kind is Iota else self._source(node.inputs[0])
            own = [x for x in node.deps[kind is not Iota :] if producer(x) in self._makers]
            self._sources[node] = Source(base, in_order and keeps_order(node), scalars.union(own))
        elif is_elementwise(node):
            task = self._task(node.shape, partial(self._compute, node))
            task.movable, self._makers[node] = True, [task]
            anywhere = node.inputs[:1] if kind is Gather and task.domain else ()
            self._link(task, node.deps, anywhere)
        elif kind is Reduce:
            task = self._task(node.inputs[0].shape, partial(self._reduce, node))
            self._makers[node] = [task]
            self._link(task, node.inputs, node.deps[1:])
        elif kind in (SliceUpdate, Scatter):
            self._add_update(node)
        elif kind is Concatenate:
            self._add_concatenation(node)
        elif kind is IfElse:
            choice = self.unit.placement.choices[node]
            if choice not in self._branches:
                self._branches[choice] = self._task(None, lambda: control.branch(self, choice))  # no C frame
                self._link(self._branches[choice], (), self._choice_needs[choice])
            self._makers[node] = [self._branches[choice]]
        else:
            emit = control.loop if kind is Loop else RegionScheduler._dot if kind is Dot else RegionScheduler._external
            self._makers[node] = [self._task(None, partial(emit, self, node))]
            self._link(self._makers[node][0], (), strict_needs(node))

    def _add_update(self, node: Node) -> None:
        x = node.inputs[0]
        # Additions commute, so a chain of them shares one array, and may share one kernel.
        assembly = self._assemblies.get(x)
        only_reader = self._uses[x] == 1 and x not in node.inputs[1:]
        if assembly is None or node.op.mode != "add" or not only_reader or len(assembly.tasks) >= 32:
            assembly = Assembly(node, x)
        assembly.node = node
        if node.op.mode == "add":
            self._assemblies[node] = assembly
        task = self._task(writes.written_shape(node), partial(self._write, assembly, writes.write_update, node))
        assert assembly.start is not None
        operands, waits = (
            [need for need in node.deps if need is not x] + [node.inputs[1]],
            [assembly.start, *node.shape],
        )
        # If the new values were computed beside the write, the old array would still be in use, and be copied.
        reuses_memory = plain_base(self.environment, assembly.start) is not None and not task.domain
        self._link(task, () if reuses_memory else operands, waits + operands * reuses_memory)
        self._makers[node] = assembly.tasks = [*assembly.tasks, task]

    def _add_concatenation(self, node: Node) -> None:
        assembly, start = Assembly(node, None), integer(0)
        sizes = [need for need in node.deps if need.ndim == 0]
        for part in node.inputs:
            task = self._task(part.shape, partial(self._write, assembly, writes.write_part, node, part, start))
            self._link(task, [part], sizes)
            assembly.tasks.append(task)
            start = scalar.add(start, part.shape[node.op.axis])
        self._makers[node] = assembly.tasks

    def _write(self, assembly: Assembly, write: Callable[..., None], *arguments: Any) -> None:
        *operands, builder = arguments
        node = assembly.node
        if assembly.place is None:
            assembly.place = self.new_place(node)
            if assembly.start is None:
                builder.before += self.environment.reserve(assembly.place, node.shape, node.origins)
            else:
                builder.before += copy_into(self.environment, assembly.start, assembly.place)
        write(builder, *operands, assembly.place)
        assembly.written += 1
        if assembly.written == len(assembly.tasks):
            self.environment.found[node] = assembly.place

    def _reduce(self, node: Node, builder: KernelBuilder) -> None:
        place = self.environment.found[node] = self.new_place(node)
        builder.before += self.environment.reserve(place, node.shape, node.origins)
        builder.reduce(node, place)

    def _dot(self, node: Node) -> None:
        place = self.environment.found[node] = self.new_place(node)
        step = gemm(self.environment, node, place, self.block)
        self.block += [*self.environment.reserve(place, node.shape, node.origins), step]

    def _external(self, node: Node) -> None:
        places = [self.new_place(result) for result in node.outputs]
        self.block += external_call(self.environment, node, places)
        self.environment.found.update(zip(node.outputs, places))

    def _emit(self, members: Sequence[Task]) -> None:
        domain = members[0].domain
        if domain is None:
            members[0].emit()
            return
        for first in range(0, len(members), _MOST_TASKS):
            builder = KernelBuilder(self.environment, domain)
            self.block.append(builder)
            for task in members[first : first + _MOST_TASKS]:
                task.emit(builder)
