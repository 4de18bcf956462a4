"""The last rewrites for a device, which take the place of the CPU's."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from croton.backends.gpu.scalars import has_device_form
from croton.graph.function_graph import Graph
from croton.graph.nodes import Node
from croton.graph.op import Op, Sizes
from croton.graph.types import Array, TensorType
from croton.ops.elementwise import Map
from croton.ops.external import External
from croton.ops.reductions import CumulativeSum
from croton.passes import lower
from croton.passes.pipeline import MINIMAL, PIPELINE
from croton.passes.walk import transform


@dataclass(frozen=True)
class OnHost(External):
    """An Op that stays out of the kernels, and is computed by its NumPy form."""

    inner: Op

    def __str__(self) -> str:
        return str(self.inner)

    def result_types(self, *inputs: Any) -> Sequence[TensorType]:
        return self.inner.result_types(*inputs)

    def result_sizes(self, *inputs: Node) -> Sequence[Sizes]:
        return self.inner.result_sizes(*inputs)

    def compute(self, *arrays: Array) -> Sequence[Any]:
        return [self.inner.evaluate(*arrays)]


@dataclass(frozen=True)
class ParallelCumulativeSum(OnHost):
    """The CPU makes a loop of this. A device has a routine."""

    axis: int

    routine = "cumulative.sum"


def _own_form(node: Node) -> External | None:
    if type(node.op) is CumulativeSum:
        return ParallelCumulativeSum(node.op, node.op.axis)
    if type(node.op) is Map and not has_device_form(node.op.function.name, node.inputs[-1].dtype):
        return OnHost(node.op)
    return None


def keep_whole(graph: Graph) -> Graph:
    def visit(node: Node, new: dict[Node, Node]) -> Sequence[Node] | None:
        op = _own_form(node)
        return None if op is None else op.apply([new[x] for x in node.inputs])

    return transform(graph, visit)


def lower_products(graph: Graph) -> Graph:
    """A device sums float32 columns accurately as they are, and may have no float64 to widen them to."""
    return lower.lower_where(graph, lambda node: lower.is_required(node) or lower.is_thin_product(node))


def device_passes(mode: str) -> list[Callable[[Graph], Graph]]:
    passes: list[Callable[[Graph], Graph]] = []
    for run in MINIMAL if mode == "FAST_COMPILE" else PIPELINE:
        passes += [keep_whole, lower_products] if run in (lower.lower, lower.lower_required) else [run]
    return passes
