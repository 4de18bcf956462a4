"""The table of scalar functions, each with its name, typing, NumPy form, partial derivatives and traits."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from croton.graph.faults import OUT_OF_RANGE, Fault
from croton.graph.leaves import literal_value
from croton.graph.purposes import Purpose
from croton.graph.types import Array
from croton.graph.value import V, Value
from croton.ir.functions import GE, IN_RANGE, NE, POSITION, Combiner
from croton.ops.elementwise import At, Partial, Precondition, ScalarFunction, cast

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


def scipy_form(name: str) -> Callable[..., Array]:
    def call(*operands: Array) -> Array:
        import scipy.special

        return np.asarray(getattr(scipy.special, name)(*[x.astype("float64") for x in operands]))

    return call


def _dividing(function: np.ufunc) -> Callable[[Array, Array], ArrayLike]:
    def call(a: Array, b: Array) -> ArrayLike:
        if a.dtype.kind != "f" and np.any(np.broadcast_arrays(a, b)[1] == 0):
            raise _DIVISOR_IS_NOT_ZERO.fault.exception()
        return np.asarray(function(a, b))

    return call


def _power(a: Array, b: Array) -> ArrayLike:
    # Broadcasting first keeps NumPy from taking sqrt for a scalar exponent of 0.5, which differs at -0 and -inf.
    a, b = (np.array(x) for x in np.broadcast_arrays(a, b))
    if a.dtype.kind == "i" and np.any(b < 0):
        raise _POWER_IS_NOT_NEGATIVE.fault.exception(0, int(b.min()))
    return np.reshape(np.power(a.ravel(), b.ravel()), a.shape)


def _position(index: Array, length: Array) -> ArrayLike:
    index, length = np.broadcast_arrays(index, length)
    if np.any(bad := np.logical_not(IN_RANGE.numpy(index, length))):
        raise OUT_OF_RANGE.exception(int(index[bad][0]), int(length[bad][0]))
    return POSITION.numpy(index, length)


def _saturating_product(a: Array, b: Array) -> int:
    return min(int(a) * int(b), LARGEST_SIZE)


def _round_away(x: Array) -> ArrayLike:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole) if x.dtype.kind == "f" else x


def _log1mexp(x: Array) -> ArrayLike:
    return np.where(x < -math.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


def _whole(function: np.ufunc) -> Callable[[Array], ArrayLike]:
    return lambda x: function(x) if x.dtype.kind == "f" else x


def _floating(
    name: str, numpy: Callable[[Array], ArrayLike], partial: Partial, cost: int = 20, singular: At = At.BOTH
) -> ScalarFunction:
    return ScalarFunction(name, "floating", numpy, (partial,), cost, singular=singular)


def _rounding(name: str, numpy: Callable[[Array], ArrayLike], cost: int = 1) -> ScalarFunction:
    return ScalarFunction(name, "arithmetic", numpy, (None,), cost, has_steps=True, is_exact=True)


def _comparison(name: str, numpy: np.ufunc) -> ScalarFunction:
    return ScalarFunction(name, "comparison", numpy, (None, None), has_steps=True)


def _is_never_zero(x: V) -> bool:
    return (value := literal_value(x)) is not None and bool(np.all(value != 0))


def _is_stretched(x: V, y: V) -> bool:
    return bool(x.broadcastable.count(False) < y.broadcastable.count(False))


def _by_dividend(g: V, y: V, a: V, b: V) -> V:
    """The slope is 1 / b, which is worked out once for all the elements that share a divisor."""
    return mul(g, div(1, b)) if _is_stretched(b, y) else div(g, b)


def _by_divisor(g: V, y: V, a: V, b: V) -> V:
    """It shares the division in the dividend's derivative, if any. Otherwise it is a factor, which can leave a sum."""
    shares_division = not _is_stretched(b, y) and literal_value(a) is None
    return neg(mul(div(g, b), y) if shares_division else mul(mul(g, y), div(1, b)))


def _by_base(g: V, y: V, a: V, b: V) -> V:
    slope = mul(b, power(a, sub(b, 1)))
    # a ** 0 is flat, even at a = 0, where a ** -1 is infinite.
    return mul(g, slope if _is_never_zero(b) else where(eq(b, 0), 0, slope))


def first_is_chosen(extreme: ScalarFunction, a: V, b: V) -> V:
    """On a tie the first operand takes the whole gradient."""
    return ge(a, b) if extreme is maximum else le(a, b)


def _choosing(extreme: Callable[[], ScalarFunction]) -> tuple[Partial, ...]:
    return (
        lambda g, y, a, b: where(first_is_chosen(extreme(), a, b), g, 0),
        lambda g, y, a, b: where(first_is_chosen(extreme(), a, b), 0, g),
    )


_ZERO1, _ZERO2 = (None,), (None, None)
_IN_A_SUM = {math.inf: At.INFINITE}  # inf stands for either sign
_IN_A_PRODUCT = {0: At.FINITE, math.inf: At.INFINITE}
AS_A_BOUND = {0: At.BOTH, math.inf: At.BOTH}
_ROOT_PI = math.sqrt(math.pi)

add: ScalarFunction = ScalarFunction(
    "add", "arithmetic", np.add, (lambda g, y, a, b: g, lambda g, y, a, b: g),
    combiner=Combiner.ADD, identity=0, linear=((0, 1),), addends=(0, 1), nonnegative_if=all, singular=At.NOWHERE,
    absorbing=(_IN_A_SUM, _IN_A_SUM), rounds_once=True, cancels=True,
)  # fmt: skip
sub: ScalarFunction = ScalarFunction(
    "sub", "arithmetic", np.subtract, (lambda g, y, a, b: g, lambda g, y, a, b: neg(g)),
    identity=0, linear=((0, 1),), addends=(0,), singular=At.NOWHERE, absorbing=(_IN_A_SUM, _IN_A_SUM), rounds_once=True,
    cancels=True,
)  # fmt: skip
mul: ScalarFunction = ScalarFunction(
    "mul", "arithmetic", np.multiply, (lambda g, y, a, b: mul(g, b), lambda g, y, a, b: mul(g, a)),
    combiner=Combiner.MUL, identity=1, linear=((0,), (1,)), nonnegative_if=all, singular=At.NOWHERE,
    absorbing=(_IN_A_PRODUCT, _IN_A_PRODUCT), rounds_once=True, signs_zero=True, purpose=Purpose.MULTIPLY,
)  # fmt: skip
div: ScalarFunction = ScalarFunction(
    "div", "division", np.divide, (_by_dividend, _by_divisor), 6,
    linear=((0,),), absorbing=(_IN_A_PRODUCT, {0: At.INFINITE, math.inf: At.FINITE}), rounds_once=True, signs_zero=True,
)  # fmt: skip
floordiv: ScalarFunction = ScalarFunction(
    "floordiv", "arithmetic", _dividing(np.floor_divide), _ZERO2, 16, _DIVISOR_IS_NOT_ZERO,
    identity=1, nonnegative_if=all, has_steps=True,
)  # fmt: skip
mod: ScalarFunction = ScalarFunction(
    "mod", "arithmetic", _dividing(np.mod), (lambda g, y, a, b: g, lambda g, y, a, b: neg(mul(g, floordiv(a, b)))), 14,
    _DIVISOR_IS_NOT_ZERO,
    has_steps=True, is_periodic=True, singular=At.NOWHERE, cancels=True,
)  # fmt: skip
power: ScalarFunction = ScalarFunction(
    "pow", "arithmetic", _power, (_by_base, lambda g, y, a, b: mul(g, where(eq(a, 0), 0, mul(y, log(a))))), 70,
    _POWER_IS_NOT_NEGATIVE,
    absorbing=({**AS_A_BOUND, 1: At.FINITE}, {0: At.FINITE, math.inf: At.BOTH}),
)  # fmt: skip
neg: ScalarFunction = ScalarFunction(
    "neg", "arithmetic", np.negative, (lambda g, y, x: neg(g),),
    linear=((0,),), singular=At.NOWHERE, is_exact=True, signs_zero=True,
)  # fmt: skip
absolute: ScalarFunction = ScalarFunction(
    "abs", "arithmetic", np.abs, (lambda g, y, x: mul(g, sign(x)),), singular=At.NOWHERE, is_exact=True
)
sign: ScalarFunction = _rounding("sign", lambda x: x if x.dtype.kind == "b" else np.sign(x), 3)
square: ScalarFunction = ScalarFunction(
    "sqr", "arithmetic", lambda x: x * x, (lambda g, y, x: mul(g, add(x, x)),), singular=At.NOWHERE, rounds_once=True
)
floor = _rounding("floor", _whole(np.floor))
ceil = _rounding("ceil", _whole(np.ceil))
trunc = _rounding("trunc", _whole(np.trunc))
round_even = _rounding("round_even", _whole(np.rint))
round_away = _rounding("round_away", _round_away, 4)

maximum: ScalarFunction = ScalarFunction(
    "maximum", "arithmetic", np.maximum, _choosing(lambda: maximum), 2,
    combiner=Combiner.MAXIMUM, nonnegative_if=any, selects=True, singular=At.NOWHERE, is_exact=True,
)  # fmt: skip
minimum: ScalarFunction = ScalarFunction(
    "minimum", "arithmetic", np.minimum, _choosing(lambda: minimum), 2,
    combiner=Combiner.MINIMUM, nonnegative_if=all, selects=True, singular=At.NOWHERE, is_exact=True,
)  # fmt: skip
where: ScalarFunction = ScalarFunction(
    "switch", "select", np.where, (None, lambda g, y, c, a, b: where(c, g, 0), lambda g, y, c, a, b: where(c, 0, g)),
    linear=((1, 2),), moved=(1, 2), selects=True, singular=At.NOWHERE, is_exact=True, purpose=Purpose.SELECT,
)  # fmt: skip

lt = _comparison("lt", np.less)
le = _comparison("le", np.less_equal)
gt = _comparison("gt", np.greater)
ge = _comparison("ge", np.greater_equal)
eq: ScalarFunction = _comparison("eq", np.equal)
ne = _comparison("neq", np.not_equal)
isnan = ScalarFunction("isnan", "comparison", np.isnan, _ZERO1, selects=True)
isinf = ScalarFunction("isinf", "comparison", np.isinf, _ZERO1, selects=True)
and_ = ScalarFunction("and", "bitwise", np.bitwise_and, _ZERO2, combiner=Combiner.AND)
or_ = ScalarFunction("or", "bitwise", np.bitwise_or, _ZERO2, combiner=Combiner.OR)
xor = ScalarFunction("xor", "bitwise", np.bitwise_xor, _ZERO2)
invert = ScalarFunction("invert", "bitwise", np.invert, _ZERO1)

# An index, counted from the end if negative, as a checked position from the start.
position = ScalarFunction("position", "arithmetic", _position, _ZERO2, 4, _IN_RANGE, purpose=Purpose.CHECK)
# The product of two sizes. It stops at the largest int64 and never wraps, so a huge shape cannot pass for a small one.
times = ScalarFunction("times", "arithmetic", _saturating_product, _ZERO2, nonnegative_if=all, purpose=Purpose.CHECK)

sqrt: ScalarFunction = ScalarFunction(
    "sqrt", "floating", np.sqrt, (lambda g, y, x: mul(g, mul(div(1, y), 0.5)),), 8, singular=At.FINITE, rounds_once=True
)
exp: ScalarFunction = _floating("exp", np.exp, lambda g, y, x: mul(g, y), singular=At.INFINITE)
exp2: ScalarFunction = _floating("exp2", np.exp2, lambda g, y, x: mul(g, mul(y, math.log(2))))
expm1: ScalarFunction = _floating("expm1", np.expm1, lambda g, y, x: mul(g, exp(x)), singular=At.INFINITE)
log: ScalarFunction = _floating("log", np.log, lambda g, y, x: div(g, x), 25, singular=At.FINITE)
log2 = _floating("log2", np.log2, lambda g, y, x: div(g, mul(x, math.log(2))), 25)
log10 = _floating("log10", np.log10, lambda g, y, x: div(g, mul(x, math.log(10))), 25)
log1p = _floating("log1p", np.log1p, lambda g, y, x: div(g, add(x, 1)), 30, singular=At.FINITE)
sigmoid: ScalarFunction = ScalarFunction(
    "sigmoid", "floating", scipy_form("expit"), (lambda g, y, x: mul(g, mul(y, sub(1, y))),), 25,
    singular=At.INFINITE, flushes=True,
)  # fmt: skip
softplus = _floating(
    "softplus", lambda x: np.logaddexp(x, 0), lambda g, y, x: mul(g, sigmoid(x)), 45, singular=At.INFINITE
)
log1mexp = _floating("log1mexp", _log1mexp, lambda g, y, x: neg(div(g, expm1(neg(x)))), 90)
sin: ScalarFunction = ScalarFunction(
    "sin", "floating", np.sin, (lambda g, y, x: mul(g, cos(x)),), 25, is_periodic=True, singular=At.NOWHERE
)
cos: ScalarFunction = ScalarFunction(
    "cos", "floating", np.cos, (lambda g, y, x: neg(mul(g, sin(x))),), 25, is_periodic=True, singular=At.NOWHERE
)
tan = _floating("tan", np.tan, lambda g, y, x: mul(g, add(square(y), 1)), 40)
sinh: ScalarFunction = _floating("sinh", np.sinh, lambda g, y, x: mul(g, cosh(x)), 35)
cosh: ScalarFunction = _floating("cosh", np.cosh, lambda g, y, x: mul(g, sinh(x)), 30)
tanh = _floating("tanh", np.tanh, lambda g, y, x: mul(g, sub(1, square(y))), 28, singular=At.INFINITE)
arcsin = _floating("arcsin", np.arcsin, lambda g, y, x: div(g, sqrt(mul(sub(1, x), add(x, 1)))), 100)
arccos = _floating("arccos", np.arccos, lambda g, y, x: neg(div(g, sqrt(mul(sub(1, x), add(x, 1))))), 100)
arctan = _floating("arctan", np.arctan, lambda g, y, x: div(g, add(square(x), 1)), 100, singular=At.INFINITE)
arcsinh = _floating("arcsinh", np.arcsinh, lambda g, y, x: div(g, cosh(y)), 100)
arccosh = _floating("arccosh", np.arccosh, lambda g, y, x: div(g, sinh(y)), 100)
arctanh = _floating("arctanh", np.arctanh, lambda g, y, x: div(g, mul(sub(1, x), add(x, 1))), 100)


def _angle_slope(g: V, side: V, a: V, b: V) -> V:
    """g * side / (a**2 + b**2), with no square that could overflow or underflow."""
    size = maximum(absolute(a), absolute(b))
    return div(mul(div(g, size), div(side, size)), add(square(div(a, size)), square(div(b, size))))


def _erfcx_slope(g: V, y: V, x: V) -> V:
    """Far out the two terms cancel, and the asymptotic series takes over."""
    is_far = gt(x, 30)
    u = div(0.5, square(where(is_far, x, 30)))
    series: V | int = 1
    for odd in (13, 11, 9, 7, 5, 3):
        series = sub(1, mul(mul(u, odd), series))
    return mul(g, where(is_far, mul(mul(u, series), -2 / _ROOT_PI), sub(mul(add(x, x), y), 2 / _ROOT_PI)))


_ANGLE_SLOPES = (lambda g, y, a, b: _angle_slope(g, b, a, b), lambda g, y, a, b: neg(_angle_slope(g, a, a, b)))
arctan2 = ScalarFunction(
    "arctan2", "floating", np.arctan2, _ANGLE_SLOPES, 150, absorbing=({math.inf: At.FINITE}, {math.inf: At.FINITE})
)
erf = _floating(
    "erf", scipy_form("erf"), lambda g, y, x: mul(g, mul(exp(neg(square(x))), 2 / _ROOT_PI)), 40, singular=At.INFINITE
)
erfc = ScalarFunction(
    "erfc", "floating", scipy_form("erfc"), (lambda g, y, x: mul(g, mul(exp(neg(square(x))), -2 / _ROOT_PI)),), 60,
    singular=At.INFINITE, flushes=True,
)  # fmt: skip
erfcx = _floating("erfcx", scipy_form("erfcx"), _erfcx_slope, 60)
erfinv = _floating("erfinv", scipy_form("erfinv"), lambda g, y, x: mul(g, mul(exp(square(y)), _ROOT_PI / 2)), 300)
erfcinv = _floating("erfcinv", scipy_form("erfcinv"), lambda g, y, x: mul(g, mul(exp(square(y)), -_ROOT_PI / 2)), 300)
gamma: ScalarFunction = _floating("gamma", scipy_form("gamma"), lambda g, y, x: mul(g, mul(y, psi(x))), 300)
gammaln: ScalarFunction = _floating("gammaln", scipy_form("gammaln"), lambda g, y, x: mul(g, psi(x)), 90)
psi: ScalarFunction = _floating("psi", scipy_form("psi"), lambda g, y, x: mul(g, zeta(2, x)), 80)


def _zeta(s: Array, x: Array) -> ArrayLike:
    """SciPy adds the terms below zero one by one. They are those of two positive arguments, mirrored."""
    positive, x = functools.partial(scipy_form("zeta"), s), x.astype("float64")
    whole, far = np.floor(x), np.abs(x)
    mirrored = positive(x - whole) + (-1.0) ** s * (positive(whole + 1 - x) - positive(1 + far))
    return np.where(x < 0, mirrored, positive(far))


def no_partial(name: str, argument: str = "first") -> Partial:
    def refuse(*_: Value) -> Value:
        raise NotImplementedError(f"Croton has no derivative of {name} with respect to its {argument} argument.")

    return refuse


# Hurwitz's zeta function, which gives every derivative of psi.
zeta: ScalarFunction = ScalarFunction(
    "zeta",
    "floating",
    _zeta,
    (no_partial("zeta"), lambda g, y, s, x: neg(mul(g, mul(s, zeta(add(s, 1), x))))),
    400,
)


def not_(condition: V) -> V:
    return invert(cast(condition, "bool"))
