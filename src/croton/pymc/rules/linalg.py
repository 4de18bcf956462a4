"""Products, solves and inverses. A matrix that cannot be factored gives NaN, which samplers rely on."""

from __future__ import annotations

from pymc.math import BatchedDiag
from pytensor.graph.basic import Apply
from pytensor.tensor.blas import BatchedDot, Dot22
from pytensor.tensor.math import Dot

from croton import tensor as T
from croton.graph import leaves
from croton.ops import scalar, views
from croton.ops.elementwise import cast
from croton.ops.transpose import insert_axes, transpose
from croton.pymc import classes
from croton.pymc.foreign import static_shape
from croton.pymc.rules.batches import stacked
from croton.pymc.rules.factors import given_factor, mended
from croton.pymc.translate import Translator, Unsupported, core_of, rule, with_sizes
from croton.tensor import nlinalg, slinalg
from croton.tensor.conversion import Tensor


def floats(node: Apply, *operands: Tensor) -> list[Tensor]:
    return [cast(x, node.outputs[-1].type.dtype) for x in operands]


@rule(Dot, Dot22, BatchedDot)
@stacked
def _product(t: Translator, node: Apply, a: Tensor, b: Tensor) -> Tensor:
    if b.ndim > 2 and all(b.broadcastable[:-2]):
        b = transpose(b, [b.ndim - 2, b.ndim - 1])
    return T.matmul(*floats(node, a, b))


@rule(classes.Dot22Scalar)
def _scaled_product(t: Translator, node: Apply, a: Tensor, b: Tensor, scale: Tensor) -> Tensor:
    return scalar.mul(T.dot(a, b), scale)


@rule(classes.Gemm, classes.Gemv)
def _add_product(t: Translator, node: Apply, z: Tensor, alpha: Tensor, a: Tensor, b: Tensor, beta: Tensor) -> Tensor:
    """As in the BLAS, `z` is not read if `beta` is 0."""
    return scalar.add(scalar.mul(T.dot(a, b), alpha), scalar.where(scalar.eq(beta, 0), 0, scalar.mul(z, beta)))


@rule(classes.Ger)
def _add_outer(t: Translator, node: Apply, z: Tensor, alpha: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return scalar.add(z, T.outer(scalar.mul(a, alpha), b))


@rule(classes.Cholesky)
@stacked
def _cholesky(t: Translator, node: Apply, a: Tensor) -> Tensor:
    lower, given = core_of(node.op).lower, given_factor(t, node.inputs[0])
    found = slinalg.cholesky(floats(node, a)[0], lower=lower, on_error="nan")
    return found if given is None else with_sizes(mended(given, lower, found), static_shape(node.outputs[0]))


@rule(classes.SolveTriangular)
@stacked
def _solve_triangular(t: Translator, node: Apply, a: Tensor, b: Tensor) -> Tensor:
    op, (a, b) = core_of(node.op), floats(node, a, b)
    return slinalg.solve_triangular(a, b, 0, op.lower, op.unit_diagonal, b_ndim=op.b_ndim, on_error="nan")


@rule(classes.CholeskySolve)
@stacked
def _solve_by_factor(t: Translator, node: Apply, factor: Tensor, b: Tensor) -> Tensor:
    op, (factor, b) = core_of(node.op), floats(node, factor, b)
    return slinalg.cho_solve((factor, op.lower), b, b_ndim=op.b_ndim, on_error="nan")


@rule(classes.Solve)
@stacked
def _solve(t: Translator, node: Apply, a: Tensor, b: Tensor) -> Tensor:
    op, (a, b) = core_of(node.op), floats(node, a, b)
    structure = {"gen": "gen", "sym": "sym", "her": "sym", "pos": "pos"}.get(op.assume_a)
    if structure is None:
        raise Unsupported
    if structure != "gen" and t.is_trial:  # our gradient is that of the triangle which is read, and PyTensor's is not
        t.foreign.append(node)
    return slinalg.solve(a, b, assume_a=structure, lower=op.lower, b_ndim=op.b_ndim, on_error="nan")


@rule(classes.MatrixInverse)
@stacked
def _inverse(t: Translator, node: Apply, a: Tensor) -> Tensor:
    return nlinalg.matrix_inverse(floats(node, a)[0], on_error="nan")


@rule(classes.MatrixPinv)
@stacked
def _pseudo_inverse(t: Translator, node: Apply, a: Tensor) -> Tensor:
    (a,) = floats(node, a)
    return nlinalg.pinv(slinalg.mirrored(a, lower=True) if core_of(node.op).hermitian else a)


@rule(classes.TensorInv)
def _tensor_inverse(t: Translator, node: Apply, a: Tensor) -> Tensor:
    return nlinalg.tensorinv(floats(node, a)[0], node.op.ind)


@rule(classes.TensorSolve)
def _tensor_solve(t: Translator, node: Apply, a: Tensor, b: Tensor) -> Tensor:
    if a.ndim - b.ndim != node.outputs[0].type.ndim:
        raise Unsupported
    a, b = floats(node, a, b)
    return nlinalg.tensorsolve(a, b, node.op.axes)


@rule(classes.PosDefMatrix)
def _is_positive_definite(t: Translator, node: Apply, a: Tensor) -> Tensor:
    return T.all(T.isfinite(slinalg.cholesky(cast(a, "float64"), lower=False, on_error="nan")))


@rule(classes.LogDet)
def _log_volume(t: Translator, node: Apply, a: Tensor) -> Tensor:
    return nlinalg.slogdet(*floats(node, a))[1]


@rule(classes.Det)
@stacked
def _determinant(t: Translator, node: Apply, a: Tensor) -> Tensor:
    return nlinalg.det(*floats(node, a))


@rule(classes.SLogDet)
@stacked
def _log_determinant(t: Translator, node: Apply, a: Tensor) -> list[Tensor]:
    return nlinalg.slogdet(*floats(node, a))


@rule(classes.Expm)
@stacked
def _exponential(t: Translator, node: Apply, a: Tensor) -> Tensor:
    return slinalg.expm(*floats(node, a))


@rule(classes.BlockDiagonal)
def _block_diagonal(t: Translator, node: Apply, *blocks: Tensor) -> Tensor:
    zero, shapes = leaves.constant_variable(0, node.outputs[0].type.dtype), [leaves.shape_of(x) for x in blocks]
    rows = [
        [x if k == j else views.broadcast(zero, [shapes[k][0], shape[1]]) for j, shape in enumerate(shapes)]
        for k, x in enumerate(blocks)
    ]
    return views.concatenate([views.concatenate(row, 1) for row in rows], 0)


@rule(BatchedDiag)
def _diagonal_matrices(t: Translator, node: Apply, rows: Tensor) -> Tensor:
    size = leaves.shape_of(rows)[1]
    return scalar.where(T.eye(size, dtype="bool"), insert_axes(views.with_pattern(rows, [False] * 2), [1]), 0)
