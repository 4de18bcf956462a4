"""Local rewrites that leave less work, run together until none applies."""

from __future__ import annotations

from croton.graph.function_graph import Graph
from croton.passes import uses
from croton.passes.driver import Rules, rewrite
from croton.passes.rules import algebra, broadcasts, constants, indexing, products, sums, updates, views

RULES = Rules(*[module.RULES for module in (constants, broadcasts, views, algebra, products, sums, updates, indexing)])


def simplify(graph: Graph) -> Graph:
    facts = uses.Uses(graph)
    token = uses.CURRENT.set(facts)
    try:
        return rewrite(graph, RULES, facts.hand_on)
    finally:
        uses.CURRENT.reset(token)
