"""Arrays as functions of an index: reading an element through any chain of views."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from croton.graph.nodes import Node
from croton.ops import scalar
from croton.ops.elementwise import function_of
from croton.ops.gather import positions_of
from croton.ops.loop import Counter, Element
from croton.ops.slices import Slice, Window, windows
from croton.ops.transpose import Transpose
from croton.ops.views import Broadcast, Iota, Reshape
from croton.schedule.domains import Domain
from croton.schedule.expressions import ONE, ZERO, Expr, Expressions, Poly, flat_offset
from croton.schedule.kinds import VIEWS
from croton.schedule.program import Slot

if TYPE_CHECKING:
    from croton.schedule.environment import Environment

Index = list[Poly]


def _stretches(node: Node) -> bool:
    while type(node.op) in VIEWS and node.ndim and type(node.op) is not Broadcast:
        node = node.inputs[0]
    return type(node.op) is Broadcast


class Indexer:
    """Builds the expressions of one step, whose loops run over `domain`."""

    def __init__(self, environment: Environment, domain: Domain) -> None:
        self.environment, self.facts = environment, environment.facts
        self.expressions = Expressions()
        self.values: dict[Node, Expr] = {}  # what this step computes itself, each at its own index
        self.extents = [self.count([piece]) for piece in domain]
        self.indices = [Poly.of(self.expressions.make("index", "int64", (), k)) for k in range(len(domain))]
        self._own_indices: dict[tuple[Node, ...], Index] = {}

    def count(self, shape: Sequence[Node]) -> Poly:
        number, sizes = self.facts.monomial(shape)
        count = Poly.of(min(number, 2**63 - 1))
        for size in sizes:
            count = count * self.integer(size)
        return count

    def sizes(self, shape: Sequence[Node]) -> list[Poly]:
        return [self.count([size]) for size in shape]

    def integer(self, node: Node) -> Poly:
        if function_of(node) is scalar.position and (index := node.inputs[0].known) is not None and index >= 0:
            return Poly.of(int(index))  # its check has been made by now
        return Poly.of(self.read(node, []))

    def own_index(self, shape: Sequence[Node]) -> Index:
        """The loops' index into an array whose shape has this step's domain."""
        shape = tuple(shape)
        if shape not in self._own_indices:
            index, start = [], 0
            for size in shape:
                stop = start + len(self.facts.pieces(size))
                index.append(flat_offset(self.indices[start:stop], self.extents[start:stop]))
                start = stop
            self._own_indices[shape] = index
        return self._own_indices[shape]

    def offset(self, index: Index, shape: Sequence[Node]) -> Poly:
        return flat_offset(index, self.sizes(shape))

    def operand(self, node: Node, index: Index) -> Expr:
        """An element of an operand that broadcasts against the array that `index` is into."""
        if node in self.values:
            return self.values[node]
        return self.read(node, [ZERO if unit else position for position, unit in zip(index, node.broadcastable)])

    def read(self, node: Node, index: Index) -> Expr:
        while type(node.op) in VIEWS and node.ndim:
            node, index = node.inputs[0], self.index_into_input(node, index)
        node = self.facts.find(node)
        if node in self.values:
            return self.values[node]
        if type(node.op) is Iota:
            return self.expressions.affine(index[0])
        if node.known is not None and node.known.size == 1:
            return self.expressions.make("constant", node.dtype, (), node.known.item())
        place = self.environment.place(node)
        if isinstance(place, Slot):
            return self.expressions.make("read", node.dtype, (), place)
        return self.expressions.make(
            "load", node.dtype, [self.expressions.affine(self.offset(index, node.shape))], place
        )

    def index_into_input(self, view: Node, index: Index) -> Index:
        op, source = view.op, view.inputs[0]
        if type(op) is Transpose:
            return [index[op.order.index(axis)] if axis in op.order else ZERO for axis in range(source.ndim)]
        if type(op) is Slice:
            return self.through_windows(windows(op.cuts, source, view.inputs[1:]), index)
        if type(op) is Reshape:
            return self._unflatten(self.offset(index, view.shape), self.sizes(source.shape), _stretches(source))
        if type(op) is Element:
            return [self.integer(Counter(op.scope)()), *index]
        return [ZERO if unit else position for position, unit in zip(index, source.broadcastable)]

    def through_windows(self, parts: Sequence[Window], index: Index) -> Index:
        """Where an element of a slice is in the whole array."""
        kept = iter(index)
        return [self.integer(w.start) + (self.integer(w.step) * next(kept) if w.length else ZERO) for w in parts]

    def through_positions(self, node: Node, index: Index) -> Index:
        """Where an element that a Gather reads, or a Scatter writes, is in the whole array."""
        positions, start = positions_of(node), node.op.axis
        stop = start + max(position.ndim for position in positions)
        loaded = [Poly.of(self.operand(position, index[start:stop])) for position in positions]
        return [*index[:start], *loaded, *index[stop:]]

    def _unflatten(self, flat: Poly, shape: Sequence[Poly], is_stretched: bool) -> Index:
        """A remainder is written `flat - quotient * size`, so quotients cancel when the index is flattened again."""
        index = []
        for axis, size in reversed(list(enumerate(shape))[1:]):
            quotient = self._quotient(flat, size, math.prod(shape[:axis], start=ONE) if is_stretched else None)
            index.append(flat - quotient * size)
            flat = quotient
        return [flat, *reversed(index)] if shape else []

    def _quotient(self, flat: Poly, size: Poly, limit: Poly | None) -> Poly:
        """Along a stretched axis nothing reads the remainder, so the load moves out of the remainder's loops.

        It then runs even if those are empty, when shapes say nothing of each other. So it must be below `limit` anyway.
        """
        if len(size.terms) == 1:
            quotient, rest = flat.divided(size)
            may_be_empty = any(not self.extents[loop].number for atom in rest.atoms for loop in atom.loops)
            is_safe = limit is None or not may_be_empty or self._is_below(quotient, limit)
            if is_safe and (not rest.terms or self._is_below(rest, size)):
                return quotient
        operands = [self.expressions.affine(flat), self.expressions.affine(size)]
        return Poly.of(self.expressions.make("call", "int64", operands, "quotient"))

    def _is_below(self, rest: Poly, size: Poly) -> bool:
        """Whether a sum of loop indices is sure to stay within 0 and size - 1."""
        largest = ZERO
        for loop, extent in enumerate(self.extents):
            rest, stride, indirect = rest.along(loop)
            is_count = all(n > 0 and not any(atom.loops for atom in atoms) for atoms, n in stride.terms.items())
            if indirect.terms or not is_count or not set(stride.atoms) <= set(size.atoms):
                return False
            if stride.terms and not extent.terms:
                return False  # an index that is never reached must still keep its load inside its loop
            largest = largest + stride * (extent - ONE)
        start, slack = rest.number, (size - ONE - largest - rest).number
        return start is not None and slack is not None and start >= 0 and slack >= 0
