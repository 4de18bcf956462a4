"""The gradients in a PyTensor graph, made again by our own `grad`. See Note [Taking over gradients]."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Mapping, Sequence

from pytensor.graph.basic import Apply, Variable
from pytensor.sparse.type import SparseTensorType

from croton.gradient import grad
from croton.graph.origins import attributed_to
from croton.graph.traverse import toposort
from croton.ops.checks import GradientMark
from croton.pymc.adjoints import (
    Gradient,
    adjoints_of,
    are_built_alike,
    becomes,
    costs_in,
    find_gradients,
    inputs_of,
    is_real,
    operands_of,
    scalars_like,
    thawed,
)
from croton.pymc.foreign import Held, Translation, conformed, tensors, type_for
from croton.pymc.summands import without_tests
from croton.pymc.translate import Translator


def translate_graph(
    t: Translator, inputs: Sequence[Variable], operands: Sequence[Translation], outputs: Sequence[Variable]
) -> list[Translation]:
    """The results of a whole graph, such as an Op's inner one, on our operands."""
    new = functools.partial(t.for_graph, inputs, operands)
    return new().translate(outputs) if t.is_trial else _with_own_gradients(new, outputs)


def _with_own_gradients(new_translator: Callable[[], Translator], outputs: Sequence[Variable]) -> list[Translation]:
    """The outputs' translations. Each attempt has a translator of its own, which knows only the graph's inputs."""
    if not costs_in(outputs):
        return new_translator().translate(outputs)
    outputs, trial = thawed(outputs), new_translator()
    costs = costs_in(outputs)
    trial.is_trial = True
    trial.translate(costs)
    foreign = set(trial.foreign)
    try:
        try:
            return _translated(new_translator(), outputs, _gradients(outputs, costs, foreign))
        except Exception:  # we ask for more adjoints than the user did, and PyTensor may fail on those
            nodes = {x.owner for x in toposort(costs, operands_of) if x.owner} - foreign
            foreign |= {node for node in nodes if not _has_derivatives(trial, node)}
            return _translated(new_translator(), outputs, _gradients(outputs, costs, foreign))
    except Exception as error:
        results = new_translator().translate(outputs)
        message = f"Croton is running PyTensor's gradient, which may be less stable, as its own failed: {error!r}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
        return results


def _gradients(outputs: Sequence[Variable], costs: Sequence[Variable], foreign: set[Apply]) -> dict[Variable, Gradient]:
    """If the cost is another form of an output, that output is differentiated, so that their work is done once."""
    found = find_gradients(outputs, costs, foreign)
    # The two forms share only their inputs.
    variables = {gradient.wrt for gradient in found.values()}
    if len(costs) == 1 and found and not foreign and variables <= inputs_of(costs[0]) - {costs[0]}:
        for x in scalars_like(costs[0], outputs):
            if not are_built_alike(x, costs[0]) and becomes(x, costs[0]):
                return {y: gradient._replace(cost=x) for y, gradient in found.items()}
    return found


def _translated(
    t: Translator, outputs: Sequence[Variable], gradients: Mapping[Variable, Gradient]
) -> list[Translation]:
    named = {gradient.wrt for gradient in gradients.values()}
    for x in toposort(outputs, lambda x: gradients.get(x) or operands_of(x)):
        if x in gradients and x not in t.values:
            cost = gradients[x].cost
            _differentiate(t, cost, {y: gradient.wrt for y, gradient in gradients.items() if gradient.cost is cost})
        if x in named:
            # Rules give two variables one translation, and look past some. None looks past a mark.
            (ours,) = t.tensors([x])
            with attributed_to(ours.origin):
                t.values[x] = GradientMark("same")(ours)
    for cost in dict.fromkeys(gradient.cost for gradient in gradients.values()):
        # PyMC copies each output by itself, and two translations of a loop may stay two loops.
        t.values.update({x: t.values[cost] for x in scalars_like(cost, outputs) if are_built_alike(x, cost)})
    return t.translate(outputs)


def _differentiate(t: Translator, cost: Variable, wanted: Mapping[Variable, Variable]) -> None:
    """Translate each key of `wanted` as the cost's gradient with respect to its value."""
    total, *variables = t.tensors([cost, *wanted.values()])
    with attributed_to(total.origin):
        # PyTensor's gradient passes a check whether or not it holds.
        slopes = grad(without_tests(total, t.checked.get), variables, disconnected_inputs="ignore")
        t.values.update({x: conformed(slope, x) for x, slope in zip(wanted, slopes)})


def _has_derivatives(trial: Translator, node: Apply) -> bool:
    """Whether both libraries can differentiate a node. PyTensor's adjoint of a sparse matrix depends on its use."""
    if any(isinstance(x.type, SparseTensorType) for x in node.outputs):
        return False
    operands = [type_for(x)() if is_real(x) else trial.values[x] for x in node.inputs]
    varying = tensors(y for x, y in zip(node.inputs, operands) if is_real(x) and trial.tensors([x])[0].known is None)
    alone = node.clone_with_new_inputs([x.type() if is_real(x) else x for x in node.inputs])
    try:
        for theirs, ours in zip(alone.outputs, trial.apply(node, operands)):
            if is_real(theirs) and not isinstance(ours, Held):
                adjoints_of(theirs.sum(), [x for x in alone.inputs if is_real(x)])
                grad(None, varying, known_grads={ours: ours}, disconnected_inputs="ignore")
    except Exception:
        return False
    return True
