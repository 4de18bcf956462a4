"""The forms that hold a transform to another way of getting its result: `vmap` to a loop, forward mode to reverse."""

from fuzzing import control
from fuzzing.copies import _NOT_FOR_COPYING
from fuzzing.draft import MOST_ELEMENTS, elements, need
from fuzzing.forms import form, grow


@form(1)
def rows_against_a_loop(d):
    need(not d.depth)
    length = d.rng.choice(d.lengths)
    need(max(length) <= 20)
    stacks = [d.leaf((length, *d.random_axes(d.one_of(0, 1, 1, 2)))) for _ in range(d.one_of(1, 2, 3))]
    rows = [control._row_of(d, x) for x in stacks]
    with d.function(*rows) as body:
        d.terms += rows * 2
        for part in d.rng.sample([control.branch, control.branch, control.loop, control.gradient], d.one_of(0, 1, 2)):
            grow(d, d.one_of(0, 1, 2))
            part(d)
        grow(d, d.one_of(1, 1, 2))
        y = d.terms[-1]
        need(y.ndim < 4 and elements([length, *y.axes]) <= MOST_ELEMENTS and rows[0].name in d.names_behind(str(y)))
        need(not _NOT_FOR_COPYING.search("".join(d.lines)))
        body.result = str(y)
    return d.let(f"mapped({body.name}, {', '.join(map(str, stacks))})", may_fail=0.5, valid=True)


@form(0.7)
def forward_against_reverse(d):
    need(not d.depth)
    y = d.pick(lambda x: x.dtype == "float64" and x.size <= 40 and not x.failing, fresh=0)
    behind = d.names_behind(str(y))
    x = d.pick(lambda x: x.dtype == "float64" and x.size <= 40 and x.name in behind and not x.failing, fresh=0)
    need("truncate_gradient" not in "".join(d.lines) and x.ndim + y.ndim <= 4)
    return d.let(f"both_modes({y}, {x})", may_fail=1, valid=True)
