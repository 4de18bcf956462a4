"""Older spellings of pooling and convolution."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from croton.tensor import nnet
from croton.tensor.conversion import Tensor, TensorLike
from croton.tensor.signal import pool

_RENAMED = {"ds": "ws", "st": "stride", "padding": "pad"}


def _with_old_keywords(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def pooled(*given: Any, **named: Any) -> Tensor:
        for old, new in _RENAMED.items():
            if (value := named.pop(old, None)) is not None and named.setdefault(new, value) is not value:
                raise ValueError(f"{old} is the old name of {new}. Give only one of them.")
        return function(*given, **named)

    vars(pooled).update(__wrapped__=function)
    pooled.__name__, pooled.__doc__ = function.__name__, function.__doc__
    return pooled


pool_2d, pool_3d = map(_with_old_keywords, (pool.pool_2d, pool.pool_3d))


def conv2d(
    input: TensorLike,
    filters: TensorLike,
    image_shape: Any = None,
    filter_shape: Any = None,
    border_mode: Any = "valid",
    subsample: Any = (1, 1),
    **tuning: Any,
) -> Tensor:
    """`nnet.conv.conv2d`. Its other options tuned Theano's C code."""
    return nnet.conv2d(input, filters, image_shape, filter_shape, border_mode, subsample)
