"""A triangular matrix is already factored."""

from __future__ import annotations

import math

import numpy as np

from croton.analysis.matrix_forms import is_matrix, is_square, product_of
from croton.analysis.symmetry import are_transposes
from croton.graph.nodes import Node
from croton.graph.value import op_of
from croton.ops import scalar
from croton.ops.elementwise import cast
from croton.ops.linalg import (
    NOT_POSITIVE_DEFINITE,
    Cholesky,
    Determinant,
    Inverse,
    Solve,
    TriangularSolve,
    identity_like,
)
from croton.ops.reductions import reduce
from croton.ops.transpose import transpose
from croton.passes.driver import Rules
from croton.passes.matrices.diagonals import as_row, diagonal_of
from croton.passes.matrices.facts import facts
from croton.passes.matrices.failures import checked, provided, unless

RULES = Rules()
_LOG_OF_RANGE = -math.log(np.finfo("float64").tiny) - 1


def only_matrix(x: Node) -> Node | None:
    """A matrix, or that of a stack of one."""
    return transpose(x, [x.ndim - 2, x.ndim - 1]) if is_matrix(x) and all(x.broadcastable[:-2]) else None


def square_tests(*matrices: Node) -> list[Node]:
    return [scalar.eq(*x.shape[-2:]) for x in matrices if not is_square(x)]


@RULES(Solve, Inverse)
@checked
def triangular_system(node: Node) -> Node | None:
    op, a = node.op, node.inputs[0]
    assert isinstance(op, Solve | Inverse)
    if not (regions := facts().regions(a)).is_triangular:
        return None
    if isinstance(op, Inverse):
        return TriangularSolve(regions.is_lower, on_error=op.on_error)(a, identity_like(a))
    return TriangularSolve(regions.is_lower, op.transposed, on_error=op.on_error)(*node.inputs)


def determinant_from(pivots: Node, node: Node) -> Node:
    """A result of a determinant's routine, from the numbers whose product the determinant is."""
    pivots, axes = cast(pivots, "float64"), [pivots.ndim - 1]
    logarithms = scalar.log(scalar.absolute(pivots))
    sign, size = reduce(scalar.mul, scalar.sign(pivots), axes), reduce(scalar.add, logarithms, axes)
    if op_of(node, Determinant).logarithm:
        return size if node.index else sign
    # The plain product has more digits, but a part of it may leave the range where the whole does not.
    stays_in_range = scalar.lt(reduce(scalar.add, scalar.absolute(logarithms), axes), _LOG_OF_RANGE)
    return scalar.where(stays_in_range, reduce(scalar.mul, pivots, axes), scalar.mul(sign, scalar.exp(size)))


@RULES(Determinant)
@checked
def triangular_determinant(node: Node) -> Node | None:
    a = node.inputs[0]
    return determinant_from(diagonal_of(a, node), node) if facts().regions(a).is_triangular else None


@RULES(Cholesky)
def given_factor(node: Node) -> Node | None:
    """That of `L @ L.T` is L with a positive diagonal. To find it again would lose half of its digits."""
    a = only_matrix(node.inputs[0])
    pair = a and product_of(a)
    if not pair or not are_transposes(*pair) or not facts().regions(factor := pair[0]).is_lower:
        return None
    diagonal = diagonal_of(factor, node)
    is_fine = scalar.and_(
        scalar.ne(diagonal, 0), reduce(scalar.and_, scalar.lt(scalar.absolute(factor), math.inf), [0])
    )
    result = scalar.mul(factor, as_row(scalar.sign(diagonal)))
    result = unless(is_fine, result, op_of(node, Cholesky).on_error, NOT_POSITIVE_DEFINITE)
    return provided(square_tests(factor), node, result)
