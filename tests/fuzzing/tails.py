"""Whole cases that have a true answer: logarithms far out in the tails, and gradients at elements that data fix."""

from fuzzing.control import gradient_of
from fuzzing.draft import need

# Positive functions of {z}, and those of them that stay below 1.
_PROBABILITIES = [
    "T.nnet.sigmoid({z})", "T.nnet.sigmoid(-{z})", "1 / (1 + T.exp(-{z}))", "T.exp(-abs({z}))",
    "0.5 * T.erfc(-{z} / 24)", "T.erfc({z} / 24) / 2", "0.5 + 0.5 * T.erf({z} / 24)",
    "T.nnet.softmax({z}).reshape({z}.shape)", "T.exp({z}) / T.exp({z}).sum()",
]  # fmt: skip
_POSITIVES = ["T.exp({z})", "T.exp({z})", "T.exp(-{z})", "T.erfc({z} / 24)", "T.exp({z} * 0.5 - 3)"]
_COMPLEMENTS = ["1 - {p}", "1 - {p}", "-1 * {p} + 1", "-({p} - 1)", "1 + -{p}", "(2 - 2 * {p}) / 2"]
_COMBINATIONS = [
    "{p} * {q}", "{p} * {q}", "{p} / {q}", "{p} + {q}", "{p} + {q}", "{p} - {q}", "abs({p} - {q})", "{p} ** 2",
    "{p} ** 0.3", "{p} ** -1.5", "T.sqrt({p})", "3 * {p}", "{p} / 7", "1 / {p}", "1 + {p}", "0.3 * {p} + 0.7 * {q}",
    "{p} * {w}", "{p} / {w}", "{p} ** T.tanh({w})", "{p} + {w}", "-{p} * -{q}", "{p} - 1",
]  # fmt: skip
# Each keeps the shape, and a probability stays one.
_MOVES = [
    "{p}[::-1]", "{p}.T.T[:]", "{p}[{i}]", "T.concatenate([{p}[:1], {q}[1:]])", "T.switch({w} > 0.123, {p}, {q})",
    "T.switch({w} > 0.123, {p}, 0.5)", "T.stack([{p}, {q}])[1]", "{p}.flatten().reshape({q}.shape)",
    "T.set_subtensor({p}[:1], {q}[:1])", "ifelse({w}.sum() > 0.123, {p}, {q})",
]  # fmt: skip
_LAST = ["{p}"] * 9 + ["{p}.sum()", "{p}.sum(0)", "{p}.prod(-1)", "{p}.mean(-1)", "{p}[-1]", "{p}.T", "{p}[None]"]
_LOGARITHMS = ["T.log({})"] * 9 + ["T.log1p(-{})", "T.log1p({})", "T.log2({})", "-1 * T.log({})"]

# {c} is constant, with zeros or infinities where the term does not depend on {x}, which is positive.
_FIXED_BY_ZERO = [
    "T.sqrt({x} * {c})", "({c} * {x}) ** 0.3", "T.exp(2 * T.log({x} * {c}))", "T.sqrt({c} / {x})",
    "T.switch(T.eq({c}, 0), 0, T.log({x} * {c})) - {x} * {c}", "T.sqrt(T.exp({x}) * {c} * 2)",
]  # fmt: skip
_FIXED_BY_INFINITY = [
    "T.erf(({c} - {x}) / {x})", "T.nnet.sigmoid({c} * {x})", "T.exp(-{c} / {x})", "T.log(T.erfc(({x} - {c}) / {x}))",
    "T.arctan({c} / {x})", "T.log(1 - T.exp(-{c} * {x}))", "T.exp(-(({c} / {x}) ** 2))",
]  # fmt: skip


def _small_axes(d):
    return tuple(tuple(d.one_of(1, 2, 3, 5) for _ in d.each) for _ in range(d.one_of(1, 1, 1, 2)))


def _positive(d, axes, dtype, depth, below_one=False):
    def operand(**options):
        return _positive(d, axes, dtype, d.rng.randrange(depth), **options)

    def floats():
        found = [x for x in d.leaf_terms if x.kind == "f"]
        if found and d.chance(0.5):
            return d.rng.choice(found)
        return d.leaf(axes, dtype, fill=d.one_of("wide", "wide", "wide", "far below", "normal"), bare=True)

    if not depth:
        return d.let(d.rng.choice(_PROBABILITIES + _POSITIVES * (0 if below_one else 2)).format(z=floats()))
    templates = d.one_of(_COMPLEMENTS, _MOVES, *[_COMBINATIONS] * (0 if below_one else 3))
    template, below_one = d.rng.choice(templates), below_one or templates is _COMPLEMENTS
    parts = {name: operand(below_one=below_one) for name in "pq" if f"{{{name}}}" in template}
    if "{w}" in template:
        parts["w"] = d.leaf(axes, dtype, fill=d.one_of("positive", "normal", "whole"), bare=True)
    if "{i}" in template:
        parts["i"] = d.leaf(axes[:1], "int64", below=list(axes[0]), bare=True)
    return d.let(template.format(**parts))


def logarithm(d):
    """The arguments of `check` for one logarithm, and at times its gradient."""
    p = _positive(d, _small_axes(d), d.one_of("float64", "float64", "float32"), d.one_of(0, 1, 1, 2, 2, 3))
    y = d.let(d.rng.choice(_LOGARITHMS).format(d.let(d.rng.choice(_LAST).format(p=p))))
    leaves = [x for x in d.leaf_terms if x.kind == "f" and x.name[0] != "c" and x.name in d.names_behind(str(y))]
    need(leaves)
    return _with_slope(d, y, d.rng.choice(leaves), "true") if d.chance(0.4) else f"[{y}], extras=['true']"


def fixed_elements(d):
    axes = tuple((d.one_of(3, 5, 9),) * d.calls for _ in range(d.one_of(1, 1, 2)))
    templates, fill = d.one_of((_FIXED_BY_ZERO, "some zeros"), (_FIXED_BY_INFINITY, "some infinities"))
    c = d.leaf(axes, "float64", maker="constant", fill=fill)
    x = d.leaf(d.one_of((), axes, axes[-1:]), "float64", maker="argument", fill="positive", bare=True)
    y = d.let(d.rng.choice(templates).format(x=x, c=d.one_of(c, c, f"{c}[::-1]", f"({c} * 2)")))
    return _with_slope(d, d.let(d.one_of("{}", "{} * 3", "T.sin({})", "{}.T").format(y)), x, "finite")


def _with_slope(d, y, x, extra):
    cost = d.let(f"{y}.sum()")
    return f"[{y}], slopes=[({cost}, {x}, {gradient_of(d, cost, x)})], extras=[{extra!r}]"
