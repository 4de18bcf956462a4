"""Sums in one normal form, so that `1 - p`, `-1 * p + 1` and `(2 - 2 * p) / 2` are one case to a rule."""

from __future__ import annotations

import math
from collections.abc import Container
from typing import NamedTuple

import numpy as np

from croton.graph.types import Array
from croton.graph.value import Value
from croton.ops.checks import Identity
from croton.ops.elementwise import CAST, function_of
from croton.ops.lowering import only_relabels
from croton.ops.scalar import add, div, mul, neg, sub
from croton.ops.transpose import Transpose

_DEEPEST = 6  # views between a constant and its use
_MOST_EXPANDED = 24  # operations that one sum is read through, which keeps a pass linear


class Term(NamedTuple):
    coefficient: float
    value: Value


class Affine(NamedTuple):
    """`offset + sum(coefficient * value)`. Its terms may have fewer elements than the sum that it stands for."""

    offset: float
    terms: list[Term]


def constant_of(x: Value, opaque: Container[Value] = ()) -> Array | None:
    """The elements of a constant that may have been cast, stretched or given more axes."""
    dtypes: list[str] = []
    while x.known is None and x not in opaque and len(dtypes) < _DEEPEST:
        if function_of(x) is not CAST and (not only_relabels(x.op) or isinstance(x.op, Identity)):
            return None
        dtypes.append(x.dtype)
        x = x.inputs[0]
    data = None if x in opaque else x.known
    with np.errstate(all="ignore"):
        for dtype in reversed(dtypes):
            data = None if data is None else data.astype(dtype, copy=False)
    return data


def number_in(x: Value, opaque: Container[Value] = ()) -> float | None:
    """The one finite number that fills a constant."""
    sign, x = (-1, x.inputs[0]) if function_of(x) is neg and x not in opaque else (1, x)
    data = constant_of(x, opaque)
    return sign * float(data.item()) if data is not None and data.size == 1 and np.isfinite(data).all() else None


def affine(x: Value, opaque: Container[Value] = (), whole: Container[Value] = ()) -> Affine:
    """A float value as a sum with its constants gathered. Nothing in `opaque` or `whole` is looked into."""
    offset, terms, pending, budget = 0.0, list[Term](), [Term(1.0, x)], _MOST_EXPANDED
    while pending:
        term = pending.pop()
        if term.value in opaque or term.value in whole:
            terms.append(term)
        elif (number := number_in(term.value, opaque)) is not None:
            offset += term.coefficient * number
        elif budget and (parts := _parts(term, opaque)):
            pending += reversed(parts)
            budget -= 1
        else:
            terms.append(term)
    return Affine(offset, terms) if math.isfinite(offset) else Affine(0.0, [Term(1.0, x)])


def _parts(term: Term, opaque: Container[Value]) -> list[Term]:
    coefficient, x = term
    function = function_of(x)
    if type(x.op) is Transpose and x.op.order == tuple(range(x.inputs[0].ndim)):  # as `flatten` makes of a vector
        return [Term(coefficient, x.inputs[0])]
    if function is neg:
        return [Term(-coefficient, x.inputs[0])]
    if function is add or function is sub:
        return [Term(coefficient, x.inputs[0]), Term(coefficient if function is add else -coefficient, x.inputs[1])]
    for rest, factor in (x.inputs, x.inputs[::-1]) if function is mul else [x.inputs] if function is div else ():
        if number := number_in(factor, opaque):
            scaled = coefficient * number if function is mul else coefficient / number
            return [Term(scaled, rest)] if 1e-30 < abs(scaled) < 1e30 else []
    return []


def cancels(a: float, b: float) -> bool:
    """Whether two gathered constants add up to zero, but for the rounding of gathering them."""
    return a != 0 and abs(a + b) <= 4e-16 * abs(a)
