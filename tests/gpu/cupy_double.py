"""The part of CuPy that Croton uses, on the CPU. It holds callers to what CuPy's and cuBLAS's manuals ask of them."""

import ctypes
import re
import subprocess
import tempfile
import time
import weakref
from pathlib import Path
from types import ModuleType, SimpleNamespace

import numpy as np

MEMORY_BYTES = 1 << 30
_GUARD = 256
state = SimpleNamespace(free=MEMORY_BYTES, largest_block=MEMORY_BYTES, library_calls=0, streams=[], waits=[])
_allocations, _pinned = weakref.WeakSet(), weakref.WeakValueDictionary()


class OutOfMemoryError(MemoryError):
    pass


class _Memory:
    """Fresh bytes are never zero, and those on either side must stay as they are."""

    def __init__(self, size):
        self.bytes, self.size = np.full(size + 2 * _GUARD, 0xAB, "uint8"), size
        self.ptr = self.bytes.ctypes.data + _GUARD
        state.free -= size
        _allocations.add(self)

    def __del__(self):
        state.free += self.size


def _holder(address, size):
    found = [m for m in _allocations if m.ptr <= address and address + size <= m.ptr + m.size]
    assert found, "this is not within live device memory"
    return found[0]


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem, self.ptr = mem, mem.ptr + offset

    def __add__(self, offset):
        return MemoryPointer(self.mem, self.ptr - self.mem.ptr + offset)

    def _checked(self, size):
        assert self.mem.ptr <= self.ptr <= self.ptr + size <= self.mem.ptr + self.mem.size
        return self.ptr

    def copy_from_host(self, mem, size):
        ctypes.memmove(self._checked(size), mem, size)

    def copy_from_host_async(self, mem, size, stream=None):
        assert len(_pinned[mem]) >= size, "an asynchronous copy needs pinned memory"
        self.copy_from_host(mem, size)

    def copy_to_host(self, mem, size):
        ctypes.memmove(mem, self._checked(size), size)

    def copy_from_device_async(self, src, size, stream=None):
        ctypes.memmove(self._checked(size), src._checked(size), size)

    def memset_async(self, value, size, stream=None):
        ctypes.memset(self._checked(size), value, size)


def alloc(size):
    if size > min(state.free, state.largest_block):
        raise OutOfMemoryError(size)
    return MemoryPointer(_Memory(size), 0)


class _Pinned(bytearray):
    pass


def alloc_pinned_memory(size):
    memory = _Pinned(size + 16)
    memory.ptr = np.frombuffer(memory, "uint8").ctypes.data
    _pinned[memory.ptr] = memory
    return memory


class Event:
    done = True


class Stream:
    def __init__(self, null=False, non_blocking=False):
        self.ptr = 0 if null else id(self)

    def __enter__(self):
        state.streams.append(self)
        return self

    def __exit__(self, *_):
        state.streams.pop()

    def record(self, event=None):
        event = event or Event()
        event.time, event.stream = time.perf_counter(), self
        return event

    def wait_event(self, event):
        state.waits.append((self, event.stream))

    def synchronize(self):
        for memory in _allocations:
            assert (memory.bytes[:_GUARD] == 0xAB).all() and (memory.bytes[-_GUARD:] == 0xAB).all(), "a stray write"


Stream.null = Stream(null=True)


def get_current_stream():
    return state.streams[-1] if state.streams else Stream.null


class Device:
    cublas_handle = 1

    def __init__(self, device=0):
        self.id = device

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass


class ndarray:
    def __init__(self, shape, dtype=float, memptr=None):
        self.shape, self.dtype, self.size = shape, np.dtype(dtype), int(np.prod(shape))
        self.nbytes = self.size * self.dtype.itemsize
        self.data, self.device, self.flags = memptr or alloc(self.nbytes), Device(), SimpleNamespace(c_contiguous=True)

    def get(self):
        array = np.empty(self.shape, self.dtype)
        self.data.copy_to_host(array.ctypes.data, array.nbytes)
        return array


def asarray(array):
    result = ndarray(array.shape, array.dtype)
    result.data.copy_from_host(array.ctypes.data, array.nbytes)
    return result


class RawModule:
    def __init__(self, *, code):
        self._code = code

    def compile(self):
        self._kernels = {}
        text = [f'#include "{Path(__file__).with_name("cuda_shim.h")}"', self._code]
        for name, parameters, body in re.findall(r"^KERNEL (\w+)\((.*?)\) \{\n(.*?)\n\}", self._code, re.M | re.S):
            types = [parameter.rpartition(" ")[0] for parameter in parameters.split(", ")]
            values = ", ".join(f"({c_type})given[{k}]" for k, c_type in enumerate(types))
            text.append(f'extern "C" void call_{name}(long long* given) {{ {name}({values}); }}')
            self._kernels[name] = types, "BARRIER" in body
        with tempfile.TemporaryDirectory() as folder:
            command = ["g++", "-w", "-shared", "-fPIC", "-x", "c++", "-", "-o", f"{folder}/kernels.so"]
            subprocess.run(command, input="\n".join(text), text=True, check=True)
            self._library = ctypes.PyDLL(f"{folder}/kernels.so")

    def get_function(self, name):
        types, has_barrier = self._kernels[name]

        def launch(grid, block, args):
            assert get_current_stream() is Stream.null and 0 < grid[0] < 2**31 and 0 < block[0] <= 1024
            # CuPy passes a NumPy scalar as its bytes, and checks nothing.
            assert [type(x) for x in args] == [np.uint64 if "*" in c_type else np.int64 for c_type in types]
            given = (ctypes.c_int64 * len(args))(*map(int, args))
            diverged = self._library.launch(self._library[f"call_{name}"], given, grid[0], block[0], has_barrier)
            assert not diverged, "some threads missed a barrier"

        return launch


def _strided_batched_gemm(dtype):
    item = np.dtype(dtype).itemsize

    def by_columns(address, rows, columns, leading, stride, count):
        assert leading >= max(rows, 1)
        memory = _holder(address, item * ((count - 1) * stride + (columns - 1) * leading + rows))
        strides = (item * stride, item, item * leading)
        return np.ndarray((count, rows, columns), dtype, memory.bytes, address - memory.ptr + _GUARD, strides)

    def operand(transposed, address, rows, columns, *rest):
        if transposed:
            return by_columns(address, columns, rows, *rest).transpose(0, 2, 1)
        return by_columns(address, rows, columns, *rest)

    def gemm(handle, transa, transb, m, n, k, alpha, A, lda, strideA, B, ldb, strideB, beta, C, ldc, strideC, count):
        state.library_calls += 1
        alpha, beta = (np.frombuffer(ctypes.string_at(address, item), dtype)[0] for address in (alpha, beta))
        target = by_columns(C, m, n, ldc, strideC, count)
        product = operand(transa, A, m, k, lda, strideA, count) @ operand(transb, B, k, n, ldb, strideB, count)
        target[...] = alpha * product + (beta * target if beta else 0)

    return gemm


def modules():
    """What to put in `sys.modules`."""
    cupy, cuda = ModuleType("cupy"), ModuleType("cupy.cuda")
    cupy.cuda, cupy.ndarray, cupy.asarray, cupy.RawModule = cuda, ndarray, asarray, RawModule
    for item in (alloc, alloc_pinned_memory, Device, Event, Stream, get_current_stream):
        setattr(cuda, item.__name__, item)
    cupy.get_default_memory_pool = lambda: SimpleNamespace(free_all_blocks=lambda: None)
    cuda.get_elapsed_time = lambda start, end: 1e3 * (end.time - start.time)
    facts = {"name": b"Test double", "totalGlobalMem": MEMORY_BYTES, "multiProcessorCount": 2}
    cuda.runtime = SimpleNamespace(getDeviceCount=lambda: 1, getDeviceProperties=lambda device: facts)
    cuda.cublas = SimpleNamespace(
        sgemmStridedBatched=_strided_batched_gemm("float32"), dgemmStridedBatched=_strided_batched_gemm("float64")
    )
    return {"cupy": cupy, "cupy.cuda": cuda}
