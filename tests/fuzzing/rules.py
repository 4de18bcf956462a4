"""Each rewrite checked alone: what one rule makes of one node must equal that node, whatever other rules do later."""

import contextlib
from collections import Counter
from functools import partial, wraps
from unittest import mock

from croton.debug.rounding import difference, outcome_of
from croton.graph.evaluate import evaluate
from croton.graph.nodes import Interner
from croton.graph.op import PRIMITIVES
from croton.ir.target import CPU
from croton.passes import driver, pipeline
from croton.passes.simplify import RULES as SIMPLER_FORMS
from croton.passes.stabilise import RULES as STABLE_FORMS

_LOOP_PASSES = ("merge_loops", "read_last_values", "prune_loops", "split_loops")
_DECOMPOSED = {f"decompose_{name}": PRIMITIVES[name] for name in ("dot", "reduce", "cumulative_sum")}
_TABLES = (*SIMPLER_FORMS.by_root.values(), *STABLE_FORMS.by_root.values())
NAMES = sorted({rule.__name__ for table in _TABLES for rule in table} | {*_LOOP_PASSES, *_DECOMPOSED})
checked = Counter()  # by name, how many rewrites this process has compared


def _rewrites(build):
    """The graph's inputs, and (name, old nodes, new nodes) for each rewrite that the passes make."""
    found = []

    def watched(name, node, new):
        # Inside a loop's step a node has no one value.
        if new is not None and not node.free and (conformed := driver.conform(new, node)) is not node:
            found.append((name, [node], [conformed]))
        return new

    def watched_pass(run, graph):
        if (new := run(graph)) != graph:
            found.append((run.__name__, graph.outputs, new.outputs))
        return new

    @wraps(matching := driver.Rules.matching)
    def watched_matching(rules, node):
        return [lambda x, rule=rule: watched(rule.__name__, x, rule(x)) for rule in matching(rules, node)]

    def watched_decomposition(name, decompose):
        return lambda op, node, target: watched(name, node, decompose(op, node, target))

    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.object(driver.Rules, "matching", watched_matching))
        for name, kind in _DECOMPOSED.items():
            stack.enter_context(mock.patch.object(kind, "decompose", watched_decomposition(name, kind.decompose)))
        for name in _LOOP_PASSES:
            stack.enter_context(mock.patch.object(pipeline, name, partial(watched_pass, getattr(pipeline, name))))
        stack.enter_context(Interner())
        graph = build.nodes()[0]
        for run in build.passes(CPU).values():
            graph = run(graph)
        return graph.inputs, found


def rule_checker(build):
    """A function from a call's arrays to the first (name, difference) of a rewrite that changes a result, or None."""
    inputs, rewrites = _rewrites(build)

    def first_wrong(arrays):
        def run(nodes):
            return evaluate(nodes, dict(zip(inputs, arrays)))

        known = dict(zip(inputs, arrays))
        for name, old, new in rewrites:
            before, after = (outcome_of(partial(evaluate, nodes, known)) for nodes in (old, new))
            if name in _LOOP_PASSES and isinstance(before, Exception):
                continue  # they drop dead work, errors and all
            checked[name] += 1
            if not _plainly_equal(before, after) and (found := difference(after, partial(run, old), rewritten=True)):
                return name, found.text
        return None

    return first_wrong


def _plainly_equal(before, after):
    if isinstance(before, Exception) or isinstance(after, Exception):
        return isinstance(before, Exception) and isinstance(after, Exception)
    return all((a.shape, a.dtype, a.tobytes()) == (b.shape, b.dtype, b.tobytes()) for a, b in zip(before, after))
