"""Placing work by demand: each node goes to the innermost region that runs whenever the node is needed.

A region is the whole (a function, or a loop's step), one side of a branch, or a routine: work that is needed in several
unrelated regions, and runs when the first of them asks. Views, and bookkeeping that unrelated regions need, have no
home; each region that reads them works them out for itself.
"""

from __future__ import annotations

import sys
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from croton.graph.limits import MOST_NESTED_BRANCHES, NestedBranchesError
from croton.graph.nodes import Node
from croton.graph.traverse import toposort
from croton.ops.branch import IfElse
from croton.schedule.kinds import is_bookkeeping, is_view, producer, strict_needs

_FRAMES_PER_REGION, _SPARE_FRAMES = 8, 200


@dataclass(eq=False)
class Region:
    parent: Region | None  # the innermost region that has always begun when this one runs
    opposite: Region | None = None  # the other side of the same branch
    callers: frozenset[Region] = frozenset()  # for a routine: every region that is sure to run it
    nodes: list[Node] = field(default_factory=list)  # for a routine: its work

    def __post_init__(self) -> None:
        self.depth: int = 0 if self.parent is None else self.parent.depth + 1


@dataclass(eq=False)
class Choice:
    """IfElse nodes on one condition that do not depend on each other: one branch yields them all."""

    sides: tuple[Region, Region]
    nodes: list[Node] = field(default_factory=list)


class Placement:
    def __init__(self, roots: Sequence[Node], is_known: Callable[[Node], bool]) -> None:
        """Place what the roots need, short of the nodes that are known already."""
        self.whole = Region(None)
        self.homes: dict[Node, Region] = {}
        self.choices: dict[Node, Choice] = {}
        self._routines: dict[frozenset[Region], Region] = {}
        self._needs: dict[Node, list[Node]] = {}
        self._is_known = is_known
        order = toposort(self._unknown(roots), self.all_needs)
        self.has_branches = any(type(node.op) is IfElse for node in order)
        if self.has_branches:
            self._place(order, self._unknown(roots))
            _allow_nesting(max(choice.sides[0].depth for choice in self.choices.values()) + len(self._routines))

    def _unknown(self, nodes: Iterable[Node]) -> list[Node]:
        return [x for node in nodes if not self._is_known(x := producer(node))]

    def all_needs(self, node: Node) -> list[Node]:
        """The nodes of this placement that a node may need, the sides of a branch included."""
        if node not in self._needs:
            self._needs[node] = self._unknown(node.deps if type(node.op) is IfElse else strict_needs(node))
        return self._needs[node]

    def _place(self, order: list[Node], roots: list[Node]) -> None:
        # Two IfElse nodes with equally many others before them cannot depend on each other.
        rank: dict[Node, int] = {}
        for node in order:
            rank[node] = max([rank[x] for x in self._needs[node]], default=0) + (type(node.op) is IfElse)
        demands: dict[Node, dict[Region, None]] = defaultdict(dict, {root: {self.whole: None} for root in roots})
        by_condition: dict[tuple[Node, Region, int], Choice] = {}
        for node in reversed(order):
            regions = _outermost(list(demands.pop(node)))
            if not is_view(node) and (len(regions) == 1 or not is_bookkeeping(node)):
                regions = [regions[0] if len(regions) == 1 else self._routine(regions)]
                self.homes[node] = regions[0]
                regions[0].nodes.append(node)
            if type(node.op) is not IfElse:
                for need in self._needs[node]:
                    demands[need].update(dict.fromkeys(regions))
                continue
            key = (node.inputs[0], regions[0], rank[node])
            choice = self.choices[node] = by_condition[key] = by_condition.get(key) or _new_choice(regions[0])
            choice.nodes.append(node)
            if choice.sides[0].depth > MOST_NESTED_BRANCHES:
                raise NestedBranchesError(node.origins)
            wanted = (strict_needs(node), node.inputs[1:2], node.inputs[2:])
            for region, needs in zip((regions[0], *choice.sides), wanted):
                for need in self._unknown(needs):
                    demands[need][region] = None

    def _routine(self, regions: list[Region]) -> Region:
        key = frozenset(regions)
        if key not in self._routines:
            parent = regions[0]
            for other in regions[1:]:
                while parent is not other:
                    assert parent.parent or other.parent
                    parent, other = (parent.parent, other) if parent.depth > other.depth else (parent, other.parent)  # type: ignore[assignment]
            self._routines[key] = Region(parent, callers=key.union(*(region.callers for region in regions)))
        return self._routines[key]

    def captured(self, choice: Choice, region: Region) -> list[Node]:
        """The nodes of a region that the sides of one of its branches may read."""

        def children(node: Node) -> Sequence[Node]:
            home = self.homes.get(node)
            is_outside = home is region or (home is not None and home.depth <= region.depth and not home.callers)
            return () if is_outside else self._needs[node]

        sides = self._unknown(side for node in choice.nodes for side in node.inputs[1:])
        return [node for node in toposort(sides, children) if self.homes.get(node) is region]


def _allow_nesting(regions: int) -> None:
    """A region that another one starts is scheduled by recursion, which in pure Python uses no C stack."""
    frames = sum(1 for _ in traceback.walk_stack(sys._getframe()))
    sys.setrecursionlimit(max(sys.getrecursionlimit(), frames + _SPARE_FRAMES + _FRAMES_PER_REGION * regions))


def _new_choice(parent: Region) -> Choice:
    if_true = Region(parent)
    if_true.opposite = Region(parent, if_true)
    return Choice((if_true, if_true.opposite))


def _outermost(regions: list[Region]) -> list[Region]:
    """The fewest regions of which one runs whenever one of these does."""
    while len(regions) > 1:
        present = set(regions)
        lifted = [r.parent if r.opposite in present and r.parent else r for r in regions]
        present, shallowest = set(lifted), min(region.depth for region in lifted)
        sure = {caller for region in present for caller in region.callers}
        kept = [r for r in dict.fromkeys(lifted) if not _is_covered(r, present, sure, shallowest)]
        if kept == regions:
            break
        regions = kept
    return regions


def _is_covered(region: Region, present: set[Region], sure: set[Region], shallowest: int) -> bool:
    if region in sure:
        return True
    while region.parent is not None and region.depth > shallowest:
        region = region.parent
        if region in present:
            return True
    return False
