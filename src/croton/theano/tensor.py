"""Spellings that only Theano had for things that `tensor` does."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from croton import gradient, tensor
from croton.graph.types import DTYPES, FLOATS, INTEGERS, Array
from croton.tensor import nnet
from croton.tensor.constructors import _several
from croton.tensor.conversion import Tensor, TensorLike, as_tensor_variable

all_dtypes, float_dtypes, continuous_dtypes, complex_dtypes = list(DTYPES), list(FLOATS), list(FLOATS), list[str]()
integer_dtypes, discrete_dtypes = list(INTEGERS), ["bool", *INTEGERS]
int_dtypes, uint_dtypes = ([dtype for dtype in INTEGERS if dtype[0] == kind] for kind in "iu")
tensor3s, ftensor3s, dtensor3s = map(_several, (tensor.tensor3, tensor.ftensor3, tensor.dtensor3))
tensor4s, ftensor4s, dtensor4s = map(_several, (tensor.tensor4, tensor.ftensor4, tensor.dtensor4))
disconnected_type = gradient.DisconnectedType()


def asarray(a: Any, dtype: Any, order: Any = None) -> Array:
    return np.asarray(a, tensor.TensorType(dtype, ()).dtype if str(dtype) == "floatX" else dtype, order)


def real(x: TensorLike) -> Tensor:
    return as_tensor_variable(x)


def advanced_subtensor1(x: TensorLike, indices: TensorLike) -> Tensor:
    return as_tensor_variable(x)[as_tensor_variable(indices)]


def advanced_set_subtensor1(x: TensorLike, y: TensorLike, indices: TensorLike) -> Tensor:
    return tensor.set_subtensor(advanced_subtensor1(x, indices), y)


def advanced_inc_subtensor1(x: TensorLike, y: TensorLike, indices: TensorLike) -> Tensor:
    return tensor.inc_subtensor(advanced_subtensor1(x, indices), y)


class DimShuffle:
    def __init__(self, input_broadcastable: Sequence[bool], new_order: Sequence[Any], inplace: bool = True) -> None:
        self.input_broadcastable, self.new_order = tuple(input_broadcastable), tuple(new_order)

    def __call__(self, x: TensorLike) -> Tensor:
        return as_tensor_variable(x).dimshuffle(self.new_order)


class Rebroadcast:
    def __init__(self, *axis: tuple[int, bool]) -> None:
        self.axis = dict(axis)

    def __call__(self, x: TensorLike) -> Tensor:
        x = as_tensor_variable(x)
        return tensor.patternbroadcast(x, [self.axis.get(k, unit) for k, unit in enumerate(x.broadcastable)])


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
