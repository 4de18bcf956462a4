"""NumPy's `pad`."""

from __future__ import annotations

import numpy as np

from croton.graph.faults import Fault
from croton.graph.leaves import literal_value, shape_of
from croton.graph.value import is_float
from croton.graph.variables import Variable
from croton.ops import scalar, views
from croton.ops.checks import require
from croton.ops.gather import gather
from croton.tensor import reductions
from croton.tensor.conversion import Tensor, TensorLike, as_tensor_variable, integer_scalar
from croton.tensor.elementwise import cast
from croton.tensor.statistics import median
from croton.tensor.written import distinct, fixed_value

_COPYING = ("edge", "wrap", "reflect", "symmetric")
_STATISTICS = ("maximum", "minimum", "mean", "median")
_NEGATIVE = Fault(ValueError, "pad cannot add a negative number of elements ({}).")
_EMPTY = Fault(ValueError, "An empty axis can be padded only with the mode 'constant'.")


def _items(given: TensorLike) -> list[TensorLike] | None:
    """None for a scalar."""
    if isinstance(given, list | tuple) or (isinstance(given, np.ndarray | Variable) and given.ndim):
        return list(given)
    return None


def _pairs(given: TensorLike, ndim: int, role: str) -> list[list[TensorLike]]:
    """What goes before and after each axis, from one number, one pair, or a pair for each axis."""
    outer = _items(given)
    if outer is None or all(_items(item) is None for item in outer):
        outer = [given]
    rows = [[item] if (row := _items(item)) is None else row for item in outer]
    if len(rows) not in (1, ndim) or any(len(row) not in (1, 2) for row in rows):
        raise ValueError(f"{role} must be a number, a pair, or a pair for each of the {ndim} axes, not {given}.")
    return [[row[0], row[-1]] for row in (rows * ndim)[:ndim]]


def _width(given: TensorLike) -> Tensor:
    width = integer_scalar(given, "Each pad_width")
    if (number := fixed_value(width)) is not None and number < 0:
        raise _NEGATIVE.exception(int(number))
    return width if literal_value(width) is not None else require(width, scalar.ge(width, 0), _NEGATIVE, width)


def _sources(places: Tensor, n: Tensor, mode: str) -> Tensor:
    """For places beyond an axis of length n, those within it that they copy."""
    last = scalar.sub(n, 1)
    if mode == "edge":
        return scalar.maximum(scalar.minimum(places, last), 0)
    period = n if mode == "wrap" else scalar.mul(last if mode == "reflect" else n, 2)
    phase = scalar.mod(places, scalar.maximum(period, 1))
    return scalar.where(scalar.le(phase, last), phase, scalar.sub(scalar.sub(period, int(mode == "symmetric")), phase))


def _statistic(x: Tensor, axis: int, mode: str) -> Tensor:
    if mode in ("maximum", "minimum"):
        return (reductions.max if mode == "maximum" else reductions.min)(x, axis, keepdims=True)
    centre = reductions.mean(x, axis, keepdims=True) if mode == "mean" else median(x, axis, keepdims=True)
    return centre if is_float(x) else scalar.round_even(centre)


def pad(array: TensorLike, pad_width: TensorLike, mode: str = "constant", *, constant_values: TensorLike = 0) -> Tensor:
    """`array` with `pad_width` more elements at the ends of its axes: a number, a pair, or a pair for each axis.

    With the `mode` "constant" they are `constant_values`, given in the same ways. "edge" repeats the ends, "wrap" the
    whole axis, "symmetric" its mirror image, and "reflect" that without the ends. "maximum", "minimum", "mean" and
    "median" fill in that of each line.
    """
    x = original = as_tensor_variable(array)
    if mode not in (modes := ("constant", *_COPYING, *_STATISTICS)):
        raise ValueError(f"The mode of pad must be one of {', '.join(modes)}, not {mode!r}.")
    if mode != "constant" and not (isinstance(constant_values, int) and constant_values == 0):
        raise ValueError(f"constant_values has no meaning with the mode {mode!r}.")
    fillings = _pairs(constant_values, x.ndim, "constant_values")
    for axis, pair in enumerate(_pairs(pad_width, x.ndim, "pad_width")):
        before, after = widths = [_width(given) for given in pair]
        if all(literal_value(width) == 0 for width in widths):
            continue
        sizes, pattern = shape_of(x), [unit and k != axis for k, unit in enumerate(x.broadcastable)]
        n = sizes[axis]
        if mode != "constant":
            x = require(x, scalar.or_(scalar.gt(n, 0), scalar.eq(scalar.add(before, after), 0)), _EMPTY)
        if mode in _COPYING:
            places = scalar.sub(views.iota(before), before), scalar.add(views.iota(after), n)
            ends = [gather(x, [_sources(outside, n, mode)], axis) for outside in places]
        else:
            values = fillings[axis] if mode == "constant" else [_statistic(x, axis, mode)] * 2
            ends = [
                views.broadcast(cast(value, x.dtype), [*sizes[:axis], width, *sizes[axis + 1 :]], pattern)
                for value, width in zip(values, widths)
            ]
        x = views.concatenate([ends[0], x, ends[1]], axis)
    return distinct(x, original)
