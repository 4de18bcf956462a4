"""exp and the functions built on it.

All write x = n log(2) + r with a whole n, take exp(r) - 1 from a polynomial, and build 2^n from n's bits.
"""

from __future__ import annotations

import math

from croton.backends.cpu.llvm.writer import Operand, Register
from croton.backends.cpu.math import coefficients
from croton.backends.cpu.math.basics import (
    FORMATS,
    at_least,
    at_most,
    bits,
    fabs,
    flip,
    fma,
    has_sign,
    libm,
    libm_where,
    polynomial,
    sign_bit,
)

LN2 = math.log(2)


def _round(x: Register, factor: float, shift: Operand) -> tuple[Register, Register]:
    """n, the whole number nearest x * factor, and 2^(n + k), where `shift` is `_shift(x, k)`."""
    shifted = fma(x, factor, shift)
    return shifted - shift, (bits(shifted) << FORMATS[x.dtype].fraction_bits).view(x.dtype)


def _shift(x: Register, exponent: int) -> Register:
    form = FORMATS[x.dtype]
    return x.like(form.rounder + form.bias + exponent)


def _headroom(x: Register) -> int:
    """With this added to n, the exponent reaches zero's just where exp underflows: no denormal arises below that."""
    return FORMATS[x.dtype].fraction_bits + 2


def _expm1_near_zero(r: Register) -> Register:
    return fma(r * r, polynomial(r, coefficients.EXP[r.dtype]), r)


def _reduce(x: Register, n: Register) -> Register:
    high, low = coefficients.LN2[x.dtype]
    return fma(n, -low, fma(n, -high, x))


def _exp_of_remainder(x: Register, n: Register, extra: Register | None, factor: float = 1.0) -> Register:
    """exp(x + extra - n log 2) times `factor`, a power of two."""
    table = coefficients.EXP[x.dtype]
    if extra is None:
        r = _reduce(x, n)
        return fma(polynomial(r, [factor * c for c in (1.0, *table)]), r, factor)
    high, low = coefficients.LN2[x.dtype]
    r_high, r_low = fma(n, -high, x), fma(n, -low, extra)
    r = r_high + r_low
    return fma(r_high + fma(r * r, polynomial(r, table), r_low), factor, factor)


def _split_range(x: Register, unit: float) -> tuple[Register, Register, Register, Register]:
    """x clamped, n = round(x / unit), and two factors of 2^n: one float cannot span denormals to overflow."""
    bias, headroom, negative = FORMATS[x.dtype].bias, _headroom(x), has_sign(x)
    x = at_most(at_least(x, -(bias + headroom) * unit), (bias + 2) * unit)
    n, scale = _round(x, 1 / unit, negative.select(_shift(x, headroom), _shift(x, -2)))
    return x, n, scale, negative.select(x.like(2.0**-headroom), 4.0)


def exp_of_sum(x: Register, extra: Register | None) -> Register:
    """exp(x + extra), where `extra` is no more than x's rounding error, and below 1."""
    x, n, scale, rest = _split_range(x, LN2)
    return _exp_of_remainder(x, n, extra) * rest * scale


def exp_of_negative(x: Register, extra: Register | None = None) -> Register:
    """`exp_of_sum` for x <= 0, which is cheaper."""
    headroom = _headroom(x)
    x = at_least(x, -(FORMATS[x.dtype].bias + headroom) * LN2)
    n, scale = _round(x, 1 / LN2, _shift(x, headroom))
    return _exp_of_remainder(x, n, extra, 2.0**-headroom) * scale


def exp(x: Register) -> Register:
    return libm("exp", x) if x.lanes == 1 else exp_of_sum(x, None)


def exp2(x: Register) -> Register:
    if x.lanes == 1:
        return libm("exp2", x)
    x, n, scale, rest = _split_range(x, 1.0)
    r = x - n
    table = [c * LN2 ** (power + 1) for power, c in enumerate((1.0, *coefficients.EXP[x.dtype]))]
    return fma(polynomial(r, table), r, 1.0) * rest * scale


def expm1(x: Register) -> Register:
    form = FORMATS[x.dtype]
    clamped = at_most(at_least(x, -50.0), (form.bias + 1.25) * LN2)
    n, half_scale = _round(clamped, 1 / LN2, _shift(x, -1))  # 2^n itself overflows before the result does
    half = fma(_expm1_near_zero(_reduce(clamped, n)), half_scale, half_scale - 0.5)
    return (fabs(x) < 2.0**-60).select(x, half + half)


def tanh(x: Register) -> Register:
    size = fabs(x)
    doubled = at_most(size + size, 40.0)
    n, scale = _round(doubled, 1 / LN2, _shift(x, 0))
    # One piece of log(2) is enough: the error grows with n, but its effect shrinks with 2^-n.
    small = _expm1_near_zero(fma(n, -LN2, doubled))
    grown = fma(small, scale, scale - 1.0)
    return flip(grown / (grown + 2.0), sign_bit(x))


def sigmoid(x: Register) -> Register:
    small = exp_of_negative(-fabs(x))
    return has_sign(x).select(small, 1.0) / (small + 1.0)


def _nearly_overflows(size: Register) -> Register:
    return size > (FORMATS[size.dtype].bias - 1) * LN2


def sinh(x: Register) -> Register:
    size = fabs(x)
    n, scale = _round(size, 1 / LN2, _shift(x, 0))
    grown = fma(_expm1_near_zero(_reduce(size, n)), scale, scale - 1.0)
    result = flip((grown + grown / (grown + 1.0)) * 0.5, sign_bit(x))
    return libm_where(_nearly_overflows(size), result, "sinh", x)


def cosh(x: Register) -> Register:
    size = fabs(x)
    n, half_scale = _round(size, 1 / LN2, _shift(x, -1))
    half = _exp_of_remainder(size, n, None) * half_scale
    return libm_where(_nearly_overflows(size), half + 0.25 / half, "cosh", x)
