"""The reference: a graph evaluated with each Op's NumPy form. It also folds constants and computes test values."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from croton.config import config
from croton.graph.errors import MissingInputError, explain, label
from croton.graph.faults import failure_of
from croton.graph.types import Array
from croton.graph.value import Computed, Value
from croton.graph.variables import SharedVariable, Variable

# Takes a value, its array and all the arrays so far. Gives the array to go on with.
Watcher: TypeAlias = Callable[[Any, Array, Computed], Array]
_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


@contextmanager
def watched_by(watcher: Watcher | None) -> Iterator[None]:
    """Show each result that is evaluated in the block to a watcher."""
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


def evaluate(roots: Sequence[Value], values: dict[Any, Array]) -> list[Array]:
    """The roots' values, which may be views of the given ones. All that is computed is added to `values`."""
    stack, watcher = list(reversed(roots)), _watcher.get()
    with np.errstate(all="ignore"):
        while stack:
            value = stack[-1]
            if value in values:
                stack.pop()
            elif value.op is None:
                values[value] = _leaf_value(value)
            elif missing := [x for x in value.op.demand(value.inputs, values) if x not in values]:
                stack.extend(reversed(missing))
            else:
                for output, result in zip(value.outputs, _run(value, values)):
                    array = np.asarray(result, output.dtype)
                    values.setdefault(output, watcher(output, array, values) if watcher else array)
    return [values[root] for root in roots]


def _leaf_value(leaf: Value) -> Array:
    assert isinstance(leaf, Variable)
    if isinstance(leaf, SharedVariable):
        return leaf.storage.get()
    if leaf.known is None:
        raise MissingInputError(f"No value was given for {label(leaf)}, which was made at\n{leaf.origin}")
    return np.asarray(leaf.known)


def _run(value: Value, values: Computed) -> Sequence[ArrayLike]:
    assert value.op is not None
    try:
        return value.op.run(value.outputs, values)
    except Exception as error:
        if isinstance(value, Variable) and not hasattr(error, "croton_variable"):
            error.croton_variable = value  # type: ignore[attr-defined]
            shapes = [(x, values[x].shape if x in values else None) for x in value.inputs]
            if len(error.args) == 1 and isinstance(error.args[0], str):
                error.args = (explain(error.args[0], value, shapes, failure_of(error)),)
            else:
                error.add_note(explain("", value, shapes))
        raise


def compute_test_values(outputs: Sequence[Variable]) -> None:
    """Set `tag.test_value` on new variables from those of their inputs, as the flag `compute_test_value` asks."""
    outputs = [x for x in outputs if not x.free]  # a value inside a loop is computed with the loop
    values: dict[Variable, Array] = {}
    pending = [x for output in outputs for x in output.inputs]
    seen = set(pending)
    while pending:
        x = pending.pop()
        if isinstance(x, SharedVariable) or x.known is not None:
            continue
        if hasattr(x.tag, "test_value"):
            try:
                values[x] = x.type.filter(x.tag.test_value, allow_downcast=True)
            except TypeError as error:
                raise TypeError(f"The test value of {label(x)} does not fit its type: {error}.") from None
        elif x.owner is not None:
            pending += [y for y in x.inputs if y not in seen]
            seen.update(x.inputs)
        else:
            message = f"Cannot compute a test value for {label(outputs[0])}: {label(x)} has no tag.test_value."
            if config.compute_test_value == "raise":
                raise ValueError(message)
            if config.compute_test_value == "warn":
                warnings.warn(message, stacklevel=2)
            return
    for output, result in zip(outputs, evaluate(outputs, values)):
        output.tag.test_value = result
