"""Walking and rewriting nested blocks. Branches nest a thousand deep, so none of this recurses."""

from __future__ import annotations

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


def rewrite(program: Program, rule: Callable[[Instruction], Iterable[Instruction]]) -> Program:
    """Replace each instruction by what the rule gives for it, after doing so inside it."""

    def rewritten(block: Block, new: list[Instruction]) -> Descent:
        for instruction in block:
            if blocks := instruction.blocks():
                inner: list[list[Instruction]] = [[] for _ in blocks]
                yield from map(rewritten, blocks, inner)
                instruction = instruction.with_blocks(inner)
            new += rule(instruction)

    blocks: list[list[Instruction]] = [[] for _ in program.blocks()]
    descend(map(rewritten, program.blocks(), blocks))
    return program.with_blocks(blocks)


def is_recurrence(instruction: Instruction) -> bool:
    """Whether it is a loop whose body is all scalars, which a back end can keep in registers."""
    return isinstance(instruction, Repeat) and all(
        (isinstance(inner, Kernel) and not inner.loops)
        or (isinstance(inner, Assignment) and isinstance(inner.target, Slot))
        or isinstance(inner, Branch)
        for inner in walk(instruction.body)
    )
