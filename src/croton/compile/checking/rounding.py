"""Whether two results differ by more than floating point allows.

No fixed tolerance can tell: a cancellation, or a `floor` next to a whole number, turns one rounding into any error at
all. So the reference is run again with each operation's result disturbed by a few roundings, and a difference counts
only if it is well beyond what that does to the same element.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from croton.graph.evaluate import watched_by
from croton.graph.traverse import toposort
from croton.graph.types import Array
from croton.graph.value import Value
from croton.ops.elementwise import CAST, function_of
from croton.ops.external import External
from croton.ops.gather import Scatter
from croton.ops.reductions import CumulativeSum, Dot, Reduce
from croton.ops.slices import SliceUpdate

# What a call gives: its results, or else its error.
Outcome: TypeAlias = Sequence[Array] | Exception

_TRIALS = 28
_ROUNDINGS = 6
_MARGIN = 16
_EXACT = frozenset(
    {"neg", "abs", "sign", "floor", "ceil", "trunc", "round_even", "round_away", "maximum", "minimum", "switch"}
)
_CANCELLING = frozenset({"add", "sub", "mod"})
_UNDERFLOWING = frozenset({"exp", "exp2", "sigmoid", "softplus", "erfc", "sqr", "mul", "div", "pow", "cast", "gamma"})


class Difference(NamedTuple):
    result: int | None  # which result, unless one side raised
    text: str


def outcome_of(run: Callable[[], Sequence[Array]]) -> Outcome:
    try:
        return run()
    except Exception as error:
        return error


def difference(got: Outcome, reference: Callable[[], Sequence[Array]], rewritten: bool) -> Difference | None:
    """The first way in which `got` is not what `reference` gives.

    `rewritten` says that passes came between the two. Those may also change what comes of an infinity.
    """
    wanted = outcome_of(reference)
    if found := _difference_in_kind(got, wanted):
        variants = (_disturbed_outcome(reference, trial, rewritten) for trial in range(_TRIALS))
        return None if any(_difference_in_kind(variant, wanted) for variant in variants) else found
    if isinstance(got, Exception) or isinstance(wanted, Exception):
        return None
    with np.errstate(all="ignore"):
        doubts = {k: ~_close(a, b) for k, (a, b) in enumerate(zip(got, wanted)) if a.size}
        for trial in range(_TRIALS):
            if not (doubts := {k: doubt for k, doubt in doubts.items() if doubt.any()}):
                return None
            variant = _disturbed_outcome(reference, trial, rewritten)
            if isinstance(variant, Exception) or _difference_in_kind(variant, wanted):
                return None
            doubts = {k: doubt & ~_explains(variant[k], got[k], wanted[k]) for k, doubt in doubts.items()}
    for k, doubt in doubts.items():
        if doubt.any():
            at = tuple(np.argwhere(doubt)[0].tolist())
            where = f" at {list(at)} ({doubt.sum()} of {doubt.size} elements differ)" if at else ""
            return Difference(k, f"is {got[k][at]} where the reference has {wanted[k][at]}{where}")
    return None


def _difference_in_kind(got: Outcome, wanted: Outcome) -> Difference | None:
    if isinstance(got, Exception):
        return None if isinstance(wanted, Exception) else Difference(None, f"raises {got!r}, unlike the reference")
    if isinstance(wanted, Exception):
        return Difference(None, f"gives results where the reference raises {wanted!r}")
    for k, (a, b) in enumerate(zip(got, wanted, strict=True)):
        # A loop that runs no step has no row from which the reference could learn its outputs' other sizes.
        if (a.dtype, a.ndim) != (b.dtype, b.ndim) or (a.shape != b.shape and (a.size or b.size)):
            return Difference(k, f"is {a.dtype} with shape {a.shape} where the reference has {b.dtype} {b.shape}")
    return None


def _close(got: Array, wanted: Array) -> Any:
    if wanted.dtype.kind != "f":
        return np.asarray(got == wanted)
    limits = np.finfo(wanted.dtype)
    return np.isclose(got, wanted, _MARGIN * _ROUNDINGS * limits.eps, limits.tiny, equal_nan=True)


def _explains(variant: Array, got: Array, wanted: Array) -> Any:
    if wanted.dtype.kind != "f":
        return variant != wanted
    moved = (variant != wanted) & ~(np.isnan(variant) & np.isnan(wanted))
    shift, error = abs(variant.astype("float64") - wanted), abs(got.astype("float64") - wanted)
    is_lost = ~np.isfinite(shift) | (_MARGIN * shift > abs(wanted))  # not even its first digit is known
    return moved & ((error <= _MARGIN * shift) | is_lost)


def _disturbed_outcome(reference: Callable[[], Sequence[Array]], trial: int, rewritten: bool) -> Outcome:
    with watched_by(_Disturber(trial, rewritten)):
        return outcome_of(reference)


class _Disturber:
    def __init__(self, seed: int, rewritten: bool) -> None:
        self.random, self.rewritten = np.random.default_rng(seed), rewritten
        # Some results move only if all of many elements go one way. So some trials put one number at every edge.
        self.only_choice = seed // 4 if seed % 4 == 3 else None

    def __call__(self, value: Value, result: Array, values: Mapping[Any, Array]) -> Array:
        function = function_of(value)
        if not function and not isinstance(value.op, Reduce | Dot | CumulativeSum | Scatter | SliceUpdate | External):
            return result
        operands = [values[x] for x in value.inputs]
        if result.dtype.kind != "f":
            if function is CAST and operands[0].dtype.kind == "f" and result.dtype.kind != "b":
                # A number that an integer cannot hold becomes whatever the processor makes of it.
                return self._anything_where(np.trunc(operands[0]) != result, result)
            return result
        if getattr(value.op, "mode", "add") != "add":
            return result
        name = function.name if function else getattr(getattr(value.op, "function", None), "name", "")
        flips = (result == 0) & (self.random.random(result.shape) < 0.5)
        result = np.where(flips, -result, result) if self.rewritten or name not in ("mul", "div", "neg") else result
        if name in _EXACT or (function is CAST and np.can_cast(operands[0].dtype, result.dtype)):
            return result
        scale = _rounding_scale(value, name, result, operands) if self.only_choice is None else 0
        noise = self.random.uniform(-_ROUNDINGS, _ROUNDINGS, result.shape) * np.finfo(result.dtype).eps
        noisy = np.where(np.isfinite(scale) & (scale != 0), result + noise * scale, result).astype(result.dtype)
        return self._anything_where(self._at_edge(value, name, result, operands), noisy)

    def _at_edge(self, value: Value, name: str, result: Array, operands: Sequence[Array]) -> Any:
        """Where the order of operations, or a stabler form, decides whether a number fits."""
        limits, size, is_map = np.finfo(result.dtype), abs(result), function_of(value) is not None
        edge = ((size > limits.max * limits.eps) & np.isfinite(size)) | ((size < limits.tiny / limits.eps) & (size > 0))
        if is_map and name in _UNDERFLOWING:
            edge = edge | ((size == 0) & np.all([np.broadcast_to(x != 0, size.shape) for x in operands], axis=0))
        if is_map:
            extreme = np.any([np.broadcast_to(np.isinf(x), size.shape) for x in operands], axis=0)
            return edge | ((np.isinf(size) | extreme) & self.rewritten)
        if name == "mul":
            logs = np.log(abs(operands[0]))
            return edge | (np.where(np.isfinite(logs), abs(logs), 0).sum(value.op.axes) > np.log(limits.max))
        skips_zeros = isinstance(value.op, Dot) and any(map(_is_constant, value.inputs))
        if self.rewritten and (skips_zeros or any(np.isinf(x).any() for x in operands)):
            return edge | ~np.isfinite(size)
        return edge

    def _anything_where(self, mask: Any, result: Array) -> Array:
        if not np.any(mask):
            return result
        choices = [-3, 0, 1, 100] + ([np.nan, np.inf, -1e30] if result.dtype.kind == "f" else [])
        choices = choices if self.only_choice is None else [choices[self.only_choice % len(choices)]]
        return np.where(mask, self.random.choice(choices, result.shape).astype(result.dtype), result)


def _is_constant(value: Value) -> bool:
    return all(x.known is not None for x in toposort([value]) if not x.inputs)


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
    return value.op.evaluate(*[abs(x) if x.dtype.kind == "f" else x for x in operands]) * growth
