"""Whole graphs are batched, with a loop over the cases only where an Op has no better form."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import croton
import croton.tensor as T
from croton.graph.traverse import toposort
from croton.ifelse import ifelse
from croton.ops.loop import Loop
from croton.transforms.batch import batch

ROWS, COUNTS = np.random.default_rng(0).normal(size=(3, 4)), np.array([1, 9, 2])
WEIGHTS = np.arange(16.0).reshape(4, 4) / 10
doubled = croton.as_op([T.dvector], [T.dvector])(lambda x: 2 * x)

# Each has a function of a vector and an integer, and the number of loops that batching adds.
CASES = {
    "gradient": (lambda x, n: croton.grad(T.tanh(T.dot(WEIGHTS, x)).max() * n, x), 0),
    "its own sizes": (lambda x, n: x.reshape((2, x.shape[0] // 2)).mean(0) + T.arange(x.size - 2), 0),
    "only its sizes": (lambda x, n: T.ones(x.shape), 0),
    "nothing of it": (lambda x, n: T.arange(3), 0),
    "an index": (lambda x, n: T.set_subtensor(x[n % 4], x[n % 3]), 0),
    "ragged sizes": (lambda x, n: x * T.exp(x[:n] * x[0]).sum(), 1),
    "a side that would fail": (lambda x, n: ifelse(n < 4, x[n], x.sum()) * x, 0),
    "a shared condition": (lambda x, n: ifelse(x.shape[0] > 5, x[7], x[n % 4]), 0),
    "a Python Op": (lambda x, n: doubled(T.sin(x)) + 1, 1),
    "a loop": (lambda x, n: croton.scan(lambda s: T.sin(s + x), None, x, n_steps=3)[0][-1] * n, 0),
    "until": (lambda x, n: croton.scan(lambda s: (s * 2, croton.until(s > n)), None, abs(x[0]), n_steps=30)[0][-1], 1),
}


def loops(y):
    return len({x.owner for x in toposort([y]) if type(x.op) is Loop})


@pytest.mark.parametrize("name", CASES)
def test_a_batch_is_the_stack_of_its_cases(name):
    (function, added), x, n, rows, counts = CASES[name], T.dvector(), T.lscalar(), T.dmatrix(), T.lvector()
    y = function(x, n)
    (stack,) = batch([y], {x: rows, n: counts}, rows.shape[0])
    assert loops(stack) == loops(y) + added
    one = croton.function([x, n], y, "REFERENCE", on_unused_input="ignore")
    for mode in ("REFERENCE", "FAST_RUN"):
        got = croton.function([rows, counts], stack, mode, on_unused_input="ignore")(ROWS, COUNTS)
        assert_allclose(got, list(map(one, ROWS, COUNTS)))


def test_results_of_different_shapes_cannot_be_stacked():
    n, counts = T.lscalar(), T.lvector()
    (ranges,) = batch([T.arange(n)], {n: counts}, counts.shape[0])
    assert ranges.eval({counts: [2, 2]}).tolist() == [[0, 1], [0, 1]]
    with pytest.raises(ValueError, match="Shapes do not match"):
        ranges.eval({counts: [2, 3]})
