"""`function` and what it returns."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypedDict, TypeVar, Unpack, overload

from croton.cloning import clone
from croton.compile.arguments import Arguments
from croton.compile.signature import In, Out, Outputs, Replacements, Signature, make_signature
from croton.config import FLAGS, MODES, config
from croton.graph.errors import label
from croton.graph.origins import Origin, current_origin
from croton.graph.types import Array
from croton.graph.variables import AVariable, SharedVariable, Variable
from croton.stored import stored_object

# The compiler itself is imported by the first function that is made, which halves the time of `import croton`.
if TYPE_CHECKING:
    import typing_extensions

    from croton.compile.build import Build, StoredCode
    from croton.compile.runner import Runner

    Result = typing_extensions.TypeVar("Result", covariant=True, default=Any)
else:
    Result = TypeVar("Result", covariant=True)

_Given = TypeVar("_Given", bound=Variable)


class Hooks:
    """What the layers above this one add to functions. `import croton` sets them."""

    modes: ClassVar[Mapping[str, Callable[[Build, Arguments], Runner]]]
    attach_profile: ClassVar[Callable[[Function, object], object]]


@stored_object("function", "signature mode device name origin code")
class Function(Generic[Result]):
    """A compiled function. Call it with arrays or numbers, by position or by the inputs' names."""

    # As a slot, `__call__` is each function's own native entry point, with no Python frame in front of it.
    __slots__ = ("__call__", "__dict__", "__weakref__")
    if TYPE_CHECKING:

        def __call__(self, /, *arguments: object, **named: object) -> Result: ...

    trust_input = False  # accepted for Theano's sake: the checks cost too little to be worth skipping
    profile: Any = None  # a ProfileStats, if the function is profiled

    def __init__(
        self,
        signature: Signature,
        mode: str,
        device: str,
        name: str | None,
        origin: Origin,
        code: StoredCode | None = None,
    ) -> None:
        """Internal: use `function`."""
        from croton.compile.build import Build
        from croton.compile.checks import check_limits
        from croton.compile.runner import CompiledRunner, ReferenceRunner

        if "t" in sys.abiflags:  # native code and turns at shared variables both rely on the GIL
            raise RuntimeError("Croton does not run on free-threaded Python. Use a build of CPython that has the GIL.")
        self.name, build = name, Build(signature, mode, device, origin)
        check_limits(build)
        arguments = Arguments(signature.arguments, f"The function {name!r}" if name else "The function")
        in_python = ReferenceRunner if mode == "REFERENCE" else Hooks.modes.get(mode)
        self._runner = in_python(build, arguments) if in_python else CompiledRunner(build, arguments, code)
        route_calls(self, self._runner.call if signature.keys is None else _as_dict(self._runner.call, signature.keys))

    def __repr__(self) -> str:
        inputs = ", ".join(str(x.variable) for x in self._runner.build.signature.arguments)
        return f"<croton function {self.name or ''}({inputs})>"

    def copy(
        self,
        share_memory: bool = False,
        swap: Mapping[SharedVariable, SharedVariable] | None = None,
        delete_updates: bool = False,
        name: str | None = None,
        profile: object = None,
    ) -> Function:
        """This function again, with the shared variables of `swap` exchanged, and if asked without its updates.

        The other shared variables are common to both. Each call has its own workspace, so `share_memory` has no effect.
        """
        signature = self._runner.build.signature
        holders = {variables[0].storage: variables for variables in signature.shared}
        swapped: dict[Variable, Variable] = {}
        for old, new in (swap or {}).items():
            if not isinstance(old, SharedVariable) or old.storage not in holders:
                raise ValueError(f"Cannot swap {old!r}: it is not a shared variable of this function.")
            if not isinstance(new, SharedVariable) or new.type != old.type:
                raise TypeError(f"Cannot swap {label(old)} for {new!r}, which is not a shared {old.type}.")
            swapped |= dict.fromkeys(holders[old.storage], new)
        kept = {x.variable: x.variable for x in signature.arguments}
        results, count = clone(signature.results, {**kept, **swapped}), len(signature.outputs)
        updated = [] if delete_updates else [signature.inputs[position] for position in signature.updates]
        outputs = results[0] if signature.single else results[:count]
        return function(
            [replace(x) for x in signature.arguments],
            outputs if signature.keys is None else dict(zip(signature.keys, outputs)),
            self._runner.build.mode,
            [(swapped.get(x, x), new) for x, new in zip(updated, results[count:])],
            no_default_updates=True,
            name=name or (self.name and f"{self.name} copy"),
            profile=profile,
            on_unused_input="ignore",
            device=self._runner.build.device,
        )

    def __getstate__(self) -> dict[str, object]:
        build, code = self._runner.build, self._runner.stored_code()
        return {
            "signature": build.signature,
            "mode": build.mode,
            "device": build.device,
            "name": self.name,
            "origin": tuple(build.origin),
            "code": code and tuple(code),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        from croton.compile.build import StoredCode

        code, origin = state["code"] and StoredCode(*state["code"]), Origin(*state["origin"])
        Function.__init__(self, state["signature"], state["mode"], state["device"], state["name"], origin, code)
        self.profile = Hooks.attach_profile(self, None)


def _as_dict(call: Callable[..., Any], keys: Sequence[object]) -> Callable[..., object]:
    return lambda *given, **named: dict(zip(keys, call(*given, **named)))


def runner_of(compiled: Function) -> Runner:
    """Internal: the way in to a function's build, arguments and executable."""
    return compiled._runner


def route_calls(compiled: Function, call: Callable[..., object]) -> None:
    """Internal: make this what calling the function does."""
    object.__setattr__(compiled, "__call__", call)


class _Options(TypedDict, total=False):
    no_default_updates: bool | Iterable[Variable]
    accept_inplace: bool
    name: str | None
    rebuild_strict: bool
    allow_input_downcast: bool | None
    profile: object
    on_unused_input: str | None
    device: str | None


@overload
def function(
    inputs: Sequence[Variable | In], outputs: Variable | Out, mode: str | None = None,
    updates: Replacements[AVariable] | None = None, givens: Replacements[_Given] | None = None,
    **options: Unpack[_Options],
) -> Function[Array]: ...  # fmt: skip
@overload
def function(
    inputs: Sequence[Variable | In], outputs: Mapping[str, Variable | Out], mode: str | None = None,
    updates: Replacements[AVariable] | None = None, givens: Replacements[_Given] | None = None,
    **options: Unpack[_Options],
) -> Function[dict[str, Array]]: ...  # fmt: skip
@overload
def function(
    inputs: Sequence[Variable | In], outputs: Sequence[Variable | Out] | None = None, mode: str | None = None,
    updates: Replacements[AVariable] | None = None, givens: Replacements[_Given] | None = None,
    **options: Unpack[_Options],
) -> Function[list[Array]]: ...  # fmt: skip
@overload
def function(
    inputs: Sequence[Variable | In],
    outputs: Outputs = None,
    mode: str | None = None,
    updates: Replacements[AVariable] | None = None,
    givens: Replacements[_Given] | None = None,
    no_default_updates: bool | Iterable[Variable] = False,
    accept_inplace: bool = False,
    name: str | None = None,
    rebuild_strict: bool = True,
    allow_input_downcast: bool | None = None,
    profile: object = None,
    on_unused_input: str | None = None,
    *,
    device: str | None = None,
) -> Function: ...
def function(
    inputs: Sequence[Variable | In],
    outputs: Outputs = None,
    mode: str | None = None,
    updates: Replacements[AVariable] | None = None,
    givens: Replacements[_Given] | None = None,
    no_default_updates: bool | Iterable[Variable] = False,
    accept_inplace: bool = False,
    name: str | None = None,
    rebuild_strict: bool = True,
    allow_input_downcast: bool | None = None,
    profile: object = None,
    on_unused_input: str | None = None,
    *,
    device: str | None = None,
) -> Function:
    """Compile `outputs` (a variable, a list or a dict) as a function of `inputs`.

    `updates` gives shared variables new values after each call, all at once. `givens` replaces variables first.
    `mode` is "FAST_RUN", "FAST_COMPILE" (few passes), or "REFERENCE" (NumPy, no passes).
    """
    from croton.compile.checks import report_float64

    start, mode = time.perf_counter(), config.mode if mode is None else str(mode)
    if mode not in MODES:
        raise ValueError(f"There is no mode {mode!r}. Choose one of {', '.join(MODES)}.")
    device = config.device if device is None else FLAGS["device"][1](device)
    unused = on_unused_input or config.on_unused_input
    signature = make_signature(inputs, outputs, updates, givens, no_default_updates, allow_input_downcast, unused)
    compiled: Function = Function(signature, mode, device, name, current_origin())
    build = runner_of(compiled).build
    build.seconds["graph"] = time.perf_counter() - start - sum(build.seconds.values())
    report_float64(build)
    compiled.profile = Hooks.attach_profile(compiled, profile)
    return compiled
