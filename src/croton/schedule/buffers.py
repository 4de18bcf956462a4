"""The stage `plan_buffers`, from live ranges: copies that become moves, shared memory, and fewer reservations."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from croton.ir.places import Buffer, Place, Slot
from croton.ir.program import Block, Blocks, Branch, Copy, Force, Instruction, Move, Program, Repeat, Reserve
from croton.ir.traverse import Descent, descend, rewrite, walk

Size: TypeAlias = tuple[int, tuple[Slot, ...]]  # an element's bytes, and the factors
Touched: TypeAlias = Mapping[Instruction, Sequence[Buffer]]
_LARGEST_SETUP_BYTES = 1 << 24


def plan_buffers(program: Program) -> Program:
    touched = {x: [place for place in x.places() if isinstance(place, Buffer)] for x in walk(*program.blocks())}
    phases = [[*program.main, *program.commit], *program.thunks.values()]
    owners = Counter(buffer for phase in phases for buffer in {y for x in walk(phase) for y in touched[x]})
    # A thunk may run at several points, so what it shares with other code has no live range.
    own = {buffer for buffer, count in owners.items() if count == 1 and buffer.role == "temporary"}
    sizes, last_copies, memory = _fixed_sizes(program), set[Instruction](), dict[Buffer, Buffer]()
    sources = own.intersection(x.source for x in touched if isinstance(x, Copy))
    shareable = {buffer: size for buffer, size in sizes.items() if buffer in own}
    for phase in phases:
        if sources:
            descend(_find_last_copies(phase, set(), sources, touched, last_copies))
        memory |= _shared_memory(phase, touched, shareable)

    def moved(x: Instruction) -> Iterable[Instruction]:
        return [Move(x.target, x.source, operations=x.operations) if isinstance(x, Copy) and x in last_copies else x]

    program = replace(rewrite(program, moved) if last_copies else program, memory=memory)
    return _without_repeated_reservations(_with_reservations_hoisted(program, sizes), sizes)


def _fixed_sizes(program: Program) -> dict[Buffer, Size]:
    """The temporaries that are always reserved with one size."""
    sizes: dict[Buffer, set[Size | None]] = defaultdict(set)
    for x in walk(*program.blocks()):
        if isinstance(x, Reserve) and x.buffer.role == "temporary":
            sizes[x.buffer].add(None if x.keep else (np.dtype(x.buffer.dtype).itemsize, tuple(x.factors)))
    return {buffer: size for buffer, found in sizes.items() if len(found) == 1 and (size := found.pop())}


def _find_last_copies(
    block: Block, live: set[Buffer], sources: set[Buffer], touched: Touched, found: set[Instruction] | None
) -> Descent:
    """Liveness analysis of `sources`. `live` goes from those that matter after the block to those that do before it."""
    for x in reversed(block):
        if isinstance(x, Branch):
            other = set(live)
            yield _find_last_copies(x.if_true, live, sources, touched, found)
            yield _find_last_copies(x.if_false, other, sources, touched, found)
            live |= other
        elif isinstance(x, Repeat | Blocks):
            carried: set[Buffer] = set()
            yield _find_last_copies(x.body, carried, sources, touched, None)
            live |= carried
            if found is not None:
                yield _find_last_copies(x.body, set(live), sources, touched, found)
        elif isinstance(x, Reserve) and not x.keep:
            live.discard(x.buffer)
        else:
            if found is not None and isinstance(x, Copy) and x.source in sources and x.source not in live:
                found.add(x)
            live.update(sources.intersection(touched[x]))
            if isinstance(x, Move) and isinstance(x.target, Buffer):
                live.discard(x.target)


def live_ranges(block: Block, touched: Touched) -> dict[Buffer, tuple[int, int]]:
    """Each buffer's first and last instruction, in `walk` order. What a loop takes from outside lasts through it."""
    ranges: dict[Buffer, tuple[int, int]] = {}
    loops: list[tuple[int, int]] = []
    for position, x in enumerate(walk(block)):
        while loops and loops[-1][1] < position:
            loops.pop()
        if isinstance(x, Repeat | Blocks):
            loops.append((position, position + sum(1 for _ in walk(x.body))))
        for buffer in touched[x]:
            first, last = ranges.get(buffer, (position, position))
            ranges[buffer] = first, max([last, position, *(end for start, end in loops if start > first)])
    return ranges


def _shared_memory(block: Block, touched: Touched, sizes: Mapping[Buffer, Size]) -> dict[Buffer, Buffer]:
    """A linear scan: a buffer takes the memory of one of its size whose live range has ended."""
    ranges = {buffer: span for buffer, span in live_ranges(block, touched).items() if buffer in sizes}
    events = [(span[is_end], is_end, buffer) for buffer, span in ranges.items() for is_end in (False, True)]
    free: dict[Size, list[Buffer]] = defaultdict(list)
    memory: dict[Buffer, Buffer] = {}
    for _, is_end, buffer in sorted(events, key=lambda event: event[:2]):
        if is_end:
            free[sizes[buffer]].append(memory.get(buffer, buffer))
        elif free[sizes[buffer]]:
            memory[buffer] = free[sizes[buffer]].pop()
    return memory


def _written(loop: Repeat, program: Program) -> set[Place]:
    written: set[Place] = set()
    blocks: list[Block] = [[loop]]
    for x in (x for block in blocks for x in walk(block)):
        written.update(x.writes())
        if isinstance(x, Force) and program.thunks[x.done] not in blocks:
            blocks.append(program.thunks[x.done])
    return written


def _with_reservations_hoisted(program: Program, fixed: Container[Buffer]) -> Program:
    """A small constant size is reserved at setup. Any other leaves each loop that does not change it.

    None of those leaves a branch, whose side may be untaken just because it would be too large.
    """
    blocks: list[list[Instruction]] = [[] for _ in program.blocks()]

    def hoist(block: Block, new: list[Instruction], loops: Sequence[tuple[set[Place], list[Instruction]]]) -> Descent:
        """`loops` are those around the block, innermost first: what each writes, and the block that holds it."""
        for x in block:
            home = new
            if isinstance(x, Reserve) and x.buffer in fixed:
                numbers = [slot.value for slot in x.factors if slot.value is not None]
                if len(numbers) == len(x.factors):
                    home = blocks[0] if math.prod(numbers) * 8 <= _LARGEST_SETUP_BYTES else new
                else:
                    for written, outer in loops:
                        if not written.isdisjoint(x.factors):
                            break
                        home = outer
            elif x.blocks():
                inner: list[list[Instruction]] = [[] for _ in x.blocks()]
                around = () if isinstance(x, Branch) else loops
                around = [(_written(x, program), new), *loops] if isinstance(x, Repeat) else around
                yield from (hoist(old, part, around) for old, part in zip(x.blocks(), inner))
                x = x.with_blocks(inner)
            home.append(x)

    descend(hoist(old, new, ()) for old, new in zip(program.blocks(), blocks))
    return program.with_blocks(blocks)


def _without_repeated_reservations(program: Program, fixed: Container[Buffer]) -> Program:
    """Memory that a dominating instruction has reserved still has its size."""
    reserved: set[Buffer] = set()
    repeated: set[Instruction] = set()

    def find(block: Block) -> Descent:
        own = []
        for x in block:
            if isinstance(x, Reserve) and x.buffer in fixed:
                if (memory := program.memory.get(x.buffer, x.buffer)) in reserved:
                    repeated.add(x)
                else:
                    reserved.add(memory)
                    own.append(memory)
            yield from map(find, x.blocks())
        reserved.difference_update(own)

    descend(map(find, program.blocks()))
    return rewrite(program, lambda x: () if x in repeated else (x,)) if repeated else program
