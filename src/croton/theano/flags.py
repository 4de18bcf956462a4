"""`theano.config`: Theano's flags, from `.theanorc` and `THEANO_FLAGS`, as Croton's."""

from __future__ import annotations

import configparser
import difflib
import os
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from croton.config import FLAGS, boolean, one_of, split_flags
from croton.config import config as own
from croton.theano.obsolete import OBSOLETE

__all__ = ["change_flags", "config"]

_MODE_NAMES = {"Mode": "FAST_RUN", "ProfileMode": "FAST_RUN", "DEBUG_MODE": "DebugMode"}
_QUICK_OPTIMIZERS = ("fast_compile", "merge", "None", "o1")
_optimizer = one_of("fast_run", "stabilize", "unsafe", "o2", "o3", "o4", *_QUICK_OPTIMIZERS)
_linker = one_of("cvm", "cvm_nogc", "vm", "vm_nogc", "c", "c|py", "c|py_nogc", "c&py", "py")
_CHOOSING_A_MODE = {"optimizer": ("fast_run", _optimizer), "linker": ("cvm", _linker)}


def mode_name(mode: Any) -> str:
    """Croton's name for one of Theano's modes."""
    return _MODE_NAMES.get(str(mode), str(mode))


def mode_for(linker: Any, optimizer: Any) -> str:
    """The mode that does what a linker and an optimizer did."""
    if _checked("linker", linker) == "py":
        return "REFERENCE"
    return "FAST_COMPILE" if _checked("optimizer", optimizer) in _QUICK_OPTIMIZERS else "FAST_RUN"


def _checked(name: str, value: Any) -> Any:
    """The value of a flag that only Theano had."""
    default, parse = _CHOOSING_A_MODE.get(name) or (OBSOLETE[name].default, None)
    try:
        return parse(value) if parse else boolean(value) if isinstance(default, bool) else value
    except ValueError as error:
        raise ValueError(f"The flag {name} cannot be {value!r}: {error}.") from None


def _dotted(name: str) -> str:
    """Theano-PyMC wrote gcc.cxxflags as gcc__cxxflags."""
    return name.replace("__", ".")


def _unknown(name: str) -> str:
    nearest = difflib.get_close_matches(name, [*FLAGS, *OBSOLETE, *_CHOOSING_A_MODE], n=1)
    return f"There is no flag {name!r}." + (f" Did you mean {nearest[0]!r}?" if nearest else "")


def _is_known(name: str) -> bool:
    return name in FLAGS or name in OBSOLETE or name in _CHOOSING_A_MODE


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
    given = _given_flags()
    found = {name: OBSOLETE[name].reason for name in given if name in OBSOLETE}
    if given.get("linker", "py") != "py":
        found["linker"] = "A function is one native routine, so nothing is left to link."
    return found


class LegacyConfig:
    """Croton's flags under Theano's names. Those that no longer matter are only remembered."""

    def __init__(self, prefix: str = "", remembered: dict[str, Any] | None = None) -> None:
        vars(self).update(_prefix=prefix, _remembered={} if remembered is None else remembered)

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("_"):
            raise AttributeError(attribute)
        name = self._prefix + _dotted(attribute)
        if name in FLAGS and name not in OBSOLETE:
            return getattr(own, name)
        if _is_known(name):
            return self._remembered.get(name, (_CHOOSING_A_MODE.get(name) or OBSOLETE[name])[0])
        if any(flag.startswith(f"{name}.") for flag in OBSOLETE):
            return LegacyConfig(f"{name}.", self._remembered)
        raise AttributeError(_unknown(name))

    def __setattr__(self, attribute: str, value: Any) -> None:
        name = self._prefix + _dotted(attribute)
        if name in OBSOLETE or name in _CHOOSING_A_MODE:
            self._remembered[name] = _checked(name, value)
            if name in _CHOOSING_A_MODE and own.mode not in ("NanGuardMode", "DebugMode"):
                own.mode = mode_for(self.linker, self.optimizer)
        elif name in FLAGS:
            setattr(own, name, _translated(name, value))
        else:
            raise AttributeError(_unknown(name))

    def read_environment(self) -> None:
        """Take up Theano's settings, except for flags that `CROTON_FLAGS` or the program has set."""
        chosen = {name for name, (default, _) in FLAGS.items() if getattr(own, name) != default}
        kept = {name: getattr(own, name) for name in chosen.union(split_flags(os.environ.get("CROTON_FLAGS", "")))
                if name in FLAGS}  # fmt: skip
        given = _given_flags()
        # A mode outranks a linker and an optimizer, unless it is the one that stands for them.
        for name, value in sorted(given.items(), key=lambda item: item[0] == "mode"):
            if not _is_known(name):
                warnings.warn(f"{_unknown(name)} It is ignored.", stacklevel=2)
            elif name not in kept and (name, value) != ("mode", "Mode"):
                setattr(self, name, value)
        if "mode" in kept:
            own.mode = kept["mode"]

    @contextmanager
    def change_flags(self, flags: Mapping[str, Any] | None = None, /, **more: Any) -> Iterator[None]:
        """Set flags inside a `with` block or a decorated function."""
        changes = {_dotted(name): value for name, value in {**(flags or {}), **more}.items()}
        before = {name: getattr(self, name) for name in changes}
        before |= {"mode": own.mode} if changes.keys() & _CHOOSING_A_MODE.keys() else {}
        try:
            for name, value in changes.items():
                setattr(self, name, value)
            yield
        finally:
            for name in sorted(before, key=lambda name: name == "mode"):
                setattr(self, name, before[name])

    def __repr__(self) -> str:
        return repr(own)


def _translated(name: str, value: Any) -> Any:
    if name == "mode":
        return mode_name(value)
    if name == "device":
        return re.sub(r"^gpu(?=\d)", "cuda", str(value))
    return "raise" if value == "pdb" else value


config = LegacyConfig()
change_flags = config.change_flags
