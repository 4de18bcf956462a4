"""The import hook that makes the modules listed in `paths`."""

from __future__ import annotations

import builtins
import difflib
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

from croton.tensor import unstarred
from croton.theano.absent import Unsupported, advice_for, unsupported_part
from croton.theano.elementwise import as_theano_had_it
from croton.theano.paths import BORROWED, LOADED_ON_REQUEST, PATHS


class LegacyModule(ModuleType):
    """A module of Theano's. Its submodules need no import, and a name that it lacks gets advice."""

    def __getattr__(self, name: str) -> object:
        path = f"{self.__name__}.{name}"
        if name == "__all__":
            return self._starred()
        if name.startswith("__"):
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        if path in PATHS:
            return import_module(path)
        if borrowed := ({"theano": "theano"} | BORROWED.get(self.__name__, {})).get(name):
            return import_module(borrowed)
        if self.__name__ == "theano.tensor" and name in unstarred.__all__:
            return getattr(unstarred, name)
        if unsupported_part(path):
            return Unsupported(path)
        # `from theano import x` would hide an AttributeError's message, so it gets the error that it would raise.
        frame = sys._getframe(1)
        importing = frame.f_code.co_code[frame.f_lasti] == _import_from_opcode()
        raise (ImportError if importing else AttributeError)(_lacking(path, list(vars(self))))

    def _starred(self) -> list[str]:
        """What `import *` gives: the submodules too, but none that would hide a name of Python's own."""
        modules = [name for path in PATHS for parent, _, name in [path.rpartition(".")] if parent == self.__name__]
        modules = [name for name in modules if f"{self.__name__}.{name}" not in LOADED_ON_REQUEST]
        modules += ["theano", *BORROWED.get(self.__name__, ())]
        harmless = [name for name in modules if name not in sys.stdlib_module_names and name not in vars(builtins)]
        return list(dict.fromkeys([*(name for name in vars(self) if not name.startswith("_")), *harmless]))

    def __setattr__(self, name: str, value: object) -> None:
        # `scan`, `var` and `sort` each name a function and a module. Importing the module must not hide the function.
        if not (isinstance(value, LegacyModule) and name in vars(self)):
            super().__setattr__(name, value)


class _UnsupportedModule(LegacyModule):
    """Any name under `theano.gpuarray` can be imported as a module, even one that was a function."""

    def __call__(self, *_: object, **__: object) -> None:
        Unsupported(self.__name__)()


def _import_from_opcode() -> int:
    from opcode import opmap

    return opmap["IMPORT_FROM"]


def _lacking(path: str, neighbours: Sequence[str]) -> str:
    parent, _, name = path.rpartition(".")
    advice = advice_for(path)
    if advice is None:
        nearest = difflib.get_close_matches(name, neighbours, n=1, cutoff=0.75)
        advice = f"Did you mean {parent}.{nearest[0]}?" if nearest else f"dir({parent}) lists what is there."
    return f"Croton, which stands in for Theano here, has no {path}. {advice}"


def _contents(entry: str) -> dict[str, object]:
    """The names that one entry of `PATHS` stands for. Submodules have entries of their own."""
    home, _, listed = entry.partition(":")
    module = import_module(f"croton.{home}".rstrip("."))
    pairs = [word.partition("=") for word in listed.split() or module.__all__]
    found = {legacy: as_theano_had_it(module.__name__, own or legacy, legacy) for legacy, _, own in pairs}
    return {name: value for name, value in found.items() if not isinstance(value, ModuleType)}


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name.partition(".")[0] != "theano":
            return None
        if name in PATHS or unsupported_part(name):
            return ModuleSpec(name, self, origin="croton", is_package=True)  # type: ignore[arg-type]
        parent = name.rpartition(".")[0]
        siblings = [other.rpartition(".")[2] for other in PATHS if other.rpartition(".")[0] == parent]
        raise ModuleNotFoundError(_lacking(name, siblings), name=name)

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return (_UnsupportedModule if unsupported_part(spec.name) else LegacyModule)(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ == "theano":
            import_module("croton.theano.flags").config.read_environment()
            import_module("croton.theano.graph").add_legacy_attributes()
        for entry in PATHS.get(module.__name__, ()):
            vars(module).update(_contents(entry))
        module.__file__ = __file__


def install() -> None:
    """Put the hook ahead of any real Theano that is installed."""
    if not isinstance(sys.modules.get("theano"), LegacyModule | None):
        raise ImportError("Theano itself has been imported already. Put `import croton.theano` before `import theano`.")
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())
