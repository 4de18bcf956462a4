"""What is kept of the values in a few calls: just enough for the findings, and whole copies only on request."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from croton.compile.arguments import Arguments
from croton.compile.signature import Signature
from croton.graph.types import Array

_MOST_FINGERPRINTS = 4
_FINGERPRINT_ELEMENTS = 16
_MOST_KEPT = 3
_MOST_CONDITIONS = 64
_SMALL_ELEMENTS = 4096
_ROWS = 16


class KeptCall(NamedTuple):
    """Copies of a call's arguments, and of the shared values as the first kept call found them."""

    arguments: list[Array]
    shared: list[Array]


class Samples:
    """Inputs are given by their positions in the signature."""

    def __init__(self, signature: Signature, deciders: list[int], keep_calls: bool) -> None:
        """`deciders` are the inputs that the conditions of switches depend on."""
        self._signature, self._deciders, self._keep_calls = signature, deciders, keep_calls
        self.fingerprints: list[str] = []  # of the first calls' arguments
        self.shared_fingerprints: list[int] = []  # at the first call
        self.sizes: list[int] = []  # of the inputs then
        self.rows: dict[int, Array] = {}  # a few rows of each matrix in the first call's arguments
        self.conditions: list[tuple[int, dict[int, Array]]] = []  # the calls stood for, and what decided their switches
        self.kept: list[KeptCall] = []

    def note(self, given: Sequence[object], named: Mapping[str, object], stands_for: int) -> None:
        """Looks at a call that is about to be made, and whose arguments nothing has checked yet."""
        arguments = self._signature.arguments
        values = [*given[: len(arguments)], *(named.get(x.name or "", x.value) for x in arguments[len(given) :])]
        if not self.fingerprints:
            self._note_first(values)
        if len(self.fingerprints) < _MOST_FINGERPRINTS:
            self.fingerprints.append(f"{hash(tuple(map(_fingerprint, values))) & (1 << 64) - 1:x}")
        if self._deciders:
            values += [storage.copies[0] for storage in self._signature.storages]
            small = {k: np.array(values[k]) for k in self._deciders if _is_small(values[k])}
            self.conditions = [*self.conditions[-_MOST_CONDITIONS:], (stands_for, small)]
        if self._keep_calls and len(self.kept) < _MOST_KEPT:
            self._keep(given, named)

    def _note_first(self, values: Sequence[object]) -> None:
        arrays = {k: x for k, x in enumerate(values) if isinstance(x, np.ndarray) and x.dtype.kind in "biuf"}
        self.rows = {k: _some_rows(x) for k, x in arrays.items() if x.ndim == 2}
        self.sizes = [arrays[k].size if k in arrays else 1 for k in range(len(values))]
        for storage in self._signature.storages:
            on_host, on_device = storage.copies[0], storage.copies[1]
            self.shared_fingerprints.append(_fingerprint(on_host))
            self.sizes.append(math.prod(getattr(on_host if on_device is None else on_device, "shape", ())))

    def _keep(self, given: Sequence[object], named: Mapping[str, object]) -> None:
        try:
            arguments = Arguments(self._signature.arguments, "").bind(given, named)
        except (TypeError, ValueError):
            return  # the call itself will say what is wrong
        shared = self.kept[0].shared if self.kept else [np.array(x.get()) for x in self._signature.storages]
        self.kept.append(KeptCall([np.array(x) for x in arguments], shared))


def _is_small(value: object) -> bool:
    return (
        value.size <= _SMALL_ELEMENTS if isinstance(value, np.ndarray) else isinstance(value, int | float | np.generic)
    )


def _some_rows(matrix: Array) -> Array:
    return np.array(matrix[:: len(matrix) // _ROWS + 1][: 1 + (1 << 16) // max(matrix.shape[1], 1)])


def _fingerprint(value: object) -> int:
    """The same for equal values. It reads only a few elements."""
    if isinstance(value, np.ndarray):
        return hash((value.shape, np.asarray(value).flat[:: value.size // _FINGERPRINT_ELEMENTS + 1].tobytes()))
    if isinstance(value, list | tuple):
        return hash(tuple(x if isinstance(x, int | float) else _first_number(x) for x in value[:_FINGERPRINT_ELEMENTS]))
    return hash(value) if isinstance(value, int | float | np.number) else id(value)


def _first_number(nested: object) -> int:
    for _ in range(_ROWS):
        if isinstance(nested, list | tuple) and nested:
            nested = nested[0]
    return 0 if isinstance(nested, list | tuple) else _fingerprint(nested)
