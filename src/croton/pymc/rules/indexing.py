"""Reading and updating by index."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pytensor.tensor.subtensor import indices_from_subtensor

from croton import tensor as T
from croton.ops import scalar
from croton.ops.stretch import stretched_against
from croton.pymc.foreign import Held, is_numeric
from croton.pymc.rules.elementwise import folded, plain
from croton.pymc.translate import Translator, Unsupported, rule
from croton.tensor.conversion import Tensor, vector_of
from croton.tensor.indexing import indexed
from croton.tensor.static import scalars_in
from croton.tensor.updating import updated


def _key(t: Translator, node: Any, first: int, operands: Sequence[Any]) -> tuple[Any, ...]:
    """NumPy's form of the index that a node's inputs hold from `first` on."""
    if not is_numeric(node.inputs[0]) or not is_numeric(node.outputs[0]):
        raise Unsupported
    values = dict(zip(node.inputs[first:], operands))

    def ours(entry: Any) -> Any:
        if isinstance(entry, slice):
            return slice(*map(ours, (entry.start, entry.stop, entry.step)))
        if not hasattr(entry, "owner"):
            return entry if entry is None else int(entry)
        if entry.owner and type(entry.owner.op).__name__ == "MakeSlice":
            return slice(*map(ours, entry.owner.inputs))
        value = values[entry] if entry in values else t.values[entry]
        if isinstance(value, Held):
            return ours(value.value)
        if not is_numeric(entry) or (value.dtype == "bool" and not value.ndim):
            raise Unsupported
        return int(value.known) if value.known is not None and not value.ndim else value

    layout, given = getattr(node.op, "idx_list", None), node.inputs[first:]
    entries = given if layout is None else indices_from_subtensor(given, layout)
    return _stretched(list(map(ours, entries)), entries)


def _open_axes(variable: Any) -> list[int]:
    """The axes whose length PyTensor does not know, and which may so turn out to be 1."""
    return [axis for axis, length in enumerate(variable.type.shape) if length is None]


def _stretched(key: list[Any], entries: Sequence[Any]) -> tuple[Any, ...]:
    """In PyTensor too, index arrays broadcast along an axis that only turns out to have length 1 when it runs."""
    arrays = {k: x for k, x in enumerate(key) if getattr(x, "ndim", 0) and x.dtype != "bool"}
    for k, x in arrays.items():
        others = [other for other in arrays.values() if other is not x]
        key[k] = stretched_against(x, others, _open_axes(entries[k]), IndexError)
    return tuple(key)


def _is_fixed(entry: Any) -> bool:
    bounds = (entry.start, entry.stop, entry.step) if isinstance(entry, slice) else (entry,)
    return entry is not None and all(bound is None or type(bound) is int for bound in bounds)


@rule("Subtensor", "AdvancedSubtensor", "AdvancedSubtensor1", takes_objects=True)
def _read(t: Translator, node: Any, x: Tensor, *indices: Any) -> Tensor:
    key = _key(t, node, 1, indices)
    is_short_list = x.ndim == 1 and x.dtype[0] != "f" and len(key) == 1 and _is_fixed(key[0])
    if is_short_list and (items := scalars_in(x)) is not None:  # such as a shape
        if isinstance(key[0], slice):
            return vector_of([folded(item) for item in items[key[0]]], x.dtype)
        if -len(items) <= key[0] < len(items):
            return folded(items[key[0]])
    return indexed(x, key, stretches=False)


@rule("IncSubtensor", "AdvancedIncSubtensor", "AdvancedIncSubtensor1", takes_objects=True)
def _write(t: Translator, node: Any, x: Tensor, y: Tensor, *indices: Any) -> Tensor:
    key = _key(t, node, 2, indices)
    part, y = indexed(x, key, stretches=False), plain(y)
    # PyTensor lets the value broadcast when it runs, except into the rows that one vector picks.
    picks_rows = len(key) == 1 and getattr(key[0], "ndim", 0) == 1 and key[0].dtype != "bool"
    if y.ndim and not picks_rows:
        y = stretched_against(y, [part], _open_axes(node.inputs[1]))
    if not node.op.set_instead_of_inc and getattr(node.op, "ignore_duplicates", False):
        return updated(part, scalar.add(part, y), "set", stretches=False)
    return updated(part, y, "set" if node.op.set_instead_of_inc else "add", stretches=False)


@rule("Nonzero")
def _nonzero(t: Translator, node: Any, x: Tensor) -> Any:
    return T.nonzero(x)
