"""A loop body's values for all steps at once, and their sums over the steps."""

from __future__ import annotations

from collections.abc import Sequence

from croton.graph.nodes import Node, current_interner
from croton.graph.traverse import rebuild, toposort
from croton.graph.value import is_float
from croton.ops import scalar
from croton.ops.checks import After
from croton.ops.elementwise import CAST, Map, cast, function_of
from croton.ops.gather import Gather, Scatter, gather
from croton.ops.linalg import MatrixRoutine
from croton.ops.loop import Counter, Element, Scope
from croton.ops.reductions import CumulativeSum, Dot, Reduce, reduce
from croton.ops.sizes import product
from croton.ops.slices import WHOLE, Slice, SliceUpdate
from croton.ops.transpose import Transpose, transpose, with_batch_axis
from croton.ops.views import Broadcast, Concatenate, Reshape, broadcast, iota, reshape, stacked
from croton.passes.driver import conform
from croton.passes.matching import is_zeros

# For each Op that has a batched form, how many of its first inputs may change with the step. None is all.
_MAY_VARY: dict[type, int | None] = dict.fromkeys((Map, Transpose, Reduce, CumulativeSum, Concatenate, Gather, Scatter))
_MAY_VARY |= {Dot: None, Broadcast: 1, Reshape: 1, After: 1, Slice: 1, SliceUpdate: 2}


def has_fixed_shape(node: Node, scope: Scope) -> bool:
    return not any(scope.id in size.free for size in node.shape)


def can_batch(node: Node, scope: Scope) -> bool:
    kind = type(node.op)
    if isinstance(node.op, MatrixRoutine):
        return len(node.outputs) == 1 and has_fixed_shape(node, scope)
    if kind not in _MAY_VARY or (kind is Dot and node.ndim == 3) or not has_fixed_shape(node, scope):
        return False
    count = _MAY_VARY[kind]
    return count is None or _indexed_axis(node) is not None or not any(scope.id in x.free for x in node.inputs[count:])


def _indexed_axis(node: Node) -> int | None:
    """The axis of a slice, or of its update, that is one index given at run time and otherwise whole."""
    if type(node.op) not in (Slice, SliceUpdate):
        return None
    cut = [axis for axis, cut in enumerate(node.op.cuts) if cut != WHOLE]
    return cut[0] if len(cut) == 1 and node.op.cuts[cut[0]] == ("?",) else None


def _as_arrays(node: Node) -> Gather | Scatter | None:
    """The Op with index arrays that does a node's work, for the same inputs."""
    if type(node.op) in (Gather, Scatter):
        return node.op  # type: ignore[no-any-return]
    if (axis := _indexed_axis(node)) is None:
        return None
    return Gather(axis) if type(node.op) is Slice else Scatter(axis, node.op.mode)


def is_scatter_add(node: Node, scope: Scope) -> bool:
    """Whether a node adds at places that change with the step."""
    op = _as_arrays(node)
    return type(op) is Scatter and op.mode == "add" and any(scope.id in x.free for x in node.inputs[2:])


def is_product(node: Node, scope: Scope) -> bool:
    """Whether a node is a matrix product, or an outer product, of two operands that change with the step."""
    if node.ndim != 2 or not all(scope.id in x.free for x in node.inputs):
        return False
    outer = function_of(node) is scalar.mul and {x.broadcastable for x in node.inputs} == {(False, True), (True, False)}
    return outer or type(node.op) is Dot


def linear_inputs(node: Node, scope: Scope) -> Sequence[int]:
    """The positions at which a sum over the steps may be taken before the node's Op. Its other inputs are invariant."""
    op, function = node.op, function_of(node)
    varying = [k for k, x in enumerate(node.inputs) if scope.id in x.free]
    positions: Sequence[int] = ()
    if function in (scalar.add, scalar.sub, scalar.neg) or type(op) is Concatenate:
        positions = range(len(node.inputs))
    elif type(op) in (Transpose, Broadcast, Reshape, After, Slice, Gather, CumulativeSum):
        positions = (0,)
    elif type(op) in (SliceUpdate, Scatter) and op.mode == "add":
        positions = (0, 1)
    elif function is scalar.mul or type(op) is Dot:
        positions = varying[:1]
    elif function is scalar.where:
        positions = (1, 2)
    elif type(op) is Reduce:
        positions = (0,) if op.function is scalar.add else ()
    elif function is scalar.div or (function is CAST and node.dtype == "float32" and is_float(node.inputs[0])):
        positions = (0,)
    return positions if set(varying) <= set(positions) else ()


class AllSteps:
    """The batched forms of one loop's values. `stacks` and `totals` start with those that the loop itself gives."""

    def __init__(self, scope: Scope, count: Node) -> None:
        self.scope, self.count = scope, count
        self.stacks: dict[Node, Node] = {}
        self.totals: dict[Node, Node] = {}

    def _varies(self, node: Node) -> bool:
        return self.scope.id in node.free

    def stack(self, value: Node) -> Node:
        """A value with a row for each step."""

        def children(node: Node) -> Sequence[Node]:
            return () if node in self.stacks or self.scope.owns(node) else list(filter(self._varies, node.inputs))

        if not self._varies(value):
            return stacked(value, False, self.count)
        interner = current_interner()
        before = interner.origins
        for node in toposort([value], children):
            if node not in self.stacks:
                interner.origins = node.origins
                self.stacks[node] = self._batch(node)
        interner.origins = before
        return self.stacks[value]

    def _batch(self, node: Node) -> Node:
        if type(node.op) is Counter:
            rows: Node = iota(self.count)
            return rows
        if type(node.op) is Element:
            return broadcast(node.inputs[0], [self.count, *node.shape], (False, *node.broadcastable))
        batched = [self._varies(x) for x in node.inputs]
        op = (_as_arrays(node) if batched[-1] else None) or node.op
        result = op.batch([self.stacks[x] if flag else x for x, flag in zip(node.inputs, batched)], batched, self.count)
        assert result is not None, f"{op} has no batched form"
        pattern = (False, *node.broadcastable)
        return result if result.broadcastable == pattern else broadcast(result, [self.count, *node.shape], pattern)

    def total(self, value: Node, linear: dict[Node, Sequence[int]]) -> Node:
        """A value summed over the steps. The sum passes through `linear` nodes to their inputs at those positions."""
        interner = current_interner()
        before = interner.origins
        for node in toposort([value], lambda x: [x.inputs[k] for k in linear.get(x, ())]):
            if node not in self.totals:
                interner.origins = node.origins or before
                self.totals[node] = conform(self._sum(node, linear.get(node)), node)
        interner.origins = before
        return self.totals[value]

    def _sum(self, node: Node, positions: Sequence[int] | None) -> Node:
        if not self._varies(node):
            return node if is_zeros(node) else scalar.mul(cast(self.count, node.dtype), node)
        if positions is None:
            return reduce(scalar.add, self.stack(node), [0])
        if is_product(node, self.scope):
            left, right = sorted(node.inputs, key=lambda x: type(node.op) is Map and x.broadcastable[0])
            return Dot()(transpose(self._rows(transpose(left, [1, 0])), [1, 0]), self._rows(right))
        if is_scatter_add(node, self.scope):
            return self._scatter(node)
        return rebuild(node, [self.totals[x] if k in positions else x for k, x in enumerate(node.inputs)])[0]

    def _rows(self, matrix: Node) -> Node:
        """The rows that a matrix has at all steps, as one matrix."""
        stack = self.stack(matrix)
        if matrix.broadcastable[0]:
            return transpose(stack, [0, 2])
        return reshape(stack, [product(stack.shape[:2]), stack.shape[2]], (False, stack.broadcastable[2]))

    def _scatter(self, node: Node) -> Node:
        op, (x, y, *indices) = _as_arrays(node), node.inputs
        assert op is not None
        ndim = max(index.ndim for index in indices)
        places = [with_batch_axis(self.stack(k) if self._varies(k) else k, self._varies(k), ndim) for k in indices]
        region = gather(x, indices, op.axis).ndim
        terms = with_batch_axis(self.stack(y) if self._varies(y) else y, self._varies(y), region)
        terms = transpose(terms, [*range(1, op.axis + 1), 0, *range(op.axis + 1, region + 1)])
        return op(self.totals[x], terms, *places)
