"""`Function.copy`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from importlib import import_module
from typing import Any

from croton.cloning import clone
from croton.graph.errors import label
from croton.graph.variables import SharedVariable, Variable


def copy_function(
    self: Any,
    share_memory: bool = False,
    swap: Mapping[SharedVariable, SharedVariable] | None = None,
    delete_updates: bool = False,
    name: str | None = None,
    profile: Any = None,
) -> Any:
    """This function again, with the shared variables of `swap` exchanged, and if asked without its updates.

    The other shared variables are common to both. Each call has its own workspace, so `share_memory` has no effect.
    """
    signature = self._build.signature
    holders = {variables[0].storage: variables for variables in signature.shared}
    swapped: dict[Variable, Variable] = {}
    for old, new in (swap or {}).items():
        if not isinstance(old, SharedVariable) or old.storage not in holders:
            raise ValueError(f"Cannot swap {old!r}: it is not a shared variable of this function.")
        if not isinstance(new, SharedVariable) or new.type != old.type:
            raise TypeError(f"Cannot swap {label(old)} for {new!r}, which is not a shared {old.type}.")
        swapped |= dict.fromkeys(holders[old.storage], new)
    kept = {x.variable: x.variable for x in signature.arguments}
    results, count = clone(signature.results, kept | swapped), len(signature.outputs)
    updated = [] if delete_updates else [signature.inputs[position] for position in signature.updates]
    outputs = results[0] if signature.single else results[:count]
    return import_module("croton.compile").function(
        [replace(x) for x in signature.arguments],
        outputs if signature.keys is None else dict(zip(signature.keys, outputs)),
        self._build.mode,
        [(swapped.get(x, x), new) for x, new in zip(updated, results[count:])],
        no_default_updates=True,
        name=name or (self.name and f"{self.name} copy"),
        profile=profile,
        on_unused_input="ignore",
        device=self._device,
    )
