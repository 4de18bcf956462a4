"""The scalar functions that run one element at a time: the C library's, SciPy's, and our own series."""

from __future__ import annotations

import math
from collections.abc import Callable

from croton.backends.cpu.ir import Cell, Value
from croton.ops import special

Emitter = Callable[..., Value]


def _lane_by_lane(on_doubles: Emitter) -> Emitter:
    def emit(*operands: Value) -> Value:
        f, lanes, dtype = operands[0].function, operands[0].lanes, operands[0].dtype
        spaces = [f.stack(x.type) for x in operands]
        for space, x in zip(spaces, operands):
            space.store(x)
        with f.loop(0, lanes) as lane:
            result = on_doubles(*(space.at(lane, dtype).load(dtype).to("float64") for space in spaces))
            spaces[0].at(lane, dtype).store(result.to(dtype))
        return spaces[0].load(dtype, lanes)

    return emit


def c_library(name: str) -> Emitter:
    return _lane_by_lane(lambda *operands: operands[0].function.call(name, "float64", operands))


def scipy_special(name: str) -> Emitter:
    """A function of `scipy.special.cython_special`, on doubles."""

    def call(*operands: Value) -> Value:
        f = operands[0].function
        return f.call(f"special{len(operands)}_{name}", "float64", [*operands, f.constant(0, "int32")])

    return _lane_by_lane(call)


def _hurwitz_zeta(s: Value, start: Value) -> Value:
    """Below zero, by the reflection in `ops.special`."""
    f, is_negative = s.function, start < 0
    whole, total = f.intrinsic("floor", start), Cell(s.like(0))
    with f.loop(0, is_negative.select(f.constant(3), 1)) as k:
        x = k.eq(0).select(is_negative.select(start - whole, start), k.eq(1).select(whole + 1, 1) - start)
        weight = Cell(s.like(1))
        with f.when(k > 0, rare=True):
            weight.set(f.call("pow", "float64", [s.like(-1), s + k.to("float64") - 1]))
        total.set(total.get() + weight.get() * _zeta_of_positive(s, x))
    return total.get()


def _zeta_of_positive(s: Value, start: Value) -> Value:
    """The first terms one by one, then the Euler-Maclaurin formula."""
    f = s.function
    total, x = Cell(s.like(0)), Cell(start)
    with f.forever() as done:
        with f.when(~(x.get() < (s < 50).select(s, 50) + 15)):
            f.jump(done)
        total.set(total.get() + f.call("pow", "float64", [x.get(), -s]))
        x.set(x.get() + 1)
    end = x.get()
    series, term = 1 / (s - 1) + 0.5 / end, s / (end * end)
    for k, bernoulli in enumerate((1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6), 1):
        series = series + term * (bernoulli / math.factorial(2 * k))
        term = term * (s + (2 * k - 1)) * (s + 2 * k) / (end * end)
    return total.get() + series * f.call("pow", "float64", [end, 1 - s])


FUNCTIONS: dict[str, Emitter] = {
    **{"arc" + name: c_library("a" + name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")},
    "gamma": c_library("tgamma"),
    **{name: scipy_special(name) for name in ("erfinv", "erfcinv", *special.FROM_SCIPY)},
    "zeta": _lane_by_lane(_hurwitz_zeta),
}
