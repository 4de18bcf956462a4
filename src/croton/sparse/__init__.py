"""Sparse matrices in the formats CSR and CSC, with SciPy's matrices and arrays as their values."""

# ruff: noqa: I001
# fmt: off
from croton.sparse.functions import (
    CSC, CSM, CSR, add, as_sparse_or_tensor_variable, as_sparse_variable, cast, col_scale, constant, csc_array,
    csc_from_dense, csc_matrix, csm_data, csm_indices, csm_indptr, csm_properties, csm_shape, csr_array, csr_from_dense,
    csr_matrix, dense_from_sparse, diag, dot, ensure_sorted_indices, get_item_2lists, get_item_list, hstack, matrix,
    mul, neg, remove0, row_scale, sampling_dot, sp_ones_like, sp_sum, sp_zeros_like, square_diagonal,
    structured_add_s_v, structured_dot, sub, transpose, true_dot, vstack,
)
from croton.sparse.maps import (
    arcsin, arcsinh, arctan, arctanh, ceil, deg2rad, expm1, floor, log1p, rad2deg, rint, sgn, sin, sinh, sqr, sqrt,
    structured_add, structured_exp, structured_log, structured_maximum, structured_minimum, structured_pow,
    structured_sigmoid, tan, tanh, trunc,
)
from croton.sparse.sharedvar import SparseSharedVariable, shared
from croton.sparse.variable import SparseConstant, SparseType, SparseVariable

csr_dmatrix, csc_dmatrix = SparseType("csr", "float64"), SparseType("csc", "float64")
csr_fmatrix, csc_fmatrix = SparseType("csr", "float32"), SparseType("csc", "float32")

__all__ = [
    "CSC", "CSM", "CSR", "SparseConstant", "SparseSharedVariable", "SparseType", "SparseVariable", "add", "arcsin",
    "arcsinh", "arctan", "arctanh", "as_sparse_or_tensor_variable", "as_sparse_variable", "cast", "ceil", "col_scale",
    "constant", "csc_array", "csc_dmatrix", "csc_fmatrix", "csc_from_dense", "csc_matrix", "csm_data", "csm_indices",
    "csm_indptr", "csm_properties", "csm_shape", "csr_array", "csr_dmatrix", "csr_fmatrix", "csr_from_dense",
    "csr_matrix", "deg2rad", "dense_from_sparse", "diag", "dot", "ensure_sorted_indices", "expm1", "floor",
    "get_item_2lists", "get_item_list", "hstack", "log1p", "matrix", "mul", "neg", "rad2deg", "remove0", "rint",
    "row_scale", "sampling_dot", "sgn", "shared", "sin", "sinh", "sp_ones_like", "sp_sum", "sp_zeros_like", "sqr",
    "sqrt", "square_diagonal", "structured_add", "structured_add_s_v", "structured_dot", "structured_exp",
    "structured_log", "structured_maximum", "structured_minimum", "structured_pow", "structured_sigmoid", "sub", "tan",
    "tanh", "transpose", "true_dot", "trunc", "vstack",
]
