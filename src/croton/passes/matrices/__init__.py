"""The matrix algebra that an expert would do by hand. It runs on graphs that already hold their gradients.

Whether a rule gains depends on who else reads a matrix, and that changes as rules fire. So each sweep applies one
stage's rules once, with the readers counted afresh, and a later stage runs only when the earlier ones find nothing.
"""

from __future__ import annotations

from collections.abc import Sequence

from croton.analysis.matrix_forms import diagonal_index
from croton.graph.function_graph import Graph
from croton.graph.nodes import Node
from croton.ops.gather import Gather
from croton.ops.linalg import MatrixRoutine
from croton.ops.reductions import Dot
from croton.passes.driver import Rules, first_match
from croton.passes.matrices import (
    chains,
    definite,
    diagonals,
    inverses,
    kronecker,
    kronecker_adjoints,
    products,
    triangles,
)
from croton.passes.matrices.facts import CURRENT, Facts
from croton.passes.simplify import simplify
from croton.passes.walk import nodes_of, transform, updated

STAGES = (
    Rules(diagonals.RULES, kronecker.PRODUCTS, kronecker_adjoints.RULES, products.RULES),
    chains.RULES,
    inverses.RULES,
    Rules(triangles.RULES, kronecker.ROUTINES),
    definite.RULES,
)
_KINDS = (Dot, MatrixRoutine, Gather)
_MOST_SWEEPS = 16  # that change something


def optimise_matrices(graph: Graph) -> Graph:
    if not any(map(_is_matrix_work, nodes_of(graph))):
        return graph
    facts, result = Facts(graph), graph
    token = CURRENT.set(facts)
    try:
        for _ in range(_MOST_SWEEPS):
            before = result
            result = next((new for rules in STAGES if (new := _sweep(before, rules, facts)) is not before), before)
            if result is before:
                break
    finally:
        CURRENT.reset(token)
    return graph if result is graph else simplify(result)


def _is_matrix_work(node: Node) -> bool:
    return isinstance(node.op, _KINDS) and (type(node.op) is not Gather or diagonal_index(node) is not None)


def _sweep(graph: Graph, rules: Rules, facts: Facts) -> Graph:
    kinds: set[object] = set(rules.by_root)
    changed: set[Node] = set()

    def visit(node: Node, new: dict[Node, Node]) -> Sequence[Node]:
        if type(node.op) not in kinds and changed.isdisjoint(node.inputs):
            return node.outputs
        results = []
        for old, rebuilt in zip(node.outputs, updated(node, new)):
            facts.hand_on(old, rebuilt)
            results.append(first_match(rebuilt, rules))
            facts.hand_on(rebuilt, results[-1])
            if results[-1] is not old:
                changed.add(old)
        return results

    facts.start(graph)
    return transform(graph, visit) if any(type(node.op) in kinds for node in nodes_of(graph)) else graph
