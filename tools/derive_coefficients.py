"""Derive the coefficients of the CPU's vector maths, and write them to `math/coefficients.py`.

Run `python tools/derive_coefficients.py`. It needs mpmath and takes about a minute.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import mpmath as mp
import numpy as np

TARGET = Path(__file__).parent.parent / "src/croton/backends/cpu/math/coefficients.py"
PRECISION = {"float32": 24, "float64": 53}
mp.mp.dps = 80

Real = mp.mpf


@dataclass(frozen=True)
class Fit:
    """`function` on an interval. `weight` turns the fit's error into the relative error of the final result."""

    name: str
    meaning: str
    function: Callable[[Real], Real]
    weight: Callable[[Real], Real]
    interval: tuple[float, float]
    terms: dict[str, int]
    rational: bool = False


def minimax(fit: Fit, terms: int) -> tuple[list[Real], list[Real], Real]:
    """Numerator, denominator and largest weighted error, by least squares with Lawson's reweighting."""
    low, high = map(Real, fit.interval)
    count = 8 * terms + 30
    points = [low + (high - low) * (1 - mp.cospi((k + Real(0.5)) / count)) / 2 for k in range(count)]
    values, weights = [fit.function(x) for x in points], [abs(fit.weight(x)) for x in points]
    columns = [[x**power for x in points] for power in range(terms)]
    if fit.rational:
        columns += [[-value * x**power for x, value in zip(points, values)] for power in range(1, terms - 1)]
    emphasis, divisors = [Real(1)] * count, [Real(1)] * count
    for step in range(14):
        scales = [e * (w / d) ** 2 for e, w, d in zip(emphasis, weights, divisors)]
        scaled = [[s * entry for s, entry in zip(scales, column)] for column in columns]
        normal = mp.matrix([[mp.fdot(row, column) for column in columns] for row in scaled])
        solution = list(mp.lu_solve(normal, [mp.fdot(row, values) for row in scaled]))
        numerator, denominator = solution[:terms], [Real(1), *solution[terms:]]
        divisors = [evaluate(denominator, x) for x in points]
        errors = [w * abs(evaluate(numerator, x) / d - v) for x, v, w, d in zip(points, values, weights, divisors)]
        if step >= 3:  # a denominator needs the first steps to settle
            total = mp.fdot(emphasis, errors)
            emphasis = [e * error / total for e, error in zip(emphasis, errors)]
    return numerator, denominator, max(errors)


def evaluate(coefficients: list[Real], x: Real) -> Real:
    return mp.fdot((c, x**power) for power, c in enumerate(coefficients))


def pieces(number: Real, *widths: int) -> list[Real]:
    """Positive numbers of these widths in bits, largest first, whose sum is as near `number` as they allow."""
    parts = []
    for width in widths:
        unit = Real(2) ** (mp.floor(mp.log(number, 2)) + 1 - width)
        parts.append(mp.floor(number / unit) * unit)
        number -= parts[-1]
    return parts


def atanh_tail(z: Real) -> Real:
    return (2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 2) / z


def erfcx_shape(q: Real) -> Real:
    t = (q + 1) / 2
    x = 4 * t / (1 - t)
    return ((1 + 2 * x) * mp.exp(x * x) * mp.erfc(x) - 1) / t


def lgamma_divisor(u: Real) -> Real:
    x = u + 0.5
    return (x - 1) * (x - 2) / mp.loggamma(x)


def stirling_tail(z: Real) -> Real:
    x = 1 / mp.sqrt(z)
    return (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2) * x


def psi_factor(x: Real) -> Real:
    return x * mp.digamma(x) / (x - PSI_ROOT)


def psi_tail(z: Real) -> Real:
    x = 1 / mp.sqrt(z)
    return (mp.log(x) - 1 / (2 * x) - mp.digamma(x)) / z


def terms(single: int, double: int) -> dict[str, int]:
    return {"float32": single, "float64": double}


PSI_ROOT = mp.findroot(mp.digamma, 1.46)
# Straight lines near the two functions above, exact in float32. Fitting only the gap keeps rounding errors small.
LGAMMA_LINE, PSI_LINE = (1.3125, 0.5), (0.6875, 0.25)
ATANH_END, QUARTER_TURN_END = 0.02944, 0.63

FITS = [
    Fit("EXP", "(exp(r) - 1 - r) / r^2", lambda r: (mp.expm1(r) - r) / r**2, lambda r: r * r / mp.expm1(r),
        (-0.3467, 0.3467), terms(5, 10)),
    Fit("LOG", "(2 atanh(s) / s - 2) / z, with z = s^2", atanh_tail, lambda z: z / 2, (0, ATANH_END), terms(3, 7)),
    Fit("LOG_WIDE", "the same, up to s = 1/3", atanh_tail, lambda z: z / 2, (0, 1 / 9), terms(4, 10)),
    Fit("LOG_FINE", "(2 atanh(s) - 2 s - 2 s^3 / 3) / s^5, in z = s^2", lambda z: (atanh_tail(z) - Real(2) / 3) / z,
        lambda z: z * z / 2, (0, ATANH_END), terms(3, 8)),
    Fit("SIN", "(sin(r) / r - 1) / z, with z = r^2", lambda z: (mp.sinc(mp.sqrt(z)) - 1) / z, lambda z: z,
        (0, QUARTER_TURN_END), terms(3, 6)),
    Fit("COS", "(cos(r) - 1) / z, with z = r^2", lambda z: (mp.cos(mp.sqrt(z)) - 1) / z, lambda z: z,
        (0, QUARTER_TURN_END), terms(4, 7)),
    Fit("ERF_NEAR", "erf(x) / x - 1, in x^2", lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1, lambda z: 1,
        (0, 1), terms(7, 12)),
    Fit("ERF_FAR", "log(erfc(1 + u))", lambda u: mp.log(mp.erfc(1 + u)), lambda u: mp.erfc(1 + u),
        (0, 5), terms(6, 17)),
    Fit("ERFCX", "((1 + 2x) erfcx(x) - 1) / t, in 2t - 1, with t = x / (x + 4)", erfcx_shape, lambda q: (q + 1) / 2,
        (-1, 1), terms(12, 24)),
    Fit("LGAMMA", "(x - 1)(x - 2) / lgamma(x) - LGAMMA_LINE, in x - 1/2",
        lambda u: lgamma_divisor(u) - evaluate(LGAMMA_LINE, u), lambda u: 1 / lgamma_divisor(u),
        (0, 7.5), terms(7, 12), rational=True),
    Fit("STIRLING", "x (lgamma(x) - Stirling's formula), in 1 / x^2", stirling_tail, lambda z: mp.sqrt(z) / 8,
        (0, 1 / 64), terms(2, 6)),
    Fit("PSI", "x psi(x) / (x - root) - PSI_LINE", lambda x: psi_factor(x) - evaluate(PSI_LINE, x),
        lambda x: 1 / psi_factor(x), (0, 8), terms(6, 10), rational=True),
    Fit("PSI_TAIL", "x^2 (log(x) - 1 / 2x - psi(x)), in 1 / x^2", psi_tail, lambda z: z / 2,
        (0, 1 / 64), terms(2, 6)),
]  # fmt: skip

SPLITS: list[tuple[str, str, Callable[[int], list[Real]]]] = [
    ("LN2", "log(2); any exponent times the first piece is exact", lambda p: pieces(mp.ln2, p - min(p // 3, 11), p)),
    ("LOG10_2", "log10(2), split likewise", lambda p: pieces(mp.log10(2), p - min(p // 3, 11), p)),
    ("TWO_THIRDS", "2/3", lambda p: pieces(Real(2) / 3, p, p)),
    ("HALF_PI", "pi/2, for machines with FMA", lambda p: pieces(mp.pi / 2, p, p, p)),
    ("HALF_PI_SHORT", "pi/2, in pieces with exact products", lambda p: pieces(mp.pi / 2, *[p // 2] * 4, p)),
    ("PSI_ROOT", "psi's positive zero; x minus the first piece is exact to 8", lambda p: pieces(PSI_ROOT, p - 2, p)),
]


def table(name: str, comment: str, rows: dict[str, list[Real]]) -> str:
    lines = [f"# {comment}", f"{name}: Table = {{"]
    for dtype, numbers in rows.items():
        texts = [f"{np.dtype(dtype).type(float(number))!s}," for number in numbers]
        lines += [f'    "{dtype}": (', *("        " + " ".join(texts[k : k + 4]) for k in range(0, len(texts), 4))]
        lines.append("    ),")
    return "\n".join([*lines, "}"])


def main() -> None:
    blocks = [
        '"""Written by tools/derive_coefficients.py: do not edit. Polynomials start with their constant term."""',
        "# fmt: off\nTable = dict[str, tuple[float, ...]]",
        f"LGAMMA_LINE = {LGAMMA_LINE}\nPSI_LINE = {PSI_LINE}",
    ]
    for name, meaning, split in SPLITS:
        blocks.append(table(name, meaning, {dtype: split(bits) for dtype, bits in PRECISION.items()}))
    for fit in FITS:
        results = {dtype: minimax(fit, count) for dtype, count in fit.terms.items()}
        errors = " and ".join(f"{float(error):.1e}" for _, _, error in results.values())
        comment = f"{fit.meaning}; errors {errors}"
        print(f"{fit.name}: {comment}")
        blocks.append(table(fit.name, comment, {dtype: result[0] for dtype, result in results.items()}))
        if fit.rational:
            denominators = {dtype: result[1] for dtype, result in results.items()}
            blocks.append(table(fit.name + "_DIVISOR", f"the denominator of {fit.name}", denominators))
    TARGET.write_text("\n\n".join(blocks) + "\n")


if __name__ == "__main__":
    main()
