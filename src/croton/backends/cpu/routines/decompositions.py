"""Eigenvalues, singular values and QR by LAPACK, asked as NumPy asks so that the vectors have the same signs."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from numpy.linalg import LinAlgError

from croton.backends.cpu.fortran import lapack
from croton.backends.cpu.ir import Cell, Value, larger, smaller
from croton.backends.cpu.library import NativeCall
from croton.backends.cpu.routines.support import (
    Scratch,
    check_fortran_sizes,
    count,
    fill,
    matrix_at,
    release_gil_for,
    scratch,
)


def _set_each(target: Value, rows: Value, columns: Value, dtype: str, element: Callable[[Value, Value], Value]) -> None:
    with rows.function.loop(0, rows) as i, rows.function.loop(0, columns) as j:
        target.at(i * columns + j, dtype).store(element(i, j))


def _from_fortran(target: Value, source: Value, rows: Value, columns: Value, dtype: str) -> None:
    _set_each(target, rows, columns, dtype, lambda i, j: source.at(j * rows + i, dtype).load(dtype))


@contextmanager
def _each_finite(
    call: NativeCall, spare: Value, is_read: Callable[[Value, Value], Value] | None = None
) -> Iterator[tuple[Scratch, list[Value]]]:
    """Loop over the stack, with a matrix in Fortran's order (then `spare` elements) and each result's entry.

    LAPACK may never return from an infinity or a NaN, so it is not given one. Nor is it given an empty matrix.
    """
    f, (a,) = call.function, call.arguments
    (*stack, m, n), dtype = a.shape, a.dtype
    check_fortran_sizes(call, m, n)
    release_gil_for(call, *a.shape, n + 100)
    total = sum((count(f, x.shape) for x in call.results), f.constant(0))
    with f.when(total > 0), scratch(call, dtype, m * n + spare) as memory, f.loop(0, count(f, stack)) as index:
        source, results = matrix_at(a, index, len(stack)), [matrix_at(x, index, len(stack)) for x in call.results]
        zero = Cell(f.constant(0, dtype))

        def element(j: Value, i: Value) -> Value:
            value = source.at(i * n + j, dtype).load(dtype)
            value = value if is_read is None else is_read(i, j).select(value, 0)
            zero.set(zero.get() + value * 0)
            return value

        _set_each(memory.pointer, n, m, dtype, element)
        with f.when(zero.get().ne(0), rare=True):
            for result, array in zip(results, call.results):
                fill(result, count(f, array.shape[len(stack) :]), math.nan, dtype)
        with f.when((m * n).eq(0), rare=True):  # any result that is not empty is a whole basis
            for result, array in zip(results, call.results):
                if len(array.shape) == len(a.shape):
                    _set_each(result, array.shape[-2], array.shape[-1], dtype, lambda i, j: i.eq(j).to(dtype))
        with f.when(zero.get().eq(0) & (m * n > 0)):
            yield memory, results


def _with_workspace(
    call: NativeCall, memory: Scratch, name: str, before: Sequence[Value | str | int], after: Sequence[Value] = ()
) -> None:
    """Ask a routine how much space it wants, then run it. `work` and `lwork` go between the two lists of arguments."""
    f, dtype = call.function, call.arguments[0].dtype
    answer = f.stack("double")
    lapack(f, name, dtype, *before, answer, -1, *after)
    wanted = answer.load(dtype).to("float64") * 1.001  # a float32 may have been rounded down
    with f.when(~((wanted > 0) & (wanted < 2**31 - 1)), rare=True):
        memory.fail(MemoryError, f"The matrix is too large for LAPACK's {call.op}.")
    with scratch(call, dtype, wanted.to("int64"), outer=memory) as work:
        info = lapack(f, name, dtype, *before, work.pointer, wanted.to("int64"), *after)
    with f.when(info.ne(0), rare=True):
        memory.fail(LinAlgError, f"The iteration of {call.op} did not converge.")


def eigh(call: NativeCall) -> None:
    n, dtype, lower = call.arguments[0].shape[-1], call.arguments[0].dtype, call.op.lower
    integers = n * 5 + 3
    with _each_finite(call, integers, lambda i, j: i >= j if lower else i <= j) as (memory, (values, vectors)):
        a = memory.pointer
        before = "V", "L" if lower else "U", n, a, n, values
        _with_workspace(call, memory, "syevd", before, [a.at(n * n, dtype), integers])
        _from_fortran(vectors, a, n, n, dtype)


def eig(call: NativeCall) -> None:
    n, dtype = call.arguments[0].shape[-1], call.arguments[0].dtype
    with _each_finite(call, n * n + n) as (memory, (values, vectors)):
        a, found, imaginary = (memory.pointer.at(n * n * k, dtype) for k in range(3))
        _with_workspace(call, memory, "geev", ["N", "V", n, a, n, values, imaginary, found, 1, found, n])

        def real_part(i: Value, j: Value) -> Value:
            is_second_of_pair = imaginary.at(j, dtype).load(dtype) < 0
            return found.at((j - is_second_of_pair.to("int64")) * n + i, dtype).load(dtype)

        _set_each(vectors, n, n, dtype, real_part)


def svd(call: NativeCall) -> None:
    op, (m, n), dtype = call.op, call.arguments[0].shape[-2:], call.arguments[0].dtype
    k, zero = smaller(m, n), call.function.constant(0)
    job, columns, rows = ("N", zero, zero) if not op.compute_uv else ("A", m, n) if op.full_matrices else ("S", k, k)
    with _each_finite(call, m * columns + rows * n + k * 8) as (memory, results):
        u = memory.pointer.at(m * n, dtype)
        vt = u.at(m * columns, dtype)
        before = job, m, n, memory.pointer, m, results[op.compute_uv], u, m, vt, larger(rows, 1)
        _with_workspace(call, memory, "gesdd", before, [vt.at(rows * n, dtype)])
        if op.compute_uv:
            _from_fortran(results[0], u, m, columns, dtype)
            _from_fortran(results[2], vt, rows, n, dtype)


def qr(call: NativeCall) -> None:
    (m, n), dtype = call.arguments[0].shape[-2:], call.arguments[0].dtype
    k, width = smaller(m, n), call.results[0].shape[-1]
    with _each_finite(call, m * larger(width - n, 0) + k) as (memory, (q, r)):
        a = memory.pointer
        scales = a.at(m * larger(width, n), dtype)
        _with_workspace(call, memory, "geqrf", [m, n, a, m, scales])
        _set_each(r, width, n, dtype, lambda i, j: (i <= j).select(a.at(j * m + i, dtype).load(dtype), 0))
        _with_workspace(call, memory, "orgqr", [m, width, k, a, m, scales])
        _from_fortran(q, a, m, width, dtype)
