"""Stable forms for formulas that overflow or lose their digits.

The rules read only what nodes and variables have in common, so `grad` runs them too. Its variables have not been
rewritten from the leaves up, so each rule recognises every spelling of its operands by itself.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from croton.graph.leaves import constant, shape_of
from croton.graph.types import Array
from croton.graph.value import Value
from croton.ops import scalar
from croton.ops.branch import IfElse, ifelse
from croton.ops.checks import GradientMark, Identity
from croton.ops.elementwise import CAST, ScalarFunction, function_of
from croton.ops.gather import Gather
from croton.ops.reductions import Reduce, reduce
from croton.ops.scalar import add, div, exp, log, log1p, mul, neg, sigmoid, softplus, sub, where
from croton.ops.slices import Slice
from croton.ops.transpose import Transpose, insert_axes
from croton.ops.views import Broadcast, Reshape, broadcast
from croton.passes.driver import Rules

# The rules whose unstable side also has an unstable derivative.
GRADIENT_RULES = Rules()
_VALUE_RULES = Rules()
_DEEPEST = 6  # no rule looks further than this through views, which keeps the pass linear


def constant_of(x: Value) -> Array | None:
    """The elements of a constant that may have been cast or given more axes."""
    dtypes: list[str] = []
    while x.known is None and len(dtypes) < _DEEPEST and (type(x.op) is Transpose or function_of(x) is CAST):
        dtypes.append(x.dtype)
        x = x.inputs[0]
    data = x.known
    with np.errstate(all="ignore"):
        for dtype in reversed(dtypes):
            data = None if data is None else data.astype(dtype, copy=False)
    return data


def _is_number(x: Value, number: int) -> bool:
    data = constant_of(x) if all(x.broadcastable) else None
    return data is not None and data.item() == number


def _argument(x: Value | None, function: ScalarFunction) -> Any:
    return x.inputs[0] if x is not None and function_of(x) is function else None


def _unsigned(x: Value, sign: int = 1) -> tuple[Any, int]:
    return (x.inputs[0], -sign) if function_of(x) is neg else (x, sign)


def _signed(x: Value, sign: int) -> Any:
    x, sign = _unsigned(x, sign)
    return x if sign > 0 else neg(x)


def _beside(x: Value, number: int) -> tuple[Any, int]:
    """(y, sign) where x is `number + sign * y`, or (None, 0)."""
    function = function_of(x)
    if function is add or function is sub:
        (a, b), sign = x.inputs, 1 if function is add else -1
        if _is_number(a, number):
            return _unsigned(b, sign)
        if _is_number(b, number * sign):
            return _unsigned(a)
    return None, 0


def _exponent_beside_one(x: Value) -> Any:
    """y where x is `1 + exp(y)`."""
    term, sign = _beside(x, 1)
    return _argument(term, exp) if sign > 0 else None


def _logit(p: Value, sign: int = 1) -> Any:
    """`sign * z` where p is some spelling of `sigmoid(z)`."""
    term, direction = _beside(p, 1)
    if direction < 0:
        p, sign = term, -sign
    if function_of(p) is sigmoid:
        return _signed(p.inputs[0], sign)
    if function_of(p) is div and (y := _exponent_beside_one(p.inputs[1])) is not None:
        if _is_number(p.inputs[0], 1):
            return _signed(y, -sign)
        if (above := _argument(p.inputs[0], exp)) is not None and _unsigned(above) == _unsigned(y):
            y, sign = _unsigned(y, sign)
            return _signed(y, sign)
    return None


@GRADIENT_RULES(div)
def logistic(x: Value) -> Any:
    """c / (1 + exp(y)) is c * sigmoid(-y), and exp(y) / (1 + exp(y)) is sigmoid(y)."""
    if (z := _logit(x)) is not None:
        return sigmoid(z)
    y = _exponent_beside_one(x.inputs[1])
    return None if y is None else mul(x.inputs[0], sigmoid(_signed(y, -1)))


@GRADIENT_RULES(mul)
def odds_times_complement(x: Value) -> Any:
    """exp(y) * sigmoid(-y) is sigmoid(y)."""
    for odds, complement in (x.inputs, x.inputs[::-1]):
        y, z = _argument(odds, exp), _argument(complement, sigmoid)
        if y is not None and z is not None and _unsigned(y) == _unsigned(z, -1):
            return sigmoid(y)
    return None


@GRADIENT_RULES(log)
def log_sigmoid(x: Value) -> Any:
    z = _logit(x.inputs[0], -1)
    return None if z is None else neg(softplus(z))


@GRADIENT_RULES(log)
def log_one_plus(x: Value) -> Any:
    y, sign = _beside(x.inputs[0], 1)
    return None if y is None or function_of(y) is scalar.erf else log1p(_signed(y, sign))


@GRADIENT_RULES(log)
def log_of_negated_expm1(x: Value) -> Any:
    y = _argument(_argument(x.inputs[0], neg), scalar.expm1)
    return None if y is None else scalar.log1mexp(y)


@GRADIENT_RULES(log1p)
def log1p_of_exponential(x: Value) -> Any:
    """log1p of exp(y), of -exp(y) and of -sigmoid(z)."""
    term, sign = _unsigned(x.inputs[0])
    if (y := _argument(term, exp)) is not None:
        return softplus(y) if sign > 0 else scalar.log1mexp(y)
    z = _logit(term) if sign < 0 else None
    return None if z is None else neg(softplus(z))


def _erfc_argument(x: Value) -> Any:
    """y where x is erfc(y), or `1 - erf(y)`, or `1 + erf(-y)`."""
    term, sign = _beside(x, 1)
    y = _argument(term, scalar.erf)
    return _argument(x, scalar.erfc) if y is None else _signed(y, -sign)


@_VALUE_RULES(add, sub)
def complement_of_erf(x: Value) -> Any:
    """erf and erfc add up to 1, and each keeps its digits where the other is near 1."""
    for number in (1, -1):
        term, sign = _beside(x, number)
        if (y := _argument(term, scalar.erf)) is not None:
            return _signed(scalar.erfc(_signed(y, -sign * number)), number)
        if sign == -number and (y := _argument(term, scalar.erfc)) is not None:
            return _signed(scalar.erf(y), number)
    return None


@GRADIENT_RULES(log)
def log_add_exp(x: Value) -> Any:
    terms = x.inputs[0].inputs if function_of(x.inputs[0]) is add else ()
    exponents = [_argument(term, exp) for term in terms]
    if not terms or any(y is None or _is_shifted(y) for y in exponents):
        return None
    top = scalar.maximum(*exponents)
    shift = GradientMark("disconnected")(where(scalar.isinf(top), 0, top))
    return add(log(add(*[exp(sub(y, shift)) for y in exponents])), shift)


@GRADIENT_RULES(log)
def log_erfc(x: Value) -> Any:
    """erfc underflows long before its logarithm does."""
    if (y := _erfc_argument(x.inputs[0])) is None:
        return None
    return where(scalar.lt(y, 0.5), log1p(neg(scalar.erf(y))), sub(log(scalar.erfcx(y)), scalar.square(y)))


def _under_views(x: Value, kinds: tuple[type, ...]) -> tuple[Any, list[Value]]:
    """The array that x is a view of, and the views from the innermost out."""
    views: list[Value] = []
    while type(x.op) in kinds and len(views) < _DEEPEST:
        views.insert(0, x)
        x = x.inputs[0]
    return x, views


def _viewed(x: Value, views: list[Value]) -> Any:
    for view in views:
        x = view.op(x, *view.inputs[1:])
    return x


def _summed_exponent(total: Value) -> Any:
    """y where the total is `sum(exp(y))`."""
    return _argument(total.inputs[0], exp) if type(total.op) is Reduce and total.op.function is add else None


def _is_shifted(y: Value) -> bool:
    """Whether a maximum has already been taken from y, by the user or by `log_sum_exp`."""
    if function_of(y) is not sub:
        return False
    shift = y.inputs[1]
    for _ in range(_DEEPEST):
        if function_of(shift) is where:
            return function_of(shift.inputs[0]) is scalar.isinf
        if not isinstance(shift.op, Transpose | Identity | Broadcast | IfElse):
            break
        shift = shift.inputs[type(shift.op) is IfElse]
    return type(shift.op) is Reduce and shift.op.function is scalar.maximum


@GRADIENT_RULES(log)
def log_sum_exp(x: Value) -> Any:
    total, views = _under_views(x.inputs[0], (Transpose,))
    y = _summed_exponent(total)
    if y is None or _is_shifted(y):
        return None
    axes, shape = total.op.axes, shape_of(y)
    zeros = broadcast(constant(0, y.dtype), [n for k, n in enumerate(shape) if k not in axes], total.broadcastable)
    top = reduce(scalar.maximum, y, axes)
    for axis in axes:  # an empty axis has a sum, but no maximum
        top = ifelse(scalar.gt(shape[axis], 0), top, zeros)
    shift = GradientMark("disconnected")(where(scalar.isinf(top), 0, top))
    if shift.known is not None and not shift.known.any():
        return None  # the axis is sure to be empty
    return _viewed(add(log(total.op(exp(sub(y, insert_axes(shift, axes))))), shift), views)


@GRADIENT_RULES(log)
def log_softmax(x: Value) -> Any:
    """log(exp(y) / sum(exp(y))) is y - log(sum(exp(y))), also where only some of the elements are read."""
    ratio, views = _under_views(x.inputs[0], (Gather, Slice, Transpose, Reshape))
    if function_of(ratio) is not div or (y := _argument(ratio.inputs[0], exp)) is None:
        return None
    total = ratio.inputs[1]
    if _summed_exponent(_under_views(total, (Transpose,))[0]) is not y:
        return None
    return _viewed(sub(y, log(total)), views)


@_VALUE_RULES(add, sub)
def one_minus_sigmoid(x: Value) -> Any:
    z = _logit(x)
    return None if z is None else sigmoid(z)


@_VALUE_RULES(add, sub)
def exp_minus_one(x: Value) -> Any:
    for number in (-1, 1):
        term, sign = _beside(x, number)
        if sign == -number and (y := _argument(term, exp)) is not None:
            return _signed(scalar.expm1(y), sign)
    return None


RULES = Rules(GRADIENT_RULES, _VALUE_RULES)
