"""A compiled function as a C pointer that needs no GIL, for SciPy and for samplers."""

from __future__ import annotations

import ctypes
from typing import TYPE_CHECKING

from croton.backends.cpu.adapters import scipy_filter, scipy_integrand
from croton.backends.cpu.executable import CpuExecutable
from croton.backends.cpu.pointer import CFunction, CSignature
from croton.compile.function import Function, runner_of
from croton.graph.errors import label
from croton.graph.storage import native_layout

if TYPE_CHECKING:
    from scipy import LowLevelCallable


def c_function(compiled: Function, c_signature: CSignature) -> CFunction:
    """A C function around a compiled one. It keeps the values that shared variables have now."""
    signature, executable = runner_of(compiled).build.signature, runner_of(compiled).executable
    if not isinstance(executable, CpuExecutable):
        raise ValueError("Only a function compiled for the CPU, in FAST_RUN or FAST_COMPILE, has a C pointer.")
    if signature.updates:
        raise ValueError("A function that updates shared variables cannot be called through a C pointer.")
    for variable in (*(x.variable for x in signature.arguments), *signature.results):
        if variable.dtype != "float64":
            raise TypeError(f"A C pointer takes and gives float64, but {label(variable)} is {variable.dtype}.")
    shared = [native_layout(x.type.filter(x.storage.get(), strict=True)).copy() for x, *_ in signature.shared]
    return CFunction(executable.for_fixed_data(), shared, c_signature)


def for_scipy(compiled: Function) -> LowLevelCallable:
    from scipy import LowLevelCallable

    signature = runner_of(compiled).build.signature
    patterns = [x.variable.broadcastable for x in signature.arguments]
    if [x.ndim for x in signature.results[: len(signature.outputs)]] != [0]:
        raise TypeError("A LowLevelCallable needs a function with exactly one result, a scalar.")
    if patterns == [(False,)]:
        native = c_function(compiled, scipy_filter())
        text = "int (double *, intptr_t, double *, void *)"
    elif patterns and not any(patterns):
        native = c_function(compiled, scipy_integrand(len(patterns)))
        text = "double (int, double *)"
    else:
        raise TypeError("A LowLevelCallable needs a function of scalars, or of one vector.")
    pointer = ctypes.CFUNCTYPE(None)(native.address)
    vars(pointer)["owner"] = native
    return LowLevelCallable(pointer, signature=text)
