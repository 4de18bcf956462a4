"""The conditions under which an adjoint exists.

Note [Guards]
The work behind a side of an `ifelse` must not run unless that side is taken, backwards as well as forwards. An adjoint
from such a side carries a guard, and the backward work is built on it as if it always ran. An `ifelse` is put around
the result only where it meets an adjoint with another guard, or is handed to the user, so all that work is behind a
side again.
"""

from __future__ import annotations

import functools
import heapq
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TypeAlias, TypeVar

from croton.graph.leaves import constant_variable
from croton.graph.variables import Variable, next_serial
from croton.ops import scalar
from croton.ops.branch import ifelse
from croton.ops.elementwise import CAST, function_of

T = TypeVar("T")
_Holds: TypeAlias = Variable | bool  # whether some guard holds


class Guard:
    """A node in a tree of conditions. It holds where its parent does and its side of `condition` is taken."""

    def __init__(self, parent: Guard | None = None, condition: Variable | None = None) -> None:
        self.parent, self.condition = parent, condition
        self.depth: int = 0 if parent is None else parent.depth + 1
        self.serial = next_serial()
        self._sides: dict[Variable, tuple[Guard, Guard]] = {}
        self._unions: dict[frozenset[Guard], Guard] = {}

    def sides(self, condition: Variable) -> tuple[Guard, Guard]:
        """The guards for where a bool scalar is true, and false."""
        key = condition.inputs[0] if function_of(condition) is CAST else condition
        if key not in self._sides:
            self._sides[key] = Guard(self, condition), Guard(self, condition)
        return self._sides[key]

    def union(self, guards: Collection[Guard]) -> Guard:
        """The guard that holds where any of these does. They all lie under this one."""
        if self in guards or len(guards) == 1:
            return self if self in guards else next(iter(guards))
        key = frozenset(guards)
        if key not in self._unions:
            flags: dict[Guard, list[_Holds]] = {guard: [True] for guard in guards}
            _, holds = climb(flags, _any_holds, _holds_by_side, self)
            self._unions[key] = self.sides(holds)[0] if isinstance(holds, Variable) else self
        return self._unions[key]


def climb(
    items: Mapping[Guard, Sequence[T]],
    combine: Callable[[Sequence[T]], T],
    choose: Callable[[Variable, T | None, T | None], T],
    top: Guard | None = None,
) -> tuple[Guard, T]:
    """Bring items up to `top`, or to the nearest guard that they all lie under.

    Items under one guard are combined, and the two sides of a condition become one item of their parent.
    """
    left = {guard: list(found) for guard, found in items.items()}
    deepest = sorted((-guard.depth, guard.serial, guard) for guard in left)
    while True:
        guard = heapq.heappop(deepest)[2]
        if guard not in left:
            continue
        if guard.parent is None or guard.condition is None or guard is top or (top is None and len(left) == 1):
            return guard, combine(left[guard])
        parent = guard.parent
        if_true, if_false = (
            combine(left.pop(side)) if side in left else None for side in parent.sides(guard.condition)
        )
        if parent not in left:
            heapq.heappush(deepest, (-parent.depth, parent.serial, parent))
        left.setdefault(parent, []).append(choose(guard.condition, if_true, if_false))


def common_ancestor(guards: Collection[Guard]) -> Guard:
    return climb({guard: [None] for guard in guards}, lambda _: None, lambda *_: None)[0]


def _any_holds(flags: Sequence[_Holds]) -> _Holds:
    conditions = [flag for flag in flags if isinstance(flag, Variable)]
    return len(conditions) < len(flags) or functools.reduce(scalar.or_, conditions)


def _holds_by_side(condition: Variable, if_true: _Holds | None, if_false: _Holds | None) -> _Holds:
    flags = (if_true, if_false)
    if any(isinstance(flag, Variable) for flag in flags):
        return ifelse(
            condition, *[flag if isinstance(flag, Variable) else constant_variable(bool(flag)) for flag in flags]
        )
    return True if all(flags) else condition if if_true else scalar.not_(condition)
