"""What a method is asked for, and what it gives, in one try at one step."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from croton.graph.leaves import constant_variable, shape_of
from croton.graph.types import Array
from croton.graph.variables import Variable

DEGREE = 7  # of the polynomial that follows the solution through a step
TINY = 1e-300  # it keeps a quotient of zeros from being NaN


class Accuracy(NamedTuple):
    """Both are float64: a scalar, or a vector like the state."""

    relative: Variable
    absolute: Variable


class Task(NamedTuple):
    slope: Callable[[Variable, Variable], Variable]  # of a state, and of how far into the step it lies
    y: Variable
    h: Variable  # negative, if time runs backwards
    accuracy: Accuracy
    # If the system is linear, how many of its first components the slope depends on. The rest are plain integrals.
    linear_in: Variable | None

    @property
    def coupled(self) -> Variable:
        """How many components the slope reads."""
        return shape_of(self.y)[0] if self.linear_in is None else self.linear_in


class Attempt(NamedTuple):
    y: Variable
    room: Variable  # how many times longer the step could have been: below 1 it has failed, and NaN if it met one
    stiffness: Variable  # the step, over the system's shortest time scale
    powers: Variable  # the change in the state, as a row for each power of the fraction of the step, from 1 to DEGREE


def table(rows: ArrayLike) -> Variable:
    data = np.array(rows, "float64", order="C")
    return constant_variable(data, None, [False] * data.ndim)


def padded(rows: Sequence[Sequence[float]], width: int) -> Array:
    return np.array([[*row, *[0] * (width - len(row))] for row in rows], "float64")
