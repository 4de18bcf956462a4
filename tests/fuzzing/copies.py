"""The forms that have a twin: graphs that are built once and copied, and arrays that stretch when they run."""

import re

from fuzzing import control
from fuzzing.draft import elements, need
from fuzzing.forms import form, grow

# A copy shares its random state, where a graph that is built again has its own.
_NOT_FOR_COPYING = re.compile(r"Streams|copied|stretched|twin|mapped|both_modes")
_FOR_ANY_LENGTH = [
    "{0}.mean()", "{0}.var(0)", "{0}.shape[0] * {0}", "{0}[-1]", "{0}[::-1] + T.arange({0}.size).reshape({0}.shape)",
    "T.zeros_like({0})", "{0}.flatten()", "T.concatenate([{0}, {0}])", "{0}.argmax(0)", "T.ones({0}.shape) / {0}.size",
    "T.tile({0}, 2)", "T.roll({0}, 1, 0)", "T.repeat({0}, 2, 0)", "T.cumsum({0})", "T.dot({0}.T, {0})",
    "T.inc_subtensor({0}[1:], 1)", "grad(T.sqr({0} * 1.5).mean(), {0}, disconnected_inputs='ignore')",
    "scan(lambda a, h: h * 0.5 + a, [{0} * 1.5], [({0} * 1.5).sum(0)])[0]",
]  # fmt: skip


def _builder(d, old, write_lines):
    """A function of `old`, and the term that it gives."""
    with d.function(old) as body:
        d.terms.append(old)
        y = write_lines()
        need(not _NOT_FOR_COPYING.search("".join(d.lines)) and not y.failing)
        need(old.name in d.names_behind(str(y)))
        body.result = str(y)
    return body.name, y


def _private_leaf(d, axes, dtype, maker, **options):
    """A leaf that no other line reads, so that replacing it means one thing."""
    x = d.leaf(axes, dtype, maker=maker, bare=True, **options)
    d.leaf_terms.remove(x)
    return x


def _any_lines(d, old):
    d.let(f"{old} {d.one_of('*', '+', '-')} {d.partner(old, False)}")
    grow(d, d.one_of(0, 1, 2, 3))
    return d.terms[-1]


@form(1)
def substitution_against_its_twin(d):
    need(not d.depth)
    kind = d.one_of("argument", "state", "constant", "constant", "intermediate")
    axes = d.random_axes(d.one_of(0, 1, 1, 2))
    if kind == "constant":
        axes = tuple((d.one_of(2, 3, 5),) * d.calls for _ in axes)
    need(elements(axes) < 2_000)
    options = {"fill": d.one_of("normal", "whole")} if kind == "constant" else {}
    old = _private_leaf(d, axes, d.float_dtype(), "argument" if kind == "intermediate" else kind, **options)
    if kind == "intermediate":
        old = d.let(d.one_of("T.exp({})", "{} * 2", "-{}", "T.zeros_like({})", "{}.T", "T.tanh({})").format(old))
        d.terms.remove(old)
    if axes and d.chance(0.6):
        templates = d.rng.sample(_FOR_ANY_LENGTH, 2)
        build, _ = _builder(d, old, lambda: d.let(" + ".join(f"T.sum({t.format(old)})" for t in templates)))
        axes = d.random_axes(len(axes))
        need(elements(axes) < 2_000 and max(map(max, axes)) < 70)
    else:
        build, _ = _builder(d, old, lambda: _any_lines(d, old))
    need(not old.units)
    new = _private_leaf(d, axes, old.dtype, d.one_of("argument", "argument", "state"))
    d.leaf_terms.append(new)
    return d.let(f"copied({build}, {old}, {d.one_of('clone', 'givens')!r}, lambda f: f({new}))", may_fail=1, valid=True)


def _loop_lines(d, old):
    """A loop that reads `old` as a sequence, a start or an outer value, and at times its gradient."""
    other = d.shaped(old.axes, old.dtype)
    need(not other.units)
    if d.chance(0.25):
        d.let(f"{old} * {other}")
        y = control.loop(d)
    else:
        sequence, start, weight = d.rng.sample([old, other, d.one_of(old, other)], 3)
        step = d.one_of("h * w + a", "T.tanh(h * w - a)", "h + a * w", "T.maximum(h * w, a)").replace("w", "{w}")
        source = f"scan(lambda a, h: {step}, [{sequence}], [{start}.sum(0)])[0]".format(w=f"T.tanh({weight}.sum())")
        y = d.let(source + d.one_of("", "", ".sum(0)", "[::-1]"))
    return control.gradient_of(d, control.cost_of(d, [y]), old) if d.chance(0.3) else y


@form(0.5)
def copied_loop(d):
    """A loop that is built first, and then used in another's step, or in its own copy."""
    need(not d.depth)
    how = d.one_of("clone", "clone", "OpFromGraph", "as it is")
    axes = d.random_axes(d.one_of(2, 2, 3))
    need(all(max(axis) <= 7 for axis in axes))
    old = _private_leaf(d, axes[1:], d.float_dtype(), "state" if how == "as it is" else "argument")
    build, y = _builder(d, old, lambda: _loop_lines(d, old))
    need(y.ndim < 4)
    fed_back = f"T.tanh(f({{0}}).sum()).astype({old.dtype!r})"
    slope = "grad(T.sin(f({0}) * 1.5).sum(), {0}, disconnected_inputs='ignore')" + f".astype({old.dtype!r})"
    if how == "as it is":
        change = d.one_of(fed_back, slope).format(old)
        use = f"scan(lambda: (f({old}), {{{old}: {old} - 0.25 * {change}}}), n_steps={d.one_of(1, 2, 3)})"
        use += d.one_of("[0]", f"[1][{old}]")
    else:
        rows = d.leaf(axes, old.dtype, maker="argument", bare=True)
        use = d.one_of(
            *[f"scan(f, [{rows}])[0]"] * 2,
            f"scan(lambda a, h: a + h * {fed_back.format('h')}, [{rows}], [{rows}.sum(0)])[0]",
            f"scan(lambda a: {slope.format('a')}, [{rows}])[0]",
            f"f({rows}.sum(0) * {fed_back.format(f'{rows}.sum(0)')})",
        )
    return d.let(f"copied({build}, {old}, {how!r}, lambda f: {use})", may_fail=1, valid=True)


@form(1)
def stretching(d):
    """An index array or a written value that is 1 long in some calls."""
    need(not d.depth)
    x = d.pick(lambda x: x.ndim and x.size < 2_000 and not x.failing)
    length = d.rng.choice(d.lengths)
    need(max(length) < 70)

    def sometimes_one(axis):
        return tuple(1 if d.chance(0.6) else size for size in axis)

    i = d.leaf((length,), "int64", below=list(x.axes[0]), bare=True)
    if x.ndim > 1 and d.chance(0.5):
        short = d.leaf((sometimes_one(length),), "int64", maker="argument", below=list(x.axes[1]), bare=True)
        source = d.one_of(f"{x}[{i}, p]", f"T.inc_subtensor({x}[{i}, p], 1)")
    else:
        target, i = d.one_of((f"{x}[{i}]", i), (f"{x}[::-1]", x))
        short = d.leaf((sometimes_one(i.axes[0]), *x.axes[1:]), x.dtype, maker="argument", bare=True)
        source = f"T.{d.one_of('set', 'inc')}_subtensor({target}, p)"
    return d.let(f"stretched(lambda p: {source}, {short}, {i}.shape[0])", may_fail=1, valid=True)
