"""A compiled function as a C pointer that needs no GIL, for SciPy and for samplers."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Sequence
from typing import Any

from croton.backends.cpu.pointer import CFunction
from croton.compile.function import Function
from croton.graph.errors import label
from croton.graph.storage import native_layout


def c_function(
    compiled: Function, result: str, parameters: Sequence[str], write: Callable[[CFunction], None]
) -> CFunction:
    """A C function around a compiled one. It keeps the values that shared variables have now."""
    signature, executable = compiled._build.signature, getattr(compiled._runner, "executable", None)
    if compiled._device != "cpu" or compiled._build.mode not in ("FAST_RUN", "FAST_COMPILE") or executable is None:
        raise ValueError("Only a function compiled for the CPU, in FAST_RUN or FAST_COMPILE, has a C pointer.")
    if signature.updates:
        raise ValueError("A function that updates shared variables cannot be called through a C pointer.")
    for variable in (*(x.variable for x in signature.arguments), *signature.results):
        if variable.dtype != "float64":
            raise TypeError(f"A C pointer takes and gives float64, but {label(variable)} is {variable.dtype}.")
    shared = [native_layout(x.type.filter(x.storage.get(), strict=True)).copy() for x, *_ in signature.shared]
    return CFunction(executable, shared, result, parameters, write)


def for_scipy(compiled: Function) -> Any:
    from scipy import LowLevelCallable

    signature = compiled._build.signature
    patterns = [x.variable.broadcastable for x in signature.arguments]
    if [x.ndim for x in signature.results[: len(signature.outputs)]] != [0]:
        raise TypeError("A LowLevelCallable needs a function with exactly one result, a scalar.")
    if patterns == [(False,)]:
        native = c_function(compiled, "int32", ["ptr", "int64", "ptr", "ptr"], _write_filter)
        text = "int (double *, intptr_t, double *, void *)"
    elif patterns and not any(patterns):
        native = c_function(compiled, "float64", ["int32", "ptr"], lambda c: _write_integrand(c, len(patterns)))
        text = "double (int, double *)"
    else:
        raise TypeError("A LowLevelCallable needs a function of scalars, or of one vector.")
    pointer: Any = ctypes.CFUNCTYPE(None)(native.address)
    pointer.owner = native
    return LowLevelCallable(pointer, signature=text)


def _write_integrand(c: CFunction, arity: int) -> None:
    f = c.function
    (count, values), result, nan = f.parameters, f.stack("double"), f.constant(math.nan, "float64")
    with f.when(count.ne(arity)):
        f.ret(nan)
    c.run(values, [()] * arity, [(result, 1)], lambda: f.ret(nan))
    f.ret(result.load("float64"))


def _write_filter(c: CFunction) -> None:
    f = c.function
    (values, length, result, _), carry_on = f.parameters, f.constant(1, "int32")
    result.store(f.constant(math.nan, "float64"))
    c.run(values, [(length,)], [(result, 1)], lambda: f.ret(carry_on))
    f.ret(carry_on)
