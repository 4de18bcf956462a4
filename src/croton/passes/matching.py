"""What rules share: looking at nodes, and keeping the checks of the nodes that they drop."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from croton.graph.leaves import Input, Size
from croton.graph.nodes import Node
from croton.graph.types import Array
from croton.ops.agreement import Same, atoms, static_size
from croton.ops.checks import After
from croton.ops.elementwise import Map
from croton.ops.lowering import only_relabels
from croton.ops.views import Broadcast

EXPENSIVE = 6  # the cost from which a scalar function takes longer than a trip to memory
_MOST_DROPPED = 64


def number_of(node: Node) -> Array | None:
    """The value of a constant of rank 0."""
    return None if node.ndim else node.known


def is_zeros(node: Node) -> bool:
    while only_relabels(node.op):
        node = node.inputs[0]
    return bool(number_of(node) == 0)


def unstretched(node: Node) -> Node:
    """The operand of a Broadcast that only stretches and checks sizes. Any other node is given back."""
    if type(node.op) is not Broadcast or any(need.known is None for need in node.needs):
        return node
    x = node.inputs[0]
    return node if any(unit > own for unit, own in zip(node.broadcastable, x.broadcastable)) else x


def sizes_agree(a: Node, b: Node) -> bool:
    """Whether two sizes are equal, once their own checks have passed."""
    return a is b or not set(atoms(a)).isdisjoint(atoms(b))


def likely_size(size: Node) -> int | None:
    """The number that a size must be, or that it is for the shared variables' present values."""
    for atom in atoms(size):
        if type(atom.op) is Size and type(source := atom.inputs[0].op) is Input and source.hint:
            return int(source.hint[atom.op.axis])
    return static_size(size)


def _failing_parts(checks: Iterable[Node]) -> list[Node]:
    """The scalars, less the plain arithmetic around those of them that can fail."""
    found: dict[Node, bool] = {}
    pending = list(checks)[::-1]
    while pending:
        node = pending.pop()
        if node not in found:
            is_plain = type(node.op) is Map and not node.op.can_fail and len(found) < _MOST_DROPPED
            found[node] = not is_plain and node.known is None and type(node.op) not in (Size, Input)
            pending += node.inputs if is_plain else ()
    return [node for node, can_fail in found.items() if can_fail]


def keeping(new: Node, checks: Iterable[Node]) -> Node:
    """`new`, once those of the scalar checks have passed that it does not make itself."""
    pending = _failing_parts(checks)
    if not pending:
        return new
    if type(new.op) is After and all(type(check.op) is Same for check in new.inputs[1:]):
        new, pending = new.inputs[0], [*new.inputs[1:], *pending]
    made = [set(atoms(x)) for x in (*new.shape, *new.needs, *[size for x in new.inputs for size in _sizes(x, new)])]
    pending = [check for check in dict.fromkeys(pending) if not any(own.issuperset(atoms(check)) for own in made)]
    return After()(new, *pending) if pending else new


def _sizes(operand: Node, node: Node) -> Sequence[Node]:
    """The sizes of an operand that is computed whenever the node is."""
    return operand.shape if node.op.checks_operand_sizes else ()


def dropping(new: Node, *dropped: Node) -> Node | None:
    """`new`, with the checks of operands that it no longer reads.

    None if those operands can fail in a way that no scalar check stands for, so that they must still be computed.
    """
    checks: list[Node] = []
    seen, pending = {new, *dropped}, [x for x in dropped if x is not new]
    while pending:
        node = pending.pop()
        if type(node.op) is Same or (node.op.can_fail and not node.ndim and not node.outputs[1:]):
            checks.append(node)
        elif node.op.can_fail or len(seen) > _MOST_DROPPED or node.op.demand(node.inputs, {}) != node.inputs:
            return None
        elif node.op.foldable:
            pending += [x for x in node.deps if x not in seen]
            seen.update(node.deps)
    return keeping(new, checks)
