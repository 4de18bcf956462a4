"""The passes, in order. Each takes a Graph and gives an equal one, and runs inside `with Interner():`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

from croton.graph.function_graph import Graph
from croton.ir.target import Target
from croton.passes.loop_guard import list_invariants
from croton.passes.loop_merge import merge_loops
from croton.passes.loop_prune import prune_loops, read_last_values
from croton.passes.loop_split import split_loops
from croton.passes.lower import lower
from croton.passes.simplify import simplify
from croton.passes.stabilise import stabilise
from croton.passes.stencils import gather_stencils
from croton.passes.unroll import unroll_axes
from croton.passes.walk import loops_of

Pass: TypeAlias = Callable[[Graph], Graph]
FIRST_TO_USE_LENGTHS = "unroll_axes"


def optimise_loops(graph: Graph) -> Graph:
    if not loops_of(graph):
        return graph
    return simplify(split_loops(prune_loops(read_last_values(merge_loops(graph)))))


def pipeline(target: Target, minimal: bool = False) -> dict[str, Pass]:
    """By name. Stable forms come first, since simplifying takes their patterns apart, and invariants come last."""
    if minimal:
        return {
            "stabilise": stabilise,
            "merge_loops": merge_loops,
            "lower": partial(lower, target=target, only_required=True),
        }
    return {
        "stabilise": stabilise,
        "simplify": simplify,
        "optimise_loops": optimise_loops,
        "unroll_axes": partial(unroll_axes, target=target),
        "lower": partial(lower, target=target),
        "gather_stencils": gather_stencils,
        "list_invariants": list_invariants,
    }
