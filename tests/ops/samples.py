"""At least one application of every primitive, with operands that suit it."""

import itertools
from typing import NamedTuple

import numpy as np

from croton.extending.solvers import Fitted
from croton.graph.leaves import Input, Literal, Size, constant
from croton.graph.types import TensorType
from croton.ops import scalar
from croton.ops.agreement import Same
from croton.ops.branch import IfElse
from croton.ops.checks import After, AsWritten, GradientMark, GradientScale, Require
from croton.ops.convolution import Convolution
from croton.ops.decompositions import QR, SVD, Eig, Eigh, PseudoInverseOf
from croton.ops.draws import Draw, state_of
from croton.ops.elementwise import CAST, Map
from croton.ops.external import OnHost
from croton.ops.fourier import InverseRealFFT, RealFFT
from croton.ops.gather import Gather, Scatter
from croton.ops.linalg import Adjugate, Cholesky, CholeskyAdjoint, Determinant, Inverse, Solve, TriangularSolve
from croton.ops.loop import LoopParts, new_scope
from croton.ops.random import MRGUniform, NumPyDraw, packed
from croton.ops.reductions import CumulativeSum, Dot, ParallelCumulativeSum, Reduce
from croton.ops.slices import WHOLE, Slice, SliceUpdate
from croton.ops.sorting import ArgSort, SearchSorted, Unique
from croton.ops.sparse import SparseProduct
from croton.ops.stretch import Stretch, Unstretch
from croton.ops.transpose import Transpose
from croton.ops.vanishing import Vanishing
from croton.ops.views import Broadcast, Concatenate, Iota, Reshape, full_like
from croton.ops.windows import Fold, Unfold


class Sample(NamedTuple):
    """An operand is a shape of floats, a list for a shape of indices, a function of a generator, or a fixed value."""

    op: object  # or a function from the operands to the results of an Op
    operands: tuple
    slope: float | None = 1  # its derivative over the true one; None if it has none

    def __str__(self):
        return getattr(self.op, "__name__", str(self.op))

    def arrays(self, rng):
        return [_array(operand, rng) for operand in self.operands]

    def types(self):
        arrays = self.arrays(np.random.default_rng(0))
        return [
            TensorType(x.dtype, [n == 1 and spec is not one for n in x.shape]) for x, spec in zip(arrays, self.operands)
        ]

    def apply(self, inputs):
        return list(self.op.apply(inputs) if hasattr(self.op, "apply") else self.op(*inputs))


def _array(operand, rng):
    if isinstance(operand, tuple):
        return np.asarray(rng.normal(size=operand))
    if isinstance(operand, list):
        return np.asarray(rng.integers(-3, 3, operand))
    return np.asarray(operand(rng) if callable(operand) else operand)


def of(op, *operands, slope=1):
    return Sample(op, operands, slope)


def one(rng):
    """A length of 1 that its type does not know of."""
    return rng.normal(size=1)


def flag(rng):
    return rng.random() < 0.5


def flags(rng):
    return rng.random((3, 4)) < 0.5


def single(rng):
    return rng.normal(size=(3, 4)).astype("float32")


def regular(rng):
    return rng.normal(size=(3, 3)) / 4 + 2 * np.eye(3)


def symmetric(rng):
    a = rng.normal(size=(3, 3)) / 8
    return a + a.T + np.diag([1.0, 2, 4])


def recurrence(start, rows, weight):
    scope = new_scope()
    state = scope.carry(0, start)
    following = scalar.sin(scalar.add(scalar.mul(state, weight), scalar.mul(scope.element(rows), scope.counter())))
    return LoopParts(scope, constant(4), [state], [following], [scalar.mul(state, following)]).apply().steps_run.outputs


def pseudo_inverse(a):
    return PseudoInverseOf().apply([Inverse()(a), a])


def vanishing_product(x, model, factor):
    return Vanishing().apply([x, full_like(model, 0), factor])


def sparse_products():
    """Three lines of length four: one out of order, one empty, and one with a repeat."""
    pattern = np.array([2, 0, 3, 1, 3], "int32"), np.array([0, 2, 2, 5], "int32"), 3, 4
    for width in ((), (1,), (2,)):
        shapes = {"data": (5,), "major": (3, *width), "minor": (4, *width)}
        for wanted in shapes:
            yield of(SparseProduct(wanted), *[shape for role, shape in shapes.items() if role != wanted], *pattern)


def _float(function):
    return Map(function, "float64")


_BOTH = (False, True)
SAMPLES = [
    of(Literal(np.arange(3.0), (False,))),
    of(Size(1), (3, 4)),
    of(Same(), 3, 3),
    of(Require(ValueError, "{}"), True, 2),
    of(Iota(), 3),
    of(_float(scalar.sub), (3, 4), (1, 4)),
    of(_float(scalar.add), (3, 4), (3, 4)),
    of(_float(scalar.mul), (), (3, 4)),
    of(_float(scalar.div), (), ()),
    of(_float(scalar.maximum), (3, 4), (3, 1)),
    of(_float(scalar.where), flags, (3, 4), ()),
    of(_float(scalar.tanh), (3,)),
    of(_float(CAST), [3]),
    of(Map(CAST, "int64"), (3,)),
    of(OnHost(_float(scalar.exp)), (3,), slope=None),
    of(Transpose((2, None, 0)), (3, 1, 4)),
    of(Transpose((0, None)), (3,)),
    of(Broadcast((False, False)), (1, 4), 3, 4),
    of(Broadcast((False, True)), (), 3, 1),
    of(Broadcast((False,)), (3,), 3),
    of(Reshape((False, False)), (3, 4), -1, 2),
    of(Reshape(()), (1, 1)),
    of(Reshape((True,)), (), 1),
    of(Concatenate(1), (3, 4), (3, 1)),
    of(Concatenate(0), (1, 1), (3, 1)),
    of(After(), (3,), True),
    of(AsWritten(), (3,)),
    of(GradientMark("same"), (3,)),
    of(GradientMark("zero"), (3,), slope=0),
    of(GradientMark((-9.0, 9.0)), (3,)),
    of(GradientScale(0.5), (3,), slope=0.5),
    of(IfElse(), flag, (3,), (3,)),
    of(Slice((("?",), (None, None, -2))), (3, 4), []),
    of(Slice((WHOLE, ("?",))), (3, 4), []),
    of(Slice((("?", None, None),)), (4,), 1),
    *[of(SliceUpdate((WHOLE, (1, "?", None)), mode), (3, 4), y, 3) for mode in ("set", "add") for y in [(3, 2), ()]],
    *[of(SliceUpdate((("?",), WHOLE), mode), (3, 4), (4,), []) for mode in ("set", "add")],
    of(SliceUpdate(((1,),), "add"), (3,), ()),
    of(Gather(0), (3, 4), [5]),
    of(Gather(0), (3, 4), []),
    of(Gather(1), (2, 3, 4, 2), [5, 1], [1, 2]),
    of(Gather(1), (2, 3, 4), [5], []),
    *[of(Scatter(0, mode), (3, 4), y, [5]) for mode in ("set", "add") for y in [(5, 4), (1, 4), ()]],
    of(Scatter(0, "add"), (3, 4), (4,), []),
    of(Scatter(1, "add"), (2, 3, 4), (2, 5), [5], []),
    of(Scatter(1, "set"), (2, 3, 4, 2), (2, 5, 2, 1), [5, 1], [1, 2]),
    of(Stretch(0), one, 3),
    of(Stretch(0, ValueError), (3,), 3),
    of(Unstretch(0), (3,), 1, 3),
    of(recurrence, (3,), (4, 3), ()),
    of(Reduce(scalar.add, (0, 2)), (3, 4, 2)),
    of(Reduce(scalar.add, (0,)), single),
    of(Reduce(scalar.mul, (0,)), (3, 2)),
    of(Reduce(scalar.maximum, (1,)), (3, 4)),
    of(Reduce(scalar.or_, (1,)), flags),
    of(CumulativeSum(1), (3, 4)),
    of(ParallelCumulativeSum(CumulativeSum(1), 1), (3, 4), slope=None),
    *[of(Dot(), (m, k), (k, n)) for m, k, n in itertools.product((1, 3), (1, 4), (1, 2))],
    of(Dot(), (2, 3, 4), (2, 4, 1)),
    of(Dot(), (1, 3, 4), (1, 4, 2)),
    of(Dot(), [3, 4], [4, 2]),
    of(Cholesky(), symmetric),
    of(CholeskyAdjoint(), regular, (3, 3)),
    *[
        of(TriangularSolve(lower, transposed, on_right, lower == on_right), regular, (2, 3) if on_right else (3, 2))
        for lower, transposed, on_right in itertools.product(_BOTH, _BOTH, _BOTH)
    ],
    *[of(Solve(transposed), regular, (3, 2)) for transposed in _BOTH],
    of(Inverse(), regular),
    *[of(Determinant(logarithm), regular) for logarithm in _BOTH],
    of(Adjugate(), regular),
    *[of(Eigh(lower), symmetric) for lower in _BOTH],
    of(Eig(), symmetric, slope=None),
    *[of(SVD(False, compute_uv), (4, 3)) for compute_uv in _BOTH],
    *[of(QR(complete), shape) for complete in _BOTH for shape in [(4, 3), (2, 3)]],
    of(Fitted("f", "x"), (3, 2), (3, 2)),
    of(RealFFT(1, "one"), (2, 5)),
    of(RealFFT(2, "root"), (2, 3, 4)),
    of(InverseRealFFT(1, "count"), (2, 3, 2), 5),
    of(InverseRealFFT(2, "one"), (2, 3, 3, 2), 4),
    of(pseudo_inverse, regular),
    of(ArgSort(), (3, 4)),
    of(SearchSorted(after=True), lambda rng: np.sort(rng.normal(size=5)), (3, 4)),
    of(Unique(), lambda rng: rng.permutation([1, 1, 2, 5, 5])),
    of(Unfold(1), (2, 5), 2, 2),
    of(Fold(1), (2, 2, 3), 4, 1),
    of(Convolution("output", (1,), (2,)), (2, 3, 5), (4, 3, 2)),
    of(Convolution("image", (1,), (1,)), (4, 3, 2), (2, 4, 4), 5),
    of(Convolution("filters", (2,), (1,)), (2, 3, 6), (2, 4, 3), 2),
    *sparse_products(),
    of(vanishing_product, (3, 1, 2), (3, 4, 1), (1, 4, 2)),
    of(MRGUniform("float64"), lambda rng: rng.integers(1, 9999, (2, 6), "int32"), 5),
    of(Draw("normal", (False,)), lambda rng: state_of(np.random.PCG64(rng.integers(99))), 3, (3,), 2.0, slope=None),
    of(
        NumPyDraw("normal", TensorType("float64", (False,))),
        lambda rng: packed(np.random.RandomState(rng.integers(99))),
        3,
        (),
        slope=None,
    ),
]


def input_nodes(types):
    return [Input(position, type_)() for position, type_ in enumerate(types)]
