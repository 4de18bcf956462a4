"""What the native routines share: memory, helper functions, and calls to Fortran."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from croton.backends.cpu.frame import FAILED_RECORD, null, set_word, word
from croton.backends.cpu.llvm.writer import Cell, Function, Register, byte_size
from croton.backends.cpu.routines.call import NativeArray, NativeCall

_STACK_BYTES = 4096
_LEAST_WORK_WITHOUT_GIL = 1 << 19
_MOST_BYTES = 2.0**60


def count(f: Function, sizes: Sequence[Register]) -> Register:
    return functools.reduce(operator.mul, sizes) if sizes else f.constant(1)


def copy(target: Register, source: Register, length: Register, dtype: str) -> None:
    target.function.call("memcpy", "ptr", [target, source, length * byte_size(dtype)])


def clear(target: Register, length: Register, dtype: str) -> None:
    f = target.function
    f.call("memset", "ptr", [target, f.constant(0, "int32"), length * byte_size(dtype)])


def fill(target: Register, length: Register, number: float, dtype: str) -> None:
    with target.function.loop(0, length) as k:
        target.at(k, dtype).store(target.function.constant(number, dtype))


def release_gil_for(call: NativeCall, *factors: Register) -> None:
    """Let other threads run if the work, a product of sizes, is long."""
    with call.function.when(count(call.function, factors) > _LEAST_WORK_WITHOUT_GIL):
        call.release_gil()


def call_helper(name: str, arguments: Sequence[Register], write_body: Callable[..., None]) -> None:
    """Call a function that the module holds once. `write_body` takes its parameters, and `name` must determine it."""
    caller = arguments[0].function
    if not caller.module.defines(name):
        helper = Function(caller.module, "void", [x.dtype for x in arguments])
        write_body(*helper.parameters)
        helper.ret()
        caller.module.define(name, helper)
    caller.call(name, "void", arguments)


class Scratch:
    """Working memory for the product of some sizes in elements, on the stack if it is small."""

    def __init__(self, call: NativeCall, dtype: str, sizes: Sequence[Register], outer: Scratch | None = None) -> None:
        f = call.function
        self._call, self._outer = call, outer
        self._stack = f.stack(f"[{_STACK_BYTES} x i8], align 64")
        # In floating point, where the product cannot wrap.
        estimate = count(f, [size.to("float64") for size in sizes]) * byte_size(dtype)
        place = Cell(self._stack)
        with f.when(estimate > _STACK_BYTES):
            wanted = (estimate < _MOST_BYTES).select(count(f, sizes) * byte_size(dtype), int(_MOST_BYTES))
            place.set(f.call("malloc", "ptr", [wanted]))
        self.pointer = place.get()
        with f.when(self.pointer.eq(null(f)), rare=True):
            self.fail(MemoryError, f"There is not enough memory for the working space of {call.name}.")

    def free(self) -> None:
        with self._call.function.when(self.pointer.ne(self._stack)):
            self._call.function.call("free", "void", [self.pointer])

    def fail(self, error: type[Exception], message: str) -> None:
        """Stop the program, giving back this memory and that of `outer`."""
        self.free()
        (self._outer or self._call).fail(error, message)


@contextmanager
def scratch(call: NativeCall, dtype: str, *sizes: Register, outer: Scratch | None = None) -> Iterator[Scratch]:
    memory = Scratch(call, dtype, sizes, outer)
    call.releases.append(memory.free)
    yield memory
    call.releases.pop()()


def matrix_at(array: NativeArray, index: Register, stack_ndim: int) -> Register:
    """Where one entry of a stack starts."""
    return array.pointer.at(index * count(index.function, array.shape[stack_ndim:]), array.dtype)


def check_fortran_sizes(call: NativeCall, *sizes: Register) -> None:
    with call.function.when(functools.reduce(operator.or_, sizes) >= 1 << 31, rare=True):
        call.fail(ValueError, "LAPACK cannot take a matrix with 2**31 rows or columns, or more.")


def in_parallel(
    call: NativeCall, name: str, chunks: Register, shared: Sequence[Register], write_task: Callable[..., None]
) -> None:
    """Run a task for each chunk on the pool. `write_task` takes the chunk's number, the frame, then `shared`."""
    f, frame = call.function, call.poller.frame
    shared = [frame, *shared]
    context = f.stack(f"[{len(shared)} x i64]")
    for index, value in enumerate(shared):
        set_word(context, index, value)
    if not f.module.defines(name):
        task = Function(f.module, "void", ["ptr", "int64"])
        given, chunk = task.parameters
        write_task(chunk, *[word(given, index, value.dtype) for index, value in enumerate(shared)])
        task.ret()
        f.module.define(name, task)
    f.call("croton_parallel_in", "void", [f.symbol(name), context, chunks, frame])
    with f.when(word(frame, FAILED_RECORD).ne(0), rare=True):
        call.poller.now()


def share_of(total: Register, chunk: Register, chunks: Register) -> tuple[Register, Register]:
    """Where one of several nearly equal chunks starts and stops."""
    return total * chunk / chunks, total * (chunk + 1) / chunks
