"""Dividing a whole row by one number, with two multiplications that round as the division would.

The reciprocal is held as the sum of two floats, which gives it twice the digits, and a fused multiply-add rounds the
product once. An exact quotient is therefore exact, and any other is the division's, but for about one in 2^22 (2^51 in
float64) that lies next to a tie. A divisor whose reciprocal would not fit is simply divided by.
"""

from __future__ import annotations

from typing import NamedTuple

from croton.backends.cpu.llvm.writer import BITS, Cell, Register

# Beyond these, the low part could underflow.
_LARGEST_DIVISOR = {"float32": 2.0**60, "float64": 2.0**900}


class Reciprocal(NamedTuple):
    divisor: Register
    high: Register
    low: Register
    is_usable: Register

    @staticmethod
    def of(divisor: Register) -> Reciprocal:
        f, dtype, nearest = divisor.function, divisor.dtype, 1 / divisor
        # Rounded towards zero, so that both parts have one sign, and an infinite dividend gives no NaN.
        is_short = f.fmuladd(-divisor, nearest, 1) > 0
        high = is_short.select(nearest, (nearest.view(f"int{BITS[dtype]}") - 1).view(dtype))
        size, limit = f.intrinsic("fabs", divisor), _LARGEST_DIVISOR[dtype]
        return Reciprocal(divisor, high, f.fmuladd(-divisor, high, 1) * nearest, (size < limit) & (size > 1 / limit))

    def times(self, dividend: Register) -> Register:
        f = dividend.function
        quotient = Cell(f.fmuladd(dividend, self.high.splat(dividend.lanes), dividend * self.low))
        with f.when(~self.is_usable, rare=True):
            quotient.set(dividend / self.divisor)
        return quotient.get()
