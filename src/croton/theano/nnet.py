"""Older spellings of pooling and convolution."""

from __future__ import annotations

from collections.abc import Callable

from croton import tensor
from croton.graph.faults import Fault
from croton.graph.variables import Shape
from croton.ops.checks import require
from croton.tensor import nnet
from croton.tensor.conversion import Tensor, TensorLike
from croton.tensor.nnet.abstract_conv import BorderMode, StatedShape
from croton.tensor.signal import pool
from croton.tensor.static import sizes_from

_RENAMED = {"ds": "ws", "st": "stride", "padding": "pad"}


def _with_old_keywords(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def pooled(*given: object, **named: object) -> Tensor:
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
    image_shape: StatedShape | None = None,
    filter_shape: StatedShape | None = None,
    border_mode: BorderMode = "valid",
    subsample: Shape = (1, 1),
    **tuning: object,
) -> Tensor:
    """`nnet.conv.conv2d`. Its other options tuned Theano's C code."""
    return nnet.conv2d(input, filters, image_shape, filter_shape, border_mode, subsample)


def images2neibs(ten4: TensorLike, neib_shape: Shape, neib_step: Shape | None = None, mode: str = "valid") -> Tensor:
    """Each patch of each image as a row. In the mode "valid" the patches must fit the images exactly."""
    if mode not in ("valid", "ignore_borders"):
        raise NotImplementedError(f"images2neibs has the modes 'valid' and 'ignore_borders'. For {mode!r}, pad first.")
    x, window = tensor.as_tensor_variable(ten4), sizes_from(neib_shape, 2)
    strides, places = window if neib_step is None else sizes_from(neib_step, 2), []
    for length, size, stride in zip(sizes_from(x.shape, 4)[2:], window, strides):
        if mode == "valid":
            fits = tensor.eq((length - size) % stride, 0) & (length >= size)
            x = require(
                x, fits, Fault(TypeError, "Patches of size {} do not cover an axis of length {}."), size, length
            )
        places.append(tensor.arange(0, length - size + 1, stride)[:, None] + tensor.arange(size))
    patches = x[:, :, places[0][:, None, :, None], places[1][None, :, None, :]]
    return patches.reshape((-1, window[0] * window[1]))
