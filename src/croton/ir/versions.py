"""When a call gets a version of its function that is compiled for the lengths of its short axes.

Note [Versions]
Arguments have no static sizes, so the *general* version of a function must run a loop over three coordinates as it
would one over a million. Its program therefore lists *openings*: work that would be much quicker if some axes were
known to be short. A call meets an opening if those axes are short and the work is large. Its *key* then holds their
lengths, and it runs the version for that key, which is compiled when it is first needed. The key depends on nothing
but the call's own sizes, so equal calls give equal results.

Axes that the function checks against each other form one *class*. A version takes them to be equal, which spares it
those checks. A call in which they differ stays with the general version, which words the error.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias


class Axis(NamedTuple):
    """Of an input. With no axis it is the value of an integer scalar, such as a number of steps."""

    input: int
    axis: int | None


Length: TypeAlias = Axis | int
Key: TypeAlias = tuple[int, ...]  # for each class, its length, or 0 if that stays open
Assumptions: TypeAlias = Mapping[Axis, Length]
MOST_CLASSES, MOST_FACTORS = 62, 4


class Opening(NamedTuple):
    short: tuple[int, ...]  # the classes that must have a length from 1 to `longest`
    longest: int
    factors: tuple[Axis, ...]  # their product must be at least `least`
    least: int


class Versions(NamedTuple):
    classes: Sequence[Sequence[Length]] = ()  # each starts with its constant, if it has one
    openings: Sequence[Opening] = ()

    def key(self, measure: Callable[[Axis], int]) -> Key | None:
        """For a call with these sizes. None is the general version. The CPU's entry point does the same, natively."""
        lengths = [{x if isinstance(x, int) else measure(x) for x in members} for members in self.classes]
        if any(len(found) > 1 for found in lengths):
            return None
        first = [min(found) for found in lengths]
        met = [
            opening.short
            for opening in self.openings
            if math.prod(map(measure, opening.factors)) >= opening.least
            and all(1 <= first[k] <= opening.longest for k in opening.short)
        ]
        return tuple(n * any(k in short for short in met) for k, n in enumerate(first)) if met else None

    def assumptions(self, key: Key) -> Assumptions:
        """What a version takes each axis to equal: a number, or an axis of an earlier input."""
        assumed: dict[Axis, Length] = {}
        for members, length in zip(self.classes, key, strict=True):
            leader = length or members[0]
            for member in members:
                if isinstance(member, Axis) and (isinstance(leader, int) or leader.input < member.input):
                    assumed[member] = leader
        return assumed
