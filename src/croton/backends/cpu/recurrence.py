"""A loop whose step is all scalars, as one function with its carries in registers."""

from __future__ import annotations

from collections.abc import Sequence

from croton.backends.cpu.frame import StepWriter
from croton.backends.cpu.ir import Cell, Value
from croton.backends.cpu.kernel import write_scalar_kernel
from croton.backends.cpu.values import Scalars, should_inline
from croton.schedule.program import Branch, Buffer, Copy, Kernel, Repeat, Slot, Step, is_recurrence, walk

_STEPS_BETWEEN_POLLS = 1 << 14
_MOST_OPERATIONS = 2000


def fits_one_function(loop: Repeat) -> bool:
    return is_recurrence(loop) and sum(len(step.operations) for step in walk(loop.body)) <= _MOST_OPERATIONS


class _Registers(Scalars):
    """Slots are variables here, read from the frame before the loop and written back after it."""

    cells: dict[Slot, Cell]

    def read(self, slot: Slot) -> Value:
        return self.cells[slot].get()

    def write(self, slot: Slot, value: Value) -> None:
        self.cells[slot].set(value)

    def write_block(self, block: Sequence[Step]) -> None:
        for step in block:
            if isinstance(step, Kernel):
                write_scalar_kernel(self, step)
            elif isinstance(step, Branch):
                with self.function.choose(self.read(step.condition)) as sides:
                    for taken in sides:
                        self.write_block(step.if_true if taken else step.if_false)
            else:
                assert isinstance(step, Copy) and isinstance(step.target, Slot) and isinstance(step.source, Slot)
                self.write(step.target, self.read(step.source))


def write_recurrence(writer: StepWriter, loop: Repeat) -> None:
    f, steps = writer.function, list(walk([loop]))
    expressions = [expr for step in steps if isinstance(step, Kernel) for expr in step.expressions()]
    values = _Registers(writer, fixed_integers=True, inline=should_inline(expressions))
    places = list({place: None for step in steps for place in step.places()})
    values.cells = {place: Cell(writer.read(place)) for place in places if isinstance(place, Slot)}
    for place in places:
        if isinstance(place, Buffer):
            values.pointer(place)
    values.compute(expr for expr in expressions if expr.kind == "constant")
    trips, done = values.read(loop.trips), f.label()
    values.write(loop.steps_run, f.constant(0))
    with f.loop(0, trips, _STEPS_BETWEEN_POLLS) as first:
        writer.poll(first > 0)
        stop = (trips - first < _STEPS_BETWEEN_POLLS).select(trips, first + _STEPS_BETWEEN_POLLS)
        with f.loop(first, stop) as step:
            values.write(loop.counter, trips - 1 - step if loop.reverse else step)
            values.write(loop.steps_run, step + 1)
            values.write_block(loop.body)
            if loop.stop is not None:
                with f.when(values.read(loop.stop), rare=True):
                    f.jump(done)
    f.enter(done)
    # Only the carries, which the copies at the end of a step set, and the count are seen outside.
    for slot in [loop.steps_run, *(step.target for step in loop.body if isinstance(step, Copy))]:
        assert isinstance(slot, Slot)
        writer.address(slot).store(values.read(slot))
