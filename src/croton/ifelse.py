"""The lazy conditional."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar, overload

import numpy as np

from croton.graph.errors import label
from croton.graph.variables import Operand
from croton.ops import branch
from croton.ops.elementwise import cast
from croton.tensor.conversion import Tensor, TensorLike, as_operand, is_literal
from croton.tensor.written import mentioning

__all__ = ["ifelse"]

_Side = TypeVar("_Side", bound=TensorLike)


@overload
def ifelse(condition: TensorLike, then_branch: Operand, else_branch: Operand, name: str | None = None) -> Tensor: ...
@overload
def ifelse(
    condition: TensorLike, then_branch: list[_Side], else_branch: Sequence[TensorLike], name: str | None = None
) -> list[Tensor]: ...
@overload
def ifelse(
    condition: TensorLike,
    then_branch: tuple[TensorLike, ...],
    else_branch: Sequence[TensorLike],
    name: str | None = None,
) -> tuple[Tensor, ...]: ...
def ifelse(
    condition: TensorLike, then_branch: TensorLike, else_branch: TensorLike, name: str | None = None
) -> Tensor | Sequence[Tensor]:
    """One of two tensors (or lists of them), chosen by a scalar. The other is not computed, and may differ in shape."""
    condition = as_operand(condition)
    if condition.ndim:
        raise TypeError(
            f"The condition of ifelse must be a scalar, but {label(condition)} is a {condition.type}. "
            "To choose element by element, use switch."
        )
    thens, elses = (side if isinstance(side, list | tuple) else [side] for side in (then_branch, else_branch))
    if len(thens) != len(elses):
        raise ValueError(f"The sides of ifelse must be equally long, but have {len(thens)} and {len(elses)} values.")
    condition = cast(condition, "bool")
    results = [branch.ifelse(condition, *_of_one_type(a, b)) for a, b in zip(thens, elses)]
    for result in results:
        result.name = name
    if len(results) > 1:
        mentioning(results, [side for result in results for side in result.inputs[1:]])
    if isinstance(then_branch, list | tuple):
        return tuple(results) if isinstance(then_branch, tuple) else results
    return results[0]


def _of_one_type(if_true: TensorLike, if_false: TensorLike) -> tuple[Tensor, Tensor]:
    a, b = as_operand(if_true), as_operand(if_false)
    common = np.result_type(a.dtype, b.dtype).name
    a, b = cast(a, common) if is_literal(if_true) else a, cast(b, common) if is_literal(if_false) else b
    if (a.dtype, a.ndim) != (b.dtype, b.ndim):
        raise TypeError(
            f"The sides of ifelse must have one dtype and rank, but {label(a)} is a {a.type} "
            f"and {label(b)} is a {b.type}. Cast or reshape one of them."
        )
    return a, b
