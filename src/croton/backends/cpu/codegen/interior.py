"""A kernel that tests whether it is within a window runs without those tests wherever they all hold.

This is index-set splitting. Only the ends of a row, and the rows on a border, go through the masked body.
"""

from __future__ import annotations

from collections.abc import Sequence

from croton.backends.cpu.codegen.values import Scalars
from croton.backends.cpu.llvm.writer import Register, larger, smaller
from croton.ir.expr import Affine, Apply, Expr
from croton.ir.functions import AND, NOT, WITHIN


def decided_inside(body: Sequence[Expr], loop: int) -> dict[Expr, bool]:
    """The conditions whose truth is known in the interior."""
    decided: dict[Expr, bool] = {}
    for expr in body:
        if type(expr) is not Apply:
            continue
        if expr.function == WITHIN:
            position, length = expr.args
            assert type(position) is Affine
            _, stride, indirect = position.poly.along(loop)
            if stride.number in (0, 1, -1) and not indirect.terms and loop not in length.loops:
                decided[expr] = True
        elif expr.function == NOT and expr.args[0] in decided:
            decided[expr] = not decided[expr.args[0]]
        elif expr.function == AND:
            truths = {decided.get(x) for x in expr.args}
            if False in truths or truths == {True}:
                decided[expr] = False not in truths
    return decided


def interior(values: Scalars, decided: dict[Expr, bool], loop: int, stop: Register) -> tuple[Register, Register]:
    """Where the interior starts and stops along the innermost loop."""
    start = values.function.constant(0)
    for test in decided:
        if type(test) is not Apply or test.function != WITHIN:
            continue
        if loop not in test.loops:
            stop = values[test].select(stop, 0)
            continue
        line, length = values.lines[test.args[0]], values[test.args[1]]
        low, high = (
            (-line.base, length - line.base) if line.step.number == 1 else (line.base - length + 1, line.base + 1)
        )
        start, stop = larger(start, low), smaller(stop, high)
    return start, stop
