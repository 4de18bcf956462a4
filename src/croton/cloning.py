"""Copies of expressions, with some of their variables replaced."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from croton.config import config
from croton.graph.errors import label
from croton.graph.traverse import substitute, toposort
from croton.graph.variables import Variable
from croton.ops.elementwise import cast
from croton.ops.views import with_pattern
from croton.tensor.conversion import Tensor, TensorLike, as_tensor_variable, constant


def clone(
    output: Any,
    replace: Mapping[Variable, TensorLike] | Iterable[tuple[Variable, TensorLike]] | None = None,
    strict: bool = True,
    share_inputs: bool = True,
) -> Any:
    """An expression, or a list of them, with replacements made all at once. What they do not reach is reused.

    With `strict`, a replacement must have its variable's dtype; without, it is cast. Without `share_inputs`, the
    remaining inputs are new variables too, and a shared variable's copy has the same storage.
    """
    several = isinstance(output, list | tuple)
    outputs = [as_tensor_variable(x) for x in (output if several else [output])]
    pairs = replace.items() if isinstance(replace, Mapping) else replace or ()
    with config.change_flags(compute_test_value="off"):
        replacements = {old: _replacement(old, new, strict) for old, new in pairs}
    order = toposort(outputs, lambda x: () if x in replacements else x.inputs)
    if not share_inputs:
        replacements = {x: x.clone() for x in order if x.owner is None and x.known is None} | replacements
    # A copy keeps its original's test value, as in Theano, so a replacement needs none.
    with config.change_flags(compute_test_value="off"):
        copies = dict(zip(order, substitute(order, replacements)))
    for old, new in copies.items():
        if new is not old and old not in replacements:
            vars(new.tag).update(vars(old.tag))
            vars(new.tag).pop("stands_for", None)  # it names variables of the old graph
    return [copies[x] for x in outputs] if several else copies[outputs[0]]


def _replacement(old: Variable, value: TensorLike, strict: bool) -> Tensor:
    if not isinstance(old, Variable):
        raise TypeError(f"Only a variable can be replaced, not {old!r}.")
    if not isinstance(value, Variable):
        try:
            value = constant(old.type.filter(value))
        except TypeError as error:
            raise TypeError(f"Cannot replace {label(old)} with this value: {error}.") from None
    if value.ndim != old.ndim or (strict and value.dtype != old.dtype):
        raise TypeError(f"Cannot replace {label(old)}, a {old.type}, with {label(value)}, a {value.type}.")
    return with_pattern(cast(value, old.dtype), old.broadcastable)
