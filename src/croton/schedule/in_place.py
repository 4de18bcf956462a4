"""Updates of shared variables that are worth making in place, in the last phase of a call.

An update that rewrites every element from the old one is no slower into a second array. These two kinds are: a write to
a small part, and a matrix product that BLAS can add to the variable.
"""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from croton.graph.function_graph import Graph, dependencies
from croton.graph.leaves import constant_node
from croton.graph.nodes import Node
from croton.graph.traverse import toposort
from croton.graph.value import is_float
from croton.ops import scalar
from croton.ops.elementwise import function_of
from croton.ops.lowering import Update
from croton.ops.reductions import Dot
from croton.schedule.kinds import base_of


class InPlace(NamedTuple):
    variable: Node
    update: Node
    needs: list[Node]  # all that the main phase computes and checks for it
    product: Node | None = None
    scale: Node | None = None


def in_place_updates(graph: Graph) -> dict[int, InPlace]:
    """By the position of the input."""
    if not graph.updated:
        return {}
    uses = Counter([x for node in toposort(graph.outputs, dependencies) for x in node.inputs] + list(graph.outputs))
    found = {}
    for position, update in zip(graph.updated, graph.outputs[-len(graph.updated) :]):
        variable = graph.inputs[position]
        if uses[update] != 1 or not update.ndim:
            continue
        if isinstance(update.op, Update) and update.inputs[0] is variable:
            found[position] = InPlace(variable, update, [update.inputs[1], *update.deps[1:]])
        elif plan := _accumulation(variable, update, uses):
            found[position] = plan
    changed = {plan.variable for plan in found.values()}
    return {position: plan for position, plan in found.items() if changed.isdisjoint(map(base_of, plan.needs))}


def _accumulation(variable: Node, update: Node, uses: Counter[Node]) -> InPlace | None:
    """`variable ± [scalar *] dot`."""
    function = function_of(update)
    if function not in (scalar.add, scalar.sub) or variable not in update.inputs[: 2 if function is scalar.add else 1]:
        return None
    term = update.inputs[update.inputs[0] is variable]
    product, scale = term, constant_node(1, update.dtype)
    if function_of(term) is scalar.mul:
        scale, product = sorted(term.inputs, key=lambda x: x.ndim)
    fits = type(product.op) is Dot and scale.ndim == 0 and product.broadcastable == variable.broadcastable
    if not fits or uses[term] != 1 or uses[product] != 1 or not is_float(update):
        return None
    scale = scalar.neg(scale) if function is scalar.sub else scale
    return InPlace(variable, update, [scale, *product.deps, *update.shape], product, scale)
