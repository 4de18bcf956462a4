"""Gauss's hypergeometric function for z <= 1, written for the sake of its derivatives in the parameters.

The power series is summed as far out as it converges quickly and does not cancel. From there the differential equation
is followed by Taylor steps, which, unlike the formulas around z = 1, have no poles at whole parameters.
"""

from __future__ import annotations

import math

from croton.ops.series.numbers import Number, Truth, exp, floor, iterate, larger, log1p, matters, smaller, sqrt

_FURTHEST, _MOST_CANCELLATION = 0.95, 1e4
_MOST_TERMS, _MOST_STEPS = 200_000, 20_000


def _ends_series(a: Number) -> Truth:
    return (a <= 0) & floor(a).eq(a) & a.derivative.eq(0)


def _size(x: Number, like: Number) -> Number:
    return abs(x.fixed) + abs(x.derivative) * like


def _series(a: Number, b: Number, c: Number, z: Number) -> list[Number]:
    """The function, z times its slope in z, and how many times over the terms cancel."""

    def add_term(n: Number, total: Number, moment: Number, term: Number, sizes: Number) -> tuple[list[Number], Truth]:
        ratio = (a + n) * (b + n) * z / ((c + n) * (n + 1))
        term = term * ratio
        size = _size(term, z.like(1))
        # The terms may grow again until every parameter has changed its sign.
        may_grow = ((n + smaller(smaller(a, b), c) < 1) | (abs(ratio) > 1)) & (size > 0) & (size < math.inf)
        state = [total + term, moment + term * (n + 1), term, sizes + size]
        return state, matters(term * (n + 1), total) | may_grow

    first = a * b * z / c
    total, moment, _, sizes = iterate(add_term, first + 1, first, first, _size(first, z.like(1)), most=_MOST_TERMS)
    return [total, moment, sizes.fixed / _size(total, z.like(1))]


def _continued(a: Number, b: Number, c: Number, start: Number, end: Number, value: Number, slope: Number) -> Number:
    """From `start` to `end`, which are distances w from 1. `slope` is w times the slope in z."""
    total, excess = a + b + 1, c - a - b - 1

    def advance(_: Number, w: Number, value: Number, slope: Number) -> tuple[list[Number], Truth]:
        w = w.fixed
        z = 1 - w
        drift = (z < 0.5).select(c - total * z, excess + total * w)
        # No solution may change by a large factor in one step, or rounding errors would grow with it.
        pace = larger(larger(abs(drift.fixed) / z, sqrt(abs((a * b).fixed) * w / z)), larger(6 * w / z, 6))
        following = larger(w - 3 * w / pace, end)
        length = w - following
        share = length / w

        def add_term(n: Number, *state: Number) -> tuple[list[Number], Truth]:
            value, moment, before, last = state
            m = n - 1
            term = ((a + m) * (b + m) * before * (length / n) - ((w - z) * m + drift) * last) * (share / (z * (n + 1)))
            state = value + term, moment + term * (n + 1), last, term
            return list(state), matters(last * n, moment) | matters(term * n, moment)

        first = slope * share
        value, moment, *_rest = iterate(add_term, value + first, first, value, first, most=1000)
        return [following, value, moment * (following / length)], (following > end) & value.eq(value)

    return iterate(advance, start, value, slope, most=_MOST_STEPS)[1]


def _of_positive(a: Number, b: Number, c: Number, z: Number, w: Number) -> Number:
    """`w` is 1 - z, with all its digits."""
    excess = (c - a - b).fixed
    # At 1, stop where the singular part has died away.
    end = w.eq(0).select(exp(-45 / smaller(larger(excess, 0), 1)), w)
    is_polynomial = _ends_series(a) | _ends_series(b)

    def try_series(n: Number, place: Number, *_: Number) -> tuple[list[Number], Truth]:
        place = n.eq(1).select(place.fixed, 1 - (1 - 0.5 * place.fixed))
        value, moment, cancellation = _series(a, b, c, place)
        return [place, value, moment], ~(cancellation <= _MOST_CANCELLATION) & (place > 1e-9) & (z <= 1)

    place, value, moment = iterate(try_series, is_polynomial.select(z, smaller(z, _FURTHEST)), a + b + c, 0, most=40)
    place = place.fixed
    return place.eq(z).branch(
        lambda: value,
        lambda: (end > 0).branch(
            lambda: _continued(a, b, c, 1 - place, end, value, moment * (1 - place) / place), lambda: math.nan
        ),
    )


def hyp2f1(a: Number, b: Number, c: Number, z: Number) -> Number:
    def inner() -> Number:
        # Pfaff's transformation takes a negative z into (0, 1). It keeps the parameter that ends the series first, or
        # else the smaller, so that the function stays bounded.
        a_ends, b_ends, is_negative = _ends_series(a), _ends_series(b), z < 0
        keeps_a = (a_ends & (~b_ends | (a >= b))) | (~b_ends & (a <= b))
        kept, other = keeps_a.select(a, b), keeps_a.select(b, a)
        w = is_negative.select(1 / (1 - z), 1 - z)
        value = _of_positive(kept, is_negative.select(c - other, other), c, is_negative.select(-z * w, z), w)
        return is_negative.branch(lambda: value * exp(-kept * log1p(-z)), lambda: value)

    is_finite = abs(a.fixed) + abs(b.fixed) + abs(c.fixed) + abs(z) < math.inf
    return is_finite.branch(inner, lambda: math.nan)
