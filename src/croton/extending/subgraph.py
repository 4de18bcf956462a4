"""A graph as a reusable operation, which may have its own gradient."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from croton.cloning import clone
from croton.config import config
from croton.extending.derivatives import Gradient, checked_gradients, with_type_of
from croton.extending.op import fitted_inputs
from croton.gradient import grad
from croton.graph.errors import MissingInputError, label
from croton.graph.function_graph import variables_between
from croton.graph.nodes import Node
from croton.graph.op import Op, Positions, Sizes
from croton.graph.types import Array, TensorType
from croton.graph.value import Computed, V, Value, is_float
from croton.graph.variables import SharedVariable, Variable, next_serial
from croton.ops.checks import Identity
from croton.ops.views import full_like
from croton.stored import stored_object, stored_value
from croton.tensor.conversion import Tensor, TensorLike, as_tensor_variable
from croton.tensor.elementwise import tensor_copy
from croton.tensor.written import own_results

# A function, an OpFromGraph, "default", or for one input a disconnected or null gradient.
_Rule: TypeAlias = Callable[..., object] | str | Gradient | None


def _is_default(rule: object) -> bool:
    return rule is None or (isinstance(rule, str) and rule == "default")


@stored_object("op_from_graph", "inputs outputs name _rule _rule_takes_outputs _pattern _shared")
class OpFromGraph:
    """`outputs` as an operation on `inputs`. Each use is a copy of the graph, compiled with all that is around it.

    `grad_overrides` is a function `(inputs, output_grads)` that gives the gradient of each input, or a list with one
    entry for each input: such a function for that input alone, "default", or a disconnected or null gradient.
    `lop_overrides` is the same for functions `(inputs, outputs, output_grads)`. Either may be an `OpFromGraph`.
    Other options, such as `inline`, have no effect.
    """

    def __init__(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[TensorLike],
        inline: bool = False,
        lop_overrides: _Rule | Sequence[_Rule] = "default",
        grad_overrides: _Rule | Sequence[_Rule] = "default",
        rop_overrides: _Rule | Sequence[_Rule] = "default",
        connection_pattern: Sequence[Sequence[bool]] | None = None,
        name: str | None = None,
        **options: object,
    ) -> None:
        if not isinstance(inputs, list | tuple) or not isinstance(outputs, list | tuple):
            raise TypeError("OpFromGraph takes a list of inputs and a list of outputs.")
        if "updates" in options or "givens" in options:
            raise TypeError("OpFromGraph takes no updates or givens. Pass them to function.")
        if not _is_default(rop_overrides):
            raise NotImplementedError("Rop is derived from the gradient, so give grad_overrides, not rop_overrides.")
        if not _is_default(lop_overrides) and not _is_default(grad_overrides):
            raise ValueError("Give lop_overrides or grad_overrides, not both.")
        self.inputs, self.outputs, self.name = list(inputs), [as_tensor_variable(y) for y in outputs], name
        self._rule_takes_outputs, self._pattern = not _is_default(lop_overrides), connection_pattern
        self._rule = lop_overrides if self._rule_takes_outputs else grad_overrides
        if not (_is_default(self._rule) or callable(self._rule) or isinstance(self._rule, list | tuple)):
            raise TypeError(
                f"An override must be a function, or a list with an entry for each input, not {self._rule!r}."
            )
        if isinstance(self._rule, list | tuple) and len(self._rule) != len(inputs):
            raise ValueError(f"There must be an override for each of the {len(inputs)} input(s).")
        listed = set(inputs)
        leaves = [x for x in variables_between(listed, self.outputs) if x.owner is None and x.known is None]
        self._shared = [x for x in leaves if x not in listed]
        for x in self._shared:
            if not isinstance(x, SharedVariable):
                raise MissingInputError(f"The outputs of {self} need {label(x)}, which is not among its inputs.")

    def __str__(self) -> str:
        return self.name or "OpFromGraph"

    def __call__(self, *arguments: TensorLike, return_list: bool = False) -> Any:
        fitted = fitted_inputs(self, arguments, [x.type for x in self.inputs])
        mark = next_serial()
        results = clone(self.outputs, dict(zip(self.inputs, fitted)))
        if not _is_default(self._rule) or self._pattern is not None:
            routed = _OwnGradient(self).apply([*fitted, *self._shared, *results])
            results = [_Routed()(y, route) for y, route in zip(results, routed)]
        results = own_results(results, mark, [*fitted, *self._shared])
        return results if return_list or len(results) != 1 else results[0]

    def _gradients(self, inputs: list[Tensor], outputs: list[Tensor], adjoints: list[Tensor]) -> list[object]:
        """For the inputs and then the shared variables. None marks one that takes its usual gradient."""
        arguments = [inputs, outputs, adjoints] if self._rule_takes_outputs else [inputs, adjoints]

        def by(rule: Callable[..., object]) -> object:
            if isinstance(rule, OpFromGraph):
                return rule(*[x for part in arguments for x in part], return_list=True)
            return rule(*arguments)

        if callable(self._rule):
            returned = by(self._rule)
            found: list[object] = list(returned) if isinstance(returned, list | tuple) else [returned]
        else:
            rules = self._rule if isinstance(self._rule, list | tuple) else [None] * len(inputs)
            found = [None if _is_default(rule) else by(rule) if callable(rule) else rule for rule in rules]
            found = [g[0] if isinstance(g, list) and len(g) == 1 else g for g in found]
        return found + [None] * len(self._shared)

    def _usual_gradients(self, operands: Sequence[Tensor], adjoints: Sequence[Tensor]) -> list[Tensor]:
        # Copies keep apart operands that are one variable, or that depend on each other.
        copies = [tensor_copy(x) for x in operands]
        results = [tensor_copy(y) for y in clone(self.outputs, dict(zip([*self.inputs, *self._shared], copies)))]
        known = dict(zip(results, adjoints))
        return list(grad(None, copies, None, "ignore", known_grads=known, return_disconnected="Disconnected"))


@stored_value("routed")
@dataclass(frozen=True)
class _Routed(Identity):
    """Its first operand, whose gradient goes to the second. That one is never computed."""

    def __str__(self) -> str:
        return "own_gradient"

    def fold(self, x: Node, route: Node) -> Node:
        return x

    def demand(self, inputs: Sequence[V], values: Computed) -> Sequence[V]:
        return inputs[:1]

    def run(self, outputs: Sequence[Value], values: Computed) -> Sequence[Array]:
        return [values[outputs[0].inputs[0]]]

    def connected(self, inputs: Sequence[Value]) -> Positions:
        return (1,)

    def tangents(self, tangents: Sequence[V | None], outputs: Sequence[V]) -> Sequence[V | None]:
        return tangents[1:]


@stored_object("own_gradient", "graph count")
class _OwnGradient(Op):
    """Gathers the adjoints of a subgraph's results for its rule. Its inputs are the operands, then the results."""

    foldable = False

    def __init__(self, graph: OpFromGraph) -> None:
        self.graph, self.count = graph, len(graph.inputs) + len(graph._shared)

    def __str__(self) -> str:
        return str(self.graph)

    def result_types(self, *inputs: Value) -> Sequence[TensorType]:
        return [y.type for y in inputs[self.count :]]

    def result_sizes(self, *inputs: Node) -> Sequence[Sizes]:
        return [Sizes(y.shape) for y in inputs[self.count :]]

    def run(self, outputs: Sequence[Value], values: Computed) -> Sequence[Array]:
        return [values[y] for y in outputs[0].inputs[self.count :]]

    def connected(self, inputs: Sequence[Value]) -> Positions:
        pattern = self.graph._pattern or ()
        return [k for k in range(self.count) if k >= len(pattern) or any(pattern[k])]

    def derivatives(self, adjoints: Sequence[Any], positions: Positions, outputs: Sequence[Any]) -> list[Any]:
        operands, results = list(outputs[0].inputs[: self.count]), outputs[0].inputs[self.count :]
        results = [_Routed()(y, route) for y, route in zip(results, outputs)]
        given = [
            full_like(y, 0, y.dtype if is_float(y) else config.floatX) if g is None else with_type_of(y, g)
            for g, y in zip(adjoints, results)
        ]
        found = self.graph._gradients(operands[: len(self.graph.inputs)], results, given)
        if len(found) == self.count and any(found[k] is None for k in positions):
            found = [usual if g is None else g for g, usual in zip(found, self.graph._usual_gradients(operands, given))]
        return checked_gradients(self, found, operands, positions)
