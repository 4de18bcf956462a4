"""A function's calls on a device: its arguments, its turn at shared variables, and its errors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from croton.backends.description import Failure
from croton.backends.gpu import DeviceError, open_device
from croton.backends.gpu.counting import Timings
from croton.backends.gpu.device import DeviceArray
from croton.backends.gpu.executable import DeviceExecutable, Value
from croton.backends.gpu.printer import NeedsFloat64
from croton.compile.arguments import Arguments
from croton.compile.build import Build, dumped
from croton.compile.device.lowering import device_passes
from croton.compile.failures import user_error
from croton.compile.runners import checked_shared_value, updated_storages
from croton.config import config
from croton.graph.errors import explain, label
from croton.graph.nodes import Interner
from croton.graph.origins import current_origin
from croton.graph.turns import in_turn
from croton.graph.types import Array
from croton.schedule.program import Call, Program

if TYPE_CHECKING:
    from croton.profiling.record import Profile


class DeviceRunner:
    def __init__(self, build: Build, arguments: Arguments, device: str) -> None:
        self.build, self.arguments, self._timings = build, arguments, Timings()
        signature = build.signature
        self._turns = [storage.turn for storage in updated_storages(signature)]
        with build.phase("open device"):
            self.device = open_device(device)
        program, labels = self._program(), [f"'{x.name}'" if x.name else f"({x.type})" for x in signature.inputs]
        with self.device.current():
            with build.phase("emit"):
                try:
                    on_host = partial(_call_op, build)
                    self.executable = DeviceExecutable(program, self.device, signature.storages, labels, on_host)
                except NeedsFloat64 as error:
                    wide = [x for x in map(build.order.__getitem__, sorted(error.origins)) if x.dtype == "float64"]
                    raise DeviceError(explain(str(error), wide[0], []) if wide else str(error)) from None
            if config.dump:
                dumped("kernels", self.executable.source.text())
            with build.phase("device compiler"):
                self.executable.source.build()

    def _program(self) -> Program:
        with Interner():
            with self.build.phase("optimise"):
                graph = self.build.nodes()[0]
                for run in device_passes(self.build.mode):
                    graph = dumped(run.__name__, run(graph))
            return self.build.scheduled(graph)

    def call(self, /, *given: Any, **named: Any) -> Any:
        with self.device.current():
            values = self._bind(given, named)
            try:
                results = in_turn(self._turns, partial(self.executable.call, values, self._checked_shared))
            except Failure as failure:
                shared = [x.copies[1] if x.copies[0] is None else x.copies[0] for x in self.build.signature.storages]
                error = user_error(failure, self.build, [_outline(x) for x in (*values, *shared)])
            else:
                return results[0] if self.build.signature.single else results
        # Raised out here, it holds on to none of the call's device memory.
        raise error

    def _bind(self, given: Sequence[Any], named: Mapping[str, Any]) -> list[Value]:
        """The runtime's own arrays stay where they are. Stand-ins go through the checks for them."""
        inputs = self.build.signature.arguments
        positions = {x.name: k for k, x in enumerate(inputs)}
        adopted: dict[int, DeviceArray] = {}

        def passed(k: int | None, value: Any) -> Any:
            if k is None or k >= len(inputs) or isinstance(value, np.ndarray | np.generic):
                return value
            x = inputs[k].variable
            try:
                if (array := self.device.adopt(value)) is None:
                    return value
                x.type.filter(np.broadcast_to(np.zeros((), array.dtype), array.shape), strict=True)
            except TypeError as error:
                problem = f"The function cannot take argument {k} for {label(x)}, a {x.type}: {error}"
                raise TypeError(f"{problem}. It was called at\n{current_origin()}") from None
            adopted[k] = array
            return np.zeros([1] * x.ndim, x.dtype)

        stand_ins = [passed(k, value) for k, value in enumerate(given)]
        arrays = self.arguments.bind(stand_ins, {name: passed(positions.get(name), x) for name, x in named.items()})
        return [adopted.get(k, array) for k, array in enumerate(arrays)]

    def _checked_shared(self, position: int, value: Array) -> Array:
        return checked_shared_value(self.build.signature.inputs[position], value)

    def set_counting(self, on: bool) -> None:
        self.executable.timings = self._timings if on else None

    def reset_counts(self) -> None:
        self._timings = Timings()
        self.set_counting(self.executable.timings is not None)

    def fill_profile(self, profile: Profile) -> None:
        from croton.compile.device.profile import fill_profile

        fill_profile(profile, self.executable, self._timings, self.build.order)


def _call_op(build: Build, step: Call, arrays: Sequence[Array]) -> list[Array]:
    try:
        with np.errstate(all="ignore" if type(step.op).__module__.startswith("croton.") else None):
            results = step.op.compute(*arrays)
        return [x.type.filter(result, allow_downcast=True) for x, result in zip(step.results, results, strict=True)]
    except Exception as error:
        for variable in [build.order[k] for k in step.operations[0].origins[:1]]:
            error.add_note(explain("", variable, zip(variable.inputs, [x.shape for x in arrays])))
        raise


def _outline(value: Value) -> Array:
    """An array that gives an error message the right shape."""
    return np.broadcast_to(np.zeros((), value.dtype), value.shape) if isinstance(value, DeviceArray) else value
