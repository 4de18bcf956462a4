"""Matrix products: the vendor's library where it takes the strides, and otherwise a tiled kernel."""

from __future__ import annotations

import numpy as np

from croton.backends.gpu.device import Matrices, Region
from croton.backends.gpu.dialects import C_TYPES, of_word
from croton.backends.gpu.frame import Frame
from croton.backends.gpu.nests import Action
from croton.backends.gpu.printer import Printer, Source
from croton.backends.gpu.words import to_word
from croton.graph.types import Array
from croton.ir.evaluate import Evaluator
from croton.ir.expr import (
    Read,
)
from croton.ir.places import Buffer
from croton.ir.program import (
    Gemm,
)

_TILE = 64
_NEEDED = "a factor or an offset of a matrix product was computed on the device"
_EXTRAS = "m n k a_start a_layer a_row a_column b_start b_layer b_row b_column scale keep"
# A work-group makes a 64 x 64 tile, each thread 4 x 4 elements of it, from 16 terms at a time in local memory.
# Threads load along whichever axis of an operand is contiguous. The 65th column keeps them in different banks.
_TILED = """\
SHARED {T} left[16 * 65];
SHARED {T} right[16 * 65];
const i64 across = (n + 63) / 64, down = (m + 63) / 64, layer = BLOCK / (across * down);
const i64 top = BLOCK / across % down * 64, side = BLOCK % across * 64;
const i32 x = THREAD & 15, y = THREAD >> 4;
{T} sums[16];
for (i32 i = 0; i < 16; i++) sums[i] = 0;
for (i64 first = 0; first < k; first += 16) {{
  for (i32 i = THREAD; i < 1024; i += GROUP) {{
    const i32 p = a_column == 1 ? i & 15 : i >> 6, row = a_column == 1 ? i >> 4 : i & 63;
    const i32 q = b_column == 1 ? i >> 6 : i & 15, column = b_column == 1 ? i & 63 : i >> 4;
    left[p * 65 + row] = top + row < m && first + p < k
      ? {a}[a_start + layer * a_layer + (top + row) * a_row + (first + p) * a_column] : 0;
    right[q * 65 + column] = side + column < n && first + q < k
      ? {b}[b_start + layer * b_layer + (first + q) * b_row + (side + column) * b_column] : 0;
  }}
  BARRIER;
  for (i32 p = 0; p < 16; p++) {{
    #pragma unroll
    for (i32 i = 0; i < 16; i++) sums[i] += left[p * 65 + y + 16 * (i >> 2)] * right[p * 65 + x + 16 * (i & 3)];
  }}
  BARRIER;
}}
#pragma unroll
for (i32 i = 0; i < 16; i++) {{
  const i64 row = top + y + 16 * (i >> 2), column = side + x + 16 * (i & 3), at = (layer * m + row) * n + column;
  if (row < m && column < n) {c}[at] = {scale} * sums[i] + (keep ? {c}[at] : 0);
}}"""


def prepare_product(source: Source, gemm: Gemm) -> Action:
    dtype, out = gemm.target.dtype, Printer(source, _EXTRAS.split())
    # Stand-ins keep the kernel's text the same when both operands are one buffer.
    a, b = Buffer(-1, dtype), Buffer(-1, dtype)
    names = {"a": out.buffer(a), "b": out.buffer(b), "c": out.buffer(gemm.target, written=True)}
    out.add(*_TILED.format(T=C_TYPES[dtype], scale=of_word("scale", dtype), **names).splitlines())
    launcher, item = out.finish("product"), np.dtype(dtype).itemsize
    expressions, polys = gemm.body, gemm.numbers
    reads = [expr.slot for expr in expressions if type(expr) is Read]
    last: dict[tuple[int, ...], tuple[Array, list[int]]] = {}  # sizes seldom change between calls

    def worked_out(frame: Frame) -> tuple[Array, list[int]]:
        words = tuple([frame.word(slot, _NEEDED) for slot in reads])
        if (found := last.get(words)) is None:
            evaluator = Evaluator(frame)
            evaluator.compute(expressions)
            last.clear()
            found = last[words] = evaluator.values[gemm.scale], [int(evaluator.poly(poly)) for poly in polys]
        return found

    def run(frame: Frame) -> None:
        scale, (stack, m, n, k, *layout) = worked_out(frame)
        if not stack * m * n:
            return
        operands = []
        for stand_in, x, (start, *strides) in ((a, gemm.a, layout[:4]), (b, gemm.b, layout[4:])):
            memory, offset, size = frame.region(frame.cells[x.buffer])
            frame.cells[stand_in] = frame.cells[x.buffer]
            operands.append(Matrices(Region(memory, offset + start * item, size - start * item), strides))
        target = frame.region_to_write(frame.cells[gemm.target])
        call = frame.device.library_product(
            dtype, (stack, m, n, k), float(scale), operands[0], operands[1], gemm.accumulate, target
        )
        if call is not None:
            frame.issue(None, call)
        else:
            groups = stack * -(-m // _TILE) * -(-n // _TILE)
            frame.launch(launcher, groups, [m, n, k, *layout, to_word(scale, dtype), int(gemm.accumulate)])

    return run
