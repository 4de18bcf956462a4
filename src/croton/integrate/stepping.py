"""The adaptive loop: it crosses a chain of intervals, chooses each step, and changes method with the stiffness.

Every step ends within an interval, and time is counted from the interval's start. So a step may be far shorter than
the spacing of floats at that time, as it must be after a jump in a stiff system.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from croton.graph.leaves import constant_variable
from croton.graph.variables import Variable
from croton.integrate.attempts import Accuracy, Attempt, Task
from croton.integrate.explicit import explicit_step
from croton.integrate.implicit import implicit_step
from croton.ops.branch import ifelse
from croton.ops.loop import LoopParts, new_scope
from croton.ops.scalar import ceil, isnan, maximum, minimum, where
from croton.ops.views import broadcast_like

_SAFETY, _LEAST_FACTOR, _MOST_FACTOR = 0.8, 0.2, 10.0
# The explicit method is stable up to a stiffness of 6. The method changes after so many steps beyond these bounds.
_STIFF, _MILD, _STEPS_TO_CHANGE = 3.5, 1.0, 6


class Status(enum.IntEnum):
    SOLVED = 0
    TOO_MANY_STEPS = 1
    NOT_A_NUMBER = 2
    STEP_VANISHED = 3
    JUMPED = 4


class Interval(NamedTuple):
    length: Variable  # negative, if time runs backwards
    slope: Callable[[Variable, Variable], Variable]  # of a state, and the time since the interval began
    following: Variable  # the next one's number, or a negative one at the end
    jump: Variable | None = None  # what is added to the state as it begins


class Step(NamedTuple):
    """One try, for a caller that keeps something of it."""

    interval: Variable
    offset: Variable  # from the start of the interval
    h: Variable
    y: Variable  # at its start
    attempt: Attempt
    is_taken: Variable
    ends_interval: Variable


class Ending(NamedTuple):
    status: Variable
    interval: Variable
    offset: Variable
    y: Variable


@dataclass
class Stepper:
    """Building it makes one step. A caller may add to `carries` and `outs` before it calls `run`."""

    interval_at: Callable[[Variable], Interval]
    first: Variable
    start: Variable
    span: Variable  # of all the intervals
    first_size: Variable
    accuracy: Accuracy
    most_steps: int  # in one interval
    linear_in: Variable | None = None  # see `Task`

    def __post_init__(self) -> None:
        self.scope = new_scope()
        self.carries: dict[Variable, Variable] = {}
        y, number, size = map(self.carry, (self.start, self.first, self.first_size))
        done, tries, is_stiff, votes, status = (self.carry(constant_variable(x)) for x in (0.0, 0, False, 0, 0))
        interval = self.interval_at(number)
        state = y if interval.jump is None else y + where(tries > 0, 0, interval.jump)
        # Equal steps leave no sliver at the end.
        left = abs(interval.length) - done
        pieces = maximum(ceil(left / size - 0.05), 1)
        length = left / pieces
        offset, h = (where(interval.length < 0, -x, x) for x in (done, length))
        task = Task(lambda at, into: interval.slope(at, offset + into), state, h, self.accuracy, self.linear_in)
        self._coupled = task.coupled
        attempt = Attempt(*[ifelse(is_stiff, *sides) for sides in zip(implicit_step(task), explicit_step(task))])

        is_taken = attempt.room >= 1
        ends = is_taken & (pieces <= 1)
        factor = minimum(where(attempt.room > _LEAST_FACTOR, _SAFETY * attempt.room, _LEAST_FACTOR), _MOST_FACTOR)
        # A step that the interval cut short says little of the next.
        next_size = where(is_taken & (factor > 1), maximum(size, length * factor), length * factor)
        has_vanished = ~(next_size > 1e-14 * done + abs(interval.length) * constant_variable(1e-60))
        fault = where(isnan(attempt.room), int(Status.NOT_A_NUMBER), constant_variable(int(Status.STEP_VANISHED)))
        fault = where(has_vanished, fault, where(tries + 1 >= self.most_steps, int(Status.TOO_MANY_STEPS), status))
        next_votes = self._votes(attempt, is_stiff, votes, length, tries)
        changes = is_taken & (next_votes >= _STEPS_TO_CHANGE)
        self.carries |= {
            y: broadcast_like(where(is_taken, attempt.y, state), y),
            number: where(ends, interval.following, number),
            size: next_size,
            done: where(ends, 0, where(is_taken, done + length, done)),
            tries: where(ends, 0, tries + 1),
            is_stiff: is_stiff ^ changes,
            votes: where(changes, 0, where(is_taken, next_votes, votes)),
            status: where(ends, status, fault),
        }
        self.step, self._ending = Step(number, offset, h, state, attempt, is_taken, ends), (status, number, done, y)

    def _votes(
        self, attempt: Attempt, is_stiff: Variable, votes: Variable, length: Variable, tries: Variable
    ) -> Variable:
        """For the other method. An implicit step costs the cube of the components, so it must save enough steps."""
        count = self._coupled
        pays = (self.span > length * (count * count / 2)) | (tries > self.most_steps // 4)
        wants_change = where(is_stiff, attempt.stiffness < _MILD, (attempt.stiffness > _STIFF) & pays)
        return maximum(votes + where(wants_change, constant_variable(1), -1), 0)

    def fail_if(self, condition: Variable, fault: Status) -> None:
        status = self._ending[0]
        self.carries[status] = where(condition, int(fault), self.carries[status])

    def carry(self, initial: Variable) -> Variable:
        """A value that stays as it is, until `carries` is given its next."""
        carry = self.scope.carry(len(self.carries), initial)
        self.carries[carry] = carry
        return carry

    def run(
        self, outs: Sequence[Variable], invariants: Sequence[Variable]
    ) -> tuple[Ending, dict[Variable, Variable], Sequence[Variable]]:
        """How it ended, each carry's last value, and the history of each of `outs`."""
        trips, listed = constant_variable(np.iinfo("int64").max >> 1), [x for x in invariants if x.known is None]
        status, number = (self.carries[x] for x in self._ending[:2])
        stop = (number < 0) | (status > 0)
        parts = LoopParts(self.scope, trips, list(self.carries), list(self.carries.values()), outs, listed, stop)
        parts.name = "odeint"
        results = parts.apply()
        lasts = dict(zip(self.carries, results.lasts))
        return Ending(*map(lasts.__getitem__, self._ending)), lasts, results.histories
