"""Steps that do not fuse: whole copies, matrix products and external routines."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from croton.graph.leaves import Size
from croton.graph.nodes import Node
from croton.ops.views import Iota
from croton.schedule.environment import Environment
from croton.schedule.expressions import ZERO, Expr
from croton.schedule.indexing import Indexer
from croton.schedule.kernels import KernelBuilder, operation_of
from croton.schedule.kinds import base_of, is_view, keeps_order
from croton.schedule.program import Buffer, Call, Copy, Fill, Gemm, Operation, Place, Slot, Step, Strided, Tensor

Block: TypeAlias = list[Step | KernelBuilder]


def plain_base(environment: Environment, node: Node) -> Node | None:
    """The computed array that holds exactly this one's elements, in order, if there is one."""
    base, count = node, environment.facts.monomial
    while is_view(base):
        if type(base.op) is Iota or not keeps_order(base):
            return None
        base = base.inputs[0]
    return base if base is node or (base.ndim and count(base.shape) == count(node.shape)) else None


def copy_into(environment: Environment, node: Node, target: Place) -> Block:
    """The steps that put a value, whose bases are computed, in a place."""
    whole, base = plain_base(environment, node), base_of(node)
    if whole is not None and environment.place(whole) is target:
        return []
    steps: Block = [*environment.reserve(target, node.shape, node.origins)]
    operations = [Operation("copy", 1, node.origins)]
    if whole is not None:
        return [*steps, Copy(target, environment.place(whole), operations=operations)]
    assert isinstance(target, Buffer)
    if base.ndim == 0:
        return [*steps, Fill(target, environment.slot(base), operations=[Operation("fill", 1, node.origins)])]
    builder = KernelBuilder(environment, environment.facts.domain(node.shape))
    index = builder.own_index(node.shape)
    builder.write(target, builder.offset(index, node.shape), builder.read(node, index))
    builder.kernel.operations += operations
    return [*steps, builder]


def contiguous(environment: Environment, node: Node, block: Block) -> Place:
    """A place that holds a value in C order. If that takes a copy, its steps go to `block`."""
    if (whole := plain_base(environment, node)) is not None:
        return environment.place(whole)
    place = environment.places.for_node(node)
    block += copy_into(environment, node, place)
    return place


def _strided(environment: Environment, matrix: Node, block: Block) -> Strided:
    indexer = Indexer(environment, matrix.shape)
    element = indexer.read(matrix, indexer.indices)
    if element.kind == "load" and all(atom.kind == "index" or not atom.loops for atom in element.args[0].args):
        buffer, offset = element.detail, element.args[0].detail
    else:
        buffer, offset = environment.places.buffer(matrix.dtype), indexer.offset(indexer.indices, matrix.shape)
        block += copy_into(environment, matrix, buffer)
    strides = [ZERO] * (3 - matrix.ndim)
    for loop in range(matrix.ndim):
        offset, stride, _ = offset.along(loop)
        strides.append(stride)
    return Strided(buffer, offset, tuple(strides))


def gemm(environment: Environment, dot: Node, target: Place, block: Block, scale: Expr | None = None) -> Gemm:
    """A product into `target`, or with `scale` added to it. Copies of its operands, if any, go to `block`."""
    assert isinstance(target, Buffer)
    (a, b), indexer = dot.inputs, Indexer(environment, ())
    shape = (indexer.count(dot.shape[:-2]), *indexer.sizes([*dot.shape[-2:], a.shape[-1]]))
    factor = scale or indexer.expressions.make("constant", dot.dtype, (), 1)
    operands = _strided(environment, a, block), _strided(environment, b, block)
    return Gemm(target, *operands, shape, factor, scale is not None, operations=[operation_of(dot)])


def open_sizes(node: Node) -> list[Node]:
    """The sizes of a node's results that only running it gives."""
    sizes = [size for result in node.outputs for size in result.shape if type(size.op) is Size]
    return [size for size in sizes if size.inputs[0].outputs is node.outputs]


def external_call(environment: Environment, node: Node, targets: Sequence[Place]) -> Block:
    block: Block = []
    arguments = [environment.tensor(contiguous(environment, x, block), x) for x in node.inputs]
    unknown: dict[Node, Slot] = {size: environment.places.slot("int64") for size in open_sizes(node)}
    environment.found.update(unknown)
    results: list[Tensor] = []
    for result, target in zip(node.outputs, targets):
        results.append(environment.tensor(target, result))
        if not unknown.keys() & set(result.shape):
            block += environment.reserve(target, result.shape, node.origins)
    return [*block, Call(node.op, arguments, results, list(unknown.values()), operations=[operation_of(node)])]
