"""A watcher for the reference that rounds each operation differently, as far as compiled code is free to."""

from __future__ import annotations

import functools
import hashlib
import random
import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from croton.graph.traverse import toposort
from croton.graph.types import Array
from croton.graph.value import Value
from croton.ops.elementwise import CAST, function_of
from croton.ops.external import External
from croton.ops.gather import Scatter
from croton.ops.reductions import CumulativeSum, Dot, Reduce
from croton.ops.slices import SliceUpdate
from croton.ops.windows import Unfold

ROUNDINGS = 6
_DRAWN = 1 << 16
_HEADROOM = 1024  # a number within this factor of the largest is near overflow
_EXACT = frozenset(
    {"neg", "abs", "sign", "floor", "ceil", "trunc", "round_even", "round_away", "maximum", "minimum", "switch"}
)
_CANCELLING = frozenset({"add", "sub", "mod"})
_FLUSHED_BY_SCIPY = frozenset({"sigmoid", "erfc"})  # the reference has 0 in place of most denormals
_SUMS = (Reduce, Dot, CumulativeSum, Scatter, SliceUpdate)


def is_round(x: Array) -> Any:
    """Where a float is a modest number of sixteenths. A sum or a product of such is exact if it is modest too."""
    return (np.rint(x * 16) == x * 16) & _is_modest(x)


def _is_modest(x: Array) -> Any:
    return abs(x) < 2.0 ** (np.finfo(x.dtype).nmant - 8)


class Disturber:
    """One trial. Its number is its seed, and says which liberties it takes."""

    def __init__(self, trial: int, rewritten: bool) -> None:
        self.trial, self.rewritten, self._keys = trial, rewritten, random.Random(trial)
        # An exact step that is reassociated with an inexact one rounds too, so some trials disturb every step.
        self.keeps_exact = trial % 4 != 1
        # A stabler form recovers what underflowed, so some trials put other numbers in its place.
        self.recovers_underflow = rewritten and trial % 2 == 1
        # Some results move only if all of many elements go one way. So some trials put one number at every edge.
        self._only_choice = trial // 8 if trial % 8 == 3 else None

    def __call__(self, value: Value, result: Array, values: Mapping[Any, Array]) -> Array:
        function = function_of(value)
        if not function and (not isinstance(value.op, (*_SUMS, External)) or isinstance(value.op, Unfold)):
            return result
        operands = [values[x] for x in value.inputs]
        if result.dtype.kind != "f":
            if function is CAST and operands[0].dtype.kind == "f" and result.dtype.kind != "b":
                # A number that an integer cannot hold becomes whatever the processor makes of it.
                return self._anything_where(np.trunc(operands[0]) != result, result, self._fresh_key())
            return result
        if getattr(value.op, "mode", "add") != "add":
            return result
        name = function.name if function else getattr(getattr(value.op, "function", None), "name", "")
        is_widening = function is CAST and np.can_cast(operands[0].dtype, result.dtype)
        if not result.all() and (self.rewritten or name not in ("mul", "div", "neg")):
            flips = _noise(self._fresh_key(), result.size).reshape(result.shape) < 0
            result = np.where((result == 0) & flips, -result, result)
        if name in _EXACT or is_widening:
            return result
        key, limits = self._key(value, name, operands), np.finfo(result.dtype)
        scale, underflows = _rounding_scale(value, name, result, operands), _underflows(value, name, result, operands)
        noisy = result
        if self._only_choice is None:
            noise = _noise(key, result.size).reshape(result.shape)
            rounds = np.isfinite(scale) & (scale != 0)
            if self.keeps_exact:
                rounds = rounds & ~_is_exact(value, name, result, operands, scale)
            noisy = np.where(rounds, result + noise * limits.eps * scale, result)
            if underflows.any():
                is_flushed = (result == 0) & (name in _FLUSHED_BY_SCIPY and result.dtype == "float64")
                step = np.where(is_flushed, limits.tiny / 16, limits.smallest_subnormal).astype("float64")
                denormal = np.maximum(abs(noisy) + noise * step, 0)
                noisy = np.where(underflows, np.copysign(denormal, noisy), noisy)
        edge = self._overflows(value, name, result, operands, scale) | (underflows & self.recovers_underflow)
        return self._anything_where(edge, noisy.astype(result.dtype), key)

    def _fresh_key(self) -> int:
        return self._keys.getrandbits(32)

    def _key(self, value: Value, name: str, operands: Sequence[Array]) -> int:
        """A gradient may compute a line's value again. That copy rounds alike, or it would excuse a lost term."""
        if (origin := getattr(value, "origin", None)) is None:
            return self._fresh_key()
        key = hashlib.blake2b(f"{self.trial} {name} {origin.line}".encode(), digest_size=4)
        for x in operands:
            key.update(zlib.crc32(x.tobytes()).to_bytes(4))
        return int.from_bytes(key.digest())

    def _overflows(self, value: Value, name: str, result: Array, operands: Sequence[Array], scale: Any) -> Any:
        """Where the order of operations, or a stabler form, decides whether a number fits."""
        largest, size = np.finfo(result.dtype).max, abs(result)
        edge = (size > largest / _HEADROOM) & np.isfinite(size)
        if function_of(value):
            return edge | _any(np.isinf(x) for x in (result, *operands)) if self.rewritten else edge
        if name == "mul":
            logs = np.log(abs(operands[0]))
            return edge | (np.where(np.isfinite(logs), abs(logs), 0).sum(value.op.axes) > np.log(largest / _HEADROOM))
        if not any(np.isinf(x).any() for x in operands):
            edge = edge | (scale > largest / _HEADROOM)
        elif self.rewritten:
            return edge | ~np.isfinite(size)
        if self.rewritten and isinstance(value.op, Dot) and any(map(_is_constant, value.inputs)):
            return edge | ~np.isfinite(size)  # it may skip the constant's zeros
        return edge

    def _anything_where(self, mask: Any, result: Array, key: int) -> Array:
        if not mask.any():
            return result
        if result.dtype.kind == "f":
            choices = np.array([-3, 0, 1, 100, np.nan, np.inf, -1e30], result.dtype)
        else:
            limits = np.iinfo(result.dtype)
            choices = np.array([-3, 0, 1, 100, limits.max // 2 + 1, limits.min, limits.max // 2]).astype(result.dtype)
        if self._only_choice is not None:
            return np.where(mask, choices[self._only_choice % len(choices)], result)
        return np.where(mask, np.random.default_rng(key).choice(choices, result.shape), result)


@functools.cache
def _drawn_noise() -> Array:
    return np.random.default_rng(0).uniform(-ROUNDINGS, ROUNDINGS, 2 * _DRAWN)


def _noise(key: int, size: int) -> Array:
    """Numbers of roundings. Seeding a generator would take longer than all else that a small operation needs."""
    if size > _DRAWN:
        return np.random.default_rng(key).uniform(-ROUNDINGS, ROUNDINGS, size)
    return _drawn_noise()[key % _DRAWN :][:size]


def _any(masks: Iterable[Any]) -> Any:
    found = np.False_
    for mask in masks:
        found = found | mask
    return found


def _is_constant(value: Value) -> bool:
    return all(x.known is not None for x in toposort([value]) if not x.inputs)


def _underflows(value: Value, name: str, result: Array, operands: Sequence[Array]) -> Any:
    """Where a result has lost digits, or all of them, by being too small."""
    tiny = np.finfo(result.dtype).tiny
    small = abs(result) < tiny
    if not small.any() or name in _CANCELLING:
        return np.False_
    if function_of(value):
        # A zero that an operand of 0 or 1 explains, such as log(1), is a true one.
        return small & ((result != 0) | ~_any((x == 0) | (x == 1) for x in operands))
    if name == "mul":
        return small & np.all(operands[0] != 0, value.op.axes)
    if isinstance(value.op, Dot):
        a, b = ((x != 0).astype(result.dtype) for x in operands)
        return (np.matmul(*map(abs, operands)) < tiny) & (np.matmul(a, b) > 0)
    return small & isinstance(value.op, External) & (result != 0)


def _is_exact(value: Value, name: str, result: Array, operands: Sequence[Array], scale: Any) -> Any:
    """Where an operation does not round, in whatever order its terms are taken."""
    if not function_of(value):
        if name == "mul" or not isinstance(value.op, _SUMS):
            return np.False_
        return _is_modest(result) & (scale < 2.0**15) & all(is_round(x).all() for x in operands if x.dtype.kind == "f")
    if name not in ("add", "sub", "mul", "sqr", "div", "sqrt", "cast"):
        return np.False_
    if not (exact := is_round(result)).any():
        return exact
    exact = exact & ~_any(~is_round(x) for x in operands if x.dtype.kind == "f")
    if name == "div":
        return (exact & (result * operands[1] == operands[0])) | (abs(operands[0]) == abs(operands[1]))
    return exact & (result * result == operands[0]) if name == "sqrt" else exact


def _rounding_scale(value: Value, name: str, result: Array, operands: Sequence[Array]) -> Any:
    """The magnitude against which an operation rounds: for a sum its terms', and for `gammaln` at least 1."""
    if function_of(value):
        if name == "psi":  # SciPy's reflection rounds its argument, which counts near a pole
            return abs(result) + 1 + result**2 * np.clip(-operands[0], 0, 1)
        return sum(abs(x) for x in operands) if name in _CANCELLING else abs(result) + (name == "gammaln")
    if isinstance(value.op, External):
        return np.full(result.shape, abs(result).max(initial=0, where=np.isfinite(result)) * np.sqrt(result.size))
    terms = max(x.size for x in operands) / (1 if isinstance(value.op, CumulativeSum) else max(result.size, 1))
    if name == "mul":
        return abs(result) * np.sqrt(terms)
    # NumPy adds rows one by one, and the roundings of equal terms all go one way.
    growth = 1 + np.sqrt(terms) / 16 + (terms / 1000 if result.dtype == "float64" else 0)
    if name == "add" and result.dtype == "float32":
        growth = min(growth, 3)  # however long it is, it must be as accurate as a pairwise sum
    return value.op.evaluate(*[abs(x) if x.dtype.kind == "f" else x for x in operands]) * growth
