"""Bessel and incomplete gamma functions. Only `jv` has no derivative with respect to its order."""

from __future__ import annotations

from croton.ops import scalar, special
from croton.tensor.conversion import Tensor, TensorLike
from croton.tensor.elementwise import _binary, _unary, as_float, gamma, mul

i0, i1, j0, j1 = map(_unary, (special.i0, special.i1, special.j0, special.j1))
iv, jv, gammainc, gammaincc = map(_binary, (special.iv, special.jv, special.gammainc, special.gammaincc))


def gammal(k: TensorLike, x: TensorLike) -> Tensor:
    """The lower incomplete gamma function, not divided by gamma(k)."""
    share = gammainc(k, x)
    return mul(share, gamma(as_float(k).astype(share.dtype)))


def gammau(k: TensorLike, x: TensorLike) -> Tensor:
    """The upper incomplete gamma function, not divided by gamma(k)."""
    share = gammaincc(k, x)
    return mul(share, gamma(as_float(k).astype(share.dtype)))


def chi2sf(x: TensorLike, k: TensorLike) -> Tensor:
    """The chance that a chi-squared variable with `k` degrees of freedom exceeds `x`."""
    return gammaincc(scalar.mul(as_float(k), 0.5), scalar.mul(scalar.maximum(as_float(x), 0), 0.5))
