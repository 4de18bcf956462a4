"""Every scalar travels as one signed 64-bit word: an integer as its value, and a float as its bits."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from croton.graph.types import Array

_BITS = {"float32": np.int32, "float64": np.int64, "uint64": np.int64}


def to_word(value: ArrayLike, dtype: str) -> int:
    array = np.asarray(value, dtype)
    return int(array.view(_BITS[dtype]) if dtype in _BITS else array)


def from_word(word: int, dtype: str) -> Array:
    """An array with no axes."""
    return np.asarray(word, _BITS[dtype]).view(dtype) if dtype in _BITS else np.asarray(word, dtype)
