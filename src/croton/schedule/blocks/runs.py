"""Finding the instructions that can run together, block by block."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from croton.ir.places import Buffer, Place
from croton.ir.program import Call, Force, Handover, Instruction, Kernel, Reserve
from croton.schedule.blocks.accesses import UNIT, Access, Count, Dimension

_MOST_PASSED = 12  # instructions in a row that do not join a run, before it is given up


class Layout(NamedTuple):
    """An array as `outer` x rows x `inner` elements."""

    outer: Count
    inner: Count


class Member(NamedTuple):
    instruction: Instruction
    dimension: Dimension
    multiple: Count  # its iterations for each row


class Run:
    """Instructions that work row by row along a length. Those between them go before it, or after it if they must."""

    def __init__(self, rows: Count, sizes: Mapping[Buffer, Count]) -> None:
        self.rows, self._sizes = rows, sizes
        self.members: list[Member] = []
        self.before: list[Instruction] = []
        self.after: list[Instruction] = []
        self.length = 0  # of the part of the block that it has taken
        self.layouts: dict[Place, Layout | None] = {}  # None unless all who touch it keep to their own rows
        self.written: set[Place] = set()
        self.sums: dict[Place, None] = {}  # what all blocks add to
        self.readers = Counter[Place]()
        self._read_later: set[Place] = set()
        self._written_later: set[Place] = set()

    def layout(self, access: Access, multiple: Count) -> Layout | None:
        """An offset that stays inside an array of rows x stride elements, at every row, stays inside its own row."""
        if access.stride is None or not isinstance(access.place, Buffer):
            return None
        inner, size = access.stride.times(multiple), self._sizes.get(access.place)
        outer = size and size.over(self.rows.times(inner))
        is_column = inner == UNIT and all(other.over(self.rows) for other in access.others)
        return Layout(outer, inner) if outer and (outer == UNIT or is_column) else None

    def gather(self, block: Sequence[Instruction], dimensions: Mapping[Instruction, Sequence[Dimension]]) -> None:
        """From the first instruction on."""
        passed, kept = 0, (0, 0)
        for position, x in enumerate(block, 1):
            if x.blocks() or isinstance(x, Call | Force | Handover) or passed == _MOST_PASSED:
                break
            reads, writes = set(x.reads()), set(x.writes())
            is_free = self._written_later.isdisjoint(reads | writes) and self._read_later.isdisjoint(writes)
            if is_free and self._join(x, dimensions.get(x, ())):
                passed, self.length, kept = 0, position, (len(self.before), len(self.after))
            elif not self.members:
                break
            elif is_free and self.written.isdisjoint(reads) and writes.isdisjoint(self.layouts):
                self.before.append(x)
                passed += bool(dimensions.get(x))
            elif isinstance(x, Kernel) and not x.loops and x.checks:
                break  # what follows may rely on its checks without reading it
            else:
                self.after.append(x)
                self._read_later |= reads
                self._written_later |= writes
                passed += not isinstance(x, Reserve)
        del self.before[kept[0] :], self.after[kept[1] :]

    def _join(self, x: Instruction, dimensions: Sequence[Dimension]) -> bool:
        for dimension in dimensions:
            if (multiple := dimension.length.over(self.rows)) and self._fits(dimension.accesses, multiple):
                self.members.append(Member(x, dimension, multiple))
                self.readers.update({access.place for access in dimension.accesses if not access.writes})
                return True
        return False

    def _fits(self, accesses: Sequence[Access], multiple: Count) -> bool:
        layouts, written, sums = dict(self.layouts), set(self.written), dict(self.sums)
        for access in accesses:
            place, layout = access.place, self.layout(access, multiple)
            if access.writes and layout is None and access.may_clash:
                if not access.adds or (place in layouts and place not in sums):
                    return False
                sums[place] = None
            elif place in sums:
                return False
            elif place in layouts and (layout is None or layout != layouts[place]):
                # The parts of a join that one kernel stores never overlap.
                is_own_part = access.writes and place not in self.layouts and place in written
                if (access.writes or place in written) and not is_own_part:
                    return False
                layout = None
            layouts[place] = layout
            written.update([place] if access.writes else [])
        self.layouts, self.written, self.sums = layouts, written, sums
        return True
