"""Copying the windows of an image into rows, and adding such rows back."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from typing import NamedTuple

from croton.backends.cpu.llvm.writer import Cell, Register, byte_size, larger, smaller
from croton.backends.cpu.routines.call import NativeArray, NativeCall
from croton.backends.cpu.routines.polling import Poller
from croton.backends.cpu.routines.support import call_helper, clear, count, in_parallel, release_gil_for, share_of
from croton.ops.windows import Windows

_ELEMENTS_IN_A_CHUNK = 1 << 15
_MOST_CHUNKS = 32
_LONG_PLANE = 1 << 24  # elements, from which Ctrl-C is looked for inside a plane


class Geometry(NamedTuple):
    """Each has an entry for every axis that the window slides along."""

    lengths: Sequence[Register]
    window: Sequence[Register]
    places: Sequence[Register]
    strides: Sequence[Register]
    dilations: Sequence[Register]

    def flat(self) -> list[Register]:
        return [value for part in self for value in part]

    @classmethod
    def of(cls, flat: Sequence[Register]) -> Geometry:
        rank = len(flat) // len(cls._fields)
        return cls(*[flat[start : start + rank] for start in range(0, len(flat), rank)])


def move_windows(
    frame: Register, image: Register, rows: Register, planes: Register, geometry: Geometry, dtype: str, adds_back: bool
) -> None:
    """Between an image (planes, *lengths) and rows (planes, *window, *places). Ctrl-C cuts it short."""

    def write(frame: Register, image: Register, rows: Register, planes: Register, *flat: Register) -> None:
        f, own = image.function, Geometry.of(flat)
        lanes = f.machine.vector_bytes // byte_size(dtype)
        with f.choose(own.strides[-1].eq(1)) as sides:
            for is_adjacent in sides:
                widths = sorted({lanes, lanes // 2, 1}, reverse=True) if is_adjacent else [1]
                _write_moves(Poller(frame, f.ret), image, rows, planes, own, widths, dtype, adds_back)

    name = f"{'fold' if adds_back else 'unfold'}{len(geometry.lengths)}_{dtype}"
    call_helper(name, [frame, image, rows, planes, *geometry.flat()], write)


def _write_moves(
    poller: Poller,
    image: Register,
    rows: Register,
    planes: Register,
    geometry: Geometry,
    widths: Sequence[int],
    dtype: str,
    adds_back: bool,
) -> None:
    """Each row goes in vectors of the first width, then what is left of it in the narrower ones."""
    f, (lengths, window, places, strides, dilations) = image.function, geometry
    steps = [count(f, lengths[axis:]) for axis in range(len(lengths) + 1)]
    nest = [(planes, steps[0]), *[(k, d * step) for k, d, step in zip(window, dilations, steps[1:])]]
    nest += [(n, s * step) for n, s, step in zip(places[:-1], strides, steps[1:])]
    ends, row = [places[-1] & -width for width in widths], Cell(rows)
    work = count(f, [*window, *places])
    with ExitStack() as loops:
        for depth, (trips, step) in enumerate(nest):
            image = image.at(loops.enter_context(f.loop(0, trips)) * step, dtype)
            if depth == 0:
                poller.after(work)
            elif depth == 1:
                with f.when(work > _LONG_PLANE, rare=True):
                    poller.now()
        for width, start, stop in zip(widths, [f.constant(0), *ends], ends):
            with f.loop(start, stop, width) as k:
                inside, outside = image.at(k * strides[-1] if len(widths) == 1 else k, dtype), row.get().at(k, dtype)
                if adds_back:
                    inside.store(inside.load(dtype, width) + outside.load(dtype, width))
                else:
                    outside.store(inside.load(dtype, width))
        row.set(row.get().at(places[-1], dtype))


def _move_all(call: NativeCall, image: NativeArray, rows: NativeArray, adds_back: bool) -> None:
    f, rank, dtype = call.function, call.op(Windows).rank, image.dtype
    strides = [x.pointer.load("int64") for x in call.arguments[-rank:]]
    window, places = call.op(Windows).split(rows.shape[-2 * rank :])
    geometry = Geometry(image.shape[-rank:], window, places, strides, [f.constant(1)] * rank)
    planes, total = count(f, image.shape[:-rank]), count(f, rows.shape)

    def write_task(
        chunk: Register,
        frame: Register,
        chunks: Register,
        image: Register,
        rows: Register,
        planes: Register,
        *flat: Register,
    ) -> None:
        own, (start, stop) = Geometry.of(flat), share_of(planes, chunk, chunks)
        area, per_plane = (count(chunk.function, sizes) for sizes in (own.lengths, [*own.window, *own.places]))
        first = image.at(start * area, dtype)
        if adds_back:
            clear(first, (stop - start) * area, dtype)
        with chunk.function.when(per_plane > 0):
            move_windows(frame, first, rows.at(start * per_plane, dtype), stop - start, own, dtype, adds_back)

    release_gil_for(call, total)
    chunks = larger(smaller(smaller(planes, total / _ELEMENTS_IN_A_CHUNK), _MOST_CHUNKS), 1)
    shared = [chunks, image.pointer, rows.pointer, planes, *geometry.flat()]
    in_parallel(call, f"{call.name}{rank}_{dtype}_task", chunks, shared, write_task)


def unfold(call: NativeCall) -> None:
    _move_all(call, call.arguments[0], call.results[0], adds_back=False)


def fold(call: NativeCall) -> None:
    _move_all(call, call.results[0], call.arguments[0], adds_back=True)
