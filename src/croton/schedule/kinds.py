"""How the scheduler sees each kind of node."""

from __future__ import annotations

from collections.abc import Sequence

from croton.graph.leaves import Input, Literal, Size
from croton.graph.nodes import Node
from croton.ops.agreement import Same
from croton.ops.branch import IfElse
from croton.ops.checks import After, Require
from croton.ops.elementwise import Map
from croton.ops.gather import Gather
from croton.ops.loop import Carry, Counter, Element, Loop, LoopParts
from croton.ops.slices import Slice
from croton.ops.transpose import Transpose
from croton.ops.views import Broadcast, Iota, Reshape

# A view is index arithmetic on its first input. It is never computed: whatever reads it looks through it.
# One element of an array is the exception: it is loaded once, like any other scalar.
VIEWS = frozenset({Transpose, Broadcast, Reshape, Slice, After, Element})
# Each element is one expression, so it can be computed inside the kernel that reads it.
ELEMENTWISE = frozenset({Map, Gather, Same, Require})
# There is nothing to compute.
GIVEN = frozenset({Input, Literal, Counter, Carry})


def is_view(node: Node) -> bool:
    return (type(node.op) in VIEWS and node.ndim > 0) or type(node.op) is Iota


def is_elementwise(node: Node) -> bool:
    return type(node.op) in ELEMENTWISE or (type(node.op) in VIEWS and node.ndim == 0)


def base_of(node: Node) -> Node:
    """The array behind a chain of views."""
    while type(node.op) in VIEWS and node.ndim:
        node = node.inputs[0]
    return node


def keeps_order(view: Node) -> bool:
    """Whether a view lists its input's elements in the same order, if it has as many."""
    return type(view.op) in (Broadcast, Reshape, After) or (type(view.op) is Transpose and view.op.is_wrapper)


def is_bookkeeping(node: Node) -> bool:
    """Size arithmetic and checks: cheaper to do again than to share between unrelated branches."""
    return node.ndim == 0 and is_elementwise(node) and node.dtype in ("int64", "bool")


def producer(node: Node) -> Node:
    """The node that stands for the step that yields this one, with its other results and their run-time sizes."""
    return (node.inputs[0] if type(node.op) is Size else node).outputs[0]


def strict_needs(node: Node) -> Sequence[Node]:
    """What is always computed before a node: not a branch's sides, nor a loop's body."""
    kind = type(node.op)
    if kind in GIVEN:
        return ()
    if kind is IfElse:
        return [node.inputs[0], *node.shape]
    if kind is Loop:
        sizes = [size for result in node.outputs for size in result.shape if size is not node.outputs[0]]
        return [*LoopParts.of(node).eager, *node.needs, *sizes]
    return node.deps
