"""Functions that in Theano were objects: those of each element, and the other instances of Ops."""

from __future__ import annotations

import functools
from collections.abc import Callable
from importlib import import_module
from types import FunctionType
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


# By Theano's name. The makers of several inputs, such as `dscalars`, were objects too.
_OTHER_OBJECTS = frozenset(
    "advanced_inc_subtensor1 advanced_set_subtensor1 advanced_subtensor1 alloc alloc_diag chi2sf cholesky conj "  # noqa: SIM905
    "cpu_contiguous crossentropy_categorical_1hot deep_copy_op deg2rad det eig expm extract_diag fill gammal gammau "
    "identity imag logsoftmax_op matrix_inverse pinv pp pprint rad2deg real scalar_from_tensor second shape "
    "softmax_op softmax_with_bias softsign solve solve_lower_triangular solve_symmetric solve_upper_triangular "
    "specify_shape tensor_copy tensor_from_scalar tri_gamma xlogx xlogy0 Erf Erfc Erfcx Erfinv Gamma GammaLn Param "
    "Psi Scalar TriGamma".split()
)


class Unbound:
    """A function that stays unbound as a class's attribute (`activation = T.tanh`)."""

    def __init__(self, function: Callable[..., Any], place: tuple[str, ...] = ()) -> None:
        functools.update_wrapper(self, function)
        self._function, self._place = function, place

    def __call__(self, *operands: Any, **named: Any) -> Any:
        return self._function(*operands, **named)

    def __reduce__(self) -> tuple[Any, ...]:
        return as_theano_had_it, self._place

    def __repr__(self) -> str:
        return self._function.__name__


class ElementwiseFunction(Unbound):
    """It equals the Op that it makes."""

    def __eq__(self, other: object) -> bool:
        return other is self or (type(other) is Map and other.function.name == self._function.__name__)

    __hash__ = object.__hash__

    def __reduce__(self) -> tuple[Any, ...]:
        return _by_name, (_NAMES[self._function],)


_OBJECTS: dict[Callable[..., Any], Unbound] = {function: ElementwiseFunction(function) for function in _NAMES}


def _by_name(name: str) -> Unbound:
    return _OBJECTS[getattr(elementwise, name, None) or getattr(special, name)]


_unbound: dict[Callable[..., Any], Unbound] = {}


def as_theano_had_it(module: str, name: str, legacy: str) -> Any:
    """What one of our modules holds under a name, for Theano's name `legacy`."""
    value = getattr(import_module(module), name)
    if not isinstance(value, FunctionType) or value in _OBJECTS:
        return _OBJECTS[value] if isinstance(value, FunctionType) else value
    if legacy not in _OTHER_OBJECTS and value.__name__ != "make_several":
        return value
    return _unbound.setdefault(value, Unbound(value, (module, name, legacy)))
