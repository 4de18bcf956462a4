"""The CUDA runtime, through CuPy: NVRTC, cuBLAS, its memory pool and events. All work goes to the default stream."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import cupy
import numpy as np

from croton.backends.gpu.device import GROUP, Device, DeviceArray, DeviceError, Found, Matrices, Region, aligned
from croton.graph.types import Array

_AS_IT_IS, _TRANSPOSED = 0, 1  # cublasOperation_t
_LARGEST_INT = 2**31 - 1
_MOST_PINNED_BYTES = 1 << 26


def find() -> list[Found]:
    runtime, found = cupy.cuda.runtime, []
    try:
        count, problem = runtime.getDeviceCount(), "the driver lists none"
    except RuntimeError as error:
        count, problem = 0, str(error)
    if not count:
        raise DeviceError(f"CUDA has no device ({problem}). It needs an NVIDIA GPU and its driver.")
    for number in range(count):
        facts = runtime.getDeviceProperties(number)
        memory = facts["totalGlobalMem"]
        found.append(Found(f"cuda{number}", f"{facts['name'].decode()}, GPU, {memory / 2**30:.1f} GiB", True, memory))
    return found


def open_device(name: str) -> Device:
    return Cuda(name, int(name.removeprefix("cuda")))


def _pointer(region: Region) -> cupy.cuda.MemoryPointer:
    return region.memory + region.offset


def _layout(x: Matrices, rows: int, columns: int) -> tuple[int, int] | None:
    """How cuBLAS, which goes by columns, can read the transpose of a matrix: an operation and a leading dimension."""
    _, down, across = x.strides
    if (across == 1 or columns == 1) and (down >= columns or rows == 1):
        return _AS_IT_IS, max(down, columns)
    if (down == 1 or rows == 1) and (across >= rows or columns == 1):
        return _TRANSPOSED, max(across, rows)
    return None


class Cuda(Device):
    dialect = "cuda"
    parameter_bytes = 4096

    def __init__(self, name: str, number: int) -> None:
        facts = cupy.cuda.runtime.getDeviceProperties(number)
        super().__init__(name, facts["name"].decode())
        self.number, self.units, self._largest = number, facts["multiProcessorCount"], facts["totalGlobalMem"]
        self._stream = cupy.cuda.Stream.null
        self._staged: list[tuple[cupy.cuda.Event, cupy.cuda.PinnedMemoryPointer]] = []

    @contextmanager
    def current(self) -> Iterator[None]:
        with super().current(), cupy.cuda.Device(self.number):
            callers = cupy.cuda.get_current_stream()
            if callers.ptr == self._stream.ptr:
                yield
                return
            # The caller's own stream may be one that does not wait for the default stream, nor it for that.
            self._stream.wait_event(callers.record())
            with self._stream:
                yield
            callers.wait_event(self._stream.record())

    def build(self, source: str) -> Callable[[str], cupy.RawKernel]:
        # CuPy adds -ftz=true to every compilation, so float32 denormals are flushed to zero.
        module = cupy.RawModule(code=source)
        module.compile()
        find_kernel: Callable[[str], cupy.RawKernel] = module.get_function
        return find_kernel

    def allocate(self, size: int) -> Region:
        size = aligned(max(size, 1))
        if size > self._largest:
            raise MemoryError
        return Region(cupy.cuda.alloc(size), 0, size)  # its OutOfMemoryError is a MemoryError

    def empty_pool(self) -> None:
        cupy.get_default_memory_pool().free_all_blocks()

    def upload(self, target: Region, source: Array) -> None:
        """Only a copy from pinned memory lets the host go on, and that memory must last until the copy is done."""
        if source.nbytes > _MOST_PINNED_BYTES:
            _pointer(target).copy_from_host(source.ctypes.data, source.nbytes)
            return
        pinned = cupy.cuda.alloc_pinned_memory(source.nbytes)
        np.frombuffer(pinned, "uint8", source.nbytes)[:] = source.reshape(-1).view("uint8")
        _pointer(target).copy_from_host_async(pinned.ptr, source.nbytes, self._stream)
        with self.lock:
            self._staged = [*(pair for pair in self._staged if not pair[0].done), (self._stream.record(), pinned)]

    def download(self, target: Array, source: Region) -> None:
        _pointer(source).copy_to_host(target.ctypes.data, target.nbytes)

    def copy(self, target: Region, source: Region, size: int) -> None:
        _pointer(target).copy_from_device_async(_pointer(source), size, self._stream)

    def clear(self, target: Region) -> None:
        _pointer(target).memset_async(0, target.size, self._stream)

    def launch(
        self, kernel: cupy.RawKernel, groups: int, memories: Sequence[cupy.cuda.MemoryPointer], words: Sequence[int]
    ) -> None:
        kernel((groups,), (GROUP,), (*[np.uint64(memory.ptr) for memory in memories], *np.array(words, "int64")))

    def wait(self) -> None:
        self._stream.synchronize()

    def finish_uploads(self) -> None:
        """`upload` has finished with its source by the time that it returns."""

    def mark(self) -> cupy.cuda.Event:
        return self._stream.record(cupy.cuda.Event())

    def timed(self, action: Callable[..., object], *arguments: object) -> tuple[cupy.cuda.Event, cupy.cuda.Event]:
        start = self.mark()
        action(*arguments)
        return start, self.mark()

    def interval(self, mark: cupy.cuda.Event, events: Any) -> tuple[float, float]:
        return cupy.cuda.get_elapsed_time(mark, events[0]) * 1e-3, cupy.cuda.get_elapsed_time(*events) * 1e-3

    def adopt(self, value: cupy.ndarray | Array) -> DeviceArray | None:
        if not isinstance(value, cupy.ndarray):
            return None
        if value.size and value.device.id != self.number:
            raise TypeError(f"it is on cuda{value.device.id}, and the function runs on {self.name}")
        if not value.flags.c_contiguous:
            raise TypeError("it is a device array that is not contiguous in C order; use cupy.ascontiguousarray")
        region = Region(value.data, 0, value.nbytes) if value.size else self.allocate(0)
        return DeviceArray(self, region, tuple(value.shape), value.dtype.name)

    def export(self, array: DeviceArray) -> cupy.ndarray:
        return cupy.ndarray(array.shape, array.dtype, _pointer(array.region))

    def library_product(
        self, dtype: str, shape: Sequence[int], scale: float, a: Matrices, b: Matrices, keep: bool, target: Region
    ) -> Callable[[], object] | None:
        """The transpose of the result is the product of the transposes, so `b` goes first."""
        stack, m, n, k = shape
        left, right = _layout(a, m, k), _layout(b, k, n)
        # With a scale of zero, BLAS would not read the operands, and so would hide their NaNs.
        if not (left and right and k and scale) or min(a.strides[0], b.strides[0]) < 0:
            return None
        if max(*shape, left[1], right[1]) > _LARGEST_INT:
            return None
        from cupy.cuda import cublas

        routine = cublas.sgemmStridedBatched if dtype == "float32" else cublas.dgemmStridedBatched
        handle, factors = cupy.cuda.Device(self.number).cublas_handle, np.array([scale, keep], dtype)

        def call() -> None:
            routine(
                handle, right[0], left[0], n, m, k, factors.ctypes.data,
                _pointer(b.region).ptr, right[1], b.strides[0],
                _pointer(a.region).ptr, left[1], a.strides[0],
                factors[1:].ctypes.data, _pointer(target).ptr, n, m * n, stack,
            )  # fmt: skip

        return call
