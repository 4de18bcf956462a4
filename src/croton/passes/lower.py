"""The last rewrites, into what a target's kernels and routines can do: no product is left but those for GEMM."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from croton.graph.function_graph import Graph
from croton.graph.nodes import Node
from croton.graph.traverse import toposort
from croton.graph.value import is_float
from croton.ir.target import Target
from croton.ops import scalar
from croton.ops.agreement import static_size
from croton.ops.checks import After
from croton.ops.elementwise import Map, cast
from croton.ops.external import OnHost
from croton.ops.reductions import CumulativeSum, Dot, ParallelCumulativeSum, Reduce, along_axis, reduce
from croton.ops.slices import Slice
from croton.ops.transpose import Transpose, transpose
from croton.ops.views import Broadcast, with_pattern
from croton.passes.driver import conform
from croton.passes.matching import rank
from croton.passes.walk import nodes_of, transform

_TINY_PRODUCT = 512  # multiplications, up to which a call to BLAS costs more than the work
_READ_IN_PLACE = (Map, Transpose, Broadcast, Slice, After)


def lower(graph: Graph, target: Target, only_required: bool = False) -> Graph:
    def form_of(node: Node) -> Callable[[Node], Node] | None:
        op = node.op
        if type(op) is Map:
            return None if target.has_function(op.function.name, node.inputs[-1].dtype) else _on_host
        if type(op) is Dot:
            return _multiply_and_sum if not is_float(node) or (not only_required and _is_thin_product(node)) else None
        if type(op) is CumulativeSum:
            return _parallel_sum if target.has_cumulative_sum else _running_sum
        return _wide_sum if not target.reduces_along_any_loop and _is_column_sum(node) else None

    forms = {node: form for node in nodes_of(graph) if (form := form_of(node))}

    def visit(node: Node, new: dict[Node, Node]) -> Sequence[Node] | None:
        if node not in forms:
            return None
        current = node.op(*[new[x] for x in node.inputs])
        return [conform(forms[node](current), current) if current.op == node.op else current]

    return transform(graph, visit) if forms else graph


def _on_host(node: Node) -> Node:
    return OnHost(node.op)(*node.inputs)


def _parallel_sum(node: Node) -> Node:
    return ParallelCumulativeSum(node.op, node.op.axis)(*node.inputs)


def _is_thin_product(node: Node) -> bool:
    a, b = node.inputs
    sizes = [static_size(size) for size in (*node.shape[-2:], *node.needs)]
    tiny = None not in sizes and math.prod(filter(None, sizes)) <= _TINY_PRODUCT
    return tiny or any(a.broadcastable[-2:]) or any(b.broadcastable[-2:])


def _is_column_sum(node: Node) -> bool:
    """Whether a float32 sum adds whole rows of memory, one after another, and so cannot be taken in blocks."""
    if type(node.op) is not Reduce or node.op.function is not scalar.add or node.dtype != "float32":
        return False
    summed = [axis in node.op.axes for axis, unit in enumerate(node.inputs[0].broadcastable) if not unit]
    if all(summed):
        return False
    terms = toposort(node.inputs, lambda x: x.inputs if type(x.op) in _READ_IN_PLACE and rank(x) > 1 else ())
    return summed != sorted(summed) or any(type(x.op) is Transpose and not x.op.is_wrapper for x in terms)


def _wide_sum(node: Node) -> Node:
    return reduce(scalar.add, cast(node.inputs[0], "float64"), node.op.axes)


def _running_sum(node: Node) -> Node:
    return along_axis(scalar.add, node.inputs[0], node.op.axis)


def _is_flipped(matrix: Node) -> bool:
    """Whether a matrix lies in memory by columns."""
    while type(matrix.op) in (Broadcast, After, Slice) and matrix.inputs[0].ndim >= 2:
        matrix = matrix.inputs[0]
    if type(matrix.op) is not Transpose or None in matrix.op.order[-2:]:
        return False
    rows, columns = matrix.op.order[-2:]
    return bool(rows > columns)  # type: ignore[operator]


def _multiply_and_sum(node: Node) -> Node:
    """A product as a map and a sum, over the axes s(tack), m, k and n, taken in the order of the matrix's memory."""
    a, b = node.inputs
    left, right, result = ("smk"[-node.ndim :], "skn"[-node.ndim :], "smn"[-node.ndim :])
    units = {name for x, names in ((a, left), (b, right)) for name, unit in zip(names, x.broadcastable) if unit}
    if "m" in units:
        layout = "snk" if _is_flipped(b) else "skn"
    else:
        layout = "skm" if "n" in units and _is_flipped(a) else "smkn"
    axes = [name for name in layout if name in left + right and name not in units]

    def arranged(x: Node, names: Sequence[str], wanted: Sequence[str]) -> Node:
        return transpose(x, [names.index(name) if name in names else None for name in wanted])

    # No axis of a product stretches, so one that has length 1 on one side is checked on the other.
    a, b = (with_pattern(x, [name in units for name in names]) for x, names in ((a, left), (b, right)))
    terms = scalar.mul(arranged(a, left, axes), arranged(b, right, axes))
    total = reduce(scalar.add, terms, [axes.index("k")] if "k" in axes else [])
    return arranged(total, [name for name in axes if name != "k"], result)
