"""The ways to run a compiled function: native code, or the reference evaluator."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np

from croton.backends.cpu.assemble import Image
from croton.backends.cpu.executable import Executable
from croton.backends.description import Failure
from croton.compile.arguments import Arguments
from croton.compile.build import Build
from croton.compile.failures import user_error
from croton.graph.errors import explain, label
from croton.graph.evaluate import evaluate
from croton.graph.storage import Storage, native_layout
from croton.graph.types import Array

_NOT_YET = object()


class NativeRunner:
    def __init__(self, build: Build, arguments: Arguments, image: Image | None = None) -> None:
        self.build, self.arguments, self.image = build, arguments, image or build.image()
        signature = build.signature
        self._updated = frozenset(signature.storages[k - len(signature.arguments)] for k in signature.updates)
        with build.phase("load"):
            python_ops = {
                step.origin: partial(_call_op, build.order[step.origin], self._updated)
                for step in self.image.python_steps.values()
            }
            exact = [k for k, x in enumerate(signature.arguments) if x.strict or x.allow_downcast is False]
            self.executable = Executable(self.image, signature.storages, python_ops, signature.single, exact)
            self.call = self.executable.entry_point(self._convert_and_call, self._report)
            self._call_if_ready = self.executable.entry_point(lambda *_: _NOT_YET, self._report)

    def _convert_and_call(self, /, *given: Any, **named: Any) -> Any:
        ordered = self.arguments.in_order(given, named) if named else None
        if ordered is not None and (result := self._call_if_ready(*ordered)) is not _NOT_YET:
            return result
        arrays = self.arguments.bind(given, named)
        while (result := self._call_if_ready(*arrays)) is _NOT_YET:
            self._ready_shared_values()
        return result

    def _ready_shared_values(self) -> None:
        """Bring values back from a device, mend what was changed through a borrowed array, and wait for a turn."""
        for variable, *_ in self.build.signature.shared:
            value = variable.storage.get()
            try:
                usable = native_layout(variable.type.filter(value, strict=True))
            except TypeError as error:
                raise TypeError(
                    f"The value of the shared variable {label(variable)} no longer fits it: {error}."
                ) from None
            if usable is not value or value.dtype.num != np.dtype(variable.dtype).num:
                variable.storage.set(usable.view(variable.dtype))
        if _in_python_op.updating & self._updated:
            raise RuntimeError("A Python Op cannot update a shared variable that the function calling it updates too.")
        time.sleep(1e-5)

    def _report(self, error: BaseException, inputs: Sequence[Array]) -> NoReturn:
        raise user_error(error, self.build, inputs) if isinstance(error, Failure) else error


class _InPythonOp(threading.local):
    updating: frozenset[Storage] = frozenset()


_in_python_op = _InPythonOp()


def _call_op(variable: Any, updating: frozenset[Storage], *arrays: Array) -> list[Array]:
    before, _in_python_op.updating = _in_python_op.updating, _in_python_op.updating | updating
    try:
        results = variable.op.compute(*arrays)
        return [
            output.type.filter(result, allow_downcast=True)
            for output, result in zip(variable.outputs, results, strict=True)
        ]
    except Exception as error:
        error.add_note(explain("", variable, [(x, array.shape) for x, array in zip(variable.inputs, arrays)]))
        raise
    finally:
        _in_python_op.updating = before


class ReferenceRunner:
    """NumPy, one Op at a time, on the graph exactly as it was written."""

    _turn = threading.RLock()

    def __init__(self, build: Build, arguments: Arguments) -> None:
        self.build, self.arguments = build, arguments
        self.call: Callable[..., Any] = self._call

    def _call(self, /, *given: Any, **named: Any) -> Any:
        signature = self.build.signature
        values = dict(zip(signature.inputs, self.arguments.bind(given, named)))
        with self._turn:
            results = [np.array(result, order="C") for result in evaluate(signature.results, values)]
            for position, new in zip(signature.updates, results[len(signature.outputs) :]):
                signature.storages[position - len(signature.arguments)].set(new)
        return results[0] if signature.single else results[: len(signature.outputs)]
