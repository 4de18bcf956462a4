"""What a rule may know of a node's users. The facts are taken before rewriting, and handed on to replacements."""

from __future__ import annotations

from contextvars import ContextVar

from croton.graph.function_graph import Graph
from croton.graph.nodes import Node
from croton.graph.traverse import toposort
from croton.ops import scalar
from croton.ops.elementwise import function_of
from croton.ops.lowering import View
from croton.passes.decisions import decisive_values, exact_operands
from croton.passes.walk import nodes_of


class Uses:
    def __init__(self, graph: Graph) -> None:
        self.shared: set[Node] = set()
        self.decisive = decisive_values(nodes_of(graph))
        user: dict[Node, Node] = {output: output for output in graph.outputs}
        for node in nodes_of(graph):
            for x in node.inputs:
                if user.setdefault(x, node.outputs[0]) is not node.outputs[0] and x not in self.shared:
                    self._mark_shared(x)

    def _mark_shared(self, node: Node) -> None:
        self.shared.add(node)
        while (isinstance(node.op, View) and not node.op.selects) or function_of(node) is scalar.neg:
            node = node.inputs[0]
            self.shared.add(node)

    def hand_on(self, old: Node, new: Node) -> None:
        if old in self.shared:
            self._mark_shared(new)
        if old in self.decisive:
            self.decisive.update(toposort([new], lambda x: () if x in self.decisive else exact_operands(x)))


CURRENT: ContextVar[Uses] = ContextVar("uses")


def is_shared(node: Node) -> bool:
    """Whether a node has other users, for which it would be computed in any case."""
    return node in CURRENT.get().shared


def is_decisive(node: Node) -> bool:
    """See Note [One computation of a value]."""
    return node in CURRENT.get().decisive
