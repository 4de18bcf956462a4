"""A sparse matrix as dense tensors, and the work that only moves its entries. `ops/sparse.py` explains the words.

Note [Regular gradients]
A *structured* gradient has only the matrix's own entries, and is that of `data`. A *regular* one has every element. It
is that of `shadow`, a dense matrix of zeros that stands for a change to elements which are not stored. A regular
operation applies itself to its operands' shadows as well, as a `Vanishing` term, and a structured one ignores them. So
nothing dense is computed unless a user asks for the derivative by a sparse matrix along a wholly regular path.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

from croton.graph.faults import MISMATCH, Fault
from croton.graph.leaves import Size, constant_variable
from croton.graph.variables import Variable
from croton.ops import scalar
from croton.ops.branch import ifelse
from croton.ops.checks import After, Require, require
from croton.ops.elementwise import cast
from croton.ops.gather import gather, scatter
from croton.ops.reductions import CumulativeSum, reduce
from croton.ops.sorting import ArgSort, SearchSorted
from croton.ops.sparse import INDEX, LARGEST, added_at, everywhere, lines_of, narrowed, pattern_checks
from croton.ops.views import broadcast, concatenate, iota
from croton.stored import stored_value
from croton.tensor.indexing import flatnonzero

Format: TypeAlias = Literal["csr", "csc"]
_TOO_LARGE = Fault(
    ValueError, f"A sparse matrix can have at most {LARGEST} rows, columns or entries, but one has {{}}."
)


@stored_value("compressed")
class Compressed(NamedTuple):
    """Three vectors and two int64 scalars. A *canonical* matrix is known to be sound, in order and free of repeats."""

    format: Format
    data: Variable
    indices: Variable
    indptr: Variable
    major: Variable
    minor: Variable
    is_canonical: bool = False
    shadow: Variable | None = None  # see Note [Regular gradients]

    @property
    def nnz(self) -> Variable:
        return Size(0)(self.data)

    @property
    def shape(self) -> tuple[Variable, Variable]:
        return self.swapped(self.major, self.minor)

    def swapped(self, first: Variable, second: Variable) -> tuple[Variable, Variable]:
        """From (row, column) to (major, minor), or back."""
        return (first, second) if self.format == "csr" else (second, first)

    def holding(self, data: Variable, shadow: Variable | None = None) -> Compressed:
        return self._replace(data=data, shadow=shadow)


def filled(number: float, dtype: str, *shape: Variable | int) -> Variable:
    return broadcast(constant_variable(number, dtype), shape, [False] * len(shape))


def shadow_of(x: Compressed) -> Variable:
    return filled(0, x.data.dtype, *x.shape) if x.shadow is None else x.shadow


def _fitting(size: Variable) -> Variable:
    return require(size, size <= LARGEST, _TOO_LARGE, size)


def _starts(lengths: Variable) -> Variable:
    """Zero, then the running totals."""
    return concatenate([filled(0, "int64", 1), CumulativeSum(0)(cast(lengths, "int64"))], 0)


def _made(
    format: Format, data: Variable, indices: Variable, indptr: Variable, major: Variable, minor: Variable
) -> Compressed:
    """A canonical matrix, whose indices may have any integer dtype so far."""
    major, minor = _fitting(major), _fitting(minor)
    indices, indptr = (After()(cast(x, INDEX), minor, _fitting(Size(0)(data))) for x in (indices, indptr))
    return Compressed(format, data, indices, indptr, major, minor, True)


def from_arrays(
    format: Format, data: Variable, indices: Variable, indptr: Variable, shape: Sequence[Variable]
) -> Compressed:
    """The indices may be of any integer dtype."""
    major, minor = map(_fitting, shape if format == "csr" else shape[::-1])
    return Compressed(format, data, narrowed(indices), narrowed(indptr), major, minor)


def checked(x: Compressed) -> Compressed:
    """Any use of its vectors raises if the pattern is corrupt."""
    if x.is_canonical:
        return x
    checks = pattern_checks(x.nnz, x.indices, x.indptr, x.major, x.minor)
    data, indices, indptr = (After()(vector, *checks) for vector in (x.data, x.indices, x.indptr))
    return x._replace(data=data, indices=indices, indptr=indptr)


def same_shape(x: Compressed, shape: Sequence[Variable | None]) -> Compressed:
    """Any use of it raises unless it has this shape. None is any length."""
    checks = [Require(*MISMATCH)(scalar.eq(a, b), a, b) for a, b in zip(x.shape, shape) if b is not None]
    data, indices, indptr, major, minor = (After()(part, *checks) for part in x[1:6])
    return x._replace(data=data, indices=indices, indptr=indptr, major=major, minor=minor)


def _places(x: Compressed) -> tuple[Variable, Variable]:
    """The line of each entry, and where along it the entry lies. The pattern must be sound."""
    return lines_of(x.indptr, Size(0)(x.indices)), cast(x.indices, "int64")


def coordinates(x: Compressed) -> tuple[Variable, Variable]:
    """The row and the column of each entry."""
    return x.swapped(*_places(checked(x)))


def _keys(lines: Variable, indices: Variable) -> Variable:
    """Numbers that rise in canonical order."""
    return lines * (LARGEST + 1) + indices


def transposed(x: Compressed) -> Compressed:
    return x._replace(format="csc" if x.format == "csr" else "csr", shadow=x.shadow and x.shadow.T)


def _sorted(keys: Variable) -> tuple[Variable, Variable]:
    """The distinct keys in order, and which of them each key is."""
    order = ArgSort()(keys)
    keys = gather(keys, [order])
    is_new = scalar.ne(keys, concatenate([filled(-1, "int64", 1), keys], 0)[:-1])
    slots = scatter(filled(0, "int64", Size(0)(keys)), [order], CumulativeSum(0)(cast(is_new, "int64")) - 1, "set")
    return gather(keys, [flatnonzero(is_new)]), slots


def _pattern_of(distinct: Variable, major: Variable) -> tuple[Variable, Variable]:
    lengths = added_at(major, distinct // (LARGEST + 1), constant_variable(1, "int64"))
    return cast(distinct & LARGEST, INDEX), cast(_starts(lengths), INDEX)


def from_places(
    format: Format, data: Variable, lines: Variable, indices: Variable, major: Variable, minor: Variable
) -> Compressed:
    """Entries that are in range, in any order. Those in one place are summed."""
    distinct, slots = _sorted(_keys(lines, indices))
    return _made(format, added_at(Size(0)(distinct), slots, data), *_pattern_of(distinct, major), major, minor)


def _is_in_order(x: Compressed) -> Variable:
    """Whether the indices of a sound pattern rise, except where a line starts. It takes no work in sequence."""
    falls = cast(x.indices[1:] <= x.indices[:-1], "int64")
    starts, stops = x.indptr[:-1], x.indptr[1:]
    allowed = (starts > 0) & (starts < stops)
    # A line that does not count compares the first index with itself.
    at, before = (scalar.where(allowed, k, 0) for k in (starts, starts - 1))
    at_starts = cast(allowed & (gather(x.indices, [at]) <= gather(x.indices, [before])), "int64")
    agree = scalar.eq(reduce(scalar.add, falls, [0]), reduce(scalar.add, at_starts, [0]))
    return ifelse(Size(0)(x.indices) > 0, agree, constant_variable(True))


def canonical(x: Compressed) -> Compressed:
    """It is sorted only if it needs to be. Only integers are chosen by the branch, so derivatives never meet it."""
    if x.is_canonical:
        return x
    x = checked(x)
    distinct, slots = _sorted(_keys(*_places(x)))
    is_ready = _is_in_order(x)
    slow = *_pattern_of(distinct, x.major), slots
    indices, indptr, slots = (ifelse(is_ready, *sides) for sides in zip((x.indices, x.indptr, iota(x.nnz)), slow))
    return x._replace(data=added_at(Size(0)(indices), slots, x.data), indices=indices, indptr=indptr, is_canonical=True)


def once_each(x: Compressed, values: Variable) -> Variable:
    """A value for each entry, set to 0 at all but one of the entries that share a place."""
    if x.is_canonical:
        return values
    x = checked(x)
    count, (distinct, slots) = Size(0)(x.indices), _sorted(_keys(*_places(x)))
    chosen = scatter(filled(0, "int64", Size(0)(distinct)), [slots], iota(count), "set")
    is_chosen = ifelse(_is_in_order(x), filled(True, "bool", count), scalar.eq(gather(chosen, [slots]), iota(count)))
    return scalar.where(is_chosen, values, 0)


def in_format(x: Compressed, format: Format) -> Compressed:
    if x.format == format:
        return x
    x = checked(x)
    lines, indices = _places(x)
    return from_places(format, x.data, indices, lines, x.minor, x.major)._replace(shadow=x.shadow)


def summed(x: Compressed, y: Compressed) -> Compressed:
    """Of two matrices with one format, dtype and shape. Nothing is sorted if they prove to have one pattern too."""
    is_canonical = x.is_canonical and y.is_canonical
    x, y = checked(x), checked(y)
    distinct, slots = _sorted(concatenate([_keys(*_places(z)) for z in (x, y)], 0))
    agree = everywhere(scalar.eq(x.indptr, y.indptr)), everywhere(scalar.eq(x.indices, y.indices))
    is_same = ifelse(agree[0], agree[1], constant_variable(False))
    quick = x.indices, x.indptr, concatenate([iota(x.nnz)] * 2, 0)
    indices, indptr, slots = (ifelse(is_same, *sides) for sides in zip(quick, (*_pattern_of(distinct, x.major), slots)))
    data = added_at(Size(0)(indices), slots, concatenate([x.data, y.data], 0))
    return _made(x.format, data, indices, indptr, x.major, x.minor)._replace(is_canonical=is_canonical)


def kept(x: Compressed, is_kept: Variable) -> Compressed:
    """Some of the entries of a canonical matrix."""
    chosen = flatnonzero(is_kept)
    indptr = cast(gather(_starts(is_kept), [x.indptr]), INDEX)
    return x._replace(data=gather(x.data, [chosen]), indices=gather(x.indices, [chosen]), indptr=indptr, shadow=None)


def looked_up(x: Compressed, rows: Variable, columns: Variable) -> tuple[Variable, Variable]:
    """The elements at positions that are in range, and whether each is stored."""
    x = canonical(x)
    keys, wanted = _keys(*_places(x)), _keys(*x.swapped(rows, columns))
    found = SearchSorted(after=False)(keys, wanted)
    is_stored = scalar.eq(gather(concatenate([keys, filled(-1, "int64", 1)], 0), [found]), wanted)
    values = concatenate([x.data, filled(0, x.data.dtype, 1)], 0)
    return gather(values, [scalar.where(is_stored, found, x.nnz)]), is_stored


def lines_taken(x: Compressed, lines: Variable) -> Compressed:
    """These lines, which are in range. If the matrix is canonical, the others cost nothing."""
    x = checked(x)
    starts, stops = (cast(gather(x.indptr, [k]), "int64") for k in (lines, lines + 1))
    indptr = _starts(stops - starts)
    count = _fitting(indptr[-1])
    sources = iota(count) + gather(starts - indptr[:-1], [lines_of(indptr, count)])
    taken = _made(x.format, gather(x.data, [sources]), gather(x.indices, [sources]), indptr, Size(0)(lines), x.minor)
    return taken._replace(is_canonical=x.is_canonical)


def lines_joined(blocks: Sequence[Compressed]) -> Compressed:
    """Of matrices with one format and lines of one length."""
    blocks = list(map(checked, blocks))
    data, indices = concatenate([x.data for x in blocks], 0), concatenate([x.indices for x in blocks], 0)
    indptr = _starts(concatenate([x.indptr[1:] - x.indptr[:-1] for x in blocks], 0))
    major = functools.reduce(scalar.add, [x.major for x in blocks])
    made = _made(blocks[0].format, data, indices, indptr, major, blocks[0].minor)
    return made._replace(is_canonical=all(x.is_canonical for x in blocks))


def from_mask(format: Format, dense: Variable, is_kept: Variable) -> Compressed:
    """The chosen elements of a dense matrix, whose other elements are 0."""
    shadow = scalar.where(is_kept, 0, dense)
    dense, is_kept = (dense, is_kept) if format == "csr" else (dense.T, is_kept.T)
    major, minor, chosen = Size(0)(dense), Size(1)(dense), flatnonzero(is_kept)
    lines, indices = divmod(chosen, scalar.maximum(minor, 1))
    indptr = _starts(reduce(scalar.add, cast(is_kept, "int64"), [1]))
    return _made(format, gather(dense, [lines, indices]), indices, indptr, major, minor)._replace(shadow=shadow)


def diagonal_matrix(format: Format, diagonal: Variable) -> Compressed:
    length = Size(0)(diagonal)
    return _made(format, diagonal, iota(length), iota(length + 1), length, length)
