"""The graph as the compiler holds it: immutable, interned nodes with symbolic sizes. Equal expressions are one node."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Self

from croton.graph.leaves import Literal, Size, constant_node
from croton.graph.op import Op, building
from croton.graph.types import TensorType
from croton.graph.value import Value, free_scopes

_MOST_ORIGINS = 8


class Node(Value):
    __slots__ = (
        "broadcastable", "deps", "dtype", "free", "index", "inputs", "is_size", "known", "ndim", "needs", "op",
        "origins", "outputs", "serial", "shape", "type",
    )  # fmt: skip

    dtype: str
    broadcastable: tuple[bool, ...]
    ndim: int
    op: Op
    inputs: tuple[Node, ...]
    outputs: tuple[Node, ...]
    shape: tuple[Node, ...]
    needs: tuple[Node, ...]
    deps: tuple[Node, ...]  # all that must be worked out before it: inputs, needs and sizes
    origins: tuple[int, ...]  # positions in the user's graph; not part of its identity
    is_size: bool  # an int64 scalar that is never negative

    def __repr__(self) -> str:
        return str(self.known) if self.known is not None and self.ndim == 0 else f"%{self.serial}"


class Interner:
    """The nodes of one compilation. Inside its `with` block, calling an Op makes or finds a node."""

    def __init__(self) -> None:
        self._results: dict[tuple[Op, tuple[Node, ...]], Sequence[Node]] = {}
        self._count = 0
        self.integers: dict[int, Node] = {}
        self.size_sets: dict[Node, int] = {}  # what each long check of sizes compares, as bits
        self.size_checks: dict[int, Node] = {}  # and the one check for each such set
        self.origins: tuple[int, ...] = ()  # given to every node that is made or found

    def __enter__(self) -> Self:
        self._outer, building.interner = building.interner, self
        return self

    def __exit__(self, *_: object) -> None:
        building.interner = self._outer

    def apply(self, op: Op, inputs: Sequence[Node]) -> Sequence[Node]:
        key = (op, tuple(inputs))
        results = self._results.get(key)
        if results is None:
            folded = op.fold(*inputs)
            results = self._results[key] = self._create(*key) if folded is None else (folded,)
        elif results[0].op == op:
            self.credit(results[0])
        return results

    def credit(self, node: Node) -> None:
        """Add the current origins to a node's."""
        if node.origins is not self.origins and len(node.origins) < _MOST_ORIGINS:
            united = tuple(dict.fromkeys(node.origins + self.origins))
            for output in node.outputs:
                output.origins = united

    def _create(self, op: Op, inputs: tuple[Node, ...]) -> tuple[Node, ...]:
        types, all_sizes = op.result_types(*inputs), op.result_sizes(*inputs)
        earlier = [size for sizes in all_sizes for part in sizes for size in part if size and size.known is None]
        deps = tuple(dict.fromkeys((*inputs, *earlier))) if earlier else inputs
        free = op.scopes(free_scopes(inputs))
        nodes = tuple([self._blank(type_) for type_ in types])
        for index, node in enumerate(nodes):
            node.op, node.inputs, node.outputs, node.index = op, inputs, nodes, index
            node.deps, node.free, node.needs = deps, free, tuple(all_sizes[index].needs)
            node.known = op.data if type(op) is Literal else None
        for node, sizes in zip(nodes, all_sizes):
            node.shape = tuple([size or self._own_size(node, axis) for axis, size in enumerate(sizes.shape)])
            for size in node.shape:
                size.is_size = True
        return nodes

    def _blank(self, type_: TensorType) -> Node:
        node = Node()
        node.type, node.dtype, node.broadcastable, node.ndim = type_, type_.dtype, type_.broadcastable, type_.ndim
        node.serial, node.origins, node.is_size = self._count, self.origins, False
        self._count += 1
        return node

    def _own_size(self, node: Node, axis: int) -> Node:
        if node.broadcastable[axis]:
            return constant_node(1, "int64")
        return node.op.open_size(node) or self._create(Size(axis), (node,))[0]


def current_interner() -> Interner:
    assert building.interner is not None, "nodes are made inside `with Interner():`"
    return building.interner


@contextmanager
def keeping_origins() -> Iterator[Interner]:
    """The current interner, whose `origins` the block may set. They are put back after it."""
    interner = current_interner()
    before = interner.origins
    try:
        yield interner
    finally:
        interner.origins = before
