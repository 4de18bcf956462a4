"""A failure in compiled code as the error that the user sees: the operation, its operands' shapes, and the line."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from croton.compile.build import Build
from croton.graph.errors import explain, label
from croton.graph.evaluate import evaluate
from croton.graph.faults import Failure
from croton.graph.nodes import Interner, Node
from croton.graph.traverse import toposort
from croton.graph.types import Array
from croton.graph.variables import Variable
from croton.ops.branch import IfElse


def user_error(failure: Failure, build: Build, inputs: Sequence[Array]) -> BaseException:
    candidates = [build.order[position] for position in sorted(failure.site.origins)]
    arguments = [f"{label(x)} has shape {value.shape}" for x, value in zip(build.signature.inputs, inputs) if x.ndim]
    context = f"\nIn this call, {', '.join(arguments[:8])}{', ...' if len(arguments) > 8 else ''}." if arguments else ""
    if not candidates:
        return failure.site.fault.error(f"{failure}{context}")
    with Interner():
        graph, nodes = build.nodes()
        values = dict(zip(graph.inputs, inputs))
        # Equal checks are made once, so several operations may share this one. Prefer one that fails by itself.
        failing = [x for x in candidates if _known_values((*nodes[x].shape, *nodes[x].needs), values) is False]
        needed = set(toposort(build.signature.results, lambda x: _needed_inputs(x, nodes, values)))
        variable = min(failing or candidates, key=lambda x: x not in needed)
        operands = [x for x in variable.inputs if x in nodes] if variable not in build.signature.positions else []
        shapes = [(x, _known_values(nodes[x].shape, values) or None) for x in operands]
    return failure.site.fault.error(explain(str(failure), variable, shapes, failure) + context)


def _needed_inputs(variable: Variable, nodes: dict[Variable, Node], values: dict[Node, Array]) -> list[Variable]:
    """Leaves out the untaken side of a branch, where that is easy to tell."""
    inputs = [x for x in variable.inputs if x in nodes]
    if type(variable.op) is IfElse and len(inputs) == 3 and (taken := _known_values([nodes[inputs[0]]], values)):
        del inputs[2 if taken[0] else 1]
    return inputs


def _known_values(scalars: Sequence[Node], values: dict[Node, Array]) -> tuple[int, ...] | Literal[False] | None:
    """Sizes as a tuple; None if working them out would take real work, and False if that fails."""
    if any(x.free or (x.ndim and x not in values and x.known is None) for x in toposort(scalars)):
        return None
    try:
        return tuple(map(int, evaluate(scalars, values)))
    except Exception:
        return False
