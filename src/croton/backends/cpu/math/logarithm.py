"""log and the functions built on it.

All write x = 2^k (1 + f) with 1 + f between sqrt(1/2) and sqrt(2), and use log(1 + f) = 2 atanh(f / (2 + f)).
Arguments outside the normal positive range take a short branch that rescales them, or makes k infinite or NaN.
"""

from __future__ import annotations

import math

from croton.backends.cpu.llvm.writer import Cell, Register
from croton.backends.cpu.math import coefficients
from croton.backends.cpu.math.basics import (
    FORMATS,
    at_least,
    bits,
    exact_product,
    exact_sum,
    fabs,
    flip,
    floor,
    fma,
    libm,
    libm_where,
    polynomial,
    sign_bit,
)
from croton.backends.cpu.math.exponential import LN2, exp_of_negative, exp_of_sum

_RESCALE = 60


def _outside(x: Register, low_exponent: int, high_exponent: int) -> Register:
    """Whether x is NaN or outside [2^low, 2^high), in one signed comparison of its bits."""
    form = FORMATS[x.dtype]
    low, high = ((e + form.bias) << form.fraction_bits for e in (low_exponent, high_exponent))
    most_negative = -(form.bias + 1) << (form.fraction_bits + 1)
    return x.view(form.signed) + (most_negative - low) >= most_negative + high - low


def _abnormal(x: Register) -> Register:
    bias = FORMATS[x.dtype].bias
    return _outside(x, 1 - bias, bias + 1)


def _exponent_bits(x: Register) -> Register:
    """k, shifted to the exponent's place."""
    form = FORMATS[x.dtype]
    root_half = (form.bias - 1 << form.fraction_bits) + int((math.sqrt(2) - 1) * 2**form.fraction_bits)
    return (bits(x) - root_half) & (-1 << form.fraction_bits)


def _minus_exponent(exponent_bits: Register, offset: Register) -> Register:
    """offset - k. Negated, so that k = 0 leaves a negative zero alone when it is multiplied and added."""
    if offset.dtype == "float32":
        return offset - (exponent_bits.view("int32") >> 23).to("float32")
    # Few machines convert int64 vectors, so k + 2048 is placed in the low bits of 2^52.
    placed = ((exponent_bits >> 52) ^ (0x433 << 52 | 2048)).view("float64")
    return offset + (2.0**52 + 2048) - placed


def _minus_edge(x: Register, otherwise: Register) -> Register:
    """-log(x) where that is infinite or NaN."""
    ordinary = (x > 0.0) & (x < math.inf)
    return ordinary.select(otherwise, x.eq(0.0).select(math.inf, (x < 0.0).select(math.nan, -x)))


def _fraction(x: Register, exponent_bits: Register) -> Register:
    return (bits(x) - exponent_bits).view(x.dtype) - 1.0


def _log1p_near_zero(f: Register, table: coefficients.Table = coefficients.LOG, least_square: float = 0.0) -> Register:
    s = f / (f + 2.0)
    z = fma(s, s, least_square) if least_square else s * s
    # 2s = f - sf, so the division's rounding error reaches only the smaller term.
    return fma(-s, fma(-z, polynomial(z, table[f.dtype]), f), f)


def _negligible(x: Register) -> float:
    """Added to a square that may be tiny, this keeps its powers from being denormal, which is slow."""
    return 2.0 ** -(FORMATS[x.dtype].fraction_bits + 7)


def _decompose(x: Register) -> tuple[Register, Register]:
    """-k and log(1 + f)."""
    scaled, offset = Cell(x), Cell(x.like(0.0))
    with x.function.when(_abnormal(x).any(), rare=True):
        tiny = x < FORMATS[x.dtype].smallest_normal
        scaled.set(tiny.select(x * 2.0**_RESCALE, x))
        offset.set(_minus_edge(x, tiny.select(x.like(_RESCALE), 0.0)))
    x = scaled.get()
    exponent = _exponent_bits(x)
    return _minus_exponent(exponent, offset.get()), _log1p_near_zero(_fraction(x, exponent))


def log(x: Register) -> Register:
    if x.lanes == 1:
        return libm("log", x)
    minus_k, rest = _decompose(x)
    return fma(minus_k, -LN2, rest)


def log2(x: Register) -> Register:
    if x.lanes == 1:
        return libm("log2", x)
    minus_k, rest = _decompose(x)
    return fma(rest, 1 / LN2, -minus_k)


def log10(x: Register) -> Register:
    minus_k, rest = _decompose(x)
    high, low = coefficients.LOG10_2[x.dtype]  # two pieces, so that powers of ten give whole numbers
    return fma(minus_k, -high, fma(minus_k, -low, rest * math.log10(math.e)))


def log1p(x: Register) -> Register:
    form, whole = FORMATS[x.dtype], x + 1.0
    scaled, exponent, offset = Cell(x), Cell(_exponent_bits(whole)), Cell(x.like(0.0))
    unusual = _outside(whole, 1 - form.bias, form.bias - 2)  # beyond that, 2^-k is not a normal number
    with x.function.when(unusual.any(), rare=True):
        huge = unusual & (x > 0.0) & (x < math.inf)
        safe = huge.select(x * 2.0**-_RESCALE, unusual.select(0.0, x))
        scaled.set(safe)
        exponent.set(_exponent_bits(safe + 1.0))
        offset.set(_minus_edge(whole, huge.select(x.like(-_RESCALE), 0.0)))
    shrink = ((form.bias << form.fraction_bits) - exponent.get()).view(x.dtype)
    f = fma(scaled.get(), shrink, -(1.0 - shrink))
    rest = _log1p_near_zero(f, least_square=_negligible(x))
    return fma(_minus_exponent(exponent.get(), offset.get()), -LN2, rest)


def softplus(x: Register) -> Register:
    small = exp_of_negative(-fabs(x))
    return at_least(x, 0.0) + _log1p_near_zero(small, coefficients.LOG_WIDE, _negligible(x))


def _precise_log(x: Register) -> tuple[Register, Register]:
    """log(x) for a normal positive x, as two floats with about ten bits more than one holds."""
    exponent = _exponent_bits(x)
    minus_k, f = _minus_exponent(exponent, x.like(0.0)), _fraction(x, exponent)
    inverse = 1.0 / (f + 2.0)
    s = f * inverse
    twice = s + s
    product, product_low = exact_product(s, f)
    s_low = (f - twice - product - product_low) * inverse
    z, z_low = exact_product(s, s)
    cube, cube_low = exact_product(z, s)
    thirds, thirds_low = coefficients.TWO_THIRDS[x.dtype]
    cubic, cubic_low = exact_product(cube, x.like(thirds))
    ln2, ln2_low = coefficients.LN2[x.dtype]
    total, first_low = exact_sum(minus_k * -ln2, twice)
    total, second_low = exact_sum(total, cubic)
    low = fma(fma(z_low, s, cube_low), thirds, cubic_low) + (first_low + second_low)
    low = fma(minus_k, -ln2_low, fma(s_low, fma(z, 2.0, 2.0), low))
    higher_terms = fma(z, polynomial(z, coefficients.LOG_FINE[x.dtype]), thirds_low)
    return exact_sum(total, fma(cube, higher_terms, low))


def power(x: Register, y: Register) -> Register:
    if x.lanes == 1:
        return libm("pow", x, y)
    size = fabs(x)
    high, low = _precise_log(size)
    product, product_low = exact_product(y, high)
    result = Cell(exp_of_sum(product, (fabs(product) < 1000.0).select(fma(y, low, product_low), 0.0)))
    unbounded = ~(fabs(y) < math.inf)
    with x.function.when((_abnormal(x) | unbounded).any(), rare=True):
        zero, fractional, half = x.eq(0.0), floor(y).ne(y), y * 0.5
        value = zero.select((y > 0.0).select(0.0, y.eq(0.0).select(x.like(1.0), math.inf)), result.get())
        odd = ~fractional & floor(half).ne(half)
        value = ((x < 0.0) & fractional).select(math.nan, odd.select(flip(value, sign_bit(x)), value))
        result.set(libm_where(_abnormal(size) & ~zero | unbounded, value, "pow", x, y))
    return result.get()
