"""The logarithms of the modified Bessel functions I and K, of any real order.

Debye's expansion serves wherever hypot(v, x) is large, whichever of the two makes it so. Nearer the origin, I is its
power series, and K is an integral, on which the trapezoid rule converges exponentially.
"""

from __future__ import annotations

import functools
import math

from numpy.polynomial import Polynomial

from croton.ops.series.numbers import (
    Number,
    Truth,
    exp,
    expm1,
    floor,
    from_scipy,
    iterate,
    larger,
    log,
    log1p,
    look_up,
    matters,
    sin,
    smaller,
    sqrt,
)
from croton.ops.series.stirling import LOG_ROOT_TWO_PI, gammaln_1p

_FAR, _ORDERS = 40, 12


@functools.cache
def _debye_table() -> tuple[float, ...]:
    """For k = 1, 2..., the coefficients of U_k(p) / p**k in p**2, highest first (DLMF 10.41.9)."""
    u, rows = Polynomial([1]), []
    for k in range(1, _ORDERS + 1):
        u = Polynomial([0, 0, 0.5, 0, -0.5]) * u.deriv() + (Polynomial([1, 0, -5]) * u).integ() / 8
        rows.append(u.coef[k::2])
    return tuple(float(c) for row in rows for c in row[::-1])


def _radius(v: Number, x: Number) -> Number:
    top = larger(v, x).fixed
    return top * sqrt((v / top) * (v / top) + (x / top) * (x / top))


def _debye(v: Number, x: Number, radius: Number, sign: int) -> Number:
    """log I for a sign of 1, and log K for -1."""
    table, share, inverse = _debye_table(), v / radius, sign / radius
    square = share * share

    def add_order(n: Number, total: Number, power: Number, start: Number) -> tuple[list[Number], Truth]:
        (row,) = iterate(
            lambda m, row: ([row * square + look_up(table, start + m - 1)], m <= n), square * 0, most=_ORDERS + 1
        )
        return [total + row * power, power * inverse, start + n + 1], (n < _ORDERS) & (abs(power.fixed) > 1e-17)

    correction = iterate(add_order, 0, inverse, 0, most=_ORDERS)[0]
    # The exponent is radius - v asinh(v / x). Its slopes are written out, because they are simpler than it is.
    order, place, reach = v.fixed, x.fixed, radius.fixed
    excess = order / place * (1 + share.fixed / (1 + place / reach))
    angle = (excess < 1e300).branch(lambda: log1p(excess), lambda: log(order) + math.log(2) - log(place))
    exponent = (-angle * v if x.slope is None else reach / place * x).with_value(reach - order * angle)
    constant = -LOG_ROOT_TWO_PI if sign > 0 else math.log(math.pi / 2) / 2
    return sign * exponent - 0.5 * log(radius) + constant + log1p(correction)


def _series_of_i(v: Number, x: Number) -> Number:
    quarter = 0.25 * x * x

    def add_term(n: Number, total: Number, term: Number) -> tuple[list[Number], Truth]:
        term = term * (quarter / ((n + 1) * (v + (n + 1))))
        return [total + term, term], matters(term, total)

    first = quarter / (v + 1)
    power = v * (log(x) - math.log(2))
    return power - gammaln_1p(v) + log1p(iterate(add_term, first, first, most=200)[0])


def _integral_of_k(v: Number, x: Number, radius: Number) -> Number:
    """K is the integral of exp(-x cosh t) cosh(v t) over positive t."""
    order, reach, log_half = v.fixed, radius.fixed, log(x.fixed) - math.log(2)
    width, peak = 1 / sqrt(16 + 2.6 * reach), log(order + reach) - log(x.fixed)
    top, skipped = order * peak - reach, floor(larger(peak - 1 - 42 / order, 0) / width)

    def add_node(n: Number, total: Number, moment: Number) -> tuple[list[Number], Truth]:
        t = (skipped + n - 1) * width
        rising, mirrored = exp(t + log_half), expm1(-2 * order * t)
        pull = rising + 0.25 * x.fixed * (x.fixed / rising)
        height = exp(order * t - pull - top) * t.eq(0).select(0.5, 1)
        term = height * (mirrored + 2)
        weighted = height * t * -mirrored if x.slope is None else term * pull
        return [total + term, moment + weighted], (t <= peak) | matters(term, total) | matters(weighted, moment)

    total, moment = iterate(add_node, order * 0, 0, most=4000)
    moved = moment / total * v if x.slope is None else -moment / total / x.fixed * x
    return moved.with_value(log(0.5 * width * total) + top)


def _inner_log_k(v: Number, x: Number) -> Number:
    radius = _radius(v, x)

    def near() -> Number:
        if v.slope is not None or x.slope is not None:
            return _integral_of_k(v, x, radius)
        is_in_range = (x > 1e-3) & ((v > 1e-100) | v.eq(0))
        return is_in_range.branch(lambda: log(from_scipy("kve", v, x)) - x, lambda: _integral_of_k(v, x, radius))

    return (radius < _FAR).branch(near, lambda: _debye(v, x, radius, -1))


def _line(x: Number, slope: Number | float, value: Number | float) -> Number:
    return (x * slope).with_value(value)


def log_kv(v: Number, x: Number) -> Number:
    order = abs(v)

    def at_edge() -> Number:
        is_far = x.eq(math.inf)
        edge = _line(x, is_far.select(-1, -math.inf), is_far.select(-math.inf, math.inf))
        return ((x >= 0) & (order >= 0) & (smaller(order, x) < math.inf)).select(edge, math.nan)

    return ((x > 0) & (x < math.inf) & (order < math.inf)).branch(lambda: _inner_log_k(order, x), at_edge)


def _log_i0(x: Number) -> Number:
    """The commonest order has quicker functions in SciPy."""
    scaled = from_scipy("i0e", x)
    value = log(scaled) + x.fixed
    return value if x.slope is None else _line(x, from_scipy("i1e", x) / scaled, value)


def _parity(whole: Number) -> Number:
    return 1 - 2 * (whole - 2 * floor(0.5 * whole))


def _reflected(v: Number, x: Number, log_i: Number) -> list[Number]:
    """The order -v: I is I_v + 2 / pi sin(pi v) K_v."""
    whole = v.call("round_even")
    weight, log_k = _parity(whole) * (2 / math.pi) * sin(math.pi * (v - whole)), _inner_log_k(v, x)

    def between_wholes() -> list[Number]:
        top = larger(log_i, log_k).fixed
        total = exp(log_i - top) + weight * exp(log_k - top)
        return [top + log(abs(total)), total]

    return weight.eq(0).branches(
        lambda: [(log_i + weight * exp(log_k - log_i).fixed).with_value(log_i), 1], between_wholes
    )


def _log_size_of_i(v: Number, x: Number) -> list[Number]:
    """log |I|, and a number of I's sign."""
    size, is_whole = abs(x), floor(v).eq(v)

    def inner() -> list[Number]:
        radius = _radius(abs(v), size)
        is_near = radius < _FAR
        is_mirrored = (v <= -1) | ((v < 0) & ~is_near)
        order = is_mirrored.select(-v, v)

        def of_any_order() -> Number:
            return is_near.branch(lambda: _series_of_i(order, size), lambda: _debye(order, size, radius, 1))

        is_quick = v.eq(0) & (size > 2)
        log_i = is_quick.branch(lambda: _log_i0(size), of_any_order) if v.slope is None else of_any_order()
        is_needed = is_mirrored if v.slope is not None else is_mirrored & ~is_whole
        return is_needed.branches(lambda: _reflected(order, size, log_i), lambda: [log_i, 1])

    def at_edge() -> list[Number]:
        is_far, is_pole = size.eq(math.inf), (v < 0) & ~is_whole
        slope = is_far.select(1, v.eq(0).select(0, is_pole.select(-math.inf, math.inf)))
        edge = _line(size, slope, (is_far | is_pole).select(math.inf, v.eq(0).select(0, -math.inf)))
        is_valid = (size >= 0) & (v > -math.inf) & (smaller(v, size) < math.inf)
        return [is_valid.select(edge, math.nan), (is_pole & ~is_far).select(-_parity(floor(v)), 1)]

    logarithm, sign = ((size > 0) & (size < math.inf) & (abs(v) < math.inf)).branches(inner, at_edge)
    is_real = (x >= 0) | is_whole if v.slope is None else x >= 0
    return [is_real.select(logarithm, math.nan), (x < 0).select(_parity(v), sign)]


def log_abs_iv(v: Number, x: Number) -> Number:
    return _log_size_of_i(v, x)[0]


def log_iv(v: Number, x: Number) -> Number:
    logarithm, sign = _log_size_of_i(v, x)
    return (sign < 0).select(math.nan, logarithm)
