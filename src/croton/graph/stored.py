"""Pickling and copying a graph of any depth, as a flat list of records.

Note [A graph in a pickle]
Identity is kept by the pickler's own memo, so every *part* (a variable or an Apply) must pass through the pickler. A
part that it meets anywhere but in stage 2 is a *root*, and brings all the parts in its reach that are not yet written:

    1. users' classes and Ops, which may hold graphs and functions of their own, and so must meet no empty part
    2. each part, empty
    3. a record for each: its stable name, the part, and its fields, which refer to other parts through the memo
    4. each part's free attributes, by which time a function among them can be compiled

A part is not told which pickler is asking. So it first hands over the thread's `_Writer`, which the pickler that it
belongs to finds in its memo. Any other pickler calls the writer's `__reduce__`, and starts again with a new one.
"""

from __future__ import annotations

import dataclasses
import threading
import weakref
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from operator import methodcaller
from types import NoneType, SimpleNamespace
from typing import ClassVar, Self, TypeAlias

from croton.graph.origins import Origin
from croton.graph.types import TensorType
from croton.stored import KIND_OF_CLASS, Kind, Reduced, empty, kind_named, loader, record, reduces_itself

_Attributes: TypeAlias = dict[str, object]
_WITHOUT_PARTS = frozenset({NoneType, bool, int, float, str, TensorType, Origin})


class Part:
    """A variable or an Apply. A subclass may have its own `__getstate__` and `__setstate__` for its attributes."""

    _not_stored: ClassVar[frozenset[str]] = frozenset()

    def _stored_order(self) -> int:
        raise NotImplementedError

    def _stored_ops(self) -> Sequence[object]:
        return ()

    def _after_unpickling(self) -> None:
        """Make the attributes that are not stored."""

    def __reduce__(self) -> Reduced:
        known = _current.writer()
        writer = known or _Writer()
        writer.asking = self
        if (table := writer.expected.pop(id(self), None)) is not None:
            return table.empty(self)
        return record("graph", stages=(writer, *(_Table(writer, self).stages() if known else ()), self))

    def __getstate__(self) -> _Attributes:
        attributes = vars(self)
        free = attributes.keys() - _kind(type(self)).field_of.keys() - self._not_stored
        if type(tag := attributes.get("tag")) is SimpleNamespace and not vars(tag):
            free.remove("tag")
        return {name: value for name, value in attributes.items() if name in free} if free else {}

    def __setstate__(self, state: _Attributes | tuple[object, _Attributes]) -> None:
        if isinstance(state, tuple):  # format 1: a variable's ancestors, and all its attributes
            vars(self).update(state[1])
            self._after_unpickling()
        else:
            vars(self).update(state)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update({name: value for name, value in vars(self).items() if name not in self._not_stored})
        twin._after_unpickling()
        twin.__setstate__(self.__getstate__())
        return twin


def _kind(cls: type) -> Kind:
    return KIND_OF_CLASS.get(cls) or next(KIND_OF_CLASS[base] for base in cls.__mro__ if base in KIND_OF_CLASS)


class _Writer:
    """What one pickler, or one call of `deepcopy`, has been given. Only its memo keeps this alive."""

    def __init__(self) -> None:
        self.asking: Part | None = None
        self.expected: dict[int, _Table] = {}  # by id, the parts of stage 2
        self.written: dict[int, object] = {}  # by id: parts, and the objects that have been searched for them
        self.begun: set[int] = set()  # the ids of what stage 1 has listed
        self.equals: dict[Hashable, object] = {}
        # These refer to the writer, so it is the tables that hold them: a cycle would keep arrays alive.
        self.empties: Callable[[], _Empties | None] = NoneType

    def __reduce__(self) -> Reduced:
        if self.asking is None:
            return tuple, ()
        successor = _Writer()
        _current.writer = weakref.ref(successor)
        return tuple, ([successor, self.asking],)


class _Current(threading.local):
    def __init__(self) -> None:
        self.writer: Callable[[], _Writer | None] = NoneType


_current = _Current()


class _Empties(dict[type, Reduced]):
    """One record for all the empty parts of a class, so that its arguments are written once."""


class _Later:
    """Pickles as a record that is worked out only when the pickler gets to it."""

    __slots__ = ("reduce",)

    def __init__(self, reduce: Callable[[], Reduced]) -> None:
        self.reduce = reduce

    def __reduce__(self) -> Reduced:
        return self.reduce()


class _Table:
    """The parts that one root brings. See Note [A graph in a pickle]."""

    def __init__(self, writer: _Writer, root: Part) -> None:
        self.writer, self.root, self.empties = writer, root, writer.empties() or _Empties()
        writer.empties = weakref.ref(self.empties)
        self.parts: list[Part] = []
        self.asked: list[Part] = []  # the pickler had the others already
        self.fields: dict[int, _Attributes] = {}
        self.states: dict[int, object] = {}
        self._search()

    def _search(self) -> None:
        """Find the unwritten parts that the root reaches through fields, attributes and plain containers."""
        pending: list[object] = [self.root]
        written, found = self.writer.written, self.fields
        written.pop(id(self.root), None)
        while pending:
            item = pending.pop()
            if type(item) in _WITHOUT_PARTS or (key := id(item)) in found or key in written:
                continue
            if isinstance(item, Part):
                self.parts.append(item)
                found[key], state = self._fields_of(item), item.__getstate__()
                pending += found[key].values()
                if state is not None and (type(item).__setstate__ is not Part.__setstate__ or state):
                    self.states[key] = state
                    pending.append(state)
            else:
                written[key] = item
                pending += _contents(item)
        self.parts.sort(key=methodcaller("_stored_order"))

    def _fields_of(self, part: Part) -> _Attributes:
        """Equal types and origins are written once."""
        field_of, equals = _kind(type(part)).field_of, self.writer.equals
        fields = {field_of[name]: value for name, value in vars(part).items() if name in field_of}
        if type(type_ := fields.get("type")) is TensorType:
            fields["type"] = equals.setdefault((type_.dtype, type_.broadcastable, type_.name), type_)
            fields["origin"] = equals.setdefault(fields["origin"], fields["origin"])
        return fields

    def stages(self) -> list[object]:
        first = {id(x): x for part in self.parts for x in self._needed_first(part) if id(x) not in self.writer.begun}
        self.writer.begun.update(first)
        later = (self._parts, self._records, self._attributes) if self.states else (self._parts, self._records)
        return [*first.values(), *map(_Later, later)]

    def _needed_first(self, part: Part) -> list[object]:
        ops = [op for op in part._stored_ops() if not ((kind := KIND_OF_CLASS.get(type(op))) and kind.is_value)]
        if (cls := type(part)) in KIND_OF_CLASS:
            return ops
        return [cls, *ops, *([part] if part is not self.root and reduces_itself(cls, Part) else [])]

    def _parts(self) -> Reduced:
        for part in self.parts:
            self.writer.expected[id(part)], self.writer.written[id(part)] = self, part
        return tuple, (self.parts,)

    def empty(self, part: Part) -> Reduced:
        self.asked.append(part)
        if (cls := type(part)) not in self.empties:
            kind = KIND_OF_CLASS[cls].name if cls in KIND_OF_CLASS else cls
            self.empties[cls] = record("part", kind=kind, written=self.writer)
        return self.empties[cls]

    def _records(self) -> Reduced:
        for key in self.fields:
            self.writer.expected.pop(key, None)
        return record("records", records=[(_kind(type(part)).name, part, self.fields[id(part)]) for part in self.asked])

    def _attributes(self) -> Reduced:
        """A record each, so that an object among one part's attributes finds those of older parts in place."""

        def later(part: Part) -> _Later:
            return _Later(lambda: record("attributes", part=part, state=self.states[id(part)]))

        return tuple, ([later(part) for part in self.asked if id(part) in self.states],)


def _contents(item: object) -> Iterable[object]:
    """A part in any other object becomes a root of its own."""
    if type(item) in (list, tuple, set, frozenset, dict) and isinstance(item, Iterable):
        return [*item, *item.values()] if isinstance(item, Mapping) else item
    kind = KIND_OF_CLASS.get(type(item))
    is_plain = kind is not None and not kind.is_value and dataclasses.is_dataclass(item)
    return vars(item).values() if is_plain or type(item) is SimpleNamespace else ()


@loader("graph")
def _root(stages: Sequence[object]) -> object:
    return stages[-1]


@loader("part")
def _part(kind: str | type, written: Sequence[object]) -> object:
    """`written` is what the writer became: nothing, or its successor and this part in full."""
    return written[-1] if written else empty(kind)


@loader("records")
def _fill(records: Iterable[tuple[str, Part, _Attributes]]) -> None:
    for name, part, fields in records:
        vars(part).update(kind_named(name).attributes_from(fields))
        part._after_unpickling()


@loader("attributes")
def _set_attributes(part: Part, state: _Attributes) -> None:
    part.__setstate__(state)
