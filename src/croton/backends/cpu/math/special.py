"""The error functions, log-gamma and digamma. coefficients.py says what each polynomial stands for."""

from __future__ import annotations

import math

from croton.backends.cpu.llvm.writer import Cell, Register
from croton.backends.cpu.math import coefficients
from croton.backends.cpu.math.basics import (
    at_least,
    at_most,
    exact_product,
    fabs,
    flip,
    fma,
    horner,
    libm,
    libm_where,
    polynomial,
    sign_bit,
)
from croton.backends.cpu.math.exponential import exp_of_negative, exp_of_sum
from croton.backends.cpu.math.logarithm import log

_ASYMPTOTIC = 8.0  # where the series in 1 / x take over from the rational functions


def erf(x: Register) -> Register:
    if x.lanes == 1:
        return libm("erf", x)
    size = at_most(fabs(x), 6.0)
    near = fma(size, polynomial(size * size, coefficients.ERF_NEAR[x.dtype]), size)
    far = 1.0 - exp_of_negative(polynomial(size - 1.0, coefficients.ERF_FAR[x.dtype]))
    return flip((size < 1.0).select(near, far), sign_bit(x))


def _erfcx_excess(size: Register) -> Register:
    """w such that erfcx(size) = (1 + w) / 2d, where d is size + 1/2 as rounded. `size` is finite and not negative."""
    t, d = size / (size + 4.0), size + 0.5
    table = coefficients.ERFCX[size.dtype]
    q = fma(t, 2.0, -1.0)
    excess = t * horner(q, [*table[:3], polynomial(q, table[3:])])
    return fma((d - 0.5 - size) / d, excess + 1.0, excess)


def erfc(x: Register) -> Register:
    size = at_most(fabs(x), 30.0)
    gauss = exp_of_negative(*exact_product(size, -size))
    tail = fma(gauss, _erfcx_excess(size), gauss) / fma(size, 2.0, 1.0)
    return (x < 0.0).select(2.0 - tail, tail)


def erfcx(x: Register) -> Register:
    size, negative = fabs(x), x < 0.0
    result = Cell(fma(_erfcx_excess(at_most(size, 2.0**60)), 0.5, 0.5) / (size + 0.5))
    with x.function.when(negative.any()):
        bounded = at_most(size, 30.0)
        grown = exp_of_sum(*exact_product(bounded, bounded))
        result.set(negative.select(fma(grown, 2.0, -result.get()), result.get()))
    return result.get()


def _line_plus_ratio(
    x: Register, line: tuple[float, float], above: coefficients.Table, below: coefficients.Table
) -> Register:
    return horner(x, line) + horner(x, above[x.dtype]) / horner(x, below[x.dtype])


def gammaln(x: Register) -> Register:
    size = fabs(x)
    logarithm, small = log(size), size < 0.5
    # Below 1/2, lgamma(x) = lgamma(x + 1) - log(x). The zeros at 1 and 2 are explicit factors.
    first = small.select(size, size - 1.0)
    second = size - small.select(x.like(1.0), 2.0)
    place = at_most(first + 0.5, _ASYMPTOTIC)
    divisor = _line_plus_ratio(place, coefficients.LGAMMA_LINE, coefficients.LGAMMA, coefficients.LGAMMA_DIVISOR)
    near = fma(first, second, 0.0) / divisor - small.select(logarithm, 0.0)  # adding 0 makes lgamma(1) +0
    inverse = 1.0 / at_least(size, _ASYMPTOTIC)
    series = polynomial(inverse * inverse, coefficients.STIRLING[x.dtype])
    far = fma(size - 0.5, logarithm - 1.0, fma(inverse, series, (math.log(2 * math.pi) - 1) / 2))
    return libm_where(x < 0.0, (size < _ASYMPTOTIC).select(near, far), "lgamma", x)


def psi(x: Register) -> Register:
    negative = x < 0.0
    result = Cell(_psi_of_positive(negative.select(1.0 - x, x)))
    with x.function.when(negative.any(), rare=True):
        # psi(x) = psi(1 - x) - pi / tan(pi x), with whole turns taken off x exactly.
        turn = x - x.function.intrinsic("rint", x)
        tangent = libm_where(negative, x, "tan", turn * math.pi)
        pole = (fabs(turn) < 2.0**-30).select(1.0 / turn, math.pi / tangent)
        result.set(negative.select(turn.eq(0.0).select(math.nan, result.get() - pole), result.get()))
    return result.get()


def _psi_of_positive(x: Register) -> Register:
    root, root_low = coefficients.PSI_ROOT[x.dtype]
    small, large = at_most(x, _ASYMPTOTIC), at_least(x, _ASYMPTOTIC)
    factor = _line_plus_ratio(small, coefficients.PSI_LINE, coefficients.PSI, coefficients.PSI_DIVISOR)
    near = fma(small - root, factor, factor * -root_low) / small
    inverse = 1.0 / large
    series = fma(inverse, polynomial(inverse * inverse, coefficients.PSI_TAIL[x.dtype]), 0.5)
    return (x < _ASYMPTOTIC).select(near, fma(-inverse, series, log(large)))
