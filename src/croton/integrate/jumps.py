"""Noticing that a slope jumps at a time which moves with what is differentiated.

The derivatives' equations would then need an impulse at that time, which they do not have. So it is an error.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from croton.extending.closure import Closure, blank_like
from croton.graph.leaves import Size, constant_variable
from croton.graph.traverse import substitute, toposort
from croton.graph.value import is_float
from croton.graph.variables import Variable
from croton.ops import scalar
from croton.ops.branch import ifelse
from croton.ops.elementwise import function_of
from croton.transforms.reverse.paths import dependents

_STAIRS = (scalar.floor, scalar.ceil, scalar.trunc, scalar.round_even, scalar.round_away, scalar.sign, scalar.floordiv)
_STEADY = 0.01  # how little a jump differs between the two ends of the short step that crosses it


def jump_test(slope: Closure, moving: Sequence[int]) -> Closure | None:
    """Whether a step has crossed such a jump, or None if none can.

    It takes the state and the time at the step's start, the same at its end, and all that the slope closes over, of
    which those at the positions `moving` are differentiated.
    """
    y, t, *captured = slope.inputs
    output = _without_remainders(slope.output)
    order = toposort([output])
    moves, varies = (dependents(order, lambda x: x.inputs, x) for x in ([y, *(captured[k] for k in moving)], [y, t]))
    stairs = [x for x in order if x in moves and x in varies and not x.free and _is_stair(x)]
    if not stairs:
        return None
    ends = [{y: blank_like(y), t: blank_like(t)} for _ in range(2)]
    before, after = (substitute(stairs, end) for end in ends)

    def rise(end: dict[Variable, Variable]) -> Variable:
        low, high = (substitute([output], end | dict(zip(stairs, side)))[0] for side in (before, after))
        return high - low

    # Where the slope is continuous, as at a kink, its rise passes through zero.
    first, last = map(rise, ends)
    has_changed = functools.reduce(scalar.or_, [scalar.ne(*pair).any() for pair in zip(before, after)])
    has_jumped = ifelse(has_changed, (abs(first - last) < _STEADY * abs(last)).any(), constant_variable(False))
    return Closure([*ends[0].values(), *ends[1].values(), *captured], has_jumped)


def _is_stair(x: Variable) -> bool:
    """A function of floats that is constant by pieces."""
    is_discrete = not is_float(x) and type(x.op) is not Size
    return (is_discrete or function_of(x) in _STAIRS) and any(map(is_float, x.inputs))


def _without_remainders(output: Variable) -> Variable:
    while found := [x for x in toposort([output]) if function_of(x) is scalar.mod and is_float(x) and not x.free]:
        a, b = found[0].inputs
        (output,) = substitute([output], {found[0]: a - b * scalar.floordiv(a, b)})
    return output
