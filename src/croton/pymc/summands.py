"""The terms of a sum, such as a log-density, and the tests that they are under."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from croton.graph.leaves import shape_of
from croton.graph.op import Op
from croton.graph.origins import attributed_to
from croton.graph.traverse import toposort
from croton.graph.value import is_float, op_of
from croton.ops import scalar
from croton.ops.elementwise import CAST, function_of
from croton.ops.reductions import Reduce
from croton.ops.transpose import Transpose, pad_left
from croton.ops.views import Broadcast, Concatenate, Reshape, broadcast
from croton.tensor.conversion import Tensor


def _summands(x: Tensor) -> Sequence[Tensor]:
    """The operands that make `x` -inf (or NaN) wherever they are."""
    function = function_of(x)
    if function is scalar.sub or type(x.op) in (Broadcast, Reshape):
        return list(x.inputs[:1])
    is_sum = function is scalar.add or (type(x.op) is Reduce and x.op.function is scalar.add)
    is_moved = type(x.op) in (Transpose, Concatenate) or (function is CAST and is_float(x))
    return x.inputs if is_sum or is_moved else []


def _spread(term: Tensor, model: Tensor) -> Tensor:
    term = pad_left(term, model.ndim)
    if term.broadcastable == model.broadcastable:
        return term
    sizes = [theirs if unit else own for own, theirs, unit in zip(shape_of(term), shape_of(model), term.broadcastable)]
    return broadcast(term, sizes, model.broadcastable)


def without_tests(total: Tensor, tested: Callable[[Tensor], Tensor | None]) -> Tensor:
    """A sum whose terms have passed their tests, so that its gradient needs no masks and waits for no check.

    `tested` gives what a test's result is when it passes, and None for any other variable.
    """

    def children(x: Tensor) -> Sequence[Tensor]:
        return _summands(x) if (term := tested(x)) is None else [term]

    new: dict[Tensor, Tensor] = {}
    for x in toposort([total], children):
        with attributed_to(x.origin):
            if (term := tested(x)) is not None:
                new[x] = _spread(new.get(term, term), x)
            elif any(y in new for y in _summands(x)):
                count = len(_summands(x))
                new[x] = op_of(x, Op)(*[new.get(y, y) for y in x.inputs[:count]], *x.inputs[count:])
    return new.get(total, total)
