"""Primitives that are written in terms of others, and keep their own name in users' graphs."""

from __future__ import annotations

from collections.abc import Sequence

from numpy.typing import ArrayLike

from croton.graph.evaluate import evaluate
from croton.graph.nodes import Node
from croton.graph.op import Op, as_the_user_builds
from croton.graph.types import TensorType
from croton.graph.value import Computed, V, Value


class Composite(Op):
    """An Op with one result and one rule, its `definition`. The compiler and the transforms work on that instead."""

    def definition(self, *inputs: V) -> V:
        raise NotImplementedError

    def result_type(self, *inputs: Value) -> TensorType:
        with as_the_user_builds():
            return self.definition(*[x.type.variable_class(x.type) for x in inputs]).type

    def fold(self, *inputs: Node) -> Node:
        return self.definition(*inputs)

    def run(self, outputs: Sequence[Value], values: Computed) -> Sequence[ArrayLike]:
        with as_the_user_builds():
            blanks = [x.type.variable_class(x.type) for x in outputs[0].inputs]
            result = self.definition(*blanks)
        return evaluate([result], {blank: values[x] for blank, x in zip(blanks, outputs[0].inputs)})
