"""Formulas of matrices, written as text, and the work that is left of them."""

import functools
from typing import NamedTuple

import numpy as np
from passes.optimised import Optimised

import croton
import croton.tensor as T
from croton.graph.evaluate import evaluate
from croton.ir.target import CPU
from croton.ops.external import External
from croton.ops.reductions import Dot
from croton.passes.pipeline import pipeline
from croton.tensor import nlinalg, slinalg

# The square matrices are well conditioned, d and s are positive, and p is n * m.
AXES = {
    "A": "nn",
    "B": "nn",
    "X": "nm",
    "Y": "nm",
    "K": "mm",
    "W": "pm",
    "d": "n",
    "v": "n",
    "u": "m",
    "w": "p",
    "s": "",
}
PASSES = [pipeline(CPU)[name] for name in ("stabilise", "simplify", "optimise_matrices", "share_factors")]


def eye(x):
    return T.eye(x.shape[0], dtype=x.dtype)


NAMES = {
    **{name: getattr(module, name) for module in (nlinalg, slinalg) for name in module.__all__},
    "T": T, "np": np, "grad": croton.grad, "scan": croton.scan, "inv": nlinalg.matrix_inverse, "eye": eye,
    "spd": lambda x: x @ x.T + eye(x),
}  # fmt: skip


class Work(NamedTuple):
    largest: int  # the elements of the largest float array that is computed
    multiplications: int  # in products
    routines: list[str]  # each with the order of its matrix
    sides: int  # the elements of all the right-hand sides


class Case:
    def __init__(self, source, dtype="float64", gradients=False):
        variables = {name: T.TensorType(dtype, [False] * len(axes))(name) for name, axes in AXES.items()}
        self.inputs, self.dtype = list(variables.values()), dtype
        found = eval(source, NAMES | variables)
        self.outputs = list(found) if isinstance(found, list | tuple) else [found]
        if gradients:
            cost = sum(T.sin(x).sum() for x in self.outputs)
            self.outputs += croton.grad(cost, self.inputs, disconnected_inputs="ignore")

    def values(self, n=5, m=3, **given):
        rng, sizes = np.random.default_rng(0), {"n": n, "m": m, "p": n * m}
        found = {name: rng.uniform(-1, 1, [sizes[k] for k in axes]) for name, axes in AXES.items()}
        for name in "ABK":
            found[name] = found[name] / max(len(found[name]), 1) + np.diag(rng.choice([-1.5, 1.5], len(found[name])))
        found |= {name: found[name] / 2 + 1 for name in "ds"} | given
        return [np.asarray(x, self.dtype) for x in found.values()]

    @functools.cached_property
    def optimised(self):
        return Optimised(self.inputs, self.outputs, PASSES)

    @functools.cached_property
    def compiled(self):
        return croton.function(self.inputs, self.outputs, on_unused_input="ignore")

    def work(self, **sizes):
        graph = self.optimised.graph
        values = dict(zip(graph.inputs, self.values(**sizes)))
        evaluate(graph.outputs, values)
        ran = [x for x in values if x.inputs and not x.index and not x.op.is_strided]
        return Work(
            max([0, *(values[x].size for x in ran if x.dtype == self.dtype)]),
            sum(values[x].size * values[x.inputs[0]].shape[-1] for x in ran if type(x.op) is Dot),
            sorted(f"{x.op} {values[x.inputs[0]].shape[-1]}" for x in ran if isinstance(x.op, External)),
            sum(values[x].size for x in ran if str(x.op).startswith("solve")),
        )

    def check(self, **sizes):
        """The optimised graph, by NumPy and compiled, against the graph as written."""
        arrays = self.values(**sizes)
        expected, tolerance = self.optimised.reference(*arrays), 2e-3 if self.dtype == "float32" else 1e-9
        for found in (self.optimised.run(*arrays), self.compiled(*arrays)):
            for got, want in zip(found, expected, strict=True):
                assert (got.dtype, got.shape) == (want.dtype, want.shape)
                scale = np.abs(want[np.isfinite(want)]).max(initial=1)
                np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * scale)
