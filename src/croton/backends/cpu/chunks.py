"""A large kernel hands itself to the thread pool, which calls it back for each chunk of its outermost loop.

The chunks depend on the data's size alone. A sum that crosses chunks goes to private memory, and the pool adds those
parts in order. So results do not depend on the number of threads.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from croton.backends.cpu.frame import BYTES, null, set_word, word
from croton.backends.cpu.ir import Value, byte_size
from croton.backends.cpu.values import Scalars
from croton.schedule.expressions import ONE
from croton.schedule.program import Buffer, Kernel, Place, Sink

# In vector instructions, about 20 microseconds: below it, waking a thread gains nothing.
LEAST_WORK = 1 << 16
# How the pool is told of each private sum.
TARGET, TARGET_BYTES, ITEM_BYTES, OVERWRITES, SUM_WORDS = range(5)
_ALIGNMENT = 64


def padded(size: Value) -> Value:
    return (size + (_ALIGNMENT - 1)) & -_ALIGNMENT


def _crossing_sums(kernel: Kernel) -> dict[Place, Sink] | None:
    """The targets that several chunks would add to, or None if chunks would clash in some other way."""
    writers = Counter(sink.target for sink in kernel.sinks)
    crossing = {}
    for sink in kernel.sinks:
        is_alone = sink.combiner is None or writers[sink.target] == 1
        if sink.may_repeat or not is_alone or kernel.loops[0].index not in sink.offset.loops:
            if sink.combiner != "add" or sink.value.dtype[0] != "f":
                return None
            crossing[sink.target] = sink
    return crossing


@contextmanager
def own_range(values: Scalars, kernel: Kernel, work_per_element: float) -> Iterator[tuple[Value, Value] | None]:
    """The part of the outermost loop that this call runs. None stands for all of it."""
    writer, f = values.writer, values.function
    elements = math.prod((loop.length for loop in kernel.loops), start=ONE)
    fewest = math.ceil(LEAST_WORK / work_per_element)
    if elements.number is not None and elements.number < fewest:
        yield None
        return
    sums, count, rows = _crossing_sums(kernel), values.poly(elements), values.poly(kernel.loops[0].length)
    sizes = {
        place: word(writer.address(place), BYTES) if isinstance(place, Buffer) else f.constant(byte_size(place.dtype))
        for place in sums or {}
    }
    is_innermost, finished = len(kernel.loops) == 1, f.label()
    with f.when((writer.shift < 0) & (count >= fewest), rare=True):
        table = f.stack(f"[{SUM_WORDS * len(sizes)} x i64]")
        for k, (place, sink) in enumerate((sums or {}).items()):
            for field, value in enumerate(
                (values.pointer(place), sizes[place], byte_size(place.dtype), int(sink.complete))
            ):
                set_word(table, SUM_WORDS * k + field, value)
        most_chunks = f.constant(1) if sums is None else rows >> 6 if is_innermost else rows
        arguments = [writer.frame, writer.record, count, f.constant(fewest), most_chunks, table, f.constant(len(sizes))]
        with f.when(f.call("croton_in_chunks", "int64", arguments).ne(0)):
            f.ret(null(f))
        f.jump(finished)
    private = writer.private
    for place, size in sizes.items():
        values.pointers[place] = writer.private.eq(null(f)).select(values.pointer(place), private)
        private = private.at(padded(size))
    share = ((rows - 1) >> (writer.shift < 0).select(0, writer.shift)) + 1
    share = padded(share) if is_innermost else share
    start = writer.chunk * share
    start = (start < rows).select(start, rows)
    yield start, (start + share < rows).select(start + share, rows)
    f.enter(finished)
