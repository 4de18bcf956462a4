"""NumPy's float `%` and `//`, bit for bit.

If q is whole and one FMA gives 0 <= x - q y < y, then q is the floor of the true quotient however it was guessed. So
the guess can use a reciprocal, which LLVM hoists out of a loop when y is invariant. Wrong guesses take a rare branch.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from croton.backends.cpu.llvm.writer import Cell, Register
from croton.backends.cpu.math.basics import FORMATS, fabs, flip, floor, fma, libm_where, sign_bit


def mod(x: Register, y: Register) -> Register:
    if not x.function.machine.has_fma:
        return _careful_mod(x, y)
    _, rest, right = _guess(x, y)
    return _unless_wrong(right, flip(rest, sign_bit(y)), lambda: _careful_mod(x, y))


def floordiv(x: Register, y: Register) -> Register:
    if not x.function.machine.has_fma:
        return _careful_floordiv(x, y)
    quotient, _, right = _guess(x, y)
    # NumPy's own roundings move larger quotients off the true floor.
    right &= fabs(quotient) < 2.0 ** (FORMATS[x.dtype].fraction_bits - 2)
    return _unless_wrong(right, quotient, lambda: _careful_floordiv(x, y))


def _guess(x: Register, y: Register) -> tuple[Register, Register, Register]:
    """The likely quotient, the size of its remainder, and whether they are right."""
    dividend, divisor = flip(x, sign_bit(y)), fabs(y)
    quotient = floor(dividend * (1.0 / divisor))
    rest = fma(-quotient, divisor, dividend)
    return quotient, rest, (rest >= 0.0) & (rest < divisor)


def _unless_wrong(right: Register, guess: Register, careful: Callable[[], Register]) -> Register:
    result = Cell(guess)
    with guess.function.when((~right).any(), rare=True):
        result.set(careful())
    return result.get()


def _fmod(x: Register, y: Register) -> Register:
    """C's exact remainder, which has the sign of x."""
    if not x.function.machine.has_fma:
        return libm_where(y.ne(0.0), x.like(math.nan), "fmod", x, y)
    dividend, divisor = fabs(x), fabs(y)
    quotient = floor(dividend / divisor)  # at most one too large
    rest = fma(-quotient, divisor, dividend)
    rest = flip((rest < 0.0).select(rest + divisor, rest), sign_bit(x))
    out_of_reach = (quotient > 2.0 ** FORMATS[x.dtype].fraction_bits) & (divisor > 0.0) | divisor.eq(math.inf)
    return libm_where(out_of_reach, rest, "fmod", x, y)


def _wrong_side(rest: Register, y: Register) -> Register:
    return flip(rest, sign_bit(y)) < 0.0


def _careful_mod(x: Register, y: Register) -> Register:
    rest = _fmod(x, y)
    return x.function.intrinsic("copysign", _wrong_side(rest, y).select(rest + y, rest), y)


def _careful_floordiv(x: Register, y: Register) -> Register:
    rest, ratio = _fmod(x, y), x / y
    quotient = (x - rest) / y
    quotient = _wrong_side(rest, y).select(quotient - 1.0, quotient)
    whole = floor(quotient)
    whole = (quotient - whole > 0.5).select(whole + 1.0, whole)
    return y.eq(0.0).select(ratio, x.function.intrinsic("copysign", whole, ratio))
