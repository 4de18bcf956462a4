"""Steps that call a library: matrix products, and the native forms of External Ops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any, NamedTuple

from croton.backends.cpu.frame import StepWriter, null
from croton.backends.cpu.ir import Cell, Value, larger, smaller
from croton.backends.cpu.polling import Poller
from croton.backends.cpu.values import Scalars
from croton.backends.description import Site
from croton.schedule.program import Call, Gemm, Tensor

_LEAST_FLOPS_WITHOUT_GIL = 1 << 19
# BLAS cannot be interrupted, so a product goes to it in slabs of rows. Thinner ones would copy B too often.
_SLAB_WORK, _LEAST_SLAB_ROWS = 1 << 33, 2048


def write_gemm(writer: StepWriter, step: Gemm) -> None:
    f, values, dtype = writer.function, Scalars(writer), step.target.dtype
    values.compute(step.expressions())
    stack, m, n, k = map(values.poly, step.shape)
    with f.when(stack * m * n * k > _LEAST_FLOPS_WITHOUT_GIL):
        f.call("croton_release_gil", "void", [writer.frame])
    target = values.pointer(step.target)
    operands = [
        (values.pointer(x.buffer).at(values.poly(x.offset), dtype), *map(values.poly, x.strides))
        for x in (step.a, step.b)
    ]
    poller, beta, row_work = Poller(writer.frame, lambda: f.ret(null(f))), f.constant(step.accumulate, dtype), n * k
    slab = Cell(m)
    with f.when(m.to("float64") * row_work.to("float64") > 2.0 * _SLAB_WORK, rare=True):
        slabs = larger(m / larger(_SLAB_WORK / row_work, _LEAST_SLAB_ROWS), 1)
        slab.set((m - 1) / slabs + 1)
    with f.when((m > 0) & (n > 0)), f.loop(0, stack) as layer:
        (a, *a_strides), b = ([start.at(layer * step_, dtype), *strides] for start, step_, *strides in operands)
        done = Cell(f.constant(0))
        with f.forever() as finished:
            row = done.get()
            rows, result = smaller(slab.get(), m - row), target.at((layer * m + row) * n, dtype)
            matrices = [a.at(row * a_strides[0], dtype), *a_strides, *b]
            f.call(f"croton_gemm_{dtype}", "void", [rows, n, k, values[step.scale], *matrices, beta, result, n])
            poller.after(rows * row_work)
            done.set(row + rows)
            with f.when(done.get() >= m):
                f.jump(finished)


class NativeArray(NamedTuple):
    """An array in C order. A scalar is one element in memory."""

    pointer: Value
    shape: Sequence[Value]
    dtype: str


class NativeCall:
    """What the native form of an External Op is given. Its results have been reserved, and alias nothing."""

    def __init__(self, writer: StepWriter, step: Call) -> None:
        self.op: Any = step.op
        self.function, self._writer = writer.function, writer
        self.arguments, self.results = ([self._array(x) for x in part] for part in (step.arguments, step.results))
        self._origins = step.operations[0].origins
        self.releases: list[Callable[[], None]] = []  # each writes the freeing of memory that is held just now
        self.poller = Poller(writer.frame, self._leave)

    def _leave(self) -> None:
        for release in self.releases:
            release()
        self.function.ret(null(self.function))

    def _array(self, tensor: Tensor) -> NativeArray:
        return NativeArray(
            self._writer.pointer(tensor.place), list(map(self._writer.read, tensor.shape)), tensor.type.dtype
        )

    def fail(self, error: type[Exception], message: str, details: Sequence[Value] = ()) -> None:
        """Stop the program here. Up to two integers fill the `{}` of the message."""
        self._writer.fail(Site(error, message, self._origins), details)

    def release_gil(self) -> None:
        self.function.call("croton_release_gil", "void", [self._writer.frame])


def write_external(writer: StepWriter, step: Call) -> None:
    """The routine "family.name" is the function `name` of the module `routines.family`."""
    family, name = step.op.routine.split(".")
    getattr(import_module(f"croton.backends.cpu.routines.{family}"), name)(NativeCall(writer, step))
