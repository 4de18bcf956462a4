"""Ordinary differential equations, solved in native code and differentiable in both modes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from croton.extending.closure import close
from croton.extending.solvers import Fitted, check_on_error, fitted_result, shaped_as, solver, tolerance
from croton.graph.errors import label
from croton.graph.faults import Fault
from croton.graph.leaves import shape_of
from croton.graph.types import TensorType
from croton.graph.variables import Variable
from croton.integrate.solution import Problem
from croton.ops import scalar
from croton.ops.checks import require
from croton.ops.elementwise import cast
from croton.ops.linalg import OnError
from croton.ops.views import broadcast, reshape, with_pattern
from croton.tensor.conversion import Tensor, TensorLike, as_tensor_variable, whole_number

__all__ = ["odeint"]

_TOLERANCE, _MOST_STEPS = 1.49012e-8, 50_000
_NO_TIMES = Fault(ValueError, "odeint needs at least one time: the first of t is that of y0.")
_UNORDERED = Fault(ValueError, "The times t of odeint must be finite, and never change direction. Sort them.")


@solver
def odeint(
    func: Callable[..., TensorLike],
    y0: TensorLike,
    t: TensorLike,
    args: Sequence[object] = (),
    *,
    rtol: TensorLike | None = None,
    atol: TensorLike | None = None,
    mxstep: int = 0,
    tfirst: bool = False,
    on_error: OnError = "raise",
) -> Tensor:
    """The solution of `dy/dt = func(y, t, *args)`, with a row for each of the times `t`. The first row is `y0`.

    `func` is called once, on symbolic tensors, and returns a tensor or a list like `y`. With `tfirst` it takes `t`
    first. The result has derivatives by `y0`, `t`, `args` and whatever `func` closes over.

    The error of each step is held to `rtol * abs(y) + atol`. Both are 1.49e-8 by default, and may differ by component.
    The method changes by itself when the system turns stiff. A NaN, or more than `mxstep` steps between two times
    (0 means 50,000), raises a RuntimeError. With `on_error="nan"`, the rows from there on and the gradient are NaN.
    """
    check_on_error(on_error)
    given, times = as_tensor_variable(y0), as_tensor_variable(t)
    if times.ndim != 1:
        raise TypeError(f"The times t of odeint must be a vector, but {label(times)} is a {times.type}.")
    if (most_steps := whole_number(mxstep, "mxstep")) < 0:
        raise ValueError(f"mxstep must be a number of steps, or 0 for the default, not {mxstep}.")
    model = given if given.ndim else given[None]
    extra = tuple(args) if isinstance(args, tuple | list) else (args,)

    def slope(flat: Variable, time: Variable) -> Variable:
        y = shaped_as(flat, model)
        return fitted_result(func(*((time, y) if tfirst else (y, time)), *extra), y, "func", "y0")

    closure, captured = close(slope, [TensorType("float64", (False,)), TensorType("float64", ())])
    start, times = with_pattern(cast(model, "float64").ravel(), (False,)), _checked_times(times, on_error)
    # The slope is often a list, whose length is known while compiling.
    start = Fitted("func", "y0")(start, closure(start, times[0], *captured))
    accuracy = [tolerance(_TOLERANCE if x is None else x, name, model) for x, name in ((rtol, "rtol"), (atol, "atol"))]
    rows = Problem(closure, most_steps or _MOST_STEPS, on_error).solve([start, times, *accuracy, *captured])
    sizes, pattern = [shape_of(times)[0], *shape_of(model)], (False, *model.broadcastable)
    rows = broadcast(rows, sizes, pattern) if model.ndim == 1 else reshape(rows, sizes, pattern)
    return cast(rows, "float32" if given.dtype == "float32" and isinstance(y0, Variable | np.ndarray) else "float64")


def _checked_times(t: Variable, on_error: OnError) -> Variable:
    t = with_pattern(cast(t, "float64"), (False,))
    t = require(t, shape_of(t)[0] > 0, _NO_TIMES)
    gaps = t[1:] - t[:-1]
    is_ordered = ((gaps >= 0).all() | (gaps <= 0).all()) & (abs(t[-1] - t[0]) < np.inf)
    return require(t, is_ordered, _UNORDERED) if on_error == "raise" else scalar.where(is_ordered, t, np.nan)
