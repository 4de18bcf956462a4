"""What a compiled program keeps about its steps, for errors and profiles: flat, plain data that can be cached."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from croton.ops.elementwise import TABLE
from croton.schedule.expressions import Expr, Poly
from croton.schedule.program import Buffer, Call, Copy, Fill, Gemm, Kernel, Operation, Reserve, Slot, Step

# A count that is known at run time: a sum of terms, each a number times the values at some positions of the frame.
Amount: TypeAlias = list[tuple[int, tuple[int, ...]]]


class Site(NamedTuple):
    """A place where native code can fail. Two integers from the failure fill the `{}` of the message."""

    error: type[BaseException]
    message: str
    origins: tuple[int, ...]


class Failure(Exception):
    """Native code stopped at a site. `function` turns this into the error that the user sees."""

    def __init__(self, site: Site, details: Sequence[int]) -> None:
        super().__init__(site.message.format(*details))
        self.site = site


@dataclass
class StepInfo:
    """`parent` is the enclosing loop, branch or routine's position in the list, and `side` which of its blocks."""

    kind: str
    operations: list[Operation]
    parent: int | None = None
    side: int = 0
    name: str | None = None
    dtype: str = ""
    shape: list[Amount] = field(default_factory=list)
    bytes_moved: Amount = field(default_factory=list)
    flops: Amount = field(default_factory=list)
    reads: list[int] = field(default_factory=list)  # the numbers of slots and buffers
    writes: list[int] = field(default_factory=list)
    size_word: int = 0  # of a reservation: where the frame holds the buffer's size in bytes
    sites: list[Site] = field(default_factory=list)


def amount_value(amount: Amount, frame: Any) -> int:
    return sum(number * math.prod(int(frame[k]) for k in positions) for number, positions in amount)


def cost_of(expr: Expr) -> int:
    """Roughly how many vector instructions an expression takes."""
    if expr.kind == "call":
        return TABLE[expr.detail].cost if expr.detail in TABLE else 30
    return int(expr.kind == "load")


def _itemsize(dtype: str) -> int:
    return np.dtype(dtype).itemsize


def describe(step: Step, position: Callable[[Slot], int], bytes_at: Callable[[Buffer], int]) -> StepInfo:
    """`position` and `bytes_at` say where the frame holds a slot's value and a buffer's size in bytes."""

    def amount(factors: Iterable[Poly], scale: int = 1) -> Amount:
        poly = math.prod(factors, start=Poly.of(scale))
        readable = [(n, atoms) for atoms, n in poly.terms.items() if all(atom.kind == "read" for atom in atoms)]
        return [(number, tuple(position(atom.detail) for atom in atoms)) for number, atoms in readable]

    info = StepInfo(type(step).__name__.lower(), step.operations)
    written: list[Any] = []
    if isinstance(step, Kernel):
        expressions, written = step.expressions(), [sink.target for sink in step.sinks]
        accesses = [(e.args[0], e.dtype) for e in expressions if e.kind == "load"]
        for offset, dtype in accesses + [(sink.offset, sink.value.dtype) for sink in step.sinks]:
            info.bytes_moved += amount([n for index, n in step.loops if index in offset.loops], _itemsize(dtype))
        floating = [e for e in expressions if e.kind == "call" and e.dtype[0] == "f"]
        flops = sum(map(cost_of, floating)) + sum(sink.combiner is not None for sink in step.sinks)
        info.shape, info.flops = [amount([size]) for size in step.shape], amount(step.shape, flops)
        info.dtype = max([e.dtype for e in floating] or [sink.value.dtype for sink in step.sinks], default="")
    elif isinstance(step, Gemm):
        (stack, m, n, k), written, info.dtype = step.shape, [step.target], step.target.dtype
        info.shape, info.flops = [amount([size]) for size in (m, k, n)], amount(step.shape, 2)
        info.bytes_moved = amount([stack, m * k + k * n + m * n], _itemsize(info.dtype))
    elif isinstance(step, Call):
        written, info.dtype = [result.place for result in step.results], step.results[0].type.dtype
        info.shape = [[(1, (position(size),))] for size in step.results[0].shape]
    elif isinstance(step, Fill):
        written, info.bytes_moved = [step.buffer], [(1, (bytes_at(step.buffer),))]
    elif isinstance(step, Reserve):
        written, info.dtype, info.size_word = [step.buffer], step.buffer.dtype, bytes_at(step.buffer)
        info.shape = [[(1, (position(size),))] for size in step.factors]
    elif hasattr(step, "target"):
        written = [step.target]
        if isinstance(step, Copy) and isinstance(step.target, Buffer):
            info.bytes_moved = [(2, (bytes_at(step.target),))]
    info.writes = [place.number for place in written]
    info.reads = list({place.number: None for place in step.places() if place not in written})
    return info
