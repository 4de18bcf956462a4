"""Roots and minima, where PyTensor's method is one that follows a smooth function from its start.

Ours is Newton's, which ends nearer than any tolerance of theirs. Where it fails the solution is NaN.
"""

from __future__ import annotations

from collections.abc import Callable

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
from croton.pymc.foreign import Translation
from croton.pymc.rules.inner import as_argument, native_result, needing_derivatives
from croton.pymc.translate import Translator, Unsupported, rule
from croton.tensor import slinalg
from croton.tensor.conversion import Tensor
from croton.tensor.jacobians import jacobian
from croton.tensor.written import alias

_ROOT_METHODS = {"hybr", "newton", "secant", "halley"}
_DESCENTS = {
    "bfgs", "l-bfgs-b", "cg", "newton-cg", "tnc", "slsqp", "dogleg", "trust-ncg", "trust-krylov", "trust-exact",
    "trust-constr",
}  # fmt: skip
_MOST_STEPS = 1000


def _function(t: Translator, node: Apply, methods: set[str], *others: Translation) -> Callable[[Tensor], Tensor]:
    op = node.op
    if str(op.method).lower() not in methods or set(op.optimizer_kwargs) - {"tol"} or getattr(op, "bound_kwargs", None):
        raise Unsupported
    inputs, output = op.inner_inputs, op.inner_outputs[0]
    return lambda x: cast(native_result(t, inputs, [as_argument(x, inputs[0]), *others], output), "float64")


def _with_success(x: Tensor) -> list[Tensor]:
    return [x, T.all(T.isfinite(x))]


@rule(RootOp, RootScalarOp, takes_objects=True)
def _root(t: Translator, node: Apply, start: Tensor, *others: Translation) -> list[Tensor]:
    with needing_derivatives():
        return _with_success(root(_function(t, node, _ROOT_METHODS, *others), cast(start, "float64"), on_error="nan"))


@rule(MinimizeOp, takes_objects=True)
def _minimum(t: Translator, node: Apply, start: Tensor, *others: Translation) -> list[Tensor]:
    """Descending keeps clear of maxima and saddles. The gradient's root then gives the last digits, and derivatives."""
    function = _function(t, node, _DESCENTS, *others)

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
    return scalar.where(has_settled, x, float("nan"))
