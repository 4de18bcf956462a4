"""A random state as one for each of several rows, so that they draw different numbers."""

from __future__ import annotations

from croton.graph.leaves import shape_of
from croton.graph.types import TensorType
from croton.ops import views
from croton.ops.elementwise import cast
from croton.ops.random import MODULI, NUMPY_KEY_WORDS, STATE_WORDS, MRGUniform, NumPyDraw
from croton.tensor.conversion import Tensor, integer_scalar


def split_state(state: Tensor, count: Tensor) -> tuple[Tensor, Tensor]:
    """The next state, and a stack of `count` new ones. Each starts at a random point of its generator's long cycle."""
    if state.ndim == 2:
        following, numbers = MRGUniform("float64").apply([state, count * STATE_WORDS])
        words = cast(numbers * (MODULI[1] - 1), "int32") + 1
        return following, views.reshape(words, [count, 1, STATE_WORDS], (False, False, False))
    bounds = [integer_scalar(number, "A size") for number in (NUMPY_KEY_WORDS, 0, 2**32)]
    following, keys = NumPyDraw("randint", TensorType("int64", (False, False))).apply([state, count, *bounds])
    # The key is marked as used up, and there is no spare normal draw.
    rest = views.broadcast(views.concatenate([bounds[k][None] for k in (0, 1, 1)], 0), [shape_of(keys)[0], 3])
    return following, views.concatenate([keys, rest], 1)
