"""The C signatures by which other libraries call a program: SciPy's two, and nutpie's two."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate

from croton.backends.cpu.llvm.writer import Cell
from croton.backends.cpu.pointer import CFunction, CSignature

# nutpie's statuses. It treats each as a divergence.
_FAILED, _GRADIENT_NOT_FINITE, _DENSITY_NOT_FINITE = 1, 3, 4


def scipy_integrand(arity: int) -> CSignature:
    def write(c: CFunction) -> None:
        f = c.function
        (count, values), result, nan = f.parameters, f.stack("double"), f.constant(math.nan, "float64")
        with f.when(count.ne(arity)):
            f.ret(nan)
        c.run(values, [()] * arity, [(result, 1)], lambda: f.ret(nan))
        f.ret(result.load("float64"))

    return CSignature("float64", ["int32", "ptr"], write)


def scipy_filter() -> CSignature:
    def write(c: CFunction) -> None:
        f = c.function
        (values, length, result, _), carry_on = f.parameters, f.constant(1, "int32")
        result.store(f.constant(math.nan, "float64"))
        c.run(values, [(length,)], [(result, 1)], lambda: f.ret(carry_on))
        f.ret(carry_on)

    return CSignature("int32", ["ptr", "int64", "ptr", "ptr"], write)


def nutpie_density(size: int) -> CSignature:
    """For a program of one vector, which gives a log-density and its gradient."""

    def write(c: CFunction) -> None:
        f = c.function
        count, values, gradient, density, _ = f.parameters
        with f.when(count.ne(c.number(size)), rare=True):
            f.ret(f.constant(-1))
        c.run(values, [(count,)], [(density, 1), (gradient, size)], lambda: f.ret(f.constant(_FAILED)))
        # x - x is 0 for a finite x, and NaN otherwise.
        wide, rest, whole = Cell(f.constant(0, "float64", 8)), Cell(f.constant(0, "float64")), count & -8
        for total, lanes, start, stop in ((wide, 8, 0, whole), (rest, 1, whole, count)):
            with f.loop(start, stop, lanes) as k:
                slopes = gradient.at(k, "float64").load("float64", lanes)
                total.set(total.get() + (slopes - slopes))
        for status, x in (
            (_GRADIENT_NOT_FINITE, wide.get()),
            (_GRADIENT_NOT_FINITE, rest.get()),
            (_DENSITY_NOT_FINITE, density.load("float64")),
        ):
            with f.when((x - x).ne(0).any(), rare=True):
                f.ret(f.constant(status))
        f.ret(f.constant(0))

    return CSignature("int64", ["int64", *["ptr"] * 4], write, table_slot=0)


def nutpie_expansion(size: int, counts: Sequence[int]) -> CSignature:
    """For a program of one vector, which gives the arrays that are recorded of a draw.

    nutpie would throw all its draws away at a failure. So that draw is NaN, and the table's first number turns to 1.
    """

    def write(c: CFunction) -> None:
        f = c.function
        count, room, values, draw, _ = f.parameters
        c.number(0)
        with f.when(count.ne(c.number(size)) | room.ne(c.number(sum(counts))), rare=True):
            f.ret(f.constant(-1))

        def spoil() -> None:
            with f.loop(0, room) as k:
                draw.at(k, "float64").store(f.constant(math.nan, "float64"))
            assert c.numbers is not None
            c.numbers.store(f.constant(1))
            f.ret(f.constant(0))

        places = [draw.at(c.number(start), "float64") for start in accumulate(counts, initial=0)]
        c.run(values, [(count,)], list(zip(places, counts)), spoil)
        f.ret(f.constant(0))

    return CSignature("int64", ["int64"] * 2 + ["ptr"] * 3, write, table_slot=1)
