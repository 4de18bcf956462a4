"""The passes, in order. Each takes a Graph and gives an equal one, and runs inside `with Interner():`."""

from __future__ import annotations

from collections.abc import Callable

from croton.graph.function_graph import Graph
from croton.passes.loop_guard import list_invariants
from croton.passes.loop_merge import merge_loops
from croton.passes.loop_prune import prune_loops, read_last_values
from croton.passes.loop_split import split_loops
from croton.passes.lower import lower, lower_required
from croton.passes.simplify import simplify
from croton.passes.stabilise import stabilise
from croton.passes.walk import loops_of


def optimise_loops(graph: Graph) -> Graph:
    if not loops_of(graph):
        return graph
    return simplify(split_loops(prune_loops(read_last_values(merge_loops(graph)))))


# Stable forms come first, since simplifying takes their patterns apart. Invariants are listed when all else is done.
PIPELINE: tuple[Callable[[Graph], Graph], ...] = (stabilise, simplify, optimise_loops, lower, list_invariants)
MINIMAL: tuple[Callable[[Graph], Graph], ...] = (stabilise, merge_loops, lower_required)
