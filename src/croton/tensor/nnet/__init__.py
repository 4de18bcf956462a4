"""The pieces of neural networks."""

from croton.tensor.elementwise import sigmoid, softplus
from croton.tensor.nnet import abstract_conv, bn
from croton.tensor.nnet.abstract_conv import conv2d, conv2d_transpose, conv3d, separable_conv2d
from croton.tensor.nnet.activations import elu, hard_sigmoid, logsoftmax, relu, selu, softmax, softsign
from croton.tensor.nnet.bn import batch_normalization
from croton.tensor.nnet.classes import confusion_matrix, h_softmax
from croton.tensor.nnet.losses import binary_crossentropy, categorical_crossentropy, sigmoid_binary_crossentropy

__all__ = [
    "abstract_conv",
    "batch_normalization",
    "binary_crossentropy",
    "bn",
    "categorical_crossentropy",
    "confusion_matrix",
    "conv2d",
    "conv2d_transpose",
    "conv3d",
    "elu",
    "h_softmax",
    "hard_sigmoid",
    "logsoftmax",
    "relu",
    "selu",
    "separable_conv2d",
    "sigmoid",
    "sigmoid_binary_crossentropy",
    "softmax",
    "softplus",
    "softsign",
]  # fmt: skip
