"""The stage `map_rows`: a loop of independent rows, each with a scalar loop of its own, becomes one kernel.

The rows then share vectors and threads, and on a GPU each has a thread. The loops and branches inside become inner
loops (Note [Inner loops]); a side of a branch is one that runs once or not at all.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from croton.ir import expr as E
from croton.ir import program as P
from croton.ir.builder import Builder, Following
from croton.ir.copier import Copier, HasInnerLoop
from croton.ir.expr import ONE, Expr, Poly
from croton.ir.functions import SELECT
from croton.ir.places import Slot
from croton.ir.traverse import rewrite, walk

_MOST_EXPRESSIONS, _MOST_CONTROLS = 600, 12


class _NotScalar(Exception):
    """A row's work is more than scalars in registers."""


def map_rows(program: P.Program) -> P.Program:
    def mapped(x: P.Instruction) -> Iterable[P.Instruction]:
        try:
            return _Rows(x).instructions() if isinstance(x, P.Repeat) and _is_worth_trying(x) else (x,)
        except (_NotScalar, HasInnerLoop):
            return (x,)

    return rewrite(program, mapped)


def _is_worth_trying(loop: P.Repeat) -> bool:
    if loop.stop is not None or loop.handovers:
        return False
    inside = list(walk(loop.body))
    is_short = sum(len(x.body) for x in inside if isinstance(x, P.Kernel)) <= _MOST_EXPRESSIONS
    is_shallow = sum(bool(x.blocks()) for x in inside) <= _MOST_CONTROLS
    return is_short and is_shallow and any(isinstance(x, P.Repeat) for x in inside)


class _Rows:
    """It runs a row symbolically."""

    def __init__(self, loop: P.Repeat) -> None:
        self.loop, self.builder, self.sinks = loop, Builder([0]), list[P.Sink]()
        self.position = self.row = self.builder.affine(self.builder.index(0))  # the counter of the innermost loop
        self.scalars: dict[Slot, Expr] = {loop.counter: self.row}
        self.is_conditional = False  # whether a check or a branch has been passed

    def instructions(self) -> list[P.Instruction]:
        loop, builder = self.loop, self.builder
        self._run(loop.body)
        operations = [operation for x in walk([loop]) for operation in x.operations]
        kernel = P.Kernel.of([P.Extent(0, Poly.of(builder.read(loop.trips)))], self.sinks, builder.checks, operations)
        return [kernel, P.Copy(loop.steps_run, loop.trips)]

    def scalar(self, slot: Slot) -> Expr:
        return self.scalars.get(slot) or self.builder.read(slot)

    def _run(self, block: P.Block) -> None:
        for x in block:
            match x:
                case P.Assignment(Slot() as target, Slot() as source):
                    self.scalars[target] = self.scalar(source)
                case P.Kernel() if not x.loops:
                    self._kernel(x)
                case P.Repeat():
                    self._repeat(x)
                case P.Branch():
                    self._branch(x)
                case _:
                    raise _NotScalar

    def _kernel(self, kernel: P.Kernel) -> None:
        copy = _InRow(self)
        copy.compute(kernel.body)
        for sink in copy.sinks(kernel.sinks):
            if isinstance(sink.target, Slot) and not sink.combiner:
                self.scalars[sink.target] = sink.value
            elif self.position is self.row and not sink.combiner and sink.offset.poly.along(0)[1].terms:
                self.sinks.append(sink)
            else:
                raise _NotScalar

    def _inner(self, trips: Expr, slots: Sequence[Slot], step: Callable[[Poly], Expr | None]) -> Expr:
        """A loop that carries the slots. `step` takes its counter, and gives any test that stops it."""
        outside, position = dict(self.scalars), self.position

        def following(counter: Poly, carried: Sequence[Expr]) -> Following:
            self.scalars.update(zip(slots, carried))
            self.position = self.builder.affine(counter)
            stop = step(counter)
            return Following(list(map(self.scalar, slots)), stop)

        steps_run, lasts = self.builder.inner_loop(Poly.of(trips), list(map(self.scalar, slots)), following)
        self.scalars, self.position = outside | dict(zip(slots, lasts)), position
        return steps_run

    def _repeat(self, loop: P.Repeat) -> None:
        trips = self.scalar(loop.trips)

        def step(counter: Poly) -> Expr | None:
            self.scalars[loop.counter] = self.builder.affine(
                Poly.of(trips) - ONE - counter if loop.reverse else counter
            )
            self.scalars[loop.steps_run] = self.builder.affine(counter + ONE)
            self._run(loop.body)
            return None if loop.stop is None else self.scalar(loop.stop)

        steps_run = self._inner(trips, loop.scalar_results[1:], step)
        self.scalars[loop.steps_run] = steps_run

    def _branch(self, branch: P.Branch) -> None:
        first, second = ({y: None for x in walk(block) for y in x.writes()} for block in branch.blocks())
        results = [slot for slot in first if slot in second and isinstance(slot, Slot)]
        self.scalars.update({slot: self.builder.const(0, slot.dtype) for slot in results})
        self.is_conditional, numbers = True, [self.builder.const(k, "int64") for k in (1, 0)]
        for block, order in zip(branch.blocks(), (numbers, numbers[::-1])):
            trips = self.builder.apply(SELECT, "int64", self.scalar(branch.condition), *order)
            self._inner(trips, results, lambda _, block=block: self._run(block))  # type: ignore[misc]


class _InRow(Copier):
    def __init__(self, rows: _Rows) -> None:
        super().__init__(rows.builder)
        self._rows = rows

    def read(self, expr: E.Read) -> Expr:
        return self._rows.scalar(expr.slot)

    def load(self, expr: E.Load) -> Expr:
        """One that does not change with the loop around it would move out, ahead of what makes it safe."""
        loaded, rows = super().load(expr), self._rows
        if not rows.position.loops <= loaded.loops and (rows.is_conditional or rows.position is not rows.row):
            raise _NotScalar
        return loaded

    def check(self, expr: E.Check) -> Expr:
        self._rows.is_conditional = True
        return super().check(expr)
