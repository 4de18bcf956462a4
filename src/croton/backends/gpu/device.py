"""What the driver needs of a runtime, and arrays in a device's memory."""

from __future__ import annotations

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from croton.backends.retention import Retention
from croton.graph.types import Array

GROUP = 256  # threads in every work-group
ALIGNMENT = 16


class DeviceError(RuntimeError):
    """A device is missing, or cannot do what was asked of it."""


class Found(NamedTuple):
    name: str
    description: str
    is_gpu: bool
    memory: int


class Region(NamedTuple):
    """Bytes on a device. `memory` is the runtime's own handle, and goes back to its pool when nothing refers to it."""

    memory: Any
    offset: int
    size: int


class Matrices(NamedTuple):
    """An operand of a product. The strides, in elements, are of the stack, the rows and the columns."""

    region: Region
    strides: Sequence[int]


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


class Device(ABC):
    """One device and its queue. Work runs in the order in which it is given, and only `wait` waits for it."""

    dialect: str
    has_float64 = True
    opencl_queue: object = None
    units: int  # how many work-groups can run side by side
    parameter_bytes: int  # the most that a kernel can be given

    def __init__(self, name: str, model: str) -> None:
        self.name, self.model = name, model
        self.lock = threading.RLock()  # held while shared values are picked up or replaced
        self.retention = Retention()
        self._process = os.getpid()

    @contextmanager
    def current(self) -> Iterator[None]:
        """Everything else is called inside this."""
        if os.getpid() != self._process:
            raise DeviceError(
                f"The device {self.name} was opened before this process was forked, and no driver survives that. "
                "Start workers with multiprocessing's 'spawn' method."
            )
        yield

    @abstractmethod
    def build(self, source: str) -> Callable[[str], object]:
        """Compile a program. The result finds its kernels by name."""

    @abstractmethod
    def allocate(self, size: int) -> Region:
        """Pooled memory, or a MemoryError."""

    @abstractmethod
    def empty_pool(self) -> None:
        """Give the driver the pooled memory that is not in use."""

    @abstractmethod
    def upload(self, target: Region, source: Array) -> object:
        """`source` must stay as it is until `wait` or `finish_uploads`."""

    @abstractmethod
    def download(self, target: Array, source: Region) -> object:
        """`target` is ready after `wait`."""

    @abstractmethod
    def copy(self, target: Region, source: Region, size: int) -> object: ...

    @abstractmethod
    def clear(self, target: Region) -> object: ...

    @abstractmethod
    def launch(self, kernel: object, groups: int, memories: Sequence[object], words: Sequence[int]) -> object: ...

    @abstractmethod
    def wait(self) -> None: ...

    @abstractmethod
    def finish_uploads(self) -> None: ...

    @abstractmethod
    def mark(self) -> object:
        """The present moment on the device's clock."""

    @abstractmethod
    def timed(self, action: Callable[..., object], *arguments: object) -> object:
        """Run one of the methods above, and give its events."""

    @abstractmethod
    def interval(self, mark: object, events: object) -> tuple[float, float]:
        """When finished work began, in seconds after a mark, and how long it took."""

    @abstractmethod
    def adopt(self, value: object) -> DeviceArray | None:
        """The memory of one of the runtime's own arrays, without a copy. None for any other value."""

    @abstractmethod
    def export(self, array: DeviceArray) -> object:
        """The opposite of `adopt`."""

    def library_product(
        self, dtype: str, shape: Sequence[int], scale: float, a: Matrices, b: Matrices, keep: bool, target: Region
    ) -> Callable[[], object] | None:
        """A vendor's routine for this matrix product, ready to call, if it has one."""
        return None


class DeviceArray:
    """An array in C order. A scalar that a function leaves on the device fills a whole word."""

    def __init__(self, device: Device, region: Region, shape: tuple[int, ...], dtype: str) -> None:
        self.device, self.region, self.shape, self.dtype = device, region, shape, dtype
        self.readers = 0  # the calls that are running with it

    def to_host(self) -> Array:
        array = np.empty(self.shape, self.dtype)
        with self.device.current():
            if array.size:
                with self.device.lock:  # never in the middle of an update in place
                    self.device.download(array, self.region)
                self.device.wait()
        return array
