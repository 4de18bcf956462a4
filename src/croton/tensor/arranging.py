"""NumPy's ways to add, move, reverse, stretch, join and split axes."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import overload

import numpy as np

from croton.graph.errors import label
from croton.graph.leaves import shape_of
from croton.graph.variables import Axes, Integer, Shape, Variable
from croton.ops import scalar, views
from croton.ops.gather import gather
from croton.ops.slices import sliced
from croton.ops.stretch import stretched_together
from croton.ops.transpose import insert_axes, pad_left, transpose
from croton.tensor.conversion import (
    Tensor,
    TensorLike,
    as_tensor_variable,
    entries_of,
    integer_tensor,
    one_axis,
    several_axes,
    whole_number,
)
from croton.tensor.creation import alloc
from croton.tensor.joining import concatenate
from croton.tensor.shapes import flatten, swapaxes
from croton.tensor.static import shaped_by, sizes_from
from croton.tensor.written import distinct


def ndim(a: TensorLike) -> int:
    """The number of axes of `a`."""
    return as_tensor_variable(a).ndim


def ravel(a: TensorLike) -> Tensor:
    """The elements of `a` as a vector, row by row."""
    return flatten(a)


def expand_dims(a: TensorLike, axis: Axes) -> Tensor:
    """`a` with a new broadcastable axis at each position of the result that `axis` names."""
    a, new = as_tensor_variable(a), entries_of(axis)
    return distinct(insert_axes(a, several_axes(axis, a.ndim + len(new))), a)


def moveaxis(a: TensorLike, source: Axes, destination: Axes) -> Tensor:
    """`a` with the axes in `source` at the positions in `destination`, and the others in their old order."""
    a = as_tensor_variable(a)
    if len(several_axes(source, a.ndim)) != len(several_axes(destination, a.ndim)):
        raise ValueError(f"moveaxis needs a destination for each source, but has {source} and {destination}.")
    moved = {one_axis(to, a.ndim): one_axis(k, a.ndim) for k, to in zip(entries_of(source), entries_of(destination))}
    others = (k for k in range(a.ndim) if k not in moved.values())
    return distinct(transpose(a, [moved[k] if k in moved else next(others) for k in range(a.ndim)]), a)


def matrix_transpose(x: TensorLike) -> Tensor:
    """`x` with its last two axes swapped."""
    return swapaxes(x, -2, -1)


def flip(m: TensorLike, axis: Axes | None = None) -> Tensor:
    """`m` reversed along `axis`, or along every axis."""
    m = as_tensor_variable(m)
    axes = [k for k in several_axes(axis, m.ndim) if not m.broadcastable[k]]
    return distinct(sliced(m, [slice(None, None, -1) if k in axes else slice(None) for k in range(m.ndim)]), m)


def flipud(m: TensorLike) -> Tensor:
    """`m` with its rows in reverse order."""
    return flip(m, 0)


def fliplr(m: TensorLike) -> Tensor:
    """`m` with its columns in reverse order."""
    return flip(m, 1)


def broadcast_to(array: TensorLike, shape: Shape) -> Tensor:
    """`array` repeated to fill `shape`. As everywhere, only its broadcastable axes stretch."""
    return shaped_by(alloc(array, *sizes_from(shape)), shape)


def joint_shape(arrays: Sequence[Tensor], own: int = 0) -> tuple[list[Tensor], list[bool]]:
    """The sizes and pattern to which tensors of one rank broadcast, leaving out their last `own` axes."""
    axes = range(arrays[0].ndim - own)
    models = [next((x for x in arrays if not x.broadcastable[k]), arrays[0]) for k in axes]
    return [shape_of(x)[k] for k, x in enumerate(models)], [x.broadcastable[k] for k, x in enumerate(models)]


def broadcast_arrays(*args: TensorLike) -> tuple[Tensor, ...]:
    """Each of `args`, stretched to the shape that they have together."""
    given = [as_tensor_variable(x) for x in args]
    arrays = [pad_left(x, max(y.ndim for y in given)) for x in given]
    return tuple(distinct(views.broadcast(x, *joint_shape(arrays)), *given) for x in arrays)


def _with_rank(x: TensorLike, least: int) -> Tensor:
    x = as_tensor_variable(x)
    if least == 3 and x.ndim < 3:
        return insert_axes(pad_left(x, 2), [2])
    return pad_left(x, max(x.ndim, least))


def _at_least(arrays: Sequence[TensorLike], least: int) -> Tensor | tuple[Tensor, ...]:
    results = tuple(_with_rank(x, least) for x in arrays)
    return results[0] if len(results) == 1 else results


@overload
def atleast_1d(a: TensorLike, /) -> Tensor: ...
@overload
def atleast_1d(a: TensorLike, b: TensorLike, /, *arys: TensorLike) -> tuple[Tensor, ...]: ...
def atleast_1d(*arys: TensorLike) -> Tensor | tuple[Tensor, ...]:
    """Each of `arys`, with a scalar as a vector."""
    return _at_least(arys, 1)


@overload
def atleast_2d(a: TensorLike, /) -> Tensor: ...
@overload
def atleast_2d(a: TensorLike, b: TensorLike, /, *arys: TensorLike) -> tuple[Tensor, ...]: ...
def atleast_2d(*arys: TensorLike) -> Tensor | tuple[Tensor, ...]:
    """Each of `arys`, with a scalar or a vector as a row."""
    return _at_least(arys, 2)


@overload
def atleast_3d(a: TensorLike, /) -> Tensor: ...
@overload
def atleast_3d(a: TensorLike, b: TensorLike, /, *arys: TensorLike) -> tuple[Tensor, ...]: ...
def atleast_3d(*arys: TensorLike) -> Tensor | tuple[Tensor, ...]:
    """Each of `arys` with three axes or more: (n,) becomes (1, n, 1), and (m, n) becomes (m, n, 1)."""
    return _at_least(arys, 3)


def _listed(tup: Sequence[TensorLike], least: int) -> list[Tensor]:
    if not isinstance(tup, list | tuple):
        raise TypeError("The tensors to stack go in one list, as in hstack([a, b]).")
    return [_with_rank(x, least) for x in tup]


def hstack(tup: Sequence[TensorLike]) -> Tensor:
    """The tensors in `tup` side by side: joined along their second axis, or end to end if they are vectors."""
    parts = _listed(tup, 1)
    return concatenate(parts, int(any(x.ndim > 1 for x in parts)))


def vstack(tup: Sequence[TensorLike]) -> Tensor:
    """The tensors in `tup` joined along their first axis, with each vector as a row."""
    return concatenate(_listed(tup, 2))


def dstack(tup: Sequence[TensorLike]) -> Tensor:
    """The tensors in `tup` joined along their third axis, after `atleast_3d`."""
    return concatenate(_listed(tup, 3), 2)


def column_stack(tup: Sequence[TensorLike]) -> Tensor:
    """The tensors in `tup` joined along their second axis, with each vector as a column."""
    return concatenate([insert_axes(x, [1]) if x.ndim == 1 else x for x in _listed(tup, 1)], 1)


def append(arr: TensorLike, values: TensorLike, axis: int | None = None) -> Tensor:
    """`arr` followed by `values` along `axis`. Without one, both are flattened first."""
    return concatenate([flatten(arr), flatten(values)]) if axis is None else concatenate([arr, values], axis)


def array_split(ary: TensorLike, indices_or_sections: Integer | Shape, axis: int = 0) -> list[Tensor]:
    """`ary` cut along `axis`. `indices_or_sections` is the places to cut, or a fixed number of nearly equal pieces."""
    x, cuts = as_tensor_variable(ary), indices_or_sections
    axis = one_axis(axis, x.ndim)
    if isinstance(cuts, list | tuple | range) or (isinstance(cuts, Variable | np.ndarray) and cuts.ndim):
        places = sizes_from(cuts)
    elif (count := whole_number(cuts, "The number of pieces")) < 1:
        raise ValueError(f"array_split cannot make {count} pieces.")
    else:
        each, spare = scalar.floordiv(shape_of(x)[axis], count), scalar.mod(shape_of(x)[axis], count)
        places = [scalar.add(scalar.mul(each, k), scalar.minimum(spare, k)) for k in range(1, count)]
    ends: list[Variable | None] = [None, *places, None]
    return [distinct(sliced(x, [*[slice(None)] * axis, slice(a, b)]), x) for a, b in itertools.pairwise(ends)]


def meshgrid(*xi: TensorLike, indexing: str = "xy", sparse: bool = False) -> tuple[Tensor, ...]:
    """The coordinates of each point of the grid that the vectors `xi` span.

    With `indexing="ij"` the k-th varies along axis k, and "xy" swaps the first two axes. If `sparse`, they are left
    to broadcast.
    """
    if indexing not in ("xy", "ij"):
        raise ValueError(f"indexing must be 'xy' or 'ij', not {indexing!r}.")
    axes = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else list(range(len(xi)))
    grids = [transpose(flatten(x), [0 if k == axis else None for k in range(len(xi))]) for x, axis in zip(xi, axes)]
    return tuple(grids) if sparse else broadcast_arrays(*grids)


def indices_along(x: Tensor, positions: Tensor, axis: int) -> list[Tensor]:
    """The index arrays that read each line of `x` along an axis at that line's positions. Other axes broadcast."""
    lines = [
        views.as_index(0) if unit else insert_axes(views.iota(size), [other for other in range(x.ndim) if other != k])
        for k, (size, unit) in enumerate(zip(shape_of(x), x.broadcastable))
    ]
    return [*lines[:axis], positions, *lines[axis + 1 :]]


def take_along_axis(arr: TensorLike, indices: TensorLike, axis: int | None = -1) -> Tensor:
    """For each line of `arr` along `axis`, its elements at that line's `indices`. With None, `arr` is flattened."""
    x, positions = flatten(arr) if axis is None else as_tensor_variable(arr), integer_tensor(indices, "The indices")
    if positions.ndim != x.ndim:
        raise ValueError(f"The indices must have {x.ndim} dimension(s), but {label(positions)} has {positions.ndim}.")
    return gather(x, stretched_together(indices_along(x, positions, one_axis(axis or 0, x.ndim))))
