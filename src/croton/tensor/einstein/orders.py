"""The orders in which to contract many operands, two at a time.

Note [Orders of contraction]
The best order depends on lengths that are known only at run time. So a plan lists, for each group of operands that it
may contract, a few ways to split that group in two, and the function takes the cheapest when it runs. Groups are shared
between orders, so a plan holds many more orders than products. It is grown on trial lengths: the best order for the
trial that it serves worst is added, until all are served well or the plan has as many products as it may.
"""

from __future__ import annotations

import functools
import itertools
import math
import random
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

Group: TypeAlias = int  # a bit for each operand
Plan: TypeAlias = dict[Group, list[Group]]  # for each group, the first part of each way to split it
Lengths: TypeAlias = Mapping[int, float]

STORING = 8  # an element of a result costs about this many multiplications
_SHORT, _MEDIUM, _LONG = 2.0, 30.0, 1000.0
_RANDOM_TRIALS = 48
_MOST_TO_SEARCH = 6  # operands, for which every order is tried
_SPARE_PRODUCTS = 32  # beyond those of one order
_WORTH_IT = 1.5  # the ratio of costs below which two orders count as equal


class Network:
    """The indices of each operand, and of the result."""

    def __init__(self, terms: Sequence[Sequence[int]], output: Sequence[int]) -> None:
        self.whole: Group = (1 << len(terms)) - 1
        self.operands = [1 << k for k in range(len(terms))]
        self._terms, self._output = terms, output
        self._holders = {i: sum(1 << k for k, term in enumerate(terms) if i in term) for term in terms for i in term}
        self.kept = functools.cache(self._kept)

    def _kept(self, group: Group) -> frozenset[int]:
        """The indices that a group has once it is contracted."""
        return frozenset(i for i, has in self._holders.items() if has & group and (has & ~group or i in self._output))

    def spanned(self, group: Group, part: Group) -> frozenset[int]:
        """The indices that the product of a group's two parts runs over."""
        return self.kept(part) | self.kept(group ^ part)

    def _cheapest(self, plan: Plan, lengths: Lengths) -> tuple[float, Plan]:
        """The cost of a plan's best order, and that order."""
        count = functools.cache(lambda indices: math.prod(map(lengths.__getitem__, indices)))
        best = dict.fromkeys(self.operands, (0.0, 0))
        for group in sorted(plan):
            cost, part = min((best[x][0] + best[group ^ x][0] + count(self.spanned(group, x)), x) for x in plan[group])
            best[group] = cost + STORING * count(self.kept(group)), part
        order, pending = {}, [self.whole]
        for group in pending:
            if part := best[group][1]:
                order[group] = [part]
                pending += [part, group ^ part]
        return best[self.whole][0], order

    @functools.cached_property
    def _every_order(self) -> Plan:
        groups = [group for group in range(self.whole + 1) if group.bit_count() > 1]
        return {group: [x for x in range(1, group) if x & group == x and x < group ^ x] for group in groups}

    def _greedy_orders(self, lengths: Lengths) -> Plan:
        """Joining next the pair that frees most memory, or that shrinks most, or whose result is smallest."""
        size = functools.cache(lambda group: math.prod(map(lengths.__getitem__, self.kept(group))))
        plan: Plan = {}
        scores: list[Callable[[Group, Group], float]] = [
            lambda a, b: size(a | b) - size(a) - size(b),
            lambda a, b: size(a | b) / (size(a) + size(b)),
            lambda a, b: size(a | b),
        ]
        for score in scores:
            groups = list(self.operands)
            while len(groups) > 1:
                pairs = list(itertools.combinations(groups, 2))
                linked = [(a, b) for a, b in pairs if not self.kept(a).isdisjoint(self.kept(b))]
                _, a, b = min((score(a, b), a, b) for a, b in linked or pairs)
                plan = _joined(plan, {a | b: [min(a, b)]})
                groups = [*(group for group in groups if group not in (a, b)), a | b]
        return plan

    def _best(self, lengths: Lengths) -> tuple[float, Plan]:
        is_small = len(self.operands) <= _MOST_TO_SEARCH
        return self._cheapest(self._every_order if is_small else self._greedy_orders(lengths), lengths)

    def _trials(self, fixed: Lengths, likely: Lengths) -> list[Lengths]:
        """The likely lengths come first. Then the indices of each kind, or one alone, or some, differ from the rest."""
        unknown = [i for i in self._holders if i not in fixed]
        kinds = [[i for i in unknown if i in self._output]]
        kinds += [[i for i in unknown if any(i in term and len(term) == n for term in self._terms)] for n in (1, 2, 3)]
        draw = random.Random(0).random  # the one method whose stream Python keeps between its versions
        alone = [[i] for i in unknown][:_RANDOM_TRIALS]
        trials = [{i: likely.get(i, _MEDIUM) for i in unknown}, dict.fromkeys(unknown, _LONG)]
        for odd, (own, rest) in itertools.product(kinds + alone, [(_SHORT, _LONG), (_LONG, _SHORT)]):
            trials.append({i: own if i in odd else rest for i in unknown})
        trials += [{i: (_SHORT, _MEDIUM, _LONG)[int(3 * draw())] for i in unknown} for _ in range(_RANDOM_TRIALS)]
        distinct = list({tuple(trial.values()): {**trial, **fixed} for trial in trials}.values())
        return list(distinct[: max(2, 200_000 // len(self.operands) ** 3)])  # a greedy order takes cubic time

    def plan(self, fixed: Lengths, likely: Lengths) -> Plan:
        """The orders to choose among, given the lengths that cannot change, and guesses at some others."""
        if len(self.operands) < 3:
            return self._every_order
        trials = [(lengths, *self._best(lengths)) for lengths in self._trials(fixed, likely)]
        plan = trials.pop(0)[2]
        while trials:
            regrets = [self._cheapest(plan, lengths)[0] / least for lengths, least, _ in trials]
            ranked = sorted([k for k, regret in enumerate(regrets) if regret > _WORTH_IT], key=lambda k: -regrets[k])
            grown = (_joined(plan, trials[k][2]) for k in ranked)
            fits = (x for x in grown if sum(map(len, x.values())) < len(self.operands) + _SPARE_PRODUCTS)
            plan, trials = next(((x, [trials[k] for k in ranked]) for x in fits), (plan, []))
        return plan


def _joined(plan: Plan, order: Plan) -> Plan:
    return plan | {group: list(dict.fromkeys([*plan.get(group, ()), *parts])) for group, parts in order.items()}
