"""The memory behind a shared variable."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from itertools import chain, compress, starmap
from operator import attrgetter, itemgetter, setitem
from typing import Any, Protocol

import numpy as np

from croton.graph.turns import Turn
from croton.graph.types import Array, TensorType
from croton.stored import Reduced, loader, record


class DeviceCopy(Protocol):
    shape: tuple[int, ...]
    dtype: str

    def to_host(self) -> Array: ...


def native_layout(array: Array) -> Array:
    """The array itself if generated code can read it (C order, aligned), else a copy that it can."""
    return array if array.flags.c_contiguous and array.flags.aligned else np.array(array, order="C")


def fits(array: Array, type: TensorType) -> bool:
    """Whether generated code can take an array for this type. A borrowed one may have been reshaped or retyped."""
    if array.dtype != type.dtype or array.ndim != type.ndim or native_layout(array) is not array:
        return False
    return all(size == 1 for size, unit in zip(array.shape, type.broadcastable) if unit)


@loader("storage")
class Storage:
    """A value that is valid on the host, on a device, or on both.

    Native code reads and replaces the items of `copies`, [host array, device copy], where None marks a stale one.
    For `turn`, see Note [Turns].
    """

    def __init__(self, value: Array) -> None:
        self.copies: list[Any] = [native_layout(value), None]
        self.turn = Turn()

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

    def borrow(self) -> Array:
        """The array itself, for a user who may change it."""
        while True:
            value = self.get()
            is_current = value is self.copies[0]
            if is_current:  # Python cannot switch threads between the test and the mark
                self.turn.is_borrowed = True
                return value

    def set(self, value: Array, is_borrowed: bool = False) -> None:
        """This overrules a call that is updating the value. Python cannot switch threads between the writes."""
        turn, value = self.turn, native_layout(value)
        turn.may_write, turn.changes, turn.is_borrowed, self.copies[:] = (
            False,
            turn.changes + 1,
            is_borrowed,
            (value, None),
        )

    def replace(self, host: Array, equal: Array) -> None:
        """Keep another array of the same numbers, unless the value has changed since."""
        if self.copies[0] is host:
            self.copies[:] = equal, None

    def add_device_copy(self, host: Array, copy: DeviceCopy) -> None:
        """Keep an uploaded copy of `host`, unless the value has changed since."""
        if self.copies[0] is host:
            self.copies[1] = copy

    def __reduce__(self) -> Reduced:
        return record("storage", value=self.get().view())  # so that no other object in the pickle shares it


# These two do their work inside one builtin call, where neither another thread nor a signal's handler can run.


def read_together(storages: Sequence[Storage]) -> list[Array]:
    """The values as they all were at one moment."""
    while True:
        values = list(map(itemgetter(0), [storage.copies for storage in storages]))
        if all(value is not None for value in values):
            return values
        for storage in storages:
            storage.get()


def write_together(storages: Sequence[Storage], values: Sequence[Array | DeviceCopy]) -> None:
    """A call's updates, made in its turn."""
    pairs = [(native_layout(x), None) if isinstance(x, np.ndarray) else (None, x) for x in values]
    writes = [(storage.copies, slice(None), pair) for storage, pair in zip(storages, pairs, strict=True)]
    counts = [(storage.turn, "changes", storage.turn.changes + 1) for storage in storages]
    old = [tuple(storage.copies) for storage in storages]  # freeing one could run a finaliser half way through
    allowed = [map(attrgetter("turn.may_write"), storages) for _ in range(2)]
    deque(
        chain(starmap(setitem, compress(writes, allowed[0])), starmap(setattr, compress(counts, allowed[1]))), maxlen=0
    )
    del old
