"""A program as a flat list of entries with jumps. Every back end runs this list, and every profile counts by it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from croton.ir import program as P
from croton.ir.places import Slot
from croton.ir.traverse import Descent, descend


class Kind(Enum):
    RESERVE = "reserve"
    FILL = "fill"
    COPY = "copy"
    MOVE = "move"
    KERNEL = "kernel"
    GEMM = "gemm"
    ROUTINE = "routine"  # a call that the back end has code for
    PYTHON = "python"  # a call that it has none for
    RECURRENCE = "recurrence"  # a whole loop as one piece of code
    BLOCKS = "blocks"  # runs the entries up to END_BLOCK for each block of rows, and jumps past them
    END_BLOCK = "end block"
    BRANCH = "branch"  # jumps to the false side unless the condition holds
    TAKEN = "taken"  # ends the true side, and jumps past the false one
    LOOP = "loop"  # jumps past the loop if it has no steps
    ITERATE = "iterate"  # ends a step, and jumps back if there is another
    FORCE = "force"  # jumps to a thunk that has not run
    RETURN = "return"  # from a thunk
    END = "end"  # of a phase
    TRANSFER = "transfer"  # to or from a device: only profiles have these


@dataclass(slots=True)
class Entry:
    """`parent` is the number of the enclosing loop or branch, and `side` which of its blocks this is in."""

    kind: Kind
    instruction: P.Instruction
    parent: int | None
    side: int = 0
    jump: int = -1


class Listing(NamedTuple):
    entries: list[Entry]
    setup: int  # where each phase starts
    main: int
    commit: int


_NOTHING = P.Instruction()
_PLAIN: dict[type[P.Instruction], Kind] = {
    P.Reserve: Kind.RESERVE,
    P.Fill: Kind.FILL,
    P.Copy: Kind.COPY,
    P.Move: Kind.MOVE,
    P.Handover: Kind.MOVE,
    P.Kernel: Kind.KERNEL,
    P.Gemm: Kind.GEMM,
    P.Force: Kind.FORCE,
}


def flatten(program: P.Program, runs_whole: Callable[[P.Repeat], bool], has_routine: Callable[[str], bool]) -> Listing:
    """The two tests are the back end's choices, which the kinds of the entries then record."""
    entries: list[Entry] = []

    def add(kind: Kind, instruction: P.Instruction, parent: int | None, side: int = 0, jump: int = -1) -> Entry:
        entries.append(Entry(kind, instruction, parent, side, jump))
        return entries[-1]

    def add_block(block: P.Block, parent: int | None, side: int = 0) -> Descent:
        for x in block:
            number = len(entries)
            if isinstance(x, P.Branch):
                test = add(Kind.BRANCH, x, parent, side)
                yield add_block(x.if_true, number)
                taken = add(Kind.TAKEN, x, number)
                test.jump = len(entries)
                yield add_block(x.if_false, number, 1)
                taken.jump = len(entries)
            elif isinstance(x, P.Repeat) and runs_whole(x):
                add(Kind.RECURRENCE, x, parent, side)
            elif isinstance(x, P.Repeat):
                start = add(Kind.LOOP, x, parent, side)
                yield add_block(x.body, number)
                add(Kind.ITERATE, x, number, jump=number + 1)
                start.jump = len(entries)
            elif isinstance(x, P.Blocks):
                start = add(Kind.BLOCKS, x, parent, side)
                yield add_block(x.body, number)
                add(Kind.END_BLOCK, x, number)
                start.jump = len(entries)
            elif isinstance(x, P.Call):
                routine = x.callee.routine
                add(Kind.ROUTINE if routine and has_routine(routine) else Kind.PYTHON, x, parent, side)
            else:
                add(_PLAIN[type(x)], x, parent, side)

    phases, thunks = [], dict[Slot, int]()
    for block in (program.setup, program.main, program.commit):
        phases.append(len(entries))
        descend(add_block(block, None))
        add(Kind.END, _NOTHING, None)
    for done, block in program.thunks.items():
        thunks[done] = len(entries)
        descend(add_block(block, None))
        add(Kind.RETURN, P.Force(done), None)
    for entry in entries if thunks else ():
        if entry.kind is Kind.FORCE and isinstance(entry.instruction, P.Force):
            entry.jump = thunks[entry.instruction.done]
    return Listing(entries, *phases)
