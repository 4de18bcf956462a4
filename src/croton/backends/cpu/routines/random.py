"""MRG31k3p, with a stream in each lane. Its multipliers are sums of powers of two, so 32-bit shifts do all the work."""

from __future__ import annotations

from collections.abc import Sequence

from croton.backends.cpu.llvm.writer import Cell, Register, smaller
from croton.backends.cpu.routines.call import NativeCall
from croton.backends.cpu.routines.support import copy, release_gil_for
from croton.ops.random import MODULI, STATE_WORDS, UNIT

_LANES = 8


def _reduced(x: Register, modulus: int) -> Register:
    """Of a number below twice the modulus."""
    return x.function.intrinsic("umin", x, x - modulus)


def _shifted(x: Register, bits: int, modulus: int) -> Register:
    """x * 2**bits. What passes bit 31 comes back in, times the amount by which the modulus falls short of 2**31."""
    overflow, shortfall = x >> (31 - bits), 2**31 - modulus
    kept = (x << bits) & (2**31 - 1)
    return kept | overflow if shortfall == 1 else _reduced(kept + overflow * shortfall, modulus)


def _step(state: Sequence[Register]) -> tuple[list[Register], Register]:
    """The next state, and an integer from 1 to the first modulus."""
    (x1, x2, x3, y1, y2, y3), (m, n) = state, MODULI
    x = _reduced(_reduced(_shifted(x2, 22, m) + _shifted(x3, 7, m), m) + x3, m)
    y = _reduced(_reduced(_shifted(y1, 15, n) + _shifted(y3, 15, n), n) + y3, n)
    return [x, x1, x2, y, y1, y2], (x.to("int32") > y.to("int32")).select(x - y, x - y + m).to("int32")


def _advance(call: NativeCall, stream: Register, lanes: int, draws: Register) -> None:
    """Draw from adjacent streams."""
    (old, _), (new, numbers) = call.arguments, call.results
    words = old.pointer.at(stream * STATE_WORDS, "int32").load("uint32", lanes * STATE_WORDS)
    cells = [Cell(words.shuffle(range(k, words.lanes, STATE_WORDS))) for k in range(STATE_WORDS)]
    with call.poller.loop(draws, cost=_LANES) as draw:
        following, integer = _step([cell.get() for cell in cells])
        for cell, value in zip(cells, following):
            cell.set(value)
        place = numbers.pointer.at(draw * old.shape[0] + stream, numbers.dtype)
        place.store(integer.to(numbers.dtype) * UNIT[numbers.dtype])
    target = new.pointer.at(stream * STATE_WORDS, "int32")
    if lanes == 1:
        for k, cell in enumerate(cells):
            target.at(k, "int32").store(cell.get())
        return
    pairs = [a.get().shuffle(range(2 * lanes), b.get()) for a, b in zip(cells[::2], cells[1::2])]
    first, second = (pair.shuffle(range(4 * lanes), other) for pair, other in (pairs[:2], pairs[2:] * 2))
    target.store(first.shuffle([k * lanes + lane for lane in range(lanes) for k in range(STATE_WORDS)], second))


def mrg_uniform(call: NativeCall) -> None:
    f, old, (new, numbers) = call.function, call.arguments[0], call.results
    streams, total = old.shape[0], numbers.shape[0]
    release_gil_for(call, total, f.constant(4))
    used, longer = smaller(streams, total), total % streams
    # The first streams give one number more than the rest.
    with f.loop(0, 2) as part:
        start, stop = part.eq(0).select(0, longer), part.eq(0).select(longer, used)
        draws, middle = total / streams + 1 - part, start + ((stop - start) & -_LANES)
        for first, last, lanes in ((start, middle, _LANES), (middle, stop, 1)):
            with f.loop(first, last, lanes) as stream:
                _advance(call, stream, lanes, draws)
    unused = [x.pointer.at(used * STATE_WORDS, "int32") for x in (new, old)]
    copy(unused[0], unused[1], (streams - used) * STATE_WORDS, "int32")
