"""Convolution on GEMM. One band of one image is unfolded at a time, so its windows are still in the cache when used."""

from __future__ import annotations

import functools

from croton.backends.cpu.frame import null
from croton.backends.cpu.llvm.writer import Cell, Register, byte_size, larger, smaller
from croton.backends.cpu.routines.call import NativeCall
from croton.backends.cpu.routines.polling import Poller
from croton.backends.cpu.routines.support import clear, count, in_parallel, scratch, share_of
from croton.backends.cpu.routines.windows import Geometry, move_windows
from croton.ops.convolution import ROLES, Convolution, Role

_BAND_BYTES = 256 * 1024
_LEAST_BAND_PLACES = 256  # a narrower band would read the filters too often
_THREADED_PRODUCT = 1 << 22  # from here on, GEMM has threads of its own
_WORK_IN_A_CHUNK = 1 << 20
_PLACES_FOR_A_PARTIAL_SUM = 128
_MOST_CHUNKS = 16


def convolve(call: NativeCall) -> None:
    f, op, (result,) = call.function, call.op(Convolution), call.results
    image, filters, output = map(op.by_role(call.arguments, result).__getitem__, ROLES)
    dtype, batch, size = result.dtype, image.shape[0], count(f, result.shape)
    with f.choose((count(f, filters.shape) > 0) & (batch > 0)) as sides:
        for has_work in sides:
            if not has_work:
                clear(result.pointer, size, dtype)
                continue
            numbers = ([f.constant(number) for number in part] for part in (op.strides, op.dilations))
            geometry = Geometry(image.shape[2:], filters.shape[2:], output.shape[2:], *numbers)
            features, depth = filters.shape[0] / op.groups, count(f, filters.shape[1:])
            places, line = count(f, geometry.places), count(f, geometry.places[1:])
            wanted_places = larger(f.constant(_BAND_BYTES // byte_size(dtype)) / depth, _LEAST_BAND_PLACES)
            band = smaller(larger(wanted_places / line, 1), geometry.places[0])
            work = count(f, output.shape) * depth
            with f.when(work > _WORK_IN_A_CHUNK):
                call.release_gil()
            chunks = smaller(smaller(batch, work / _WORK_IN_A_CHUNK), _MOST_CHUNKS)
            if op.wanted == "filters":
                chunks = smaller(chunks, batch * places / _PLACES_FOR_A_PARTIAL_SUM)
            chunks = (features * depth * band * line < _THREADED_PRODUCT).select(larger(chunks, 1), 1)
            # The first chunk sums its filter gradient in the result, and each other one in a copy of its own.
            copies = chunks - 1 if op.wanted == "filters" else f.constant(0)
            with scratch(call, dtype, copies, size) as parts:
                failed = f.stack("i64")
                failed.store(f.constant(0))
                shared = [chunks, failed, image.pointer, filters.pointer, output.pointer, parts.pointer, batch]
                shared += [f.constant(op.groups), filters.shape[1], features, band, *geometry.flat()]
                name = f"convolve{len(op.strides)}_{op.wanted}_{dtype}"
                in_parallel(call, name, chunks, shared, functools.partial(_write_task, op.wanted, dtype))
                with f.when(failed.load("int64").ne(0), rare=True):
                    parts.fail(MemoryError, "There is not enough memory to unfold an image for a convolution.")
                if op.wanted == "filters":
                    _add_parts(result.pointer, parts.pointer, copies, size, dtype)


def _add_parts(total: Register, parts: Register, copies: Register, size: Register, dtype: str) -> None:
    f = total.function
    lanes = f.machine.vector_bytes // byte_size(dtype)
    for start, stop, width in ((f.constant(0), size & -lanes, lanes), (size & -lanes, size, 1)):
        with f.loop(start, stop, width) as k:
            running = Cell(total.at(k, dtype).load(dtype, width))
            with f.loop(0, copies) as copy:
                running.set(running.get() + parts.at(copy * size + k, dtype).load(dtype, width))
            total.at(k, dtype).store(running.get())


def _write_task(wanted: Role, dtype: str, chunk: Register, frame: Register, *shared: Register) -> None:
    """One chunk of the batch. `channels` and `features` are those of one group."""
    chunks, failed, images, filters, outputs, parts, batch, groups, channels, features, band, *flat = shared
    f, geometry, one = chunk.function, Geometry.of(flat), chunk.function.constant(1)
    depth, area = channels * count(f, geometry.window), count(f, geometry.lengths)
    places, line = count(f, geometry.places), count(f, geometry.places[1:])
    line_step = geometry.strides[0] * count(f, geometry.lengths[1:])

    def gemm(
        m: Register, n: Register, k: Register, a: list[Register], b: list[Register], adds: bool, c: list[Register]
    ) -> None:
        f.call(f"croton_gemm_{dtype}", "void", [m, n, k, f.constant(1, dtype), *a, *b, f.constant(adds, dtype), *c])

    columns = f.call("malloc", "ptr", [depth * band * line * byte_size(dtype)])
    with f.when(columns.eq(null(f)), rare=True):
        failed.store(one)
        f.ret()
    stopped = f.label()
    poller = Poller(frame, lambda: f.jump(stopped))
    if wanted == "filters":
        filters = chunk.eq(0).select(filters, parts.at((chunk - 1) * groups * features * depth, dtype))
        clear(filters, groups * features * depth, dtype)
    with f.loop(*share_of(batch, chunk, chunks)) as case, f.loop(0, groups) as group:
        image = images.at((case * groups + group) * channels * area, dtype)
        output = outputs.at((case * groups + group) * features * places, dtype)
        weights = filters.at(group * features * depth, dtype)
        if wanted == "image":
            clear(image, channels * area, dtype)
        with f.loop(0, (geometry.places[0] + band - 1) / band) as number:
            top = number * band
            lines = smaller(band, geometry.places[0] - top)
            width, maps = lines * line, output.at(top * line, dtype)
            part = geometry._replace(places=[lines, *geometry.places[1:]])
            if wanted == "image":
                gemm(depth, width, features, [weights, one, depth], [maps, places, one], False, [columns, width])
            move_windows(frame, image.at(top * line_step, dtype), columns, channels, part, dtype, wanted == "image")
            if wanted == "output":
                gemm(features, width, depth, [weights, depth, one], [columns, width, one], False, [maps, places])
            elif wanted == "filters":
                gemm(features, depth, width, [maps, places, one], [columns, one, width], True, [weights, depth])
            poller.after(features * depth * width)
    f.enter(stopped)
    f.call("free", "void", [columns])
