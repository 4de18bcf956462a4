"""Blockwise: an Op on each case of a batch."""

from __future__ import annotations

from collections.abc import Sequence

from pytensor.graph.basic import Apply
from pytensor.tensor.blockwise import Blockwise

from croton.graph import leaves
from croton.ops import views
from croton.ops.loop import LoopParts, new_scope
from croton.ops.transpose import pad_left, transpose
from croton.pymc.foreign import Translation, tensors
from croton.pymc.takeover import translate_graph
from croton.pymc.translate import R, Rule, Translator, Unsupported, rule, rule_for
from croton.tensor.conversion import Tensor

# The rules that take stacks of operands as they are.
_STACKED: set[Rule] = set()


def stacked(function: R) -> R:
    _STACKED.add(function)
    return function


@rule(Blockwise)
def _blockwise(t: Translator, node: Apply, *operands: Tensor) -> Translation | Sequence[Translation]:
    core_rule = rule_for(node.op.core_op)
    if core_rule is None:
        raise Unsupported
    return (core_rule if core_rule in _STACKED else by_case)(t, node, *operands)


def by_case(t: Translator, node: Apply, *operands: Tensor) -> list[Tensor]:
    """A Blockwise as a loop, which our passes batch if they can."""
    depth, scope = node.op.batch_ndim(node), new_scope()
    units = [all(x.broadcastable[axis] for x in operands) for axis in range(depth)]
    batch = [
        next((leaves.Size(axis)(x) for x in operands if not x.broadcastable[axis]), views.as_index(1))
        for axis in range(depth)
    ]
    cases = [
        transpose(x, range(depth, x.ndim)) if all(x.broadcastable[:depth]) else scope.element(_rows(x, batch, units))
        for x in operands
    ]
    core = node.op._create_dummy_core_node(node.inputs)
    results = tensors(translate_graph(t, core.inputs, cases, core.outputs))
    if all(units):
        return [pad_left(x, x.ndim + depth) for x in results]
    histories = LoopParts(scope, views.element_count(batch), [], [], results).apply().histories
    return [views.reshape(x, [*batch, *leaves.shape_of(x)[1:]], [*units, *x.broadcastable[1:]]) for x in histories]


def _rows(x: Tensor, batch: Sequence[Tensor], units: Sequence[bool]) -> Tensor:
    """An operand with one row for each case."""
    sizes, pattern = leaves.shape_of(x)[len(batch) :], x.broadcastable[len(batch) :]
    spread = views.broadcast(x, [*batch, *sizes], [*units, *pattern])
    return views.reshape(spread, [views.element_count(batch), *sizes], [False, *pattern])
