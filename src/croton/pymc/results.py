"""A model's draws in the form that `pm.sample` gives.

nutpie records only float64, and not every name or label survives it. So it gets numbered columns of floats, and PyMC's
own functions label them afterwards.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pymc as pm
from pymc.backends import arviz as conversion

from croton.graph.types import FLOATS, Array
from croton.ops import scalar
from croton.ops.elementwise import cast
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


def labelled(model: pm.Model, draws: Mapping[str, Array]) -> Dataset:
    """Arrays whose first axes are chain and draw, as a dataset with the model's dims and coords."""
    coords, dims = conversion.coords_and_dims_for_inferencedata(model)
    # PyMC makes a table of labels that are tuples, which xarray refuses.
    coords |= {name: pd.Index(model.coords[name]) for name, labels in coords.items() if np.ndim(labels) > 1}
    return conversion.dict_to_dataset(dict(draws), coords=coords, dims=dims)


def set_group(result: InferenceData | DataTree, name: str, dataset: Dataset) -> None:
    if not hasattr(result, "add_groups"):  # PyMC 6 gives a DataTree
        result[name] = dataset
    elif name in result:
        setattr(result, name, dataset)
    else:
        result.add_groups({name: dataset})


def data_groups(model: pm.Model, draw: Mapping[str, Array]) -> dict[str, Dataset | DataTree]:
    """The model's data, by group. A draw is labelled too, so that what would fail after sampling fails before it."""
    result = pm.to_inference_data(prior={}, model=model)
    set_group(result, "posterior", labelled(model, {name: x[None, None] for name, x in draw.items()}))
    return {name: result[name] for name in ("constant_data", "observed_data") if name in result}


def label_draws(
    result: InferenceData | DataTree,
    model: pm.Model,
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
        for own, kept in {group: names, **({unconstrained: apart} if apart else {})}.items():
            dataset = labelled(model, {name: draws[name] for name in kept if name in draws})
            set_group(result, own, dataset.assign_attrs(attributes))
