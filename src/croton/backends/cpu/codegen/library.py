"""Instructions that call a library: matrix products, and the native forms of External Ops."""

from __future__ import annotations

from importlib import import_module

from croton.backends.cpu.codegen.values import Scalars
from croton.backends.cpu.frame import RecordWriter, null
from croton.backends.cpu.llvm.writer import Cell, Register, larger, smaller
from croton.backends.cpu.routines.call import NativeCall
from croton.backends.cpu.routines.polling import Poller
from croton.ir.program import Call, Gemm

_LEAST_FLOPS_WITHOUT_GIL = 1 << 19
# BLAS cannot be interrupted, so a product goes to it in slabs of rows. Thinner ones would copy B too often.
_SLAB_WORK, _LEAST_SLAB_ROWS = 1 << 33, 2048


def _operands(values: Scalars, gemm: Gemm) -> list[list[Register]]:
    """Where each starts, and its strides."""
    return [
        [values.pointer(x.buffer).at(values.poly(x.offset), x.buffer.dtype), *map(values.poly, x.strides)]
        for x in (gemm.a, gemm.b)
    ]


def write_small_gemm(values: Scalars, gemm: Gemm) -> None:
    f, dtype = values.function, gemm.target.dtype
    values.compute(gemm.body)
    (stack, m, n, k), operands = map(values.poly, gemm.shape), _operands(values, gemm)
    with f.loop(0, stack) as layer:
        matrices = [x for start, step, *strides in operands for x in (start.at(layer * step, dtype), *strides)]
        result = values.pointer(gemm.target).at(layer * m * n, dtype)
        arguments = [m, n, k, values[gemm.scale], *matrices, f.constant(gemm.accumulate, dtype), result, n]
        f.call(f"croton_gemm_{dtype}", "void", arguments)


def write_gemm(writer: RecordWriter, gemm: Gemm) -> None:
    f, values, dtype = writer.function, Scalars(writer), gemm.target.dtype
    values.compute(gemm.body)
    stack, m, n, k = map(values.poly, gemm.shape)
    with f.when(stack * m * n * k > _LEAST_FLOPS_WITHOUT_GIL):
        f.call("croton_release_gil", "void", [writer.frame])
    target, operands = values.pointer(gemm.target).at(values.poly(gemm.start), dtype), _operands(values, gemm)
    poller, beta, row_work = Poller(writer.frame, lambda: f.ret(null(f))), f.constant(gemm.accumulate, dtype), n * k
    slab = Cell(m)
    with f.when(m.to("float64") * row_work.to("float64") > 2.0 * _SLAB_WORK, rare=True):
        slabs = larger(m / larger(_SLAB_WORK / row_work, _LEAST_SLAB_ROWS), 1)
        slab.set((m - 1) / slabs + 1)
    with f.when((m > 0) & (n > 0)), f.loop(0, stack) as layer:
        (a, *a_strides), b = ([start.at(layer * stride, dtype), *strides] for start, stride, *strides in operands)
        done = Cell(f.constant(0))
        with f.forever() as finished:
            row = done.get()
            rows, result = smaller(slab.get(), m - row), target.at((layer * m + row) * n, dtype)
            matrices = [a.at(row * a_strides[0], dtype), *a_strides, *b]
            f.call(f"croton_gemm_{dtype}", "void", [rows, n, k, values[gemm.scale], *matrices, beta, result, n])
            poller.after(rows * row_work)
            done.set(row + rows)
            with f.when(done.get() >= m):
                f.jump(finished)


def write_routine(writer: RecordWriter, call: Call) -> None:
    """The routine "family.name" is the function `name` of the module `routines.family`."""
    family, name = str(call.callee.routine).split(".")
    getattr(import_module(f"croton.backends.cpu.routines.{family}"), name)(NativeCall(writer, call))


def has_routine(routine: str) -> bool:
    return not routine.startswith("data.")
