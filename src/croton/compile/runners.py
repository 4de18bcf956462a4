"""The ways to run a compiled function: native code, or the reference evaluator."""

from __future__ import annotations

from abc import ABC, abstractmethod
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
from croton.compile.signature import Signature
from croton.graph.errors import explain, label
from croton.graph.evaluate import evaluate
from croton.graph.storage import Storage, native_layout, read_together, write_together
from croton.graph.turns import in_turn, wait_until_free
from croton.graph.types import Array
from croton.graph.variables import Variable

_NOT_YET = object()


class NativeRunner:
    """Nothing that the entry point holds refers back to this, so dropping a function frees its memory at once."""

    def __init__(self, build: Build, arguments: Arguments, image: Image | None = None) -> None:
        self.build, self.arguments, self.image = build, arguments, image or build.image()
        signature, report = build.signature, partial(_report, build)
        with build.phase("load"):
            origins = [step.origin for step in self.image.python_steps.values()]
            python_ops = {origin: partial(_call_op, build.order[origin]) for origin in origins}
            exact = [k for k, x in enumerate(signature.arguments) if x.strict or x.allow_downcast is False]
            self.executable = Executable(self.image, signature.storages, python_ops, signature.single, exact)
            call_if_ready = self.executable.entry_point(lambda *_: _NOT_YET, report)
            self.call = self.executable.entry_point(
                partial(_convert_and_call, signature, arguments, call_if_ready), report
            )


def _convert_and_call(
    signature: Signature, arguments: Arguments, call_if_ready: Callable[..., Any], /, *given: Any, **named: Any
) -> Any:
    ordered = arguments.in_order(given, named) if named else None
    if ordered is not None and (result := call_if_ready(*ordered)) is not _NOT_YET:
        return result
    arrays = arguments.bind(given, named)
    while (result := call_if_ready(*arrays)) is _NOT_YET:
        wait_until_free([storage.turn for storage in updated_storages(signature)])
        # Bring values back from a device, and mend what was changed through a borrowed array.
        for variable, *_ in signature.shared:
            value = variable.storage.get()
            usable = checked_shared_value(variable, value)
            if usable is not value or value.dtype.num != np.dtype(variable.dtype).num:
                variable.storage.replace(value, usable.view(variable.dtype))
            del value, usable  # an array that is held cannot be updated in place
    return result


def updated_storages(signature: Signature) -> list[Storage]:
    return [signature.shared[position - len(signature.arguments)][0].storage for position in signature.updates]


def checked_shared_value(variable: Variable, value: Array) -> Array:
    """A borrowed array may have been reshaped or given another dtype."""
    try:
        return native_layout(variable.type.filter(value, strict=True))
    except TypeError as error:
        raise TypeError(f"The value of the shared variable {label(variable)} no longer fits it: {error}.") from None


def _report(build: Build, error: BaseException, inputs: Sequence[Array]) -> NoReturn:
    try:
        raise user_error(error, build, inputs) if isinstance(error, Failure) else error
    finally:
        del error  # its traceback holds this frame, and the circle would keep the function's memory


def _call_op(variable: Any, *arrays: Array) -> list[Array]:
    try:
        results = variable.op.compute(*arrays)
        return [
            output.type.filter(result, allow_downcast=True)
            for output, result in zip(variable.outputs, results, strict=True)
        ]
    except Exception as error:
        error.add_note(explain("", variable, [(x, array.shape) for x, array in zip(variable.inputs, arrays)]))
        raise


class PythonRunner(ABC):
    """A function whose calls are run by Python."""

    def __init__(self, build: Build, arguments: Arguments) -> None:
        self.build, self.arguments = build, arguments

    @abstractmethod
    def results(self, inputs: Sequence[Array]) -> Sequence[Array]:
        """The outputs and the new shared values, from the arguments and the old ones."""

    def call(self, /, *given: Any, **named: Any) -> Any:
        signature, arguments = self.build.signature, self.arguments.bind(given, named)
        updated, output_count = updated_storages(signature), len(signature.outputs)

        def run() -> list[Array]:
            inputs = [*arguments, *read_together(signature.storages)]
            results = [np.array(result, order="C") for result in self.results(inputs)]
            write_together(updated, results[output_count:])
            return results[:output_count]

        outputs = in_turn([storage.turn for storage in updated], run)
        return outputs[0] if signature.single else outputs


class ReferenceRunner(PythonRunner):
    """NumPy, one Op at a time, on the graph exactly as it was written."""

    def results(self, inputs: Sequence[Array]) -> Sequence[Array]:
        signature = self.build.signature
        return evaluate(signature.results, {x: inputs[position] for x, position in signature.positions.items()})
