"""An algorithm's NumPy form: every element takes every step, and those that have finished stand still."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from croton.graph.types import Array
from croton.ops.elementwise import TABLE
from croton.ops.scalar import scipy_form
from croton.ops.series.numbers import Algorithm, Number, Raw


class _OnArrays:
    def __init__(self, size: int) -> None:
        self._active: Raw = np.ones(size, bool)

    def constant(self, number: float) -> Raw:
        return np.float64(number)

    def call(self, name: str, *operands: Raw) -> Raw:
        return TABLE[name].numpy(*operands)

    def scipy(self, name: str, *operands: Raw) -> Raw:
        # SciPy may take very long on an element that is not meant for it.
        results = np.zeros(self._active.shape)
        results[self._active] = scipy_form(name)(*[np.broadcast_to(x, results.shape)[self._active] for x in operands])
        return results

    def look_up(self, table: tuple[float, ...], index: Raw) -> Raw:
        return np.take(table, np.asarray(index).astype("int64"), mode="clip")

    def select(self, condition: Raw, if_true: Raw, if_false: Raw) -> Raw:
        return np.where(condition, if_true, if_false)

    def branch(self, condition: Raw, side: Callable[[bool], list[Raw]]) -> list[Raw]:
        outer = self._active
        if not np.any(outer & ~condition):
            return side(True)
        if not np.any(outer & condition):
            return side(False)
        results = []
        for taken in (True, False):
            self._active = outer & (condition == taken)
            results.append(side(taken))
        self._active = outer
        return [np.where(condition, a, b) for a, b in zip(*results, strict=True)]

    def repeat(self, step: Callable[[list[Raw]], tuple[list[Raw], Raw]], state: list[Raw]) -> list[Raw]:
        outer = self._active
        while self._active.any():
            following, goes_on = step(state)
            state = [np.where(self._active, new, old) for new, old in zip(following, state, strict=True)]
            self._active = self._active & goes_on
        self._active = outer
        return state


def numpy_form(algorithm: Algorithm) -> Callable[..., Array]:
    def call(*operands: Array) -> Array:
        arrays = np.broadcast_arrays(*operands)
        on = _OnArrays(arrays[0].size)
        with np.errstate(all="ignore"):
            result = algorithm(*[Number(on, x.astype("float64").ravel()) for x in arrays])
        return np.full(arrays[0].size, result.raw).reshape(arrays[0].shape)

    return call
