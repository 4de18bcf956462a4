"""Scalar code with several independent calls of one long function makes them together, in the lanes of a vector."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import TypeGuard

from croton.backends.cpu import math as vecmath
from croton.backends.cpu.codegen.values import Scalars
from croton.backends.cpu.llvm.shuffles import columns_of
from croton.backends.cpu.llvm.writer import byte_size
from croton.backends.cpu.math import functions
from croton.graph.types import FLOATS
from croton.ir.expr import Apply, Expr

_FEWEST = 3  # with fewer, getting in and out of a vector costs what it saves


def _is_long(expr: Expr) -> TypeGuard[Apply]:
    return type(expr) is Apply and expr.function.name in vecmath.FUNCTIONS and expr.dtype in FLOATS


def compute_packed(values: Scalars, body: Sequence[Expr]) -> None:
    """By levels: how many long functions, one after another, an expression waits for."""
    if sum(map(_is_long, body)) < _FEWEST:
        values.compute(body)
        return
    level_of, floor = dict[Expr, int](), 0
    calls: dict[int, dict[tuple[str, str], list[Apply]]] = defaultdict(lambda: defaultdict(list))
    others: dict[int, list[Expr]] = defaultdict(list)
    for expr in body:
        level = level_of[expr] = max([floor, *(level_of[x] for x in expr.args)]) + _is_long(expr)
        if _is_long(expr):
            calls[level][expr.function.name, expr.dtype].append(expr)
        else:
            others[level].append(expr)
        floor = level if expr.can_fail else floor  # what follows a check may rely on it
    for level in range(max(level_of.values()) + 1):
        for like in calls[level].values():
            _call_together(values, like)
        values.compute(others[level])


def _call_together(values: Scalars, calls: Sequence[Apply]) -> None:
    name, dtype = calls[0].function.name, calls[0].dtype
    lanes = values.function.machine.vector_bytes // byte_size(dtype)
    for first in range(0, len(calls) * (len(calls) >= _FEWEST), lanes):
        some = calls[first : first + lanes]
        padded = [some[lane % len(some)] for lane in range(lanes)]
        operands = [columns_of([values[x] for x in column])[0] for column in zip(*[call.args for call in padded])]
        result = functions.apply(name, operands, dtype, values.inline)
        values.values.update({call: result.lane(lane) for lane, call in enumerate(some)})
    values.compute(calls)
