"""Symbolic values that are made of several tensors, such as sparse matrices.

Note [Bundles]
No Op, pass or back end knows a bundle. Operations on one are written on its `parts`, and each *edge* (`function`,
`shared`, `clone`, `ifelse`, `scan` and the derivatives) takes it apart on the way in and puts it together on the way
out. A bundle may also have `shadows`: tensors that are always zero and never computed, which give a derivative a path
to elements that no part stores. They are replaced and chosen along with the parts, but never passed or carried.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import ClassVar, Protocol, Self, TypeVar

from croton.graph.errors import label
from croton.graph.origins import Origin
from croton.graph.types import Array
from croton.graph.variables import Variable

Key = TypeVar("Key", bound="Variable | Bundle")  # of a dict: see `AVariable`
_Other = TypeVar("_Other")


class Wide(tuple[object, ...]):
    """The values of a bundle's `wide_form`. Converting them at each call would cost as much as using them."""


class Layout(Protocol):
    """Between the values of one kind of bundle and those of its parts."""

    def take_apart(self, value: object, strict: bool, may_be_wide: bool = False) -> Sequence[object]:
        """A TypeError says why a value will not do. The parts' own types have yet to see what this gives."""

    def put_together(self, arrays: Sequence[Array]) -> object: ...


class Bundle(ABC):
    """See Note [Bundles]. Its tensors belong to it alone, so replacing them replaces nothing else."""

    # Each takes a value, a name, `strict` and `allow_downcast`, and gives a shared bundle if the value is of its kind.
    sharers: ClassVar[list[Callable[[object, str | None, bool, bool | None], Bundle | None]]] = []

    origin: Origin

    @property
    @abstractmethod
    def name(self) -> str | None: ...

    @name.setter
    @abstractmethod
    def name(self, name: str | None) -> None: ...

    @property
    @abstractmethod
    def type(self) -> object: ...

    @property
    @abstractmethod
    def parts(self) -> Sequence[Variable]: ...

    @property
    @abstractmethod
    def shadows(self) -> Sequence[Variable]: ...

    @property
    def tensors(self) -> list[Variable]:
        return [*self.parts, *self.shadows]

    @property
    @abstractmethod
    def layout(self) -> Layout: ...

    @abstractmethod
    def like(self, tensors: Sequence[Variable]) -> Self:
        """A result of the same kind, from other parts and perhaps other shadows."""

    @abstractmethod
    def fitted(self, value: object) -> Self:
        """A bundle or a plain value in a form that can take this one's place, or else a TypeError."""

    @abstractmethod
    def wide_form(self) -> tuple[Sequence[Variable], Self]:
        """New inputs, one for each part but with wider dtypes, and the bundle that they make."""

    @abstractmethod
    def checked(self) -> Self:
        """This bundle in a form that is safe to hand to other libraries."""

    @abstractmethod
    def product(self, other: object, on_left: bool) -> Variable | Bundle:
        """What `dot` gives."""

    # Derivatives. Adjoints and tangents come one for each of `moving`, and None is zero.

    @property
    @abstractmethod
    def moving(self) -> Sequence[Variable]:
        """The tensors that a derivative passes through."""

    @abstractmethod
    def seeds(self, value: object, is_tangent: bool) -> Sequence[Variable]:
        """What a user gave as this bundle's tangent, or else as its adjoint."""

    @abstractmethod
    def derivative(self, found: Sequence[Variable | None], is_tangent: bool) -> Self:
        """What the user gets for these tangents, or else adjoints."""


def label_of(x: Variable | Bundle) -> str:
    return label(x) if isinstance(x, Variable) else f"'{x.name}'" if x.name else f"an unnamed {x.type}"


def parts_of(items: Iterable[Bundle | _Other]) -> list[Variable | _Other]:
    """The items, with each bundle's parts in its place."""
    return [part for x in items for part in (x.parts if isinstance(x, Bundle) else [x])]


def tensors_of(items: Iterable[Bundle | _Other]) -> list[Variable | _Other]:
    return [part for x in items for part in (x.tensors if isinstance(x, Bundle) else [x])]


def regrouped(models: Iterable[object], tensors: Iterable[Variable]) -> list[Variable | Bundle]:
    """Undo `tensors_of`, with other tensors."""
    rest: Iterator[Variable] = iter(tensors)
    return [x.like(list(islice(rest, len(x.tensors)))) if isinstance(x, Bundle) else next(rest) for x in models]


def rejoined(
    models: Iterable[object], parts: Iterable[Variable], join: Callable[[Bundle, list[Variable]], _Other]
) -> list[Variable | _Other]:
    """Undo `parts_of`, with other parts."""
    rest: Iterator[Variable] = iter(parts)
    return [join(x, list(islice(rest, len(x.parts)))) if isinstance(x, Bundle) else next(rest) for x in models]


def paired_parts(pairs: Iterable[tuple[Variable | Bundle, object]]) -> list[tuple[Variable, object]]:
    """Pairs of a variable and its new value, with a pair for each part of a bundle."""
    return [
        pair
        for x, new in pairs
        for pair in (zip(x.parts, x.fitted(new).parts) if isinstance(x, Bundle) else [(x, new)])
    ]


def paired_tensors(pairs: Iterable[tuple[Variable | Bundle, object]]) -> list[tuple[Variable, object]]:
    return [
        pair
        for x, new in pairs
        for pair in (zip(x.tensors, x.fitted(new).tensors) if isinstance(x, Bundle) else [(x, new)])
    ]


class Steps:
    """A bundle at each step of a scan. `steps[k]` is one of them."""

    def __init__(self, model: Bundle, histories: Sequence[Variable]) -> None:
        self._model, self._histories = model, histories

    def __getitem__(self, step: int | Variable) -> Bundle:
        parts = [history[step] for history in self._histories]
        if parts[0].ndim != self._model.parts[0].ndim:
            raise TypeError(f"Only one step of {self._model!r} can be taken at a time, by an integer, not by {step!r}.")
        return self._model.like(parts)

    __iter__ = None  # Python would index it without end

    def __repr__(self) -> str:
        return f"<the steps of {self._model!r}: take one, as in steps[-1]>"
