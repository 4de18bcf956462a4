"""The primitive behind a user's Op. The two are kept apart, so that the user's class may have any attribute."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from croton.config import config
from croton.extending.derivatives import checked_gradients, checked_tangents, with_type_of
from croton.gradient import DisconnectedType
from croton.graph.evaluate import compute_test_values
from croton.graph.function_graph import intern_variables, variables_between
from croton.graph.leaves import shape_of
from croton.graph.nodes import Node, current_interner
from croton.graph.op import Positions, Sizes, as_the_user_builds, building
from croton.graph.types import Array, TensorType
from croton.graph.value import V, Value
from croton.graph.variables import Apply
from croton.ops.external import External
from croton.ops.sizes import as_size
from croton.ops.views import full_like
from croton.stored import stored_object
from croton.tensor.conversion import Tensor, integer_scalar


@stored_object("callback", "_op _input_types _output_types")
class Callback(External):
    """A user's Op, for inputs and results of given types."""

    modes_agree = False

    def __init__(self, op: Any, inputs: Sequence[Value], outputs: Sequence[Value]) -> None:
        self._op = op
        self._input_types, self._output_types = tuple(x.type for x in inputs), tuple(y.type for y in outputs)

    def __eq__(self, other: object) -> bool:
        return (
            type(other) is Callback
            and (self._input_types, self._output_types) == (other._input_types, other._output_types)
            and (self._op is other._op or bool(self._op == other._op))
        )

    def __hash__(self) -> int:
        return hash((type(self._op), self._output_types))  # the user's Op need not be hashable

    def __str__(self) -> str:
        return str(self._op)

    def __getattr__(self, name: str) -> Callable[..., object]:
        """A variable's `op` is this object, on which a user's subclass of variables may call its Op's methods."""
        if name.startswith("_") or not inspect.ismethod(method := getattr(self._op, name, None)):
            raise AttributeError(name)
        return method

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_node"}

    @functools.cached_property
    def _node(self) -> Apply:
        """What the user's methods get as `node`: the Op, applied to blank variables of the right types."""
        with as_the_user_builds():
            return Apply(self._op, [type_() for type_ in self._input_types], [type_() for type_ in self._output_types])

    def apply(self, inputs: Sequence[V]) -> Sequence[V]:
        if building.interner is not None:
            return super().apply(inputs)
        outputs: list[Any] = [type_() for type_ in self._output_types]
        node = Apply(self._op, inputs, outputs)  # type: ignore[arg-type]
        if config.compute_test_value != "off":
            compute_test_values(node.outputs)
        return outputs

    def result_types(self, *inputs: Value) -> Sequence[TensorType]:
        return self._output_types

    def result_sizes(self, *inputs: Node) -> Sequence[Sizes]:
        shapes = self._inferred_shapes()
        if shapes is None:
            return super().result_sizes(*inputs)
        leaves, interner = dict(zip(self._node.inputs, inputs)), current_interner()
        origins = interner.origins
        order = variables_between(leaves, [size for shape in shapes for size in shape if size is not None])
        if any(x.owner is None and x.known is None and x not in leaves for x in order):
            return super().result_sizes(*inputs)  # they depend on something that is not an input
        nodes = dict(leaves)
        for x in order:
            if x not in nodes:
                if x.op is None:
                    nodes.update(intern_variables([x], {}))
                    interner.origins = origins
                else:
                    nodes.update(zip(x.outputs, interner.apply(x.op, [nodes[y] for y in x.inputs])))
        return [Sizes([None if size is None else as_size(nodes[size]) for size in shape]) for shape in shapes]

    def _inferred_shapes(self) -> list[list[Tensor | None]] | None:
        """By the Op's `infer_shape`, in terms of `_node`'s inputs. None stands for what it does not say."""
        infer, node = getattr(self._op, "infer_shape", None), self._node
        if infer is None:
            return None
        takes_graph = len(inspect.signature(infer).parameters) == 3
        with as_the_user_builds():
            try:
                shapes = infer(*[None] * takes_graph, node, [tuple(shape_of(x)) for x in node.inputs])
            except NotImplementedError:
                return None
            ranks = [y.ndim for y in node.outputs]
            shapes = [[None] * ndim if shape is None else list(shape) for shape, ndim in zip(shapes, ranks)]
            if [len(shape) for shape in shapes] != ranks:
                raise ValueError(f"{self}.infer_shape must give shapes of the lengths {ranks}, but gave {shapes}.")
            return [
                [None if n is None or unit else integer_scalar(n, "A size") for n, unit in zip(shape, y.broadcastable)]
                for shape, y in zip(shapes, node.outputs)
            ]

    def compute(self, *arrays: Array) -> Sequence[Array]:
        written = {k for positions in getattr(self._op, "destroy_map", {}).values() for k in positions}
        cells: list[list[object]] = [[None] for _ in self._output_types]
        self._op.perform(self._node, [np.array(x) if k in written else x for k, x in enumerate(arrays)], cells)
        return [self._result(position, value) for position, (value,) in enumerate(cells)]

    def _result(self, position: int, value: object) -> Array:
        type_ = self._output_types[position]
        if value is None:
            raise TypeError(f"{self}.perform left output {position} unset. Assign to output_storage[{position}][0].")
        try:
            return type_.filter(value, allow_downcast=True)
        except TypeError as error:
            raise TypeError(f"Output {position} of {self} must be a {type_}, but {error}.") from None

    def connected(self, inputs: Sequence[Value]) -> Positions:
        if not hasattr(self._op, "connection_pattern"):
            return range(len(inputs))
        return [k for k, row in enumerate(self._op.connection_pattern(self._node)) if any(row)]

    # A user's rules take only variables, which are all that the transforms give them.

    def derivatives(self, adjoints: Sequence[Any], positions: Positions, outputs: Sequence[Any]) -> list[Any]:
        if not positions:
            return []
        given = [DisconnectedType()() if g is None else with_type_of(y, g) for g, y in zip(adjoints, outputs)]
        inputs = list(outputs[0].inputs)
        return checked_gradients(self, self._op.L_op(inputs, list(outputs), given), inputs, positions)

    def tangents(self, tangents: Sequence[Any], outputs: Sequence[Any]) -> list[Any] | None:
        """By the Op's `R_op`. If it has none, or that declines for these inputs, its gradient serves."""
        if not hasattr(self._op, "R_op"):
            return None
        inputs = list(outputs[0].inputs)
        points = [full_like(x, 0) if tangent is None else tangent for x, tangent in zip(inputs, tangents)]
        try:
            returned = self._op.R_op(inputs, points)
        except NotImplementedError:
            return None
        return checked_tangents(self, returned, outputs)
