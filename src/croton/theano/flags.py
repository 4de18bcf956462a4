"""`theano.config`: Theano's flags, from `.theanorc` and `THEANO_FLAGS`, as Croton's."""

from __future__ import annotations

import configparser
import difflib
import os
import re
import warnings
from collections.abc import Mapping
from contextlib import ContextDecorator
from typing import Any

from croton.config import FLAGS, boolean, one_of, split_flags
from croton.config import config as own
from croton.theano.obsolete import OBSOLETE

__all__ = ["change_flags", "config"]

_MODE_NAMES = {"Mode": "FAST_RUN", "ProfileMode": "FAST_RUN", "DEBUG_MODE": "DebugMode"}
_QUICK_OPTIMIZERS = ("fast_compile", "merge", "None", "o1")
_CHOICES = {
    "optimizer": one_of("fast_run", "stabilize", "unsafe", "o2", "o3", "o4", *_QUICK_OPTIMIZERS),
    "linker": one_of("cvm", "cvm_nogc", "vm", "vm_nogc", "c", "c|py", "c|py_nogc", "c&py", "py"),
}
# The flags that only Theano had.
_DEFAULTS = {"optimizer": "fast_run"} | {name: flag.default for name, flag in OBSOLETE.items()}


def mode_name(mode: Any) -> str:
    """Croton's name for one of Theano's modes."""
    return _MODE_NAMES.get(str(mode), str(mode))


def mode_for(optimizer: Any) -> str:
    """The mode that does what one of Theano's optimizers did."""
    return "FAST_COMPILE" if _checked("optimizer", optimizer) in _QUICK_OPTIMIZERS else "FAST_RUN"


def _checked(name: str, value: Any) -> Any:
    try:
        if name in _CHOICES:
            return _CHOICES[name](value)
        return boolean(value) if isinstance(_DEFAULTS[name], bool) else value
    except ValueError as error:
        raise ValueError(f"The flag {name} cannot be {value!r}: {error}.") from None


def _dotted(name: str) -> str:
    """Theano-PyMC wrote gcc.cxxflags as gcc__cxxflags."""
    return name.replace("__", ".")


def _unknown(name: str) -> str:
    nearest = difflib.get_close_matches(name, [*FLAGS, *_DEFAULTS], n=1)
    return f"There is no flag {name!r}." + (f" Did you mean {nearest[0]!r}?" if nearest else "")


def _from_files() -> dict[str, str]:
    paths = os.environ.get("THEANORC", os.pathsep.join(["~/.theanorc", "~/.theanorc.txt"])).split(os.pathsep)
    parser = configparser.RawConfigParser(strict=False, inline_comment_prefixes=("#", ";"))
    parser.optionxform = str  # type: ignore[assignment, method-assign]
    try:
        parser.read(map(os.path.expanduser, paths), encoding="utf-8")
    except (configparser.Error, UnicodeDecodeError) as error:
        raise ValueError(f"Theano's settings in {' or '.join(paths)} cannot be read: {error}") from None
    # Theano's own reader ignored the case of a name.
    spelling = {name.lower(): name for name in [*FLAGS, *OBSOLETE]}
    names = {
        _dotted(option if section == "global" else f"{section}.{option}"): value
        for section in parser.sections()
        for option, value in parser.items(section)
    }
    return {spelling.get(name.lower(), name): value for name, value in names.items()}


def _given_flags() -> dict[str, str]:
    return _from_files() | {_dotted(k): v for k, v in split_flags(os.environ.get("THEANO_FLAGS", "")).items()}


def obsolete_flags() -> dict[str, str]:
    """The flags in `THEANO_FLAGS` and `.theanorc` that do nothing here, each with the reason."""
    return {name: OBSOLETE[name].reason for name in _given_flags() if name in OBSOLETE}


class LegacyConfig:
    """Croton's flags under Theano's names. Those that no longer matter are only remembered."""

    def __init__(self, prefix: str = "", remembered: dict[str, Any] | None = None) -> None:
        vars(self).update(_prefix=prefix, _remembered={} if remembered is None else remembered)

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("_"):
            raise AttributeError(attribute)
        name = self._prefix + _dotted(attribute)
        if name in FLAGS:
            return getattr(own, name)
        if name in _DEFAULTS:
            return self._remembered.get(name, _DEFAULTS[name])
        if any(flag.startswith(f"{name}.") for flag in OBSOLETE):
            return LegacyConfig(f"{name}.", self._remembered)
        raise AttributeError(_unknown(name))

    def __setattr__(self, attribute: str, value: Any) -> None:
        name = self._prefix + _dotted(attribute)
        if name in _DEFAULTS:
            self._remembered[name] = _checked(name, value)
            if name == "optimizer" and own.mode in ("FAST_RUN", "FAST_COMPILE"):
                own.mode = mode_for(value)
        elif name in FLAGS:
            setattr(own, name, _translated(name, value))
        else:
            raise AttributeError(_unknown(name))

    def read_environment(self) -> None:
        """Take up Theano's settings, except for flags that `CROTON_FLAGS` or the program has set."""
        chosen = {name for name, (default, _) in FLAGS.items() if getattr(own, name) != default}
        chosen.update(split_flags(os.environ.get("CROTON_FLAGS", "")))
        chosen.update(["optimizer"] if "mode" in chosen else [])
        # A mode outranks an optimizer, unless it is "Mode", which stands for the optimizer.
        for name, value in sorted(_given_flags().items(), key=lambda item: item[0] == "mode"):
            if name not in FLAGS and name not in _DEFAULTS:
                warnings.warn(f"{_unknown(name)} It is ignored.", stacklevel=2)
            elif name not in chosen and (name, value) != ("mode", "Mode"):
                setattr(self, name, value)

    def change_flags(self, flags: Mapping[str, Any] | None = None, /, **more: Any) -> change_flags:
        return change_flags(flags, **more)

    def __repr__(self) -> str:
        return repr(own)


def _translated(name: str, value: Any) -> Any:
    if name == "mode":
        return mode_name(value)
    if name == "device":
        return re.sub(r"^gpu(?=\d)", "cuda", str(value))
    return "raise" if value == "pdb" else value


config = LegacyConfig()


class change_flags(ContextDecorator):
    """Set flags inside a `with` block or a decorated function.

    PyMC3 pickles these, drops some without leaving them and leaves others twice, so a generator will not do.
    """

    def __init__(self, flags: Mapping[str, Any] | None = None, /, **more: Any) -> None:
        self._changes = {_dotted(name): value for name, value in {**(flags or {}), **more}.items()}

    def _recreate_cm(self) -> change_flags:
        return change_flags(self._changes)

    def __enter__(self) -> None:
        self._before = {name: getattr(config, name) for name in self._changes}
        if "optimizer" in self._before:
            self._before["mode"] = self._before.pop("mode", own.mode)  # last, since an optimizer sets the mode
        try:
            for name, value in self._changes.items():
                setattr(config, name, value)
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_: object) -> None:
        for name, value in self._before.items():
            setattr(config, name, value)
