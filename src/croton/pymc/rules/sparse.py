"""Sparse matrices.

Note [Sparse matrices twice]
A sparse result is translated as its Op in Python, like any object, and `Translator.matrices` has our own form of it.
Rules read only that one. So the Python runs only if a Python Op or the caller wants the matrix itself.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from pytensor.graph.basic import Apply, Variable
from pytensor.sparse import basic, math
from pytensor.sparse.type import SparseTensorType

from croton import sparse as S
from croton.graph.types import DTYPES
from croton.pymc import classes
from croton.pymc.foreign import Held, Translation, tensors
from croton.pymc.translate import Translator, Unsupported, rule
from croton.sparse import algebra
from croton.sparse.values import is_scipy
from croton.sparse.variable import SparseVariable
from croton.tensor.conversion import Tensor

_Result: TypeAlias = SparseVariable | Tensor
# It takes the Op, and then our operands.
_Operation: TypeAlias = Callable[..., _Result | Sequence[_Result]]


def _is_sparse(x: Variable) -> bool:
    return isinstance(x.type, SparseTensorType)


def _matrix(t: Translator, node: Apply, variable: Variable, x: Translation) -> SparseVariable:
    """Our form of an operand, with its entries as they are stored."""
    if x not in t.matrices:
        if isinstance(x, Held) and is_scipy(x.value) and getattr(x.value, "has_canonical_format", False):
            t.matrices[x] = S.constant(x.value)
        else:
            parts = tensors(t.in_python(basic.csm_properties(variable.type())[0].owner, [x]))
            if not isinstance(x, Held):
                t.foreign.append(node)
                return S.CSM(variable.type.format)(*parts)
            t.matrices[x] = S.CSM(variable.type.format)(*parts)
    return t.matrices[x]


def _operand(t: Translator, node: Apply, variable: Variable, x: Translation) -> object:
    if _is_sparse(variable):
        return _matrix(t, node, variable, x)
    return x.value if isinstance(x, Held) else x


def _without_zeros(operation: Callable[..., _Result]) -> _Operation:
    """SciPy stores no zeros in these results, which shows in a function of the stored elements."""

    def pruned(op: basic.Op, *operands: _Result) -> _Result:
        result = operation(*operands)
        return S.remove0(result) if isinstance(result, SparseVariable) else result

    return pruned


def _dense(op: basic.DenseFromSparse, x: SparseVariable) -> Tensor:
    return x.toarray() if op.sparse_grad else algebra.to_dense(x.compressed)


_OPERATIONS: dict[type, _Operation] = {
    basic.CSM: lambda op, *parts: S.CSM(op.format)(*parts),
    basic.CSMProperties: lambda op, x: S.csm_properties(x),
    basic.Cast: lambda op, x: x,
    basic.DenseFromSparse: _dense,
    basic.SparseFromDense: lambda op, x: (S.csr_from_dense if op.format == "csr" else S.csc_from_dense)(x),
    basic.Transpose: lambda op, x: x.T,
    basic.GetItemList: lambda op, x, rows: S.get_item_list(x, rows),
    basic.GetItem2Lists: lambda op, x, rows, columns: x[rows, columns],
    basic.GetItemScalar: lambda op, x, row, column: x[row, column],
    basic.GetItem2d: lambda op, x, *bounds: x[slice(*bounds[:3]), slice(*bounds[3:])],
    basic.RowScaleCSC: lambda op, x, scales: S.row_scale(x, scales),
    basic.ColScaleCSC: lambda op, x, scales: S.col_scale(x, scales),
    basic.Diag: lambda op, x: S.diag(x),
    basic.EnsureSortedIndices: lambda op, x: S.ensure_sorted_indices(x),
    basic.Remove0: lambda op, x: S.remove0(x),
    basic.HStack: lambda op, *blocks: S.hstack(blocks, op.format, op.dtype),
    basic.VStack: lambda op, *blocks: S.vstack(blocks, op.format, op.dtype),
    math.SpSum: lambda op, x: x.sum(op.axis, op.structured),
    math.Dot: lambda op, a, b: S.dot(a, b),
    math.StructuredDot: _without_zeros(S.structured_dot),
    math.TrueDot: _without_zeros(S.true_dot),
    math.SamplingDot: lambda op, a, b, pattern: S.sampling_dot(a, b, pattern),
    classes.AddSparseDense: lambda op, a, b: a + b,
    classes.AddSparseSparse: _without_zeros(S.add),
    classes.MultiplySparseDense: lambda op, a, b: a * b,
    classes.MultiplySparseSparse: _without_zeros(S.mul),
    classes.MultiplySparseVector: _without_zeros(S.mul),
}


@rule(*_OPERATIONS, takes_objects=True)
def _sparse(t: Translator, node: Apply, *operands: Translation) -> Sequence[Translation]:
    kind, variables = classes.nearest_among(type(node.op), _OPERATIONS), (*node.inputs, *node.outputs)
    if kind is None or any(getattr(x.type, "dtype", "bool") not in DTYPES for x in variables):
        raise Unsupported
    if any(_is_sparse(x) and x.type.format not in ("csr", "csc") for x in variables):
        raise Unsupported
    made = _OPERATIONS[kind](node.op, *[_operand(t, node, *pair) for pair in zip(node.inputs, operands)])
    if not isinstance(made, SparseVariable):
        return [x for x in (made if isinstance(made, Sequence) else [made]) if not isinstance(x, SparseVariable)]
    (result,), type_ = t.in_python(node, operands), node.outputs[0].type
    if not isinstance(result, Held):
        t.matrices[result] = (made.tocsr() if type_.format == "csr" else made.tocsc()).astype(type_.dtype)
    return [result]
