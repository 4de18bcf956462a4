"""One reverse sweep over a graph."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TypeAlias

from croton.graph.op import Op
from croton.graph.origins import attributed_to
from croton.graph.traverse import toposort
from croton.graph.value import is_float, op_of
from croton.graph.variables import Apply, Variable
from croton.ops.branch import IfElse
from croton.ops.elementwise import CAST, function_of
from croton.ops.loop import Carry, Loop
from croton.ops.reductions import Reduce
from croton.ops.transpose import Transpose
from croton.transforms.reverse.adjoints import Adjoint, chosen, cleaned, total
from croton.transforms.reverse.fixed import FixedElements
from croton.transforms.reverse.guards import Guard, climb, common_ancestor
from croton.transforms.reverse.loops import pull_back_loop
from croton.transforms.reverse.paths import Paths
from croton.transforms.reverse.rules import in_dtype, pull_back

Terms: TypeAlias = Mapping[Guard, Sequence[Adjoint]]


def sweep(
    paths: Paths,
    seeds: Iterable[tuple[Variable, Variable]],
    wrt: Collection[Variable],
    stops: Collection[Variable] = (),
    fixed: Collection[Variable] = (),
) -> dict[Variable, Variable]:
    """The adjoints of `wrt`, less those that are zero, given (variable, adjoint) seeds.

    Nothing passes beyond `stops`, and nothing is added to the seed of a `fixed` variable.
    """
    return _Sweep(paths, set(wrt), set(stops), set(fixed)).run(list(seeds))


def _merged(x: Variable, terms: Terms, top: Guard | None = None) -> tuple[Guard, Adjoint]:
    """The sum of a variable's adjoints, under `top` or else the nearest guard that is above them all."""
    if len(terms) == 1:
        ((guard, found),) = terms.items()
        if top is None or top is guard:
            return guard, total(found)
    # With no mask among the terms, the variable's own guard says all that a mask would.
    masked = any(term.mask for found in terms.values() for term in found)
    return climb(terms, total, functools.partial(chosen, x, masked), top)


def is_widened(y: Variable) -> bool:
    """Whether a float64 value is only a widened operand, or the sum of one, as `acc_dtype` makes."""
    source = y.inputs[0] if type(y.op) is Transpose and y.op.is_wrapper else y
    source = source.inputs[0] if type(source.op) is Reduce else source
    return function_of(source) is CAST and y.dtype == "float64"


def _in_own_dtype(g: Adjoint, y: Variable) -> Adjoint:
    """As in Theano, what passes through an operation takes its result's dtype. Widening is not one."""
    return g if is_widened(y) else in_dtype(g, y.dtype)


class _Sweep:
    def __init__(self, paths: Paths, wrt: set[Variable], stops: set[Variable], fixed: set[Variable]) -> None:
        self.paths, self.wrt, self.stops, self.fixed = paths, wrt, stops, fixed
        self.always = Guard()
        self.active: set[Variable] = set()  # the variables whose adjoints are wanted
        self.terms: dict[Variable, dict[Guard, list[Adjoint]]] = {}
        self.passing: dict[Apply | None, list[Variable]] = {}  # each Op's results that pass their adjoints on

    def children(self, x: Variable) -> Sequence[Variable]:
        return () if x in self.stops or not is_float(x) else self.paths.children(x)

    def run(self, seeds: Sequence[tuple[Variable, Variable]]) -> dict[Variable, Variable]:
        order = toposort([x for x, _ in seeds], self.children)
        for x in order:
            if not self.active.isdisjoint(self.children(x)):
                self.passing.setdefault(x.owner, []).append(x)
                self.active.add(x)
            elif x in self.wrt:
                self.active.add(x)
        # A loop's state is left out: masks there would slow every step of the recurrence.
        states = {x for x, value in seeds if type(value.op) is Carry}
        leaving = [x for x, value in seeds if value.known is None and x not in states]
        self.fixed_elements = FixedElements(order, self.children, self.active, leaving, self.paths.named)
        for x, value in seeds:
            self.terms.setdefault(x, {}).setdefault(self.always, []).append(Adjoint(value))
        found = {}
        for x in reversed(order):
            if x in self.active:
                with attributed_to(x.origin._replace(backward=True)):
                    if x in self.wrt and x in self.terms:
                        found[x] = _merged(x, self.terms[x], self.always)[1].cleaned()
                    # An Op's first result in the order is its last in this sweep.
                    if (results := self.passing.get(x.owner)) and results[0] is x:
                        self.pass_on([result for result in results if result in self.terms])
        return found

    def add(self, x: Variable, guard: Guard, adjoint: Adjoint | None) -> None:
        if adjoint is not None and x in self.active and x not in self.fixed:
            self.terms.setdefault(x, {}).setdefault(guard, []).append(adjoint)

    def pass_on(self, results: Sequence[Variable]) -> None:
        """Take the adjoints of one Op's results to its inputs."""
        if not results:
            return
        y = results[0]
        guards = dict.fromkeys(guard for result in results for guard in self.terms[result])
        top = next(iter(guards)) if len(guards) == 1 else common_ancestor(guards)
        guard = top.union(guards)
        adjoints: list[Adjoint | None] = [None] * len(y.outputs)
        for result in results:
            adjoints[result.index] = _in_own_dtype(_merged(result, self.terms.pop(result), top)[1], result)
        if y in self.paths.forms:
            self.add(self.paths.forms[y], guard, adjoints[0])
        elif type(y.op) is IfElse:
            for x, side in zip(y.inputs[1:], guard.sides(y.inputs[0])):
                self.add(x, side, adjoints[0])
        elif type(y.op) is Loop:
            for x, value in pull_back_loop(self.paths, y, cleaned(adjoints), self.active, sweep):
                self.add(x, guard, Adjoint(value))
        else:
            positions = [k for k in op_of(y, Op).connected(y.inputs) if y.inputs[k] in self.active]
            found = pull_back(adjoints, positions, y.outputs, self.fixed_elements)
            for k, adjoint in zip(positions, found, strict=True):
                self.add(y.inputs[k], guard, adjoint)
