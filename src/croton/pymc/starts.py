"""Points from which a chain can start, and what to tell the user when there is none."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from pymc.exceptions import SamplingError
from pymc.model import Model
from pytensor.gradient import NullTypeGradError

from croton.compile import function
from croton.graph.types import Array
from croton.pymc.density import Density, Starts
from croton.pymc.foreign import one_call
from croton.tensor.conversion import Tensor

_TRIES = 500  # as many as nutpie makes


def are_finite(arrays: Sequence[Array]) -> bool:
    return all(np.isfinite(x).all() for x in arrays)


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
    if not are_finite(_evaluator(density, outputs, mode="REFERENCE")(point)):
        evaluate = _evaluator(density, outputs)
        if first_usable(start, 0, lambda own: are_finite(evaluate(own))) is None:
            check_start(density, point)


def check_start(density: Density, point: Sequence[Array]) -> None:
    """Raise, naming the variables at fault, unless the log-density and its gradient are finite at a point."""
    if problems := _of_values(density, point) or _of_terms(density, point) or _of_slopes(density, point):
        model = density.model
        with np.printoptions(threshold=8, precision=4):
            values = [f"  {x.name} = {value}" for x, value in zip(model.value_vars, point)]
        advice = "Check the data and the initial values. model.debug() may say more."
        raise SamplingError("\n".join(["No usable start was found.", *problems, "One start was:", *values, advice]))


def _evaluator(
    density: Density, outputs: Iterable[Tensor], mode: str | None = None
) -> Callable[[Sequence[Array]], list[Array]]:
    compiled = function(density.inputs, list(outputs), mode, on_unused_input="ignore", device="cpu", profile=False)

    def evaluate(point: Sequence[Array]) -> list[Array]:
        with one_call():
            return list(compiled(*[np.asarray(x, "float64") for x in point]))

    return evaluate


def _of_values(density: Density, point: Sequence[Array]) -> list[str]:
    model = density.model
    return [
        f"The initial value of {model.values_to_rvs[x].name} is not finite, or is outside its support."
        for x, value in zip(model.value_vars, point)
        if not are_finite([value])
    ]


def _of_terms(density: Density, point: Sequence[Array]) -> list[str]:
    terms = dict(zip(density.terms, map(float, _evaluator(density, density.terms.values())(point))))
    problems = [f"The log-density of {name} is {term}." for name, term in terms.items() if not np.isfinite(term)]
    if problems or np.isfinite(sum(terms.values())):
        return problems
    name = max(terms, key=lambda name: abs(terms[name]))
    return [f"The log-density of {name} is {terms[name]}, and the total overflows."]


def _of_slopes(density: Density, point: Sequence[Array]) -> list[str]:
    model = density.model
    variables = [model.values_to_rvs[x].name for x in model.continuous_value_vars]
    whole = _evaluator(density, density.gradient(list(density.terms)))(point)
    if not (spoiled := [k for k, slope in enumerate(whole) if not are_finite([slope])]):
        return []
    parts = {(name, k): slopes[k] for name in density.terms for slopes in [density.gradient([name])] for k in spoiled}
    culprits = [key for key, x in zip(parts, _evaluator(density, parts.values())(point)) if not are_finite([x])]
    return [
        f"The gradient of the log-density of {name} with respect to {variables[k]} is not finite."
        for name, k in culprits or [("the model", k) for k in spoiled]
    ]
