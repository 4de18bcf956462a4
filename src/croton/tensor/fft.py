"""Fourier transforms of real tensors, by SciPy. The first axis holds a batch, and all the others are transformed."""

from __future__ import annotations

from croton.graph.errors import label
from croton.graph.leaves import shape_of
from croton.ops import scalar
from croton.ops.fourier import Divisor, InverseRealFFT, RealFFT
from croton.tensor.conversion import Tensor, TensorLike
from croton.tensor.elementwise import as_float

__all__ = ["irfft", "rfft"]


def _divisor(norm: str | None, default: Divisor) -> Divisor:
    if norm not in (None, "ortho", "no_norm"):
        raise ValueError(f"norm must be None, 'ortho' or 'no_norm', not {norm!r}.")
    return default if norm is None else "root" if norm == "ortho" else "one"


def rfft(inp: TensorLike, norm: str | None = None) -> Tensor:
    """The spectrum of each signal in `inp`: (batch, ..., n) gives (batch, ..., n // 2 + 1, 2).

    The last axis holds the real and imaginary parts. `norm="ortho"` divides by the square root of the number of points
    in a signal; None and "no_norm" do not scale.
    """
    x = as_float(inp)
    if x.ndim < 2:
        raise TypeError(f"rfft needs a batch axis and one to transform, but {label(x)} is a {x.type}. Try x[None].")
    return RealFFT(x.ndim - 1, _divisor(norm, "one"))(x)


def irfft(inp: TensorLike, norm: str | None = None, is_odd: bool = False) -> Tensor:
    """The signal of each spectrum in `inp`: (batch, ..., m, 2) gives (batch, ..., 2 * m - 2), or one more if `is_odd`.

    `norm=None` divides by the number of points in a signal, "ortho" by its square root, and "no_norm" by nothing.
    """
    x = as_float(inp)
    if x.ndim < 3:
        raise TypeError(f"irfft needs axes for the batch, the frequencies and 2 parts, but {label(x)} is a {x.type}.")
    if is_odd not in (True, False):
        raise ValueError(f"is_odd must be True or False, not {is_odd!r}.")
    length = scalar.sub(scalar.mul(shape_of(x)[-2], 2), 1 if is_odd else 2)
    return InverseRealFFT(x.ndim - 2, _divisor(norm, "count"))(x, length)
