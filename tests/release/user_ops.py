"""A user's own Ops. The stored pickles name this module and all that is in it, so rename nothing."""

import numpy as np

import croton
import croton.tensor as T
from croton.extending import ScalarOp


class Scale(croton.Op):
    __props__ = ("factor",)
    itypes = otypes = (T.dvector,)

    def __init__(self, factor):
        self.factor = factor

    def perform(self, node, inputs, output_storage):
        output_storage[0][0] = inputs[0] * self.factor

    def infer_shape(self, node, shapes):
        return shapes

    def grad(self, inputs, output_grads):
        return [self(output_grads[0])]


class Cube(ScalarOp):
    def impl(self, x):
        return x**3

    def grad(self, inputs, output_grads):
        return [3 * inputs[0] ** 2 * output_grads[0]]


@croton.as_op([T.dvector], [T.dscalar])
def median(x):
    return np.median(x)


def extremes(x):
    return x.min(), x.max()


def straight_through(inputs, output_grads):
    return output_grads
