"""Sorting, searching and permuting."""

from __future__ import annotations

from pytensor.graph.basic import Apply
from pytensor.tensor.basic import PermuteRowElements
from pytensor.tensor.extra_ops import SearchsortedOp
from pytensor.tensor.sort import ArgSortOp, SortOp

from croton import tensor as T
from croton.ops.transpose import transpose
from croton.pymc.rules.batches import by_case, stacked
from croton.pymc.rules.shapes import fixed_axis
from croton.pymc.translate import Translator, core_of, rule
from croton.tensor.conversion import Tensor


@rule(SortOp, ArgSortOp)
def _sort(t: Translator, node: Apply, *operands: Tensor) -> Tensor:
    axis, (x,) = fixed_axis(node, operands, 1)
    return (T.sort if isinstance(node.op, SortOp) else T.argsort)(x, axis)


@rule(SearchsortedOp)
@stacked
def _search(t: Translator, node: Apply, table: Tensor, x: Tensor, *sorter: Tensor) -> Tensor | list[Tensor]:
    if not all(all(y.broadcastable[:-1]) for y in (table, *sorter)):
        return by_case(t, node, table, x, *sorter)
    table, *order = (transpose(y, [y.ndim - 1]) for y in (table, *sorter))
    return T.searchsorted(table, x, core_of(node.op).side, *order)


@rule(PermuteRowElements)
def _permute(t: Translator, node: Apply, x: Tensor, order: Tensor) -> Tensor:
    return T.take_along_axis(x, T.inverse_permutation(order) if node.op.inverse else order, -1)
