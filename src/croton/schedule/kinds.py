"""How the scheduler sees a node, from the kind of its Op."""

from __future__ import annotations

from collections.abc import Sequence

from croton.graph.leaves import Size
from croton.graph.nodes import Node
from croton.ops.branch import IfElse
from croton.ops.loop import Loop, LoopParts
from croton.ops.lowering import Elementwise, View


def is_view(node: Node) -> bool:
    """Whether it is worked out wherever it is read. One element of an array is loaded once, like any other scalar."""
    op = node.op
    return node.ndim > 0 and (isinstance(op, View) or (isinstance(op, Elementwise) and op.is_formula))


def is_elementwise(node: Node) -> bool:
    return isinstance(node.op, (Elementwise, View)) and not is_view(node)


def base_of(node: Node) -> Node:
    """The array behind a chain of views."""
    while node.ndim and isinstance(node.op, View):
        node = node.inputs[0]
    return node


def is_bookkeeping(node: Node) -> bool:
    """Size arithmetic and checks: cheaper to do again than to share between unrelated branches."""
    return node.ndim == 0 and node.dtype in ("int64", "bool") and is_elementwise(node)


def producer(node: Node) -> Node:
    """The node that stands for the work that yields this one, with its other results and their run-time sizes."""
    return (node.inputs[0] if type(node.op) is Size else node).outputs[0]


def strict_needs(node: Node) -> Sequence[Node]:
    """What is always computed before a node: not a branch's sides, nor a loop's body."""
    kind = type(node.op)
    if kind is IfElse:
        return [node.inputs[0], *node.shape]
    if kind is Loop:
        sizes = [size for result in node.outputs for size in result.shape if size is not node.outputs[0]]
        eager = LoopParts.of(node).eager
        # A step may need these sizes too, and must not work them out again.
        return [*eager, *(size for x in eager for size in x.shape), *node.needs, *sizes]
    return node.deps
