"""The loops that a node's own work runs over."""

from __future__ import annotations

import numpy as np

from croton.graph.nodes import Node
from croton.ir import costs
from croton.ops.elementwise import Map
from croton.ops.linalg import MatrixRoutine
from croton.ops.lowering import Elementwise, Update
from croton.ops.reductions import CumulativeSum, Dot, Reduce


def long_sizes(node: Node) -> list[Node]:
    return [size for size, unit in zip(node.shape, node.broadcastable) if not unit]


def domain_of(node: Node) -> list[Node]:
    """Their lengths. A product's inner length and a matrix's order come last. There are none if it takes no work."""
    op = node.op
    if type(op) is Dot:
        return [*long_sizes(node), *([] if node.inputs[0].broadcastable[-1] else node.needs)]
    if isinstance(op, MatrixRoutine):
        return [] if node.index else [*long_sizes(node.inputs[-1]), node.inputs[0].shape[-1]]
    if isinstance(op, Update):
        return [size for size in op.written_shape(node) if size.known != 1]
    if type(op) in (Reduce, CumulativeSum):
        return long_sizes(node.inputs[0])
    return long_sizes(node) if isinstance(op, Elementwise) and not op.is_formula else []


def is_flat_map(node: Node) -> bool:
    """Whether it maps arrays of one shape, and so is one loop whatever that shape is."""
    return type(node.op) is Map and all(not x.ndim or x.broadcastable == node.broadcastable for x in node.inputs)


def longest_row(product: Node) -> int:
    """Up to which a matrix times a vector gains from being unrolled."""
    return min(costs.NARROW_ROW_BYTES // np.dtype(product.dtype).itemsize - 1, costs.LONGEST_UNROLLED)
