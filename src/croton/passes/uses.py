"""What a rule may know of a node's users. The facts are taken before rewriting, and handed on to replacements."""

from __future__ import annotations

from contextvars import ContextVar

from croton.graph.function_graph import Graph
from croton.graph.nodes import Node
from croton.graph.value import is_float
from croton.ops import scalar
from croton.ops.checks import After
from croton.ops.elementwise import CAST, function_of
from croton.ops.loop import Element
from croton.ops.slices import Slice
from croton.ops.transpose import Transpose
from croton.ops.views import Broadcast, Reshape
from croton.passes.walk import nodes_of

_STEPS = (scalar.floor, scalar.ceil, scalar.trunc, scalar.round_even, scalar.round_away, scalar.floordiv, scalar.mod)
_VIEWS = (Transpose, Broadcast, After, Reshape)


class Uses:
    def __init__(self, graph: Graph) -> None:
        self.shared: set[Node] = set()
        self.rounded: set[Node] = set()
        user: dict[Node, Node] = {output: output for output in graph.outputs}
        for node in nodes_of(graph):
            for x in node.inputs:
                if user.setdefault(x, node.outputs[0]) is not node.outputs[0] and x not in self.shared:
                    self._mark_shared(x)
            if _is_step_function(node):
                for x in node.inputs:
                    self._mark_rounded(x)

    def _mark_shared(self, node: Node) -> None:
        self.shared.add(node)
        while type(node.op) in _VIEWS or function_of(node) is scalar.neg:
            node = node.inputs[0]
            self.shared.add(node)

    def _mark_rounded(self, node: Node) -> None:
        while type(node.op) in (*_VIEWS, Slice, Element) or function_of(node) in (CAST, scalar.neg):
            node = node.inputs[0]
        self.rounded.add(node)

    def hand_on(self, old: Node, new: Node) -> None:
        if old in self.shared:
            self._mark_shared(new)
        if old in self.rounded:
            self._mark_rounded(new)


def _is_step_function(node: Node) -> bool:
    function = function_of(node)
    if function is None or not is_float(node.inputs[0]):
        return False
    return function in _STEPS or function.kind == "comparison" or (function is CAST and not is_float(node))


CURRENT: ContextVar[Uses] = ContextVar("uses")


def is_shared(node: Node) -> bool:
    """Whether a node has other users, for which it would be computed in any case."""
    return node in CURRENT.get().shared


def is_rounded(node: Node) -> bool:
    """Whether a value goes straight into a function with steps, where a change in its last digit shows."""
    return node in CURRENT.get().rounded
