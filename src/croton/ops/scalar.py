"""The table of scalar functions, one a row: name, typing, NumPy form, and a partial derivative for each operand."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from croton.graph.faults import OUT_OF_RANGE, Fault
from croton.graph.leaves import literal_value
from croton.graph.types import Array
from croton.ir.functions import GE, IN_RANGE, NE, POSITION
from croton.ops.elementwise import Precondition, cast
from croton.ops.elementwise import ScalarFunction as Row

_IN_RANGE = Precondition(OUT_OF_RANGE, lambda build, index, length: build.apply(IN_RANGE, "bool", index, length))
_DIVISOR_IS_NOT_ZERO = Precondition(
    Fault(ZeroDivisionError, "Integer division or modulo by zero."),
    lambda build, a, b: build.apply(NE, "bool", b, build.const(0, b.dtype)),
)
_POWER_IS_NOT_NEGATIVE = Precondition(
    Fault(ValueError, "An integer cannot be raised to a negative integer power ({1})."),
    lambda build, a, b: build.apply(GE, "bool", b, build.const(0, b.dtype)),
)
LARGEST_SIZE = 2**63 - 1


def scipy_form(name: str) -> Callable[..., Any]:
    def call(*operands: Array) -> Any:
        import scipy.special

        return getattr(scipy.special, name)(*[x.astype("float64") for x in operands])

    return call


def _dividing(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(a: Array, b: Array) -> Any:
        if a.dtype.kind != "f" and np.any(np.broadcast_arrays(a, b)[1] == 0):
            raise _DIVISOR_IS_NOT_ZERO.fault.exception()
        return function(a, b)

    return call


def _power(a: Array, b: Array) -> Any:
    # Broadcasting first keeps NumPy from taking sqrt for a scalar exponent of 0.5, which differs at -0 and -inf.
    a, b = (np.array(x) for x in np.broadcast_arrays(a, b))
    if a.dtype.kind == "i" and np.any(b < 0):
        raise _POWER_IS_NOT_NEGATIVE.fault.exception(0, int(b.min()))
    return np.power(a.ravel(), b.ravel()).reshape(a.shape)


def _position(index: Array, length: Array) -> Any:
    index, length = np.broadcast_arrays(index, length)
    if np.any(bad := np.logical_not(IN_RANGE.numpy(index, length))):
        raise OUT_OF_RANGE.exception(int(index[bad][0]), int(length[bad][0]))
    return POSITION.numpy(index, length)


def _saturating_product(a: Array, b: Array) -> int:
    return min(int(a) * int(b), LARGEST_SIZE)


def _round_away(x: Array) -> Any:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole) if x.dtype.kind == "f" else x


def _log1mexp(x: Array) -> Any:
    return np.where(x < -math.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


def _whole(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x: function(x) if x.dtype.kind == "f" else x


def _floating(name: str, numpy: Callable[..., Any], partial: Callable[..., Any], cost: int = 20) -> Row:
    return Row(name, "floating", numpy, (partial,), cost)


def _is_never_zero(x: Any) -> bool:
    return (value := literal_value(x)) is not None and bool(np.all(value != 0))


def _is_stretched(x: Any, y: Any) -> bool:
    return bool(x.broadcastable.count(False) < y.broadcastable.count(False))


def _by_dividend(g: Any, y: Any, a: Any, b: Any) -> Any:
    """The slope is 1 / b, which is worked out once for all the elements that share a divisor."""
    return mul(g, div(1, b)) if _is_stretched(b, y) else div(g, b)


def _by_divisor(g: Any, y: Any, a: Any, b: Any) -> Any:
    """It shares the division in the dividend's derivative, if any. Otherwise it is a factor, which can leave a sum."""
    shares_division = not _is_stretched(b, y) and literal_value(a) is None
    return neg(mul(div(g, b), y) if shares_division else mul(mul(g, y), div(1, b)))


def _by_base(g: Any, y: Any, a: Any, b: Any) -> Any:
    slope = mul(b, power(a, sub(b, 1)))
    # a ** 0 is flat, even at a = 0, where a ** -1 is infinite.
    return mul(g, slope if _is_never_zero(b) else where(eq(b, 0), 0, slope))


def _trigamma(x: Any) -> Any:
    from croton.ops.special import zeta  # which is written on this module

    return zeta(2, x)


def first_is_chosen(extreme: Row, a: Any, b: Any) -> Any:
    """On a tie the first operand takes the whole gradient."""
    return ge(a, b) if extreme is maximum else le(a, b)


def _choosing(extreme: Callable[[], Row]) -> tuple[Callable[..., Any], ...]:
    return (
        lambda g, y, a, b: where(first_is_chosen(extreme(), a, b), g, 0),
        lambda g, y, a, b: where(first_is_chosen(extreme(), a, b), 0, g),
    )


_ZERO1, _ZERO2 = (None,), (None, None)
_ROOT_PI = math.sqrt(math.pi)

add: Row = Row("add", "arithmetic", np.add, (lambda g, y, a, b: g, lambda g, y, a, b: g))
sub: Row = Row("sub", "arithmetic", np.subtract, (lambda g, y, a, b: g, lambda g, y, a, b: neg(g)))
mul: Row = Row("mul", "arithmetic", np.multiply, (lambda g, y, a, b: mul(g, b), lambda g, y, a, b: mul(g, a)))
div: Row = Row("div", "division", np.divide, (_by_dividend, _by_divisor), 6)
floordiv: Row = Row("floordiv", "arithmetic", _dividing(np.floor_divide), _ZERO2, 16, _DIVISOR_IS_NOT_ZERO)
mod: Row = Row(
    "mod",
    "arithmetic",
    _dividing(np.mod),
    (lambda g, y, a, b: g, lambda g, y, a, b: neg(mul(g, floordiv(a, b)))),
    14,
    _DIVISOR_IS_NOT_ZERO,
)
power: Row = Row(
    "pow",
    "arithmetic",
    _power,
    (_by_base, lambda g, y, a, b: mul(g, where(eq(a, 0), 0, mul(y, log(a))))),
    70,
    _POWER_IS_NOT_NEGATIVE,
)
neg: Row = Row("neg", "arithmetic", np.negative, (lambda g, y, x: neg(g),))
absolute: Row = Row("abs", "arithmetic", np.abs, (lambda g, y, x: mul(g, sign(x)),))
sign: Row = Row("sign", "arithmetic", lambda x: x if x.dtype.kind == "b" else np.sign(x), _ZERO1, 3)
square: Row = Row("sqr", "arithmetic", lambda x: x * x, (lambda g, y, x: mul(g, add(x, x)),))
floor = Row("floor", "arithmetic", _whole(np.floor), _ZERO1)
ceil = Row("ceil", "arithmetic", _whole(np.ceil), _ZERO1)
trunc = Row("trunc", "arithmetic", _whole(np.trunc), _ZERO1)
round_even = Row("round_even", "arithmetic", _whole(np.rint), _ZERO1)
round_away = Row("round_away", "arithmetic", _round_away, _ZERO1, 4)

maximum: Row = Row("maximum", "arithmetic", np.maximum, _choosing(lambda: maximum), 2)
minimum: Row = Row("minimum", "arithmetic", np.minimum, _choosing(lambda: minimum), 2)
where: Row = Row(
    "switch", "select", np.where, (None, lambda g, y, c, a, b: where(c, g, 0), lambda g, y, c, a, b: where(c, 0, g))
)

lt = Row("lt", "comparison", np.less, _ZERO2)
le = Row("le", "comparison", np.less_equal, _ZERO2)
gt = Row("gt", "comparison", np.greater, _ZERO2)
ge = Row("ge", "comparison", np.greater_equal, _ZERO2)
eq: Row = Row("eq", "comparison", np.equal, _ZERO2)
ne = Row("neq", "comparison", np.not_equal, _ZERO2)
isnan = Row("isnan", "comparison", np.isnan, _ZERO1)
isinf = Row("isinf", "comparison", np.isinf, _ZERO1)
and_ = Row("and", "bitwise", np.bitwise_and, _ZERO2)
or_ = Row("or", "bitwise", np.bitwise_or, _ZERO2)
xor = Row("xor", "bitwise", np.bitwise_xor, _ZERO2)
invert = Row("invert", "bitwise", np.invert, _ZERO1)

# An index, counted from the end if negative, as a checked position from the start.
position = Row("position", "arithmetic", _position, _ZERO2, 4, _IN_RANGE)
# The product of two sizes. It stops at the largest int64 and never wraps, so a huge shape cannot pass for a small one.
times = Row("times", "arithmetic", _saturating_product, _ZERO2)

sqrt: Row = _floating("sqrt", np.sqrt, lambda g, y, x: div(g, add(y, y)), 8)
exp: Row = _floating("exp", np.exp, lambda g, y, x: mul(g, y))
exp2: Row = _floating("exp2", np.exp2, lambda g, y, x: mul(g, mul(y, math.log(2))))
expm1: Row = _floating("expm1", np.expm1, lambda g, y, x: mul(g, exp(x)))
log: Row = _floating("log", np.log, lambda g, y, x: div(g, x), 25)
log2 = _floating("log2", np.log2, lambda g, y, x: div(g, mul(x, math.log(2))), 25)
log10 = _floating("log10", np.log10, lambda g, y, x: div(g, mul(x, math.log(10))), 25)
log1p = _floating("log1p", np.log1p, lambda g, y, x: div(g, add(x, 1)), 30)
sigmoid: Row = _floating("sigmoid", scipy_form("expit"), lambda g, y, x: mul(g, mul(y, sub(1, y))), 25)
softplus = _floating("softplus", lambda x: np.logaddexp(x, 0), lambda g, y, x: mul(g, sigmoid(x)), 45)
log1mexp = _floating("log1mexp", _log1mexp, lambda g, y, x: neg(div(g, expm1(neg(x)))), 90)
sin: Row = _floating("sin", np.sin, lambda g, y, x: mul(g, cos(x)), 25)
cos: Row = _floating("cos", np.cos, lambda g, y, x: neg(mul(g, sin(x))), 25)
tan = _floating("tan", np.tan, lambda g, y, x: mul(g, add(square(y), 1)), 40)
sinh: Row = _floating("sinh", np.sinh, lambda g, y, x: mul(g, cosh(x)), 35)
cosh: Row = _floating("cosh", np.cosh, lambda g, y, x: mul(g, sinh(x)), 30)
tanh = _floating("tanh", np.tanh, lambda g, y, x: mul(g, sub(1, square(y))), 28)
arcsin = _floating("arcsin", np.arcsin, lambda g, y, x: div(g, sqrt(mul(sub(1, x), add(x, 1)))), 100)
arccos = _floating("arccos", np.arccos, lambda g, y, x: neg(div(g, sqrt(mul(sub(1, x), add(x, 1))))), 100)
arctan = _floating("arctan", np.arctan, lambda g, y, x: div(g, add(square(x), 1)), 100)
arcsinh = _floating("arcsinh", np.arcsinh, lambda g, y, x: div(g, cosh(y)), 100)
arccosh = _floating("arccosh", np.arccosh, lambda g, y, x: div(g, sinh(y)), 100)
arctanh = _floating("arctanh", np.arctanh, lambda g, y, x: div(g, mul(sub(1, x), add(x, 1))), 100)


def _angle_slope(g: Any, side: Any, a: Any, b: Any) -> Any:
    """g * side / (a**2 + b**2), with no square that could overflow or underflow."""
    size = maximum(absolute(a), absolute(b))
    return div(mul(div(g, size), div(side, size)), add(square(div(a, size)), square(div(b, size))))


def _erfcx_slope(g: Any, y: Any, x: Any) -> Any:
    """Far out the two terms cancel, and the asymptotic series takes over."""
    is_far = gt(x, 30)
    u = div(0.5, square(where(is_far, x, 30)))
    series = 1
    for odd in (13, 11, 9, 7, 5, 3):
        series = sub(1, mul(mul(u, odd), series))
    return mul(g, where(is_far, mul(mul(u, series), -2 / _ROOT_PI), sub(mul(add(x, x), y), 2 / _ROOT_PI)))


_ANGLE_SLOPES = (lambda g, y, a, b: _angle_slope(g, b, a, b), lambda g, y, a, b: neg(_angle_slope(g, a, a, b)))
arctan2 = Row("arctan2", "floating", np.arctan2, _ANGLE_SLOPES, 150)
erf = _floating("erf", scipy_form("erf"), lambda g, y, x: mul(g, mul(exp(neg(square(x))), 2 / _ROOT_PI)), 40)
erfc = _floating("erfc", scipy_form("erfc"), lambda g, y, x: mul(g, mul(exp(neg(square(x))), -2 / _ROOT_PI)), 60)
erfcx = _floating("erfcx", scipy_form("erfcx"), _erfcx_slope, 60)
erfinv = _floating("erfinv", scipy_form("erfinv"), lambda g, y, x: mul(g, mul(exp(square(y)), _ROOT_PI / 2)), 300)
erfcinv = _floating("erfcinv", scipy_form("erfcinv"), lambda g, y, x: mul(g, mul(exp(square(y)), -_ROOT_PI / 2)), 300)
gamma: Row = _floating("gamma", scipy_form("gamma"), lambda g, y, x: mul(g, mul(y, psi(x))), 300)
gammaln: Row = _floating("gammaln", scipy_form("gammaln"), lambda g, y, x: mul(g, psi(x)), 90)
psi: Row = _floating("psi", scipy_form("psi"), lambda g, y, x: mul(g, _trigamma(x)), 80)


def not_(condition: Any) -> Any:
    return invert(cast(condition, "bool"))
