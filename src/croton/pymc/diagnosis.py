"""Why a model's log-density or gradient is not finite at a point: which variable, row, line and cause."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from pymc.model import Model
from pytensor.gradient import NullTypeGradError
from pytensor.graph.basic import Variable
from pytensor.tensor.subtensor import AdvancedIncSubtensor

from croton.compile import function
from croton.gradient import grad
from croton.graph.evaluate import evaluate
from croton.graph.traverse import toposort
from croton.graph.types import Array
from croton.graph.value import is_float
from croton.pymc.causes import Causes, Index, element, number
from croton.pymc.data import at_index, first_true
from croton.pymc.density import Density
from croton.pymc.foreign import one_call
from croton.tensor.conversion import Tensor, as_tensor_variable
from croton.transforms.reverse.paths import dependents


def are_finite(arrays: Sequence[Array]) -> bool:
    return all(np.isfinite(x).all() for x in arrays)


def evaluator(
    density: Density, outputs: Iterable[Tensor], mode: str | None = None
) -> Callable[[Sequence[Array]], list[Array]]:
    compiled = function(density.inputs, list(outputs), mode, on_unused_input="ignore", device="cpu", profile=False)

    def evaluated(point: Sequence[Array]) -> list[Array]:
        with one_call():
            return list(compiled(*[np.asarray(x, "float64") for x in point]))

    return evaluated


def problems_at(model: Model, point: Sequence[Array]) -> list[str]:
    """A paragraph for each. Bad values hide bad terms, and those bad slopes."""
    density, point = Density(model, point), [np.asarray(x, "float64") for x in point]
    with one_call():
        return _of_values(density, point) or _of_terms(density, point) or _of_slopes(density, point)


def _of_values(density: Density, point: Sequence[Array]) -> list[str]:
    names = [density.model.values_to_rvs[x].name for x in density.model.value_vars]
    return [
        f"The initial value of {name} is not finite, or is outside its support{at_index(first_true(~np.isfinite(x)))}."
        f"\n{density.origin_of(name)}"
        for name, x in zip(names, point)
        if not are_finite([x])
    ]


def _of_terms(density: Density, point: Sequence[Array]) -> list[str]:
    terms = dict(zip(density.terms, map(float, evaluator(density, density.terms.values())(point))))
    if bad := [name for name, term in terms.items() if not np.isfinite(term)]:
        # A failed check of a parameter spoils every row, and so would hide the row at fault.
        unchecked = Density(density.model, point, checks="ignore")
        return [_of_rows(unchecked, name, terms[name], point) for name in bad]
    if np.isfinite(sum(terms.values())):
        return []
    name = max(terms, key=lambda name: abs(terms[name]))
    return [f"The log-density of {name} is {terms[name]}, and the total overflows.\n{density.origin_of(name)}"]


def _of_rows(unchecked: Density, name: str, total: float, point: Sequence[Array]) -> str:
    model, term, origin = unchecked.model, unchecked.their_terms[name], unchecked.origin_of(name)
    (rows,) = evaluator(unchecked, [unchecked.rows(name)])(point)
    given = model.rvs_to_values.get(model[name])
    causes = Causes(unchecked, point, given)
    checks = [(check, _by_row(check.fails, rows.shape)) for check in causes.failed_checks(term)]
    is_bad = np.logical_or.reduce([~np.isfinite(rows), *(fails for _, fails in checks)])
    if not is_bad.any():
        return f"The log-density of {name} is {total}.\n{origin}\n  {_unseen_check(model, name, point)}"
    at, more = first_true(is_bad), np.count_nonzero(is_bad) - 1
    failed = next((check for check, fails in checks if fails[at]), None)
    cause = causes.of_check(failed, at) if failed else causes.of_number(term, at)
    text = f"The log-density of {name} is {total}"
    if at:
        text += f", first{at_index(_in_the_data(causes, name, at))}"
    if model[name] in model.observed_RVs and (values := causes.value(given)) is not None and (at or not values.ndim):
        with np.printoptions(threshold=8), contextlib.suppress(IndexError):
            row = values[at] if values.ndim > len(at) else element(values, at)
            text += f", where the observed value is {row if np.ndim(row) else number(row)}"
    others = f"{more:,} more" if more else "No other"
    count = f" {others} of its {rows.size:,} terms {'are' if more > 1 else 'is'} at fault." if at else ""
    return f"{text}.{count}\n{origin}\n  {cause}"


def _by_row(fails: Array, shape: Index) -> Array:
    """A condition may have the axes of an event too. One that fits neither way counts against every row."""
    for own in (fails, *(fails.any(tuple(range(-k, 0))) for k in range(1, fails.ndim + 1))):
        with contextlib.suppress(ValueError):
            return np.broadcast_to(own, shape)
    raise AssertionError("a scalar fits any shape")


def _unseen_check(model: Model, name: str, point: Sequence[Array]) -> str:
    """One inside a loop, for example."""
    raising = Density(model, point, checks="raise")
    try:
        evaluator(raising, [raising.terms[name]], "REFERENCE")(point)
    except ValueError as error:
        return f'The condition "{str(error).splitlines()[0]}" fails.'
    return "Each of its terms is finite, but their sum overflows."


def _in_the_data(causes: Causes, name: str, at: Index) -> Index:
    """Where some data are missing, PyMC makes a variable of the rest, and writes it into one with the whole shape."""
    whole: Variable | None = causes.model.named_vars.get(name.removesuffix("_observed"))
    node = whole.owner if whole is not None and whole.name != name else None
    while node is not None and len(node.inputs) == 1:
        node = node.inputs[0].owner
    if node is None or not isinstance(node.op, AdvancedIncSubtensor) or len(at) != 1:
        return at
    indices = [causes.value(x) for x in node.inputs[2:]]
    places = [part for x in indices if x is not None for part in (np.nonzero(x) if x.dtype == bool else [x])]
    return tuple(int(part[at]) for part in places) or at


def _of_slopes(density: Density, point: Sequence[Array]) -> list[str]:
    model = density.model
    try:
        whole = evaluator(density, density.gradient(list(density.terms)))(point)
    except (NotImplementedError, NullTypeGradError):
        return []
    if not (spoiled := [k for k, slope in enumerate(whole) if not are_finite([slope])]):
        return []
    parts = {(name, k): slopes[k] for name in density.terms for slopes in [density.gradient([name])] for k in spoiled}
    found = {key: x for key, x in zip(parts, evaluator(density, parts.values())(point)) if not are_finite([x])}
    problems = []
    for (name, k), slope in (found or {("the model", k): whole[k] for k in spoiled}).items():
        value, at = model.continuous_value_vars[k], first_true(~np.isfinite(slope))
        free = model.values_to_rvs[value].name
        text = f"The gradient of the log-density of {name} with respect to {free} is {slope[at]}{at_index(at)}."
        if found:
            cause = _steep_operation(density, density.terms[name], density.inputs[model.value_vars.index(value)], point)
            text += f"\n{density.origin_of(name)}{cause}"
        problems.append(text)
    return problems


def _steep_operation(density: Density, term: Tensor, x: Tensor, point: Sequence[Array]) -> str:
    """From `x`, follow the values whose adjoints are not finite, to an operation whose own adjoint is."""
    order = [y for y in toposort([term]) if not y.free]
    varying = dependents(order, lambda y: y.inputs, [x])
    between = [y for y in order if y in varying and is_float(y)]
    values, users = dict(zip(density.inputs, point)), defaultdict[Tensor, list[Tensor]](list)
    try:
        adjoints = dict(zip(between, evaluate(grad(term, between, disconnected_inputs="ignore"), values)))
    except NotImplementedError:  # only PyTensor knows a derivative
        return ""
    for y in between:
        for operand in y.inputs:
            users[operand].append(y)
    while following := [y for y in users[x] if not are_finite([adjoints[y]])]:
        x = following[0]
    for y in users[x]:
        known = {y: as_tensor_variable(adjoints[y])}
        (slope,) = evaluate([grad(None, x, disconnected_inputs="ignore", known_grads=known)], values)
        if not are_finite([slope]):
            at = first_true(~np.isfinite(slope))
            there = f"{number(evaluate([x], values)[0][at])}{at_index(at)}"
            return f"\n  It comes from the derivative of {y.op}, whose operand is {there}:\n{y.origin}"
    return ""
