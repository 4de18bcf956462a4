"""A formula of parameters and data, compiled, with what the passes made of the data."""

import re

import numpy as np
import pytest
from routines.both_ways import assert_close

import croton
import croton.tensor as T
from croton.graph.evaluate import evaluate
from croton.graph.nodes import Interner
from croton.graph.traverse import toposort
from croton.ir.costs import CALLS_FOR_A_SUMMARY

held_both_ways = pytest.mark.parametrize("hold", [T.constant, croton.shared], ids=["constant", "shared"])


def symbol_like(array):
    return T.TensorType(np.asarray(array).dtype, [False] * np.ndim(array))()


def remarks(function):
    """Of the version that was compiled last."""
    return function._runner.executable.with_versions()[-1].remarks()


def optimised_nodes(function):
    """With every summary made."""
    runner = function._runner
    with Interner():
        graph = runner.build.nodes()[0]
        for run in runner.build.passes(runner.target).values():
            graph = run(graph)
    return toposort(graph.outputs)


def compiles(function):
    return len(function._runner.executable.with_versions())


class OnData:
    """`formula(*parameters, *data)` gives a list, or a cost, to which its gradients are added."""

    def __init__(self, formula, parameters, data, hold=croton.shared, **options):
        self.parameters, self.data = parameters, list(map(hold, data))
        self.calls = 2  # by which the present data have earned a summary
        self.inputs = list(map(symbol_like, parameters))
        result = formula(*self.inputs, *self.data)
        self.outputs = result if isinstance(result, list) else [result, *croton.grad(result, self.inputs)]
        self.function = croton.function(self.inputs, self.outputs, on_unused_input="ignore", **options)

    def set(self, *data):
        for variable, value in zip(self.data, data, strict=True):
            variable.set_value(value)
        self.calls = min(2 * self.calls - 1, CALLS_FOR_A_SUMMARY + 1)
        return self

    def reference(self, *parameters):
        return evaluate(self.outputs, dict(zip(self.inputs, map(np.asarray, parameters or self.parameters))))

    def settled(self):
        return [self.function(*self.parameters) for _ in range(self.calls)][-1]

    def check(self, *parameters):
        """The first call, the one that makes the summary, and the next."""
        with np.errstate(all="ignore"):
            expected = self.reference(*parameters)
        results = [self.function(*parameters or self.parameters) for _ in range(self.calls + 1)]
        for result in (results[0], *results[-2:]):
            for got, want in zip(result, expected, strict=True):
                assert got.dtype == want.dtype
                assert_close(got, want)
        return self

    def counts(self, pattern):
        found = (re.search(pattern, remark) for remark in remarks(self.function))
        return sorted(int(match[1].replace(",", "")) for match in found if match)

    @property
    def rows(self):
        return self.counts(r"rows became ([\d,]+)")

    @property
    def entries(self):
        return self.counts(r"read as ([\d,]+) entries")
