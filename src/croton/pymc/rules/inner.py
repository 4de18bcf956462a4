"""The functions that solvers call."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterator, Sequence

from pytensor.graph.basic import Variable

from croton.pymc.foreign import Translation, conformed, static_shape, tensors
from croton.pymc.takeover import translate_graph
from croton.pymc.translate import Translator, Unsupported, with_sizes
from croton.tensor.conversion import Tensor


def as_argument(x: Tensor, variable: Variable) -> Tensor:
    """A solver's float64 array, with the type of an input of PyTensor's."""
    return tensors([conformed(with_sizes(x, static_shape(variable)), variable)])[0]


def native_result(
    t: Translator, inputs: Sequence[Variable], operands: Sequence[Translation], output: Variable
) -> Tensor:
    """A solver differentiates its function by itself. So the whole Op stays in Python if any of that does."""
    inner = copy.copy(t)
    inner.foreign, inner.is_trial = [], False
    (result,) = tensors(translate_graph(inner, inputs, operands, [output]))
    if inner.foreign:
        raise Unsupported
    return result


@contextlib.contextmanager
def needing_derivatives() -> Iterator[None]:
    try:
        yield
    except NotImplementedError:
        raise Unsupported from None
