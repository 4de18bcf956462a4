"""An image's flat records and their counts, as the steps that a person reads."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from croton.backends.cpu.assemble import Image
from croton.backends.cpu.runtime.link import thread_count
from croton.backends.description import Amount, StepInfo, amount_value
from croton.graph.types import Array
from croton.graph.variables import Variable
from croton.profiling.record import Body, Kind, Line, Operation, Step, Where

_DEEPEST = 30  # reports recurse over bodies, so steps that are nested more deeply are listed at this depth
_CONTROL = ("end", "taken", "iterate", "ensure", "routine", "move")
_PLAIN_NAMES = {"fill": "fill an array", "copy": "copy an array", "branch": "ifelse"}
_CHECKS = ("same", "check")
_COSTLY = 4
_RESULTS = ("sum", "prod", "max", "min", "all", "any", "scatter", "gather", "concatenate", "set_", "inc_")


class Counts(NamedTuple):
    """For each record: its own seconds, its runs, and the jobs that it gave to the thread pool."""

    seconds: Array
    runs: Array
    jobs: Array | None


class StepTable:
    """Records too small to name count as part of a step: an allocation of the step that fills it, a jump of its loop."""

    def __init__(self, image: Image, order: Sequence[Variable]) -> None:
        self.infos, self.order = image.steps, order
        self.shown = [number for number, info in enumerate(self.infos) if _is_shown(info)]
        self.owners: list[int | None] = self._owners()
        self._operations = {number: self._operations_of(self.infos[number]) for number in self.shown}
        self._names = {number: self._name(number) for number in self.shown}
        self.operation_count = sum(map(len, self._operations.values()))
        self._reads = self._dependencies()
        amounts = [amount for info in self.infos for amount in (info.bytes_moved, info.flops)]
        self._size_words = sorted({word for amount in amounts for _, words in amount for word in words})

    def _owners(self) -> list[int | None]:
        """The shown step whose time each record's is part of. None stands for the call's overhead."""
        shown, owners = set(self.shown), []
        writers: dict[int, int] = {}
        for number in reversed(range(len(self.infos))):
            info = self.infos[number]
            owner = number if number in shown else info.parent if info.parent in shown else None
            if number in shown:
                writers.update(dict.fromkeys(info.writes, number))
            elif info.kind == "reserve" and (writer := writers.get(info.writes[0])) is not None:
                owner = writer if self.infos[writer].parent == info.parent else owner
            owners.append(owner)
        return owners[::-1]

    def _dependencies(self) -> dict[int, list[int]]:
        writers: dict[int, int] = {}
        reads = {}
        for number, info in enumerate(self.infos):
            sources = [writers[place] for place in (*info.reads, *info.writes) if place in writers]
            if number in self._names:
                reads[number] = sorted(set(sources))
                writers.update(dict.fromkeys(info.writes, number))
            elif sources and info.kind != "reserve":
                writers.update(dict.fromkeys(info.writes, sources[0]))
        return reads

    def lines(self, origins: Sequence[int]) -> list[Line]:
        return list(dict.fromkeys(Line(*self.order[position].origin) for position in origins))

    def _operations_of(self, info: StepInfo) -> list[Operation]:
        return [Operation(name, cost, self.lines(origins)) for name, cost, origins in info.operations]

    def _name(self, number: int) -> str:
        info = self.infos[number]
        if info.kind in ("repeat", "recurrence"):
            lines = self._operations[number][0].lines
            name = "scan" + (f" {info.name}" if info.name else "")
            name = f"gradient of {name}" if lines and all(line.backward for line in lines) else name
            return name + (" (scalars, timed whole)" if info.kind == "recurrence" else "")
        if info.kind == "kernel":
            return kernel_name(self._operations[number])
        if info.kind == "gemm":
            return "matrix product"
        return _PLAIN_NAMES.get(info.kind) or (info.operations[0].name if info.operations else info.kind)

    def sizes_differ(self, frames: Sequence[Array]) -> bool:
        return len({frame[self._size_words].tobytes() for frame in frames}) > 1

    def steps(self, counts: Counts, frames: Sequence[tuple[float, Array]]) -> list[Step]:
        """The outermost steps. Sizes come from `frames`, each with the share of the calls that it stands for."""
        distinct: dict[bytes, tuple[float, Array]] = {}
        for weight, frame in frames:
            key = frame[self._size_words].tobytes()
            distinct[key] = weight + distinct.pop(key, (0.0,))[0], frame
        runs = counts.runs.tolist()
        steps = {number: self._step(number, runs[number], list(distinct.values())) for number in self.shown}
        for number, (info, owner, seconds) in enumerate(zip(self.infos, self.owners, counts.seconds.tolist())):
            if owner is not None:
                steps[owner].seconds += seconds
            if info.kind == "iterate" and info.parent is not None:
                steps[info.parent].bodies[0].runs = runs[number]
            elif info.kind == "taken" and info.parent is not None:
                first, second = steps[info.parent].bodies
                first.runs, second.runs = runs[number], max(runs[info.parent] - runs[number], 0)
            if counts.jobs is not None and number in steps and steps[number].kind in (Kind.KERNEL, Kind.LIBRARY):
                steps[number].threads = thread_count() if counts.jobs[number] else 1
        return self._nested(steps)

    def _nested(self, steps: dict[int, Step]) -> list[Step]:
        outermost: list[Step] = []
        homes: dict[int, tuple[list[Step], int, int | None]] = {}  # each step's list, depth and enclosing step
        for number, step in steps.items():
            parent = self.infos[number].parent
            if parent is None or parent not in steps:
                homes[number] = outermost, 0, None
            elif homes[parent][1] == _DEEPEST:
                homes[number] = homes[parent]
            else:
                homes[number] = steps[parent].bodies[self.infos[number].side].steps, homes[parent][1] + 1, parent
            homes[number][0].append(step)
        for number in reversed(steps):
            if (parent := homes[number][2]) is not None:
                steps[parent].seconds += steps[number].seconds
        return outermost

    def _step(self, number: int, runs: int, frames: Sequence[tuple[float, Array]]) -> Step:
        info = self.infos[number]

        def total(amount: Amount) -> int:
            return round(runs * sum(weight * amount_value(amount, frame) for weight, frame in frames))

        step = Step(number, self._names[number], _kind(info), Where.CPU, 0.0, runs, dtype=info.dtype)
        step.operations, step.reads = self._operations[number], self._reads[number]
        shape = tuple(amount_value(size, frames[-1][1]) for size in info.shape) if frames and runs else ()
        if info.bytes_moved or info.flops:
            step.bytes, step.flops = total(info.bytes_moved), total(info.flops)
        if info.kind == "branch":
            step.bodies = [Body("then", 0), Body("else", 0)]
        elif info.kind == "repeat":
            step.bodies = [Body("body", 0)]
        elif info.kind == "recurrence":
            step.bodies = [Body("body", total(info.shape[0]))]
        elif info.kind == "gemm" and shape:
            step.shapes = [shape[:2], shape[1:]]
        elif info.kind == "python":
            step.where, step.reason = Where.PYTHON, "this Op has no native code"
        if shape and not step.shapes and not step.bodies:
            step.shapes = [shape]
        return step


def _is_shown(info: StepInfo) -> bool:
    return info.kind not in (*_CONTROL, "reserve") and (info.kind != "copy" or bool(info.bytes_moved))


def _kind(info: StepInfo) -> Kind:
    if info.kind == "kernel" and not info.shape and info.dtype[:1] != "f":
        return Kind.BOOKKEEPING
    kinds = {"repeat": Kind.LOOP, "recurrence": Kind.LOOP, "branch": Kind.BRANCH, "python": Kind.PYTHON}
    return (kinds | {"gemm": Kind.LIBRARY, "call": Kind.LIBRARY}).get(info.kind, Kind.KERNEL)


def kernel_name(operations: Sequence[Operation]) -> str:
    """`2 exp, sum and 9 more`: the costliest operations, and those that shape the result."""
    costs: Counter[str] = Counter()
    counts = Counter(operation.name.partition("[")[0] for operation in operations if operation.name not in _CHECKS)
    if not counts:
        return "check sizes" if operations else "copy an array"
    for operation in operations:
        name = operation.name.partition("[")[0]
        costs[name] += math.ceil(operation.cost) + _COSTLY * name.startswith(_RESULTS)
    notable = [name for name in counts if costs[name] >= _COSTLY * counts[name]]
    chosen = sorted(counts if len(counts) <= 3 or not notable else notable, key=lambda name: -costs[name])[:3]
    names = [name if counts[name] == 1 else f"{counts[name]} {name}" for name in counts if name in chosen]
    rest = counts.total() - sum(counts[name] for name in chosen)
    return ", ".join(names) + (f" and {rest} more" if rest else "")
