"""Points from which a chain can start, and what to tell the user when there is none."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike
from pymc.exceptions import SamplingError
from pymc.model import Model, modelcontext
from pytensor.gradient import NullTypeGradError

from croton.graph.types import Array
from croton.pymc.density import Density, Starts, starting_points
from croton.pymc.diagnosis import are_finite, evaluator, problems_at

_TRIES = 500  # as many as nutpie makes


def first_usable(start: Starts, seed: int, is_usable: Callable[[list[Array]], bool]) -> list[Array] | None:
    """The first of a seed's jittered starts that is usable, or None."""
    for own in (seed, *np.random.default_rng(seed).integers(2**30, size=_TRIES - 1)):
        if is_usable(point := start(own)):
            return point
    return None


def check_starts(model: Model, start: Starts) -> None:
    """`check_start`, if the gradient exists and no start has a finite one. Nothing is compiled if the first has."""
    if not model.continuous_value_vars:
        return
    density = Density(model, point := start(0))
    try:
        outputs = density.value_and_gradient()
    except (NotImplementedError, NullTypeGradError):
        return
    if not are_finite(evaluator(density, outputs, mode="REFERENCE")(point)):
        evaluate = evaluator(density, outputs)
        if first_usable(start, 0, lambda own: are_finite(evaluate(own))) is None:
            check_start(model, point)


def check_start(model: Model, point: Sequence[Array]) -> None:
    """Raise, with the causes, unless the log-density and its gradient are finite at a point."""
    if problems := problems_at(model, point):
        with np.printoptions(threshold=8, precision=4):
            values = [f"  {x.name} = {value}" for x, value in zip(model.value_vars, point)]
        advice = "Check the data and the initial values. croton.pymc.check(model, point) tries a point of your own."
        raise SamplingError("\n".join(["No usable start was found.", *problems, "One start was:", *values, advice]))


class Diagnosis(str):
    """Text that a prompt or a notebook shows as it is."""

    def __repr__(self) -> str:
        return str(self) or "The log-density and its gradient are finite here."


def check(model: Model | None = None, point: Mapping[str, ArrayLike] | ArrayLike | None = None) -> str:
    """Why the log-density or its gradient is not finite at a point. The text is empty if both are.

    `point` is an unconstrained vector, or has values for some variables by name, with or without their transforms.
    The others are at their initial values.
    """
    model = modelcontext(model)
    named = {str(getattr(x, "name", x)): value for x, value in point.items()} if isinstance(point, Mapping) else {}
    own = [x.name for x in model.value_vars]
    if unknown := named.keys() - {*own, *(x.name for x in model.free_RVs)}:
        raise ValueError(f"The point has {sorted(unknown)}, but the model's free variables are {own}.")
    start = starting_points(model, {x: np.asarray(y) for x, y in named.items() if x not in own}, jitter=False)(0)
    if point is not None and not isinstance(point, Mapping):
        flat, ends = np.asarray(point, "float64"), np.cumsum([0, *(x.size for x in start)])
        if flat.shape != (ends[-1],):
            raise ValueError(f"The point must be a dict or a vector of {ends[-1]}, but has the shape {flat.shape}.")
        named = {name: flat[k : k + x.size].reshape(x.shape) for name, x, k in zip(own, start, ends)}
    values = [np.asarray(named.get(name, x), "float64") for name, x in zip(own, start)]
    for name, x, value in zip(own, start, values):
        if value.shape != x.shape:
            raise ValueError(f"{name} has the shape {x.shape}, but its value in the point has {value.shape}.")
    return Diagnosis("\n".join(problems_at(model, values)))
