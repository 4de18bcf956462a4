"""Functions of each element, which in Theano were objects."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from croton.ops.elementwise import TABLE, Map
from croton.tensor import elementwise, special

_NAMES = {
    function: name
    for module in (elementwise, special)
    for name, function in vars(module).items()
    if getattr(function, "__module__", None) == elementwise.__name__
    if getattr(function, "__name__", None) in (*TABLE, "clip", "inv")
}


class ElementwiseFunction:
    """It stays unbound as a class's attribute (`activation = T.tanh`), and equals the Op that it makes."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        functools.update_wrapper(self, function)

    def __call__(self, *operands: Any, **named: Any) -> Any:
        return self._function(*operands, **named)

    def __eq__(self, other: object) -> bool:
        return other is self or (type(other) is Map and other.function.name == self._function.__name__)

    __hash__ = object.__hash__

    def __reduce__(self) -> tuple[Any, ...]:
        return _by_name, (_NAMES[self._function],)

    def __repr__(self) -> str:
        return self._function.__name__


_OBJECTS = {function: ElementwiseFunction(function) for function in _NAMES}


def _by_name(name: str) -> ElementwiseFunction:
    return _OBJECTS[getattr(elementwise, name, None) or getattr(special, name)]


def as_theano_had_it(value: Any) -> Any:
    return _OBJECTS.get(value, value) if callable(value) else value
