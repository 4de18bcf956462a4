"""Steps that call a library: matrix products, and the native forms of External Ops."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module
from typing import Any, NamedTuple

from croton.backends.cpu.frame import StepWriter
from croton.backends.cpu.ir import Value
from croton.backends.cpu.values import Scalars
from croton.backends.description import Site
from croton.schedule.program import Call, Gemm, Tensor

_LEAST_FLOPS_WITHOUT_GIL = 1 << 19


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
    with f.loop(0, stack) as layer:
        matrices = [part for start, step_, *strides in operands for part in (start.at(layer * step_, dtype), *strides)]
        beta = f.constant(step.accumulate, dtype)
        result = target.at(layer * m * n, dtype)
        f.call(f"croton_gemm_{dtype}", "void", [m, n, k, values[step.scale], *matrices, beta, result, n])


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
