"""Where each node is computed: in the innermost region that runs whenever the node is needed.

Note [Placement]
The sides of branches form a tree, in which a region *dominates* those inside it. Nodes are visited from the results
back, so each finds all the regions that demand it. Of those, one that another dominates is dropped, and the two sides
of a branch count as the region around them. If one is left, it is the node's home. If several are, the node goes to a
*thunk*: a region under their common dominator, which runs when the first of them asks.

    a, b, c = exp(x), log(x), sin(x)
    y = ifelse(p, a + c, a + b)
    z = ifelse(q, c, x)

`a` is demanded by both sides of `p`, so its home is the whole function. `b` lives in the false side of `p`. `c` is
demanded by the true sides of `p` and of `q`, neither of which is sure to run, so it gets a thunk.

Views, and bookkeeping that unrelated regions demand, have no home: each region works them out for itself.
"""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from operator import attrgetter

from croton.graph.limits import MOST_NESTED_BRANCHES, NestedBranchesError
from croton.graph.nodes import Node
from croton.graph.traverse import toposort
from croton.ops.branch import IfElse
from croton.schedule.kinds import is_bookkeeping, is_view, producer, strict_needs


@dataclass(eq=False)
class Home:
    """A vertex of the dominator tree. `path` has the numbers of its dominators, from the root down to itself."""

    path: tuple[int, ...]
    opposite: int = -1  # of a false side: the number of the true one
    callers: int = 0  # of a thunk: a bit for each region that is sure to run it
    nodes: list[Node] = field(default_factory=list)
    thunks: list[Home] = field(default_factory=list)  # those that it dominates immediately

    @property
    def number(self) -> int:
        return self.path[-1]

    def dominates(self, other: Home) -> bool:
        return len(self.path) <= len(other.path) and other.path[len(self.path) - 1] == self.path[-1]


@dataclass(eq=False)
class Fork:
    """IfElse nodes on one condition that do not depend on each other: one branch yields them all."""

    sides: tuple[Home, Home]
    nodes: list[Node] = field(default_factory=list)


class DominatorTree:
    """Of a function, or of a loop's step. `rank` counts the branches on the longest path that leads to a node."""

    def __init__(self, roots: Sequence[Node], is_known: Callable[[Node], bool]) -> None:
        self.whole = Home((0,))
        self.homes: dict[Node, Home] = {}
        self.forks: dict[Node, Fork] = {}
        self.rank: dict[Node, int] = {}
        self._vertices, self._thunks = [self.whole], dict[int, Home]()

        def unknown(nodes: Iterable[Node]) -> list[Node]:
            return [x for x in map(producer, nodes) if not is_known(x)]

        needs: dict[Node, list[Node]] = {}

        def all_needs(node: Node) -> list[Node]:
            return needs.setdefault(node, unknown(node.deps if type(node.op) is IfElse else strict_needs(node)))

        self.order = toposort(unknown(roots), all_needs)
        if any(type(node.op) is IfElse for node in self.order):
            for node in self.order:
                self.rank[node] = max([self.rank[x] for x in needs[node]], default=0) + (type(node.op) is IfElse)
            self._place(unknown(roots), needs)

    def _place(self, roots: Sequence[Node], needs: dict[Node, list[Node]]) -> None:
        demands: dict[Node, set[Home]] = defaultdict(set, {root: {self.whole} for root in roots})
        by_condition: dict[tuple[Node, Home, int], Fork] = {}
        for node in reversed(self.order):
            demanding = demands.pop(node)
            outermost = [] if is_view(node) else self._outermost(demanding)
            if len(outermost) == 1 or (outermost and not is_bookkeeping(node)):
                home = self.homes[node] = outermost[0] if len(outermost) == 1 else self._thunk(outermost)
                home.nodes.append(node)
                demanding = {home}
            if type(node.op) is not IfElse:
                for need in needs[node]:
                    demands[need] |= demanding
                continue
            key = (node.inputs[0], home, self.rank[node])  # two of one rank cannot depend on each other
            fork = self.forks[node] = by_condition[key] = by_condition.get(key) or self._fork(home, node)
            fork.nodes.append(node)
            for region, wanted in zip((home, *fork.sides), (strict_needs(node), node.inputs[1:2], node.inputs[2:])):
                for need in map(producer, wanted):
                    demands[need].add(region)

    def _vertex(self, parent: Home, opposite: int = -1, callers: int = 0) -> Home:
        self._vertices.append(Home((*parent.path, len(self._vertices)), opposite, callers))
        return self._vertices[-1]

    def _fork(self, parent: Home, node: Node) -> Fork:
        if len(parent.path) > MOST_NESTED_BRANCHES:
            raise NestedBranchesError(node.origins)
        if_true = self._vertex(parent)
        return Fork((if_true, self._vertex(parent, opposite=if_true.number)))

    def _thunk(self, callers: Sequence[Home]) -> Home:
        """`callers` are in the order of their paths, so the first and the last have the common dominator of all."""
        key = sum(1 << home.number for home in callers)
        if key not in self._thunks:
            first, last = callers[0].path, callers[-1].path
            shared = bisect.bisect(range(min(len(first), len(last))), False, key=lambda k: first[k] != last[k])
            parent = self._vertices[first[shared - 1]]
            self._thunks[key] = self._vertex(parent, callers=key | _sure_callers(callers))
            parent.thunks.append(self._thunks[key])
        return self._thunks[key]

    def _outermost(self, homes: Collection[Home]) -> list[Home]:
        """The fewest regions of which one runs exactly when one of these does."""
        if len(homes) == 1:
            return list(homes)
        kept: list[Home] = []
        for home in sorted(homes, key=attrgetter("path")):  # each comes just before those that it dominates
            if kept and kept[-1].dominates(home):
                continue
            while kept and kept[-1].number == home.opposite:
                home = self._vertices[home.path[-2]]
                while kept and home.dominates(kept[-1]):
                    kept.pop()
            kept.append(home)
        sure = _sure_callers(kept)
        return [home for home in kept if not sure >> home.number & 1] if sure else kept


def _sure_callers(homes: Iterable[Home]) -> int:
    callers = 0
    for home in homes:
        callers |= home.callers
    return callers
