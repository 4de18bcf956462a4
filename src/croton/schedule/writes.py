"""Nodes that write into part of an array: slice updates, scatters and the parts of a concatenation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from croton.graph.nodes import Node
from croton.ops.gather import Gather, Scatter
from croton.ops.slices import windows
from croton.schedule.kernels import KernelBuilder, operation_of
from croton.schedule.program import Operation, Place


def written_shape(update: Node) -> Sequence[Node]:
    """The shape of the region that a SliceUpdate or Scatter writes."""
    x, _, *rest = update.inputs
    if type(update.op) is Scatter:
        return [size for size in Gather(update.op.axis).sizes(x, *rest).shape if size]
    return [window.length for window in windows(update.op.cuts, x, rest) if window.length]


def write_update(builder: KernelBuilder, update: Node, target: Place) -> None:
    x, y, *rest = update.inputs
    index, scatters = builder.own_index(written_shape(update)), type(update.op) is Scatter
    if scatters:
        where = builder.through_positions(update, index)
    else:
        where = builder.through_windows(windows(update.op.cuts, x, rest), index)
    combiner = "add" if update.op.mode == "add" else None
    builder.write(target, builder.offset(where, x.shape), builder.operand(y, index), combiner).may_repeat = scatters
    builder.kernel.operations.append(operation_of(update, 8 if scatters else 1))


def write_part(builder: KernelBuilder, joined: Node, part: Node, start: Node, target: Place) -> None:
    index = builder.own_index(part.shape)
    where = [k + builder.integer(start) if axis == joined.op.axis else k for axis, k in enumerate(index)]
    builder.write(target, builder.offset(where, joined.shape), builder.read(part, index))
    builder.kernel.operations.append(operation_of(joined))


class Row(NamedTuple):
    """A loop's output, which goes to the counter's row of `history` once `checks` have passed."""

    value: Node
    counter: Node
    history: Place
    checks: Sequence[Node]


def write_row(row: Row, builder: KernelBuilder) -> None:
    value, counter, target, _ = row
    index = builder.own_index(value.shape)
    offset = builder.integer(counter) * builder.count(value.shape) + builder.offset(index, value.shape)
    builder.write(target, offset, builder.read(value, index))
    builder.kernel.operations.append(Operation("store step", 1, value.origins))
