"""A table for walking a tree of regions: what a region binds is taken out again when the walk leaves it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TypeVar

K = TypeVar("K")
T = TypeVar("T")


class ScopedTable(dict[K, T]):
    """No value is None."""

    def __init__(self) -> None:
        self._undo: list[tuple[K, T | None]] = []

    def bind(self, key: K, value: T) -> None:
        self._undo.append((key, self.get(key)))
        self[key] = value

    def bind_all(self, values: Mapping[K, T]) -> None:
        for key, value in values.items():
            self.bind(key, value)

    def hide(self, test: Callable[[K, T], bool]) -> None:
        self._undo += [(key, self.pop(key)) for key, value in list(self.items()) if test(key, value)]

    def mark(self) -> int:
        return len(self._undo)

    def bound_since(self, mark: int) -> dict[K, T]:
        return {key: self[key] for key, _ in self._undo[mark:] if key in self}

    def restore(self, mark: int) -> None:
        while len(self._undo) > mark:
            key, old = self._undo.pop()
            if old is None:
                del self[key]
            else:
                self[key] = old
