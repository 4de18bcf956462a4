"""DebugMode: each call runs compiled code and the reference, and a difference is an error that says where it began."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

from croton.compile.arguments import Arguments
from croton.compile.build import Build
from croton.compile.checking.rounding import difference, outcome_of
from croton.compile.checking.stages import NATIVE, Disagreement, first_disagreement
from croton.compile.runners import NativeRunner
from croton.graph.errors import label
from croton.graph.evaluate import evaluate
from croton.graph.types import Array
from croton.graph.variables import Variable


class DebugModeError(Exception):
    """Compiled code and the reference disagree."""


class DebugRunner:
    _turn = threading.RLock()

    def __init__(self, build: Build, arguments: Arguments, device: str) -> None:
        self.build, self.arguments, self._device = build, arguments, device
        self._compiled = self._compile(build)
        self.call: Callable[..., Any] = self._call

    def _compile(self, build: Build) -> Any:
        if self._device == "cpu":
            return NativeRunner(build, self.arguments)
        return import_module("croton.compile.device").DeviceRunner(build, self.arguments, self._device)

    def _call(self, /, *given: Any, **named: Any) -> Any:
        signature, arguments = self.build.signature, self.arguments.bind(given, named)
        updated = {position: signature.storages[position - len(arguments)] for position in signature.updates}

        def run() -> list[Array]:
            outputs = self._compiled.call(*arguments)
            return [*([outputs] if signature.single else outputs), *(storage.get() for storage in updated.values())]

        with self._turn:
            inputs = [*arguments, *(storage.get().copy() for storage in signature.storages)]
            got = outcome_of(run)
            if found := first_disagreement(self.build, inputs, got):
                for position, storage in updated.items():
                    storage.set(inputs[position])
                raise DebugModeError(self._describe(found, inputs))
        if isinstance(got, Exception):
            raise got
        return got[0] if signature.single else got[: len(signature.outputs)]

    def _describe(self, found: Disagreement, inputs: Sequence[Array]) -> str:
        signature, (result, text) = self.build.signature, found.difference
        stage = "in the generated code" if found.stage == NATIVE else f"after the pass {found.stage!r}"
        advice = (
            "Unless an Op of your own gives a different result each time, this is a fault in Croton: please report it."
        )
        if result is None:
            return f"DebugMode: {stage}, the function {text}.\n{advice}"
        names = [f"output {k}" for k in range(len(signature.outputs))]
        names += [f"the update of {label(signature.inputs[position])}" for position in signature.updates]
        variable = self._first_wrong(inputs) or signature.results[result]
        lines = [f"DebugMode: {stage}, {names[result]} {text}.", f"The first wrong value is {label(variable)}, made at"]
        lines.append(str(variable.origin))
        if found.stage == NATIVE and (image := getattr(self._compiled, "image", None)):
            position = self.build.order.index(variable)
            for number, step in enumerate(image.steps):
                if step.kind != "reserve" and any(position in operation.origins for operation in step.operations):
                    operations = ", ".join(dict.fromkeys(operation.name for operation in step.operations))
                    lines.append(f"It is computed by step {number}, a {step.kind} step ({operations}).")
        return "\n".join([*lines, advice])

    def _first_wrong(self, inputs: Sequence[Array]) -> Variable | None:
        """Compile again with every variable as a result. A fault that needs them fused away shows in none."""
        signature = self.build.signature
        given = {x: inputs[position] for x, position in signature.positions.items()}
        if isinstance(outcome_of(partial(evaluate, signature.results, computed := dict(given))), Exception):
            return None
        variables = [x for x in self.build.order if x in computed and x.owner and x not in given]
        spread = Build(replace(signature, outputs=variables, updates={}, single=False), self.build.mode)
        got = outcome_of(partial(self._compile(spread).call, *inputs[: len(signature.arguments)]))
        found = difference(got, lambda: evaluate(variables, dict(given)), rewritten=True)
        return None if found is None or found.result is None else variables[found.result]
