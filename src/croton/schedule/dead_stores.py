"""The stage `remove_dead_stores`: a kernel's value keeps its array, or its slot, only if something else reads it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from croton.ir.expr import Expr
from croton.ir.places import Place
from croton.ir.program import Instruction, Kernel, Program, Reserve, places_read
from croton.ir.traverse import rewrite, walk


def remove_dead_stores(program: Program) -> Program:
    live = _live(program)

    def pruned(x: Instruction) -> Iterable[Instruction]:
        if isinstance(x, Reserve) and x.buffer not in live:
            return ()
        if not isinstance(x, Kernel):
            return (x,)
        sinks, body = [sink for sink in x.sinks if sink.target in live], [expr for expr in x.body if expr in live]
        return [Kernel(x.loops, body, sinks, x.domain, operations=x.operations)] if body else ()

    return rewrite(program, pruned)


def _live(program: Program) -> set[Place | Expr]:
    """Mark from the results, the checks, and whatever an instruction other than a kernel touches."""
    makers: dict[Place, list[Place | Expr]] = defaultdict(list)  # what it takes to give each place its contents
    pending: list[Place | Expr] = [place for x in (*program.results, *program.inputs) for place in (x.place, *x.shape)]
    for x in walk(*program.blocks()):
        if isinstance(x, Reserve):
            makers[x.buffer] += x.factors
        elif isinstance(x, Kernel):
            lengths = [atom for length in x.domain for atom in length.atoms]
            if checks := x.checks:
                pending += [*checks, *lengths]
            for sink in x.sinks:
                makers[sink.target] += [sink.offset, sink.value, *lengths]
        else:
            pending += x.places()
    live: set[Place | Expr] = set()
    while pending:
        if (item := pending.pop()) not in live:
            live.add(item)
            pending += [*item.args, *places_read((item,))] if isinstance(item, Expr) else makers.get(item, ())
    return live
