"""`theano.config`: Theano's flags, from `.theanorc` and `THEANO_FLAGS`, as Croton's."""

from __future__ import annotations

import configparser
import difflib
import os
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ContextDecorator
from typing import Any

from croton.config import FLAGS, boolean, checked, one_of, split_flags, unquoted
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
_NAMES = [*FLAGS, *_DEFAULTS]


def mode_name(mode: object) -> str:
    """Croton's name for one of Theano's modes."""
    return _MODE_NAMES.get(str(mode), str(mode))


def mode_for(optimizer: object) -> str:
    """The mode that does what one of Theano's optimizers did."""
    return "FAST_COMPILE" if _checked("optimizer", optimizer) in _QUICK_OPTIMIZERS else "FAST_RUN"


def _checked(name: str, value: object, place: str = "") -> object:
    """The value to keep for any flag, in Croton's spelling."""
    if name in FLAGS:
        return checked(name, _translated(name, value), FLAGS[name][1], place)
    if name not in _DEFAULTS:
        raise AttributeError(_unknown(name))
    if name in _CHOICES:
        return checked(name, value, _CHOICES[name], place)
    return checked(name, value, boolean, place) if isinstance(_DEFAULTS[name], bool) else value


def _translated(name: str, value: object) -> object:
    if name == "mode":
        return mode_name(value)
    if name == "device":
        return re.sub(r"^gpu(?=\d)", "cuda", str(value))
    if name in ("compute_test_value", "warn_float64") and str(value) == "pdb":
        return "raise"
    return value


def _dotted(name: str) -> str:
    """Theano-PyMC wrote gcc.cxxflags as gcc__cxxflags."""
    return name.replace("__", ".")


def _unknown(name: str) -> str:
    nearest = difflib.get_close_matches(name, _NAMES, n=1)
    return f"There is no flag {name!r}." + (f" Did you mean {nearest[0]!r}?" if nearest else "")


class _Parser(configparser.RawConfigParser):
    def optionxform(self, optionstr: str) -> str:
        """A name keeps its case, for messages."""
        return optionstr


def _in_file(path: str) -> Iterator[tuple[str, str]]:
    parser = _Parser(strict=False, inline_comment_prefixes=("#", ";"))
    try:
        # A comment or a path in an older encoding is no reason to refuse the file.
        with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
            parser.read_file(file)
    except OSError:
        return
    except configparser.Error as error:
        raise ValueError(f"Theano's settings in {path} cannot be read: {error}") from None
    spelling = {name.lower(): name for name in _NAMES}  # Theano's own reader ignored the case of a name
    for section in parser.sections():
        for option, value in parser.items(section):
            name = _dotted(option if section.lower() == "global" else f"{section}.{option}")
            yield spelling.get(name.lower(), name), unquoted(value)


def _given_flags() -> dict[str, tuple[str, str]]:
    """The last value that each flag is given, and the file or variable that gives it."""
    paths = os.environ.get("THEANORC", os.pathsep.join(["~/.theanorc", "~/.theanorc.txt"])).split(os.pathsep)
    given = {name: (value, path) for path in map(os.path.expanduser, paths) for name, value in _in_file(path)}
    for name, value in split_flags(os.environ.get("THEANO_FLAGS", "")).items():
        given[_dotted(name)] = value, "THEANO_FLAGS"
    return given


def obsolete_flags() -> dict[str, str]:
    """The flags in `THEANO_FLAGS` and `.theanorc` that do nothing here, each with the reason."""
    return {name: OBSOLETE[name].reason for name in _given_flags() if name in OBSOLETE}


class LegacyConfig:
    """Croton's flags under Theano's names. Those that no longer matter are only remembered."""

    def __init__(self, prefix: str = "", remembered: dict[str, object] | None = None) -> None:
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

    def __setattr__(self, attribute: str, value: object) -> None:
        self._update({self._prefix + _dotted(attribute): value})

    def _update(self, changes: Mapping[str, object]) -> None:
        """Set all of these flags or, if one is wrong, none."""
        values = {name: _checked(name, value) for name, value in changes.items()}
        # A mode outranks an optimizer, unless it is "Mode", which stands for the optimizer.
        only_optimizer = "optimizer" in values and "mode" not in values and own.mode in ("FAST_RUN", "FAST_COMPILE")
        if only_optimizer or str(changes.get("mode")) == "Mode":
            values["mode"] = mode_for(values.get("optimizer", self.optimizer))
        for name, value in values.items():
            if name in FLAGS:
                setattr(own, name, value)
            else:
                self._remembered[name] = value

    def read_environment(self) -> None:
        """Take up Theano's settings, except for flags that `CROTON_FLAGS` or the program has set."""
        chosen = {name for name, (default, _) in FLAGS.items() if getattr(own, name) != default}
        chosen.update(split_flags(os.environ.get("CROTON_FLAGS", "")))
        chosen.update(["optimizer"] if "mode" in chosen else [])
        changes = {}
        for name, (value, place) in _given_flags().items():
            if name not in _NAMES:
                warnings.warn(f"{_unknown(name)} It is set in {place}, and is ignored.", stacklevel=2)
            elif name not in chosen:
                _checked(name, value, place)  # here, so that an error names the file or variable
                changes[name] = value
        self._update(changes)

    def change_flags(self, flags: Mapping[str, object] | None = None, /, **more: object) -> change_flags:
        return change_flags(flags, **more)

    def __repr__(self) -> str:
        return repr(own)


config = LegacyConfig()


class change_flags(ContextDecorator):
    """Set flags inside a `with` block or a decorated function.

    PyMC3 pickles these, drops some without leaving them and leaves others twice, so a generator will not do.
    """

    def __init__(self, flags: Mapping[str, object] | None = None, /, **more: object) -> None:
        self._changes = {_dotted(name): value for name, value in {**(flags or {}), **more}.items()}

    def _recreate_cm(self) -> change_flags:
        return change_flags(self._changes)

    def __enter__(self) -> None:
        before = {name: getattr(config, name) for name in self._changes}
        if "optimizer" in before:
            before["mode"] = own.mode
        config._update(self._changes)
        self._before = before

    def __exit__(self, *_: object) -> None:
        config._update(self._before)
