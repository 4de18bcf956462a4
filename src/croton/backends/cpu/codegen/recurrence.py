"""A loop whose step is all scalars, as one function with its carries in registers."""

from __future__ import annotations

from croton.backends.cpu.codegen.kernel import write_scalar_kernel
from croton.backends.cpu.codegen.values import Scalars, should_inline
from croton.backends.cpu.frame import RecordWriter
from croton.backends.cpu.llvm.writer import Cell, Register
from croton.ir.expr import Const
from croton.ir.places import Buffer, Slot
from croton.ir.program import Assignment, Block, Branch, Kernel, Repeat
from croton.ir.traverse import Descent, descend, is_recurrence, walk

_STEPS_BETWEEN_POLLS = 1 << 14
_MOST_EXPRESSIONS = 5000


def fits_one_function(loop: Repeat) -> bool:
    sizes = (len(x.body) if isinstance(x, Kernel) else 1 for x in walk(loop.body))
    return is_recurrence(loop) and sum(sizes) <= _MOST_EXPRESSIONS


class _Registers(Scalars):
    """Slots are variables here, read from the frame before the loop and written back after it."""

    cells: dict[Slot, Cell]

    def get(self, slot: Slot) -> Register:
        return self.cells[slot].get()

    def set(self, slot: Slot, value: Register) -> None:
        self.cells[slot].set(value)

    def write_block(self, block: Block) -> Descent:
        for x in block:
            if isinstance(x, Kernel):
                write_scalar_kernel(self, x)
            elif isinstance(x, Branch):
                with self.function.choose(self.get(x.condition)) as sides:
                    for taken in sides:
                        yield self.write_block(x.if_true if taken else x.if_false)
            else:
                assert isinstance(x, Assignment) and isinstance(x.target, Slot) and isinstance(x.source, Slot)
                self.set(x.target, self.get(x.source))


def write_recurrence(writer: RecordWriter, loop: Repeat) -> None:
    f, inside = writer.function, list(walk([loop]))
    expressions = [expr for x in inside if isinstance(x, Kernel) for expr in x.body]
    values = _Registers(writer, fixed_integers=True, inline=should_inline(expressions))
    places = list({place: None for x in inside for place in x.places()})
    values.cells = {place: Cell(writer.read(place)) for place in places if isinstance(place, Slot)}
    for place in places:
        if isinstance(place, Buffer):
            values.pointer(place)
    values.compute(expr for expr in expressions if type(expr) is Const)
    trips, done = values.get(loop.trips), f.label()
    values.set(loop.steps_run, f.constant(0))
    with f.loop(0, trips, _STEPS_BETWEEN_POLLS) as first:
        writer.poll(first > 0)
        stop = (trips - first < _STEPS_BETWEEN_POLLS).select(trips, first + _STEPS_BETWEEN_POLLS)
        with f.loop(first, stop) as step:
            values.set(loop.counter, trips - 1 - step if loop.reverse else step)
            values.set(loop.steps_run, step + 1)
            descend(values.write_block(loop.body))
            if loop.stop is not None:
                with f.when(values.get(loop.stop), rare=True):
                    f.jump(done)
    f.enter(done)
    for slot in loop.scalar_results:
        writer.address(slot).store(values.get(slot))
