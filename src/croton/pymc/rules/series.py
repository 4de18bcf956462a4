"""Convolutions and splines."""

from __future__ import annotations

import math

import numpy as np
from pymc.distributions.dist_math import SplineWrapper
from pytensor.graph.basic import Apply
from pytensor.tensor.signal.conv import Convolve1d, Convolve2d
from scipy.interpolate import UnivariateSpline

from croton import tensor as T
from croton.graph.faults import Fault
from croton.graph.leaves import constant_variable, shape_of
from croton.ops import scalar, views
from croton.ops.branch import ifelse
from croton.ops.checks import require
from croton.ops.elementwise import cast
from croton.ops.gather import gather
from croton.ops.reductions import reduce
from croton.ops.transpose import insert_axes, transpose
from croton.ops.windows import Fold, Unfold
from croton.pymc.foreign import fixed_value
from croton.pymc.rules.batches import by_case, stacked
from croton.pymc.translate import Translator, Unsupported, core_of, rule
from croton.tensor.conversion import Tensor
from croton.tensor.sampled import convolved

_NEITHER_FITS = Fault(ValueError, "For a valid convolution, one array must be at least as long along both axes.")
_EXTRAPOLATE, _ZEROS, _RAISE, _CONSTANT = range(4)  # what a spline of SciPy's does beyond its knots


def _within(image: Tensor, kernel: Tensor) -> Tensor:
    axis, one = image.ndim - 2, views.as_index(1)
    windows = Unfold(2)(image, *shape_of(kernel)[-2:], one, one)
    weights = insert_axes(T.flip(kernel, (-2, -1)), [axis + 2, axis + 3])
    return reduce(scalar.add, scalar.mul(windows, weights), [axis, axis + 1])


def _convolved_planes(a: Tensor, b: Tensor, mode: str) -> Tensor:
    axis, one, sides = a.ndim - 2, views.as_index(1), list(zip(shape_of(a)[-2:], shape_of(b)[-2:]))
    if mode == "full":
        terms = scalar.mul(insert_axes(b, [axis + 2, axis + 3]), insert_axes(a, [axis, axis + 1]))
        return Fold(2)(terms, *[scalar.sub(scalar.add(n, k), 1) for n, k in sides], one, one)
    holds, fits = (scalar.and_(*[test(n, k) for n, k in sides]) for test in (scalar.ge, scalar.le))
    return ifelse(require(holds, scalar.or_(holds, fits), _NEITHER_FITS), _within(a, b), _within(b, a))


@rule(Convolve1d, Convolve2d)
@stacked
def _convolve(t: Translator, node: Apply, a: Tensor, b: Tensor, is_full: Tensor) -> Tensor | list[Tensor]:
    if not all(is_full.broadcastable):
        return by_case(t, node, a, b, is_full)
    a, b = (cast(x, node.outputs[0].type.dtype) for x in (a, b))
    convolve = convolved if isinstance(core_of(node.op), Convolve1d) else _convolved_planes
    if (known := fixed_value(is_full)) is not None:
        return convolve(a, b, "full" if known else "valid")
    return ifelse(transpose(is_full, []), convolve(a, b, "full"), convolve(a, b, "valid"))


@rule(SplineWrapper)
def _spline(t: Translator, node: Apply, x: Tensor) -> Tensor:
    """De Boor's algorithm. It only takes weighted means, so a density that falls to 0 at a knot is never negative."""
    spline = node.op.spline
    if not isinstance(spline, UnivariateSpline) or spline.ext == _RAISE:
        raise Unsupported
    breaks, weights = spline.get_knots(), spline.get_coeffs()
    degree, first, last = len(weights) - len(breaks) + 1, *map(constant_variable, breaks[[0, -1]])
    x, knots = cast(x, "float64"), np.pad(breaks, degree, "edge")
    at = T.clip(x, first, last) if spline.ext == _CONSTANT else x
    piece = T.searchsorted(constant_variable(breaks[1:-1], None, [False]), at, "right")

    def near(table: np.ndarray[tuple[int], np.dtype[np.float64]], offset: int) -> Tensor:
        return gather(constant_variable(table[offset:], None, [False]), [piece])

    means = [near(weights, k) for k in range(degree + 1)]
    for level in range(1, degree + 1):
        ends = [(near(knots, level + k), near(knots, degree + 1 + k)) for k in range(len(means) - 1)]
        means = [((high - at) * a + (at - low) * b) / (high - low) for (low, high), a, b in zip(ends, means, means[1:])]
    value = means[0] if degree else scalar.where(scalar.isnan(x), math.nan, means[0])
    return scalar.where((x < first) | (x > last), 0, value) if spline.ext == _ZEROS else value
