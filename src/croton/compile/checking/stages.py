"""Finding the stage of a compilation at which a call's results go wrong."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from croton.compile.build import Build
from croton.compile.checking.rounding import Difference, Outcome, difference, outcome_of
from croton.graph.evaluate import evaluate
from croton.graph.function_graph import Graph
from croton.graph.nodes import Interner, Node
from croton.graph.types import Array
from croton.ops.loop import Loop, LoopParts
from croton.passes import pipeline
from croton.passes.loop_guard import guarded
from croton.passes.loop_prune import prune_loops
from croton.passes.walk import transform, updated, with_outputs

NATIVE = "native code"
_QUICK_TRIALS = 5


class Disagreement(NamedTuple):
    stage: str  # a pass's name, or NATIVE
    difference: Difference


def first_disagreement(build: Build, inputs: Sequence[Array], got: Outcome) -> Disagreement | None:
    """Compare what compiled code gave with the reference. `inputs` are the arguments, then the old shared values."""
    signature = build.signature

    def as_written() -> list[Array]:
        return evaluate(signature.results, {x: inputs[position] for x, position in signature.positions.items()})

    def run(graph: Graph) -> list[Array]:
        return evaluate(graph.outputs, dict(zip(graph.inputs, inputs)))

    if not difference(got, as_written, rewritten=False, trials=_QUICK_TRIALS):
        return None
    with Interner():
        graph = build.nodes()[0]
        written: Callable[[], list[Array]] = as_written
        if not isinstance(got, Exception) and isinstance(outcome_of(as_written), Exception):
            # Work that only a shape, an unread result or a step that never runs asked for is dead, errors and all.
            written = partial(run, prune_loops(_with_lazy_loops(prune_loops(graph))))
            if not difference(got, written, rewritten=True):
                return None
        # What the user wrote is the judge. An optimised graph that is sensitive to rounding would excuse itself.
        overall, before = difference(got, written, rewritten=True), written
        for run_pass in pipeline.MINIMAL if build.mode == "FAST_COMPILE" else pipeline.PIPELINE:
            graph = run_pass(graph)
            if overall and (found := difference(outcome_of(partial(run, graph)), before, rewritten=True)):
                return Disagreement(run_pass.__name__, found)
            before = partial(run, graph)
        # Code generation has less freedom than the passes have.
        found = overall or (difference(got, before, rewritten=False) and difference(got, written, rewritten=False))
    return found and Disagreement(NATIVE, found)


def _with_lazy_loops(graph: Graph) -> Graph:
    """Each loop asks for nothing until it takes a step, and then only for what the result in question needs."""

    def lazy(parts: LoopParts[Node]) -> Sequence[Node]:
        results = replace(parts, invariants=()).apply().steps_run.outputs
        return [x if x.free else prune_loops(with_outputs(graph, [x])).outputs[0] for x in results]

    def visit(node: Node, new: dict[Node, Node]) -> Sequence[Node] | None:
        return guarded(updated(node, new)[0], lazy) if type(node.op) is Loop else None

    return transform(graph, visit)
