"""Following one element of a log-density back through PyMC's graph, to what made it NaN or infinite."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from pymc.logprob.utils import CheckParameterValue
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import ancestors
from pytensor.scalar import basic as scalars
from pytensor.tensor.basic import Alloc, MakeVector, ScalarFromTensor
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import All, Sum

from croton.graph.evaluate import evaluate
from croton.graph.origins import Origin
from croton.graph.types import Array
from croton.pymc.data import at_index, first_true
from croton.pymc.density import Density
from croton.pymc.foreign import is_numeric
from croton.pymc.translate import core_of
from croton.tensor.conversion import Tensor

Index: TypeAlias = tuple[int, ...]
# Each comparison's sign, and that of its opposite.
_SIGNS = {
    scalars.LT: ("<", ">="), scalars.LE: ("<=", ">"), scalars.GT: (">", "<="), scalars.GE: (">=", "<"),
    scalars.EQ: ("==", "!="), scalars.NEQ: ("!=", "=="),
}  # fmt: skip


class FailedCheck(NamedTuple):
    words: str
    condition: Variable
    fails: Array


def number(x: Array) -> str:
    return f"{x:.10g}" if x.dtype.kind == "f" else str(x)


def _within(shape: Index, at: Index) -> Index:
    """An index of a result as one of its operand's, which may have been broadcast."""
    at = (0,) * (len(shape) - len(at)) + at[max(len(at) - len(shape), 0) :]
    return tuple(k if n > 1 else 0 for k, n in zip(at, shape))


def element(array: Array, at: Index) -> Array:
    found: Array = array[_within(array.shape, at)]
    return found


def _op(x: Variable) -> object:
    return None if x.owner is None else core_of(x.owner.op)


def _plain(x: Variable) -> Variable:
    """Without what only changes its form."""
    while isinstance(_op(x), (DimShuffle, scalars.Cast, scalars.Identity, ViewOp, Alloc, ScalarFromTensor)):
        x = x.owner.inputs[0]
    return x


class Causes:
    """The graph is evaluated as it was written. `observed` is the variable that conditions call "value"."""

    def __init__(self, density: Density, point: Sequence[Array], observed: Variable | None) -> None:
        self.model, self._translator, self._observed = density.model, density.translator, observed
        self._values: dict[Tensor, Array] = dict(zip(density.inputs, point))

    def value(self, x: Variable) -> Array | None:
        """None for what is no array, or fails because it lies in a branch that is not taken."""
        try:
            return evaluate(self._translator.tensors([x]), self._values)[0] if is_numeric(x) else None
        except (ValueError, IndexError, ArithmeticError, AssertionError):
            return None

    def _at(self, x: Variable, at: Index) -> Array:
        return np.zeros(()) if (array := self.value(x)) is None or not array.size else element(array, at)

    def _origin(self, x: Variable) -> Origin:
        return self._translator.tensors([x])[0].origin

    def failed_checks(self, term: Variable) -> Iterator[FailedCheck]:
        for check in (x.owner for x in ancestors([term]) if isinstance(_op(x), CheckParameterValue)):
            conditions = list(check.inputs[1:])
            for x in conditions:
                if (inner := _plain(x).owner) is not None and isinstance(inner.op, (All, MakeVector)):
                    conditions += inner.inputs
                elif (holds := self.value(x)) is not None and not holds.all():
                    yield FailedCheck(check.op.msg, x, holds == 0)

    def of_check(self, check: FailedCheck, at: Index) -> str:
        here = _within(check.fails.shape, at)
        here = here if check.fails[here] else first_true(check.fails)
        return self._of_condition(check.condition, here, True, check.words)

    def _of_condition(self, x: Variable, at: Index, needed: bool, words: str = "") -> str:
        while isinstance(op := _op(x), (scalars.AND, scalars.OR, scalars.Invert, scalars.Cast, DimShuffle)):
            needed ^= isinstance(op, scalars.Invert)
            at = _before(x, at)
            x = next((y for y in x.owner.inputs if bool(self._at(y, at)) != needed), x.owner.inputs[0])
        if type(op) not in _SIGNS:
            return f'The condition "{words}" fails.' if words else f"A test of the value fails:\n{self._origin(x)}"
        sides, sign = x.owner.inputs, f" {_SIGNS[type(op)][not needed]} "
        words = words or sign.join(self._name(y) or self._described(y, at) for y in sides)
        text = f'The condition "{words}" fails: {sign.join(number(self._at(y, at)) for y in sides)} is false.'
        spoiled = [y for y in sides if not np.isfinite(self._at(y, at)) and not _is_literal(y)]
        return f"{text}\n  {self.of_number(spoiled[0], at)}" if spoiled else text

    def _described(self, x: Variable, at: Index) -> str:
        is_of_value = self._observed is not None and _plain(self._observed) in ancestors([x])
        return "a function of the value" if is_of_value else number(self._at(x, at))

    def _name(self, x: Variable) -> str | None:
        x = _plain(x)
        if not x.name and x.owner is not None and isinstance(x.owner.op, Sum):
            return (inner := self._name(x.owner.inputs[0])) and f"sum({inner})"
        return "value" if self._observed is not None and x is _plain(self._observed) else x.name

    def of_number(self, x: Variable, at: Index) -> str:
        """Why an element is not finite."""
        user = x
        while (node := x.owner) is not None and x not in self.model.value_vars:
            op, user, result = _op(x), x, self._at(x, at)
            at = _before(x, at)
            if isinstance(op, scalars.Switch):
                is_true = bool(self._at(node.inputs[0], at))
                x, other = node.inputs[1:] if is_true else node.inputs[:0:-1]
                # A choice among numbers alone, as for a power of 0, is no condition of its own.
                if _is_literal(x) or (_is_choice_of_literals(x) and not _is_literal(other)):
                    return self._of_condition(node.inputs[0], at, not is_true)
            elif isinstance(op, scalars.Log) and (terms := self._vanished_exponentials(node.inputs[0])):
                x, at = terms
            elif isinstance(node.op, (Elemwise, DimShuffle, CheckParameterValue, ViewOp)):
                spoiled = [y for y in node.inputs if not np.isfinite(self._at(y, at))]
                if not spoiled:
                    operands = ", ".join(number(self._at(y, at)) for y in node.inputs)
                    return f"It comes from {str(op).lower()}({operands}), which is {result}:\n{self._origin(x)}"
                x = max(spoiled, key=lambda y: bool(np.isnan(self._at(y, at))))
            else:
                arrays = {y: ~np.isfinite(array) for y in node.inputs if (array := self.value(y)) is not None}
                if not (spoiled := [y for y, is_bad in arrays.items() if is_bad.any()]):
                    name = str(op).partition("{")[0]
                    return f"It comes from {name}, which makes {result} of finite operands:\n{self._origin(x)}"
                x, at = spoiled[0], first_true(arrays[spoiled[0]])
        return self._of_data(x, at, self._origin(user))

    def _vanished_exponentials(self, total: Variable) -> tuple[Variable, Index] | None:
        """For a sum of exponentials of -inf, as in a mixture: the exponents, and the first at fault."""
        node = _plain(total).owner
        if node is None or not isinstance(node.op, Sum) or not isinstance(_op(node.inputs[0]), scalars.Exp):
            return None
        exponents = node.inputs[0].owner.inputs[0]
        is_bad = np.isneginf(np.asarray(self.value(exponents)))
        is_bad &= is_bad.all(node.op.axis, keepdims=True)
        return (exponents, first_true(is_bad)) if is_bad.any() else None

    def _of_data(self, x: Variable, at: Index, origin: Origin) -> str:
        array = np.asarray(self.value(x))
        name = "the observed data" if self._name(x) == "value" else x.name
        name = name or (f"an array of shape {array.shape}" if array.ndim else "a constant")
        more = np.count_nonzero(~np.isfinite(array)) - 1
        others = f", and {more:,} more that are not finite" if more else ""
        held = f"{element(array, at)}{at_index(_within(array.shape, at))}"
        return f"It comes from {name}, which holds {held}{others}. That is used at\n{origin}"


def _before(x: Variable, at: Index) -> Index:
    """An index, before any change in the order of the axes."""
    if not isinstance(op := x.owner.op, DimShuffle):
        return at
    moved = dict(zip(reversed(op.new_order), reversed(at)))
    return tuple(moved.get(axis, 0) for axis in range(x.owner.inputs[0].ndim))


def _is_literal(x: Variable) -> bool:
    x = _plain(x)
    return isinstance(x, Constant) and np.size(x.data) == 1


def _is_choice_of_literals(x: Variable) -> bool:
    x = _plain(x)
    return isinstance(_op(x), scalars.Switch) and all(map(_is_literal, x.owner.inputs[1:]))
