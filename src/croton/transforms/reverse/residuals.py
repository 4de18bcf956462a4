"""Which of a step's values the forward loop saves for the backward one. The rest are computed again."""

from __future__ import annotations

from collections.abc import Sequence

from croton.graph.leaves import Size
from croton.graph.traverse import toposort
from croton.graph.variables import Variable
from croton.ops.checks import Identity
from croton.ops.elementwise import Map, function_of
from croton.ops.external import External
from croton.ops.gather import Gather, Scatter
from croton.ops.loop import Carry, LoopParts
from croton.ops.reductions import CumulativeSum, Dot, Reduce
from croton.ops.slices import Slice, SliceUpdate, key_of
from croton.ops.transpose import Transpose
from croton.ops.views import Broadcast, Concatenate, Iota, Reshape
from croton.passes.decisions import decisive_values, rounds
from croton.transforms.reverse.paths import Paths, unconditional_inputs

_COST_OF_SAVING = 20  # in the units of a scalar function's cost
_SHAPED_BY_SHAPES = (Map, Transpose, Reduce, CumulativeSum, Dot, Gather, Concatenate)


def values_to_save(paths: Paths, forward: LoopParts[Variable], backward_roots: Sequence[Variable]) -> list[Variable]:
    """The incoming carries and costly values that the backward step reads, and those that it decides from."""
    scope = forward.scope.id
    decisive = decisive_values(forward.scope.body(backward_roots))
    worth = _worth_saving(paths, forward, {x for x in decisive if rounds(x) and not forward.scope.owns(x)})

    def read(x: Variable) -> Sequence[Variable]:
        return () if x in worth or scope not in x.free or type(x.op) is Size else x.inputs

    residuals = [x for x in toposort(backward_roots, read) if x in worth]
    saved = set(residuals)
    reached = set(toposort(backward_roots, lambda x: () if x in saved or scope not in x.free else x.inputs))
    return [*(carry for carry in forward.carries if carry in reached), *residuals]


def _is_costly(x: Variable) -> bool:
    function = function_of(x)
    if function is not None:
        # A power with a constant exponent mostly becomes a few products.
        return function.cost >= _COST_OF_SAVING and not (function.name == "pow" and x.inputs[1].known is not None)
    return isinstance(x.op, Dot | External)


def _worth_saving(paths: Paths, forward: LoopParts[Variable], decisive: set[Variable]) -> set[Variable]:
    """The decisive values, and the costly ones that depend on a carry, that every step computes with one shape."""
    scope = forward.scope

    def certain(x: Variable) -> Sequence[Variable]:
        if scope.id not in x.free:
            return ()
        return [*unconditional_inputs(x), paths.forms[x]] if x in paths.forms else unconditional_inputs(x)

    candidates = [
        x for x in toposort(forward.roots, certain) if scope.id in x.free and (x in decisive or _is_costly(x))
    ]
    recurrent: set[Variable] = set()
    changing: set[Variable] = set()  # the value may differ from step to step
    reshaped: set[Variable] = set()  # the shape may
    checked = {*forward.nexts, *forward.outs}
    for x in scope.body(candidates):
        if scope.owns(x):
            changing.add(x)
            recurrent.update([x] if type(x.op) is Carry else [])
            continue
        if not recurrent.isdisjoint(x.inputs) and type(x.op) is not Size:
            recurrent.add(x)
        if not (reshaped if type(x.op) is Size else changing).isdisjoint(x.inputs):
            changing.add(x)
            if x.ndim and x not in checked and not _keeps_shape(x, changing, reshaped):
                reshaped.add(x)
    return {x for x in candidates if (x in recurrent or x in decisive) and x not in reshaped}


def _keeps_shape(x: Variable, changing: set[Variable], reshaped: set[Variable]) -> bool:
    """Whether a value is certain to have the same shape at every step."""
    op, (first, *rest) = x.op, x.inputs
    if isinstance(op, SliceUpdate | Scatter | Identity):
        return first not in reshaped
    if not reshaped.isdisjoint(x.inputs):
        return False
    if isinstance(op, Slice):
        cuts = [cut for cut in key_of(op.cuts, rest) if isinstance(cut, slice)]
        return changing.isdisjoint(bound for cut in cuts for bound in (cut.start, cut.stop, cut.step))
    if isinstance(op, Broadcast | Reshape | Iota):
        return changing.isdisjoint([first] if isinstance(op, Iota) else rest)
    if isinstance(op, External) and op.routine is not None:
        return changing.isdisjoint(operand for operand in x.inputs if operand.dtype[0] != "f" and not operand.ndim)
    return isinstance(op, _SHAPED_BY_SHAPES)
