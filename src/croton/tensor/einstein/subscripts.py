"""Reading the two spellings of `einsum`'s subscripts.

An index is a number. Letters are 0 to 51, capitals first, and the axes under an ellipsis count back from -1.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from string import ascii_lowercase, ascii_uppercase
from typing import TypeAlias

from croton.tensor.conversion import whole_number

Written: TypeAlias = list[int | None]  # None is an ellipsis

_LETTERS = ascii_uppercase + ascii_lowercase


def _term(text: str) -> Written:
    marks = text.replace("...", "\0")
    if strays := [mark for mark in marks if mark not in _LETTERS + "\0"]:
        raise ValueError(f"The subscripts of einsum are letters and '...', but {text!r} holds {strays[0]!r}.")
    return [None if mark == "\0" else _LETTERS.index(mark) for mark in marks]


def from_text(text: str) -> tuple[list[Written], Written | None]:
    """The subscripts of each operand, and of the result if they are given."""
    inputs, arrow, output = text.replace(" ", "").partition("->")
    return [_term(term) for term in inputs.split(",")], _term(output) if arrow else None


def from_list(items: object) -> Written:
    if not isinstance(items, list | tuple | range):
        raise TypeError(f"einsum takes a string first, or a list of indices after each operand, not {items!r}.")
    written = [None if item is Ellipsis else whole_number(item, "An index of einsum") for item in items]
    if any(index is not None and index < 0 for index in written):
        raise ValueError(f"The indices of einsum cannot be negative, but these are {items}.")
    return written


def _spelled_out(written: Written, hidden: int) -> list[int]:
    if written.count(None) > 1:
        raise ValueError("An operand or result of einsum can have only one ellipsis (...).")
    return [index for item in written for index in (range(-hidden, 0) if item is None else [item])]


def resolved(
    inputs: Sequence[Written], output: Written | None, ranks: Sequence[int]
) -> tuple[list[list[int]], list[int]]:
    """An index for each axis of each operand, and of the result."""
    if len(inputs) != len(ranks):
        raise ValueError(f"einsum has subscripts for {len(inputs)} operand(s), but was given {len(ranks)}.")
    terms = []
    for position, (written, rank) in enumerate(zip(inputs, ranks)):
        named = len(written) - written.count(None)
        terms.append(_spelled_out(written, rank - named))
        if len(terms[-1]) != rank:
            raise ValueError(f"Operand {position} of einsum has {rank} dimension(s), but {named} subscript(s).")
    counts = Counter(index for term in terms for index in term)
    hidden = sum(index < 0 for index in counts)
    if output is None:
        return terms, sorted(index for index, count in counts.items() if index < 0 or count == 1)
    if hidden and None not in output:
        raise ValueError("The operands of einsum have axes under an ellipsis (...), so its result needs one too.")
    result = _spelled_out(output, hidden)
    for position, index in enumerate(result):
        if index not in counts or index in result[:position]:
            fault = "repeats an earlier one" if index in counts else "is in no operand"
            raise ValueError(f"The subscript of axis {position} of the result of einsum {fault}.")
    return terms, result
