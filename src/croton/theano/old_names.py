"""Names that Python, NumPy and SciPy have removed, and that programs of Theano's time use."""

from __future__ import annotations

import collections
import collections.abc
import importlib.util
import math
import os
import sys
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import TYPE_CHECKING, NamedTuple, NoReturn

import numpy as np

from croton.graph.types import Array, DType

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_COLLECTIONS = (
    "Callable Container Hashable ItemsView Iterable Iterator KeysView Mapping MutableMapping MutableSequence "
    "MutableSet Sequence Set Sized ValuesView"
)


class _Casts:
    def __getitem__(self, dtype: DType) -> Callable[[ArrayLike], Array]:
        return lambda x: np.asarray(x).astype(dtype)


class _ArgSpec(NamedTuple):
    args: list[str]
    varargs: str | None
    keywords: str | None
    defaults: tuple[object, ...] | None


class _Tester:
    def __init__(self, *_: object, **__: object) -> None:
        """Packages make one when they are imported."""

    def test(self, *_: object, **__: object) -> NoReturn:
        raise NotImplementedError("NumPy no longer runs other packages' tests. Run them with pytest.")


def _as_float_array(a: ArrayLike, dtype: DType = float) -> Array:
    return np.asarray(a, dtype if np.issubdtype(dtype, np.inexact) else float)


def _numpy_names() -> dict[str, object]:
    return {
        "int": int, "float": float, "complex": complex, "object": object, "str": str, "unicode": str,
        "float_": np.float64, "complex_": np.complex128, "string_": np.bytes_, "unicode_": np.str_, "bool8": np.bool_,
        "Inf": np.inf, "Infinity": np.inf, "infty": np.inf, "PINF": np.inf, "NINF": -np.inf,
        "NaN": np.nan, "NAN": np.nan,
        "product": np.prod, "cumproduct": np.cumprod, "alltrue": np.all, "sometrue": np.any, "round_": np.round,
        "trapz": np.trapezoid, "row_stack": np.vstack, "mat": np.asmatrix, "asfarray": _as_float_array,
        "in1d": lambda a, b, *more, **named: np.isin(a, b, *more, **named).ravel(),
        "MachAr": lambda: np.finfo(float), "asscalar": lambda a: a.item(),
        "cast": _Casts(), "math": math, "warnings": warnings,
        "VisibleDeprecationWarning": np.exceptions.VisibleDeprecationWarning, "AxisError": np.exceptions.AxisError,
    }  # fmt: skip


def _distribution(name: str) -> SimpleNamespace:
    from importlib.metadata import version

    return SimpleNamespace(project_name=name, version=version(name))


def _resource_filename(package: str, resource: str) -> str:
    """The path of a file that lies beside a module, or in a package."""
    return os.path.join(os.path.dirname(importlib.import_module(package).__file__ or ""), *resource.split("/"))


def _resource_functions() -> dict[str, Callable[[str, str], object]]:
    uses: dict[str, Callable[[str], object]] = {
        "filename": str,
        "exists": os.path.exists,
        "isdir": os.path.isdir,
        "listdir": os.listdir,
        "stream": lambda path: open(path, "rb"),  # noqa: SIM115
        "string": lambda path: Path(path).read_bytes(),
    }

    def applied(use: Callable[[str], object]) -> Callable[[str, str], object]:
        return lambda package_or_requirement, resource_name: use(
            _resource_filename(package_or_requirement, resource_name)
        )

    return {f"resource_{name}": applied(use) for name, use in uses.items()}


def _add_missing(module: ModuleType, names: Mapping[str, object]) -> None:
    vars(module).update({name: value for name, value in names.items() if name not in vars(module)})


# These take long to import, so each gets its names when a program asks for it.
_ON_IMPORT: dict[str, Callable[[ModuleType], dict[str, object]]] = {
    "numpy.testing": lambda module: {"Tester": _Tester},
    "scipy.signal": lambda module: {"gaussian": module.windows.gaussian},
}


class _AfterImport:
    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in _ON_IMPORT else None
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_add(module: ModuleType) -> None:
                execute(module)
                _add_missing(module, _ON_IMPORT[name](module))

            spec.loader.exec_module = execute_and_add  # type: ignore[method-assign]
        return spec


def _module(name: str, **contents: object) -> ModuleType:
    module = importlib.util.module_from_spec(ModuleSpec(name, None))
    vars(module).update(contents)
    return sys.modules.setdefault(name, module)


def restore_old_names() -> None:
    """Put the removed names back, for the rest of this process. A name that still exists is left as it is."""
    import inspect

    _add_missing(np, _numpy_names())
    for name, names_for in _ON_IMPORT.items():
        if name in sys.modules:
            _add_missing(sys.modules[name], names_for(sys.modules[name]))
    if not any(isinstance(finder, _AfterImport) for finder in sys.meta_path):
        sys.meta_path.insert(0, _AfterImport())
    _add_missing(time, {"clock": time.process_time})
    _add_missing(collections, {name: getattr(collections.abc, name) for name in _COLLECTIONS.split()})
    _add_missing(inspect, {"getargspec": lambda function: _ArgSpec(*inspect.getfullargspec(function)[:4])})
    # Where NumPy still has this package, importing it fails beside today's setuptools.
    _add_missing(np, {"distutils": _module("numpy.distutils")})
    if "pkg_resources" not in sys.modules and importlib.util.find_spec("pkg_resources") is None:
        from importlib.metadata import PackageNotFoundError

        names = {"get_distribution": _distribution, "DistributionNotFound": PackageNotFoundError}
        _module("pkg_resources", **names, **_resource_functions())
