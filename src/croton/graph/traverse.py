"""Walking and rebuilding graphs of either kind, without recursion."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Any

from croton.graph.op import building
from croton.graph.origins import attributed_to
from croton.graph.value import V

_inputs = attrgetter("inputs")


def toposort(roots: Iterable[V], children: Callable[[V], Iterable[V]] = _inputs) -> list[V]:
    """Every value that the roots reach, each after its children."""
    order: list[V] = []
    seen: set[V] = set()
    stack: list[tuple[Any, Any]] = [(None, iter(roots))]
    while stack:
        value, pending = stack[-1]
        for child in pending:
            if child not in seen:
                seen.add(child)
                stack.append((child, iter(children(child))))
                break
        else:
            stack.pop()
            order.append(value)
    return order[:-1]


def rebuild(value: Any, inputs: Sequence[V]) -> Sequence[V]:
    """The results of `value`'s Op on other inputs, with the same origins and names."""
    if (interner := building.interner) is not None:
        before, interner.origins = interner.origins, value.origins
        results: Sequence[V] = value.op.apply(inputs)
        interner.origins = before
        return results
    with attributed_to(value.origin):
        variables: Sequence[Any] = value.op.apply(inputs)
    for old, new in zip(value.outputs, variables):
        new.name = old.name
        if old.mentions:
            new.mentions = old.mentions
    return variables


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
