"""PyTensor's graphs as ours. An Op with no rule runs through its own `perform`."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from pytensor.graph.basic import Constant
from pytensor.graph.utils import MissingInputError

from croton.graph import leaves
from croton.graph.origins import Origin, attributed_to, current_origin, is_library_file
from croton.graph.traverse import toposort
from croton.ops import views
from croton.pymc.adjoints import is_smooth
from croton.pymc.declared import declared_shapes, detached
from croton.pymc.foreign import as_constant, conformed, is_numeric, performed
from croton.pymc.takeover import with_own_gradients
from croton.tensor.conversion import Tensor

# (translator, PyTensor's node, *our operands) -> our result or results
Rule: TypeAlias = Callable[..., Any]
_RULES: dict[str, Rule] = {}
_TAKING_OBJECTS: set[Rule] = set()


class Unsupported(Exception):
    """A rule does not cover this use of its Op."""


def rule(*class_names: str, takes_objects: bool = False) -> Callable[[Rule], Rule]:
    """Register the rule for some Ops and their subclasses. They go by name, as their modules vary by version."""

    def register(function: Rule) -> Rule:
        _RULES.update(dict.fromkeys(class_names, function))
        if takes_objects:
            _TAKING_OBJECTS.add(function)
        return function

    return register


def known_name(kind: type, names: Any) -> str | None:
    """The nearest of a class's ancestors that is among `names`, unless a nearer one computes something else."""
    for ancestor in kind.__mro__:
        if ancestor.__name__ in names and ancestor.__module__.startswith(("pytensor.", "pymc.")):
            return ancestor.__name__
        if not {"perform", "impl"}.isdisjoint(vars(ancestor)):
            break
    return None


@functools.cache
def _rule_for_class(kind: type) -> Rule | None:
    # An Op on named axes may have the name of a plain one, as Dot does.
    has_named_axes = any(ancestor.__name__ == "XOp" for ancestor in kind.__mro__)
    return _RULES.get(known_name(kind, ["XOp"] if has_named_axes else _RULES) or "")


def rule_for(op: Any) -> Rule | None:
    return _rule_for_class(op.__class__)


@functools.cache
def _has_users_derivative(kind: type) -> bool:
    users = [ancestor for ancestor in kind.__mro__ if not ancestor.__module__.startswith(("pytensor.", "pymc."))]
    return any(not {"pullback", "L_op", "grad"}.isdisjoint(vars(ancestor)) for ancestor in users)


def user_line(variable: Any) -> Origin | None:
    """The innermost line of the user's in the stack that PyTensor recorded for a variable."""
    for stack in getattr(variable.tag, "trace", None) or ():
        for file, line, *_ in reversed(stack):
            if file and not is_library_file(file):
                return Origin(file, line)
    return None


def with_sizes(x: Tensor, sizes: Sequence[int | None]) -> Tensor:
    """`x`, with the sizes that are known stated. They are checked once, and kernels are built for them."""
    if all(size in (None, 1) and (unit or size is None) for size, unit in zip(sizes, x.broadcastable)):
        return x
    shape = [own if size is None else size for size, own in zip(sizes, leaves.shape_of(x))]
    return views.broadcast(x, shape, [unit or size == 1 for size, unit in zip(sizes, x.broadcastable)])


class Translator:
    """`values` has what each of PyTensor's variables has become: one of our variables, or a Held object.

    `checks` is what a distribution's failed check of its parameters does: "raise", give "-inf", or nothing ("ignore").
    """

    def __init__(self, values: dict[Any, Any], checks: str = "raise") -> None:
        self.values, self.checks = values, checks
        # Where work is put that has no line of the user's, and a last word on every origin.
        self.default_origin = current_origin()
        self.relabel: Callable[[Origin], Origin] = lambda origin: origin
        # The nodes whose translations our `grad` must not cross, as only PyTensor knows their derivatives.
        self.foreign: list[Any] = []
        # A trial only finds those nodes, for Note [Taking over gradients].
        self.is_trial = False
        self.checked: dict[Tensor, Tensor] = {}  # what each check gives if it holds

    def translate(self, outputs: Sequence[Any]) -> list[Any]:
        values = self.values
        for variable in toposort(outputs, lambda x: () if x in values or x.owner is None else x.owner.inputs):
            if variable in values:
                continue
            origin = user_line(variable) or self.default_origin
            with attributed_to(self.relabel(origin)):
                if (node := variable.owner) is None:
                    values[variable] = _fixed(variable)
                    continue
                outer, self.default_origin = self.default_origin, origin
                for output, result in zip(node.outputs, self.apply(node, [values[x] for x in node.inputs])):
                    values.setdefault(output, result)
                self.default_origin = outer
        return [values[x] for x in outputs]

    def inner(self, inputs: Sequence[Any], operands: Sequence[Any], outputs: Sequence[Any]) -> list[Any]:
        """The results of a whole graph, such as an Op's inner one, on our operands."""
        new = functools.partial(self._for_graph, inputs, operands)
        return new().translate(outputs) if self.is_trial else with_own_gradients(new, outputs)

    def _for_graph(self, inputs: Sequence[Any], operands: Sequence[Any]) -> Translator:
        inner = copy.copy(self)
        inner.values = dict(zip(inputs, operands, strict=True))
        return inner

    def apply(self, node: Any, operands: Sequence[Any]) -> list[Any]:
        """The results of one node on our operands."""
        found, foreign_before = rule_for(node.op), len(self.foreign)
        try:
            if found is None or not (found in _TAKING_OBJECTS or all(map(is_numeric, (*node.inputs, *node.outputs)))):
                raise Unsupported
            made = found(self, node, *operands)
        except Unsupported:
            if any(map(is_smooth, node.inputs)) and any(map(is_smooth, node.outputs)):
                self.foreign.append(node)
            return performed(node, operands, self._promised_sizes(node, operands))
        ops: list[Any] = [node.op, getattr(node.op, "scalar_op", None), getattr(node.op, "core_op", None)]
        if len(self.foreign) > foreign_before or any(_has_users_derivative(op.__class__) for op in ops):
            self.foreign.append(node)
        results = made if isinstance(made, list | tuple) else [made]
        return [conformed(result, output) for result, output in zip(results, node.outputs, strict=True)]

    def _promised_sizes(self, node: Any, operands: Sequence[Any]) -> dict[int, list[Tensor]]:
        """The sizes that an Op declares for its results, so that asking for them runs and draws nothing."""
        alone = (
            node if hasattr(node.op, "rng_fn") else detached(node)
        )  # a draw's size shows its length by how it is made
        inner = self._for_graph(alone.inputs, operands)
        return {k: list(map(views.as_index, inner.translate(shape))) for k, shape in declared_shapes(alone).items()}


def _fixed(leaf: Any) -> Any:
    """A constant, or the present value of a shared variable that is not among the inputs."""
    if not isinstance(leaf, Constant) and not hasattr(leaf, "get_value"):
        raise MissingInputError(f"The result depends on {leaf}, which was given no value.")
    return as_constant(leaf, leaf.data if isinstance(leaf, Constant) else leaf.get_value())
