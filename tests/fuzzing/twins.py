"""Two ways to write one program. The reference shares the compiler's front end, so only a twin can judge that."""

import croton
import croton.tensor as T
from croton.graph.traverse import toposort
from croton.graph.variables import SharedVariable
from croton.ifelse import ifelse


def twin(variable, plain):
    """The variable, marked as one that must equal `plain` wherever that has a value."""
    marked = T.tensor_copy(variable)
    marked.twin = plain
    return marked


def _arguments_of(y, but):
    return [x for x in toposort([y]) if x.owner is None and x.known is None and x is not but]


def _through_givens(y, old, new):
    inputs = [x for x in dict.fromkeys(_arguments_of(y, old) + _arguments_of(new, old)) if not _is_shared(x)]
    f = croton.function(inputs, y, "REFERENCE", givens={old: new}, on_unused_input="ignore", no_default_updates=True)
    return f._runner.build.signature.results[0]


def _is_shared(x):
    return isinstance(x, SharedVariable)


def _through_op(y, old, new):
    others = [x for x in _arguments_of(y, old) if not _is_shared(x)]
    return croton.OpFromGraph([old, *others], [y], on_unused_input="ignore")(new, *others)


_COPIERS = {
    "clone": lambda y, old, new: croton.clone(y, {old: new}),
    "givens": _through_givens,
    "OpFromGraph": _through_op,
    "as it is": lambda y, old, new: y,  # for a shared variable, which the loop around it updates
}


def copied(build, old, how, use):
    """`use(f)`, where `f(new)` copies `build(old)` with `new` for `old`. In its twin, `f` is `build` itself."""
    y = build(old)
    return twin(use(lambda new: _COPIERS[how](y, old, new)), use(build))


def stretched(build, x, length):
    """`build(x)`, where the first axis of `x` may turn out to be 1 long. In its twin it is repeated beforehand."""
    return twin(build(x), build(ifelse(T.eq(x.shape[0], 1), T.repeat(x, length, 0), x)))


def mapped(f, *stacks):
    """With no rows, a loop cannot always tell the shape of one. It would also cut stacks to the shortest."""
    rows, by_loop = croton.vmap(f)(*stacks), croton.map(f, list(stacks))[0]
    lengths = T.stack([x.shape[0] for x in stacks])
    return twin(rows, ifelse(T.eq(lengths, lengths.max()).all() & (lengths[0] > 0), by_loop, rows))


def both_modes(y, x):
    """The two Jacobians, wherever both are finite: the modes meet an infinite slope at different places."""
    forward, reverse = (T.jacobian(y, x, None, "ignore", mode) for mode in ("forward", "reverse"))
    are_finite = T.isfinite(forward) & T.isfinite(reverse)
    return twin(*[T.switch(are_finite, side, 0).astype("float64") for side in (forward, reverse)])
