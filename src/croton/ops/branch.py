"""The lazy conditional."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from croton.graph.nodes import Node
from croton.graph.op import Op, Sizes
from croton.graph.types import Array, TensorType
from croton.graph.value import V, Value
from croton.ops.agreement import atoms, same
from croton.ops.elementwise import cast
from croton.ops.views import with_pattern


@dataclass(frozen=True)
class IfElse(Op, name="if_else"):
    """One of two values of one type, chosen by a bool scalar. The other is not computed, and may differ in shape.

    Its derivative is in `transforms`, which must guard all the work behind each side.
    """

    def __str__(self) -> str:
        return "ifelse"

    def result_type(self, condition: Value, if_true: Value, if_false: Value) -> TensorType:
        return if_true.type

    def sizes(self, condition: Node, if_true: Node, if_false: Node) -> Sizes:
        shape = []
        for a, b in zip(if_true.shape, if_false.shape):
            common = [atom for atom in atoms(a) if atom in atoms(b)]
            shape.append(same(*common) if common else self(condition, a, b))
        return Sizes(shape)

    def fold(self, condition: Node, if_true: Node, if_false: Node) -> Node | None:
        return None if condition.known is None else if_true if condition.known else if_false

    def demand(self, inputs: Sequence[V], values: Mapping[Any, Array]) -> Sequence[V]:
        return [inputs[1 if values[inputs[0]] else 2] if inputs[0] in values else inputs[0]]

    def run(self, outputs: Sequence[Value], values: Mapping[Any, Array]) -> Sequence[Array]:
        return [values[chosen] for chosen in self.demand(outputs[0].inputs, values)]

    def connected(self, inputs: Sequence[Value]) -> Sequence[int]:
        return (1, 2)

    def batch(self, inputs: Sequence[Node], batched: Sequence[bool], count: Node) -> None:
        """Batching its inputs would compute both sides."""


def ifelse(condition: V, if_true: V, if_false: V) -> V:
    pattern = [a and b for a, b in zip(if_true.broadcastable, if_false.broadcastable, strict=True)]
    return IfElse()(cast(condition, "bool"), with_pattern(if_true, pattern), with_pattern(if_false, pattern))
