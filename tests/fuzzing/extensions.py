"""What a case can use that is neither a leaf nor a plain function: random streams, and an Op in Python."""

from dataclasses import dataclass

import numpy as np

import croton
from croton.tensor.random import MRG_RandomStreams


@dataclass
class _Start:
    """The recipe of a stream's state."""

    state: np.ndarray
    shapes, layout = [()], None

    def value(self, call):
        return np.roll(self.state, call, 0)


class Streams(MRG_RandomStreams):
    def _draw(self, *arguments):
        numbers, state = super()._draw(*arguments), self.state_updates[-1][0]
        state.recipe = _Start(state.get_value())
        return numbers


class Twice(croton.Op):
    """Its result's sizes are known only once it has run."""

    __props__ = ()

    def make_node(self, x):
        return croton.Apply(self, [x], [x.type()])

    def perform(self, node, inputs, output_storage):
        output_storage[0][0] = inputs[0] + inputs[0]

    def grad(self, inputs, output_grads):
        return [self(output_grads[0])]


class TwiceWithShape(Twice):
    def infer_shape(self, node, shapes):
        return shapes
