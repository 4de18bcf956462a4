"""The arguments of a call that a back end could not take as they were."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Generic, TypeVar

import numpy as np

from croton.compile.signature import AnyIn, In
from croton.graph.bundles import label_of
from croton.graph.origins import current_origin
from croton.graph.storage import DeviceCopy, native_layout
from croton.graph.types import Array

_Value = TypeVar("_Value")


class Matcher(ABC, Generic[_Value]):
    """Matches values to inputs, by position or by name, and keeps their defaults."""

    def __init__(self, inputs: Sequence[AnyIn], function_name: str) -> None:
        self.inputs, self._function_name = inputs, function_name
        names = [x.name for x in inputs]
        self._by_name = {name: position for position, name in enumerate(names) if names.count(name) == 1}
        self._defaults = {k: self._converted(k, x.value) for k, x in enumerate(inputs) if x.value is not None}

    @abstractmethod
    def _converted(self, position: int, value: object) -> _Value: ...

    def _name(self, position: int) -> str:
        x = self.inputs[position]
        return f"'{x.name}'" if x.name else label_of(x.variable)

    def _refuse(self, problem: str) -> TypeError:
        return TypeError(f"{self._function_name} {problem}. It was called at\n{current_origin()}")

    def _usage(self) -> str:
        return f"call it as f({', '.join(x.name or f'<{x.variable.type}>' for x in self.inputs)})"

    def _matched(self, given: Sequence[object], named: Mapping[str, object]) -> dict[int, object]:
        count = len(self.inputs)
        if len(given) > count:
            raise self._refuse(f"takes {count} argument(s), but was given {len(given)}; {self._usage()}")
        values = dict(enumerate(given))
        for name, value in named.items():
            if name not in self._by_name:
                raise self._refuse(f"has no single input named {name!r}; {self._usage()}")
            if self._by_name[name] in values:
                raise self._refuse(f"was given two values for {name!r}")
            values[self._by_name[name]] = value
        if missing := [k for k in range(count) if k not in values and k not in self._defaults]:
            raise self._refuse(f"was given no value for {', '.join(map(self._name, missing))}; {self._usage()}")
        return values

    def _unfit(self, position: int, error: TypeError) -> TypeError:
        type_ = self.inputs[position].variable.type
        return self._refuse(f"cannot take argument {position} for {self._name(position)}, a {type_}: {error}")

    def _position(self, key: object) -> int:
        for position, x in enumerate(self.inputs):
            if key is x.variable or (isinstance(key, int | str) and position in (key, self._by_name.get(str(key)))):
                return position
        raise self._refuse(f"has no single input {key!r}; {self._usage()}")

    def default(self, key: object) -> _Value | None:
        return self._defaults.get(self._position(key))

    def set_default(self, key: object, value: object) -> None:
        position = self._position(key)
        self._defaults[position] = self._converted(position, value)
        self.inputs[position].value = value

    def inputs_today(self) -> list[AnyIn]:
        """Copies, with the values that updates have left."""
        return [replace(x, value=self._defaults.get(k)) for k, x in enumerate(self.inputs)]


class Arguments(Matcher[Array]):
    """Converts values to arrays too. `conversions` has a count and seconds for each (name, reason)."""

    def __init__(self, inputs: Sequence[In], function_name: str) -> None:
        self._inputs = inputs
        super().__init__(inputs, function_name)
        self._names = [x.name if x.name in self._by_name and x.name else "" for x in inputs]
        self.conversions: dict[tuple[str, str], tuple[int, float]] = {}

    def in_order(self, given: Sequence[object], named: Mapping[str, object]) -> list[object] | None:
        """The values by position, unconverted, if there is exactly one for each input."""
        names = self._names[len(given) :]
        if len(given) + len(named) != len(self._names) or not all(name in named for name in names):
            return None
        return [*given, *[named[name] for name in names]]

    def bind(self, given: Sequence[object], named: Mapping[str, object]) -> list[Array]:
        values = self._matched(given, named)
        return [self._counted(k, values[k]) if k in values else self._defaults[k] for k in range(len(self._inputs))]

    def bind_or_adopt(
        self, given: Sequence[object], named: Mapping[str, object], adopt: Callable[[object], DeviceCopy | None]
    ) -> list[Array | DeviceCopy]:
        """An array that lies on the function's device stays there."""
        values = self._matched(given, named)
        return [
            self._adopted(k, values[k], adopt) or self._counted(k, values[k]) if k in values else self._defaults[k]
            for k in range(len(self._inputs))
        ]

    def _adopted(self, position: int, value: object, adopt: Callable[[object], DeviceCopy | None]) -> DeviceCopy | None:
        try:
            if isinstance(value, np.ndarray | np.generic) or (array := adopt(value)) is None:
                return None
            stand_in = np.broadcast_to(np.zeros((), array.dtype), array.shape)
            self._inputs[position].variable.type.filter(stand_in, strict=True)
        except TypeError as error:
            raise self._unfit(position, error) from None
        return array

    def _converted(self, position: int, value: object) -> Array:
        x = self._inputs[position]
        try:
            array = native_layout(x.variable.type.filter(value, x.strict, x.allow_downcast))
        except TypeError as error:
            raise self._unfit(position, error) from None
        # C's long and long long are one dtype with two type numbers, and the entry point compares those.
        return array if array.dtype.num == np.dtype(x.variable.dtype).num else array.view(x.variable.dtype)

    def _counted(self, position: int, value: object) -> Array:
        start = time.perf_counter()
        array = self._converted(position, value)
        if array is not value and array.ndim:
            if not isinstance(value, np.ndarray):
                reason = f"it is a {type(value).__name__}, not an array"
            elif value.dtype != array.dtype:
                reason = f"it is {value.dtype}, not {array.dtype}"
            else:
                reason = "it is not a plain array that is contiguous in C order"
            key = (self._inputs[position].name or f"argument {position}", reason)
            count, seconds = self.conversions.get(key, (0, 0.0))
            self.conversions[key] = count + 1, seconds + time.perf_counter() - start
        return array
