"""PyMC's differential equations."""

from __future__ import annotations

import numpy as np
from pymc.ode import DifferentialEquation
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Apply, Variable

from croton import tensor as T
from croton.graph.leaves import constant_variable
from croton.integrate import odeint
from croton.ops.elementwise import cast
from croton.pymc.foreign import Translation
from croton.pymc.rules.inner import as_argument, native_result, needing_derivatives
from croton.pymc.translate import Translator, Unsupported, rule, with_sizes
from croton.tensor.conversion import Tensor
from croton.tensor.jacobians import jacobian
from croton.tensor.written import alias


def _given(t: Translator, shared: Variable) -> Translation:
    """A shared variable that only the system reads is no input of the graph, so its new values would not reach us."""
    if t.data is not None:
        return t.leaf(shared)
    for x, value in t.values.items():
        if isinstance(x, SharedVariable) and x.container.storage is shared.container.storage:
            return value
    raise Unsupported


@rule(DifferentialEquation)
def _solve(t: Translator, node: Apply, y0: Tensor, theta: Tensor) -> list[Tensor]:
    op = node.op
    # The system as it was when the Op was made. What `op.func` closes over may have changed since.
    graph = op._augmented_func.maker.fgraph
    shared = [_given(t, x) for x in graph.inputs[4:]]
    unread = T.zeros([op.n_states * op.n_p], "float64")
    times = constant_variable(np.array([op.t0, *op.times], "float64"))

    def slope(y: Tensor, time: Tensor, given: Tensor) -> Tensor:
        return native_result(
            t, graph.inputs, [as_argument(y, graph.inputs[0]), time, given, unread, *shared], graph.outputs[0]
        )

    given = alias(cast(T.concatenate([with_sizes(y0, [op.n_states]), with_sizes(theta, [op.n_theta])]), "float64"))
    try:
        with needing_derivatives():
            states = odeint(slope, given[: op.n_states], times, (given,), on_error="nan")[1:]
            return [states, jacobian(states, given, mode="forward")]
    except Unsupported:
        if read := [x for x in graph.inputs[4:] if x.container in (t.data or ())]:
            problem = f"An ODE that runs in Python would not see new values of {read[0]}. Pass it through theta."
            raise ValueError(problem) from None
        raise
