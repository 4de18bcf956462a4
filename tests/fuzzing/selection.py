"""The forms whose results rest on exact comparisons: selections, ties, exact quotients, and long or huge sums."""

from fuzzing.control import cost_of, gradient_of
from fuzzing.draft import need
from fuzzing.forms import axis_of, form

# Each can be contracted or reassociated, so two computations of it may round differently.
_CONTRACTIBLE = [
    "0.9 * {x} * {y}", "{x} * {y} + {y}", "{x} * 0.3 - {y} * 0.7", "{x} + {y} + 0.1", "{x} * {y} * {x}",
    "{x} / (1 + abs({y}).sum())", "T.exp({x}) / T.exp({x}).sum()", "{x} * {y} - {y}.mean()", "{x} * {x} + {y} * {y}",
    "({x}[..., None] * {y}[..., None, :]).sum(-1)", "T.nnet.softmax({x} * {y}).reshape({x}.shape)", "{x} * {y}",
]  # fmt: skip
_SELECTIONS = [
    *["{p}.max({k})", "{p}.min({k})", "{p}.max()"] * 3, *["{p}.argmax({k})", "{p}.argmin()"] * 2, "T.log({p}.max())",
    "T.maximum({p}, {y})", "T.minimum({y} * 0.3, {p})", "T.clip({p}, -0.3, {y})", "T.sort({p}, {k})",
    "T.nnet.relu({p})", "T.ptp({p}, {k})", "T.logsumexp({p}, {k})",
    "T.signal.pool.pool_2d(T.shape_padleft({p}), (1, 2), False)[0]",
    "T.switch({y}.sum() > -99, {p}.argmax(), -1)",
    # No rounding moves these, whichever of several near-largest elements wins.
    "{p}.flatten()[{p}.argmax()]", "T.eq({p}, {p}.max({k}, keepdims=True)).any({k})", "grad({p}.max(), {p}).max()",
    "{p}.argmin({k}) < {p}.shape[{k}]",
]  # fmt: skip
_QUOTIENTS = [
    "{x} / {x}.max()", "{x} / {x}.max({k}, keepdims=True)", "abs({x}) / abs({x}).max()", "{x} / {x}.min()",
    "({n} * {x}) / {n}", "({x} * {y}.sum()) / {y}.sum()", "{x} / {x}.flatten()[0]", "{x} / {x}.sum()",
    "({x} - {x}.min()) / ({x}.max() - {x}.min())", "T.exp({x}) / T.exp({x}).sum()", "{x} / {y}.max()",
    "(T.zeros_like({x}) + {n}).mean({k})", "T.cumsum({x}) / {x}.sum()",
]  # fmt: skip
_AFTER_A_QUOTIENT = [
    "({} * 255).astype('uint8')", "T.sqrt(1 - {})", "T.floor({} + 1)", "T.eq({} * 2, 2)", "T.arccos({})", "{} * 3",
    "T.log1p(-{})", "{} - 1", "T.ceil(-{})", "{}.max() >= 1", "{}.sum()", "{}",
]  # fmt: skip


def selection_from(d, x, y):
    p = d.let(d.rng.choice(_CONTRACTIBLE).format(x=x, y=y))
    source = d.rng.choice(_SELECTIONS).format(p=p, y=y, k=axis_of(d, p))
    return d.let(source, may_fail=1), p


@form(2)
def selection(d):
    x = d.pick(lambda x: x.kind == "f" and x.ndim and x.size < 300)
    return selection_from(d, x, d.shaped(x.axes, x.dtype))[0]


@form(0.5)
def selecting_loop(d):
    """A loop whose step selects from its state and its row. Passes and gradients move and repeat such work."""
    need(not d.depth)
    dtype, axes = d.float_dtype(), d.random_axes(d.one_of(2, 2, 2, 3))
    need(max(axes[0]) <= 20 and all(max(axis) < 40 for axis in axes))
    rows, start = d.shaped(axes, dtype), d.shaped(axes[1:], dtype)
    need(not rows.units and not start.units)
    a, h = d.stand_in(f"{rows}.sum(0)"), d.stand_in(str(start))
    with d.function(a, h) as step:
        chosen, p = selection_from(d, *d.one_of((h, a), (a, h), (a, a)))
        fed_back = f"T.tanh(({chosen}).sum()).astype({dtype!r})"
        state = d.one_of(*[f"0.5 * {h} + {a}"] * 2, f"T.tanh({p})", f"{a} * {fed_back}", f"{h} + {fed_back}")
        others = d.one_of("", "", f", {p}.max()", f", T.log({p}.max())", f", {p}")
        step.result = f"[({state}).astype({dtype!r}), {chosen}{others}]"
    results = d.define("r", f"scan({step.name}, [{rows}], [{start}, None{', None' * bool(others)}])[0]")
    terms = [d.let(f"{results}[{k}]", may_fail=1) for k in range(3 if others else 2) if k == 1 or d.chance(0.6)]
    if not d.is_smooth and d.chance(0.5):
        gradient_of(d, cost_of(d, terms), d.one_of(rows, rows, start))
    return d.terms[-1]


@form(2)
def quotient(d):
    x = d.pick(lambda x: x.ndim and x.kind == "f", fresh=0.3)
    if not d.is_smooth and d.chance(0.5):
        x = d.leaf(x.axes, x.dtype, fill=d.one_of("whole", "positive", "tiny", "huge", "far below"))
    template = d.rng.choice(_QUOTIENTS)
    y = d.leaf(x.axes, x.dtype, fill="normal" if d.is_smooth else "whole") if "{y}" in template else None
    ratio = d.let(template.format(x=x, y=y, k=axis_of(d, x), n=d.one_of(3, 7, 10, 49, 107)), may_fail=1)
    return d.let(d.rng.choice(_AFTER_A_QUOTIENT).format(ratio))


@form(0.1)
def long_sum(d):
    """Terms whose roundings all go one way, along the only long axis of an array."""
    need(not d.depth and not d.is_smooth)
    lengths = [tuple(d.one_of(60_000, 120_000) if call == 1 else 3 for call in d.each)]
    lengths += [(d.one_of(1, 1, 2),) * d.calls, d.one][: d.one_of(1, 1, 2)]
    order = d.rng.sample(range(len(lengths)), len(lengths))
    x = d.leaf(tuple(lengths[k] for k in order), "float32", maker="argument", fill="level")
    d.leaf_terms.pop()  # too long for other forms
    view = d.rng.sample(range(x.ndim), x.ndim)
    terms = d.one_of("{}", "T.sqr({})", "({} * 3)", "{}[::-1]").format(f"{x}.dimshuffle({view})")
    return d.let(f"{terms}.{d.one_of('sum', 'sum', 'mean')}({view.index(order.index(0))})")


@form(0.3)
def integer_statistic(d):
    need(not d.depth and not d.is_smooth)
    dtype = d.one_of("int64", "int64", "uint64", "int32", "uint8")
    x = d.leaf(d.random_axes(d.one_of(1, 2)), dtype, fill=d.one_of("special", "huge"))
    statistic = f"{d.one_of('mean', 'mean', 'var', 'std')}({d.one_of(None, axis_of(d, x))})"
    return d.let(f"twin({x}.{statistic}, {x}.astype('float64').{statistic})")
