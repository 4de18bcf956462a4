"""Inner loops and local arrays, for any number of lanes. See Note [Inner loops].

Each lane runs its own copy of a loop. Where lanes may stop at different steps the loop goes on until the last one does,
under a mask of those that are still running. A local array is on the stack, with the lanes of an element side by side.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

from croton.backends.cpu.llvm.writer import Cell, Function, Register, type_text
from croton.ir.expr import Expr, Extract, Filled, InnerLoop, Insert, Poly, Visitor

_STEPS_BETWEEN_POLLS = 1024
_MOST_UNROLLED = 16  # LLVM keeps an array in registers if all its positions are constants


class _Local(NamedTuple):
    start: Register
    dtype: str
    length: int
    lanes: int

    @staticmethod
    def like(expr: Expr, lanes: int, f: Function) -> _Local:
        element = type_text("uint8" if expr.dtype == "bool" else expr.dtype)
        return _Local(f.stack(f"[{expr.length * lanes} x {element}], align 64"), expr.dtype, expr.length, lanes)

    def positions(self) -> Iterator[Register]:
        f = self.start.function
        if self.length <= _MOST_UNROLLED:
            yield from map(f.constant, range(self.length))
        else:
            with f.loop(0, self.length) as position:
                yield position

    def _addresses(self, position: Register) -> list[Register]:
        """One for each lane of the position. A lane that is masked off may hold any number."""
        position = (position.to("uint64") < self.length).select(position, 0)
        offsets = [position.lane(k) * self.lanes + k % self.lanes for k in range(position.lanes)]
        return [self.start.at(offset, self.dtype) for offset in offsets]

    def get(self, position: Register) -> Register:
        if position.lanes == 1:
            return self.start.at(position * self.lanes, self.dtype).load(self.dtype, self.lanes)
        vector = position.function.undefined(self.dtype, position.lanes)
        for lane, address in enumerate(self._addresses(position)):
            vector = vector.with_lane(lane, address.load(self.dtype))
        return vector

    def set(self, position: Register, value: Register, mask: Register | None = None) -> None:
        value = value.splat(self.lanes) if mask is None else mask.select(value, self.get(position))
        if position.lanes == 1:
            self.start.at(position * self.lanes, self.dtype).store(value)
            return
        for lane, address in enumerate(self._addresses(position)):
            address.store(value.lane(lane))

    def copy_from(self, source: _Local, mask: Register | None = None) -> None:
        for position in self.positions():
            self.set(position, source.get(position), mask)


class InnerLoops(Visitor[Register]):
    """A local array's value is its address."""

    def __init__(self, function: Function) -> None:
        super().__init__()
        self.function = function
        self.mask: Register | None = None  # of the lanes that are real and still running
        self.has_diverged = False  # whether that may leave out any lane, and not just the last few

    @abstractmethod
    def __getitem__(self, expr: Expr) -> Register: ...

    @abstractmethod
    def poll(self, is_due: Register) -> None: ...

    def lanes_of(self, expr: Expr) -> int:
        return 1

    def _local(self, array: Expr) -> _Local:
        return _Local(self[array], array.dtype, array.length, self.lanes_of(array))

    def _copy(self, array: Expr, lanes: int) -> _Local:
        copy = _Local.like(array, lanes, self.function)
        copy.copy_from(self._local(array))
        return copy

    def filled(self, expr: Filled) -> Register:
        array, value = _Local.like(expr, self.lanes_of(expr), self.function), self[expr.value]
        for position in array.positions():
            array.set(position, value)
        return array.start

    def insert(self, expr: Insert, in_place: bool = False) -> Register:
        lanes = self.lanes_of(expr)
        array = self._local(expr.array) if in_place else self._copy(expr.array, lanes)
        array.set(self[expr.position], self[expr.value], self.mask if in_place and lanes > 1 else None)
        return array.start

    def extract(self, expr: Extract) -> Register:
        return self._local(expr.array).get(self[expr.position]).splat(self.lanes_of(expr))

    def inner_loop(self, expr: InnerLoop) -> Register:
        f, lanes, outer = self.function, self.lanes_of(expr), (self.mask, self.has_diverged)
        # What is worked out on demand must be, before the loop: the body may never run.
        trips, *_ = [self[x] for x in expr.args]
        cells = {carry: Cell(self[carry.initial].splat(lanes)) for carry in expr.carries if not carry.length}
        arrays = {carry: self._copy(carry.initial, lanes) for carry in expr.carries if carry.length}
        self.values.update({carry: array.start for carry, array in arrays.items()})
        diverges = lanes > 1 and (expr.stop is not None or trips.lanes > 1)
        everyone = f.constant(True, "bool", lanes if diverges else 1)
        running = Cell(self.mask if diverges and self.mask is not None else everyone)
        counter, steps_run = Cell(f.constant(0)), Cell(f.constant(0, lanes=everyone.lanes))
        with f.forever() as done:
            self.values[expr.counter] = step = counter.get()
            goes_on = running.get() & (step < trips)
            with f.when(~goes_on.any()):
                f.jump(done)
            if (Poly.of(expr.trips).number or _STEPS_BETWEEN_POLLS) >= _STEPS_BETWEEN_POLLS:
                self.poll((step & (_STEPS_BETWEEN_POLLS - 1)).eq(_STEPS_BETWEEN_POLLS - 1))
            mask = goes_on if diverges else None
            if diverges:
                self.mask, self.has_diverged = mask, True
            self.values.update({carry: cell.get() for carry, cell in cells.items()})
            for x in expr.body:
                if type(x) is Insert and x in expr.in_place:
                    self.values[x] = self.insert(x, in_place=True)
                else:
                    self.compute([x])
            running.set(goes_on if expr.stop is None else goes_on & ~self[expr.stop])
            for carry, following in zip(expr.carries, expr.nexts):
                if carry in cells:
                    new = self[following].splat(lanes)
                    cells[carry].set(new if mask is None else mask.select(new, self[carry]))
            self._hand_over([(arrays[x], y) for x, y in zip(expr.carries, expr.nexts) if x in arrays], mask)
            counter.set(step + 1)
            steps_run.set(steps_run.get() + goes_on.to("int64"))
        self.mask, self.has_diverged = outer
        self.values.update({carry: cell.get() for carry, cell in cells.items()})
        return steps_run.get().splat(lanes)

    def _hand_over(self, arrays: list[tuple[_Local, Expr]], mask: Register | None) -> None:
        """All at once: an array that lies in another carry's memory is set aside first."""
        own = {array.start for array, _ in arrays}
        moves = [
            (array, self._copy(new, array.lanes) if self[new] in own else self._local(new))
            for array, new in arrays
            if self[new] is not array.start
        ]
        for array, source in moves:
            array.copy_from(source, mask)
