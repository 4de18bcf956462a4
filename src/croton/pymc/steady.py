"""PyTensor's shared variables as ours, so that work on data alone leaves the call. See Note [Data].

A value of PyTensor's can be written in place, unseen. So each call compares it with a copy, byte for byte.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Variable
from pytensor.graph.fg import FunctionGraph

from croton.graph.types import Array
from croton.pymc.adjoints import costs_in
from croton.pymc.foreign import is_numeric, static_shape, type_for
from croton.pymc.translate import with_sizes
from croton.tensor.conversion import Tensor
from croton.tensor.sharedvar import shared

_MOST_ELEMENTS = 1 << 15  # beyond these, comparing could cost as much as the call


class _Copy:
    def __init__(self, x: Variable) -> None:
        self.ours = shared(np.asarray(x.get_value(borrow=True)), x.name, broadcastable=type_for(x).broadcastable)
        self._layout: object = None
        self._bytes = bytearray()

    def follow(self, value: Array) -> None:
        layout, content = (value.shape, value.strides), value.ravel("K").data
        if self._layout != layout or self._bytes != content:
            self.ours.set_value(value)
            self._layout, self._bytes = layout, bytearray(content)


def _is_data(x: Variable) -> bool:
    if not isinstance(x, SharedVariable) or not is_numeric(x):
        return False
    return x.type.ndim > 0 and np.asarray(x.get_value(borrow=True)).size <= _MOST_ELEMENTS


def with_steady_data(
    compile_: Callable[[Sequence[Variable], dict[Variable, Tensor]], Callable[..., list[object]]], graph: FunctionGraph
) -> Callable[..., list[object]]:
    """A function of all the graph's inputs. `compile_` takes those that stay arguments, and what stands for the rest.

    Only a function with a gradient is expected to be called often on the same data.
    """
    updated = set((graph.update_mapping or {}).values())
    places = [k for k, x in enumerate(graph.inputs) if k not in updated and _is_data(x)]
    if not places or not costs_in(graph.outputs):
        return compile_(graph.inputs, {})
    copies = {k: _Copy(graph.inputs[k]) for k in places}
    given = {graph.inputs[k]: with_sizes(copy.ours, static_shape(graph.inputs[k])) for k, copy in copies.items()}
    rest = [k for k in range(len(graph.inputs)) if k not in copies]
    call = compile_([graph.inputs[k] for k in rest], given)

    def following(*values: Array) -> list[object]:
        for k, copy in copies.items():
            copy.follow(values[k])
        return call(*[values[k] for k in rest])

    return following
