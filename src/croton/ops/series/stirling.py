"""Parts of Stirling's formula, from which ratios of gamma functions are put together without cancelling."""

from __future__ import annotations

import math
from collections.abc import Callable

from croton.ops.series.numbers import Number, Truth, gammaln, iterate, log, log1p, polynomial

LARGE = 10  # from where the series has full accuracy
LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2
_SERIES = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156, -3617 / 122400)


def remainder_of_large(a: Number) -> Number:
    """gammaln(a) less Stirling's formula."""
    inverse = 1 / a
    return inverse * polynomial(inverse * inverse, _SERIES)


def remainder(a: Number) -> Number:
    return (a < LARGE).branch(
        lambda: gammaln(a) - (a - 0.5) * log(a) + a - LOG_ROOT_TWO_PI, lambda: remainder_of_large(a)
    )


def near_drop(a: Number, excess: Number) -> Number:
    """a log(1 + excess / a) - excess, for an excess between -a / 2 and a."""
    s = 0.5 * excess / (a + 0.5 * excess)
    square = s * s
    return s * (a * square * polynomial(square, [2 / n for n in range(3, 35, 2)]) - excess)


def drop(a: Number, excess: Number, log_ratio: Callable[[], Number]) -> Number:
    """The same for any excess. Far from 0, `log_ratio` gives log(1 + excess / a) from what the excess was made of."""
    return ((excess > -0.5 * a) & (excess < a)).branch(lambda: near_drop(a, excess), lambda: a * log_ratio() - excess)


def log_growth(b: Number, a: Number) -> Number:
    """log(1 + a / b), in a form whose slope does not overflow at a tiny b."""
    return (a > b).branch(lambda: log(a + b) - log(b), lambda: log1p(a / b))


def log_rising(b: Number, a: Number) -> Number:
    """gammaln(b + a) - gammaln(b) - a log(b + LARGE), for a <= 1, with an error in proportion to a."""

    def climb(n: Number, grown: Number) -> tuple[list[Number], Truth]:
        return [grown + (grown + 1) * (a / (b + (n + 1)))], n < LARGE - 2

    (grown,) = iterate(climb, a / (b + 1), most=LARGE)
    top = b + LARGE
    u, v = 1 / (top + a), 1 / top
    # The divided difference of the series, between u and v.
    at_v, quotient = v * _SERIES[-1], u.like(_SERIES[-1])
    for coefficient in _SERIES[-2::-1]:
        inner = at_v * v + coefficient
        at_v, quotient = inner * v, (quotient * u + at_v) * u + inner
    return (top + (a - 0.5)) * log1p(a * v) - a - a * u * v * quotient - log1p(grown) - log_growth(b, a)


def gammaln_1p(a: Number) -> Number:
    """gammaln(1 + a), with the digits of a small a."""
    return (abs(a.fixed) < 0.05).branch(
        lambda: log_rising(a.like(1), a) + a * math.log(1 + LARGE), lambda: gammaln(a + 1)
    )
