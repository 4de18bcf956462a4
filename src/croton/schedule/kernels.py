"""Building one kernel: its expressions, its sinks, and the order of its loops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from croton.graph.nodes import Node
from croton.ops.agreement import MISMATCH, Same
from croton.ops.checks import Require
from croton.ops.gather import Gather
from croton.schedule.domains import Domain
from croton.schedule.environment import Environment
from croton.schedule.expressions import Expr, Poly
from croton.schedule.indexing import Indexer
from croton.schedule.kinds import VIEWS
from croton.schedule.program import Buffer, Extent, Fill, Kernel, Operation, Place, Sink, Step


def identity_of(combiner: str, dtype: str) -> Any:
    """The value that a reduction starts from."""
    if combiner not in ("maximum", "minimum") or dtype == "bool":
        return np.dtype(dtype).type(combiner in ("mul", "and", "minimum")).item()
    low, high = (-np.inf, np.inf) if dtype[0] == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return low if combiner == "maximum" else high


def operation_of(node: Node, cost: int = 1) -> Operation:
    return Operation(str(node.op), cost, node.origins)


class KernelBuilder(Indexer):
    """Stays open until the whole program is scheduled, since any later step may ask it to store a value."""

    def __init__(self, environment: Environment, domain: Domain) -> None:
        super().__init__(environment, domain)
        self.kernel = Kernel([], [], [], self.extents)
        self.before: list[Step | KernelBuilder] = []  # what prepares its targets
        self._reductions: list[Sink] = []

    def compute(self, node: Node, cost: int) -> None:
        """Compute an elementwise node here."""
        op, index = node.op, self.own_index(node.shape)
        if type(op) is Gather:
            value = self.read(node.inputs[0], self.through_positions(node, index))
        elif type(op) in VIEWS:
            value = self.read(node.inputs[0], self.index_into_input(node, index))
        elif type(op) is Same:
            value, *others = [self.read(size, []) for size in dict.fromkeys(map(self.facts.find, node.inputs))]
            for other in others:
                equal = self.expressions.make("call", "bool", [value, other], "eq")
                self._check(self.expressions.make("check", "bool", [equal, value, other], (ValueError, MISMATCH)), node)
        elif type(op) is Require:
            operands = [self.read(x, []) for x in node.inputs]
            self._check(self.expressions.make("check", "bool", operands, (op.error, op.message)), node)
            value = self.expressions.make("constant", "bool", (), True)
        else:
            operands = [self.operand(x, index) for x in node.inputs]
            value = self.expressions.make("call", node.dtype, operands, op.function.name)
            if op.can_fail:
                # Inside every loop, it does not fail where there is no element to fail on.
                value.loops = frozenset(range(len(self.extents)))
                self._check(value, node)
        self.values[node] = value
        self.kernel.operations.append(operation_of(node, cost))

    def _check(self, expr: Expr, node: Node) -> None:
        expr.origins = (expr.origins or ()) + node.origins
        self.kernel.checks.append(expr)

    def write(self, target: Place, offset: Poly, value: Expr, combiner: str | None = None) -> Sink:
        sink = Sink(target, self.expressions.affine(offset), value, combiner)
        self.kernel.sinks.append(sink)
        return sink

    def reduce(self, node: Node, target: Place) -> None:
        source = node.inputs[0]
        index = self.own_index(source.shape)
        kept = [position for axis, position in enumerate(index) if axis not in node.op.axes]
        offset, value = self.offset(kept, node.shape), self.read(source, index)
        self._reductions.append(self.write(target, offset, value, node.op.function.name))
        self.kernel.operations.append(operation_of(node))

    def finish(self) -> list[Step]:
        kernel, steps = self.kernel, finished(self.before)
        if not kernel.sinks and not kernel.checks:
            return steps
        kernel.loops = _merged(self._ordered_loops(), [e.detail for e in kernel.expressions() if e.kind == "affine"])
        for sink in self._reductions:
            sink.complete = _is_complete(sink, kernel.loops)
            if not sink.complete:
                assert isinstance(sink.target, Buffer) and sink.combiner
                start = self.environment.places.number(identity_of(sink.combiner, sink.value.dtype), sink.value.dtype)
                steps.append(Fill(sink.target, start, operations=kernel.operations[-1:]))
        return [*steps, kernel]

    def _ordered_loops(self) -> list[Extent]:
        """Innermost goes the loop along which most memory is contiguous."""
        loops = [Extent(index, length) for index, length in enumerate(self.extents)]
        sinks = self.kernel.sinks
        if len(loops) < 2 or any(sink.combiner is None and sink.may_repeat for sink in sinks):
            return loops  # the last write to a repeated index must stay the last
        offsets = [e.args[0] for e in self.kernel.expressions() if e.kind == "load"] + [sink.offset for sink in sinks]

        def scattered(loop: Extent) -> int:
            parts = [offset.detail.along(loop.index) for offset in offsets]
            return sum(bool(indirect.terms) or stride.number not in (-1, 0, 1) for _, stride, indirect in parts)

        # A float32 sum is accurate only while it is held in registers, so its own loops must stay inside.
        sums = [sink for sink in self._reductions if sink.combiner == "add" and sink.value.dtype == "float32"]
        held = [sink for sink in sums if _is_complete(sink, loops)]
        allowed = [loop for loop in loops if not any(loop.index in sink.offset.loops for sink in held)]
        innermost = min(reversed(allowed or loops), key=scattered)
        return [loop for loop in loops if loop is not innermost] + [innermost]


def _is_complete(reduction: Sink, loops: Sequence[Extent]) -> bool:
    """Whether the loops that a reduction runs along are the innermost."""
    kept = [index in reduction.offset.loops for index, _ in loops]
    return kept == sorted(kept, reverse=True)


def finished(items: Sequence[Step | KernelBuilder]) -> list[Step]:
    return [step for item in items for step in ([item] if isinstance(item, Step) else item.finish())]


def _merged(loops: Sequence[Extent], addresses: Sequence[Poly]) -> list[Extent]:
    """Two neighbouring loops are one if every address steps through them as through one."""
    merged: list[Extent] = []
    for inner in loops:
        if merged and all(
            poly.along(merged[-1].index)[1] == poly.along(inner.index)[1] * inner.length for poly in addresses
        ):
            inner = Extent(inner.index, merged.pop().length * inner.length)
        merged.append(inner)
    return merged
