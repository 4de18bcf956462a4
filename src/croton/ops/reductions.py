"""Reductions, cumulative sums and matrix products."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from croton.graph.leaves import shape_of
from croton.graph.nodes import Node
from croton.graph.op import Op, Sizes
from croton.graph.types import Array, TensorType
from croton.graph.value import V, Value
from croton.ops import scalar
from croton.ops.agreement import check_same, same
from croton.ops.checks import Require
from croton.ops.elementwise import ScalarFunction, cast
from croton.ops.external import OnHost
from croton.ops.loop import LoopParts, new_scope
from croton.ops.sizes import product
from croton.ops.slices import sliced
from croton.ops.transpose import insert_axes, transpose
from croton.ops.views import broadcast_like, element_count, full_like, reshape, stacked, with_pattern

_NAMES = {"add": "sum", "mul": "prod", "maximum": "max", "minimum": "min", "and": "all", "or": "any"}
_NOT_EMPTY = Require(ValueError, "An empty axis has no largest or smallest element.")


@dataclass(frozen=True)
class Reduce(Op, name="reduce"):
    """Combine along some axes, which are dropped, with add, mul, maximum, minimum, or (for bools) and, or."""

    function: ScalarFunction
    axes: tuple[int, ...]

    def __str__(self) -> str:
        return _NAMES[self.function.name]

    def result_type(self, x: Value) -> TensorType:
        return TensorType(x.dtype, [unit for axis, unit in enumerate(x.broadcastable) if axis not in self.axes])

    def sizes(self, x: Node) -> Sizes:
        extreme = self.function in (scalar.maximum, scalar.minimum)
        needs = [_NOT_EMPTY(scalar.gt(x.shape[axis], 0)) for axis in self.axes if extreme]
        return Sizes([size for axis, size in enumerate(x.shape) if axis not in self.axes], needs)

    def evaluate(self, x: Array) -> Any:
        if self.function in (scalar.maximum, scalar.minimum):
            _NOT_EMPTY.evaluate(np.asarray(all(x.shape[axis] for axis in self.axes)))
        wide = "float64" if x.dtype.kind == "f" and self.function is scalar.add else x.dtype
        return self.function.numpy.reduce(x, self.axes, wide)  # type: ignore[attr-defined]

    def derivative(self, adjoint: V, position: int, output: V) -> V:
        x, spread = output.inputs[0], insert_axes(adjoint, self.axes)
        if self.function is scalar.add:
            return broadcast_like(spread, x)
        if self.function is scalar.mul:
            result: V = scalar.mul(spread, _product_of_others(x, self.axes))
        else:
            result = scalar.where(scalar.eq(x, insert_axes(output, self.axes)), spread, 0)
        return result

    def batch(self, inputs: Sequence[Node], batched: Sequence[bool], count: Node) -> Node:
        return reduce(self.function, inputs[0], [axis + 1 for axis in self.axes])


def reduce(function: ScalarFunction, x: V, axes: Iterable[int]) -> V:
    axes = tuple(sorted(axes))
    return Reduce(function, axes)(x) if axes else x


def sum_to(x: V, pattern: Sequence[bool], function: ScalarFunction = scalar.add) -> V:
    """Undo a broadcast: combine along the axes that `pattern` marks, or along all of them if it is empty."""
    if not pattern:
        return reduce(function, x, range(x.ndim))
    axes = [axis for axis, unit in enumerate(pattern) if unit and not x.broadcastable[axis]]
    return with_pattern(insert_axes(reduce(function, x, axes), axes), pattern)


def _product_of_others(x: V, axes: Sequence[int]) -> V:
    """For each element, the product of the rest: without division, so it is right at zeros, to any order."""
    order = [*axes, *(axis for axis in range(x.ndim) if axis not in axes)]
    moved = transpose(x, order)
    shape = shape_of(moved)
    length = element_count(shape[: len(axes)])
    rows = reshape(moved, [length, *shape[len(axes) :]], (False, *moved.broadcastable[len(axes) :]))
    others = scalar.mul(running(scalar.mul, rows, exclusive=True), running(scalar.mul, rows, True, exclusive=True))
    result: V = reshape(others, shape, moved.broadcastable)
    return transpose(result, [order.index(axis) for axis in range(x.ndim)])


def running(function: ScalarFunction, x: V, reverse: bool = False, exclusive: bool = False) -> V:
    """The running sum or product along the first axis, as a loop. If `exclusive`, each leaves out its own element."""
    scope = new_scope()
    element = scope.element(x)
    total = scope.carry(0, full_like(reduce(scalar.add, x, [0]), int(function is scalar.mul)))
    following = function(total, element)
    parts = LoopParts(scope, shape_of(x)[0], [total], [following], [total if exclusive else following], reverse=reverse)
    result: V = with_pattern(parts.apply().histories[0], x.broadcastable)
    return result


def along_axis(function: ScalarFunction, x: V, axis: int) -> V:
    """The running sum or product along any axis, as a loop."""
    order = [axis, *(other for other in range(x.ndim) if other != axis)]
    return transpose(running(function, transpose(x, order)), [order.index(k) for k in range(x.ndim)])


@dataclass(frozen=True)
class CumulativeSum(Op, name="cumulative_sum"):
    axis: int

    def __str__(self) -> str:
        return "cumsum"

    def result_type(self, x: Value) -> TensorType:
        return x.type

    def sizes(self, x: Node) -> Sizes:
        return Sizes(x.shape)

    def evaluate(self, x: Array) -> Array:
        return np.cumsum(x, self.axis, x.dtype)

    def derivative(self, adjoint: V, position: int, output: V) -> V:
        flip = [*[slice(None)] * self.axis, slice(None, None, -1)]
        return sliced(self(sliced(adjoint, flip)), flip)

    def batch(self, inputs: Sequence[Node], batched: Sequence[bool], count: Node) -> Node:
        return CumulativeSum(self.axis + 1)(*inputs)


@dataclass(frozen=True)
class ParallelCumulativeSum(OnHost, name="parallel_cumulative_sum"):
    """For a target that has this routine."""

    axis: int

    routine = "cumulative.sum"


@dataclass(frozen=True)
class Dot(Op, name="dot"):
    """The product of two matrices of one dtype, or of two equally long stacks of them. No axis stretches."""

    def __str__(self) -> str:
        return "dot"

    def result_type(self, a: Value, b: Value) -> TensorType:
        stack = [a.broadcastable[0] and b.broadcastable[0]] if a.ndim == 3 else []
        return TensorType(a.dtype, [*stack, a.broadcastable[-2], b.broadcastable[-1]])

    def sizes(self, a: Node, b: Node) -> Sizes:
        stack = [same(a.shape[0], b.shape[0])] if a.ndim == 3 else []
        return Sizes([*stack, a.shape[-2], b.shape[-1]], [same(a.shape[-1], b.shape[-2])])

    def evaluate(self, a: Array, b: Array) -> Any:
        check_same(a.shape[-1], b.shape[-2])
        if a.ndim == 3:
            check_same(len(a), len(b))
        return np.matmul(a, b)

    def shape_advice(self, lengths: Sequence[int]) -> str:
        return "The first factor needs as many columns as the second has rows. Check their order, or transpose one."

    def derivative(self, adjoint: V, position: int, output: V) -> V:
        a, b = output.inputs
        result: V = dot(_flipped(a), adjoint) if position else dot(adjoint, _flipped(b))
        return with_pattern(result, output.inputs[position].broadcastable)

    def batch(self, inputs: Sequence[Node], batched: Sequence[bool], count: Node) -> Node | None:
        a, b = inputs
        if a.ndim - batched[0] == 3:
            return None
        if all(batched):
            return self(*[stacked(x, flag, count) for x, flag in zip(inputs, batched)])
        if batched[1]:
            return _flipped(self._rows_by_matrix(_flipped(b), _flipped(a)))
        return self._rows_by_matrix(a, b)

    def _rows_by_matrix(self, stack: Node, matrix: Node) -> Node:
        """Every matrix of a stack times one matrix, as one large product."""
        if stack.broadcastable[1]:
            return insert_axes(self(transpose(stack, [0, 2]), matrix), [1])
        rows = reshape(stack, [product(stack.shape[:2]), stack.shape[2]], (False, stack.broadcastable[2]))
        return reshape(self(rows, matrix), [*stack.shape[:2], matrix.shape[1]], (False, False, matrix.broadcastable[1]))


def _flipped(x: V) -> V:
    return transpose(x, [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])


def dot(a: V, b: V) -> V:
    """The product of matrices, or of stacks of them. A vector goes in as a matrix with a broadcastable axis."""
    dtype = np.result_type(a.dtype, b.dtype).name
    return Dot()(cast(a, dtype), cast(b, dtype))
