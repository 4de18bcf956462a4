"""Points from which a chain can start, and what to tell the user when there is none."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from pymc.exceptions import SamplingError
from pymc.model import Model
from pytensor.gradient import NullTypeGradError

from croton.graph.types import Array
from croton.pymc.density import Density, Starts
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
