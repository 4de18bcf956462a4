"""sin, cos and tan: x = n pi/2 + r, polynomials for sin(r) and cos(r), and n's low bits to choose between them."""

from __future__ import annotations

import math

from croton.backends.cpu.llvm.writer import BITS, Register
from croton.backends.cpu.math import coefficients
from croton.backends.cpu.math.basics import (
    FORMATS,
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


def _quarter_turns(x: Register) -> tuple[Register, Register, Register]:
    """An integer that ends in n's bits, sin(r) and cos(r), for x >= 0."""
    rounder = FORMATS[x.dtype].rounder
    shifted = fma(x, 2 / math.pi, rounder)
    n, r = shifted - rounder, x
    for piece in (coefficients.HALF_PI if x.function.machine.has_fma else coefficients.HALF_PI_SHORT)[x.dtype]:
        r = fma(n, -piece, r)
    z = r * r
    sine = fma(r * z, polynomial(z, coefficients.SIN[x.dtype]), r)
    return bits(shifted), sine, fma(z, polynomial(z, coefficients.COS[x.dtype]), 1.0)


def _too_large(size: Register) -> Register:
    """Where the pieces of pi/2 no longer give r to full precision."""
    if size.dtype == "float64":
        return size > 2.0**26
    return size > (2.0**16 if size.function.machine.has_fma else 2.0**12)


def _odd(turns: Register, dtype: str) -> Register:
    return (turns << (BITS[dtype] - 1)).view(dtype)


def _sine_after(turns: Register, sine: Register, cosine: Register) -> Register:
    half_turn = (turns >> 1) << (BITS[sine.dtype] - 1)
    return flip(has_sign(_odd(turns, sine.dtype)).select(cosine, sine), half_turn)


def sin(x: Register) -> Register:
    if x.lanes == 1:
        return libm("sin", x)
    size = fabs(x)
    return libm_where(_too_large(size), flip(_sine_after(*_quarter_turns(size)), sign_bit(x)), "sin", x)


def cos(x: Register) -> Register:
    if x.lanes == 1:
        return libm("cos", x)
    size = fabs(x)
    turns, sine, cosine = _quarter_turns(size)
    return libm_where(_too_large(size), _sine_after(turns + 1, sine, cosine), "cos", x)


def tan(x: Register) -> Register:
    if x.lanes == 1:
        return libm("tan", x)
    size = fabs(x)
    turns, sine, cosine = _quarter_turns(size)
    odd = has_sign(_odd(turns, x.dtype))
    ratio = odd.select(-cosine, sine) / odd.select(sine, cosine)
    return libm_where(_too_large(size), flip(ratio, sign_bit(x)), "tan", x)
