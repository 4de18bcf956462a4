"""Theano's tools for walking graphs, and the attributes that it gave variables and nodes."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import TypeVar, overload

import numpy as np

from croton.compile import Function
from croton.compile.function import runner_of
from croton.config import config
from croton.extending import Op
from croton.extending.derivatives import with_type_of
from croton.graph.errors import label
from croton.graph.traverse import toposort
from croton.graph.types import Array, TensorType
from croton.graph.variables import Apply, SharedVariable, Variable
from croton.ops.checks import GradientMark
from croton.tensor.conversion import TensorLike, as_tensor_variable
from croton.tensor.random import MRG_RandomStreams

_Item = TypeVar("_Item")


class TestValueError(AttributeError):
    """A variable has no test value."""


class MethodNotDefined(NotImplementedError):
    """An Op lacks an optional method."""


class ShapeError(NotImplementedError):
    """An Op's `infer_shape` cannot tell."""


@overload
def walk(
    nodes: Iterable[_Item], expand: Callable[[_Item], Iterable[_Item] | None], bfs: bool = True
) -> Iterator[_Item]: ...
@overload
def walk(
    nodes: Iterable[_Item],
    expand: Callable[[_Item], Iterable[_Item] | None],
    bfs: bool = True,
    return_children: bool = False,
) -> Iterator[_Item | tuple[_Item, list[_Item]]]: ...
def walk(
    nodes: Iterable[_Item],
    expand: Callable[[_Item], Iterable[_Item] | None],
    bfs: bool = True,
    return_children: bool = False,
) -> Iterator[_Item | tuple[_Item, list[_Item]]]:
    """Everything that `expand` reaches, once each, breadth first or depth first."""
    pending, seen = deque(nodes), {}
    while pending:
        item = pending.popleft() if bfs else pending.pop()
        if id(item) not in seen:
            seen[id(item)] = item
            children = list(expand(item) or ())
            yield (item, children) if return_children else item
            pending.extend(children)


def ancestors(variable_list: Iterable[Variable], blockers: Iterable[Variable] | None = None) -> list[Variable]:
    """The variables and all that they depend on, depth first and from the left."""
    stops = set(blockers or ())
    return list(walk(variable_list, lambda x: () if x in stops else reversed(x.inputs), bfs=False))


def inputs(variable_list: Iterable[Variable], blockers: Iterable[Variable] | None = None) -> list[Variable]:
    """The ancestors that no Op made: inputs, shared variables and constants."""
    return [x for x in ancestors(variable_list, blockers) if x.owner is None]


def variables(i: Iterable[Variable], o: Iterable[Variable]) -> list[Variable]:
    """The variables from inputs `i` to outputs `o`, each after those that it is made from."""
    stops = set(i)
    return toposort(o, lambda x: () if x in stops else x.inputs)


def io_toposort(inputs: Iterable[Variable], outputs: Iterable[Variable]) -> list[Apply]:
    """The nodes from inputs to outputs, each after those that it needs."""
    stops = set(inputs)
    return list(dict.fromkeys(x.owner for x in variables(stops, outputs) if x.owner and x not in stops))


@dataclass
class FunctionGraph:
    """A view of the graph between inputs and outputs, as it was written."""

    inputs: Sequence[Variable]
    outputs: Sequence[Variable]

    def toposort(self) -> list[Apply]:
        return io_toposort(self.inputs, self.outputs)

    @property
    def apply_nodes(self) -> set[Apply]:
        return set(self.toposort())

    @property
    def variables(self) -> set[Variable]:
        return set(variables(self.inputs, self.outputs))


def get_test_value(v: TensorLike) -> Array:
    x = as_tensor_variable(v)
    if isinstance(x, SharedVariable):
        return x.storage.borrow()
    if x.known is None and not hasattr(x.tag, "test_value"):
        raise TestValueError(f"There is no test value for {label(x)}.")
    return np.asarray(x.tag.test_value if x.known is None else x.known)


def get_debug_values(*given: TensorLike) -> list[Array | tuple[Array, ...]]:
    """The test values, as the one item of a list. It is empty if they are not being computed, or one is missing."""
    try:
        values = () if config.compute_test_value == "off" else tuple(map(get_test_value, given))
    except TestValueError:
        if config.compute_test_value == "raise":
            raise
        return []
    return [values[0] if len(values) == 1 else values] if values else []


class ViewOp(Op):
    """Its input. `Apply(view_op, [x], [y])` makes a variable of any class stand for `x`."""

    __props__ = ()

    def make_node(self, *inputs: TensorLike) -> Apply:
        (x,) = map(as_tensor_variable, inputs)
        return Apply(self, [x], [x.type()])

    def _primitive_for(self, node: Apply) -> GradientMark:
        with config.change_flags(compute_test_value="off"):
            node.inputs[0] = with_type_of(node.outputs[0], node.inputs[0])
        return GradientMark("same")


view_op = ViewOp()


def _maker(function: Function) -> SimpleNamespace:
    signature = runner_of(function).build.signature
    graph = FunctionGraph(signature.inputs, signature.results)
    return SimpleNamespace(fgraph=graph, inputs=signature.arguments, mode=runner_of(function).build.mode)


def _default_output(node: Apply) -> Variable:
    position = getattr(node.op, "default_output", None)
    if position is None and len(node.outputs) > 1:
        raise AttributeError(f"{node.op} has several outputs, and no default one.")
    return node.outputs[position or 0]


_ATTRIBUTES: dict[type, dict[str, object]] = {
    Variable: {
        "get_parents": lambda x: [x.owner] if x.owner else [],
        "auto_name": property(lambda x: f"auto_{x.serial}"),
        "real": property(lambda x: x),
        "imag": property(lambda x: x.zeros_like()),
        "conj": lambda x: x,
        "conjugate": lambda x: x,
        "transfer": lambda x, target: x,
    },
    Apply: {
        "get_parents": lambda node: list(node.inputs),
        "nin": property(lambda node: len(node.inputs)),
        "nout": property(lambda node: len(node.outputs)),
        "out": property(_default_output),
        "default_output": _default_output,
        "tag": property(lambda node: vars(node).setdefault("_tag", SimpleNamespace())),
    },
    TensorType: {
        "numpy_dtype": property(lambda type_: np.dtype(type_.dtype)),
        "filter_variable": lambda type_, x, allow_convert=True: with_type_of(type_(), as_tensor_variable(x)),
        "value_zeros": lambda type_, shape: np.zeros(shape, type_.dtype),
    },
    MRG_RandomStreams: {
        "multinomial_wo_replacement": lambda streams, size=None, n=1, pvals=None, **options: streams.choice(
            n, None, False, pvals, **options
        ),
    },
    Function: {
        "maker": property(_maker),
        "get_shared": lambda function: [x for x, *_ in runner_of(function).build.signature.shared],
        "value": property(lambda function: function),  # `f.value[name]` is `f[name]`
        "free": lambda function: None,
        "sync_shared": lambda function: None,
    },
}


def add_legacy_attributes() -> None:
    for owner, attributes in _ATTRIBUTES.items():
        for name, value in attributes.items():
            setattr(owner, name, value)
