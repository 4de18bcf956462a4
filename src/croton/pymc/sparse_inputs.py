"""A function's sparse arguments, taken apart before the call so that no Python runs inside it."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.replace import graph_replace
from pytensor.sparse.basic import CSM
from pytensor.sparse.type import SparseTensorType
from pytensor.tensor import lvector, vector

from croton.graph.types import DTYPES
from croton.sparse.values import SciPyLayout

Compiled = Callable[..., list[object]]


def has_parts(x: Variable) -> bool:
    return isinstance(x.type, SparseTensorType) and x.type.format in ("csr", "csc") and x.type.dtype in DTYPES


def by_parts(
    compile_: Callable[[list[Variable], list[Variable]], Compiled],
    inputs: Sequence[Variable],
    outputs: Sequence[Variable],
) -> Compiled:
    parts = {
        x: [vector(dtype=x.type.dtype), vector(dtype="int32"), vector(dtype="int32"), lvector()]
        for x in filter(has_parts, inputs)
    }
    rebuilt = {x: Apply(CSM(x.type.format), own, [x.type()]).outputs[0] for x, own in parts.items()}
    call = compile_([y for x in inputs for y in parts.get(x, [x])], graph_replace(list(outputs), rebuilt, strict=False))
    layouts = [SciPyLayout(x.type.format) if x in parts else None for x in inputs]

    def taken_apart(layout: SciPyLayout | None, value: object) -> Sequence[object]:
        if layout is None:
            return [value]
        *arrays, major, minor = layout.take_apart(value, False)
        return [*arrays, np.array([major, minor] if layout.format == "csr" else [minor, major], "int64")]

    return lambda *values: call(*[part for pair in zip(layouts, values) for part in taken_apart(*pair)])
