"""A call's key, worked out natively as `Versions.key` does. See Note [Versions].

The table has the counts of classes, equalities and openings, and then a row for each. A length in it is a position in
the frame.
"""

from __future__ import annotations

from collections.abc import Callable

from croton.backends.cpu.frame import null, word
from croton.backends.cpu.llvm.writer import Cell, Module, Register
from croton.ir.versions import MOST_CLASSES, MOST_FACTORS, Length, Versions

_OPENINGS, _CLASSES, _EQUALITIES, _HEAD = range(4)
_SHORT, _LONGEST, _LEAST, _IS_VALUE, _FACTORS = range(5)  # an opening's words; the first and fourth are sets of bits
_OPENING_WORDS = _FACTORS + MOST_FACTORS


def version_table(versions: Versions, position: Callable[[Length], int]) -> list[int]:
    if not versions.openings:
        return []
    equalities = [(members[0], other) for members in versions.classes for other in members[1:]]
    table = [len(versions.openings), len(versions.classes), len(equalities)]
    for short, longest, factors, least in versions.openings:
        values = sum(1 << k for k, factor in enumerate(factors) if factor.axis is None)
        padded: list[Length] = [*factors, *[1] * (MOST_FACTORS - len(factors))]
        table += [sum(1 << k for k in short), longest, least, values, *map(position, padded)]
    leaders = [position(members[0]) for members in versions.classes]
    return [*table, *leaders, *(position(length) for pair in equalities for length in pair)]


def define_versions(module: Module) -> None:
    """(frame, table) -> the key as a bytes object with a byte for each class, or null for the general version."""
    with module.defining("version_key", "ptr", ["ptr", "ptr"]) as f:
        frame, table = f.parameters
        count, fixed = word(table, _CLASSES), Cell(f.constant(0))
        leaders = table.at(word(table, _OPENINGS) * _OPENING_WORDS + _HEAD, "int64")

        def length(positions: Register, index: Register | int) -> Register:
            return word(frame, word(positions, index))

        with f.loop(0, word(table, _OPENINGS)) as k:
            opening, work = table.at(k * _OPENING_WORDS + _HEAD, "int64"), f.constant(1, "float64")
            for number in range(MOST_FACTORS):
                factor = length(opening, _FACTORS + number)
                # Only the low half of a scalar's word is sure to be set.
                is_value = (word(opening, _IS_VALUE) & (1 << number)).ne(0)
                work = work * is_value.select(factor.to("int32").to("int64"), factor).to("float64")
            with f.when(work >= word(opening, _LEAST).to("float64")):
                met = Cell(word(opening, _SHORT))
                with f.loop(0, count) as j, f.when(((word(opening, _SHORT) >> j) & 1).ne(0)):
                    is_short = (length(leaders, j) >= 1) & (length(leaders, j) <= word(opening, _LONGEST))
                    met.set(is_short.select(met.get(), 0))
                fixed.set(fixed.get() | met.get())
        with f.when(fixed.get().eq(0)):
            f.ret(null(f))
        pairs = leaders.at(count, "int64")
        with f.loop(0, word(table, _EQUALITIES) * 2, 2) as k, f.when(length(pairs, k).ne(length(pairs, k + 1))):
            f.ret(null(f))
        key = f.stack(f"[{MOST_CLASSES} x i8]")
        with f.loop(0, count) as j:
            key.at(j).store((((fixed.get() >> j) & 1) * length(leaders, j)).to("int8"))
        f.ret(f.call("PyBytes_FromStringAndSize", "ptr", [key, count]))
