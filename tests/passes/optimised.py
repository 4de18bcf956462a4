"""Optimise a user's graph, look at the result, and compare its values with the reference's."""

import numpy as np
import pytest

from croton.graph.evaluate import evaluate
from croton.graph.function_graph import Graph, dependencies, intern_variables, variables_between
from croton.graph.leaves import Input
from croton.graph.nodes import Interner
from croton.graph.traverse import toposort
from croton.graph.variables import SharedVariable
from croton.ir.target import CPU
from croton.ops.loop import Loop, LoopParts
from croton.passes.pipeline import pipeline

PIPELINE, MINIMAL = (list(pipeline(CPU, minimal).values()) for minimal in (False, True))
# Without the passes that only choose the form of kernels.
ON_WHOLE_ARRAYS = [run for name, run in pipeline(CPU).items() if name not in ("unroll_axes", "gather_stencils")]
ERRORS = (ValueError, IndexError, ZeroDivisionError)


def names(nodes):
    return [str(node.op).split("[")[0].split("(")[0].split("@")[0] for node in nodes]


class Optimised:
    def __init__(self, inputs, outputs, passes=PIPELINE):
        self.inputs, self.outputs = list(inputs), list(outputs) if isinstance(outputs, list | tuple) else [outputs]
        order = variables_between(set(self.inputs), self.outputs)
        self.shared = [x for x in order if isinstance(x, SharedVariable)]
        hints = [None] * len(self.inputs) + [x.get_value().shape for x in self.shared]
        with Interner():
            leaves = {x: Input(k, x.type, hints[k])() for k, x in enumerate(self.inputs + self.shared)}
            nodes = intern_variables(order, leaves)
            self.graph = Graph(tuple(leaves.values()), tuple(nodes[x] for x in self.outputs))
            for run in passes:
                self.graph = run(self.graph)
        self.nodes = toposort(self.graph.outputs)

    def find(self, name):
        return [node for node, own in zip(self.nodes, names(self.nodes)) if own == name]

    def count(self, name, ndim=None):
        return sum(ndim in (None, node.ndim) for node in self.find(name))

    @property
    def loops(self):
        firsts = dict.fromkeys(node.outputs[0] for node in self.nodes if type(node.op) is Loop)
        return [LoopParts.of(first) for first in firsts]

    def body(self, number=0):
        """The names of the Ops that a loop runs at each step."""
        parts = self.loops[number]
        eager = set(parts.eager)
        nodes = toposort(parts.roots, lambda x: () if x in eager or parts.scope.owns(x) else dependencies(x))
        return names([x for x in nodes if x not in eager and x.inputs and not parts.scope.owns(x)])

    def run(self, *args):
        arrays = [np.asarray(value, x.dtype) for x, value in zip(self.inputs, args, strict=True)]
        values = dict(zip(self.graph.inputs, arrays + [x.get_value() for x in self.shared]))
        results = evaluate(self.graph.outputs, values)
        # The sizes and checks that the compiler holds for all that ran must be right too.
        for node in [node for node in values if not node.free]:
            evaluate(node.needs, values)
            assert tuple(map(int, evaluate(node.shape, values))) == values[node].shape or 0 in values[node].shape
        return results

    def reference(self, *args):
        return evaluate(self.outputs, {x: np.asarray(value, x.dtype) for x, value in zip(self.inputs, args)})

    def check(self, *args, rtol=None):
        for output, node, got, want in zip(self.outputs, self.graph.outputs, self.run(*args), self.reference(*args)):
            assert node.type == output.type
            assert (got.dtype, got.shape) == (want.dtype, want.shape)
            tolerance = rtol or (2e-4 if want.dtype == "float32" else 1e-9)
            np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * 1e-2)
        return self

    def check_fails(self, *args):
        for run in (self.reference, self.run):
            with pytest.raises(ERRORS):
                run(*args)
        return self
