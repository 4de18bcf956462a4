"""The names of `croton.tensor` that `import *` leaves out.

They came after the first release. A program that imports everything from NumPy and then from here would otherwise lose
NumPy's `linspace`, and any that imports everything would lose Python's `abs`.
"""

# ruff: noqa: I001
# fmt: off
from croton.tensor import fft
from croton.tensor import elementwise as each
from croton.tensor.algebra import cross, inner, polyval, vdot, vecdot
from croton.tensor.arranging import (
    append, array_split, atleast_1d, atleast_2d, atleast_3d, broadcast_arrays, broadcast_to, column_stack, dstack,
    expand_dims, flip, fliplr, flipud, hstack, matrix_transpose, meshgrid, moveaxis, ndim, ravel, take_along_axis,
    vstack,
)
from croton.tensor.einstein.contraction import einsum
from croton.tensor.elementwise import sigmoid, softplus
from croton.tensor.formulas import (
    betainc, betaln, cbrt, copysign, fmax, fmin, heaviside, hypot, isneginf, isposinf, log_expit, logaddexp, logaddexp2,
    logical_and, logical_not, logical_or, logical_xor, logit, nan_to_num, ndtr, ndtri, select, sinc, xlog1py, xlogy,
)
from croton.tensor.margins import pad
from croton.tensor.ranges import (
    argwhere, diag_indices, full, full_like, geomspace, identity, linspace, logspace, tril_indices, triu_indices,
)
from croton.tensor.sampled import convolve, correlate, digitize, interp, isin, trapezoid
from croton.tensor.shapes import size
from croton.tensor.slinalg import kron
from croton.tensor.sorting import unique
from croton.tensor.statistics import (
    average, corrcoef, count_nonzero, log_softmax, median, nanmax, nanmean, nanmin, nanprod, nanstd, nansum, nanvar,
    percentile, quantile, softmax,
)

abs, absolute, negative, sign, reciprocal = each.abs_, each.abs_, each.neg, each.sgn, each.inv
multiply, subtract, divide, true_divide = each.mul, each.sub, each.true_div, each.true_div
floor_divide, remainder, rint = each.int_div, each.mod, each.round_half_to_even
equal, not_equal, less, less_equal, greater, greater_equal = each.eq, each.neq, each.lt, each.le, each.gt, each.ge
degrees, radians, expit, digamma = each.rad2deg, each.deg2rad, each.sigmoid, each.psi

__all__ = [
    "abs", "absolute", "append", "argwhere", "array_split", "atleast_1d", "atleast_2d", "atleast_3d", "average",
    "betainc", "betaln", "broadcast_arrays", "broadcast_to", "cbrt", "column_stack", "convolve", "copysign", "corrcoef",
    "correlate", "count_nonzero", "cross", "degrees", "diag_indices", "digamma", "digitize", "divide", "dstack",
    "einsum", "equal", "expand_dims", "expit", "fft", "flip", "fliplr", "flipud", "floor_divide",
    "fmax", "fmin", "full", "full_like", "geomspace", "greater", "greater_equal", "heaviside", "hstack", "hypot",
    "identity", "inner", "interp", "isin", "isneginf", "isposinf", "kron", "less", "less_equal", "linspace",
    "log_expit", "log_softmax", "logaddexp", "logaddexp2", "logical_and", "logical_not", "logical_or", "logical_xor",
    "logit", "logspace", "matrix_transpose", "median", "meshgrid", "moveaxis", "multiply", "nan_to_num", "nanmax",
    "nanmean", "nanmin", "nanprod", "nanstd", "nansum", "nanvar", "ndim", "ndtr", "ndtri", "negative", "not_equal",
    "pad", "percentile", "polyval", "quantile", "radians", "ravel", "reciprocal", "remainder", "rint", "select",
    "sigmoid", "sign", "sinc", "size", "softmax", "softplus", "subtract", "take_along_axis", "trapezoid",
    "tril_indices", "triu_indices", "true_divide", "unique", "vdot", "vecdot", "vstack", "xlog1py", "xlogy",
]
