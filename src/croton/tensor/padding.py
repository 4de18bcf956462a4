"""Margins around the last axes of a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from croton.graph.leaves import constant_variable, shape_of
from croton.ops import scalar, views
from croton.ops.slices import sliced, update_slice
from croton.tensor.conversion import Tensor

# What comes before and after each axis: Python's integers, or int64 scalars.
Margins: TypeAlias = Sequence[tuple[int | Tensor, int | Tensor]]


def _is_empty(margins: Margins) -> bool:
    return all(type(width) is int and width == 0 for pair in margins for width in pair)


def _interior(ndim: int, lengths: Sequence[Tensor], margins: Margins) -> list[slice]:
    cuts = [slice(before, scalar.add(n, before)) for n, (before, _) in zip(lengths, margins)]
    return [slice(None)] * (ndim - len(cuts)) + cuts


def widened(lengths: Sequence[Tensor], margins: Margins) -> list[Tensor]:
    return [scalar.add(n, before + after) for n, (before, after) in zip(lengths, margins)]


def padded(x: Tensor, margins: Margins, filling: float = 0) -> Tensor:
    if _is_empty(margins):
        return x
    rank, shape = len(margins), shape_of(x)
    sizes, pattern = [*shape[:-rank], *widened(shape[-rank:], margins)], x.broadcastable[:-rank] + (False,) * rank
    whole = views.broadcast(constant_variable(filling, x.dtype), sizes, pattern)
    return update_slice(whole, _interior(x.ndim, shape[-rank:], margins), x, "set")


def cropped(x: Tensor, lengths: Sequence[Tensor], margins: Margins) -> Tensor:
    """The interior, of the given lengths."""
    return x if _is_empty(margins) else sliced(x, _interior(x.ndim, lengths, margins))
