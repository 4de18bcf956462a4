"""The pieces of neural networks."""

from croton.tensor.elementwise import sigmoid, softplus
from croton.tensor.nnet.activations import elu, hard_sigmoid, logsoftmax, relu, selu, softmax, softsign
from croton.tensor.nnet.classes import confusion_matrix, h_softmax
from croton.tensor.nnet.losses import binary_crossentropy, categorical_crossentropy, sigmoid_binary_crossentropy

__all__ = [
    "binary_crossentropy", "categorical_crossentropy", "confusion_matrix", "elu", "h_softmax", "hard_sigmoid",
    "logsoftmax", "relu", "selu", "sigmoid", "sigmoid_binary_crossentropy", "softmax", "softplus", "softsign",
]  # fmt: skip
