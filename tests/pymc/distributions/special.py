"""Incomplete gamma and beta functions as pairs (lower, upper), each with relative accuracy however small it is."""

import functools
import itertools

import mpmath as mp


def xlogy(x, y):
    return x * mp.log(y) if x else mp.mpf(0)


def log_beta(a, b):
    return mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b)


def log_choose(n, k):
    return mp.loggamma(n + 1) - mp.loggamma(k + 1) - mp.loggamma(n - k + 1)


def _continued_fraction(first, term):
    """first + a1 / (b1 + a2 / (b2 + ...)), where term(k) is (ak, bk)."""
    top, last_top, bottom, last_bottom, value = first, 1, 1, 0, first
    for k in itertools.count(1):
        a, b = term(k)
        top, last_top, bottom, last_bottom = b * top + a * last_top, top, b * bottom + a * last_bottom, bottom
        if k % 7 == 0:
            value, last = top / bottom, value
            if abs(value - last) <= 1000 * mp.eps * abs(value):
                return value
    raise AssertionError


@functools.lru_cache(20_000)
def gamma_tails(a, x):
    if x == 0 or x == mp.inf:
        return mp.mpf(x > 0), mp.mpf(x == 0)
    with mp.extradps(25):
        front = mp.exp(a * mp.log(x) - x - mp.loggamma(a))
        if x < a + 40:
            lower = front / a * mp.hyp1f1(1, a + 1, x, maxterms=10**6)
            return lower, 1 - lower
    upper = front / _continued_fraction(x + 1 - a, lambda k: (k * (a - k), x + (2 * k + 1) - a))
    return 1 - upper, upper


@functools.lru_cache(20_000)
def beta_tails(a, b, x, rest):
    """`rest` is 1 - x, which the caller may know better than a subtraction would."""
    if x == 0 or rest == 0:
        return mp.mpf(x > 0), mp.mpf(x == 0)
    if x * (b + 1) > rest * (a + 1):
        return beta_tails(b, a, rest, x)[::-1]

    def term(k):
        m = k // 2
        return (-(a + m) * (a + b + m) if k % 2 else m * (b - m)) * x / ((a + (k - 1)) * (a + k)), 1

    series = mp.hyp2f1(a + b, 1, a + 1, x, maxterms=10**6) if x < 0.75 else 1 / _continued_fraction(mp.mpf(1), term)
    lower = mp.exp(a * mp.log(x) + b * mp.log(rest) - log_beta(a, b)) / a * series
    return lower, 1 - lower
