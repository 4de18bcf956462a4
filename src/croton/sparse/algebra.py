"""Arithmetic on sparse matrices that are given as their dense parts. See Note [Regular gradients]."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from croton.graph.leaves import Size, constant_variable, shape_of
from croton.graph.value import is_float
from croton.graph.variables import Variable
from croton.ops import scalar
from croton.ops.elementwise import cast
from croton.ops.gather import gather, scatter
from croton.ops.sparse import SparseProduct, added_at
from croton.ops.transpose import insert_axes, pad_left, transpose
from croton.ops.vanishing import Vanishing, vanishes
from croton.ops.views import broadcast, concatenate, iota, with_pattern
from croton.sparse import compressed as C
from croton.sparse.compressed import Compressed, Format


def _common(*operands: Variable) -> str:
    return np.result_type(*[x.dtype for x in operands]).name


def _plus_shadow(x: Variable, shadow: Variable | None, factor: Variable | None = None) -> Variable:
    """`x + shadow * factor`, summed to the shape of `x`, at no cost."""
    if shadow is None or not is_float(x):
        return x
    factor = constant_variable(1, x.dtype) if factor is None else cast(factor, x.dtype)
    return Vanishing()(x, cast(shadow, x.dtype), pad_left(factor, x.ndim))


def _zeros(x: Compressed, dtype: str) -> Variable:
    return C.filled(0, dtype, *x.shape)


def structured(x: Compressed) -> Compressed:
    """The same matrix, through which a gradient reaches only what is stored."""
    return x._replace(shadow=None)


def as_dtype(x: Compressed, dtype: str) -> Compressed:
    """Repeated entries are summed first, unless they are numbers that become floats."""
    if x.data.dtype == dtype:
        return x
    x = x if x.data.dtype != "bool" and dtype.startswith("float") else C.canonical(x)
    return x.holding(cast(x.data, dtype), x.shadow and _plus_shadow(_zeros(x, dtype), x.shadow))


def _product(op: SparseProduct, a: Variable, b: Variable, x: Compressed) -> Variable:
    dtype = _common(a, b)
    a, b = (cast(y, "int64" if dtype == "bool" else dtype) for y in (a, b))
    return cast(op(a, b, x.indices, x.indptr, x.major, x.minor), dtype)


def times_dense(x: Compressed, dense: Variable) -> Variable:
    """`x @ dense`, for a vector or a matrix."""
    x = as_dtype(x, _common(x.data, dense))
    result = _product(SparseProduct("major" if x.format == "csr" else "minor"), x.data, dense, x)
    if x.shadow is None or not is_float(result):
        return result
    shadow = insert_axes(x.shadow, range(2, dense.ndim + 1))
    return transpose(_plus_shadow(insert_axes(result, [1]), shadow, dense), [0, 2][: dense.ndim])


def dense_times(dense: Variable, x: Compressed) -> Variable:
    return times_dense(C.transposed(x), dense.T).T


def times_sparse(x: Compressed, y: Compressed) -> Compressed:
    """`x @ y`, in the format of `x`. It holds a term for each pair of entries that meet."""
    if x.format == "csc":
        return C.transposed(times_sparse(C.transposed(C.in_format(y, "csc")), C.transposed(x)))
    dtype = _common(x.data, y.data)
    x, y = as_dtype(x, dtype), as_dtype(y, dtype)
    x, y = C.checked(C.same_shape(x, (None, y.shape[0]))), C.in_format(y, "csr")
    rows, inner = C.coordinates(x)
    taken = C.lines_taken(y, inner)
    sources, columns = C.coordinates(taken)
    terms = scalar.mul(gather(x.data, [sources]), taken.data)
    result = C.from_places("csr", terms, gather(rows, [sources]), columns, x.major, y.minor)
    if not is_float(terms) or (x.shadow is None and y.shadow is None):
        return result
    shadow = insert_axes(_zeros(result, dtype), [1])
    shadow = _plus_shadow(shadow, x.shadow and insert_axes(x.shadow, [2]), to_dense(y))
    shadow = _plus_shadow(shadow, y.shadow and pad_left(y.shadow, 3), insert_axes(to_dense(structured(x)), [2]))
    return result._replace(shadow=transpose(shadow, [0, 2]))


def sampled(left: Variable, right: Variable, x: Compressed) -> Variable:
    """`left @ right.T` at each entry of `x`."""
    return _product(SparseProduct("data"), *x.swapped(left, right), x)


def to_dense(x: Compressed) -> Variable:
    return _plus_shadow(scatter(_zeros(x, x.data.dtype), C.coordinates(x), x.data, "add"), x.shadow)


def from_dense(dense: Variable, format: Format) -> Compressed:
    dense = with_pattern(dense, (False, False))
    return C.from_mask(format, dense, scalar.ne(dense, 0))


def total(x: Compressed, axis: int | None) -> Variable:
    """It has the matrix's dtype, or int64 for bool. Floats are added in double precision."""
    dtype = "int64" if x.data.dtype == "bool" else x.data.dtype
    x = as_dtype(x, "float64" if is_float(x.data) else dtype)
    if axis is None:
        return cast(transpose(_plus_shadow(pad_left(C.checked(x).data.sum(), 2), x.shadow), []), dtype)
    x = x if axis else C.transposed(x)
    return cast(times_dense(x, C.filled(1, x.data.dtype, x.shape[1])), dtype)


def _fitted(x: Compressed, dense: Variable) -> Compressed:
    """`x`, checked against a dense matrix, whose broadcastable axes stretch."""
    return C.same_shape(x, [None if unit else size for size, unit in zip(shape_of(dense), dense.broadcastable)])


def at_entries(x: Compressed, dense: Variable) -> Variable:
    """The elements of a dense matrix where `x` has entries."""
    x = _fitted(x, dense)
    axes = [axis for axis, unit in enumerate(dense.broadcastable) if not unit]
    if not axes:
        return broadcast(transpose(dense, []), [x.nnz], (False,))
    places = C.coordinates(x)
    return gather(transpose(dense, axes), [places[axis] for axis in axes])


def scaled(
    x: Compressed, dense: Variable, combine: Callable[[Variable, Variable], Variable] = scalar.mul
) -> Compressed:
    """Each entry times, or with `scalar.div` over, its element of a dense tensor that broadcasts."""
    dense = pad_left(dense, 2)
    x = _fitted(C.canonical(x) if x.data.dtype == "bool" else x, dense)
    data = combine(x.data, at_entries(x, dense))
    slope = combine(constant_variable(1, data.dtype), dense)
    return x.holding(data, x.shadow and _plus_shadow(_zeros(x, data.dtype), x.shadow, slope))


def _aligned(x: Compressed, y: Compressed) -> tuple[Compressed, Compressed]:
    dtype = _common(x.data, y.data)
    return C.same_shape(as_dtype(x, dtype), y.shape), C.same_shape(as_dtype(y, dtype), x.shape)


def multiplied(x: Compressed, y: Compressed) -> Compressed:
    """It has the entries that both have."""
    x, y = _aligned(x, y)
    x = C.canonical(x)
    values, is_stored = C.looked_up(y, *C.coordinates(x))
    own, other = (C.kept(x.holding(data), is_stored) for data in (x.data, values))
    shadow = _plus_shadow(_zeros(x, x.data.dtype), x.shadow, x.shadow and to_dense(y))
    shadow = _plus_shadow(shadow, y.shadow, y.shadow and to_dense(structured(x)))
    return own.holding(scalar.mul(own.data, other.data), shadow)


def added(x: Compressed, y: Compressed) -> Compressed:
    """It has the entries that either has, even where they cancel."""
    x, y = _aligned(x, y)
    shadow = _plus_shadow(_plus_shadow(_zeros(x, x.data.dtype), x.shadow), y.shadow)
    return C.summed(x, C.in_format(y, x.format))._replace(shadow=shadow)


def negated(x: Compressed) -> Compressed:
    return x.holding(-x.data, x.shadow and _plus_shadow(_zeros(x, x.data.dtype), x.shadow, constant_variable(-1.0)))


def plus_dense(x: Compressed, dense: Variable) -> Variable:
    """Its gradient is structured."""
    dense, dtype = pad_left(dense, 2), _common(x.data, dense)
    x = _fitted(as_dtype(x, dtype), dense)
    return scatter(broadcast(cast(dense, dtype), x.shape, (False, False)), C.coordinates(x), x.data, "add")


def mapped(x: Compressed, function: Callable[[Variable], Variable]) -> Compressed:
    """A function of each element that is stored. Its gradient is structured."""
    x = C.canonical(x)
    return x.holding(function(x.data))


def without_zeros(x: Compressed) -> Compressed:
    x = C.canonical(x)
    is_kept = scalar.ne(x.data, 0)
    if x.shadow is None:
        return C.kept(x, is_kept)
    # An entry that goes is one more element for the shadow to stand for.
    dropped = to_dense(x.holding(scalar.where(is_kept, 0, x.data)))
    return C.kept(x, is_kept)._replace(shadow=_plus_shadow(x.shadow, dropped))


def taken(x: Compressed, positions: Variable, axis: int) -> Compressed:
    """Some rows, or some columns. A negative position counts from the end."""
    positions = with_pattern(scalar.position(positions, x.shape[axis]), (False,))
    result = C.in_format(C.lines_taken(C.in_format(x, "csc" if axis else "csr"), positions), x.format)
    return result._replace(
        shadow=x.shadow and _plus_shadow(_zeros(result, x.data.dtype), gather(x.shadow, [positions], axis))
    )


def elements(x: Compressed, rows: Variable, columns: Variable) -> Variable:
    """`x[rows, columns]`, for two scalars or two vectors."""
    rows, columns = (scalar.position(k, length) for k, length in zip((rows, columns), x.shape))
    return _plus_shadow(C.looked_up(x, rows, columns)[0], x.shadow and gather(x.shadow, [rows, columns]))


def diagonal(x: Compressed) -> Variable:
    rows, columns = C.coordinates(x)
    length = scalar.minimum(x.major, x.minor)
    sums = added_at(length + 1, scalar.where(scalar.eq(rows, columns), rows, length), x.data)[:-1]
    along = iota(Size(0)(sums))
    return _plus_shadow(sums, x.shadow and gather(x.shadow, [along, along]))


def joined(blocks: Sequence[Compressed], axis: int, format: Format, dtype: str) -> Compressed:
    shape = [None if k == axis else length for k, length in enumerate(blocks[0].shape)]
    blocks = [C.same_shape(as_dtype(x, dtype), shape) for x in blocks]
    result = C.in_format(C.lines_joined([C.in_format(x, "csc" if axis else "csr") for x in blocks]), format)
    return result._replace(
        shadow=_plus_shadow(_zeros(result, dtype), concatenate(list(map(C.shadow_of, blocks)), axis))
    )


def seeds(x: Compressed, given: Compressed | Variable, is_tangent: bool) -> tuple[Variable, Variable]:
    """The tangents or adjoints of a matrix's data and shadow, from the whole matrix's."""
    if isinstance(given, Compressed):
        given = C.same_shape(given, x.shape)
        values, dense = C.looked_up(given, *C.coordinates(x))[0], to_dense(given)
    else:
        values, dense = at_entries(x, given), broadcast(given, x.shape, (False, False))
    if not is_tangent:
        return values, dense
    return C.once_each(x, values), scatter(dense, C.coordinates(x), constant_variable(0, dense.dtype), "set")


def derivative(x: Compressed, of_data: Variable, of_shadow: Variable | None, is_tangent: bool) -> Compressed:
    """The reverse of `seeds`. It has the entries of `x`, and any others that are not zero."""
    result = x.holding(of_data if is_tangent else C.once_each(x, of_data))
    if of_shadow is None:
        return result
    places, of_shadow = C.coordinates(x), cast(of_shadow, of_data.dtype)
    beyond = of_shadow if is_tangent else scatter(of_shadow, places, constant_variable(0, of_data.dtype), "set")
    if vanishes(of_shadow):
        return result._replace(shadow=_plus_shadow(_zeros(x, of_data.dtype), beyond))
    dense = scatter(beyond, places, result.data, "add")
    return C.from_mask(x.format, dense, scatter(scalar.ne(dense, 0), places, constant_variable(True), "set"))
