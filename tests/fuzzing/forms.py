"""The forms that a line can take, each with its weight. A form adds lines to a draft, and returns the last term."""

from croton.graph.types import DTYPES
from fuzzing.draft import MOST_ELEMENTS, Unfit, elements, need

FORMS = {}
_COMMON = ["T.tanh({})", "T.exp(T.tanh({}))", "-{}", "T.sin({})", "T.nnet.sigmoid({})", "T.sqr({})", "abs({})"]
_UNARY = """exp exp2 expm1 log log2 log10 log1p sqrt cos tan sinh cosh arcsin arccos arctan arcsinh arccosh arctanh erf
erfc erfcx erfinv gammaln gamma psi sgn floor ceil trunc round round_half_away_from_zero isnan isinf inv invert
nnet.softplus nnet.relu nnet.elu nnet.softsign nnet.hard_sigmoid nnet.softmax nnet.logsoftmax zeros_like ones_like"""
_PATTERNS = [
    "T.log(1 + T.exp({0}))", "T.log(T.nnet.sigmoid({0}))", "1 / (1 + T.exp(-{0}))", "T.exp({0}) - 1",
    "T.log(1 + {0} ** 2)", "T.sqrt({0}) ** 2", "{0} / {0}", "{0} - {0}", "T.log(T.exp({0}))", "T.exp(T.log({0}))",
    "T.sqrt(1 + {0} * {0})", "T.log(T.nnet.softmax({0}))", "T.switch({0} > 0, T.log({0}), 0)",
    "T.log(T.exp({0}).sum())", "1 - T.nnet.sigmoid({0})", "{0} - {0}.mean()", "{0} / (1 + abs({0}).sum())",
    "T.clip({0}, -1, 1)",
    "T.log(1 + T.erf({0}))", "T.erf({0}) - 1", "1 - T.erfc({0})", "T.log(T.exp({0}) + T.exp(-{0}))",
]  # fmt: skip
_BINARY = ["{} + {}", "{} - {}", "{} * {}"] * 6 + [
    "{} / {}", "{} / (1 + T.sqr({}))", "{} // {}", "{} % {}", "{} ** {}", "T.maximum({}, {})", "T.minimum({}, {})",
    "{} < {}", "{} >= {}", "T.eq({}, {})", "T.neq({}, {})", "{} & {}", "{} | {}", "{} ^ {}", "T.arctan2({}, {})",
]  # fmt: skip


def form(weight):
    def register(function):
        FORMS[function] = weight
        return function

    return register


def grow(d, count):
    """Add about `count` forms."""
    for _ in range(count):
        for _ in range(20):
            try:
                d.rng.choices(list(FORMS), [weight * d.taste[f] for f, weight in FORMS.items()])[0](d)
                break
            except Unfit:
                pass


def array(d, least=1):
    return d.pick(lambda x: x.ndim >= least)


def axis_of(d, x):
    return d.rng.randrange(x.ndim)


def length_source(d, length):
    """An expression for a size."""
    if len(set(length)) == 1 and d.chance(0.8):
        return str(length[0])
    owners = [f"{x}.shape[{k}]" for x in (*d.leaf_terms, *d.terms) for k, axis in enumerate(x.axes) if axis == length]
    return d.rng.choice(owners) if owners else f"{d.leaf((length,))}.shape[0]"


def small_integer(d, below=4):
    return d.leaf((), d.one_of("int64", "int32", "int8"), below=[below] * d.calls, fill="positive")


def condition(d):
    x = d.pick()
    if d.chance(0.35):
        return str(d.leaf((), "bool"))
    if x.ndim and d.chance(0.3):
        return f"{x}.shape[{axis_of(d, x)}] > {d.one_of(0, 1, 3, 8)}"
    return f"{x}{'.sum()' * bool(x.ndim)} > {d.one_of(0.123, -0.45, 1.5)}"


def converted(source, like):
    return f"T.patternbroadcast(({source}).astype({like.dtype!r}), {like.pattern})"


def same_type(d, like, x=None):
    """An expression with the type and lengths of `like`."""
    x = x or d.shaped(like.axes)
    return str(x) if x.variable.type == like.variable.type else converted(x, like)


@form(10)
def unary(d):
    template = d.one_of(d.rng.choice(_COMMON), d.rng.choice(_COMMON), f"T.{d.rng.choice(_UNARY.split())}({{}})")
    return d.let((template if d.chance(0.8) else d.rng.choice(_PATTERNS)).format(d.pick()))


@form(20)
def binary(d):
    x = d.pick()
    operands = [x, d.partner(x) if d.chance(0.8) else d.one_of(0, 1, 2, 3, "(-1)", 0.5, 0.3, 1.0, "(-2.0)")]
    d.rng.shuffle(operands)
    return d.let(d.rng.choice(_BINARY).format(*operands))


@form(3)
def switch(d):
    x = d.pick()
    sides = [x, d.one_of(d.partner(x, False), d.partner(x, False), 0)]
    d.rng.shuffle(sides)
    return d.let(f"T.switch({d.partner(x, False)} > 0.123, {sides[0]}, {sides[1]})")


@form(2)
def cast(d):
    return d.let(f"{d.pick()}.astype({d.rng.choice(d.dtypes if d.is_smooth or d.chance(0.5) else DTYPES)!r})")


@form(10)
def reduction(d):
    x = array(d)
    name = d.one_of(*["sum"] * 10, "max", "max", "min", "prod", "mean", "var", "any", "all", "argmax", "argmin")
    need(name != "prod" or x.size < 300)
    axes = d.one_of(None, axis_of(d, x), axis_of(d, x), sorted(d.rng.sample(range(x.ndim), d.rng.randint(1, x.ndim))))
    return d.let(f"{x}.{name}({axes}{', keepdims=True' * d.chance(0.3)})")


@form(1.5)
def cumulative(d):
    x = array(d)
    return d.let(f"T.{'cumprod' if x.size < 300 and d.chance(0.3) else 'cumsum'}({x}, {d.one_of(None, axis_of(d, x))})")


@form(6)
def dimshuffle(d):
    x = array(d)
    order = [axis for axis in range(x.ndim) if not x.pattern[axis] or d.chance(0.5)]
    if d.chance(0.6):
        d.rng.shuffle(order)
    if x.ndim == 1 or d.chance(0.3):
        order.insert(d.rng.randint(0, len(order)), "x")
    return d.let(f"{x}.dimshuffle({order})")


@form(5)
def reshape(d):
    x = array(d)
    sizes = [length_source(d, axis) for axis in x.axes]
    if d.chance(0.3):
        return d.let(f"{x}.flatten({d.rng.randint(1, x.ndim)})")
    if d.chance(0.3):
        y = d.pick(lambda y: y.axes != x.axes and all(elements(y.axes) == x.size for _ in [0]), fresh=0)
        return d.let(f"{x}.reshape({y}.shape)")
    d.rng.shuffle(sizes)
    if len(sizes) > 1 and d.chance(0.4):
        sizes[:2] = [f"{sizes[0]} * {sizes[1]}"]
    if d.chance(0.3):
        sizes[d.rng.randrange(len(sizes))] = "-1"
    if d.chance(0.2):
        sizes = d.one_of([*sizes, "1"], ["1", *sizes], ["-1", "2"], ["3", "-1"])
    return d.let(f"{x}.reshape([{', '.join(sizes)}])")


@form(4)
def repeat_or_tile(d):
    x = array(d)
    axis, length = axis_of(d, x), d.rng.choice(d.lengths)
    need(elements([*x.axes, length]) <= MOST_ELEMENTS)
    count = d.one_of(length_source(d, length), length_source(d, length), "2", "3")
    if d.chance(0.1):
        count = d.leaf((x.axes[axis],), "int64", below=[3] * d.calls, fill="positive")
        return d.let(f"T.repeat({x}, {count}, {axis})")
    counts = ", ".join(count if k == axis else "1" for k in range(x.ndim))
    return d.let(d.one_of(f"T.repeat({x}, {count}, {axis})", f"T.repeat({x}, {count})", f"T.tile({x}, [{counts}])"))


@form(3)
def creation(d):
    x, length = d.pick(), d.rng.choice(d.lengths)
    n, dtype = length_source(d, length), d.rng.choice(d.dtypes)
    options = [f"T.arange({n})", f"T.arange(1, {n}, 2)", f"T.arange({n}, 0, -1).astype({dtype!r})", f"T.ones([{n}])"]
    if elements([*x.axes, length]) <= MOST_ELEMENTS:
        options += [f"T.alloc({x}, {', '.join([n, *(length_source(d, axis) for axis in x.axes)])})"] * 3
    if max(length) < 300:
        options += [f"T.eye({n}, dtype={dtype!r})", f"T.tri({n})"]
    return d.let(d.one_of(*options, f"T.zeros_like({x})", f"{x}.shape", f"{x}.size"))


@form(4)
def join(d):
    x = d.pick()
    if not x.ndim or d.chance(0.3):
        parts = [x, *(d.shaped(x.axes) for _ in range(d.rng.randint(0, 2)))]
        return d.let(f"T.stack([{', '.join(map(str, parts))}], {d.rng.randint(0, x.ndim)})")
    axis = axis_of(d, x)
    lengths = [d.one_of(x.axes[axis], d.rng.choice(d.lengths)) for _ in range(d.rng.randint(1, 2))]
    parts = [x, *(d.shaped((*x.axes[:axis], length, *x.axes[axis + 1 :])) for length in lengths)]
    d.rng.shuffle(parts)
    return d.let(f"T.concatenate([{', '.join(map(str, parts))}], {axis})")


@form(1.5)
def rearrangement(d):
    x = array(d)
    need(x.ndim > 1 or x.size < 300)
    axis = axis_of(d, x)
    templates = [
        f"T.roll({x}, {d.one_of(1, -2, 5)}, {axis})", f"T.diff({x}, axis={axis})", f"T.diag({x})", f"T.tril({x})",
        f"T.trace({x})", f"T.flatnonzero({x} > 0.123)", f"T.logsumexp({x}, {axis})", f"T.fill_diagonal({x}, 2)",
        f"T.unbroadcast({x}, {axis})", f"T.addbroadcast({x}, {axis})", f"T.opt.Assert()({x}, {condition(d)})",
    ]  # fmt: skip
    return d.let(d.rng.choice(templates), may_fail=0.3)


@form(7)
def product(d):
    x = d.pick(lambda x: 1 <= x.ndim <= 3)
    other = d.rng.choice(d.lengths)
    need(elements([*x.axes, other]) <= 40 * MOST_ELEMENTS and elements([*x.axes[:-1], other]) <= MOST_ELEMENTS)
    if x.ndim == 1 and d.chance(0.25) and elements([*x.axes, other]) <= MOST_ELEMENTS:
        return d.let(f"T.outer({x}, {d.shaped((other,))})")
    if x.ndim == 3 and d.chance(0.6):
        return d.let(f"T.batched_dot({x}, {d.shaped((x.axes[0], x.axes[2], *[other][: d.one_of(0, 1, 1)]))})")
    if len(set(x.axes[-1])) == 1 and d.chance(0.4):
        rows = d.one_of(x.axes[-1], (40,) * d.calls)
        matrix = d.leaf((rows, x.axes[-1]), "float64", maker="constant", fill="one-hot")
        return d.let(d.one_of(f"T.dot({x}, {matrix}.T)", f"T.dot({matrix}, {x}.T)"))
    if d.chance(0.3):
        return d.let(f"T.dot({x}, {d.shaped((other, x.axes[-1]))}.T)")
    if x.ndim < 3 and d.chance(0.3):
        return d.let(f"T.dot({d.shaped((other, x.axes[-1]))}, {x}.T)")
    return d.let(f"T.dot({x}, {d.shaped(d.one_of((x.axes[-1],), (x.axes[-1], other), (x.axes[-1], other)))})")


@form(1.5)
def routine(d):
    """Work that is not done by kernels."""
    x = d.pick(lambda x: x.ndim and x.size < 5_000)
    options = [f"T.sort({x}, {axis_of(d, x)})", f"T.argsort({x}, {axis_of(d, x)}, 'stable')"]
    if x.ndim == 2 and x.kind == "f" and max(x.axes[0]) < 70:
        definite = f"T.dot(T.tanh({x}), T.tanh({x}).T) + T.eye({x}.shape[0], dtype={x.dtype!r})"
        options += [
            f"T.slinalg.cholesky({definite})",
            f"T.slinalg.solve({definite}, {x})",
            f"T.nlinalg.det({definite})",
        ]
    if x.ndim >= 2 and x.kind == "f":
        options += [f"T.signal.pool.pool_2d({x}, (2, 3), {d.chance(0.5)}, mode={d.one_of('max', 'sum')!r})"]
    return d.let(d.rng.choice(options))


def _bound(d):
    return d.one_of("", "", "", 0, 1, 1, 2, -1, -1, -2, 5, -9, 17) if d.chance(0.85) else f"{small_integer(d, 6)} - 2"


def _slice(d):
    step = (
        d.one_of("", "", "", "", ":-1", ":-1", ":2", ":-2", ":3") if d.chance(0.95) else f":{small_integer(d)} * 2 - 3"
    )
    return f"{_bound(d)}:{_bound(d)}{step}" if d.chance(0.75) else "::-1"


def _indices(d, x, axis, axes):
    """An expression for indices into an axis, with these lengths."""
    length = x.axes[axis]
    found = [y for y in (*d.leaf_terms, *d.terms) if y.kind == "i" and y.axes == axes]
    if found and d.chance(0.5):
        return f"{d.rng.choice(found)}{f' % {x}.shape[{axis}]' * d.chance(0.5)}"
    if len(axes) == 1 and d.chance(0.2):
        return f"T.arange({length_source(d, axes[0])}){f' % {x}.shape[{axis}]' * (axes[0] != length)}"
    if len(axes) <= 1 and all(len(set(size)) == 1 for size in axes) and d.chance(0.5):
        numbers = [d.rng.randint(-min(length), max(min(length) - 1, 0)) for _ in range(axes[0][0] if axes else 1)]
        return str(numbers if axes else numbers[0])
    dtype = d.one_of("int64", "int64", "int64", "int32", "int8", "uint8", "uint32", "uint64")
    return str(d.leaf(axes, dtype, below=list(length), fill=d.one_of(*["normal"] * 9, "beyond")))


def key_into(d, x):
    style = d.one_of("basic", "basic", "basic", "array", "array", "array", "mask")
    parts = [d.one_of(":", _slice(d)) for _ in range(d.rng.randint(1, x.ndim))]
    places = d.rng.sample(range(len(parts)), d.rng.randint(1, len(parts)) if d.chance(0.3) else 1)
    if style == "mask":
        first = places[0]
        parts[first:] = [f"{d.shaped(x.axes[first : first + d.one_of(1, 1, 2)])} > 0.123"]
    elif style == "array":
        axes = d.random_axes(d.one_of(1, 1, 1, 1, 2))
        need(elements([*axes, *(size for k, size in enumerate(x.axes) if k not in places)]) <= MOST_ELEMENTS)
        for k in places:
            parts[k] = _indices(d, x, k, axes if k == places[0] or d.chance(0.8) else ())
    else:
        for k in places:
            parts[k] = _indices(d, x, k, ()) if d.chance(0.35) else _slice(d)
    if d.chance(0.07):
        parts.insert(d.rng.randint(0, len(parts)), "None")
    return ", ".join(parts)


@form(13)
def index(d, x=None):
    x = x or array(d)
    return d.let(f"{x}[{key_into(d, x)}]", may_fail=0.15)


@form(9)
def write(d, x=None):
    x = x or array(d)
    part = index(d, x)
    if d.chance(0.3):
        d.let(f"{d.rng.choice(_COMMON).format(part)} * {d.partner(part, False)}")
    value = d.one_of(d.partner(part, False), d.partner(part, False), d.shaped(part.axes), 1)
    d.terms.remove(part)
    d.terms.insert(0, part)
    return d.let(f"T.{d.one_of('set', 'inc')}_subtensor({part}, {value})")
