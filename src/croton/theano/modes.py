"""Theano's Mode objects, and the arguments of `function` that only it had."""

from __future__ import annotations

import functools
from typing import Any, Self

from croton import compile
from croton.config import MODES, config
from croton.theano import flags

__all__ = ["FAST_COMPILE", "FAST_RUN", "DebugMode", "Mode", "get_default_mode", "get_mode"]


class Mode:
    """One of Croton's modes, chosen by Theano's optimizer. The linker no longer matters."""

    def __init__(self, linker: Any = None, optimizer: Any = "default") -> None:
        optimizer = flags.config.optimizer if optimizer == "default" else optimizer
        self._name = flags.mode_for(optimizer)

    def __str__(self) -> str:
        return self._name

    def including(self, *rewrites: str) -> Self:
        """This mode itself: Croton's passes are fixed."""
        return self

    excluding = requiring = including


class DebugMode(Mode):
    def __init__(self, *_: Any, **settings: Any) -> None:
        self._name = "DebugMode"


class NanGuardMode(Mode):
    def __init__(self, *_: Any, **settings: Any) -> None:
        self._name = "NanGuardMode"


def get_mode(mode: Any) -> Mode:
    found = Mode()
    found._name = config.mode if mode is None else flags.mode_name(mode)
    if found._name not in MODES:
        raise ValueError(f"There is no mode {mode!r}. Choose one of {', '.join(MODES)}.")
    return mode if isinstance(mode, Mode) else found


def get_default_mode() -> Mode:
    return get_mode(None)


FAST_RUN, FAST_COMPILE = get_mode("FAST_RUN"), get_mode("FAST_COMPILE")


@functools.wraps(compile.function)
def function(inputs: Any, outputs: Any = None, mode: Any = None, *more: Any, **options: Any) -> compile.Function:
    return compile.function(inputs, outputs, mode and flags.mode_name(mode), *more, **options)


class In(compile.In):
    def __init__(self, variable: Any, name: Any = None, value: Any = None, update: Any = None, **options: Any) -> None:
        if update is not None or options.pop("implicit", None) or options.pop("shared", None):
            raise NotImplementedError(
                "An input keeps no state. Make it a shared variable, and pass updates to function."
            )
        super().__init__(variable, name, value, **options)


def Param(variable: Any, default: Any = None, name: str | None = None, **options: Any) -> In:
    """The name that `In` once had."""
    return In(variable, name, default, **options)
