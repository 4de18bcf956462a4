"""The C signatures by which other libraries call a program: SciPy's two, and nutpie's two."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate

from croton.backends.cpu.llvm.writer import Cell, Register
from croton.backends.cpu.pointer import CFunction, CSignature, Destination

Shapes = Sequence[tuple[int, ...]]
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


def _size(shapes: Shapes) -> int:
    return sum(map(math.prod, shapes))


def _end_to_end(start: Register, shapes: Shapes) -> list[Destination]:
    counts = [math.prod(shape) for shape in shapes]
    return [(start.at(offset, "float64"), count) for offset, count in zip(accumulate(counts, initial=0), counts)]


def nutpie_density(shapes: Shapes) -> CSignature:
    """For a program that gives a log-density, and then its gradient by each argument."""

    def write(c: CFunction) -> None:
        f, size = c.function, _size(shapes)
        count, values, gradient, density, _ = f.parameters
        with f.when(count.ne(size), rare=True):
            f.ret(f.constant(-1))
        c.run(values, shapes, [(density, 1), *_end_to_end(gradient, shapes)], lambda: f.ret(f.constant(_FAILED)))
        # x - x is 0 for a finite x, and NaN otherwise.
        wide, whole = Cell(f.constant(0, "float64", 8)), size & -8
        with f.loop(0, whole, 8) as k:
            slopes = gradient.at(k, "float64").load("float64", 8)
            wide.set(wide.get() + (slopes - slopes))
        rest = [gradient.at(k, "float64").load("float64") for k in range(whole, size)]
        for status, numbers in (
            (_GRADIENT_NOT_FINITE, [wide.get(), *rest]),
            (_DENSITY_NOT_FINITE, [density.load("float64")]),
        ):
            for x in numbers:
                with f.when((x - x).ne(0).any(), rare=True):
                    f.ret(f.constant(status))
        f.ret(f.constant(0))

    return CSignature("int64", ["int64", *["ptr"] * 4], write)


def nutpie_expansion(shapes: Shapes, recorded: Shapes) -> CSignature:
    """For a program that gives what is recorded of a draw."""

    def write(c: CFunction) -> None:
        f = c.function
        count, room, values, draw, _ = f.parameters
        with f.when(count.ne(_size(shapes)) | room.ne(_size(recorded)), rare=True):
            f.ret(f.constant(-1))
        c.run(values, shapes, _end_to_end(draw, recorded), lambda: f.ret(f.constant(-2)))
        f.ret(f.constant(0))

    return CSignature("int64", ["int64"] * 2 + ["ptr"] * 3, write)
