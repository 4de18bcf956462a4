"""NumPy's generators at the edge of a compiled graph.

Note [Generators travel by value]
A PCG64 generator, which is the kind that PyMC makes, travels as its state, so a draw is a pure Op: a graph may use a
generator twice, or in a branch that is not taken. Any other travels as words with an even increment, which name it. A
native draw refuses those, and the linker then compiles the graph again with every draw in Python.
"""

from __future__ import annotations

import copy
import ctypes
import functools
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from croton.graph.types import Array
from croton.ops.draws import INCREMENT, STATE_WORDS, set_state, state_of


def _pcg64_in(generator: object) -> np.random.PCG64 | None:
    bits = generator.bit_generator if type(generator) is np.random.Generator else None
    return bits if type(bits) is np.random.PCG64 else None


class Generators:
    """Those that one call has met, by their increments. They hold what a state lacks: the seeds that `spawn` uses."""

    def __init__(self) -> None:
        self._met: dict[bytes, object] = {}

    def encoded(self, generator: object) -> Array:
        bits = _pcg64_in(generator)
        words = None if bits is None else state_of(bits)
        if words is None or not words[INCREMENT] % 2:
            words = np.zeros(STATE_WORDS, "uint64")
            words[INCREMENT] = 2 * len(self._met)
        self._met[words[INCREMENT:].tobytes()] = generator
        return words

    def decoded(self, words: Array, spent: object = None, taken: Sequence[object] = ()) -> object:
        """A generator with this state. It may be `spent`, changed, but is none of the others that are `taken`."""
        generator = self._met[words[INCREMENT:].tobytes()]
        if (bits := _pcg64_in(generator)) is None or not words[INCREMENT] % 2:
            return generator
        if generator is not spent:
            if all(generator is not x for x in taken) and state_of(bits).tobytes() == words.tobytes():
                return generator
            generator = np.random.Generator(bits := copy.deepcopy(bits))
        set_state(bits, words)
        return generator


@functools.cache
def _state_offset() -> int | None:
    """Where in a PCG64 object its state lies, if that is laid out as ours is."""
    bits = np.random.PCG64(1)
    np.random.Generator(bits).random(dtype="float32")  # which leaves spare bits
    offset = ctypes.string_at(id(bits), type(bits).__basicsize__).find(state_of(bits).tobytes())
    return None if offset % 8 else offset


def _live_state(generator: object) -> Array | None:
    """The memory of a generator's state. It lasts as long as the generator."""
    bits, offset = _pcg64_in(generator), _state_offset()
    if bits is None or offset is None:
        return None
    return np.frombuffer(memoryview((ctypes.c_uint64 * STATE_WORDS).from_address(id(bits) + offset)), "uint64")


def advancing(
    call: Callable[..., list[Array]], otherwise: Callable[..., list[object]], updates: Mapping[int, int]
) -> Callable[..., list[object]]:
    """`call`, where each generator is an input that a result updates. It is read and written where it lies.

    `updates` has the input's position for each such result. This takes a tenth of the time of NumPy's `state`.
    """
    last: list[tuple[int, int, object, Array | None]] = [(*pair, None, None) for pair in updates.items()]

    def wrapped(*values: object) -> list[object]:
        nonlocal last
        arguments, known = list(values), last
        for _, position, generator, words in known:
            if values[position] is not generator:
                last = [(k, j, values[j], _live_state(values[j])) for k, j in updates.items()]
                return wrapped(*values)
            if words is None:
                return otherwise(*values)
            arguments[position] = words
        results: list[object] = call(*arguments)  # type: ignore[assignment]
        for position, _, generator, words in known:
            words[...], results[position] = results[position], generator  # type: ignore[index]
        return results

    return wrapped
