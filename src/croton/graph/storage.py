"""The memory behind a shared variable."""

from __future__ import annotations

import ctypes
from typing import Any, Protocol

import numpy as np

from croton.graph.types import Array


class DeviceCopy(Protocol):
    shape: tuple[int, ...]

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

    @property
    def shape(self) -> tuple[int, ...]:
        """Known without a transfer."""
        host, copy = self.copies
        return tuple((copy if host is None else host).shape)

    def get(self) -> Array:
        host, copy = self.copies
        while host is None:
            host = copy.to_host()
            if self.copies[1] is copy:
                self.copies[0] = host
            else:  # another thread changed the value, perhaps in place, while it was coming down
                host, copy = self.copies
        value: Array = host
        return value

    def set(self, value: Array) -> None:
        self.copies[:] = native_layout(value), None

    def set_on_device(self, copy: DeviceCopy) -> None:
        self.copies[:] = None, copy

    def add_device_copy(self, host: Array, copy: DeviceCopy) -> None:
        """Keep an uploaded copy of `host`, unless the value has changed since."""
        if self.copies[0] is host:
            self.copies[1] = copy

    def take_turn(self, epoch: int) -> bool:
        """Whether the turn was free. Python cannot switch threads inside the one statement that reads and writes it."""
        before, self.turn.value = self.turn.value, epoch
        return before != epoch

    def __reduce__(self) -> tuple[Any, ...]:
        return Storage, (self.get(),)
