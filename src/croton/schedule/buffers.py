"""The buffer plan, made last, from live ranges: copies that become moves, shared memory, and fewer reservations."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from croton.schedule.program import (
    Branch,
    Buffer,
    Call,
    Copy,
    Ensure,
    Kernel,
    Move,
    Program,
    Repeat,
    Reserve,
    Routine,
    Slot,
    Step,
    walk,
)

SizeKey: TypeAlias = tuple[Any, ...]
_LARGEST_SETUP_BYTES = 1 << 24


def plan_buffers(program: Program) -> None:
    touched = {step: [place for place in step.places() if isinstance(place, Buffer)] for step in program.steps()}
    phases = [[program.main, program.commit], *([routine.body] for routine in program.routines)]
    owners = Counter(buffer for phase in phases for buffer in _buffers(phase, touched))
    # A routine may run at several points, so what it shares with other code has no live range.
    pinned = {buffer for buffer, count in owners.items() if count > 1}
    sizes = _fixed_sizes(program)
    for phase in phases:
        live: set[Buffer] = set()
        for block in reversed(phase):
            live = _Liveness(touched, pinned).before(block, live, rewrite=True)
        _share_memory(
            [step for block in phase for step in block], touched, {b: sizes[b] for b in sizes.keys() - pinned}
        )
    for block in program.blocks()[1:]:
        program.setup += _hoist_reservations(block, sizes, None)
        _drop_repeated_reservations(block, sizes, set())
    _drop_repeated_reservations(program.setup, sizes, set())


def _buffers(blocks: Iterable[Sequence[Step]], touched: dict[Step, list[Buffer]]) -> set[Buffer]:
    return {buffer for block in blocks for step in walk(block) for buffer in touched[step]}


def _fixed_sizes(program: Program) -> dict[Buffer, SizeKey]:
    """The temporaries that are always reserved with one size in bytes, and that size."""
    keys: dict[Buffer, set[SizeKey | None]] = defaultdict(set)
    for step in program.steps():
        if isinstance(step, Reserve) and step.buffer.role == "temporary":
            keys[step.buffer].add(None if step.keep else (np.dtype(step.buffer.dtype).itemsize, *step.factors))
    return {buffer: key for buffer, found in keys.items() if len(found) == 1 and (key := found.pop())}


class _Liveness:
    def __init__(self, touched: dict[Step, list[Buffer]], pinned: set[Buffer]) -> None:
        self.touched, self.pinned = touched, pinned

    def before(self, block: list[Step], after: set[Buffer], rewrite: bool) -> set[Buffer]:
        """The buffers whose contents matter before a block. With `rewrite`, copies of dead ones become moves."""
        live = set(after)
        for position in reversed(range(len(block))):
            step = block[position]
            if isinstance(step, Branch):
                live = self.before(step.if_true, live, rewrite) | self.before(step.if_false, live, rewrite)
            elif isinstance(step, Repeat):
                live |= self.before(step.body, set(), rewrite=False)
                if rewrite:
                    self.before(step.body, live, rewrite)
            elif isinstance(step, Reserve) and not step.keep:
                live.discard(step.buffer)
            elif isinstance(step, Move):
                live = live - {step.target} | {step.source}
            else:
                if rewrite and isinstance(step, Copy) and self._is_spare(step.source, live):
                    block[position] = Move(step.target, step.source, operations=step.operations)  # type: ignore[arg-type]
                    self.touched[block[position]] = self.touched[step]
                live.update(self.touched[step])
        return live

    def _is_spare(self, place: Slot | Buffer, live: set[Buffer]) -> bool:
        return (
            isinstance(place, Buffer) and place.role == "temporary" and place not in live and place not in self.pinned
        )


def live_ranges(block: Sequence[Step], touched: dict[Step, list[Buffer]]) -> dict[Buffer, tuple[int, int]]:
    """Each buffer's first and last step, in `walk` order. What a loop takes from outside lasts through it."""
    ranges: dict[Buffer, tuple[int, int]] = {}
    loops: list[tuple[int, int]] = []
    for position, step in enumerate(walk(block)):
        while loops and loops[-1][1] < position:
            loops.pop()
        if isinstance(step, Repeat):
            loops.append((position, position + sum(1 for _ in walk(step.body))))
        for buffer in touched[step]:
            first, last = ranges.get(buffer, (position, position))
            ranges[buffer] = first, max([last, position, *(end for start, end in loops if start > first)])
    return ranges


def _share_memory(block: Sequence[Step], touched: dict[Step, list[Buffer]], sizes: dict[Buffer, SizeKey]) -> None:
    ranges = {buffer: span for buffer, span in live_ranges(block, touched).items() if buffer in sizes}
    events = [(span[is_end], is_end, buffer) for buffer, span in ranges.items() for is_end in (False, True)]
    free: dict[SizeKey, list[Buffer]] = defaultdict(list)
    for _, is_end, buffer in sorted(events, key=lambda event: event[:2]):
        if is_end:
            free[sizes[buffer]].append(buffer.memory or buffer)
        elif free[sizes[buffer]]:
            buffer.memory = free[sizes[buffer]].pop()


def _written_slots(block: Sequence[Step]) -> set[Any]:
    written: set[Any] = set()
    blocks, routines = [block], set[Routine]()
    for step in (step for block in blocks for step in walk(block)):
        if isinstance(step, Kernel):
            written.update(sink.target for sink in step.sinks)
        elif isinstance(step, Copy):
            written.add(step.target)
        elif isinstance(step, Repeat):
            written.update((step.counter, step.steps_run))
        elif isinstance(step, Call):
            written.update([*step.open_sizes, *(result.place for result in step.results)])
        elif isinstance(step, Ensure) and step.routine not in routines:
            routines.add(step.routine)
            blocks.append(step.routine.body)
    return written


def _hoist_reservations(block: list[Step], sizes: dict[Buffer, SizeKey], varying: set[Any] | None) -> list[Step]:
    """Take out the reservations that can be made earlier: before the loop that writes `varying`, or at setup."""
    hoisted: list[Step] = []
    steps, block[:] = list(block), []
    for step in steps:
        inner_varying = _written_slots([step]) if isinstance(step, Repeat) else varying
        inner = [found for part in step.blocks() for found in _hoist_reservations(part, sizes, inner_varying)]
        for candidate in (*inner, step):
            is_fixed = isinstance(candidate, Reserve) and candidate.buffer in sizes
            (hoisted if is_fixed and _can_leave(candidate, varying) else block).append(candidate)
    return hoisted


def _can_leave(step: Any, varying: set[Any] | None) -> bool:
    if all(slot.value is not None for slot in step.factors):
        return math.prod(slot.value for slot in step.factors) * 8 <= _LARGEST_SETUP_BYTES
    return varying is not None and varying.isdisjoint(step.factors)


def _drop_repeated_reservations(block: list[Step], sizes: dict[Buffer, SizeKey], reserved: set[Buffer]) -> None:
    added = []
    steps, block[:] = list(block), []
    for step in steps:
        if isinstance(step, Reserve) and step.buffer in sizes:
            memory = step.buffer.memory or step.buffer
            if memory in reserved:
                continue
            reserved.add(memory)
            added.append(memory)
        for inner in step.blocks():
            _drop_repeated_reservations(inner, sizes, reserved)
        block.append(step)
    reserved.difference_update(added)
