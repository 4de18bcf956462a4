"""Products and linear algebra, and Blockwise. A matrix that cannot be factored gives NaN, which samplers rely on."""

from __future__ import annotations

from collections.abc import Sequence

from pytensor.graph.basic import Apply
from pytensor.tensor.blas import BatchedDot, Dot22
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.math import Dot

from croton import tensor as T
from croton.graph import leaves
from croton.ops import views
from croton.ops.elementwise import cast
from croton.ops.loop import LoopParts, new_scope
from croton.ops.transpose import pad_left, transpose
from croton.pymc import classes
from croton.pymc.foreign import Translation, static_shape, tensors
from croton.pymc.rules.factors import given_factor, mended
from croton.pymc.takeover import translate_graph
from croton.pymc.translate import R, Rule, Translator, Unsupported, core_of, rule, rule_for, with_sizes
from croton.tensor import nlinalg, slinalg
from croton.tensor.conversion import Tensor

# The rules that take stacks of matrices as they are.
_STACKED: set[Rule] = set()


def _stacked(function: R) -> R:
    _STACKED.add(function)
    return function


def _floats(node: Apply, *operands: Tensor) -> list[Tensor]:
    return [cast(x, node.outputs[-1].type.dtype) for x in operands]


@rule(Dot, Dot22, BatchedDot)
@_stacked
def _product(t: Translator, node: Apply, a: Tensor, b: Tensor) -> Tensor:
    if b.ndim > 2 and all(b.broadcastable[:-2]):
        b = transpose(b, [b.ndim - 2, b.ndim - 1])
    return T.matmul(*_floats(node, a, b))


@rule(classes.Cholesky)
@_stacked
def _cholesky(t: Translator, node: Apply, a: Tensor) -> Tensor:
    lower, given = core_of(node.op).lower, given_factor(t, node.inputs[0])
    found = slinalg.cholesky(_floats(node, a)[0], lower=lower, on_error="nan")
    return found if given is None else with_sizes(mended(given, lower, found), static_shape(node.outputs[0]))


@rule(classes.SolveTriangular)
@_stacked
def _solve_triangular(t: Translator, node: Apply, a: Tensor, b: Tensor) -> Tensor:
    op, (a, b) = core_of(node.op), _floats(node, a, b)
    return slinalg.solve_triangular(a, b, 0, op.lower, op.unit_diagonal, b_ndim=op.b_ndim, on_error="nan")


@rule(classes.CholeskySolve)
@_stacked
def _solve_by_factor(t: Translator, node: Apply, factor: Tensor, b: Tensor) -> Tensor:
    op, (factor, b) = core_of(node.op), _floats(node, factor, b)
    return slinalg.cho_solve((factor, op.lower), b, b_ndim=op.b_ndim, on_error="nan")


@rule(classes.Solve)
@_stacked
def _solve(t: Translator, node: Apply, a: Tensor, b: Tensor) -> Tensor:
    op, (a, b) = core_of(node.op), _floats(node, a, b)
    structure = {"gen": "gen", "sym": "sym", "her": "sym", "pos": "pos"}.get(op.assume_a)
    if structure is None:
        raise Unsupported
    if structure != "gen" and t.is_trial:  # our gradient is that of the triangle which is read, and PyTensor's is not
        t.foreign.append(node)
    return slinalg.solve(a, b, assume_a=structure, lower=op.lower, b_ndim=op.b_ndim, on_error="nan")


@rule(classes.MatrixInverse)
@_stacked
def _inverse(t: Translator, node: Apply, a: Tensor) -> Tensor:
    return nlinalg.matrix_inverse(_floats(node, a)[0], on_error="nan")


@rule(classes.Det)
@_stacked
def _determinant(t: Translator, node: Apply, a: Tensor) -> Tensor:
    return nlinalg.det(*_floats(node, a))


@rule(classes.SLogDet)
@_stacked
def _log_determinant(t: Translator, node: Apply, a: Tensor) -> list[Tensor]:
    return nlinalg.slogdet(*_floats(node, a))


@rule(classes.Eigh)
@_stacked
def _eigh(t: Translator, node: Apply, a: Tensor, *metric: Tensor) -> list[Tensor]:
    if metric:
        raise Unsupported
    op = core_of(node.op)
    return nlinalg.eigh(_floats(node, a)[0], UPLO=op.UPLO if hasattr(op, "UPLO") else "UL"[op.lower])


@rule(classes.SVD)
@_stacked
def _svd(t: Translator, node: Apply, a: Tensor) -> Tensor | Sequence[Tensor]:
    op = core_of(node.op)
    return nlinalg.svd(_floats(node, a)[0], full_matrices=bool(op.full_matrices), compute_uv=bool(op.compute_uv))


@rule(classes.Expm)
@_stacked
def _exponential(t: Translator, node: Apply, a: Tensor) -> Tensor:
    return slinalg.expm(*_floats(node, a))


@rule(classes.BlockDiagonal)
def _block_diagonal(t: Translator, node: Apply, *blocks: Tensor) -> Tensor:
    zero, shapes = leaves.constant_variable(0, node.outputs[0].type.dtype), [leaves.shape_of(x) for x in blocks]
    rows = [
        [x if k == j else views.broadcast(zero, [shapes[k][0], shape[1]]) for j, shape in enumerate(shapes)]
        for k, x in enumerate(blocks)
    ]
    return views.concatenate([views.concatenate(row, 1) for row in rows], 0)


@rule(Blockwise)
def _blockwise(t: Translator, node: Apply, *operands: Tensor) -> Translation | Sequence[Translation]:
    """An Op on each case of a batch. Unless it takes stacks, that is a loop, which our passes batch if they can."""
    core_rule = rule_for(node.op.core_op)
    if core_rule is None:
        raise Unsupported
    if core_rule in _STACKED:
        return core_rule(t, node, *operands)
    depth, scope = node.op.batch_ndim(node), new_scope()
    units = [all(x.broadcastable[axis] for x in operands) for axis in range(depth)]
    batch = [
        next((leaves.Size(axis)(x) for x in operands if not x.broadcastable[axis]), views.as_index(1))
        for axis in range(depth)
    ]
    cases = [
        transpose(x, range(depth, x.ndim)) if all(x.broadcastable[:depth]) else scope.element(_rows(x, batch, units))
        for x in operands
    ]
    core = node.op._create_dummy_core_node(node.inputs)
    results = tensors(translate_graph(t, core.inputs, cases, core.outputs))
    if all(units):
        return [pad_left(x, x.ndim + depth) for x in results]
    histories = LoopParts(scope, views.element_count(batch), [], [], results).apply().histories
    return [views.reshape(x, [*batch, *leaves.shape_of(x)[1:]], [*units, *x.broadcastable[1:]]) for x in histories]


def _rows(x: Tensor, batch: Sequence[Tensor], units: Sequence[bool]) -> Tensor:
    """An operand with one row for each case."""
    sizes, pattern = leaves.shape_of(x)[len(batch) :], x.broadcastable[len(batch) :]
    spread = views.broadcast(x, [*batch, *sizes], [*units, *pattern])
    return views.reshape(spread, [views.element_count(batch), *sizes], [False, *pattern])
