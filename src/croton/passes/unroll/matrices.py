"""Routines on small matrices, written out element by element. Each element may be a stack."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from croton.graph.faults import Fault
from croton.graph.leaves import constant_node
from croton.graph.nodes import Node
from croton.ops import linalg, scalar
from croton.ops.unrolled import RequireEach
from croton.passes.matching import number_of
from croton.passes.unroll.parts import applied, combined, times

Matrix: TypeAlias = list[list[Node]]
ROUTINES = (
    linalg.Cholesky,
    linalg.CholeskyAdjoint,
    linalg.TriangularSolve,
    linalg.Solve,
    linalg.Inverse,
    linalg.Determinant,
    linalg.Adjugate,
)
LARGEST_ADJUGATE = 4


def results(op: linalg.MatrixRoutine, a: Matrix, b: Matrix) -> list[Matrix]:
    """`b` is the right side of a system. A determinant is a matrix of one element."""
    if isinstance(op, linalg.Cholesky):
        return [_cholesky(a, op.on_error)]
    if isinstance(op, linalg.CholeskyAdjoint):
        return [_cholesky_adjoint(a, b)]
    if isinstance(op, linalg.Determinant):
        return [[[x]] for x in _determinant(a, op.logarithm)]
    if isinstance(op, linalg.Adjugate):
        return [_adjugate(a)]
    if isinstance(op, linalg.Inverse):
        identity = [[constant_node(i == j, a[0][0].dtype) for j in range(len(a))] for i in range(len(a))]
        return [_solve(a, identity, op.on_error)]
    assert isinstance(op, linalg.TriangularSolve | linalg.Solve)
    is_flipped = op.transposed != op.on_right
    a, b = _transposed(a) if is_flipped else a, _transposed(b) if op.on_right else b
    if isinstance(op, linalg.Solve):
        x = _solve(a, b, op.on_error)
    else:
        x = _substituted(a, b, op.lower != is_flipped, op.unit_diagonal)
        x = x if op.unit_diagonal else _unless_singular(x, a, op.on_error)
    return [_transposed(x) if op.on_right else x]


def _transposed(a: Matrix) -> Matrix:
    return [list(column) for column in zip(*a)]


def _less(start: Node, left: Sequence[Node], right: Sequence[Node]) -> Node:
    return functools.reduce(functools.partial(applied, scalar.sub), map(times, left, right), start)


def _checked(x: Matrix, conditions: Sequence[Node], on_error: linalg.OnError, message: str) -> Matrix:
    holds = combined(scalar.and_, conditions)
    if on_error == "nan":
        return [[applied(scalar.where, holds, y, constant_node(np.nan, y.dtype)) for y in row] for row in x]
    check = RequireEach(Fault(np.linalg.LinAlgError, message))
    return [[y if number_of(y) == 0 else check(y, holds) for y in row] for row in x]


def _unless_singular(x: Matrix, triangle: Matrix, on_error: linalg.OnError) -> Matrix:
    return _checked(x, [scalar.ne(row[k], 0) for k, row in enumerate(triangle)], on_error, linalg.SINGULAR)


def _cholesky(a: Matrix, on_error: linalg.OnError) -> Matrix:
    factor, squares = [[constant_node(0, a[0][0].dtype)] * len(a) for _ in a], []
    for i, row in enumerate(factor):
        for j in range(i):
            row[j] = scalar.div(_less(a[i][j], row[:j], factor[j]), factor[j][j])
        squares.append(_less(a[i][i], row[:i], row))
        row[i] = scalar.sqrt(squares[-1])
    return _checked(factor, [scalar.gt(x, 0) for x in squares], on_error, linalg.NOT_POSITIVE_DEFINITE)


def _cholesky_adjoint(factor: Matrix, given: Matrix) -> Matrix:
    """Back through the factorisation, a column at a time."""
    zero, order = constant_node(0, factor[0][0].dtype), len(factor)
    g = [[x if j <= i else zero for j, x in enumerate(row)] for i, row in enumerate(given)]
    for j in reversed(range(order)):
        below, inverse = range(j + 1, order), scalar.div(1, factor[j][j])
        for i in below:
            g[i][j] = times(g[i][j], inverse)
        g[j][j] = times(_less(g[j][j], [factor[i][j] for i in below], [g[i][j] for i in below]), inverse)
        for k in range(j):
            g[j][k] = _less(g[j][k], [g[i][j] for i in (j, *below)], [factor[i][k] for i in (j, *below)])
            for i in below:
                g[i][k] = _less(g[i][k], [g[i][j]], [factor[j][k]])
        g[j][j] = times(g[j][j], constant_node(0.5, zero.dtype))
    return g


def _substituted(a: Matrix, b: Matrix, lower: bool, unit_diagonal: bool = False) -> Matrix:
    x: dict[int, list[Node]] = {}
    for i in range(len(a)) if lower else reversed(range(len(a))):
        row = [_less(y, [a[i][k] for k in x], [x[k][j] for k in x]) for j, y in enumerate(b[i])]
        x[i] = row if unit_diagonal else [scalar.div(y, a[i][i]) for y in row]
    return [x[i] for i in range(len(a))]


def _eliminated(a: Matrix, b: Matrix) -> tuple[Matrix, Matrix, list[Node]]:
    """Gaussian elimination, which pivots by selecting. It gives the upper triangle, the new `b` and the exchanges."""
    rows, exchanges = [left + right for left, right in zip(a, b)], []
    for k, top in enumerate(rows):
        for row in rows[k + 1 :]:
            exchanges.append(is_larger := scalar.gt(scalar.absolute(row[k]), scalar.absolute(top[k])))
            for j, pair in list(enumerate(zip(top, row)))[k:]:
                if pair[0] is not pair[1]:
                    row[j], top[j] = (applied(scalar.where, is_larger, *sides) for sides in (pair, pair[::-1]))
        for row in rows[k + 1 :]:
            ratio = scalar.div(row[k], scalar.where(scalar.eq(top[k], 0), 1, top[k]))
            row[k + 1 :] = [_less(x, [ratio], [y]) for x, y in zip(row[k + 1 :], top[k + 1 :])]
    return [row[: len(a)] for row in rows], [row[len(a) :] for row in rows], exchanges


def _solve(a: Matrix, b: Matrix, on_error: linalg.OnError) -> Matrix:
    upper, b, _ = _eliminated(a, b)
    return _unless_singular(_substituted(upper, b, lower=False), upper, on_error)


def _determinant(a: Matrix, logarithm: bool) -> list[Node]:
    upper, _, exchanges = _eliminated(a, [[] for _ in a])
    pivots = [row[k] for k, row in enumerate(upper)]
    sign, sizes = combined(scalar.mul, list(map(scalar.sign, pivots))), list(map(scalar.absolute, pivots))
    if exchanges:
        sign = scalar.where(combined(scalar.xor, exchanges), scalar.neg(sign), sign)
    if logarithm:
        return [sign, combined(scalar.add, list(map(scalar.log, sizes)))]
    # The largest times the smallest overflows only if the whole product does.
    while len(sizes) > 2:
        for k in (*range(1, len(sizes)), *range(len(sizes) - 2, 0, -1)):
            sizes[k - 1 : k + 1] = [pick(sizes[k - 1], sizes[k]) for pick in (scalar.minimum, scalar.maximum)]
        sizes = [scalar.mul(sizes[0], sizes[-1]), *sizes[1:-1]]
    return [combined(scalar.mul, [*sizes, sign])]


def _adjugate(a: Matrix) -> Matrix:
    def without(positions: Sequence[int], dropped: int) -> tuple[int, ...]:
        return tuple(k for k in positions if k != dropped)

    @functools.cache
    def minor(rows: tuple[int, ...], columns: tuple[int, ...]) -> Node:
        total = constant_node(not rows, a[0][0].dtype)
        for k, j in enumerate(columns):
            term = times(a[rows[0]][j], minor(rows[1:], without(columns, j)))
            total = applied(scalar.sub if k % 2 else scalar.add, total, term)
        return total

    everything = range(len(a))
    minors = [[minor(without(everything, j), without(everything, i)) for j in everything] for i in everything]
    return [[scalar.neg(x) if (i + j) % 2 else x for j, x in enumerate(row)] for i, row in enumerate(minors)]
