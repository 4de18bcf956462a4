"""A step of the three-stage Radau IIA method, of order 5, for stiff systems.

It follows section IV.8 of Hairer and Wanner, "Solving ordinary differential equations II" (1996). The Jacobian only
steers Newton's method, so differences serve, and the user's function needs no derivative.
"""

from __future__ import annotations

import numpy as np

from croton.graph.leaves import constant_variable, shape_of
from croton.graph.variables import Variable
from croton.integrate.attempts import DEGREE, TINY, Attempt, Task, table
from croton.ops import scalar
from croton.ops.linalg import Solve
from croton.ops.loop import LoopParts, new_scope
from croton.ops.reductions import dot
from croton.ops.views import broadcast, broadcast_like, concatenate, iota, reshape

_NODES = np.array([0.4 - 0.1 * 6**0.5, 0.4 + 0.1 * 6**0.5, 1])
_POWERS = _NODES[:, None] ** [1, 2, 3]
_MATRIX = (_POWERS / [1, 2, 3]) @ np.linalg.inv(_POWERS / _NODES[:, None])  # collocation at the nodes
_VALUES, _VECTORS = np.linalg.eig(_MATRIX)
_REAL = int(np.argmin(abs(_VALUES.imag)))
_GAMMA, _ALONG = float(_VALUES[_REAL].real), _VECTORS[:, _REAL].real / _VECTORS[-1, _REAL].real
_ERROR = _GAMMA / 3 * np.array([-13 - 7 * 6**0.5, -13 + 7 * 6**0.5, -1])
_MOST_ITERATIONS, _CONVERGED = 8, 0.1  # in tolerances
_SLACK = 4.0  # the estimate of the error is only of order 3, and far above the truth


def implicit_step(task: Task) -> Attempt:
    y, h, (relative, absolute) = task.y, task.h, task.accuracy
    components = task.coupled
    slope, columns = _linearised(task, components)
    newton = _Newton(h * columns, components, task.linear_in is not None)
    scale = absolute + relative * abs(y) + constant_variable(TINY)

    def norm(x: Variable, scale: Variable) -> Variable:
        return scalar.sqrt(scalar.square(x / scale).sum() / scalar.maximum(components, 1))

    scope, stage = new_scope(), new_scope()
    changes = scope.carry(0, broadcast(constant_variable(0.0), [3, *shape_of(y)], (False, False)))
    last_size = scope.carry(1, constant_variable(np.inf))
    at_stage = task.slope(y + stage.element(changes), h * stage.element(table(_NODES)))
    (slopes,) = LoopParts(stage, constant_variable(3), [], [], [broadcast_like(at_stage, y)]).apply().histories
    correction = newton.solve(h * dot(table(_MATRIX), slopes) - changes)
    size = norm(correction, scale + relative * abs(changes[2] + correction[2]))
    stop = ~((size > _CONVERGED) & (size < last_size))
    trips = constant_variable(_MOST_ITERATIONS)
    changes, size = (
        LoopParts(scope, trips, [changes, last_size], [changes + correction, size], [], stop=stop).apply().lasts
    )

    # Solving with the estimate damps its stiff components.
    estimate = _GAMMA * h * slope + (table(_ERROR)[:, None] * changes).sum(0)
    result = y + changes[2]
    error = norm(newton.solve(table(_ALONG)[:, None] * estimate)[2], scale + relative * abs(changes[2]))
    room = scalar.where(size > _CONVERGED, 0.5, scalar.sqrt(scalar.sqrt(_SLACK / error)))
    square = columns[:, :components]
    stiffness = abs(h) * scalar.sqrt(abs(square * square.T).sum())
    powers = dot(table(np.pad(np.linalg.inv(_POWERS), ((0, DEGREE - 3), (0, 0)))), changes)
    return Attempt(broadcast_like(result, y), room, stiffness, powers)


def _linearised(task: Task, components: Variable) -> tuple[Variable, Variable]:
    """The slope, and a row of its derivatives by each component. Two steps away from zero give second order."""
    y, (relative, absolute), scope = task.y, task.accuracy, new_scope()
    size = abs(y) * 1e-5 + absolute if task.linear_in is None else abs(y) + absolute / relative
    steps = scalar.where(y < 0, -1, 1) * scalar.where(size > 0, size, 1e-10)
    # The first pass moves nothing.
    place, multiple = (scope.counter() - 1) // 2, 2 - scope.counter() % 2
    moved = y + scalar.where(scalar.eq(iota(shape_of(y)[0]), place), steps * multiple, 0)
    slope = broadcast_like(task.slope(moved, constant_variable(0.0)), y)
    (slopes,) = LoopParts(scope, 2 * components + 1, [], [], [slope]).apply().histories
    near, far = (
        broadcast(slopes[first::2], [components, *shape_of(y)], (False, False)) - slopes[0] for first in (1, 2)
    )
    columns = (2 * near - 0.5 * far) / steps[:components, None]
    return slopes[0], scalar.where(abs(columns) < np.inf, columns, 0)


class _Newton:
    """The linear system of all three stages. `columns` are those of the Jacobian, times the step."""

    def __init__(self, columns: Variable, components: Variable, has_integrals: bool) -> None:
        self.columns, self.components, self.has_integrals = columns, components, has_integrals
        blocks = table(_MATRIX)[:, None, :, None] * columns[:, :components].T[None, :, None, :]
        places = iota(3 * components)
        self.matrix = scalar.eq(places[:, None], places) - reshape(blocks, [3 * components] * 2, (False, False))

    def solve(self, sides: Variable) -> Variable:
        count = self.components
        column = reshape(sides[:, :count], [3 * count, 1], (False, True))
        found = reshape(Solve(on_error="nan")(self.matrix, column), [3, count], (False, False))
        if self.has_integrals:
            found = concatenate([found, sides[:, count:] + dot(dot(table(_MATRIX), found), self.columns[:, count:])], 1)
        return broadcast_like(found, sides)
