"""`function` and what it returns."""

from __future__ import annotations

import pickle
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from croton.compile.arguments import Arguments
from croton.compile.copying import copy_function
from croton.compile.signature import In, Signature, make_signature
from croton.config import FLAGS, MODES, config
from croton.graph.origins import Origin, current_origin
from croton.graph.variables import Variable

# The compiler itself is imported by the first function that is made, which halves the time of `import croton`.
if TYPE_CHECKING:
    from croton.backends.cpu.assemble import Image
    from croton.compile.build import Build

_PICKLE_VERSION = 1


class Function:
    """A compiled function. Call it with arrays or numbers, by position or by the inputs' names."""

    # As a slot, `__call__` is each function's own native entry point, with no Python frame in front of it.
    __slots__ = ("__call__", "__dict__", "__weakref__")
    if TYPE_CHECKING:
        __call__: Callable[..., Any]

    copy = copy_function
    trust_input = False  # accepted for Theano's sake: the checks cost too little to be worth skipping
    profile: Any = None

    def __init__(
        self, signature: Signature, mode: str, device: str, name: str | None, origin: Origin, image: Image | None = None
    ) -> None:
        """Internal: use `function`."""
        from croton.compile.build import Build, check_limits

        self.name, self._device, self._origin = name, device, origin
        self._build = build = Build(signature, mode)
        check_limits(build)
        arguments = Arguments(signature.arguments, f"The function {name!r}" if name else "The function")
        self._runner = _runner_for(build, arguments, device, image)
        call, keys = self._runner.call, signature.keys
        self.__call__ = call if keys is None else lambda *given, **named: dict(zip(keys, call(*given, **named)))

    def __repr__(self) -> str:
        inputs = ", ".join(str(x.variable) for x in self._build.signature.arguments)
        return f"<croton function {self.name or ''}({inputs})>"

    def __getstate__(self) -> dict[str, Any]:
        image = getattr(self._runner, "image", None)
        return {
            "version": _PICKLE_VERSION,
            "signature": self._build.signature,
            "mode": self._build.mode,
            "device": self._device,
            "name": self.name,
            "origin": tuple(self._origin),
            "code": image and (_code_stamp(), pickle.dumps(image)),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        from croton.compile.profiled import attach_profile

        if state["version"] > _PICKLE_VERSION:
            raise ValueError(
                f"This function was pickled in format {state['version']}, by a newer Croton than this one."
            )
        stamp, code = state["code"] or (None, b"")
        image = pickle.loads(code) if stamp == _code_stamp() else None
        Function.__init__(
            self, state["signature"], state["mode"], state["device"], state["name"], Origin(*state["origin"]), image
        )
        self.profile = attach_profile(self, None)


def _runner_for(build: Build, arguments: Arguments, device: str, image: Image | None) -> Any:
    from croton.compile.runners import NativeRunner, ReferenceRunner

    if "t" in sys.abiflags:  # native code and turns at shared variables both rely on the GIL
        raise RuntimeError("Croton does not run on free-threaded Python. Use a build of CPython that has the GIL.")
    if device != "cpu" and build.mode in ("REFERENCE", "NanGuardMode"):
        _announce_cpu(build.mode, device)
    if build.mode == "REFERENCE":
        return ReferenceRunner(build, arguments)
    if build.mode in ("NanGuardMode", "DebugMode"):
        from croton.compile.checking import checking_runner

        return checking_runner(build, arguments, device)
    if device == "cpu":
        return NativeRunner(build, arguments, image)
    from croton.compile.device import DeviceRunner

    return DeviceRunner(build, arguments, device)


def _announce_cpu(mode: str, device: str) -> None:
    """A device that is missing is an error in every mode."""
    from croton.backends.gpu import open_device

    message = (
        f"The mode {mode} runs on the CPU, with NumPy, and not on the device {open_device(device).name}. "
        'Pass device="cpu" to say that this is what you want.'
    )
    origin = current_origin()
    warnings.warn_explicit(message, UserWarning, origin.file, origin.line)


def _code_stamp() -> str:
    from croton.backends import store
    from croton.backends.cpu import jit

    return f"{store.build_fingerprint()} {jit.host_machine()}"


def function(
    inputs: Sequence[Variable | In],
    outputs: Any = None,
    mode: str | None = None,
    updates: Mapping[Any, Any] | Iterable[tuple[Any, Any]] | None = None,
    givens: Mapping[Any, Any] | Iterable[tuple[Any, Any]] | None = None,
    no_default_updates: bool | Iterable[Variable] = False,
    accept_inplace: bool = False,
    name: str | None = None,
    rebuild_strict: bool = True,
    allow_input_downcast: bool | None = None,
    profile: Any = None,
    on_unused_input: str | None = None,
    *,
    device: str | None = None,
) -> Function:
    """Compile `outputs` (a variable, a list or a dict) as a function of `inputs`.

    `updates` gives shared variables new values after each call, all at once. `givens` replaces variables first.
    `mode` is "FAST_RUN", "FAST_COMPILE" (few passes), or "REFERENCE" (NumPy, no passes).
    """
    from croton.compile.precision import report_float64
    from croton.compile.profiled import attach_profile

    start, mode = time.perf_counter(), config.mode if mode is None else str(mode)
    if mode not in MODES:
        raise ValueError(f"There is no mode {mode!r}. Choose one of {', '.join(MODES)}.")
    device = config.device if device is None else FLAGS["device"][1](device)
    unused = on_unused_input or config.on_unused_input
    signature = make_signature(inputs, outputs, updates, givens, no_default_updates, allow_input_downcast, unused)
    compiled = Function(signature, mode, device, name, current_origin())
    seconds = compiled._build.seconds
    seconds["graph"] = time.perf_counter() - start - sum(seconds.values())
    report_float64(compiled._build)
    compiled.profile = attach_profile(compiled, profile)
    return compiled
