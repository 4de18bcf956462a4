"""One elimination serves every general routine on a matrix, and every step or call that does not change it.

This comes after unrolling, which writes out the whole routines on small matrices.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from croton.analysis.data import Data
from croton.graph.function_graph import Graph
from croton.graph.nodes import Node
from croton.ops.factored import Eliminate, Factored
from croton.ops.linalg import Adjugate, Determinant, Inverse, Solve
from croton.passes.walk import nodes_of, transform


def share_factors(graph: Graph, data: Data) -> Graph:
    routines = {x.outputs[0] for x in nodes_of(graph) if isinstance(x.op, Solve | Inverse | Determinant | Adjugate)}
    uses = Counter(x.inputs[0] for x in routines)
    sharing = {x for x in routines if uses[x.inputs[0]] > 1 or x.free != x.inputs[0].free}
    sharing |= {x for x in routines if data.is_data(x.inputs[0]) and not data.is_data(x)}

    def visit(node: Node, new: dict[Node, Node]) -> Sequence[Node] | None:
        if node.outputs[0] not in sharing:
            return None
        assert isinstance(node.op, Solve | Inverse | Determinant | Adjugate)
        a, *sides = (new[x] for x in node.inputs)
        return Factored(node.op).apply([*Eliminate().apply([a]), *sides])

    return transform(graph, visit) if sharing else graph
