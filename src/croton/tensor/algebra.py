"""Products of vectors along an axis, and polynomials."""

from __future__ import annotations

import numpy as np

from croton.graph.faults import Fault
from croton.graph.leaves import shape_of
from croton.ops import scalar, views
from croton.ops.checks import require
from croton.ops.loop import LoopParts, new_scope
from croton.ops.slices import sliced
from croton.tensor import reductions
from croton.tensor.arranging import moveaxis
from croton.tensor.conversion import Tensor, TensorLike, as_tensor_variable
from croton.tensor.creation import fill, zeros_like
from croton.tensor.elementwise import cast, mul, sub
from croton.tensor.joining import stack
from croton.tensor.products import dot, tensordot
from croton.tensor.shapes import flatten, unbroadcast
from croton.tensor.static import static_length

_MOST_UNROLLED = 32  # coefficients


def inner(a: TensorLike, b: TensorLike) -> Tensor:
    """The sum of products over the last axes of `a` and `b`, for each pair of their lines."""
    a, b = as_tensor_variable(a), as_tensor_variable(b)
    return tensordot(a, b, [[-1], [-1]]) if a.ndim and b.ndim else dot(a, b)


def vdot(a: TensorLike, b: TensorLike) -> Tensor:
    """The sum of products of all the elements of `a` and `b`."""
    return dot(flatten(a), flatten(b))


def vecdot(x1: TensorLike, x2: TensorLike, *, axis: int = -1) -> Tensor:
    """The sum of products along `axis` of `x1` and `x2`, whose other axes broadcast."""
    terms = mul(*[unbroadcast(moveaxis(x, axis, -1), -1) for x in (x1, x2)])
    return reductions.sum(terms, -1, terms.dtype)


def _components(vectors: TensorLike, axis: int) -> list[Tensor]:
    x = moveaxis(vectors, axis, 0)
    n = shape_of(x)[0]
    x = require(x, scalar.eq(n, 3), Fault(ValueError, "cross needs vectors of 3 elements, not of {}."), n)
    return [sliced(x, [k]) for k in range(3)]


def cross(a: TensorLike, b: TensorLike, *, axis: int = -1) -> Tensor:
    """The cross products of the vectors of 3 elements along `axis` of `a` and `b`, whose other axes broadcast."""
    u, v = _components(a, axis), _components(b, axis)
    return stack([sub(mul(u[i], v[j]), mul(u[j], v[i])) for i, j in ((1, 2), (2, 0), (0, 1))], axis)


def polyval(p: TensorLike, x: TensorLike) -> Tensor:
    """At `x`, the polynomial whose coefficients lie along the first axis of `p`, from the highest power down."""
    p, x = as_tensor_variable(p), as_tensor_variable(x)
    if not p.ndim:
        raise TypeError("polyval needs a vector of coefficients, not a scalar.")
    dtype = np.result_type(p.dtype, x.dtype).name
    p, x, n = cast(p, dtype), cast(x, dtype), shape_of(p)[0]
    count = static_length(p) if p.ndim == 1 else None
    if count is not None and 0 < count <= _MOST_UNROLLED:
        changed = Fault(ValueError, f"polyval was built for {count} coefficients, but has {{}}.")
        p = require(p, scalar.eq(n, count), changed, n)
        total = fill(x, sliced(p, [0]))
        for k in range(1, count):
            total = scalar.add(scalar.mul(total, x), sliced(p, [k]))
        return total
    scope = new_scope()
    total = scope.carry(0, zeros_like(mul(x, reductions.sum(p, 0)), dtype))
    following = views.with_pattern(scalar.add(scalar.mul(total, x), scope.element(p)), total.broadcastable)
    return LoopParts(scope, n, [total], [following], []).apply().lasts[0]
