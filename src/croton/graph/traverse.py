"""Walking and rebuilding graphs of either kind, without recursion."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from operator import attrgetter
from typing import Any, TypeVar

from croton.graph.nodes import Node, keeping_origins
from croton.graph.op import building
from croton.graph.origins import attributed_to
from croton.graph.value import V, Value
from croton.graph.variables import Variable

_Vertex = TypeVar("_Vertex", bound=Hashable)
_inputs = attrgetter("inputs")


def toposort(roots: Iterable[_Vertex], children: Callable[[_Vertex], Iterable[_Vertex]] = _inputs) -> list[_Vertex]:
    """Every value that the roots reach, each after its children."""
    order: list[_Vertex] = []
    seen: set[_Vertex] = set()
    stack: list[tuple[_Vertex, Iterator[_Vertex]]] = []
    pending = iter(roots)
    while True:
        for child in pending:
            if child not in seen:
                seen.add(child)
                stack.append((child, pending))
                pending = iter(children(child))
                break
        else:
            if not stack:
                return order
            value, pending = stack.pop()
            order.append(value)


@contextmanager
def attributed_like(value: Value) -> Iterator[None]:
    """Give a node's or a variable's origins to what is made inside the block."""
    if isinstance(value, Node):
        with keeping_origins() as interner:
            interner.origins = value.origins
            yield
    else:
        assert isinstance(value, Variable)
        with attributed_to(value.origin):
            yield


def rebuild(value: Any, inputs: Sequence[V]) -> Sequence[V]:
    """The results of `value`'s Op on other inputs, with the same origins and names."""
    if (interner := building.interner) is not None:
        # `keeping_origins` would cost more than all the rest of this.
        before, interner.origins = interner.origins, value.origins
        results: Sequence[V] = value.op.apply(inputs)
        interner.origins = before
        return results
    with attributed_to(value.origin):
        variables = value.op.apply(inputs)
    for old, new in zip(value.outputs, variables):
        new.name = old.name
        if old.mentions:
            new.mentions = old.mentions
    return list(variables)


def substitute(roots: Sequence[V], replacements: Mapping[V, V], scope: int | None = None) -> list[V]:
    """The roots with some values replaced, all at once. What does not depend on those is reused.

    With `scope`, only values that change with that loop's step are looked into.
    """
    new = dict(replacements)

    def children(value: V) -> Sequence[V]:
        return () if value in replacements or (scope is not None and scope not in value.free) else value.inputs

    for value in toposort(roots, children):
        if value not in new and any(child in new for child in children(value)):
            for old, result in zip(value.outputs, rebuild(value, [new.get(x, x) for x in value.inputs])):
                new.setdefault(old, result)
    return [new.get(root, root) for root in roots]
