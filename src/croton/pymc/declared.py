"""The shapes that an Op declares for its results, so that asking for one need not run it."""

from __future__ import annotations

from collections.abc import Sequence

from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.tensor import as_tensor_variable, constant
from pytensor.tensor.random.op import RandomVariable

from croton.graph.traverse import toposort
from croton.graph.types import INTEGERS
from croton.pymc.adjoints import operands_of
from croton.pymc.foreign import is_numeric, static_shape


def detached(node: Apply) -> Apply:
    """A copy of a node on new inputs, except for constants. What is built from it cannot reach the node's graph."""
    inputs = [x if isinstance(x, Constant) else x.type() for x in node.inputs]
    return Apply(node.op, inputs, [x.type() for x in node.outputs])


def declared_shapes(node: Apply) -> dict[int, list[Variable]]:
    """By position, the shape of each result whose type leaves it open, where the Op can give it from its inputs."""
    unknown = [k for k, x in enumerate(node.outputs) if None in static_shape(x)]
    try:
        shapes = _inferred(node) if unknown else ()
        found = {k: [as_tensor_variable(size) for size in shapes[k]] for k in unknown}
    except Exception:  # declaring is optional, and PyTensor too goes on without it
        return {}
    return {
        k: shape
        for k, shape in found.items()
        if len(shape) == node.outputs[k].type.ndim
        and all(size.ndim == 0 and size.dtype in INTEGERS for size in shape)
        and set(node.outputs).isdisjoint(toposort(shape, operands_of))
    }


def _shape_of(x: Variable) -> tuple[Variable, ...]:
    """Known sizes are constants, by which an Op tells which axes broadcast."""
    return tuple(x.shape[k] if n is None else constant(n, dtype="int64") for k, n in enumerate(static_shape(x)))


def _inferred(node: Apply) -> Sequence[Sequence[Variable | int]]:
    """A shape for each result. That of a result which is not an array is not to be read."""
    op = node.op
    if isinstance(op, RandomVariable):
        shape = op._infer_shape(node.inputs[1], node.inputs[2:])
        return [[], [shape[axis] for axis in range(node.outputs[1].type.ndim)]]
    shapes = [_shape_of(x) if is_numeric(x) else None for x in node.inputs]
    try:
        return list(op.infer_shape(node, shapes))
    except TypeError:  # older versions pass the graph first
        return list(op.infer_shape(None, node, shapes))
