"""Forms on data with repeated rows, zeros and structure, whose values and sizes change from call to call."""

from fuzzing.draft import need
from fuzzing.forms import form

# Data: {x} and the sparse {s} are n x k, {y} and {z} have length n, {g} holds a group for each row, {a} is k x k and
# sparse, and {c} is a condition on the rows. Parameters: {b} has length k, {w} is k x k, {t} is a scalar, {u} length n.
_TERMS = [
    "({y} - {x} @ {b}) ** 2", "(({y} - {b}[{g}] - {t} * {z}) / (1 + {t} ** 2)) ** 2",
    "{y} * T.sin({x} @ {b}) - {z} * {t}", "T.switch({c}, {y} * {t}, T.cos({b}[{g}]))", "T.tanh({x} @ {w}).T * {y}",
    "({x} - {b}) ** 2 * {t} + {x} @ {w}", "T.log(T.nnet.softmax({x} @ {w}))[T.arange({g}.shape[0]), {g}]",
    "{z} * ({y} - {t}) ** 2", "({y} - {t} * {z}) ** 3", "T.cumsum({x} * {b}, 1)[:, ::-1] * {w}[{g}]",
    "T.concatenate([{x} * {t}, {w}[{g}]], 1) ** 2", "T.sin({s} @ {b}) * {y}", "{s} @ {w} + {x}", "({u} @ {s}) * {b}",
    "{s}.T @ ({x} * {t})", "{a} * ({b}[:, None] - {b}) ** 2", "{a} @ {b} * {b}",
    "T.slinalg.solve_lower_triangular(T.tanh({w}) / 9 + T.identity_like({w}), ({x} - {b}).T) ** 2",
    "T.exp(T.sin({b}[{g}] * {z})) * {u}", "T.gammaln(abs({y}) + 1) * {t} + ({x}.T @ {x}).sum() * {z}",
    "({y} > {t}) * {g}", "T.set_subtensor(({x} * {b})[:, :1], ({y} * {t})[:, None])",
    "T.inc_subtensor({b}[{g}], {y} * T.cos({t} * {z}))",
    "T.inc_subtensor(({x} * {t})[T.arange({x}.shape[0]), {g}], {y})",
    "({x} * {t}).reshape(({x}.shape[0], -1, 1)) * {b}",
    "T.nnet.sigmoid({b} - ({y} * {t})[:, None])[T.arange({g}.shape[0]), {g}]", "T.sin({x} @ {b} - ({x} @ {b}).max())",
    "T.diff(T.concatenate([T.zeros(({u}.shape[0], 1)), T.erf({b} - {u}[:, None])], 1))[T.arange({u}.shape[0]), {g}]",
]  # fmt: skip
_ENDS = ["{}.sum()", "{}.sum()", "{}.mean()", "{}.sum(0)", "{}.sum(-1)", "{}.max()", "{}"]


@form(0.3)
def over_data(d):
    n = d.rng.choice(d.lengths) if d.chance(0.4) else tuple(d.one_of(9, 30, 70) for _ in d.each)
    k = (d.one_of(1, 2, 3, 5),) * d.calls if d.chance(0.7) else tuple(d.one_of(1, 2, 4, 7) for _ in d.each)
    maker, dtype = d.one_of("state", "state", "constant"), d.float_dtype()
    n, k = ((n[0],) * d.calls, (k[0],) * d.calls) if maker == "constant" else (n, k)
    need(max(n) * max(k) < 3_000 and not d.depth)

    def data(axes, *fills):
        return d.leaf(axes, dtype, maker=maker, fill=d.one_of(*fills))

    varied = "normal", "normal", "ties", "level", "whole", "special", "far from zero"
    parts = {"x": data((n, k), *varied), "y": data((n,), *varied), "z": data((n,), *varied)}
    parts |= {"s": data((n, k), "one-hot", "few nonzeros"), "a": data((k, k), "few nonzeros")}
    parts |= {"g": d.leaf((n,), "int64", maker=maker, below=list(k)), "c": d.leaf((n,), "bool", maker=maker)}
    axes = {"b": (k,), "w": (k, k), "t": (), "u": (n,)}
    parts |= {name: d.leaf(shape, dtype, maker="argument") for name, shape in axes.items()}
    return d.let(d.rng.choice(_ENDS).format(f"({d.rng.choice(_TERMS).format(**parts)})"), may_fail=0.3)
