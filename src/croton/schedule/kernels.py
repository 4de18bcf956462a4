"""Writing one kernel: the expressions and sinks of the pieces of a group."""

from __future__ import annotations

from croton.graph.nodes import Node
from croton.graph.purposes import Purpose
from croton.graph.value import op_of
from croton.ir.expr import Expr, Poly
from croton.ir.functions import Combiner
from croton.ir.places import Place
from croton.ir.program import Extent, Kernel, Operation, Sink, Start
from croton.ops.lowering import Elementwise, Update, View
from croton.ops.reductions import Reduce
from croton.ops.views import Concatenate
from croton.schedule.environment import Environment
from croton.schedule.facts import Domain
from croton.schedule.fusion import Part
from croton.schedule.indexing import Indexer
from croton.schedule.regions import Output

_SCATTER_COST = 8


def operation_of(node: Node, cost: int = 1) -> Operation:
    return Operation(node.op.title, cost, node.origins, node.op.purpose)


class KernelWriter(Indexer):
    def __init__(self, environment: Environment, domain: Domain) -> None:
        super().__init__(environment, domain)
        self._sinks: list[Sink] = []
        self._operations: list[Operation] = []

    def finish(self) -> Kernel:
        loops = [Extent(loop, length) for loop, length in enumerate(self.extents)]
        return Kernel.of(loops, self._sinks, self.builder.checks, self._operations)

    def _store(self, target: Place, offset: Poly, value: Expr, operation: Operation) -> None:
        self._sinks.append(Sink(target, self.builder.affine(offset), value))
        self._operations.append(operation)

    def compute(self, node: Node, target: Place) -> None:
        """An elementwise node, which the rest of this kernel then reads directly."""
        op, position = node.op, self.own_position(node.shape)
        if isinstance(op, Elementwise):
            value, cost = op.element(node, position, self), op.cost
        else:
            assert isinstance(op, View)
            value, cost = self.read(node.inputs[0], op.source_position(node, position, self)), 1
        self.values[node] = value
        self._store(target, self.own_offset, value, operation_of(node, cost))

    def copy(self, node: Node, target: Place) -> None:
        value = self.read(node, self.own_position(node.shape))
        self._store(target, self.own_offset, value, Operation("copy", 1, node.origins, Purpose.MOVE))

    def reduce(self, node: Node, target: Place) -> None:
        position = self.own_position(node.inputs[0].shape)
        kept = [index for axis, index in enumerate(position) if axis not in op_of(node, Reduce).axes]
        offset, value = self.builder.affine(self.offset(kept, node.shape)), self.read(node.inputs[0], position)
        self._sinks.append(Sink(target, offset, value, op_of(node, Reduce).combiner, Start.IDENTITY))
        self._operations.append(operation_of(node))

    def update(self, node: Node, target: Place) -> None:
        op = node.op
        assert isinstance(op, Update)
        position = self.own_position(op.written_shape(node))
        offset = self.builder.affine(self.offset(op.target_position(node, position, self), node.inputs[0].shape))
        value, combiner = self.operand(node.inputs[1], position), Combiner.ADD if op.mode == "add" else None
        self._sinks.append(Sink(target, offset, value, combiner, may_repeat=op.may_repeat))
        self._operations.append(operation_of(node, _SCATTER_COST if op.may_repeat else 1))

    def join(self, piece: Part, target: Place) -> None:
        joined, part, start = piece
        position = self.own_position(part.shape)
        along = op_of(joined, Concatenate).axis
        where = [k + self.integer(start) if axis == along else k for axis, k in enumerate(position)]
        self._store(target, self.offset(where, joined.shape), self.read(part, position), operation_of(joined))

    def output(self, piece: Output, history: Place) -> None:
        value = piece.value
        offset = self.integer(piece.counter) * self.count(value.shape) + self.own_offset
        operation = Operation("store step", 1, value.origins, Purpose.MOVE)
        self._store(history, offset, self.read(value, self.own_position(value.shape)), operation)
