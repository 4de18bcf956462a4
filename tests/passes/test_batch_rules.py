"""Each Op's batched form equals the Op applied to one case after another."""

import itertools

import numpy as np
import pytest

from croton.graph.evaluate import evaluate
from croton.graph.leaves import Input, Size, constant
from croton.graph.nodes import Interner
from croton.graph.types import TensorType
from croton.ops import scalar
from croton.ops.agreement import Same
from croton.ops.branch import IfElse
from croton.ops.checks import After, Require
from croton.ops.elementwise import Map
from croton.ops.gather import Gather, Scatter
from croton.ops.reductions import CumulativeSum, Dot, Reduce
from croton.ops.slices import WHOLE, Slice, SliceUpdate
from croton.ops.transpose import Transpose
from croton.ops.views import Broadcast, Concatenate, Iota, Reshape

# An operand is a shape of floats, a list for a shape of indices, or one value that is the same in all cases.
CASES = [
    (Map(scalar.sub, "float64"), (3, 4), (1, 4)),
    (Map(scalar.mul, "float64"), (), (3, 4)),
    (Map(scalar.mul, "float64"), (), ()),
    (Transpose((2, None, 0)), (3, 1, 4)),
    (Broadcast((False, False)), (1, 4), 3, 4),
    (Broadcast((False, True)), (), 3, 1),
    (Reshape((False, False)), (3, 4), -1, 2),
    (Reshape(()), (1, 1)),
    (Reshape((True,)), (), 1),
    (Concatenate(1), (3, 4), (3, 1)),
    (Concatenate(0), (1, 1), (3, 1)),
    (Reduce(scalar.add, (0, 2)), (3, 4, 2)),
    (Reduce(scalar.maximum, (1,)), (3, 4)),
    (CumulativeSum(1), (3, 4)),
    *[(Dot(), (m, k), (k, n)) for m, k, n in itertools.product((1, 3), (1, 4), (1, 2))],
    (After(), (3,), True),
    (Slice((("?",), (None, None, -2))), (3, 4), 1),
    *[(SliceUpdate((WHOLE, (1, "?", None)), mode), (3, 4), y, 3) for mode in ("set", "add") for y in [(3, 2), ()]],
    (SliceUpdate(((1,),), "add"), (3,), ()),
    (Gather(0), (3, 4), [5]),
    (Gather(0), (3, 4), []),
    (Gather(1), (2, 3, 4, 2), [5, 1], [1, 2]),
    (Gather(1), (2, 3, 4), [5], []),
    *[(Scatter(0, mode), (3, 4), y, [5]) for mode in ("set", "add") for y in [(5, 4), (1, 4), ()]],
    (Scatter(0, "add"), (3, 4), (4,), []),
    (Scatter(1, "add"), (2, 3, 4), (2, 5), [5], []),
    (Scatter(1, "set"), (2, 3, 4, 2), (2, 5, 2, 1), [5, 1], [1, 2]),
]


def operand(rng, spec, position, count=None):
    """A node and its value, with `count` cases if that is given."""
    if isinstance(spec, int):
        return constant(spec), np.asarray(spec)
    shape = (*([] if count is None else [count]), *spec)
    value = np.asarray(rng.integers(-3, 3, shape) if isinstance(spec, list) else rng.normal(size=shape))
    pattern = [False] * (count is not None) + [size == 1 for size in spec]
    return Input(position, TensorType(value.dtype, pattern))(), value


@pytest.mark.parametrize("count", [0, 1, 3])
@pytest.mark.parametrize("case", CASES, ids=lambda case: str(case[0]))
def test_batched_form(case, count):
    (op, *specs), rng = case, np.random.default_rng(0)
    for batched in itertools.product(*[[False] if isinstance(spec, int) else [False, True] for spec in specs]):
        if not any(batched):
            continue
        with Interner():
            nodes, values = zip(*[operand(rng, x, k, count if batched[k] else None) for k, x in enumerate(specs)])
            plain, samples = zip(*[operand(rng, spec, 10 + k) for k, spec in enumerate(specs)])
            one, result = op(*plain), op.batch(nodes, batched, constant(count, "int64"))
        rows = [[x[t, ...] if flag else x for x, flag in zip(values, batched)] for t in range(count)]
        expected = [evaluate([one], dict(zip(plain, row)))[0] for row in rows]
        got, *shape = evaluate([result, *result.shape], dict(zip(nodes, values)))
        assert got.shape == tuple(shape) == (count, *evaluate([one], dict(zip(plain, samples)))[0].shape)
        np.testing.assert_allclose(got, np.reshape(expected, got.shape))


def test_what_differs_in_size_or_control_has_no_batched_form():
    with Interner():
        sizes, rows = Input(0, TensorType("int64", (False,)))(), Input(1, TensorType("float64", (False, False)))()
        count = sizes.shape[0]
        for op in (Iota(), Size(0), Same(), Require(ValueError, ""), IfElse()):
            assert op.batch([sizes], [True], count) is None
        for op in (Broadcast((False,)), Reshape((False,)), Slice(((None, "?", None),)), After()):
            assert op.batch([rows, sizes], [True, True], count) is None
