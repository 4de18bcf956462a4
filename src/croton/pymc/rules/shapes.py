"""Ops that read shapes, and that make or rearrange arrays. Sizes stay scalars, and known ones constants."""

from __future__ import annotations

from collections.abc import Sequence

from pytensor.graph.basic import Apply, Variable
from pytensor.tensor.basic import Alloc, AllocEmpty, ARange, ExtractDiag, Eye, Join, MakeVector, Split
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.extra_ops import Bartlett, FillDiagonal, FillDiagonalOffset, Repeat
from pytensor.tensor.reshape import JoinDims, SplitDims
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape

from croton import tensor as T
from croton.graph import leaves
from croton.graph.faults import Fault
from croton.ops import scalar, views
from croton.ops.checks import require
from croton.ops.elementwise import cast
from croton.ops.transpose import pad_left, transpose
from croton.pymc.foreign import Held, Translation, is_numeric, static_shape
from croton.pymc.rules.elementwise import folded, plain
from croton.pymc.translate import Translator, Unsupported, rule
from croton.tensor.conversion import Tensor, vector_of
from croton.tensor.static import scalars_in, sizes_from


def _or_static(sizes: Sequence[Tensor], variable: Variable) -> list[Tensor]:
    return [size if n is None else views.as_index(n) for size, n in zip(sizes, static_shape(variable), strict=True)]


def sizes_of(x: Tensor, variable: Variable) -> list[Tensor]:
    """The sizes of `x`, which is the translation of `variable`."""
    return _or_static(leaves.shape_of(x), variable)


def _entries(vector: Tensor, length: int) -> list[Tensor]:
    return [folded(size) for size in sizes_from(scalars_in(vector) or vector, length)]


def fixed_axis(node: Apply, operands: Sequence[Tensor], position: int) -> tuple[int, list[Tensor]]:
    """An Op's axis and its other operands. Older versions pass the axis as the operand at `position`."""
    rest = list(operands)
    axis = node.op.axis if hasattr(node.op, "axis") else plain(rest.pop(position)).known
    if axis is None:
        raise Unsupported
    return int(axis), rest


@rule(DimShuffle)
def _dimshuffle(t: Translator, node: Apply, x: Tensor) -> Tensor:
    order = [None if axis == "x" else int(axis) for axis in node.op.new_order]
    if (number := plain(x)).ndim == 0:
        return pad_left(number, len(order))
    return transpose(views.with_pattern(x, [unit or k not in order for k, unit in enumerate(x.broadcastable)]), order)


@rule(Shape)
def _shape(t: Translator, node: Apply, x: Tensor) -> Tensor:
    return vector_of(sizes_of(x, node.inputs[0]), "int64")


@rule(Shape_i)
def _size(t: Translator, node: Apply, x: Tensor) -> Tensor:
    return sizes_of(x, node.inputs[0])[int(node.op.i)]


@rule(SpecifyShape, takes_objects=True)
def _specify_shape(t: Translator, node: Apply, x: Tensor, *stated: Translation) -> Tensor:
    if not is_numeric(node.inputs[0]):
        raise Unsupported
    shape = leaves.shape_of(x)
    for axis, size in enumerate(stated):
        if not isinstance(size, Held):
            message = f"SpecifyShape: axis {axis} has length {{}}, but must have length {{}}."
            x = require(x, scalar.eq(shape[axis], size), Fault(AssertionError, message), shape[axis], size)
            shape[axis] = size
    return views.broadcast(x, shape, x.broadcastable)


@rule(Reshape)
def _reshape(t: Translator, node: Apply, x: Tensor, shape: Tensor) -> Tensor:
    pattern = [True] * node.op.ndim if all(x.broadcastable) else None
    return views.reshape(x, _entries(shape, node.op.ndim), pattern)


@rule(JoinDims)
def _join_dims(t: Translator, node: Apply, x: Tensor) -> Tensor:
    sizes, start, stop = leaves.shape_of(x), node.op.start_axis, node.op.start_axis + node.op.n_axes
    joined = [*sizes[:start], views.element_count(sizes[start:stop]), *sizes[stop:]]
    return views.reshape(x, _or_static(joined, node.outputs[0]))


@rule(SplitDims)
def _split_dims(t: Translator, node: Apply, x: Tensor, shape: Tensor) -> Tensor:
    sizes, axis = sizes_of(x, node.inputs[0]), node.op.axis
    return views.reshape(x, [*sizes[:axis], *_entries(shape, node.outputs[0].ndim - x.ndim + 1), *sizes[axis + 1 :]])


@rule(Alloc)
def _alloc(t: Translator, node: Apply, x: Tensor, *sizes: Tensor) -> Tensor:
    return views.broadcast(plain(x), sizes)


@rule(AllocEmpty)
def _alloc_empty(t: Translator, node: Apply, *sizes: Tensor) -> Tensor:
    zeros: Tensor = views.broadcast(leaves.constant_variable(0, node.op.dtype), sizes)
    return zeros


@rule(MakeVector)
def _make_vector(t: Translator, node: Apply, *items: Tensor) -> Tensor:
    return pad_left(items[0], 1) if len(items) == 1 else vector_of(items, node.op.dtype)


@rule(Join)
def _join(t: Translator, node: Apply, *operands: Tensor) -> Tensor:
    axis, parts = fixed_axis(node, operands, 0)
    return views.concatenate(parts, axis % parts[0].ndim)


@rule(Split)
def _split(t: Translator, node: Apply, *operands: Tensor) -> Tensor | Sequence[Tensor]:
    axis, (x, lengths) = fixed_axis(node, operands, 1)
    pieces: Tensor | list[Tensor] = T.split(x, _entries(lengths, node.op.len_splits), axis=axis)
    return pieces


@rule(ARange)
def _arange(t: Translator, node: Apply, start: Tensor, stop: Tensor, step: Tensor) -> Tensor:
    """A range of one number broadcasts, as `take_along_axis` needs of its indices."""
    numbers = T.arange(start, stop, step, node.op.dtype)
    first, end, stride = start.known, stop.known, step.known
    is_single = first is not None and end is not None and stride is not None and bool(0 < (end - first) / stride <= 1)
    return views.with_pattern(numbers, [is_single])


@rule(Eye)
def _eye(t: Translator, node: Apply, rows: Tensor, columns: Tensor, offset: Tensor) -> Tensor:
    return T.eye(rows, columns, offset, node.op.dtype)


@rule(Repeat)
def _repeat(t: Translator, node: Apply, x: Tensor, repeats: Tensor) -> Tensor:
    return T.repeat(x, cast(plain(repeats), "int64"), node.op.axis)


@rule(ExtractDiag)
def _diagonal(t: Translator, node: Apply, x: Tensor) -> Tensor:
    return T.diagonal(x, node.op.offset, node.op.axis1, node.op.axis2)


@rule(FillDiagonal)
def _fill_diagonal(t: Translator, node: Apply, x: Tensor, value: Tensor) -> Tensor:
    if x.ndim != 2:
        raise Unsupported
    return T.fill_diagonal(x, value)


@rule(FillDiagonalOffset)
def _fill_other_diagonal(t: Translator, node: Apply, x: Tensor, value: Tensor, offset: Tensor) -> Tensor:
    return T.fill_diagonal_offset(x, value, offset)


@rule(Bartlett)
def _triangular_window(t: Translator, node: Apply, length: Tensor) -> Tensor:
    return T.bartlett(length)
