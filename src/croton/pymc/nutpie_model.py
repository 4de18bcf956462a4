"""A density in the forms that nutpie takes: as C pointers through a private class, or else as Python functions."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
import math
import warnings
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from pymc.model import Model
from pytensor.gradient import NullTypeGradError
from pytensor.tensor.random.op import RandomVariable

from croton.backends.cpu.adapters import nutpie_density, nutpie_expansion
from croton.compile import Function
from croton.compile.pointer import c_function
from croton.graph.types import Array
from croton.ops.elementwise import cast
from croton.pymc.density import Density, Starts
from croton.pymc.foreign import is_numeric, one_call, python_ops
from croton.pymc.results import as_floats, from_floats, transformed_names
from croton.pymc.starts import are_finite, check_start, first_usable
from croton.tensor.conversion import Tensor

if TYPE_CHECKING:
    from numpy.typing import ArrayLike
    from nutpie.sample import CompiledModel


class Unsuitable(Exception):
    """nutpie cannot sample a model. The message says why."""


def _flat(arrays: Sequence[Array]) -> Array:
    return np.concatenate([np.ravel(x) for x in arrays], dtype="float64")


class NutpieModel:
    """`start` gives a starting point for a seed, and `names` are the variables that a draw holds.

    nutpie is told the model's names and labels only if `is_labelled`, as when it is to write them to a store.
    """

    def __init__(self, model: Model, start: Starts, seed: int, names: Sequence[str], is_labelled: bool) -> None:
        density, self._model, self._jittered = Density(model, start(seed)), model, start
        try:
            outputs = density.value_and_gradient()
        except (NotImplementedError, NullTypeGradError) as error:
            raise Unsuitable("the log-density has no gradient") from error
        if odd := [x.name for x in model.deterministics if x.name in names and not is_numeric(x)]:
            raise Unsuitable(f"it cannot record {odd[0]}, which is not an array of real numbers")
        columns = self._lay_out(density.recorded(names), is_labelled)
        in_python = python_ops([*outputs, *columns.values()])
        if any(isinstance(op.op, RandomVariable) for op in in_python):
            raise Unsuitable("the model draws random numbers as it is evaluated")
        self._shapes, self._size = density.shapes, sum(map(math.prod, density.shapes))
        self._carries_objects = any(op.carries_objects for op in in_python)
        self.logp, self._expand = density.compiled(outputs, "logp"), density.compiled(list(columns.values()), "draw")
        # First calls from Python raise the errors that nutpie would only count as divergences.
        point = first_usable(start, seed, self._is_usable)
        if point is None:
            check_start(density, first_usable(start, seed, self._is_finite) or start(seed))
            raise Unsuitable("it cannot start where an element of the gradient is 0")
        self._point = point
        self.first_draw = dict(zip(columns, self._call(self._expand, _flat(self._point))))
        self._recorded = {name: x.shape for name, x in self.first_draw.items()}

    def _lay_out(self, recorded: dict[str, Tensor], is_labelled: bool) -> dict[str, Tensor]:
        """The columns that nutpie records, by its names for them."""
        columns: dict[str, Tensor] = {}
        self._is_labelled, self._columns_of = is_labelled, dict[str, tuple[list[str], str]]()
        for k, (name, x) in enumerate(recorded.items()):
            own = {name: cast(x, "float64")} if is_labelled else {f"v{k}_{j}": y for j, y in enumerate(as_floats(x))}
            self._columns_of[name] = list(own), x.dtype
            columns |= own
        return columns

    def variables(self, columns: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """Those of the model's variables that are in some of nutpie's columns."""
        return {
            name: from_floats([np.asarray(columns[key]) for key in keys], dtype)
            for name, (keys, dtype) in self._columns_of.items()
            if keys[0] in columns
        }

    def _is_finite(self, point: list[Array]) -> bool:
        return are_finite(point) and are_finite(self._call(self.logp, _flat(point)))

    def _is_usable(self, point: list[Array]) -> bool:
        results = self._call(self.logp, _flat(point)) if are_finite(point) else []
        return bool(results) and are_finite(results) and all(slope.all() for slope in results[1:])

    def _start(self, seed: int) -> Array:
        """A chain's own start, or failing that the one that is known to do."""
        with contextlib.suppress(Exception):
            return _flat(first_usable(self._jittered, seed, self._is_usable) or self._point)
        return _flat(self._point)

    def _call(self, compiled: Function, flat: Array) -> list[Array]:
        ends = accumulate(map(math.prod, self._shapes[:-1]))
        arguments = [part.reshape(shape) for part, shape in zip(np.split(flat, list(ends)), self._shapes)]
        with one_call():
            results: list[Array] = compiled(*arguments)
        return results

    def compiled(self) -> CompiledModel:
        if self._carries_objects:  # they live in Python, as the Ops that make them run there
            return self._through_python()
        try:
            return self._through_pointers()
        except (ImportError, AttributeError, TypeError) as error:
            warnings.warn(
                f"This nutpie's private CompiledPyMCModel is not the one that Croton knows ({error}). "
                "Using nutpie's public from_pyfunc instead, which is slower: its chains share the GIL.",
                RuntimeWarning,
                stacklevel=4,
            )
            return self._through_python()

    def _labels(self) -> tuple[dict[str, tuple[str, ...]], dict[str, pd.Index]]:
        """The dims of each recorded variable, and the coordinates of each dim."""
        model = self._model
        coords = {
            name: pd.RangeIndex(int(model.dim_lengths[name].eval())) if labels is None else pd.Index(labels)
            for name, labels in model.coords.items()
            if self._is_labelled
        }
        coords["unconstrained_parameter"] = pd.Index(
            "_".join([x.name, ".".join(map(str, place))]) if place else x.name
            for x, shape in zip(model.value_vars, self._shapes)
            for place in np.ndindex(shape)
        )
        dims = {
            name: tuple(dim or f"{name}_dim_{axis}" for axis, dim in enumerate(names))
            for name, names in model.named_vars_to_dims.items()
            if self._is_labelled and name in self._recorded
        }
        return dims, coords

    def _transformed_names(self) -> list[str]:
        return transformed_names(self._model) if self._is_labelled else []

    def _through_pointers(self) -> CompiledModel:
        from nutpie.compile_pymc import CompiledPyMCModel

        (dims, coords), shapes = self._labels(), list(self._recorded.values())
        ends = list(accumulate(map(math.prod, shapes), initial=0))
        fields = {
            "compiled_logp_func": c_function(self.logp, nutpie_density(self._shapes)),
            "compiled_expand_func": c_function(self._expand, nutpie_expansion(self._shapes, shapes)),
            "initial_point_func": self._start,
            "shared_data": {},
            "user_data": np.zeros(1),
            "n_expanded": ends[-1],
            "shape_info": (list(self._recorded), list(map(slice, ends, ends[1:])), shapes),
            "logp_func": self.logp,
            "expand_func": self._expand,
            "_n_dim": self._size,
            "_shapes": self._recorded,
            "_coords": coords,
            "dims": dims,
        }
        newer = {"shared_var_keys": {}, "reparameterized_names": self._transformed_names()}
        names = {field.name for field in dataclasses.fields(CompiledPyMCModel)}
        compiled = CompiledPyMCModel(**fields, **{name: value for name, value in newer.items() if name in names})
        compiled._make_model(np.zeros(self._size))  # so that a change in what it expects shows here
        return compiled

    def _through_python(self) -> CompiledModel:
        from nutpie.compiled_pyfunc import from_pyfunc

        def logp(flat: Array) -> tuple[float, Array]:
            density, *slopes = self._call(self.logp, flat)
            return float(density), _flat(slopes)

        def expand(flat: Array) -> dict[str, Array]:
            return dict(zip(self._recorded, self._call(self._expand, flat)))

        (dims, coords), takes = self._labels(), inspect.signature(from_pyfunc).parameters
        return from_pyfunc(
            self._size,
            lambda: logp,
            lambda *seeds: expand,
            [np.dtype("float64")] * len(self._recorded),
            list(self._recorded.values()),
            list(self._recorded),
            coords=coords,
            dims=dims,
            make_initial_point_fn=self._start,
            **({"reparameterized_names": self._transformed_names()} if "reparameterized_names" in takes else {}),
        )
