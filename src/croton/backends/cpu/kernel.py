"""A kernel as a function: scalar outer loops around an explicitly vectorised innermost one."""

from __future__ import annotations

from collections import Counter, defaultdict
from contextlib import nullcontext
from typing import NamedTuple

from croton.backends.cpu import scalars
from croton.backends.cpu.chunks import own_range
from croton.backends.cpu.frame import StepWriter
from croton.backends.cpu.ir import Cell, Value, byte_size
from croton.backends.cpu.values import Scalars, combine, should_inline
from croton.backends.cpu.vectors import Line, Vectors
from croton.backends.description import cost_of
from croton.schedule.expressions import Expr
from croton.schedule.kernels import identity_of
from croton.schedule.program import Kernel, Sink

# A float32 sum goes over to float64 after this many terms, which makes it at least as accurate as a pairwise sum.
_BLOCK = 1024


class Shape(NamedTuple):
    """How the innermost loop is written: a plain body of `unroll` vectors (if not 0), then a masked body for the rest."""

    lanes: int
    unroll: int


def write_kernel(writer: StepWriter, kernel: Kernel) -> None:
    if kernel.loops:
        _Nest(writer, kernel).write()
    else:
        write_scalar_kernel(Scalars(writer), kernel)


def write_scalar_kernel(values: Scalars, kernel: Kernel) -> None:
    values.compute(kernel.expressions())
    for sink in kernel.sinks:
        values.store(sink, values[sink.value])


class _Nest:
    def __init__(self, writer: StepWriter, kernel: Kernel) -> None:
        self.kernel, self.function = kernel, writer.function
        self.depth_of = {loop.index: depth for depth, loop in enumerate(kernel.loops, 1)}
        self.innermost = len(kernel.loops)
        # Each expression is computed inside as few loops as it can be.
        self.expressions: dict[int, list[Expr]] = defaultdict(list)
        for expr in kernel.expressions():
            self.expressions[self._depth(expr)].append(expr)
        body = self.expressions[self.innermost]
        self.values = Scalars(writer, fixed_integers=True, inline=should_inline(body))
        # A sum whose target stays put during the innermost loop is held in registers.
        self.held = [sink for sink in kernel.sinks if sink.combiner and self._depth(sink.offset) < self.innermost]
        self.written = [sink for sink in kernel.sinks if sink not in self.held]
        self.totals: dict[Sink, Cell] = {}
        self.cost = sum(map(cost_of, body)) + len(kernel.sinks)
        self.element_bytes = self._element_bytes(body)
        self.shape = self._shape(body)

    def _depth(self, expr: Expr) -> int:
        return max([self.depth_of.get(index, 0) for index in expr.loops], default=0)

    def _element_bytes(self, body: list[Expr]) -> int:
        """The width of the type in which most of the work is done."""
        work: Counter[int] = Counter()
        for expr in [e for e in body if e.kind in ("load", "call")] + [sink.value for sink in self.kernel.sinks]:
            work[max(byte_size(expr.dtype), 4)] += (cost_of(expr) + 1) * (4 if expr.dtype[0] == "f" else 1)
        return 8 if work[8] > work[4] else 4

    def _shape(self, body: list[Expr]) -> Shape:
        machine, (index, length) = self.function.machine, self.kernel.loops[-1]
        lanes, count = machine.vector_bytes // self.element_bytes, length.number
        while count is not None and lanes > 2 and lanes // 2 >= count:
            lanes //= 2
        accesses = [(e.args[0], e.dtype) for e in body if e.kind == "load"]
        accesses += [(sink.offset, sink.value.dtype) for sink in self.written]
        parts = [offset.detail.along(index) for offset, _ in accesses]
        regular = all(stride.number in (1, -1) and not indirect.terms for _, stride, indirect in parts)
        masks_are_cheap = machine.has_masked_memory and all(byte_size(dtype) >= 4 for _, dtype in accesses)
        if not regular or self.cost > 40:
            # Beside this much work the mask costs little, and one body compiles twice as fast as two.
            unroll = int(not masks_are_cheap or (count is not None and count % lanes == 0))
        else:
            unroll = (
                4 if self.cost <= 8 and len(self.held) <= 2 else 2 if self.cost <= 20 and len(self.held) <= 4 else 1
            )
        while count is not None and unroll > 1 and count % (unroll * lanes) and count < 4 * unroll * lanes:
            unroll //= 2
        return Shape(lanes, 0 if count is not None and count < lanes else unroll)

    def write(self) -> None:
        values = self.values
        values.compute(self.expressions[0])
        for expr in self.kernel.expressions():
            if expr.kind == "load":
                values.pointer(expr.detail)
        for sink in self.kernel.sinks:
            values.pointer(sink.target)
        work = self.cost * self.element_bytes / self.function.machine.vector_bytes
        self._write_loop(1, own_range(values, self.kernel, work))

    def _write_loop(self, depth: int, bounds: tuple[Value | int, Value | int] | None = None) -> None:
        values, loop = self.values, self.kernel.loops[depth - 1]
        length = loop.length.number
        start, stop = bounds or (0, values.poly(loop.length) if length is None else length)
        ending = [sink for sink in self.held if self._depth(sink.offset) == depth - 1]
        for sink in ending:
            wide = "float64" if _sums_in_blocks(sink) else sink.value.dtype
            self.totals[sink] = Cell(self._identity(sink, wide, self.shape.lanes))
        if depth == self.innermost:
            self._write_innermost(start, stop)
        else:
            with self.function.loop(start, stop) as position:
                here = self.expressions[depth]
                values.values.update({expr: position for expr in here if expr.kind == "index"})
                values.compute(here)
                self._write_loop(depth + 1)
        for sink in ending:
            values.store(sink, _folded(sink, self.totals[sink].get(), 1).to(sink.value.dtype))

    def _identity(self, sink: Sink, dtype: str, lanes: int) -> Value:
        assert sink.combiner
        return self.function.constant(identity_of(sink.combiner, dtype), dtype, lanes)

    def _write_innermost(self, start: Value | int, stop: Value | int) -> None:
        f, values, index = self.function, self.values, self.kernel.loops[-1].index
        offsets = [e for e in self.expressions[self.innermost] if e.kind == "affine"]
        lines = {}
        for expr in dict.fromkeys(offsets + [sink.offset for sink in self.written]):
            base, stride, indirect = expr.detail.along(index)
            lines[expr] = Line(values.poly(base), values.poly(stride), stride.number, indirect)
        is_short = isinstance(stop, int) and stop <= _BLOCK
        in_blocks = not is_short and any(map(_sums_in_blocks, self.held))
        with f.loop(start, stop, _BLOCK) if in_blocks else nullcontext() as block:
            if block is not None:
                start, stop = block, (block + _BLOCK < stop).select(block + _BLOCK, stop)
            self._write_run(lines, start, stop)

    def _write_run(self, lines: dict[Expr, Line], start: Value | int, stop: Value | int) -> None:
        f, (lanes, unroll) = self.function, self.shape
        sums = {sink: self._identity(sink, sink.value.dtype, lanes) for sink in self.held}
        length, width = self.kernel.loops[-1].length.number, lanes * unroll
        if unroll:
            end = start + ((stop - start) & -width)
            cells = {sink: Cell(self._identity(sink, sink.value.dtype, width)) for sink in self.held}
            with f.loop(start, end, width) as first:
                self._write_body(lines, cells, first, width, None)
            sums, start = {sink: _folded(sink, cell.get(), lanes) for sink, cell in cells.items()}, end
        if not unroll or length is None or length % width:
            cells = {sink: Cell(so_far) for sink, so_far in sums.items()}
            with f.loop(start, stop, lanes) as first:
                self._write_body(lines, cells, first, lanes, stop - first)
            sums = {sink: cell.get() for sink, cell in cells.items()}
        for sink, run in sums.items():
            total = self.totals[sink].get()
            self.totals[sink].set(combine(sink, total, run.to(total.dtype)))

    def _write_body(
        self, lines: dict[Expr, Line], sums: dict[Sink, Cell], first: Value, lanes: int, left: Value | None
    ) -> None:
        body = Vectors(self.values, lines, first, lanes, left, f"int{8 * self.element_bytes}")
        body.compute(self.expressions[self.innermost])
        for sink, cell in sums.items():
            term = body[sink.value].splat(lanes)
            if body.mask is not None:
                term = body.mask.select(term, self._identity(sink, term.dtype, lanes))
            cell.set(combine(sink, cell.get(), term))
        body.store_all(self.written)


def _sums_in_blocks(sink: Sink) -> bool:
    return sink.combiner == "add" and sink.value.dtype == "float32"


def _folded(sink: Sink, vector: Value, lanes: int) -> Value:
    """A vector combined with itself, half by half, down to `lanes`."""
    while vector.lanes > lanes:
        half = vector.lanes // 2
        low, high = vector.shuffle(range(half)), vector.shuffle(range(half, 2 * half))
        vector = scalars.apply(str(sink.combiner), [low, high], vector.dtype)
    return vector
