"""A model's data at one moment, apart from the model, and the same with some of them replaced."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

import cloudpickle
import numpy as np
import pandas as pd
from pymc.model import Model
from pytensor.compile.sharedvalue import SharedVariable

from croton.graph.types import Array
from croton.pymc.foreign import is_numeric


def length_of(dim: str) -> str:
    return f"the length of {dim}"


def holders(model: Model) -> dict[str, SharedVariable]:
    """By name, the dense `pm.Data` and the lengths of dims that `pm.set_data` can change."""
    found = {x.name: x for x in model.data_vars} | {length_of(dim): n for dim, n in model.dim_lengths.items()}
    return {name: x for name, x in found.items() if isinstance(x, SharedVariable) and is_numeric(x)}


@dataclass(frozen=True)
class ModelData:
    """`values` has those of the `holders`, and nothing writes to them. A dim with no labels has None."""

    values: Mapping[str, Array]
    coords: Mapping[str, Sequence[Hashable] | None]

    @staticmethod
    def of(model: Model) -> ModelData:
        return ModelData({name: np.array(x.get_value()) for name, x in holders(model).items()}, dict(model.coords))

    def changed(self, model: Model, given: Mapping[str, object]) -> ModelData:
        """A dim whose length changes loses its labels."""
        known, values, coords = holders(model), dict(self.values), dict(self.coords)
        for name, value in given.items():
            if (whole := model.name_for(name)) not in known:
                choices = [repr(x.name) for x in model.data_vars if x.name in known]
                have = f"It has {', '.join(choices)}." if choices else "Wrap the array in pm.Data, and compile again."
                raise ValueError(f"The model has no dense pm.Data named {name!r}. {have}")
            values[whole] = _converted(whole, value, known[whole])
        lengths: dict[str, tuple[int, str]] = {}
        for name in values.keys() & model.named_vars_to_dims.keys():
            for dim, old, new in zip(model.named_vars_to_dims[name], self.values[name].shape, values[name].shape):
                if dim is not None and (first := lengths.setdefault(dim, (new, name)))[0] != new:
                    both = " but ".join(f"{x} has {n}" for n, x in sorted([first, (new, name)], key=lambda x: x[1]))
                    raise ValueError(f"Data that share the dim {dim!r} must have one length along it, yet {both}.")
                if dim is not None and new != old:
                    coords[dim] = None
                    if length_of(dim) in known:
                        values[length_of(dim)] = np.array(new, known[length_of(dim)].dtype)
        return replace(self, values=values, coords=coords)

    def put_in(self, model: Model) -> Model:
        """The model itself if it has these data, and otherwise a copy that has."""
        now = {name: x.get_value(borrow=True) for name, x in holders(model).items()}
        if all(np.array_equal(now[name], value, equal_nan=True) for name, value in self.values.items()) and all(
            model.coords[dim] is labels or model.coords[dim] == labels for dim, labels in self.coords.items()
        ):
            return model
        copy = cloudpickle.loads(cloudpickle.dumps(model))
        for name, x in holders(copy).items():
            x.set_value(self.values.get(name, now[name]))
        copy.coords.update(self.coords)
        return copy


def _converted(name: str, value: object, holder: SharedVariable) -> Array:
    """A copy with the holder's dtype, which changes no number but by rounding a float."""
    try:
        array = np.ma.array(value, "float64").filled(np.nan) if np.ma.is_masked(value) else np.asarray(value)
        if array.dtype == object:
            array = np.where(pd.isna(array), np.nan, array).astype("float64")
        if array.dtype.kind not in "biuf":
            raise TypeError(f"they are of the dtype {array.dtype}")
    except (TypeError, ValueError) as error:
        raise TypeError(f"The new values of {name} must be an array of numbers, but {error}.") from None
    lengths = holder.type.shape
    if array.ndim != len(lengths) or any(n not in (None, own) for n, own in zip(lengths, array.shape)):
        wanted = f"the shape {lengths}" if any(lengths) else f"{len(lengths)} dimension(s)"
        raise ValueError(f"The new values of {name} must have {wanted}, but have the shape {array.shape}.")
    _refuse(name, array, np.isnan(array), "A pm.Data cannot have missing values: drop or fill them.")
    with np.errstate(all="ignore"):
        converted = np.array(array, holder.dtype, order="C")
    if converted.dtype.kind != "f":
        advice = f"That does not fit its dtype, {holder.dtype}. Make the pm.Data from floats, and compile again."
        _refuse(name, array, converted != array, advice)
    return converted


def _refuse(name: str, array: Array, is_bad: Array, advice: str) -> None:
    if is_bad.any():
        at, more = first_true(is_bad), np.count_nonzero(is_bad) - 1
        others = f", and {more:,} more like it" if more else ""
        raise ValueError(f"The new {name} holds {array[at]}{at_index(at)}{others}. {advice}")


def first_true(flags: Array) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(np.argmax(flags), np.shape(flags))))


def at_index(at: tuple[int, ...]) -> str:
    return f" at index {at[0] if len(at) == 1 else at}" if at else ""
