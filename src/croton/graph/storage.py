"""The memory behind a shared variable."""

from __future__ import annotations

import ctypes
from typing import Any, Protocol

import numpy as np

from croton.graph.types import Array


class DeviceCopy(Protocol):
    def to_host(self) -> Array: ...


def native_layout(array: Array) -> Array:
    """The array itself if generated code can read it (C order, aligned), else a copy that it can."""
    return array if array.flags.c_contiguous and array.flags.aligned else np.array(array, order="C")


class Storage:
    """A value that is valid on the host, on a device, or on both.

    Native code reads and replaces the items of `copies`, [host array, device copy], where None marks a stale one.
    `turn` is non-zero while a call that will update the value is running.
    """

    def __init__(self, value: Array) -> None:
        self.copies: list[Any] = [native_layout(value), None]
        self.turn = ctypes.c_int64(0)

    def get(self) -> Array:
        if self.copies[0] is None:
            self.copies[0] = self.copies[1].to_host()
        host: Array = self.copies[0]
        return host

    def set(self, value: Array) -> None:
        self.copies[:] = native_layout(value), None

    def set_on_device(self, copy: DeviceCopy) -> None:
        self.copies[:] = None, copy

    def __reduce__(self) -> tuple[Any, ...]:
        return Storage, (self.get(),)
