"""The greatest or least element. Where several tie, a density's slope must count only one of them."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from croton import tensor as T
from croton.graph.leaves import shape_of
from croton.graph.value import is_float
from croton.ops import scalar, views
from croton.ops.checks import GradientMark
from croton.ops.elementwise import ScalarFunction
from croton.ops.reductions import reduce
from croton.ops.transpose import insert_axes, transpose
from croton.tensor.conversion import Tensor

_PLACES = {scalar.maximum: T.argmax, scalar.minimum: T.argmin}


def reduce_untied(function: ScalarFunction, x: Tensor, axes: Sequence[int]) -> Tensor:
    """`reduce`, but the gradient of an extreme goes to just one element that equals it."""
    if function not in _PLACES or not is_float(x) or not axes:
        return reduce(function, x, axes)
    rest, wins = x, []
    for axis in axes:
        places = transpose(views.iota(shape_of(x)[axis]), [0 if k == axis else None for k in range(x.ndim)])
        wins.append(scalar.eq(places, _PLACES[function](rest, axis, keepdims=True)))
        rest = insert_axes(reduce(function, rest, [axis]), [axis])
    # Both sides have one value, so only a gradient computes the places.
    untied: Tensor = scalar.where(functools.reduce(scalar.and_, wins), x, GradientMark("zero")(x))
    return reduce(function, untied, axes)
