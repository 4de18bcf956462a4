"""A step's expressions as code: one scalar at a time here, and a vector at a time in the subclass of `vectors`."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from croton.backends.cpu import scalars
from croton.backends.cpu.division import Reciprocal
from croton.backends.cpu.frame import StepWriter
from croton.backends.cpu.ir import Value
from croton.backends.description import Site, cost_of
from croton.schedule.expressions import Expr, Poly
from croton.schedule.program import Buffer, Place, Sink, Slot

_COMMON_NUMBERS = (0, 1, -1, 2, 0.5, -0.5, math.inf, -math.inf)
# Long functions are written out in place up to this total cost; beyond it, compiling would take longer than calls do.
_MOST_INLINE_COST = 200


def should_inline(expressions: Iterable[Expr]) -> bool:
    return sum(cost_of(e) for e in expressions if e.kind == "call" and e.detail in scalars.LONG) <= _MOST_INLINE_COST


def is_part_of_code(number: float, dtype: str, fixed_integers: bool) -> bool:
    """Other constants come from the frame, so that kernels which differ only in those are one function."""
    return number in _COMMON_NUMBERS or (fixed_integers and dtype[0] != "f")


class Line(NamedTuple):
    """An affine expression along the innermost loop: base + stride * index + indirect."""

    base: Value
    stride: Value
    fixed_stride: int | None
    indirect: Poly

    @property
    def is_contiguous(self) -> bool:
        return self.fixed_stride in (1, -1) and not self.indirect.terms


class Scalars:
    """Computes expressions and remembers them. With `fixed_integers`, integer constants are part of the code."""

    def __init__(self, writer: StepWriter, fixed_integers: bool = False, inline: bool = False) -> None:
        self.writer, self.function = writer, writer.function
        self.fixed_integers, self.inline = fixed_integers, inline
        self.values: dict[Expr, Value] = {}
        self.pointers: dict[Place, Value] = {}
        self.lines: dict[Expr, Line] = {}
        self.reciprocals: dict[Expr, Reciprocal] = {}  # of the divisors that the innermost loop does not change

    def copy(self) -> Scalars:
        twin = Scalars(self.writer, self.fixed_integers, self.inline)
        twin.values, twin.pointers, twin.reciprocals = dict(self.values), self.pointers, dict(self.reciprocals)
        return twin

    def __getitem__(self, expr: Expr) -> Value:
        return self.values[expr]

    def compute(self, expressions: Iterable[Expr]) -> None:
        for expr in expressions:
            if expr not in self.values:
                self.values[expr] = self._value_of(expr)

    def _value_of(self, expr: Expr) -> Value:
        if expr.kind == "constant":
            return self.constant(expr.detail, expr.dtype, expr)
        if expr.kind == "index":
            return self.function.constant(0)
        if expr.kind == "read":
            return self.read(expr.detail)
        if expr.kind == "affine":
            return self.poly(expr.detail)
        if expr.kind == "load":
            return self.pointer(expr.detail).at(self[expr.args[0]], expr.dtype).load(expr.dtype)
        return self.call(expr)

    def constant(self, number: float, dtype: str, expr: Expr | None = None) -> Value:
        if is_part_of_code(number, dtype, self.fixed_integers):
            return self.function.constant(number, dtype)
        return self.writer.address(expr or Slot(-1, dtype, number)).load(dtype)

    def read(self, slot: Slot) -> Value:
        return self.writer.read(slot)

    def write(self, slot: Slot, value: Value) -> None:
        self.writer.address(slot).store(value)

    def pointer(self, place: Place) -> Value:
        if place not in self.pointers:
            self.pointers[place] = self.writer.pointer(place)
        return self.pointers[place]

    def poly(self, poly: Poly) -> Value:
        terms = []
        for atoms, number in poly.terms.items():
            factors = [self[atom] for atom in atoms] + (
                [self.constant(number, "int64")] if number != 1 or not atoms else []
            )
            terms.append(functools.reduce(operator.mul, factors))
        return functools.reduce(operator.add, terms) if terms else self.function.constant(0)

    def call(self, expr: Expr) -> Value:
        operands = [self[arg] for arg in expr.args]
        if expr.origins is not None:
            self.writer.failing.append(expr)
        if expr.kind == "check":
            self.check(~operands[0], Site(expr.detail[0], expr.detail[1], expr.origins or ()), operands[1:])
            return operands[0]
        if expr.origins is not None:
            bad, error, message = scalars.failure(expr.detail, *operands)
            self.check(bad, Site(error, message, expr.origins), operands)
        return scalars.apply(
            expr.detail, operands, expr.dtype, self.inline and (bool(expr.loops) or not self.fixed_integers)
        )

    def check(self, bad: Value, site: Site, details: Sequence[Value]) -> None:
        with self.function.when(bad, rare=True):
            self.writer.fail(site, details)

    def store(self, sink: Sink, value: Value) -> None:
        """One element into a sink."""
        combines, dtype = sink.combiner is not None and not sink.complete, value.dtype
        if isinstance(sink.target, Buffer) or sink.target in self.pointers:
            address = self.pointer(sink.target).at(self[sink.offset], dtype)
            address.store(combine(sink, address.load(dtype), value) if combines else value)
        else:
            self.write(sink.target, combine(sink, self.read(sink.target), value) if combines else value)


def combine(sink: Sink, old: Value, new: Value) -> Value:
    return new if sink.combiner is None else scalars.apply(sink.combiner, [old, new], new.dtype)
