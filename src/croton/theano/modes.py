"""Theano's Mode objects, and the arguments of `function` that only it had."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, Self

from croton import compile
from croton.config import MODES, config
from croton.graph.variables import Variable
from croton.theano import flags

__all__ = ["FAST_COMPILE", "FAST_RUN", "DebugMode", "Mode", "get_default_mode", "get_mode"]


class Mode:
    """One of Croton's modes, chosen by Theano's optimizer. The linker no longer matters."""

    def __init__(self, linker: object = None, optimizer: str | None = "default") -> None:
        optimizer = flags.config.optimizer if optimizer == "default" else optimizer
        self._name = flags.mode_for(optimizer)

    def __str__(self) -> str:
        return self._name

    def including(self, *rewrites: str) -> Self:
        """This mode itself: Croton's passes are fixed."""
        return self

    excluding = requiring = including


class DebugMode(Mode):
    def __init__(self, *_: object, **settings: object) -> None:
        self._name = "DebugMode"


class NanGuardMode(Mode):
    def __init__(self, *_: object, **settings: object) -> None:
        self._name = "NanGuardMode"


def get_mode(mode: Mode | str | None) -> Mode:
    found = Mode()
    found._name = config.mode if mode is None else flags.mode_name(mode)
    if found._name not in MODES:
        raise ValueError(f"There is no mode {mode!r}. Choose one of {', '.join(MODES)}.")
    return mode if isinstance(mode, Mode) else found


def get_default_mode() -> Mode:
    return get_mode(None)


FAST_RUN, FAST_COMPILE = get_mode("FAST_RUN"), get_mode("FAST_COMPILE")


@functools.wraps(compile.function)
def function(
    inputs: Sequence[Variable | compile.In],
    outputs: Any = None,
    mode: Mode | str | None = None,
    *more: Any,
    **options: Any,
) -> compile.Function:
    return compile.function(inputs, outputs, None if mode is None else flags.mode_name(mode), *more, **options)


class In(compile.In):
    def __init__(
        self,
        variable: Variable,
        name: str | None = None,
        value: object = None,
        update: Variable | None = None,
        **options: Any,
    ) -> None:
        if options.pop("implicit", None) or options.pop("shared", None):
            raise NotImplementedError("An input is always explicit. To hide one, make it a shared variable.")
        super().__init__(variable, name, value, update, **options)


def Param(variable: Variable, default: object = None, name: str | None = None, **options: Any) -> In:
    """The name that `In` once had."""
    return In(variable, name, default, **options)
