"""Spellings that only Theano had for things that `tensor` does."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from croton import gradient, tensor
from croton.extending import NullType, OpFromGraph
from croton.graph.errors import label
from croton.graph.types import DTYPES, FLOATS, INTEGERS, Array, DType
from croton.graph.variables import Axes, Integer
from croton.tensor import nnet
from croton.tensor.constructors import _several
from croton.tensor.conversion import Tensor, TensorLike, as_tensor_variable, one_axis

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

all_dtypes, float_dtypes, continuous_dtypes, complex_dtypes = list(DTYPES), list(FLOATS), list(FLOATS), list[str]()
integer_dtypes, discrete_dtypes = list(INTEGERS), ["bool", *INTEGERS]
int_dtypes, uint_dtypes = ([dtype for dtype in INTEGERS if np.dtype(dtype).kind == kind] for kind in "iu")
tensor3s, ftensor3s, dtensor3s = _several(tensor.tensor3), _several(tensor.ftensor3), _several(tensor.dtensor3)
tensor4s, ftensor4s, dtensor4s = _several(tensor.tensor4), _several(tensor.ftensor4), _several(tensor.dtensor4)
disconnected_type = gradient.DisconnectedType()


def asarray(a: ArrayLike, dtype: DType, order: Literal["C", "F", "A", "K"] | None = None) -> Array:
    return np.asarray(a, tensor.TensorType(dtype, ()).dtype if str(dtype) == "floatX" else dtype, order)


def real(x: TensorLike) -> Tensor:
    return as_tensor_variable(x)


def advanced_subtensor1(x: TensorLike, indices: TensorLike) -> Tensor:
    return as_tensor_variable(x)[as_tensor_variable(indices)]


def advanced_set_subtensor1(x: TensorLike, y: TensorLike, indices: TensorLike) -> Tensor:
    return tensor.set_subtensor(advanced_subtensor1(x, indices), y)


def advanced_inc_subtensor1(x: TensorLike, y: TensorLike, indices: TensorLike) -> Tensor:
    return tensor.inc_subtensor(advanced_subtensor1(x, indices), y)


def zeros_like(model: TensorLike, dtype: DType | None = None, opt: bool = False) -> Tensor:
    return tensor.zeros_like(model, dtype)


def ones_like(model: TensorLike, dtype: DType | None = None, opt: bool = False) -> Tensor:
    return tensor.ones_like(model, dtype)


def bincount(
    x: TensorLike, weights: TensorLike | None = None, minlength: Integer | None = None, assert_nonneg: bool = False
) -> Tensor:
    return tensor.bincount(x, weights, minlength)


def _is_symbolic(*values: TensorLike) -> bool:
    return any(isinstance(x, tensor.Variable | list | tuple) for x in values)


def relu(x: Any, alpha: Any = 0) -> Any:
    """`nnet.relu`, which without a slope gives numbers and arrays for numbers and arrays."""
    if _is_symbolic(x, alpha) or np.ndim(alpha) or alpha != 0:
        return nnet.relu(x, alpha)
    return np.maximum(1.0 * x, 0)


def power(x: Any, y: Any) -> Any:
    """`x ** y`, which for numbers and arrays gives numbers and arrays."""
    return tensor.pow(x, y) if _is_symbolic(x, y) else x**y


def stacklists(arg: TensorLike) -> TensorLike:
    return tensor.stacklists(arg) if _is_symbolic(arg) else arg


def mean(
    input: TensorLike,
    axis: Axes | None = None,
    dtype: DType | None = None,
    keepdims: bool = False,
    acc_dtype: DType | None = None,
    *,
    op: bool = False,
) -> Tensor:
    """Its `op` chose between two ways to the same value."""
    return tensor.mean(input, axis, dtype, keepdims, acc_dtype)


def _without_options(function: Callable[..., Tensor], *options: str) -> Callable[..., Tensor]:
    """A function that also takes these options of Theano's, so long as they are None."""

    @functools.wraps(function)
    def plain(*given: object, **named: object) -> Tensor:
        for option in options:
            if named.pop(option, None) is not None:
                raise NotImplementedError(f"Croton's {function.__name__} has no {option}, so it must be None.")
        return function(*given, **named)

    plain.__module__ = __name__
    return plain


choose, cov = _without_options(tensor.choose, "out"), _without_options(tensor.cov, "fweights", "aweights")


def get_scalar_constant_value(
    v: TensorLike, elemwise: bool = True, only_process_constants: bool = False, max_recur: int = 10
) -> Array:
    """`elemwise` and `max_recur` only limited how hard Theano looked."""
    v = as_tensor_variable(v)
    if only_process_constants and v.known is None:
        raise tensor.NotScalarConstantError(f"{label(v)} is not a constant.")
    return tensor.get_scalar_constant_value(v)


def topk_and_argtopk(
    x: TensorLike, kth: TensorLike, axis: int | None = -1, sorted: bool = True, idx_dtype: str = "int64"
) -> tuple[Tensor, Tensor]:
    """The `kth` largest elements, or for a negative `kth` the smallest, in rising order. And their positions."""
    x, kth = as_tensor_variable(x), as_tensor_variable(kth).astype("int64")
    x, axis = (x.flatten(), 0) if axis is None else (x, one_axis(axis, x.ndim))
    length = x.shape[axis]
    cut = slice(tensor.switch(kth > 0, tensor.maximum(length - kth, 0), 0), tensor.switch(kth > 0, length, -kth))
    key = (*[slice(None)] * axis, cut)
    return tensor.sort(x, axis)[key], tensor.argsort(x, axis)[key].astype(idx_dtype)


def topk(
    x: TensorLike, kth: TensorLike, axis: int | None = -1, sorted: bool = True, idx_dtype: str = "int64"
) -> Tensor:
    return topk_and_argtopk(x, kth, axis, sorted, idx_dtype)[0]


def argtopk(
    x: TensorLike, kth: TensorLike, axis: int | None = -1, sorted: bool = True, idx_dtype: str = "int64"
) -> Tensor:
    return topk_and_argtopk(x, kth, axis, sorted, idx_dtype)[1]


def undefined_grad(x: TensorLike) -> Tensor:
    """`x`, through which no gradient may be taken."""
    x = as_tensor_variable(x)
    operand, refusal = x.type(), NullType(f"A gradient passes through undefined_grad({label(x)}).")()
    return as_tensor_variable(OpFromGraph([operand], [operand], grad_overrides=[refusal])(x))


def xlogy0(x: TensorLike, y: TensorLike) -> Tensor:
    return tensor.switch(tensor.eq(x, 0), 0, x * tensor.log(y))


def xlogx(x: TensorLike) -> Tensor:
    return xlogy0(x, x)


def softmax_with_bias(x: TensorLike, b: TensorLike) -> Tensor:
    return nnet.softmax(tensor.add(x, b))


def crossentropy_softmax_1hot_with_bias(x: TensorLike, b: TensorLike, y_idx: TensorLike) -> list[Tensor]:
    return crossentropy_softmax_1hot(tensor.add(x, b), y_idx)


def crossentropy_softmax_1hot(x: TensorLike, y_idx: TensorLike) -> list[Tensor]:
    probabilities = nnet.softmax(x)
    return [nnet.categorical_crossentropy(probabilities, y_idx), probabilities]


# The last release of Theano's line, Theano-PyMC, whose names are here too. PyMC3 asks for at least this.
version = "1.1.2"
pydot_node = None
