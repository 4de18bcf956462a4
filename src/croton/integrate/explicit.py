"""A step of Dormand and Prince's explicit method of order 8.

The stages are a loop, so the user's function is compiled once. Each adds its slope, weighted, to the sums of all the
later ones, so that the next has only one addition to wait for.
"""

from __future__ import annotations

from collections.abc import Sequence

from croton.graph.leaves import constant_variable
from croton.graph.types import Array
from croton.graph.variables import Variable
from croton.integrate import dop853
from croton.integrate.attempts import TINY, Attempt, Task, padded, table
from croton.ops import scalar
from croton.ops.loop import LoopParts, new_scope
from croton.ops.reductions import dot
from croton.ops.slices import sliced
from croton.ops.views import broadcast, broadcast_like, concatenate

_RESULT = 12  # the stage that is taken at the step's result. The one before it is at the end of the step too.
_FIRST_WEIGHED = 5


def explicit_step(task: Task) -> Attempt:
    y, h, (relative, absolute) = task.y, task.h, task.accuracy
    count = len(dop853.STAGES) if task.linear_in is None else _RESULT + 1
    stages = padded(dop853.STAGES[:count], count)
    slopes, means = _slopes(task, stages)

    def weighed(rows: Array, end: int) -> Variable:
        """By the first stage, and those from `_FIRST_WEIGHED` to `end`. The others have no weight."""
        return dot(
            table(rows[:, [0, *range(_FIRST_WEIGHED, end)]]), concatenate([slopes[:1], slopes[_FIRST_WEIGHED:end]], 0)
        )

    sums = weighed(padded([dop853.STAGES[_RESULT], *dop853.ERRORS], count), _RESULT)
    result = broadcast_like(y + h * sums[0], y)
    per_tolerance = 1 / (absolute + relative * scalar.maximum(abs(y), abs(result)) + constant_variable(TINY))
    fifth, third = (scalar.square(sums[k] * per_tolerance).sum() for k in (1, 2))
    # Between the two stages at the end, the slopes differ by the Jacobian times the difference of the states.
    of_slopes, of_states = (
        scalar.square(_coupled(task, x[_RESULT] - x[_RESULT - 1]) * _coupled(task, per_tolerance)).sum()
        for x in (slopes, means)
    )
    room = (fifth + 0.01 * third + constant_variable(TINY)) * scalar.maximum(task.coupled, 1) / scalar.square(h * fifth)
    for _ in range(4):  # the squared error goes with the step to the 16th
        room = scalar.sqrt(room)
    powers = weighed(padded(dop853.DENSE, len(dop853.STAGES)), count) * h
    return Attempt(result, room, scalar.sqrt(of_slopes / of_states), powers)


def _coupled(task: Task, x: Variable) -> Variable:
    return x if task.linear_in is None else broadcast(x[: task.coupled], [task.coupled], (False,))


def _slopes(task: Task, stages: Array) -> Sequence[Variable]:
    """A row for each stage: its slope, and the mean of the earlier ones that led to its state."""
    scope, h = new_scope(), task.h
    sums = scope.carry(0, broadcast(constant_variable(0.0), [len(stages), task.coupled], (False, False)))
    mean = sliced(sums, [scope.counter()])
    state = _coupled(task, task.y) + h * mean
    slope = broadcast_like(task.slope(state, h * scope.element(table(stages.sum(1)))), task.y)
    following = sums + scope.element(table(stages.T))[:, None] * _coupled(task, slope)
    return LoopParts(scope, constant_variable(len(stages)), [sums], [following], [slope, mean]).apply().histories
