"""The graph as users hold it: variables with identity, names and free attributes."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, Self

from croton.graph.limits import MOST_AXES, MOST_NESTED_LOOPS, too_many_axes, too_many_loops
from croton.graph.origins import current_origin
from croton.graph.storage import Storage
from croton.graph.types import Array, TensorType
from croton.graph.value import NO_SCOPES, Value, free_scopes

_serials = itertools.count()


def next_serial() -> int:
    """A number above the serial of every variable made so far."""
    return next(_serials)


class Variable(Value):
    """A symbolic tensor. Two equal expressions are two variables."""

    known: Array | None = None
    free = NO_SCOPES
    # See Note [As written] in `tensor`.
    mentions: Sequence[Variable] = ()
    is_shortcut = False
    pinned_as: str | None = None

    def __init__(
        self, type: TensorType, owner: Apply | None = None, index: Any = None, name: str | None = None
    ) -> None:
        if name is not None and not isinstance(name, str):
            raise TypeError(f"A variable's name must be a string, not {name!r}. Its sizes come with each call's data.")
        self.type, self.owner, self.index, self.name = type, owner, index, name
        self.tag = SimpleNamespace()
        self.serial = next(_serials)
        self.origin = current_origin()

    @property
    def dtype(self) -> str:  # type: ignore[override]
        return self.type.dtype

    @property
    def broadcastable(self) -> tuple[bool, ...]:  # type: ignore[override]
        return self.type.broadcastable

    @property
    def ndim(self) -> int:  # type: ignore[override]
        return self.type.ndim

    @property
    def op(self) -> Any:
        return self.owner and self.owner.primitive

    @op.setter
    def op(self, op: Any) -> None:
        """A user's subclass may note the Op that is about to make it. `owner` will say the same."""

    @property
    def inputs(self) -> Sequence[Any]:  # type: ignore[override]
        return self.owner.inputs if self.owner else ()

    @property
    def outputs(self) -> Sequence[Any]:  # type: ignore[override]
        return self.owner.outputs if self.owner else (self,)

    def clone(self) -> Self:
        """A new leaf with this variable's type and attributes. A shared variable's clone shares its storage."""
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__, owner=None, index=None, free=NO_SCOPES, mentions=(), is_shortcut=False)
        twin.__dict__.pop("_derivation", None)
        twin.tag, twin.serial = copy.copy(self.tag), next(_serials)
        return twin

    def __repr__(self) -> str:
        return self.name or (f"{self.op}.{self.index}" if self.owner else f"<{self.type}>")


class Constant(Variable):
    """A variable whose value is fixed."""

    is_held = True  # by a user, who may replace it or differentiate with respect to it

    def __init__(self, type: TensorType, data: Array, name: str | None = None) -> None:
        super().__init__(type, name=name)
        self.known = self.data = self.value = data

    def __repr__(self) -> str:
        return self.name or (str(self.data) if self.data.size <= 6 else f"<constant {self.dtype} {self.data.shape}>")


class SharedVariable(Variable):
    """A variable whose value lasts between calls. Setting `default_update` on it updates it wherever it is used."""

    def __init__(self, type: TensorType, storage: Storage, name: str | None = None) -> None:
        super().__init__(type, name=name)
        self.storage = storage
        if type.ndim > MOST_AXES:
            raise too_many_axes(type.ndim)


class Apply:
    """An Op applied to variables. If `op` is a user's, `primitive` stands for it in the compiler."""

    def __init__(self, op: Any, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        self.op, self.inputs, self.outputs = op, list(inputs), list(outputs)
        for variable in (*self.inputs, *self.outputs):
            if not isinstance(variable, Variable):
                raise TypeError(f"{op} takes and makes symbolic variables, but was given {variable!r}.")
        self.primitive = op._primitive_for(self) if hasattr(op, "_primitive_for") else op
        free = self.primitive.scopes(free_scopes(self.inputs))
        # This stops a step function that nests without end. A gradient may hold two scopes of one loop for a moment.
        if len(free) > MOST_NESTED_LOOPS and not current_origin().backward:
            raise too_many_loops(current_origin())
        for index, output in enumerate(self.outputs):
            output.owner, output.index = self, index
            if free:
                output.free = free

    def __repr__(self) -> str:
        return f"{self.op}({', '.join(map(repr, self.inputs))})"


TensorType.variable_class, TensorType.constant_class = Variable, Constant
