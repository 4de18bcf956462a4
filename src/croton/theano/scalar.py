"""`theano.scalar`. A scalar is a tensor of rank 0 here, so its functions are those of `tensor`."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from croton import tensor
from croton.extending import ScalarOp
from croton.graph.types import DTYPES, FLOATS, DType, TensorType
from croton.tensor.conversion import Tensor, TensorLike

__all__ = [
    "BinaryScalarOp", "Scalar", "ScalarOp", "UnaryScalarOp", "complex_types", "continuous_types", "discrete_types",
    "float32", "float64", "float_out", "float_types", "get_scalar_type", "int8", "int16", "int32", "int64", "int_out",
    "int_types", "same_out", "same_out_float_only", "same_out_nocomplex", "specific_out", "upcast", "upcast_out",
    "upgrade_to_float", "upgrade_to_float64", "upgrade_to_float_no_complex",
]  # fmt: skip


class UnaryScalarOp(ScalarOp):
    nin, nout = 1, 1


class BinaryScalarOp(ScalarOp):
    nin, nout = 2, 1


def Scalar(dtype: DType) -> TensorType:
    return TensorType(dtype, ())


get_scalar_type = Scalar
int8, int16, int32, int64, float32, float64 = map(Scalar, ("int8", "int16", "int32", "int64", "float32", "float64"))
int_types, float_types, complex_types = (int8, int16, int32, int64), (float32, float64), ()
discrete_types, continuous_types = tuple(Scalar(dtype) for dtype in DTYPES if dtype not in FLOATS), float_types


def upcast(dtype: DType, *dtypes: DType) -> str:
    """The dtype that holds all of these."""
    return np.result_type(dtype, *dtypes).name


def upcast_out(*types: TensorType) -> list[TensorType]:
    return [Scalar(upcast(*[type_.dtype for type_ in types]))]


def upgrade_to_float(*types: TensorType) -> list[TensorType]:
    return upcast_out(float32, *types)


def upgrade_to_float64(*types: TensorType) -> list[TensorType]:
    return [float64]


def same_out(*types: TensorType) -> list[TensorType]:
    return [types[0]]


def int_out(*types: TensorType) -> list[TensorType]:
    return [int64]


class specific_out:
    def __init__(self, *types: TensorType) -> None:
        self.types = types

    def __call__(self, *types: TensorType) -> list[TensorType]:
        return list(self.types)


float_out, upgrade_to_float_no_complex = upgrade_to_float64, upgrade_to_float
same_out_nocomplex = same_out_float_only = same_out


def _scalar_class(function: Callable[[TensorLike], Tensor]) -> Callable[..., Callable[[TensorLike], Tensor]]:
    """In place of a class whose instances were one of our own functions."""
    return lambda output_types_preference=None, name=None: function


GammaLn, Gamma, Psi, TriGamma = map(_scalar_class, (tensor.gammaln, tensor.gamma, tensor.psi, tensor.tri_gamma))
Erf, Erfc, Erfcx, Erfinv = map(_scalar_class, (tensor.erf, tensor.erfc, tensor.erfcx, tensor.erfinv))
