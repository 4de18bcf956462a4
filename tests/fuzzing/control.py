"""The forms with branches, loops, gradients and updates."""

from croton.graph.traverse import toposort
from fuzzing.draft import MOST_ELEMENTS, elements, need
from fuzzing.forms import condition, converted, form, grow, same_type, small_integer, write


@form(6)
def branch(d):
    test = d.pick(lambda x: x.dtype == "bool", 0, fresh=0) if d.chance(0.25) else d.let(condition(d))
    x = d.pick()
    if d.chance(0.3):
        x = d.let(f"T.tanh({x})")
    y = d.shaped(x.axes) if d.chance(0.8) else d.pick(ndim=x.ndim)
    sides = [str(x), str(y) if y.dtype == x.dtype else f"{y}.astype({x.dtype!r})"]
    d.rng.shuffle(sides)
    return d.let(f"ifelse({test}, {sides[0]}, {sides[1]})")


def _row_of(d, x):
    zeros = f"T.zeros([1, {', '.join(f'{x}.shape[{k}]' for k in range(1, x.ndim))}], {x.dtype!r})"
    row = f"T.concatenate([{x}, {zeros}])[0]"
    return d.stand_in(f"T.patternbroadcast({row}, {x.pattern[1:]})", x.failing)


@form(7)
def loop(d):
    need(d.depth < 2)
    longest = 9 if d.depth or d.is_small else 40
    sequences, starts, parameters, carries = [], [], [], []
    for _ in range(d.one_of(0, 1, 1, 1, 2)):
        x = d.pick(lambda x: x.ndim and max(x.axes[0]) <= longest)
        need(elements([(longest,) * d.calls, *x.axes[1:]]) <= 4 * MOST_ELEMENTS)
        taps = d.one_of([-1, 0], [1], [-2, 1]) if d.chance(0.15) else [0]
        sequences.append(str(x) if taps == [0] else f"dict(input={x}, taps={taps})")
        parameters += [_row_of(d, x) for _ in taps]
    for _ in range(d.one_of(0, 1, 1, 1, 2, 3)):
        x = d.pick(lambda x: x.size * longest <= 4 * MOST_ELEMENTS)
        start = d.one_of(str(x), str(x), f"T.zeros_like({x})")
        taps = d.one_of([-2, -1], [-1, -3], [-2]) if d.chance(0.2) else [-1]
        rows = ", ".join([start, f"{x} * {x}", str(x)][: -min(taps)])
        starts.append(start if taps == [-1] else f"dict(initial=T.stack([{rows}]), taps={taps})")
        lags = [d.stand_in(str(x), x.failing) for _ in taps]
        parameters += lags
        carries.append((lags[0], d.one_of("any", "any", "sum", "write")))
    options = [f"n_steps={d.one_of(0, 1, 2, 3, *[small_integer(d, 5)] * 3)}"] * (not sequences or d.chance(0.1))
    options += ["go_backwards=True"] * d.chance(0.2)
    options += ["truncate_gradient=2"] * (not d.is_smooth and d.chance(0.05))
    counted = d.leaf(d.pick(lambda x: x.size < 30_000).axes, maker="state") if d.chance(0.15) else None
    name = _step_function(d, parameters, carries, plain := max(d.one_of(0, 0, 1, 2), not carries), counted)
    starts += ["None"] * plain
    call = ", ".join([name, f"[{', '.join(sequences)}]", f"[{', '.join(starts)}]", *options, "return_list=True"])
    results = d.define("r", f"scan({call})")
    for k in range(len(starts)):
        reading = d.one_of("", "", "", "[-1]", "[-1]", ".sum(0)", "[-2:]", "[::-1]")
        term = d.let(f"{results}[0][{k}]{reading}", may_fail=0.7)
    return d.let(f"{results}[1][{counted}]", may_fail=1) if counted else term


def _step_function(d, parameters, carries, plain, counted):
    sums = [carry for carry, style in carries if style == "sum"]
    with d.function(*parameters) as step:
        d.terms += [x for x in parameters if x not in sums]
        grow(d, d.rng.randint(1, 2 if d.is_small else 5))
        results = [_next_value(d, carry, style) for carry, style in carries]
        results += [str(d.pick(lambda x: x.ndim < 4 and x.size < 30_000, fresh=0)) for _ in range(plain)]
        updates = f", {{{counted}: {_next_value(d, counted, d.one_of('any', 'sum', 'write'))}}}" if counted else ""
        stop = f", until({condition(d)})" * d.chance(0.15)
        step.result = f"[{', '.join(results)}]{updates}{stop}"
    return step.name


def _next_value(d, carry, style):
    if style == "write" and carry.ndim:
        return same_type(d, carry, write(d, carry))
    other = d.partner(carry, False)
    if style == "sum":
        return same_type(d, carry, d.let(f"{carry} + {other}"))
    source = d.one_of(f"T.tanh({carry} * 0.5 + {other})", f"{carry} * {other}", f"{d.shaped(carry.axes)}", None)
    if carry.kind != "f" and "tanh" in (source or "tanh"):
        source = f"{other} - {carry}"  # whether a tanh near 1 truncates to 1 is a matter of rounding
    if source is None and carry.ndim:
        source = f"T.tanh(T.dot({carry}, {d.shaped(carry.axes[-1:] * 2)}) + {other})"
    return same_type(d, carry, d.let(source or f"{other} - {carry}"))


def cost_of(d, terms):
    floats = [x for x in terms if x.kind == "f"]
    need(floats)
    return d.let(" + ".join(d.one_of("T.tanh({}).sum()", "T.sin({}).sum()", "{}.sum()").format(x) for x in floats))


def gradient_of(d, cost, x):
    need(len(toposort([cost.variable])) < d.most_nodes)
    return d.let(f"grad({cost}, {x}, disconnected_inputs='ignore')", may_fail=1, valid=True, like=x)


@form(1.5)
def gradient(d):
    """Anywhere in a graph, a loop's step included."""
    cost = cost_of(d, [d.pick(fresh=0)])
    return gradient_of(d, cost, d.pick(lambda x: x.kind == "f" and x is not cost, fresh=0))


@form(0.7)
def directional_derivative(d):
    y, x = d.pick(lambda x: x.kind == "f", fresh=0), d.pick(lambda x: x.kind == "f", fresh=0)
    return d.let(f"T.Rop({y}, {x}, {same_type(d, x)}, disconnected_outputs='ignore')")


@form(0.7)
def substitution(d):
    """A copy of a graph with one value replaced. The copies of its loops share their scopes with the originals."""
    y, x = d.pick(fresh=0), d.pick(lambda x: x.name[0] != "c", fresh=0)
    need(not d.depth)
    return d.let(f"clone({y}, {{{x}: {same_type(d, x)}}})")


@form(0.15)
def long_chain(d):
    """More work than one kernel takes."""
    need(not d.is_small)
    x = d.pick(lambda x: x.kind == "f" and x.size < 300)
    y, name = d.partner(x, False), d.new_name("f")
    body = f"for k in range({d.one_of(20, 70)}):\n        h = {d.one_of('T.sin(h)', 'h / 2')} + {y} * k\n    return h"
    d.lines.append(f"def {name}(h):\n    {body}")
    d.run(d.lines[-1])
    return d.let(f"{name}({x})")


def update(d):
    """A shared variable, and an expression for its new value."""
    style = d.one_of("any", "write", "write", "product", "product", "resize", "step", "descent", "descent")
    shared = [x for x in d.leaf_terms if x.name[0] == "s"]
    variable = d.rng.choice(shared) if shared and d.chance(0.6) else d.leaf(d.pick().axes, maker="state")
    if style == "write" and variable.ndim:
        return variable, same_type(d, variable, write(d, variable))
    if style == "product" and variable.ndim == 2:
        inner = d.rng.choice(d.lengths)
        need(elements([*variable.axes, inner]) <= 40 * MOST_ELEMENTS)
        a, b = d.shaped((inner, variable.axes[0]), variable.dtype), d.shaped((inner, variable.axes[1]), variable.dtype)
        scale = d.one_of("", "0.5 * ", f"{d.shaped((), variable.dtype)} * ")
        return variable, same_type(d, variable, d.let(f"{variable} {d.one_of('+', '-')} {scale}T.dot({a}.T, {b})"))
    if style == "descent" and variable.kind == "f":
        slope = gradient_of(d, cost_of(d, d.terms[-2:]), variable)
        return variable, same_type(d, variable, d.let(f"{variable} - 0.25 * {slope}"))
    if style == "resize" and not variable.units:
        return variable, converted(d.pick(ndim=variable.ndim), variable)
    if style == "step":
        return variable, same_type(d, variable, d.let(f"{variable} - 0.5 * {d.partner(variable, False)}"))
    return variable, same_type(d, variable)
