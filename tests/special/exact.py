"""The higher functions in mpmath, and a comparison of rows and their gradients with them."""

import mpmath as mp
import numpy as np

import croton
import croton.tensor as T


def _fraction(first, level):
    total, upper, lower, n = first, first, 0, 0
    while n == 0 or abs(upper * lower - 1) > 1e5 * mp.eps:
        n += 1
        above, below = level(n)
        upper, lower = below + above / upper, 1 / (below + above * lower)
        total *= upper * lower
    return total


def _both_tails(tail, is_upper):
    other = mp.log1p(-mp.exp(tail))
    return (other, tail) if is_upper else (tail, other)


def log_gamma_tails(k, x):
    """From plain continued fractions, because mpmath's own functions give up on large shapes."""
    kernel = k * mp.log(x) - x - mp.loggamma(k)
    if x > max(k, 30):
        return _both_tails(kernel - mp.log(_fraction(x + 1 - k, lambda n: (n * (k - n), x + 2 * n + 1 - k))), True)
    fraction = _fraction(k, lambda n: (-(k + n // 2) * x if n % 2 else n // 2 * x, k + n))
    return _both_tails(kernel - mp.log(fraction), False)


def log_beta_tails(a, b, x):
    kernel = a * mp.log(x) + b * mp.log1p(-x) + mp.loggamma(a + b) - mp.loggamma(a) - mp.loggamma(b)
    if is_upper := x > (a + 1) / (a + b + 2):
        a, b, x = b, a, 1 - x

    def level(n):
        m = n // 2
        return (-(a + m) * (a + b + m) if n % 2 else m * (b - m)) * x, a + n

    return _both_tails(kernel - mp.log(_fraction(a, level)), is_upper)


def with_slopes(function, point):
    """Rows: the function's results, then their derivatives in each argument."""
    with mp.workdps(70):
        point = [mp.mpf(x) for x in point]
        rows = [function(*point)]
        for k, x in enumerate(point):
            step = (min(abs(x), abs(1 - x)) or 1) * mp.mpf(10) ** -20
            up, down = (function(*point[:k], x + move, *point[k + 1 :]) for move in (step, -step))
            rows.append([(a - b) / (2 * step) for a, b in zip(up, down)])
        return [[float(x) for x in row] for row in rows]


def value_and_gradient(row, mode="FAST_RUN"):
    """A function of a list of points."""
    inputs = [T.dvector() for _ in row.partials]
    y = row(*inputs)
    compiled = croton.function(inputs, [y, *croton.grad(y.sum(), inputs)], mode)
    return lambda points: np.array(compiled(*np.array(points, float).T))


def check(rows, function, points, rtol=1e-12, slope_rtol=1e-9, atol=1e-300, modes=("FAST_RUN", "REFERENCE")):
    expected = np.array([with_slopes(function, point) for point in points]).T
    for row, wanted in zip(rows, expected, strict=True):
        for mode in modes:
            found = value_and_gradient(row, mode)(points)
            np.testing.assert_allclose(found[0], wanted[0], rtol, atol, err_msg=f"{row} in {mode}")
            np.testing.assert_allclose(found[1:], wanted[1:], slope_rtol, atol, err_msg=f"slopes of {row} in {mode}")
