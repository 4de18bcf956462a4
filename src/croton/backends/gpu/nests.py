"""A loop nest as launches.

Note [Rows and lanes]. A launch divides the loops into *kept* ones, flattened to `row`, and *summed* ones, flattened to
`term`. In a work-group, 2**shift *lanes* share each row, and combine their totals in a tree. Neighbouring threads take
neighbouring rows or neighbouring lanes, whichever holds the innermost loop, so that they read neighbouring memory. When
rows are too few to fill the device, each is cut into `parts`. A total that is not final (a part of a row, or a row's
share of a wider sum) goes to a scratch buffer, and another nest, made the same way, sums those. No reduction uses
atomics, so a device gives the same sum every time.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from croton.backends.gpu.device import GROUP, DeviceError
from croton.backends.gpu.dialects import C_TYPES, as_word, literal, of_word
from croton.backends.gpu.frame import Cell, Frame
from croton.backends.gpu.printer import OF_WORD, Launcher, Printer, Source
from croton.ir.builder import Builder
from croton.ir.expr import (
    ONE,
    Expr,
    Poly,
    flat_offset,
    reachable,
)
from croton.ir.functions import CAST, EQ, Combiner
from croton.ir.places import Buffer, Slot
from croton.ir.program import (
    Extent,
    Kernel,
    Sink,
)

Action: TypeAlias = Callable[[Frame], None]

GROUP_BITS = GROUP.bit_length() - 1
GROUPS_PER_UNIT = 8
_TERMS_PER_LANE = 16  # fewer than this do not repay cutting a row into parts
_COLUMNS = 32  # neighbouring threads that read one piece of memory
_TOTALS_AT_ONCE = 8  # bounds the local memory of a tree


def _flat(builder: Builder, loops: Sequence[Extent]) -> Poly:
    return flat_offset([builder.index(loop) for loop, _ in loops], [length for _, length in loops])


def _count(loops: Sequence[Extent]) -> Poly:
    return math.prod([loop.length for loop in loops], start=ONE)


def bits_for(count: int) -> int:
    return max(count - 1, 0).bit_length()


def in_turn(actions: Sequence[Action]) -> Action:
    def run(frame: Frame) -> None:
        for action in actions:
            action(frame)

    return actions[0] if len(actions) == 1 else run


def prepare_nest(source: Source, kernel: Kernel, stage: int = 0) -> Action:
    every, writers = frozenset(extent.loop for extent in kernel.loops), Counter(sink.target for sink in kernel.sinks)
    atomic = {sink for sink in kernel.sinks if sink.combiner and (sink.may_repeat or writers[sink.target] > 1)}
    sums: dict[frozenset[int], list[Sink]] = {}
    stores, actions, guards = [], list[Action](), dict[Sink, Expr]()
    for sink in kernel.sinks:
        if sink.combiner and sink not in atomic and (kept := sink.offset.loops & every) != every:
            sums.setdefault(kept, []).append(sink)
            continue
        stores.append(sink)
        if sink.may_repeat and not sink.combiner:
            find_winners, guards[sink] = _last_writers(source, kernel.loops, sink)
            actions.append(find_winners)
    # Sums along different axes each take a launch, which computes their terms again. The stores go with the last.
    widest = [kept for kept in sums if not any(kept < other for other in sums)] or [every]
    # Their copies of a term must then round alike, or the largest would equal none of the stored ones.
    may_fuse = len(widest) == 1 or not any(sink.combiner and sink.combiner.selects for sink in kernel.sinks)
    for kept in widest:
        totals = [sink for narrower in list(sums) if narrower <= kept for sink in sums.pop(narrower)]
        own = Kernel.of(kernel.loops, *((stores, kernel.checks) if kept is widest[-1] else ([], [])))
        actions.append(_Launch(source, own, kept, totals, atomic, guards, stage, may_fuse).run)
    return in_turn(actions)


def _last_writers(source: Source, loops: Sequence[Extent], sink: Sink) -> tuple[Action, Expr]:
    """Find the last iteration that writes each element. The expression says whether this iteration is that one."""
    target, winners, count = sink.target, Buffer(-1, "int32"), _count(loops)
    assert isinstance(target, Buffer)
    builder = Builder()
    own = builder.apply(CAST, "int32", builder.affine(_flat(builder, loops)))
    start = Sink(winners, sink.offset, builder.const(0, "int32"))
    contest = Sink(winners, sink.offset, own, Combiner.MAXIMUM, may_repeat=True)
    passes = in_turn([prepare_nest(source, Kernel.of(loops, [each])) for each in (start, contest)])

    def run(frame: Frame) -> None:
        if frame.poly(count) >= 2**31:
            raise DeviceError("On a device, set_subtensor with index arrays can write fewer than 2**31 elements.")
        frame.cells[winners] = Cell(4 * frame.cells[target].size // np.dtype(target.dtype).itemsize)
        passes(frame)

    return run, builder.apply(EQ, "bool", builder.load(winners, sink.offset.poly), own)


class _Launch:
    """See Note [Rows and lanes]. `kernel` has the sinks that are written for each element, and `totals` the others."""

    def __init__(
        self,
        source: Source,
        kernel: Kernel,
        kept: frozenset[int],
        totals: Sequence[Sink],
        atomic: set[Sink],
        guards: Mapping[Sink, Expr],
        stage: int,
        may_fuse: bool,
    ) -> None:
        self.may_fuse = may_fuse
        self.kernel, self.totals, self.atomic, self.guards = kernel, totals, atomic, guards
        self.kept = [extent for extent in kernel.loops if extent.loop in kept]
        self.summed = [extent for extent in kernel.loops if extent.loop not in kept]
        self.rows, self.terms = _count(self.kept), _count(self.summed)
        self.by_columns = kernel.loops[-1].loop in kept
        self.final = [sink for sink in totals if kept <= sink.offset.loops]
        self.may_cut = stage < 2
        self.scratch, self.parts = Buffer(-1, "int64"), Slot(-1, "int64")
        self.launcher = self._print_sum(source) if totals else self._print_map(source)
        wider = [sink for sink in totals if sink not in self.final]
        self.finish_wider = self._next_stage(source, wider, stage + 1) if wider else None
        # Parts are few, so summing them never needs cutting.
        self.finish_parts = self._next_stage(source, self.final, 2) if self.may_cut and totals else None

    def _next_stage(self, source: Source, sinks: Sequence[Sink], stage: int) -> Action:
        builder = Builder()
        part = Extent(max(loop for loop, _ in self.kernel.loops) + 1000, Poly.of(builder.read(self.parts)))
        loops, summing = [part, *self.kept], []
        for sink in sinks:
            offset = Poly.of(self.totals.index(sink)) * _count(loops) + _flat(builder, loops)
            total = builder.apply(OF_WORD, sink.value.dtype, builder.load(self.scratch, offset))
            summing.append(replace(sink, value=total))
        return prepare_nest(source, Kernel.of(loops, summing), stage)

    def run(self, frame: Frame) -> None:
        rows, terms = frame.poly(self.rows), frame.poly(self.terms)
        if not self.totals:
            if rows:
                frame.launch(self.launcher, -(-rows // GROUP), [rows])
            return
        filled = GROUPS_PER_UNIT * frame.device.units
        if self.by_columns:
            shift = min(bits_for(-(-terms // 4)), GROUP_BITS - bits_for(min(rows, _COLUMNS)))
        else:
            shift = min(bits_for(-(-terms // 4)), GROUP_BITS)
        tiles = -(-rows >> (GROUP_BITS - shift))
        parts = max(min(filled // tiles, terms // (_TERMS_PER_LANE << shift)), 1) if self.may_cut and rows else 1
        frame.words[self.parts] = parts
        in_scratch = parts > 1 or self.finish_wider is not None
        frame.cells[self.scratch] = Cell(8 * len(self.totals) * parts * rows) if in_scratch else Cell(region=frame.pack)
        if rows:
            frame.launch(self.launcher, tiles * parts, [rows, terms, shift, parts])
        if parts > 1 and self.finish_parts:
            self.finish_parts(frame)
        if self.finish_wider:
            self.finish_wider(frame)
        del frame.cells[self.scratch]

    def _unflatten(self, out: Printer, flat: str, loops: Sequence[Extent]) -> None:
        out.add(f"u64 {flat}_left = {flat};")
        for extent in reversed(loops):
            name = out.indices[extent.loop] = f"i{len(out.indices)}"
            if extent is loops[0]:
                out.add(f"const i64 {name} = {flat}_left;")
            else:
                length = f"(u64)({out.poly(extent.length)})"
                out.add(f"const i64 {name} = {flat}_left % {length}; {flat}_left /= {length};")

    def _sizes(self) -> list[Expr]:
        return reachable(atom for loops in (self.kept, self.summed) for loop in loops[1:] for atom in loop.length.atoms)

    def _expressions(self) -> list[Expr]:
        stores = self.kernel.sinks
        roots = [*self.kernel.checks, *(sink.offset for sink in stores), *(s.value for s in (*stores, *self.totals))]
        return reachable([*roots, *(self.guards[sink] for sink in stores if sink in self.guards)])

    def _print_stores(self, out: Printer) -> None:
        for sink in self.kernel.sinks:
            guard = f"if ({out.values[self.guards[sink]]}) " if sink in self.guards else ""
            out.add(guard + out.store(sink, out.values[sink.value], sink in self.atomic))

    def _print_map(self, source: Source) -> Launcher:
        out = Printer(source, ["rows"], self.may_fuse)
        out.add("const i64 row = BLOCK * GROUP + THREAD;", "if (row >= rows || pack[0]) return;")
        out.compute(self._sizes())
        self._unflatten(out, "row", self.kept)
        out.compute(self._expressions())
        self._print_stores(out)
        return out.finish("map")

    def _print_sum(self, source: Source) -> Launcher:
        out = Printer(source, ["rows", "terms", "shift", "parts"], self.may_fuse)
        out.add(
            f"SHARED i64 tree[{min(len(self.totals), _TOTALS_AT_ONCE)} * GROUP];",
            "const i32 lanes = 1 << shift, across = GROUP >> shift;",
            f"const i32 lane = THREAD >> ({GROUP_BITS} - shift), own = THREAD & (across - 1), apart = across;"
            if self.by_columns
            else "const i32 lane = THREAD & (lanes - 1), own = THREAD >> shift, apart = 1;",
            "const i64 part = BLOCK % parts, row = BLOCK / parts * across + own;",
        )
        for k, sink in enumerate(self.totals):
            assert sink.combiner is not None
            start = literal(sink.combiner.identity(sink.value.dtype), sink.value.dtype)
            out.add(f"{C_TYPES[sink.value.dtype]} total{k} = {start}{f', lost{k} = 0' * _is_compensated(sink)};")
        out.compute(self._sizes())
        outside = dict(out.values)
        out.add("if (row < rows && part * lanes + lane < terms && !pack[0]) {")
        self._print_terms(out)
        out.add("}")
        for first in range(0, len(self.totals), _TOTALS_AT_ONCE):
            self._print_tree(out, first)
        out.values, out.indices = outside, {}
        out.add("if (row >= rows || lane > 0) return;")
        self._unflatten(out, "row", self.kept)
        out.compute(reachable(sink.offset for sink in self.final))
        for k, sink in enumerate(self.totals):
            word = as_word(f"total{k}", sink.value.dtype)
            to_scratch = f"{out.buffer(self.scratch, written=True)}[({k} * parts + part) * rows + row] = {word};"
            direct = f"if (parts == 1) {out.store(sink, f'total{k}')} else " if sink in self.final else ""
            out.add(direct + to_scratch)
        return out.finish("sum")

    def _print_terms(self, out: Printer) -> None:
        expressions, summed = self._expressions(), {extent.loop for extent in self.summed}
        inner: set[Expr] = set()
        for expr in expressions:
            if expr.can_fail or not summed.isdisjoint(expr.loops) or not inner.isdisjoint(expr.args):
                inner.add(expr)
        self._unflatten(out, "row", self.kept)
        out.compute(expr for expr in expressions if expr not in inner)
        out.add("for (i64 term = part * lanes + lane; term < terms; term += parts * lanes) {")
        out.leave = "break;"  # a thread may not return while others wait for it at a barrier
        self._unflatten(out, "term", self.summed)
        out.compute(expressions)
        self._print_stores(out)
        for k, sink in enumerate(self.totals):
            value = out.values[sink.value]
            if _is_compensated(sink):
                out.add(
                    f"const f32 term{k} = {value} - lost{k}, next{k} = total{k} + term{k};",
                    f"lost{k} = isfinite(next{k}) ? (next{k} - total{k}) - term{k} : 0.0f; total{k} = next{k};",
                )
            else:
                out.add(f"total{k} = {out.combined(sink, f'total{k}', value)};")
        out.add("}")

    def _print_tree(self, out: Printer, first: int) -> None:
        shares, merges = [], []
        for k, sink in enumerate(self.totals[first : first + _TOTALS_AT_ONCE], first):
            dtype, own = sink.value.dtype, f"{k - first} * GROUP + THREAD"
            other = of_word(f"tree[{own} + gap * apart]", dtype)
            shares.append(f"tree[{own}] = {as_word(f'total{k}', dtype)};")
            merges.append(f"total{k} = {out.combined(sink, f'total{k}', other)};")
        # Each lane writes its own place once, as it drops out, so one barrier a round is enough.
        out.add(*["BARRIER;"] * bool(first), "for (i32 gap = lanes >> 1; gap > 0; gap >>= 1) {")
        out.add(
            "if (lane >= gap && lane < 2 * gap) {", *shares, "}", "BARRIER;", "if (lane < gap) {", *merges, "}", "}"
        )


def _is_compensated(sink: Sink) -> bool:
    """A lane's float32 sum carries its rounding error along (Kahan), so its length does not cost accuracy."""
    return sink.combiner is Combiner.ADD and sink.value.dtype == "float32"
