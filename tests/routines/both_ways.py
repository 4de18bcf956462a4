"""Running a formula natively and on the reference evaluator, which must agree."""

import numpy as np
import pytest

import croton
import croton.tensor as T
from croton.graph.evaluate import evaluate


class BothWays:
    """A formula compiled once for arrays like these. Calling it gives the native results."""

    def __init__(self, formula, *models):
        self.inputs = [T.TensorType(np.asarray(x).dtype, [False] * np.ndim(x))() for x in models]
        results = formula(*self.inputs)
        self.is_list = isinstance(results, list | tuple)
        self.outputs = list(results) if self.is_list else [results]
        self.native = croton.function(self.inputs, self.outputs, on_unused_input="ignore")

    def reference(self, *arrays):
        return evaluate(self.outputs, {x: np.asarray(a, x.dtype) for x, a in zip(self.inputs, arrays)})

    def __call__(self, *arrays):
        results = self.native(*arrays)
        for found, expected in zip(results, self.reference(*arrays), strict=True):
            assert found.dtype == expected.dtype
            assert_close(found, expected)
        return results if self.is_list else results[0]

    def refuses(self, error, message, *arrays):
        with pytest.raises(error, match=message) as caught:
            self.native(*arrays)
        assert "routines" in str(caught.value)  # the user's line
        with pytest.raises(error, match=message):
            self.reference(*arrays)


def both_ways(formula, *arrays):
    return BothWays(formula, *arrays)(*arrays)


def assert_close(found, expected):
    found, expected = np.asarray(found), np.asarray(expected)
    assert found.shape == expected.shape
    if found.dtype.kind != "f":
        np.testing.assert_array_equal(found, expected)
        return
    tolerance = 2e-4 if found.dtype == "float32" else 1e-9
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance * scale)


def with_gradients(formula):
    """The formula's result, then the gradients of a sum in which each element has its own weight."""

    def extended(*inputs):
        result = formula(*inputs)
        return [result, *croton.grad(T.sin(result + 0.3).sum(), list(inputs))]

    return extended
