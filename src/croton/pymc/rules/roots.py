"""Roots and minima, where PyTensor's method follows a smooth function from a start, or narrows a bracket.

Ours is Newton's, which ends nearer than any tolerance of theirs. Where it fails the solution is NaN.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from pytensor.graph.basic import Apply
from pytensor.tensor.optimize import MinimizeOp, RootOp, RootScalarOp

from croton import tensor as T
from croton.gradient import grad
from croton.graph.leaves import constant_variable, shape_of
from croton.ops import scalar, views
from croton.ops.checks import GradientMark
from croton.ops.elementwise import cast
from croton.ops.loop import LoopParts, new_scope
from croton.optimize import root
from croton.pymc.foreign import Translation, tensors
from croton.pymc.rules.inner import as_argument, native_result, needing_derivatives
from croton.pymc.translate import Translator, Unsupported, rule
from croton.tensor import slinalg
from croton.tensor.conversion import Tensor
from croton.tensor.jacobians import jacobian
from croton.tensor.written import alias

_TOLERANCES = {"tol", "xtol", "rtol"}
_FROM_A_START = {"hybr", "newton", "secant", "halley"}
_BRACKETING = {"bisect", "brentq", "brenth", "ridder", "toms748"}
_DESCENTS = {
    "bfgs", "l-bfgs-b", "cg", "newton-cg", "tnc", "slsqp", "dogleg", "trust-ncg", "trust-krylov", "trust-exact",
    "trust-constr",
}  # fmt: skip
_MOST_STEPS, _MOST_HALVINGS = 1000, 200


def _function(t: Translator, node: Apply, others: Sequence[Translation]) -> Callable[[Tensor], Tensor]:
    inputs, output = node.op.inner_inputs, node.op.inner_outputs[0]
    others = others[: len(inputs) - 1]
    return lambda x: cast(native_result(t, inputs, [as_argument(x, inputs[0]), *others], output), "float64")


def _asks_for(node: Apply, methods: set[str], *options: str) -> bool:
    given = {*node.op.optimizer_kwargs, *getattr(node.op, "bound_kwargs", ())}
    return str(node.op.method).lower() in methods and given - _TOLERANCES == set(options)


def _with_success(x: Tensor) -> list[Tensor]:
    return [x, T.all(T.isfinite(x))]


@rule(RootOp, RootScalarOp, takes_objects=True)
def _root(t: Translator, node: Apply, start: Tensor, *others: Translation) -> list[Tensor]:
    function, start = _function(t, node, others), cast(start, "float64")
    if _asks_for(node, _BRACKETING, "bracket"):
        bracket = node.op.optimizer_kwargs.get("bracket")  # newer versions make it the last operand
        ends = tensors(others[-1:])[0] if bracket is None else constant_variable(np.array(bracket, "float64"))
        start = _bisected(function, cast(ends[0], "float64"), cast(ends[1], "float64"))
    elif not _asks_for(node, _FROM_A_START):
        raise Unsupported
    with needing_derivatives():
        return _with_success(root(function, GradientMark("disconnected")(start), on_error="nan"))


def _bisected(function: Callable[[Tensor], Tensor], first: Tensor, last: Tensor) -> Tensor:
    """Where the sign changes, or NaN if it is the same at both ends."""
    scope, side = new_scope(), scalar.sign(function(first))
    near, far = carries = [scope.carry(k, x) for k, x in enumerate((first, last))]
    middle = near + (far - near) / 2
    is_before = function(middle) * side > 0
    following = [scalar.where(is_before, middle, near), scalar.where(is_before, far, middle)]
    stop = ~(abs(far - near) > 1e-15 * abs(middle))
    _, found = LoopParts(scope, constant_variable(_MOST_HALVINGS), carries, following, [], stop=stop).apply().lasts
    return scalar.where(function(last) * side <= 0, found, np.nan)


@rule(MinimizeOp, takes_objects=True)
def _minimum(t: Translator, node: Apply, start: Tensor, *others: Translation) -> list[Tensor]:
    """Descending keeps clear of maxima and saddles. The gradient's root then gives the last digits, and derivatives."""
    if not _asks_for(node, _DESCENTS):
        raise Unsupported
    function = _function(t, node, others)

    def cost(x: Tensor) -> Tensor:
        return function(x if start.ndim else x[0])

    def slope(x: Tensor) -> Tensor:
        return grad(cost(x := alias(x)), x)

    with needing_derivatives():
        near = _descended(cost, views.with_pattern(cast(start, "float64").ravel(), [False]))
        found = root(slope, GradientMark("disconnected")(near), on_error="nan")
    return _with_success(found if start.ndim else found[0])


def _descended(cost: Callable[[Tensor], Tensor], start: Tensor) -> Tensor:
    """Newton's steps, damped until the curvature is positive and the cost falls. It is NaN if they do not settle."""
    scope = new_scope()
    x, damping, _ = carries = [
        scope.carry(k, y) for k, y in enumerate((start, constant_variable(1.0), constant_variable(False)))
    ]
    value = cost(at := alias(x))
    slope = views.broadcast_like(grad(value, at), x)
    curvature = jacobian(slope, at, None, "ignore", "reverse")
    # With a damping of 1 and no curvature, a step has unit length.
    damped = curvature + T.eye(shape_of(x)[0], dtype="float64") * (damping * scalar.sqrt(scalar.square(slope).sum()))
    step = views.broadcast_like(slinalg.solve(damped, slope, assume_a="pos", on_error="nan"), x)
    falls = cost(x - step) < value
    has_settled = T.all(scalar.eq(slope, 0)) | (abs((step * slope).sum()) <= 1e-14 * abs(value))
    has_settled |= T.all(abs(step) <= 1e-10 * abs(x) + constant_variable(1e-60))
    following = [scalar.where(falls, x - step, x), damping * scalar.where(falls, 0.25, 4), has_settled]
    stop = has_settled | ~T.isfinite(value)
    x, _, has_settled = (
        LoopParts(scope, constant_variable(_MOST_STEPS), carries, following, [], stop=stop).apply().lasts
    )
    return scalar.where(has_settled, x, np.nan)
