"""The stages `order_loops` and `start_reductions`: which loop of each kernel is innermost, and what follows from it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from croton.ir.expr import Affine, Poly, with_bodies
from croton.ir.functions import Combiner
from croton.ir.places import Buffer, Slot
from croton.ir.program import Extent, Fill, Instruction, Kernel, Program, Start
from croton.ir.target import Target
from croton.ir.traverse import rewrite

_SHORT = 4


def order_loops(program: Program) -> Program:
    def ordered(x: Instruction) -> Iterable[Instruction]:
        if not isinstance(x, Kernel) or len(x.loops) < 2:
            return (x,)
        addresses = [expr.poly for expr in with_bodies(x.body) if type(expr) is Affine]
        return (replace(x, loops=_merged(_ordered(x), addresses)),)

    return rewrite(program, ordered)


def _ordered(kernel: Kernel) -> Sequence[Extent]:
    """Innermost goes the loop along which most memory is contiguous."""
    loops, sinks = kernel.loops, kernel.sinks
    if any(sink.combiner is None and sink.may_repeat for sink in sinks):
        return loops  # the last write to a repeated index must stay the last
    offsets = [load.offset for load in kernel.loads] + [sink.offset for sink in sinks]

    def scattered(extent: Extent) -> float:
        parts = [offset.poly.along(extent.loop) for offset in offsets]
        count = sum(bool(indirect.terms) or stride.number not in (-1, 0, 1) for _, stride, indirect in parts)
        # A very short loop leaves most of a vector empty, and is soon over.
        return count + (len(offsets) + 1) / 2 * ((extent.length.number or _SHORT) < _SHORT)

    # A float32 sum is accurate only while it is held in registers, so its own loops must stay inside.
    sums = [x for x in sinks if x.combiner is Combiner.ADD and x.start is Start.IDENTITY and x.value.dtype == "float32"]
    held = [sink for sink in sums if kernel.is_innermost(sink)]
    allowed = [extent for extent in loops if not any(extent.loop in sink.offset.loops for sink in held)]
    innermost = min(reversed(allowed or loops), key=scattered)
    return [extent for extent in loops if extent is not innermost] + [innermost]


def _merged(loops: Sequence[Extent], addresses: Sequence[Poly]) -> list[Extent]:
    """Two neighbouring loops are one if every address steps through them as through one."""
    merged: list[Extent] = []
    for inner in loops:
        if merged and all(
            poly.along(merged[-1].loop)[1] == poly.along(inner.loop)[1] * inner.length for poly in addresses
        ):
            inner = Extent(inner.loop, merged.pop().length * inner.length)
        merged.append(inner)
    return merged


def start_reductions(program: Program, target: Target) -> Program:
    """A reduction that the target cannot finish in registers accumulates in its array, which is filled first."""

    def started(x: Instruction) -> Iterable[Instruction]:
        if not isinstance(x, Kernel) or len(x.loops) < 2:
            return (x,)
        fills, sinks = [], list(x.sinks)
        for k, sink in enumerate(x.sinks):
            if sink.combiner and sink.start is Start.IDENTITY and not x.is_innermost(sink):
                assert isinstance(sink.target, Buffer)
                identity = Slot(-1, sink.value.dtype, sink.combiner.identity(sink.value.dtype))
                fills.append(Fill(sink.target, identity, operations=x.operations[-1:]))
                sinks[k] = replace(sink, start=Start.TARGET)
        return [*fills, replace(x, sinks=sinks)]

    return program if target.reduces_along_any_loop else rewrite(program, started)
