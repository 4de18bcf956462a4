"""Which of a step's values the forward loop saves for the backward one. The rest are computed again."""

from __future__ import annotations

from collections.abc import Sequence

from croton.graph.leaves import Size
from croton.graph.op import Op
from croton.graph.traverse import toposort
from croton.graph.value import op_of, strict_inputs
from croton.graph.variables import Variable
from croton.ops import scalar
from croton.ops.checks import Identity
from croton.ops.elementwise import function_of
from croton.ops.loop import Carry, LoopParts
from croton.ops.lowering import Update
from croton.passes.decisions import decisive_values, rounds
from croton.transforms.reverse.paths import Paths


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
    if function_of(x) is scalar.power and x.inputs[1].known is not None:
        return False  # it mostly becomes a few products
    return x.op is not None and x.op.is_costly(x.inputs)


def _worth_saving(paths: Paths, forward: LoopParts[Variable], decisive: set[Variable]) -> set[Variable]:
    """The decisive values, and the costly ones that depend on a carry, that every step computes with one shape."""
    scope = forward.scope

    def certain(x: Variable) -> Sequence[Variable]:
        if scope.id not in x.free:
            return ()
        return [*strict_inputs(x), paths.forms[x]] if x in paths.forms else strict_inputs(x)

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
    if isinstance(x.op, Update | Identity):
        return x.inputs[0] not in reshaped
    sizing = [x.inputs[k] for k in op_of(x, Op).sizing_inputs(x.inputs)]
    return reshaped.isdisjoint(x.inputs) and changing.isdisjoint(sizing)
