"""Reading and updating by index."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from pytensor.graph.basic import Apply, Variable
from pytensor.tensor import basic, extra_ops, subtensor
from pytensor.tensor.type_other import MakeSlice

from croton import tensor as T
from croton.graph.value import is_float
from croton.ops import scalar
from croton.ops.elementwise import cast
from croton.ops.stretch import stretched_against
from croton.pymc.classes import AdvancedIncSubtensor1, AdvancedSubtensor1
from croton.pymc.foreign import Held, Translation, is_numeric
from croton.pymc.rules.elementwise import folded, plain
from croton.pymc.translate import Translator, Unsupported, rule
from croton.tensor.conversion import Tensor, vector_of
from croton.tensor.extra_ops import ravel_multi_index, unravel_index
from croton.tensor.indexing import indexed
from croton.tensor.static import scalars_in
from croton.tensor.updating import updated

_Entry: TypeAlias = Tensor | slice | int | None


def _key(t: Translator, node: Apply, first: int, operands: Sequence[Translation]) -> tuple[_Entry, ...]:
    """NumPy's form of the index that a node's inputs hold from `first` on."""
    if not is_numeric(node.inputs[0]) or not is_numeric(node.outputs[0]):
        raise Unsupported
    values = dict(zip(node.inputs[first:], operands))

    def ours(entry: Variable | slice | int | None) -> _Entry:
        if isinstance(entry, slice):
            return slice(*map(ours, (entry.start, entry.stop, entry.step)))
        if not isinstance(entry, Variable):
            return entry if entry is None else int(entry)
        if entry.owner and isinstance(entry.owner.op, MakeSlice):
            return slice(*map(ours, entry.owner.inputs))
        value = values[entry] if entry in values else t.values[entry]
        if isinstance(value, Held):
            return ours(value.value)
        if not is_numeric(entry) or (value.dtype == "bool" and not value.ndim):
            raise Unsupported
        return int(value.known) if value.known is not None and not value.ndim else value

    layout, given = getattr(node.op, "idx_list", None), node.inputs[first:]
    entries = given if layout is None else subtensor.indices_from_subtensor(given, layout)
    return _stretched(list(map(ours, entries)), entries)


def _open_axes(variable: Variable) -> list[int]:
    """The axes whose length PyTensor does not know, and which may so turn out to be 1."""
    return [axis for axis, length in enumerate(variable.type.shape) if length is None]


def _index_arrays(key: Sequence[_Entry]) -> dict[int, Tensor]:
    """The arrays of integers in a key, by position."""
    arrays = {k: x for k, x in enumerate(key) if x is not None and not isinstance(x, slice | int)}
    return {k: x for k, x in arrays.items() if x.ndim and x.dtype != "bool"}


def _stretched(key: list[_Entry], entries: Sequence[Variable | slice | int | None]) -> tuple[_Entry, ...]:
    """In PyTensor too, index arrays broadcast along an axis that only turns out to have length 1 when it runs."""
    arrays = _index_arrays(key)
    for k, x in arrays.items():
        others = [other for other in arrays.values() if other is not x]
        key[k] = stretched_against(x, others, _open_axes(entries[k]), IndexError)
    return tuple(key)


def _as_fixed(entry: _Entry) -> slice | int | None:
    """The entry, if it is a number or a slice with no symbolic bound."""
    if isinstance(entry, slice):
        return entry if all(x is None or type(x) is int for x in (entry.start, entry.stop, entry.step)) else None
    return entry if isinstance(entry, int) else None


@rule(subtensor.Subtensor, subtensor.AdvancedSubtensor, AdvancedSubtensor1, takes_objects=True)
def _read(t: Translator, node: Apply, x: Tensor, *indices: Translation) -> Tensor:
    key = _key(t, node, 1, indices)
    fixed = _as_fixed(key[0]) if x.ndim == 1 and not is_float(x) and len(key) == 1 else None
    if fixed is not None and (items := scalars_in(x)) is not None:  # a short list, such as a shape
        if isinstance(fixed, slice):
            return vector_of([folded(item) for item in items[fixed]], x.dtype)
        if -len(items) <= fixed < len(items):
            return folded(items[fixed])
    return indexed(x, key, stretches=False)


@rule(subtensor.IncSubtensor, subtensor.AdvancedIncSubtensor, AdvancedIncSubtensor1, takes_objects=True)
def _write(t: Translator, node: Apply, x: Tensor, y: Tensor, *indices: Translation) -> Tensor:
    key = _key(t, node, 2, indices)
    part, y = indexed(x, key, stretches=False), plain(y)
    # PyTensor lets the value broadcast when it runs, except into the rows that one vector picks.
    picks_rows = len(key) == 1 and [index.ndim for index in _index_arrays(key).values()] == [1]
    if y.ndim and not picks_rows:
        y = stretched_against(y, [part], _open_axes(node.inputs[1]))
    adds_once = isinstance(node.op, subtensor.AdvancedIncSubtensor) and node.op.ignore_duplicates
    if adds_once and not node.op.set_instead_of_inc:
        return updated(part, scalar.add(part, y), "set", stretches=False)
    return updated(part, y, "set" if node.op.set_instead_of_inc else "add", stretches=False)


@rule(basic.Nonzero)
def _nonzero(t: Translator, node: Apply, x: Tensor) -> Tensor | Sequence[Tensor]:
    return T.nonzero(x)


@rule(basic.Choose)
def _choose(t: Translator, node: Apply, which: Tensor, choices: Tensor) -> Tensor:
    return T.choose(cast(which, "int64"), choices, node.op.mode)


@rule(extra_ops.UnravelIndex)
def _unravel(t: Translator, node: Apply, positions: Tensor, shape: Tensor) -> Sequence[Tensor]:
    return unravel_index(positions, shape, node.op.order, len(node.outputs))


@rule(extra_ops.RavelMultiIndex)
def _ravel(t: Translator, node: Apply, *operands: Tensor) -> Tensor:
    return ravel_multi_index(operands[:-1], operands[-1], node.op.mode, node.op.order)
