"""Which lengths of a model's free variables and data are compiled in, and which are left open."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

import numpy as np
from pymc.model import Model

from croton.graph.function_graph import intern_variables, variables_between
from croton.graph.leaves import Input, Size
from croton.graph.nodes import Interner, Node
from croton.graph.traverse import toposort
from croton.graph.types import Array
from croton.ir import costs
from croton.ops.agreement import static_size
from croton.pymc.translate import Translator
from croton.tensor.conversion import Tensor

Shape: TypeAlias = tuple[int | None, ...]  # None is an open length


def stated_lengths(data: Array) -> Shape:
    """Of some data that may change: those after the first that are short enough to be unrolled."""
    return tuple(n if axis and n <= costs.LONGEST_UNROLLED else None for axis, n in enumerate(data.shape))


def stated_shapes(model: Model, point: Sequence[Array], data: Mapping[object, Tensor]) -> list[Shape]:
    """Known lengths make quicker code, so one that follows only the columns of some data is not left open."""
    shapes: list[Shape] = [np.shape(x) for x in point]
    translator = Translator({}, "ignore")
    translator.data = data
    for k, value in enumerate(model.value_vars if data else ()):
        if None in value.type.shape:
            follows = _follows_data(*translator.tensors([model.values_to_rvs[value]]))
            follows = follows if len(follows) == value.ndim else [any(follows)] * value.ndim
            shapes[k] = tuple(None if f and n is None else m for m, f, n in zip(shapes[k], follows, value.type.shape))
    return shapes


def _follows_data(x: Tensor) -> list[bool]:
    def sources(node: Node) -> Sequence[Node]:
        is_columns = type(node.op) is Size and node.op.axis > 0 and type(node.inputs[0].op) is Input
        return () if is_columns else node.inputs

    order = variables_between((), [x])
    with Interner():
        leaves: dict[Tensor, Node] = {
            y: Input(k, y.type)() for k, y in enumerate(order) if y.owner is None and y.known is None
        }
        return [
            static_size(size) is None and any(type(node.op) is Input for node in toposort([size], sources))
            for size in intern_variables(order, leaves)[x].shape
        ]


def length_name(variable: str, axis: int) -> str:
    return f"the length of axis {axis} of {variable}"


def open_lengths(shapes: Mapping[str, Shape], point: Sequence[Array]) -> dict[str, Array]:
    return {
        length_name(name, axis): np.array(value.shape[axis], "int64")
        for (name, shape), value in zip(shapes.items(), point)
        for axis, n in enumerate(shape)
        if n is None
    }


def fit(shapes: Iterable[Shape], arrays: Iterable[Array]) -> bool:
    return all(n in (None, own) for shape, x in zip(shapes, arrays) for n, own in zip(shape, x.shape))
