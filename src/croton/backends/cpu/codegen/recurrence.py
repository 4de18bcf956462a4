"""A loop whose step is scalars and small arrays of known sizes, as one function with its scalars in registers."""

from __future__ import annotations

import math
from collections.abc import Mapping

from croton.backends.cpu.codegen.kernel import write_in_line
from croton.backends.cpu.codegen.library import write_small_gemm
from croton.backends.cpu.codegen.values import Scalars, should_inline
from croton.backends.cpu.frame import RecordWriter
from croton.backends.cpu.llvm.shuffles import powers_of_two
from croton.backends.cpu.llvm.writer import Cell, byte_size
from croton.ir.expr import ONE, Const
from croton.ir.places import Buffer, Slot
from croton.ir.program import Assignment, Block, Branch, Fill, Gemm, Instruction, Kernel, Program, Repeat, Reserve
from croton.ir.traverse import Descent, descend, walk

_WORK_BETWEEN_POLLS = 1 << 14  # steps of scalars
_MOST_EXPRESSIONS = 5000
_MOST_NESTS = 48
_MOST_ELEMENTS, _MOST_COPIED = 1 << 11, 1 << 8


def known_sizes(program: Program) -> dict[Buffer, int]:
    """The elements of each buffer that always has the same number."""
    found: dict[Buffer, set[float]] = {}
    for x in walk(*program.blocks()):
        if isinstance(x, Reserve):
            count = math.prod(math.inf if slot.value is None else slot.value for slot in x.factors)
            found.setdefault(program.memory.get(x.buffer, x.buffer), set()).add(count)
    sizes = {
        buffer: int(max(counts)) for buffer, counts in found.items() if len(counts) == 1 and max(counts) < math.inf
    }
    return sizes | {buffer: sizes[memory] for buffer, memory in program.memory.items() if memory in sizes}


def _elements(x: Instruction, sizes: Mapping[Buffer, int]) -> int | None:
    """None if it has no form here."""
    if isinstance(x, Kernel | Gemm):
        count = math.prod(x.shape if isinstance(x, Gemm) else [length for _, length in x.loops], start=ONE).number
        return count if count is not None and count <= _MOST_ELEMENTS * (16 if isinstance(x, Gemm) else 1) else None
    if isinstance(x, Fill | Assignment):
        (target,) = x.writes()
        count = sizes.get(target) if isinstance(target, Buffer) else 1
        return count if count is not None and count <= _MOST_COPIED else None
    return 1 if isinstance(x, Branch) else None


def fits_one_function(loop: Repeat, sizes: Mapping[Buffer, int]) -> bool:
    inside = list(walk(loop.body))
    kernels = [x for x in inside if isinstance(x, Kernel)]
    is_short = sum(len(x.body) for x in kernels) + len(inside) <= _MOST_EXPRESSIONS
    return (
        is_short
        and sum(bool(x.loops) for x in kernels) <= _MOST_NESTS
        and all(_elements(x, sizes) is not None for x in inside)
    )


def _write_block(values: Scalars, block: Block, sizes: Mapping[Buffer, int]) -> Descent:
    for x in block:
        match x:
            case Kernel():
                write_in_line(values, x)
            case Gemm():
                write_small_gemm(values, x)
            case Branch():
                with values.function.choose(values.get(x.condition)) as sides:
                    for taken in sides:
                        yield _write_block(values, x.if_true if taken else x.if_false, sizes)
            case Assignment(Slot() as target, Slot() as source):
                values.set(target, values.get(source))
            case Assignment(Buffer() as target, Buffer() as source) | Fill(target, source):
                _write_elements(values, target, source, sizes[target])


def _write_elements(values: Scalars, target: Buffer, source: Buffer | Slot, count: int) -> None:
    """A move copies too, which is as quick for a small array, and leaves every address fixed."""
    dtype = target.dtype
    for at, lanes in powers_of_two(count, values.function.machine.vector_bytes // max(byte_size(dtype), 4)):
        part = (
            values.get(source).splat(lanes)
            if isinstance(source, Slot)
            else values.pointer(source).at(at, dtype).load(dtype, lanes)
        )
        values.pointer(target).at(at, dtype).store(part)


def write_recurrence(writer: RecordWriter, loop: Repeat, sizes: Mapping[Buffer, int]) -> None:
    f, inside = writer.function, list(walk([loop]))
    expressions = [expr for x in inside if isinstance(x, Kernel) and not x.loops for expr in x.body]
    values = Scalars(writer, fixed_integers=True, inline=should_inline(expressions))
    places = list({place: None for x in inside for place in x.places()})
    values.cells = {place: Cell(writer.read(place)) for place in places if isinstance(place, Slot)}
    for place in places:
        if isinstance(place, Buffer):
            values.pointer(place)
    values.compute(expr for expr in expressions if type(expr) is Const)
    trips, done = values.get(loop.trips), f.label()
    between_polls = max(_WORK_BETWEEN_POLLS // max(_elements(x, sizes) or 1 for x in inside), 64)
    values.set(loop.steps_run, f.constant(0))
    with f.loop(0, trips, between_polls) as first:
        writer.poll(first > 0)
        stop = (trips - first < between_polls).select(trips, first + between_polls)
        with f.loop(first, stop) as step:
            values.set(loop.counter, trips - 1 - step if loop.reverse else step)
            values.set(loop.steps_run, step + 1)
            descend(_write_block(values, loop.body, sizes))
            if loop.stop is not None:
                with f.when(values.get(loop.stop), rare=True):
                    f.jump(done)
    f.enter(done)
    for slot in loop.scalar_results:
        writer.address(slot).store(values.get(slot))
