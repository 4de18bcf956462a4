"""What identifies a function's code in the disk cache: its graph's structure, without names or origins."""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Sequence

import numpy as np

from croton.compile.signature import Signature
from croton.extending.custom import OwnDerivatives, Routed
from croton.graph.leaves import array_key
from croton.graph.op import PRIMITIVES, Op
from croton.graph.types import Array
from croton.graph.value import op_of
from croton.graph.variables import SharedVariable, Variable
from croton.ops.external import External

_SAMPLE = 1000


def shape_hint(variable: Variable) -> tuple[int, ...] | None:
    """A shared variable's shape, each size rounded up to a power of two so that like models share a cache entry."""
    shape = variable.storage.shape if isinstance(variable, SharedVariable) else None
    return None if shape is None else tuple(1 << max(size - 1, 0).bit_length() for size in shape)


def data_hint(value: Array) -> tuple[int, ...]:
    """Roughly how varied, sparse and sorted some data are, since that decides which summaries pay."""
    sample, following = (value.reshape(-1)[first :: value.size // _SAMPLE | 1] for first in (0, 1))
    changes = np.count_nonzero(sample[: len(following)] != following)
    counts = len(np.unique(sample)), np.count_nonzero(sample), changes
    return tuple(int(count * 3 // 2).bit_length() for count in counts)


def cache_key(signature: Signature, order: Sequence[Variable], settings: Sequence[object]) -> str | None:
    """None if the graph has an Op whose code is not ours."""
    inputs, positions = signature.positions, {x: position for position, x in enumerate(order)}
    ops: dict[Op, int] = {}
    parts = [*settings, list(signature.updates), *((x.dtype, x.broadcastable, shape_hint(x)) for x in signature.inputs)]
    for x in order:
        if x in inputs:
            parts.append((inputs[x], x.broadcastable))
        elif x.known is not None:
            parts.append((array_key(x.known), x.broadcastable))
        else:
            parts.append((ops.setdefault(op_of(x, Op), len(ops)), x.index, *[positions[y] for y in x.inputs]))
    parts.append([positions[x] for x in signature.results])
    described = _described(list(ops))
    return None if described is None else hashlib.sha256(repr((parts, described)).encode()).hexdigest()


def _described(ops: Sequence[Op]) -> list[object] | None:
    """With loops' scopes numbered in order of appearance."""
    names, scopes, described = {kind: name for name, kind in PRIMITIVES.items()}, dict[int, int](), list[object]()
    for op in ops:
        if isinstance(op, OwnDerivatives | Routed):  # they compile to nothing, whatever their rule
            described.append(isinstance(op, Routed))
            continue
        runs_in_python = isinstance(op, External) and op.routine is None
        if runs_in_python or not dataclasses.is_dataclass(op) or type(op) not in names:
            return None
        fields = {field.name: getattr(op, field.name) for field in dataclasses.fields(op)}
        if "scope" in fields:
            fields["scope"] = scopes.setdefault(fields["scope"], len(scopes))
        described.append((names[type(op)], fields))
    return described
