"""Functions that Theano also offered as classes of Op, to be set up and then called: `SVD(compute_uv=False)(x)`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from croton import tensor
from croton.tensor import extra_ops, nlinalg, nnet, slinalg
from croton.tensor.conversion import Tensor, TensorLike, as_tensor_variable


def _op_class(name: str, function: Callable[..., Tensor | Sequence[Tensor]]) -> type:
    """A class whose instances hold the function's options, which follow its one operand."""

    class Settings:
        def __init__(self, *options: object, **named: object) -> None:
            self.options, self.named = options, named

        def __call__(self, x: TensorLike) -> Tensor | Sequence[Tensor]:
            return function(x, *self.options, **self.named)

    Settings.__name__ = Settings.__qualname__ = name
    return Settings


def _dimshuffle(
    x: TensorLike, input_broadcastable: Sequence[bool], new_order: Sequence[int | str], inplace: bool = True
) -> Tensor:
    return as_tensor_variable(x).dimshuffle(new_order)


def _rebroadcast(x: TensorLike, *axis: tuple[int, bool]) -> Tensor:
    x = as_tensor_variable(x)
    return tensor.patternbroadcast(x, [dict(axis).get(k, unit) for k, unit in enumerate(x.broadcastable)])


AllocDiag = _op_class("AllocDiag", tensor.diag)
Det = _op_class("Det", nlinalg.det)
DimShuffle = _op_class("DimShuffle", _dimshuffle)
Eig = _op_class("Eig", nlinalg.eig)
Eigh = _op_class("Eigh", nlinalg.eigh)
Expm = _op_class("Expm", slinalg.expm)
ExtractDiag = _op_class("ExtractDiag", tensor.diagonal)
LogSoftmax = _op_class("LogSoftmax", nnet.logsoftmax)
MatrixInverse = _op_class("MatrixInverse", nlinalg.matrix_inverse)
MatrixPinv = _op_class("MatrixPinv", nlinalg.pinv)
QRFull = _op_class("QRFull", nlinalg.qr)
Rebroadcast = _op_class("Rebroadcast", _rebroadcast)
SVD = _op_class("SVD", nlinalg.svd)
Softmax = _op_class("Softmax", nnet.softmax)
Unique = _op_class("Unique", extra_ops.unique)
