"""The columns in which all the totals of some row work are polynomials, of at most the second degree."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from croton.graph.nodes import Node
from croton.graph.value import is_float
from croton.ops import scalar
from croton.ops.elementwise import function_of
from croton.ops.summaries import Role
from croton.passes.data.row_work import Column, RowWork, is_weighted
from croton.passes.matching import number_of

_MOST_ROUNDS = 8  # after which all the columns of a term of too high a degree become keys


class _Term(NamedTuple):
    degree: int = 0
    columns: frozenset[Column] = frozenset()


def choose_roles(work: RowWork, keys: Collection[Column], variety: Callable[[Column], int]) -> dict[Column, Role]:
    """With as few keys as it can find. Where it has a choice, the column of least variety becomes one."""
    values, rounds = {x for x in work.columns if is_float(x[0]) and x not in keys}, 0
    while True:
        multiplied, must_go, too_high = _survey(work, values)
        if not must_go and not too_high:
            break
        rounds += 1
        in_order = [x for x in work.columns if x in too_high]
        values -= must_go or (too_high if rounds > _MOST_ROUNDS else {min(in_order, key=variety)})
    return {x: Role.QUADRATIC if x in multiplied else Role.LINEAR if x in values else Role.KEY for x in work.columns}


def _survey(work: RowWork, values: set[Column]) -> tuple[set[Column], set[Column], set[Column]]:
    """The values that multiply each other, those that must be keys, and those of a term above the second degree."""
    multiplied, must_go, too_high = set[Column](), set[Column](), set[Column]()
    terms: dict[Node | Column, _Term] = {x: _Term(1, frozenset([x])) for x in values}
    magnitudes: dict[Node | Column, frozenset[Column]] = {}
    for node, own in work.members.items():
        given = {k: terms[x] for k, x in work.operands(node) if x in terms}
        # Whether a polynomial is finite depends on its coefficients, since a row of other values is alone in its group.
        sizes = [magnitudes[x] for _, x in work.operands(node) if x in magnitudes]
        if function_of(node) is not scalar.lt or number_of(node.inputs[1]) != math.inf:
            must_go = must_go.union(*sizes)
        if function_of(node) is scalar.absolute and given and node not in work.wanted:
            magnitudes[node] = given.pop(0).columns
        groups: Sequence[Sequence[int]] = node.op.linear_inputs(node.inputs)
        groups = [[0], [0]] if function_of(node) is scalar.square else groups
        for k in [k for k in given if not any(k in group for group in groups)]:
            must_go |= given.pop(k).columns
        if not given:
            continue
        degrees = [max(given[k].degree if k in given else 0 for k in group) for group in groups]
        term = _Term(sum(degrees), frozenset().union(*(x.columns for x in given.values())))
        if node in work.wanted or (own.result is None and not is_weighted(node)):
            must_go |= term.columns
        elif term.degree > 2:
            too_high = too_high or set(term.columns)
        elif own.result is not None:
            terms[node] = term
        if term.degree > max(degrees):
            multiplied |= term.columns
    return multiplied, must_go, too_high
