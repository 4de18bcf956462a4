"""The OpenCL runtime, through PyOpenCL."""

from __future__ import annotations

import functools
import itertools
import operator
import threading
import warnings
from collections.abc import Callable, Sequence

import numpy as np
import pyopencl as cl
import pyopencl.array
import pyopencl.tools

from croton.backends.gpu.device import GROUP, Device, DeviceArray, DeviceError, Found, Region, aligned
from croton.graph.types import Array

_NO_DRIVER = "OpenCL has no device. Install your GPU's OpenCL driver, or for the CPU: pip install 'pyopencl[pocl]'"


@functools.cache
def _present() -> dict[str, cl.Device]:
    found = {}
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        platforms = []
    for p, platform in enumerate(platforms):
        try:
            found.update({f"opencl{p}:{d}": device for d, device in enumerate(platform.get_devices())})
        except cl.Error:
            continue  # a driver whose hardware is absent
    return found


def _has_float64(device: cl.Device) -> bool:
    return "cl_khr_fp64" in device.extensions.split()


def find() -> list[Found]:
    found = []
    for name, device in _present().items():
        is_gpu, memory = bool(device.type & cl.device_type.GPU), device.global_mem_size
        facts = [device.platform.name, "GPU" if is_gpu else "not a GPU", f"{memory / 2**30:.1f} GiB"]
        facts += [] if _has_float64(device) else ["no float64"]
        found.append(Found(name, f"{device.name.strip()}, {', '.join(facts)}", is_gpu, memory))
    if not found:
        raise DeviceError(_NO_DRIVER)
    return found


def open_device(name: str) -> Device:
    return OpenCL(name, _present()[name])


class OpenCL(Device):
    """Make your own PyOpenCL arrays with `queue`, to pass them in without a copy."""

    dialect = "opencl"

    def __init__(self, name: str, device: cl.Device) -> None:
        super().__init__(name, device.name.strip())
        if device.max_work_group_size < GROUP:
            raise DeviceError(f"Croton needs work-groups of {GROUP} threads, which {name} ({self.model}) cannot run.")
        self.has_float64, self.units = _has_float64(device), device.max_compute_units
        self.parameter_bytes, self._largest = device.max_parameter_size, device.max_mem_alloc_size
        exact = device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
        self._options = ["-w", *["-cl-fp32-correctly-rounded-divide-sqrt"] * bool(exact)]
        self.context = cl.Context([device])
        self.queue = self.opencl_queue = cl.CommandQueue(
            self.context, properties=cl.command_queue_properties.PROFILING_ENABLE
        )
        # An immediate allocator fails when it is asked, and not at some later launch.
        self.pool = cl.tools.MemoryPool(cl.tools.ImmediateAllocator(self.queue))
        self._launching = threading.RLock()
        # Dropping the event of a copy waits for the copy, so they are kept until that costs nothing.
        self._copies: list[cl.Event] = []

    def build(self, source: str) -> Callable[[str], cl.Kernel]:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", cl.CompilerWarning)
            program = cl.Program(self.context, source).build(self._options)
        return functools.partial(cl.Kernel, program)

    def allocate(self, size: int) -> Region:
        size = aligned(max(size, 1))
        if size > self._largest:
            raise MemoryError
        try:
            return Region(self.pool.allocate(size), 0, size)
        except cl.Error as error:
            raise MemoryError from error

    def empty_pool(self) -> None:
        self.pool.free_held()

    def _transfer(self, target: cl.Buffer | Array, source: cl.Buffer | Array, **offset: int) -> cl.Event:
        event = cl.enqueue_copy(self.queue, target, source, is_blocking=False, **offset)
        self._copies.append(event)
        return event

    def upload(self, target: Region, source: Array) -> cl.Event:
        return self._transfer(target.memory, source, dst_offset=target.offset)

    def download(self, target: Array, source: Region) -> cl.Event:
        return self._transfer(target, source.memory, src_offset=source.offset)

    def copy(self, target: Region, source: Region, size: int) -> cl.Event:
        offsets = {"src_offset": source.offset, "dst_offset": target.offset}
        return cl.enqueue_copy(self.queue, target.memory, source.memory, byte_count=size, **offsets)

    def clear(self, target: Region) -> cl.Event:
        return cl.enqueue_fill_buffer(self.queue, target.memory, np.uint8(0), target.offset, target.size)

    def launch(self, kernel: cl.Kernel, groups: int, memories: Sequence[cl.Buffer], words: Sequence[int]) -> cl.Event:
        calls = [(kernel.set_arg, *pair) for pair in enumerate([*memories, *np.array(words, "int64")])]
        launch = (cl.enqueue_nd_range_kernel, self.queue, kernel, (groups * GROUP,), (GROUP,))
        # Inside one builtin call, where no signal's handler can run and set the same kernel's arguments.
        with self._launching:
            return list(itertools.starmap(operator.call, [*calls, launch]))[-1]

    def wait(self) -> None:
        self.queue.finish()
        self._copies = [event for event in self._copies if event.command_execution_status > 0]

    def finish_uploads(self) -> None:
        self.queue.flush()
        for event in list(self._copies):
            event.wait()
        self._copies = [event for event in self._copies if event.command_execution_status > 0]

    def mark(self) -> cl.Event:
        return cl.enqueue_marker(self.queue)

    def timed(self, action: Callable[..., cl.Event], *arguments: object) -> cl.Event:
        return action(*arguments)

    def interval(self, mark: cl.Event, events: cl.Event) -> tuple[float, float]:
        start = events.profile.start
        return (start - mark.profile.end) * 1e-9, (events.profile.end - start) * 1e-9

    def adopt(self, value: cl.array.Array | Array) -> DeviceArray | None:
        if not isinstance(value, cl.array.Array):
            return None
        if value.context != self.context:
            raise TypeError(f"it is in another OpenCL context; make it with croton.compile.opencl_queue({self.name!r})")
        if not value.flags.c_contiguous:
            raise TypeError("it is a device array that is not contiguous in C order")
        if value.queue != self.queue:
            value.finish()
        region = Region(value.base_data, value.offset, value.nbytes) if value.size else self.allocate(0)
        return DeviceArray(self, region, tuple(value.shape), value.dtype.name)

    def export(self, array: DeviceArray) -> cl.array.Array:
        memory, offset, _ = array.region
        result = cl.array.Array(self.queue, array.shape, array.dtype, allocator=self.pool, data=memory, offset=offset)
        result.add_event(self.mark())
        return result
