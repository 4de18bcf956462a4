"""NumPy's own samplers, called on a PCG64 whose state is one of our arrays. They check nothing, so we do."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from croton.backends.cpu.llvm.writer import Cell, Function, Module, Register
from croton.backends.cpu.routines.call import NativeArray, NativeCall
from croton.backends.cpu.routines.support import clear, count, release_gil_for
from croton.ops.draws import INCREMENT, NOT_A_STATE, POSITION, SPARE, STATE_WORDS, Draw, ForeignState

# O'Neill, "PCG: a family of simple fast space-efficient statistically good algorithms" (2014): XSL RR 128/64.
_MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645
_COST = 32  # of one number, in multiply-adds
_BINOMIAL_WORDS = 32  # room for NumPy's `binomial_t`, which has 17
_LARGEST_RATE = 2**63 - 10 * math.sqrt(2**63)
_MOST_IN_AN_URN = 10**9


def _next_word(state: Register) -> Register:
    f, place = state.function, state.at(POSITION, "uint64")

    def wide(instruction: str) -> str:
        """The writer has no integers of 128 bits."""
        return "i128 " + f.assign("uint64", 1, instruction).ref

    position, step = (wide(f"load i128, {state.at(k, 'uint64')}, align 8") for k in (POSITION, INCREMENT))
    product = wide(f"mul {position}, {_MULTIPLIER}")
    f.emit(f"store {wide(f'add {product}, {step.split()[1]}')}, {place}, align 8")
    low, high = place.load("uint64"), place.at(1, "uint64").load("uint64")
    return f.intrinsic("fshr", mixed := low ^ high, mixed, high >> 58)


def _define_generator(module: Module) -> None:
    with module.defining("pcg_word", "uint64", ["ptr"]) as f:
        f.ret(_next_word(*f.parameters))
    with module.defining("pcg_fraction", "float64", ["ptr"]) as f:
        f.ret((_next_word(*f.parameters) >> 11).to("int64").to("float64") * 2.0**-53)
    with module.defining("pcg_half", "uint32", ["ptr"]) as f:
        flag = f.parameters[0].at(SPARE, "uint64")
        with f.when(flag.load("uint32").ne(0)):
            flag.store(f.constant(0, "uint32"))
            f.ret(flag.at(1, "uint32").load("uint32"))
        word = _next_word(*f.parameters)
        flag.store(word & -(1 << 32) | 1)
        f.ret(word.to("uint32"))


def _generator(call: NativeCall) -> Register:
    """NumPy's `bitgen_t`, which moves the resulting state on from the given one."""
    f, state = call.function, call.results[0].pointer
    for k in range(STATE_WORDS):
        state.at(k, "uint64").store(call.arguments[0].pointer.at(k, "uint64").load("uint64"))
    # With an even increment the numbers may be all zeros, and a sampler that rejects those would never end.
    with f.when((state.at(INCREMENT, "uint64").load("uint64") & 1).eq(0), rare=True):
        call.fail(ForeignState, NOT_A_STATE)
    if not f.module.defines("pcg_word"):
        _define_generator(f.module)
    fields = [state, *map(f.symbol, ("pcg_word", "pcg_half", "pcg_fraction", "pcg_word"))]
    generator = f.stack(f"[{len(fields)} x ptr]")
    for k, field in enumerate(fields):
        generator.at(k, "ptr").store(field)
    return generator


class _Refusal(NamedTuple):
    is_due: Register
    needed: str


def _not_negative(x: Register, name: str) -> _Refusal:
    """As in NumPy, NaN passes and -0.0 does not."""
    return _Refusal((x.view("int64") < 0) & x.eq(x), f"{name} >= 0")


def _positive(x: Register, name: str) -> _Refusal:
    return _Refusal(x <= 0, f"{name} > 0")


def _chance(p: Register, may_be_zero: bool = True) -> _Refusal:
    return _Refusal(~((p >= 0 if may_be_zero else p > 0) & (p <= 1)), "0 <= p <= 1" if may_be_zero else "0 < p <= 1")


def _for_negative_binomial(n: Register, p: Register) -> Iterator[_Refusal]:
    yield _Refusal(~(n > 0), "n > 0")
    yield _chance(p, may_be_zero=False)
    rate = (1 - p) / p * (n + 10 * n.function.intrinsic("sqrt", n))
    yield _Refusal(rate > _LARGEST_RATE, "an n and a p whose draws fit in int64")


def _for_urn(good: Register, bad: Register, taken: Register) -> Iterator[_Refusal]:
    yield _Refusal((good | bad | taken) < 0, "counts >= 0")
    yield _Refusal((good >= _MOST_IN_AN_URN) | (bad >= _MOST_IN_AN_URN), "ngood and nbad below 10**9")
    yield _Refusal(good + bad < taken, "nsample <= ngood + nbad")


_Checks: TypeAlias = Callable[[Sequence[Register]], Sequence[_Refusal]]
_CHECKS: dict[str, _Checks] = {
    **dict.fromkeys(("random", "standard_normal"), lambda x: []),
    **dict.fromkeys(("laplace", "logistic", "normal", "exponential"), lambda x: [_not_negative(x[-1], "scale")]),
    "lognormal": lambda x: [_not_negative(x[1], "sigma")],
    "vonmises": lambda x: [_not_negative(x[1], "kappa")],
    "weibull": lambda x: [_not_negative(x[0], "shape")],
    "gamma": lambda x: [_not_negative(x[0], "shape"), _not_negative(x[1], "scale")],
    "standard_t": lambda x: [_positive(x[0], "df")],
    "beta": lambda x: [_positive(x[0], "a"), _positive(x[1], "b")],
    "wald": lambda x: [_positive(x[0], "mean"), _positive(x[1], "scale")],
    "uniform": lambda x: [_not_negative(x[1] - x[0], "high - low")],
    "triangular": lambda x: [
        _Refusal((x[0] > x[1]) | (x[1] > x[2]), "left <= mode <= right"),
        _Refusal(x[0].eq(x[2]), "left < right"),
    ],
    "geometric": lambda x: [_chance(x[0], may_be_zero=False)],
    "poisson": lambda x: [_Refusal(~((x[0] >= 0) & (x[0] <= _LARGEST_RATE)), "0 <= lam <= 9.2e18")],
    "binomial": lambda x: [_Refusal(x[0] < 0, "n >= 0"), _chance(x[1])],
    "negative_binomial": lambda x: list(_for_negative_binomial(*x)),
    "hypergeometric": lambda x: list(_for_urn(*x)),
    "integers": lambda x: [_Refusal(x[0] >= x[1], "low < high")],
}


def _refuse(call: NativeCall, refusal: _Refusal, index: Register, error: type[Exception] = ValueError) -> None:
    with call.function.when(refusal.is_due, rare=True):
        where = " at element {}" if call.results[1].shape else ""
        call.fail(error, f"A {call.name} needs {refusal.needed}, which does not hold{where}.", [index])


def _element(x: NativeArray, index: Register) -> Register:
    return (x.pointer.at(index, x.dtype) if x.shape else x.pointer).load(x.dtype)


def _binomial_memory(f: Function) -> Register:
    """Where NumPy keeps what it worked out for the last n and p."""
    memory = f.stack(f"[{_BINOMIAL_WORDS} x i64]")
    memory.store(f.constant(0))
    return memory


def _multinomials(call: NativeCall, generator: Register) -> None:
    f, (trials, chances), counts = call.function, call.arguments[-2:], call.results[1]
    memory, width = _binomial_memory(f), counts.shape[-1]
    _refuse(call, _Refusal(width.eq(0), "at least one outcome"), width)
    with call.poller.loop(count(f, counts.shape[:-1]), _COST * _COST) as row:
        n, start = _element(trials, row), row * width
        _refuse(call, _Refusal(n < 0, "n >= 0"), start)
        # A compensated sum, since a plain one of many terms could err by more than is allowed.
        total, lost, before_last = (Cell(f.constant(0, "float64")) for _ in range(3))
        with f.loop(start, start + width) as k:
            _refuse(call, _chance(p := _element(chances, k)), k)
            before_last.set(before := total.get())
            total.set(before + (term := p - lost.get()))
            lost.set(total.get() - before - term)
        _refuse(call, _Refusal(before_last.get() > 1 + 1e-12, "sum(p[:-1]) <= 1"), start)
        target = counts.pointer.at(start, "int64")
        clear(target, width, "int64")
        f.call(
            "random_multinomial", "void", [generator, n, target, chances.pointer.at(start, "float64"), width, memory]
        )


def draw(call: NativeCall) -> None:
    f, op, numbers = call.function, call.op(Draw), call.results[1]
    name, total, generator = op.sampler, count(call.function, numbers.shape), _generator(call)
    release_gil_for(call, total, f.constant(_COST))
    if name == "multinomial":
        _multinomials(call, generator)
        return
    memory = _binomial_memory(f) if name == "binomial" else generator
    with call.poller.loop(total, _COST) as k:
        x = [_element(parameter, k) for parameter in call.arguments[1 + len(op.pattern) :]]
        if name == "uniform":
            is_finite = f.intrinsic("fabs", x[1] - x[0]) < math.inf
            _refuse(call, _Refusal(~is_finite, "a finite range"), k, OverflowError)
        for refusal in _CHECKS[name](x):
            _refuse(call, refusal, k)
        match name:
            case "random":
                callee = "standard_uniform"
            case "uniform":
                callee, x = name, [x[0], x[1] - x[0]]
            case "binomial":
                callee, x = name, [x[1], x[0], memory]
            case "integers":
                callee, x = "bounded_uint64", [x[0], x[1] - 1 - x[0], f.constant(0), f.constant(0, "int32")]
            case _:
                callee = name
        numbers.pointer.at(k, numbers.dtype).store(f.call(f"random_{callee}", numbers.dtype, [generator, *x]))
