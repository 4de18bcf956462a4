"""Gauss's hypergeometric function for z <= 1, for its derivatives in the parameters, and where SciPy's is wrong.

The power series is summed as far out as it converges quickly and does not cancel. From there the differential equation
is followed by Taylor steps, which, unlike the formulas around z = 1, have no poles at whole parameters.
"""

from __future__ import annotations

import math

from croton.ops.series.numbers import (
    EPSILON,
    Number,
    Truth,
    exp,
    floor,
    from_scipy,
    iterate,
    larger,
    log,
    log1p,
    matters,
    smaller,
    sqrt,
)

_FURTHEST, _MOST_CANCELLATION, _MOST_ERROR = 0.95, 1e4, 1e-9
_MOST_TERMS, _MOST_STEPS = 200_000, 20_000


def _ends_series(a: Number) -> Truth:
    return (a <= 0) & floor(a).eq(a) & a.derivative.eq(0)


def _size(x: Number) -> Number:
    return abs(x.fixed) + abs(x.derivative)


def _ends_first(a: Number, b: Number) -> Truth:
    """Whether `a` ends the series, and `b` does not do so sooner."""
    return _ends_series(a) & (~_ends_series(b) | (a >= b))


def _series(a: Number, b: Number, c: Number, z: Number) -> list[Number]:
    """The function, z times its slope in z, and how many times over the terms cancel."""

    def add_term(n: Number, total: Number, moment: Number, term: Number, sizes: Number) -> tuple[list[Number], Truth]:
        ratio = (a + n) * (b + n) * z / ((c + n) * (n + 1))
        term = term * ratio
        size = _size(term)
        # The terms may grow again until every parameter has changed its sign.
        may_grow = ((n + smaller(smaller(a, b), c) < 1) | (abs(ratio) > 1)) & (size > 0) & (size < math.inf)
        state = [total + term, moment + term * (n + 1), term, sizes + size]
        return state, matters(term * (n + 1), total) | may_grow

    first = a * b * z / c
    total, moment, _, sizes = iterate(add_term, first + 1, first, first, _size(first), most=_MOST_TERMS)
    return [total, moment, sizes.fixed / _size(total)]


def _taylor_step(a: Number, b: Number, c: Number, w: Number, length: Number, *start: Number) -> tuple[Number, Number]:
    """A solution's value, and w times its slope in z, from w to w - length."""
    z, share, drift = 1 - w, length / w, _drift(a, b, c, w)

    def add_term(n: Number, value: Number, moment: Number, before: Number, last: Number) -> tuple[list[Number], Truth]:
        m = n - 1
        term = ((a + m) * (b + m) * before * (length / n) - ((w - z) * m + drift) * last) * (share / (z * (n + 1)))
        state = [value + term, moment + term * (n + 1), last, term]
        return state, matters(last * n, moment) | matters(term * n, moment)

    first = start[1] * share
    value, moment, _, _ = iterate(add_term, start[0] + first, first, start[0], first, most=1000)
    return value, moment * ((w - length) / length)


def _drift(a: Number, b: Number, c: Number, w: Number) -> Number:
    """The coefficient of the slope in the differential equation."""
    return (w > 0.5).select(c - (a + b + 1) * (1 - w), c - a - b - 1 + (a + b + 1) * w)


def _continued(a: Number, b: Number, c: Number, start: Number, end: Number, *solution: Number, error: Number) -> Number:
    """From `start` to `end`, which are distances w from 1. `error` is the solution's relative error so far.

    Rounding errors are followed as a second solution. Where that outgrows the first, the result is NaN.
    """
    fixed = a.fixed, b.fixed, c.fixed

    def advance(_: Number, w: Number, value: Number, slope: Number, *errors: Number) -> tuple[list[Number], Truth]:
        w, z = w.fixed, 1 - w.fixed
        # No solution may change by a large factor in one step, or its series would cancel.
        pace = larger(larger(abs(_drift(*fixed, w)) / z, sqrt(abs((a * b).fixed) * w / z)), larger(6 * w / z, 6))
        following = larger(w - 3 * w / pace, end)
        reached, rise = _taylor_step(a, b, c, w, w - following, value, slope)
        drifted, turned = _taylor_step(*fixed, w, w - following, errors[0].fixed, errors[1].fixed)
        turned = turned + (turned < 0).select(-EPSILON, EPSILON) * (_size(rise) + _size(reached) * pace)
        overflows = ~(abs(reached) + abs(rise) < math.inf) & (abs(value) > 1e280)
        reached, drifted = overflows.select(value * math.inf, reached), overflows.select(0, drifted)
        return [following, reached, rise, drifted, turned], (following > end) & (abs(reached) < math.inf)

    noise = error * (_size(solution[0]) + _size(solution[1]))
    _, value, slope, drifted, _ = iterate(advance, start, *solution, 0, noise, most=_MOST_STEPS)
    return (abs(drifted) > _MOST_ERROR * (_size(value) + 1e-3 * _size(slope))).select(math.nan, value)


def _of_positive(a: Number, b: Number, c: Number, z: Number, w: Number) -> Number:
    """`w` is 1 - z, with all its digits."""
    excess = (c - a - b).fixed
    # At 1, stop where the singular part has died away.
    end = w.eq(0).select(exp(-45 / smaller(larger(excess, 0), 1)), w)
    is_polynomial = _ends_series(a) | _ends_series(b)

    def try_series(n: Number, place: Number, *_: Number) -> tuple[list[Number], Truth]:
        place = n.eq(1).select(place.fixed, 1 - (1 - 0.5 * place.fixed))
        value, moment, cancellation = _series(a, b, c, place)
        return [place, value, moment, cancellation], ~(cancellation <= _MOST_CANCELLATION) & (place > 1e-9) & (z <= 1)

    furthest = is_polynomial.select(z, smaller(z, _FURTHEST))
    place, value, moment, cancellation = iterate(try_series, furthest, a + b + c, 0, 0, most=40)
    place, error = place.fixed, EPSILON * cancellation.fixed
    # Far below c = 0, the terms underflow before they grow again.
    value = ((c < -900) & (z > 0.45) & ~is_polynomial).select(math.nan, value)
    return place.eq(z).branch(
        lambda: value,
        lambda: (end > 0).branch(
            lambda: _continued(a, b, c, 1 - place, end, value, moment * (1 - place) / place, error=error),
            lambda: math.nan,
        ),
    )


def _mirrored(a: Number, b: Number, c: Number, z: Number, w: Number) -> Number:
    """A polynomial that `a` ends starts from 1, if the other solution's pole there would swamp it (DLMF 15.8.7)."""
    is_swamped = _ends_series(a) & (a < 0) & (c < a + b) & (z > 0.5) & (z <= 1)

    def multiply(n: Number, product: Number) -> tuple[list[Number], Truth]:
        return [product * ((c - b + n) / (c + n))], n + 1 < -a

    first = (c - b) / c
    scale = (is_swamped & (a < -1)).branch(
        lambda: iterate(multiply, first, most=_MOST_TERMS)[0], lambda: is_swamped.select(first, 1)
    )
    mirrored = is_swamped.select(a + b - c + 1, c), is_swamped.select(w, z), is_swamped.select(z, w)
    return scale * _of_positive(a, b, *mirrored)


def _factored(a: Number, b: Number, c: Number, z: Number, w: Number) -> Number:
    """A power of w times a polynomial vanishes at 1, so the power is taken out (Euler's transformation)."""
    by_a, excess = _ends_first(c - a, c - b), c - a - b
    vanishes = (by_a | _ends_series(c - b)) & (excess > 0)
    first, second = by_a.select(c - a, c - b), by_a.select(c - b, c - a)
    value = _mirrored(vanishes.select(first, a), vanishes.select(second, b), c, z, w)
    return vanishes.branch(lambda: value * exp(excess * log(w)), lambda: value)


def hyp2f1(a: Number, b: Number, c: Number, z: Number) -> Number:
    def inner() -> Number:
        # Pfaff's transformation takes a negative z into (0, 1). It keeps the parameter that ends the series first, or
        # else the smaller, so that the function stays bounded.
        keeps_a, is_negative = _ends_first(a, b) | (~_ends_series(b) & (a <= b)), z < 0
        kept, other = keeps_a.select(a, b), keeps_a.select(b, a)
        w = is_negative.select(1 / (1 - z), 1 - z)
        value = _factored(kept, is_negative.select(c - other, other), c, is_negative.select(-z * w, z), w)
        root = is_negative.branch(lambda: exp(-0.5 * kept * log1p(-z)), lambda: 1)  # whose square may underflow
        return value * root * root

    is_finite = abs(a.fixed) + abs(b.fixed) + abs(c.fixed) + abs(z) < math.inf
    return is_finite.branch(inner, lambda: math.nan)


def quick_hyp2f1(a: Number, b: Number, c: Number, z: Number) -> Number:
    """SciPy's, where its formulas do not cancel: for small parameters, or a series of positive, falling terms."""
    is_small = larger(larger(abs(a), abs(b)), abs(c)) <= 8
    is_plain = (smaller(a, b) > 0) & (c >= larger(a, b)) & (z >= 0) & (z <= 0.9)
    quick = (is_small | is_plain | (z >= 1)).branch(lambda: from_scipy("hyp2f1", a, b, c, z), lambda: math.nan)
    own = ((abs(quick) < math.inf) | (z >= 1)).branch(lambda: quick, lambda: hyp2f1(a, b, c, z))
    return own.eq(own).branch(lambda: own, lambda: from_scipy("hyp2f1", a, b, c, z))
