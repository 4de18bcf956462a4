"""Whole matrices of derivatives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import overload

from croton.graph.errors import label
from croton.graph.leaves import shape_of
from croton.graph.traverse import toposort
from croton.graph.value import strict_inputs
from croton.graph.variables import AVariable, Variable
from croton.ops.loop import LoopParts, new_scope
from croton.ops.slices import sliced
from croton.tensor.conversion import Tensor
from croton.tensor.derivatives import _Constants, _derivative, _Gradient, _shaped_as, _Variables, _variables, grad


@overload
def jacobian(
    expression: Variable, wrt: Variable, consider_constant: _Constants = None, disconnected_inputs: str = "raise"
) -> Tensor: ...  # fmt: skip
@overload
def jacobian(
    expression: Variable, wrt: list[AVariable], consider_constant: _Constants = None,
    disconnected_inputs: str = "raise"
) -> list[Tensor]: ...  # fmt: skip
@overload
def jacobian(
    expression: Variable, wrt: Sequence[Variable], consider_constant: _Constants = None,
    disconnected_inputs: str = "raise"
) -> Sequence[Tensor]: ...  # fmt: skip
@_derivative
def jacobian(
    expression: Variable,
    wrt: _Variables,
    consider_constant: _Constants = None,
    disconnected_inputs: str = "raise",
) -> _Gradient | Sequence[_Gradient]:
    """The gradient of each element of a vector, stacked along a new first axis. For a scalar, its gradient."""
    if not isinstance(expression, Variable):
        raise TypeError(f"jacobian needs a symbolic scalar or vector, not {expression!r}.")
    if expression.ndim > 1:
        raise ValueError(f"jacobian needs a scalar or a vector, but {label(expression)} has {expression.ndim} axes.")
    if expression.ndim == 0:
        return grad(expression, wrt, consider_constant, disconnected_inputs)
    scope = new_scope()
    rows = grad(sliced(expression, [scope.counter()]), _variables(wrt, "wrt"), consider_constant, disconnected_inputs)
    certain = toposort(rows, lambda x: strict_inputs(x) if scope.id in x.free else ())
    invariants = [x for x in certain if scope.id not in x.free and x.known is None]
    return _shaped_as(wrt, LoopParts(scope, shape_of(expression)[0], [], [], rows, invariants).apply().histories)


@overload
def hessian(
    cost: Variable, wrt: Variable, consider_constant: _Constants = None, disconnected_inputs: str = "raise"
) -> Tensor: ...  # fmt: skip
@overload
def hessian(
    cost: Variable, wrt: list[AVariable], consider_constant: _Constants = None, disconnected_inputs: str = "raise"
) -> list[Tensor]: ...  # fmt: skip
@overload
def hessian(
    cost: Variable, wrt: Sequence[Variable], consider_constant: _Constants = None, disconnected_inputs: str = "raise"
) -> Sequence[Tensor]: ...  # fmt: skip
@_derivative
def hessian(
    cost: Variable, wrt: _Variables, consider_constant: _Constants = None, disconnected_inputs: str = "raise"
) -> _Gradient | Sequence[_Gradient]:
    """The matrix of second derivatives of a scalar cost with respect to a vector, or to each of several."""
    vectors, constants = _variables(wrt, "wrt"), list(consider_constant or ())
    for x in vectors:
        if x.ndim != 1:
            raise ValueError(f"hessian needs vectors for wrt, but {label(x)} has {x.ndim} dimension(s).")
    slopes = grad(cost, vectors, constants, disconnected_inputs)
    return _shaped_as(wrt, [jacobian(slope, x, constants, "ignore") for slope, x in zip(slopes, vectors)])
