"""Functions of each element, with Theano's rules for dtypes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Protocol, TypeGuard, TypeVar

import numpy as np

from croton.config import config
from croton.graph import leaves
from croton.graph.types import DType, dtype_name
from croton.graph.value import is_float
from croton.graph.variables import Variable
from croton.ops import elementwise, scalar
from croton.ops.checks import GradientMark
from croton.ops.elementwise import ScalarFunction
from croton.ops.reductions import reduce
from croton.ops.views import full_like
from croton.tensor.conversion import Tensor, TensorLike, as_operand, as_tensor_variable, literal_dtype
from croton.tensor.written import distinct, mentioning

_NOT_FOR_BOOLS = {scalar.sub: "Use ^ (xor), or cast one of them.", scalar.neg: "Use ~ (not), or cast it."}
_COUNTING = (scalar.power, scalar.mod, scalar.floordiv)
_Function = TypeVar("_Function", bound=Callable[..., Tensor])


class _Variadic(Protocol):
    def __call__(self, first: TensorLike, *rest: TensorLike) -> Tensor: ...


def _fits_beside(number: TensorLike, x: Tensor) -> TypeGuard[float]:
    """Whether a Python number is the same in the float dtype of `x` as in its own, and so needs no constant first."""
    if (type(number) is not float and type(number) is not int) or not is_float(x) or abs(number) > 1e38:
        return False
    own = literal_dtype(number)
    return own in (x.dtype, "int8", "int16") or (own == "float32" and config.floatX == "float64")


def _apply(function: ScalarFunction, *operands: TensorLike) -> Tensor:
    if len(operands) == 2:
        a, b = operands
        if isinstance(a, Variable) and _fits_beside(b, a):
            return function(a, b)
        if isinstance(b, Variable) and _fits_beside(a, b):
            return function(a, b)
    values = [as_operand(x) for x in operands]
    dtypes = {x.dtype for x in values}
    if dtypes == {"bool"}:
        if function in _NOT_FOR_BOOLS:
            raise TypeError(f"{function.name} is not defined for bools. {_NOT_FOR_BOOLS[function]}")
        if function in _COUNTING:
            values = [cast(x, "int8") for x in values]
    elif function.kind == "comparison" and "uint64" in dtypes and any(dtype.startswith("int") for dtype in dtypes):
        return _compare_mixed_signs(function, *values)
    elif function.kind == "arithmetic" and all(isinstance(x, int) for x in operands):
        values[0] = cast(values[0], _wide_enough(function, values))
    return function(*values)


def _wide_enough(function: ScalarFunction, literals: list[Tensor]) -> str:
    """A dtype in which arithmetic among Python integers does not wrap."""
    with np.errstate(all="ignore"):
        result = float(np.asarray(function.numpy(*[np.asarray(x.known, "float64") for x in literals])))
    size = abs(result)
    if size >= 2**63 and function not in (scalar.floordiv, scalar.mod) and literals[0].known != 0:
        raise OverflowError(f"The result of {function.name} on these integers does not fit in 64 bits. Use floats.")
    needed = literal_dtype(int(result)) if size < 2**63 else "int8"
    return np.result_type(needed, literals[0].dtype).name


def _compare_mixed_signs(function: ScalarFunction, a: Tensor, b: Tensor) -> Tensor:
    """uint64 against a signed integer, exactly: their common type, float64, would round."""
    first_is_signed = a.dtype != "uint64"
    if_negative: Tensor = leaves.constant_variable(function.numpy(*((-1, 0) if first_is_signed else (0, -1))))
    unsigned = function(cast(a, "uint64"), cast(b, "uint64"))
    return scalar.where(scalar.lt(a if first_is_signed else b, 0), if_negative, unsigned)


def _named(function: _Function, model: ScalarFunction) -> _Function:
    function.__name__ = function.__qualname__ = model.name
    function.__doc__ = f"`{model.name}`, element by element."
    return function


def _unary(function: ScalarFunction) -> Callable[[TensorLike], Tensor]:
    return _named(lambda x: _apply(function, x), function)


def _binary(function: ScalarFunction) -> Callable[[TensorLike, TensorLike], Tensor]:
    return _named(lambda x, y: _apply(function, x, y), function)


def _variadic(function: ScalarFunction) -> _Variadic:
    def combine(first: TensorLike, *rest: TensorLike) -> Tensor:
        if len(rest) == 1:
            return _apply(function, first, rest[0])
        operands = (first, *rest)
        if rest and all(isinstance(x, int) for x in operands) and isinstance(function.numpy, np.ufunc):
            return _apply(function, function.numpy.reduce(np.array(operands[:-1], object)), rest[-1])
        values = [as_operand(x) for x in operands]
        start = cast(values[0], np.result_type(*{x.dtype for x in values}))
        return distinct(functools.reduce(function, values[1:], start), *values)

    return _named(combine, function)


def _rounding(function: ScalarFunction) -> Callable[[TensorLike], Tensor]:
    return _named(lambda x: function(as_float(x)), function)


def cast(x: TensorLike, dtype: DType) -> Tensor:
    """`x` in another dtype. Floats become integers by dropping their fraction."""
    return elementwise.cast(as_tensor_variable(x), dtype_name(dtype))


def as_float(x: TensorLike) -> Tensor:
    """`x` in the narrowest float type that NumPy would give it."""
    x = as_tensor_variable(x)
    return x if is_float(x) else cast(x, np.result_type(x.dtype, "float32"))


add, mul, and_, or_, xor = map(_variadic, (scalar.add, scalar.mul, scalar.and_, scalar.or_, scalar.xor))
sub, true_div, int_div, mod, pow = map(_binary, (scalar.sub, scalar.div, scalar.floordiv, scalar.mod, scalar.power))
lt, le, gt, ge, eq, neq = map(_binary, (scalar.lt, scalar.le, scalar.gt, scalar.ge, scalar.eq, scalar.ne))
maximum, minimum, arctan2 = map(_binary, (scalar.maximum, scalar.minimum, scalar.arctan2))
neg, abs_, sgn, sqr, invert = map(_unary, (scalar.neg, scalar.absolute, scalar.sign, scalar.square, scalar.invert))
floor, ceil, trunc = map(_rounding, (scalar.floor, scalar.ceil, scalar.trunc))
round_half_to_even, round_half_away_from_zero = map(_unary, (scalar.round_even, scalar.round_away))
isnan, isinf, sqrt = map(_unary, (scalar.isnan, scalar.isinf, scalar.sqrt))
exp, exp2, expm1 = map(_unary, (scalar.exp, scalar.exp2, scalar.expm1))
log, log2, log10, log1p = map(_unary, (scalar.log, scalar.log2, scalar.log10, scalar.log1p))
sigmoid, softplus, log1mexp = map(_unary, (scalar.sigmoid, scalar.softplus, scalar.log1mexp))
sin, cos, tan = map(_unary, (scalar.sin, scalar.cos, scalar.tan))
sinh, cosh, tanh = map(_unary, (scalar.sinh, scalar.cosh, scalar.tanh))
arcsin, arccos, arctan = map(_unary, (scalar.arcsin, scalar.arccos, scalar.arctan))
arcsinh, arccosh, arctanh = map(_unary, (scalar.arcsinh, scalar.arccosh, scalar.arctanh))
erf, erfc, erfcx = map(_unary, (scalar.erf, scalar.erfc, scalar.erfcx))
erfinv, erfcinv = map(_unary, (scalar.erfinv, scalar.erfcinv))
gamma, gammaln, psi = map(_unary, (scalar.gamma, scalar.gammaln, scalar.psi))

power, square, floor_div = pow, sqr, int_div
bitwise_and, bitwise_or, bitwise_xor, bitwise_not = and_, or_, xor, invert


def switch(cond: TensorLike, ift: TensorLike, iff: TensorLike) -> Tensor:
    """`ift` where the condition holds and `iff` elsewhere. Both are computed; `ifelse` computes only one."""
    return scalar.where(*map(as_operand, (cond, ift, iff)))


where = switch


def clip(x: TensorLike, min: TensorLike, max: TensorLike) -> Tensor:
    """`x` kept between two bounds. At a bound, the gradient still goes to `x`."""
    x, low, high = map(as_operand, (x, min, max))
    return scalar.where(lt(x, low), low, scalar.where(gt(x, high), high, x))


def round(a: TensorLike, mode: str | None = None) -> Tensor:
    """The nearest whole number. Halves go to the even one, unless `mode` is "half_away_from_zero"."""
    if mode not in (None, "half_to_even", "half_away_from_zero"):
        raise ValueError(f"The rounding mode must be 'half_to_even' or 'half_away_from_zero', not {mode!r}.")
    return round_half_away_from_zero(a) if mode == "half_away_from_zero" else round_half_to_even(a)


def iround(a: TensorLike, mode: str | None = None) -> Tensor:
    return cast(round(a, mode), "int64")


def inv(a: TensorLike) -> Tensor:
    """1 / a."""
    return scalar.div(1, as_float(a))


def ceil_intdiv(a: TensorLike, b: TensorLike) -> Tensor:
    """a / b, rounded up."""
    return add(int_div(a, b), neq(mod(a, b), 0))


def divmod(x: TensorLike, y: TensorLike) -> tuple[Tensor, Tensor]:
    return int_div(x, y), mod(x, y)


def deg2rad(a: TensorLike) -> Tensor:
    """The angles `a`, given in degrees, in radians."""
    return scalar.mul(as_float(a), math.pi / 180)


def rad2deg(a: TensorLike) -> Tensor:
    """The angles `a`, given in radians, in degrees."""
    return scalar.mul(as_float(a), 180 / math.pi)


def tri_gamma(a: TensorLike) -> Tensor:
    """The derivative of `psi`."""
    return scalar.zeta(2, as_float(a))


def largest(*args: TensorLike) -> Tensor:
    return distinct(as_operand(functools.reduce(maximum, args)), *args)


def smallest(*args: TensorLike) -> Tensor:
    return distinct(as_operand(functools.reduce(minimum, args)), *args)


def isfinite(a: TensorLike) -> Tensor:
    a = as_tensor_variable(a)
    if is_float(a):
        return scalar.lt(scalar.absolute(a), math.inf)
    result = distinct(full_like(a, True, "bool"))
    mentioning([result], [a])
    return result


def isclose(a: TensorLike, b: TensorLike, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    """Where |a - b| <= atol + rtol * |b|. An infinity is close only to itself."""
    a, b = as_float(a), as_float(b)
    near = and_(le(abs_(sub(a, b)), add(atol, mul(rtol, abs_(b)))), isfinite(b))
    close = or_(near, eq(a, b))
    return or_(close, and_(isnan(a), isnan(b))) if equal_nan else close


def allclose(a: TensorLike, b: TensorLike, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    close = isclose(a, b, rtol, atol, equal_nan)
    return reduce(scalar.and_, close, range(close.ndim))


def tensor_copy(a: TensorLike, name: str | None = None) -> Tensor:
    """A new variable with the same value."""
    result = GradientMark("same")(as_tensor_variable(a))
    result.name = name
    return result
