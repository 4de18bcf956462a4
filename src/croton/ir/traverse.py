"""Walking and rewriting nested blocks. Branches nest a thousand deep, so none of this recurses."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

from croton.ir.places import Slot
from croton.ir.program import Assignment, Block, Branch, Instruction, Kernel, Program, Repeat

Descent: TypeAlias = Iterator["Descent"]


def descend(work: Descent) -> None:
    """A trampoline. Where a function would call itself it yields that call, and is resumed when the call is over."""
    stack = [work]
    while stack:
        if (inner := next(stack[-1], None)) is None:
            stack.pop()
        else:
            stack.append(inner)


def walk(*blocks: Block) -> Iterator[Instruction]:
    """Every instruction in order, each before those inside it."""
    pending = [instruction for block in blocks for instruction in block][::-1]
    while pending:
        instruction = pending.pop()
        yield instruction
        for inner in reversed(instruction.blocks()):
            pending += reversed(inner)


def rewrite_blocks(program: Program, rule: Callable[[Block], Block]) -> Program:
    """Replace each block by what the rule gives for it, after doing so inside it."""

    def rewritten(block: Block, found: list[Block]) -> Descent:
        changed: dict[Instruction, Instruction] = {}
        for instruction in block:
            if blocks := instruction.blocks():
                inner: list[Block] = []
                yield from (rewritten(old, inner) for old in blocks)
                changed[instruction] = instruction.with_blocks(inner)
        found.append(rule([changed.get(x, x) for x in block] if changed else block))

    blocks: list[Block] = []
    descend(rewritten(block, blocks) for block in program.blocks())
    return program.with_blocks(blocks)


def rewrite(program: Program, rule: Callable[[Instruction], Iterable[Instruction]]) -> Program:
    """Replace each instruction by what the rule gives for it, after doing so inside it."""
    return rewrite_blocks(program, lambda block: [new for instruction in block for new in rule(instruction)])


def fresh_numbers(program: Program) -> Iterator[int]:
    """For new slots and buffers."""
    given = [place for x in (*program.inputs, *program.results) for place in (x.place, *x.shape)]
    places = [*given, *(place for x in walk(*program.blocks()) for place in x.places())]
    return itertools.count(max([place.number for place in places], default=0) + 1)


def is_recurrence(instruction: Instruction) -> bool:
    """Whether it is a loop whose body is all scalars, which a back end can keep in registers."""
    return isinstance(instruction, Repeat) and all(
        (isinstance(inner, Kernel) and not inner.loops)
        or (isinstance(inner, Assignment) and isinstance(inner.target, Slot))
        or isinstance(inner, Branch)
        for inner in walk(instruction.body)
    )
