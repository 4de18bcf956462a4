"""Instructions that do not fuse: whole copies, matrix products and external routines."""

from __future__ import annotations

from collections.abc import Sequence

from croton.graph.leaves import Size
from croton.graph.nodes import Node
from croton.graph.purposes import Purpose
from croton.ir.expr import ZERO, Expr, Index, Load
from croton.ir.places import Buffer, Place
from croton.ir.program import Call, Copy, Fill, Gemm, Instruction, Operation, Strided
from croton.ops.external import External
from croton.schedule.environment import Environment
from croton.schedule.indexing import Indexer
from croton.schedule.kernels import KernelWriter, operation_of
from croton.schedule.kinds import base_of


def copy_into(environment: Environment, node: Node, target: Place) -> list[Instruction]:
    """The instructions that put a value, whose bases are computed, in a place."""
    whole, base = environment.facts.plain_base(node), base_of(node)
    if whole is not None and environment.place(whole) is target:
        return []
    room = environment.reserve(target, node.shape, node.origins)
    if whole is not None:
        return [
            *room,
            Copy(target, environment.place(whole), operations=[Operation("copy", 1, node.origins, Purpose.MOVE)]),
        ]
    assert isinstance(target, Buffer)
    if base.ndim == 0:
        return [*room, Fill(target, environment.slot(base), operations=[Operation("fill", 1, node.origins)])]
    writer = KernelWriter(environment, environment.facts.domain(node.shape))
    writer.copy(node, target)
    return [*room, writer.finish()]


def _copied(environment: Environment, node: Node, block: list[Instruction]) -> Place:
    place = environment.new_place(node)
    block += copy_into(environment, node, place)
    return place


def _strided(environment: Environment, matrix: Node, block: list[Instruction]) -> Strided:
    indexer = Indexer(environment, matrix.shape)
    element = indexer.read(matrix, indexer.indices)
    if type(element) is Load and all(type(atom) is Index or not atom.loops for atom in element.offset.args):
        buffer, offset = element.buffer, element.offset.poly
    else:
        copy, offset = _copied(environment, matrix, block), indexer.offset(indexer.indices, matrix.shape)
        assert isinstance(copy, Buffer)
        buffer = copy
    strides = [ZERO] * (3 - matrix.ndim)
    for loop in range(matrix.ndim):
        offset, stride, _ = offset.along(loop)
        strides.append(stride)
    return Strided(buffer, offset, tuple(strides))


def gemm(
    environment: Environment, dot: Node, target: Place, block: list[Instruction], scale: Expr | None = None
) -> Gemm:
    """A product into `target`, or with `scale` added to it. Copies of its operands, if any, go to `block`."""
    assert isinstance(target, Buffer)
    (a, b), indexer = dot.inputs, Indexer(environment, ())
    shape = (indexer.count(dot.shape[:-2]), *indexer.sizes([*dot.shape[-2:], a.shape[-1]]))
    factor = scale or indexer.builder.const(1, dot.dtype)
    operands = _strided(environment, a, block), _strided(environment, b, block)
    return Gemm(target, *operands, shape, factor, scale is not None, operations=[operation_of(dot)])


def call(environment: Environment, node: Node, targets: Sequence[Place]) -> list[Instruction]:
    assert isinstance(node.op, External), f"{node.op} is neither a kind that kernels hold, nor lowered to one"
    block, arguments = list[Instruction](), []
    for x in node.inputs:
        whole = environment.facts.plain_base(x)
        arguments.append(environment.placed(environment.place(whole) if whole else _copied(environment, x, block), x))
    sizes = [size for result in node.outputs for size in result.shape if type(size.op) is Size]
    open_sizes = {size: environment.new_slot("int64") for size in sizes if size.inputs[0].outputs is node.outputs}
    environment.places.bind_all(open_sizes)
    for result, target in zip(node.outputs, targets):
        if open_sizes.keys().isdisjoint(result.shape):
            block += environment.reserve(target, result.shape, node.origins)
    results = list(map(environment.placed, targets, node.outputs))
    operations = [operation_of(node)]
    return [*block, Call(node.op, arguments, results, list(open_sizes.values()), node.origins, operations=operations)]
