"""What the findings need to know of the user's graph. It is worked out only when a report is made."""

from __future__ import annotations

import linecache
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from croton.backends.description import Description
from croton.compile.build import Build
from croton.graph.leaves import Size, array_key
from croton.graph.purposes import Purpose
from croton.graph.types import Array
from croton.graph.variables import SharedVariable, Variable
from croton.ir.program import Operation
from croton.ops.elementwise import CAST, Map, function_of
from croton.ops.reductions import Dot
from croton.ops.slices import Slice
from croton.ops.transpose import Transpose
from croton.ops.views import Broadcast
from croton.profiling.analysis import own_seconds, step_seconds
from croton.profiling.measure import switches
from croton.profiling.measure.samples import Samples
from croton.profiling.record import PREPARES_DATA, Line, Observation, Profile, walk
from croton.profiling.words import place

_MOST_FORWARD_PARTS = 64
_FEWEST_COLUMNS = 4
_EXPLICIT_CAST = re.compile(r"""(astype|cast)\(.*(float64|double)|dtype\s*=\s*\S*(float64|double)""")


def observations(
    build: Build, samples: Samples, profile: Profile, descriptions: Sequence[Description]
) -> list[Observation]:
    if not samples.fingerprints or step_seconds(profile) <= 0:
        return []
    graph = _TimedGraph(build, samples, profile, [x for info in descriptions for x in info.operations])
    return [*graph.one_hot_products(), *graph.promotions(), *graph.eager_switches(), *graph.forward_parts()]


def _line(x: Variable) -> Line:
    return Line(*x.origin)


def _described(x: Variable) -> str:
    kind = "constant" if x.known is not None else "shared variable" if isinstance(x, SharedVariable) else "argument"
    kind = kind if x.owner is None else "size" if type(x.op) is Size else "value"
    return f"{kind} {x.name!r}" if x.name else f"{kind} made at {place(_line(x))}"


def _is_one_hot(matrix: Array) -> bool:
    if matrix.shape[1] < _FEWEST_COLUMNS or not len(matrix) or np.count_nonzero(matrix[0]) > 1:
        return False
    return bool((np.count_nonzero(matrix, axis=1) == 1).all() and (matrix.max(axis=1) == 1).all())


class _TimedGraph:
    """The user's graph, with an estimate of the time of each operation that it became."""

    def __init__(self, build: Build, samples: Samples, profile: Profile, operations: Sequence[Operation]) -> None:
        self.operations = operations
        self.build, self.order, self.samples = build, build.order, samples
        self.leaves, self.total = build.signature.positions, step_seconds(profile)
        self.parts: list[tuple[str, tuple[int, ...], float]] = []  # name, origins, seconds
        for step in walk(profile.steps):
            each = own_seconds(step) / max(sum(operation.cost for operation in step.operations), 1)
            self.parts += [(x.name, x.origins, x.cost * each) for x in step.operations if x.origins]
        preparing = [x for step in walk(profile.steps) if step.reason == PREPARES_DATA for x in step.operations]
        self.summarised = {position for x in preparing for position in x.origins}
        self.seconds: dict[int, float] = defaultdict(float)
        for _, origins, seconds in self.parts:
            for position in origins:
                self.seconds[position] += seconds / len(origins)

    def seconds_of(self, positions: Collection[int]) -> float:
        return sum(self.seconds.get(position, 0.0) for position in positions)

    def _computed(self) -> Iterator[tuple[int, Variable]]:
        return ((position, x) for position, x in enumerate(self.order) if x.owner and x not in self.leaves)

    def one_hot_products(self) -> Iterator[Observation]:
        products: dict[Variable, list[int]] = defaultdict(list)
        for position, x in self._computed():
            for operand in x.inputs if type(x.op) is Dot else ():
                while operand not in self.leaves and (
                    type(operand.op) in (Transpose, Broadcast, Slice) or function_of(operand) is CAST
                ):
                    operand = operand.inputs[0]
                if operand in self.leaves and operand.ndim == 2:
                    products[operand].append(position)
        for matrix, positions in products.items():
            if not self.summarised.isdisjoint(positions):
                continue
            shared = isinstance(matrix, SharedVariable)
            value = (
                matrix.storage.get()
                if isinstance(matrix, SharedVariable)
                else self.samples.rows.get(self.leaves[matrix])
            )
            for rows in () if value is None else (value, value.T) if shared else (value,):
                if _is_one_hot(rows):
                    # A product's multiplication and its sum can have different origins, so both count in full.
                    seconds = sum(seconds for _, origins, seconds in self.parts if set(origins) & set(positions))
                    details: dict[str, str | float] = {"matrix": f"({_described(matrix)})", "columns": rows.shape[1]}
                    line = _line(self.order[positions[0]])
                    yield Observation("one-hot-dot", line, share=seconds / self.total, details=details)
                    break

    def promotions(self) -> Iterator[Observation]:
        """float64 arrays that come from float32 ones which met a wider operand, where the data are mostly float32."""
        inputs, argument_count = self.build.signature.inputs, len(self.build.signature.arguments)
        sizes = [(x.dtype, size) for x, size in zip(inputs, self.samples.sizes)]
        narrow = sum(size for dtype, size in sizes if dtype == "float32")
        if narrow <= sum(size for dtype, size in sizes[:argument_count] if dtype == "float64"):
            return
        starts: dict[Variable, tuple[Variable, Variable]] = {}  # each promoted variable's first promotion and its cause
        affected: dict[tuple[Variable, Variable], list[int]] = defaultdict(list)
        for position, x in self._computed():
            if x.dtype == "float64":
                start = next((starts[y] for y in x.inputs if y in starts), None) or self._promotion_at(x)
                if start:
                    starts[x] = start
                    affected[start] += [position]
        for (x, cause), positions in affected.items():
            details: dict[str, str | float] = {"cause": f"the {cause.dtype} {_described(cause)}"}
            yield Observation(
                "float64-upcast", _line(x), share=self.seconds_of(positions) / self.total, details=details
            )

    def _promotion_at(self, x: Variable) -> tuple[Variable, Variable] | None:
        def unpadded(y: Variable) -> Variable:
            return y.inputs[0] if type(y.op) is Transpose else y

        def is_widened(y: Variable) -> bool:
            return function_of(y) is CAST and y.inputs[0].dtype == "float32" and y.origin == x.origin

        operands = [unpadded(y) for y in x.inputs if y.dtype == "float64"]
        wide = [y for y in operands if not is_widened(y)]
        widened = [y for y in operands if is_widened(y) and y.ndim and y.inputs[0].known is None]
        if type(x.op) not in (Map, Dot) or x.origin.backward or not wide or not widened:
            return None
        if _EXPLICIT_CAST.search(linecache.getline(*x.origin[:2])):
            return None
        cause = wide[0]
        while cause.dtype == "float64" and cause not in self.leaves:
            earlier = [
                y
                for y in cause.inputs
                if y.dtype == "float64" and not (function_of(y) is CAST and y.inputs[0].dtype == "float32")
            ]
            if not earlier and function_of(cause) is not CAST:
                break
            cause = (earlier or cause.inputs)[0]
        return x, cause

    def eager_switches(self) -> Iterator[Observation]:
        kept = [self.order[k] for x in self.operations if x.purpose is Purpose.SELECT for k in x.origins]
        kept = [x for x in dict.fromkeys(kept) if x not in self.leaves and switches.condition_of(x) is not None]
        if not kept:
            return
        for x, seconds in switches.wasted_seconds(self.build, kept, self.samples.conditions, self.seconds_of):
            name = getattr(switches.condition_of(x), "name", None)
            if seconds:
                yield Observation(
                    "eager-switch", _line(x), [], seconds / self.total, {"condition": name or "condition"}
                )

    def forward_parts(self) -> Iterator[Observation]:
        """The heaviest variables, each with a hash that is equal wherever the same thing is computed from the same."""
        argument_count, hashes = len(self.build.signature.arguments), {}
        for x in self.order:
            if (position := self.leaves.get(x)) is not None:
                state = self.samples.shared_fingerprints[position - argument_count :][:1]
                hashes[x] = hash((id(x.storage), *state) if isinstance(x, SharedVariable) else (position, x.dtype))
            elif x.known is not None:
                hashes[x] = hash(array_key(x.known))
            else:
                hashes[x] = hash((x.op, x.index, *(hashes[y] for y in x.inputs)))
        seconds: dict[int, float] = defaultdict(float)
        for _, origins, part in self.parts:
            forward = [self.order[position] for position in origins if not self.order[position].origin.backward]
            for x in forward:
                seconds[hashes[x]] += part / len(forward)
        for key in sorted(seconds, key=lambda key: -seconds[key])[:_MOST_FORWARD_PARTS]:
            if (share := seconds[key] / self.total) >= 0.002:
                yield Observation("forward-pass", share=share, fingerprint=f"{key & (1 << 64) - 1:x}")
