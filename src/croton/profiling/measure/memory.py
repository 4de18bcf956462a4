"""The memory that a call holds. A workspace keeps its buffers from call to call, so they are all held at once."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from croton.backends.cpu import frame as F
from croton.backends.cpu.codegen.assemble import Image
from croton.backends.description import amount_value
from croton.backends.listing import Kind
from croton.compile.build import Build
from croton.graph.types import Array
from croton.graph.variables import SharedVariable
from croton.profiling.record import Buffer, Line


def held_buffers(image: Image, build: Build, frame: Array, runs: Sequence[int]) -> list[Buffer]:
    """The inputs, constants, intermediate arrays and results of the call that left `frame`, largest first."""
    buffers = [Buffer("constant", data.nbytes, data.shape, data.dtype.name) for data in image.constants.values()]
    for x, tensor in zip(build.signature.inputs, image.inputs):
        shape, kind = (
            tuple(frame[list(tensor.shape)].tolist()),
            "shared variable" if isinstance(x, SharedVariable) else "argument",
        )
        size = math.prod(shape) * np.dtype(x.dtype).itemsize if shape else 0
        buffers.append(Buffer(x.name or kind, size, shape, x.dtype, Line(*x.origin)))

    # Arrays that are never alive together share a buffer, which is named after the first.
    results = {tensor.position for tensor in (*image.outputs, *image.updates.values()) if tensor}
    reserved: dict[int, Buffer] = {}
    for info, count in zip(image.descriptions, runs):
        if info.kind is Kind.RESERVE and (position := info.size_word - F.BYTES) not in reserved:
            shape, capacity = tuple(amount_value(size, frame) for size in info.shape), int(frame[position + F.CAPACITY])
            origins = [build.order[origin] for x in info.operations[:1] for origin in x.origins]
            if capacity or count:  # a large result gives its memory away, and is left with no capacity
                size = capacity or math.prod(shape) * np.dtype(info.dtype).itemsize
                name = next((x.name for x in origins if x.name), "result" if position in results else "temporary")
                reserved[position] = Buffer(
                    name, size, shape, info.dtype, Line(*origins[0].origin) if origins else None
                )
    others = [Buffer("temporary", int(frame[k + F.CAPACITY])) for k in image.owned if k not in reserved]
    return sorted((x for x in (*buffers, *reserved.values(), *others) if x.bytes > 0), key=lambda x: -x.bytes)
