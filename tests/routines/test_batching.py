import numpy as np
import pytest
from routines.both_ways import assert_close

from croton.graph.evaluate import evaluate
from croton.graph.leaves import Input, constant
from croton.graph.nodes import Interner
from croton.graph.types import TensorType
from croton.ops import linalg, sorting, windows

RNG = np.random.default_rng(0)
MATRICES, SIDES = RNG.normal(size=(4, 3, 3)) / 3 + 2 * np.eye(3), RNG.normal(size=(4, 3, 2))


@pytest.mark.parametrize(
    ("op", "arrays", "batched"),
    [
        (linalg.Cholesky(), [MATRICES], [True]),
        (linalg.Inverse(), [MATRICES], [True]),
        (linalg.Adjugate(), [MATRICES], [True]),
        (linalg.Determinant(), [MATRICES], [True]),
        (linalg.Solve(), [MATRICES, SIDES[0]], [True, False]),
        (linalg.TriangularSolve(lower=True), [MATRICES[0], SIDES], [False, True]),
        (sorting.ArgSort(), [MATRICES], [True]),
        (sorting.SearchSorted(after=True), [np.arange(3.0), MATRICES], [False, True]),
        (windows.Unfold(1), [MATRICES, np.array(2), np.array(1)], [True, False, False]),
    ],
    ids=lambda value: str(value) if callable(value) else "",
)
def test_a_batch_is_the_stack_of_its_cases(op, arrays, batched):
    with Interner():
        inputs = [Input(k, TensorType(x.dtype, [False] * x.ndim))() for k, x in enumerate(arrays)]
        result = op.batch(inputs, batched, constant(4, "int64"))
    cases = [op.compute(*[x[k] if flag else x for x, flag in zip(arrays, batched)])[0] for k in range(4)]
    assert_close(evaluate([result], dict(zip(inputs, arrays)))[0], cases)
