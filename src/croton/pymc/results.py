"""A model's draws in the form that `pm.sample` gives.

nutpie records only float64, and not every name or label survives it. So it gets numbered columns of floats, and PyMC's
own functions label them afterwards.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pymc as pm
from pymc.backends import arviz as conversion
from pymc.pytensorf import extract_obs_data
from pytensor.graph.basic import Variable
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors
from scipy.sparse import issparse

from croton.graph.types import FLOATS, Array
from croton.ops import scalar
from croton.ops.elementwise import cast
from croton.pymc.data import ModelData, holders
from croton.tensor.conversion import Tensor

if TYPE_CHECKING:
    from arviz import InferenceData
    from xarray import DataArray, Dataset, DataTree

_HALF = 2**32


def transformed_names(model: pm.Model) -> list[str]:
    return [x.name for x in model.value_vars if x.name != model.values_to_rvs[x].name]


def posterior_names(model: pm.Model, var_names: Sequence[str] | None, include_transformed: bool) -> list[str]:
    """The variables of the posterior, in PyMC's order."""
    if var_names is not None:
        names = dict.fromkeys(x.name for x in (*model.unobserved_RVs, *model.value_vars))
        if unknown := set(var_names) - names.keys():
            raise ValueError(f"var_names has {sorted(unknown)}, which the model does not.")
        return [name for name in names if name in var_names]
    left_out = () if include_transformed else transformed_names(model)
    return [
        name
        for name in dict.fromkeys(x.name for x in (*model.value_vars, *model.unobserved_RVs))
        if name not in left_out
    ]


def as_floats(x: Tensor) -> list[Tensor]:
    """Columns that hold a variable exactly. A 64-bit integer needs two."""
    if x.dtype not in ("int64", "uint64"):
        return [cast(x, "float64")]
    return [cast(part(x, _HALF), "float64") for part in (scalar.floordiv, scalar.mod)]


def from_floats(columns: Sequence[Array], dtype: str) -> Array:
    """The inverse of `as_floats`. Where chains were interrupted, their missing draws are NaN, which needs floats."""
    if dtype not in FLOATS and np.isnan(columns[0]).any():
        dtype = "float64"
    first, *rest = (x.astype(dtype, copy=False) for x in columns)
    return first * np.asarray(_HALF, dtype) + rest[0] if rest else first


class Labels:
    """What makes PyMC's datasets from arrays, for a model on some data. `shapes` are those of its value variables."""

    def __init__(self, model: pm.Model, data: ModelData, shapes: Mapping[str, tuple[int, ...]]) -> None:
        self._model, self._data, self._shapes = model, data, shapes
        self._coords = {dim: _as_coordinate(labels) for dim, labels in data.coords.items() if labels is not None}
        self._dims = {name: list(dims) for name, dims in model.named_vars_to_dims.items()}

    def draws(self, arrays: Mapping[str, Array]) -> Dataset:
        """Their first axes are chain and draw."""
        return conversion.dict_to_dataset(dict(arrays), coords=self._coords, dims=self._dims)

    def unconstrained_draws(self, arrays: Mapping[str, Array], recorded: Mapping[str, Array]) -> Dataset:
        """A transformed variable has the dims of its original, if that is `recorded` with the same shape."""
        model, dims = self._model, {}
        for x in model.value_vars:
            if (name := model.values_to_rvs[x].name) in self._dims.keys() & recorded.keys():
                dims[x.name] = self._dims[name] if recorded[name].shape[2:] == self._shapes[x.name] else []
        return conversion.dict_to_dataset(dict(arrays), coords=self._coords, dims=dims)

    def data_groups(self) -> dict[str, Dataset]:
        model, values = self._model, self._data.values
        known = {x: values[name] for name, x in holders(model).items() if name in values}
        observed = {x.name: _observed(model.rvs_to_values[x], known) for x in model.observed_RVs}
        constant = {
            name: values.get(name, x) for name, x in conversion.find_constants(model).items() if not issparse(x)
        }
        groups = {
            name: self._undrawn({key: x for key, x in arrays.items() if x is not None})
            for name, arrays in (("observed_data", observed), ("constant_data", constant))
            if arrays
        }
        if constant:  # older versions of ArviZ give a scalar an axis
            added = {f"{name}_dim_0" for name, x in constant.items() if not np.ndim(x)} & {
                *groups["constant_data"].dims
            }
            groups["constant_data"] = groups["constant_data"].squeeze(list(added), drop=True)
        return groups

    def _undrawn(self, arrays: Mapping[str, Array]) -> Dataset:
        is_new = hasattr(conversion, "DataTreeConverter")
        options = {"inference_library": pm, "sample_dims": []} if is_new else {"library": pm, "default_dims": []}
        copies = {name: x.copy() for name, x in arrays.items()}
        return conversion.dict_to_dataset(copies, coords=self._coords, dims=self._dims, **options)


def _as_coordinate(labels: Sequence[Hashable]) -> Array | pd.Index:
    """PyMC makes a table of labels that are tuples, which xarray refuses."""
    return pd.Index(labels) if any(isinstance(x, tuple) for x in labels[:1]) else np.array(labels)


def _observed(x: Variable, known: Mapping[Variable, Array]) -> Array | None:
    """None if it depends on other variables."""
    if x in known:
        return known[x]
    constants = {y: y.type.make_constant(known[y]) for y in ancestors([x]) if y in known}
    try:
        found: Array = np.asanyarray(extract_obs_data(graph_replace(x, constants) if constants else x))
    except TypeError:
        return None
    return found


def set_group(result: InferenceData | DataTree, name: str, dataset: Dataset) -> None:
    if not hasattr(result, "add_groups"):  # PyMC 6 gives a DataTree
        result[name] = dataset
    elif name in result:
        setattr(result, name, dataset)
    else:
        result.add_groups({name: dataset})


def label_draws(
    result: InferenceData | DataTree,
    labels: Labels,
    variables: Callable[[Mapping[str, DataArray]], dict[str, Array]],
    names: Sequence[str],
    apart: Sequence[str],
) -> None:
    """Put the variables `names` for nutpie's columns, and those `apart` in a group of their own."""
    for prefix in ("", "warmup_"):
        if (group := f"{prefix}posterior") not in result:
            continue
        draws, attributes = variables(result[group].data_vars), result[group].attrs
        if (unconstrained := f"{prefix}unconstrained_posterior") in result:
            draws |= variables(result[unconstrained].data_vars)
        set_group(result, group, labels.draws({x: draws[x] for x in names if x in draws}).assign_attrs(attributes))
        if apart:
            dataset = labels.unconstrained_draws({x: draws[x] for x in apart if x in draws}, draws)
            set_group(result, unconstrained, dataset.assign_attrs(attributes))
