"""The stage `block_rows`: kernels and products that go row by row run together, on a few rows at a time.

Note [Blocks]
This is loop tiling across instructions. A row's reduction ends a kernel, since what uses it must wait for the whole
row. But it need not wait for the other rows:

    e = exp(x - x.max(1))      for each block of rows:       m and e have only a block's rows,
    y = e / e.sum(1) @ w           m = max of x              and never leave the cache
                                   e = exp(x - m), s = sum
                                   e / s, and its product

Each instruction keeps its own loops, so the maximum runs along the rows and the division across them, and all are
vectorised as before. An array that lives only inside the run becomes *scratch*, of one block's size. The size of a
block follows from the sizes at run time, and small arrays are one block. Blocks are also what threads share out.

An instruction may join a run if it reads, of what the run writes, only the rows that it is itself at. That is read off
the offsets. A sum across the rows may be in a run too, and what reads it comes after.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from croton.ir import costs
from croton.ir.copier import is_plain
from croton.ir.places import Buffer, Place
from croton.ir.program import Block, Copy, Fill, Gemm, Instruction, Kernel, Program, Reserve
from croton.ir.target import Target
from croton.ir.traverse import fresh_numbers, rewrite_blocks, walk
from croton.schedule.blocks.accesses import STACK, UNIT, Count, Dimension, dimensions
from croton.schedule.blocks.rewrite import can_widen_sums, flat_kernel, in_blocks, row_bytes
from croton.schedule.blocks.runs import Layout, Run

_WINDOW = 400  # instructions that a run may span
_MOST_LENGTHS = 4


def block_rows(program: Program, target: Target) -> Program:
    if not target.block_bytes or not any(_has_rows(x) for x in walk(program.main, *program.thunks.values())):
        return program
    blocker = _Blocker(program, target)
    return rewrite_blocks(program, lambda block: block if block is program.commit else blocker.blocked(block))


def _has_rows(x: Instruction) -> bool:
    return isinstance(x, Gemm) or (isinstance(x, Kernel) and bool(x.loops))


class _Blocker:
    def __init__(self, program: Program, target: Target) -> None:
        self._target, self._numbers, everything = target, fresh_numbers(program), list(walk(*program.blocks()))
        reserved = [x for x in everything if isinstance(x, Reserve)]
        times = Counter(x.buffer for x in reserved)
        self._sizes = {x.buffer: Count.product(x.factors) for x in reserved if times[x.buffer] == 1 and not x.keep}
        self._sizes |= {x.place: Count.product(x.shape) for x in program.inputs if isinstance(x.place, Buffer)}
        self._uses = Counter(place for x in everything for place in set(x.places()))

    def blocked(self, block: Block) -> Block:
        if not self._may_gain(block):
            return block
        kernels = {x: kernel for x in block if (kernel := self._as_member(x))}
        found = {x: list(dimensions(kernel)) for x, kernel in kernels.items()}
        done, pending = list[Instruction](), list(reversed(block))
        while pending:
            window = pending[: -_WINDOW - 1 : -1] if pending[-1] in found and not isinstance(pending[-1], Copy) else []
            runs = [self._run(rows, window, found, done) for rows in _lengths(window, found)]
            gain, run, prepared = max(runs, key=lambda each: each[0], default=(0, None, []))
            if run is None or not gain:
                done.append(pending.pop())
                continue
            del pending[-run.length :]
            pending += reversed(run.after)
            run.members = [member._replace(instruction=kernels[member.instruction]) for member in run.members]
            scratch = {place: layout for x in prepared for place in x.writes() if (layout := run.layouts[place])}
            done[-_WINDOW:] = [x for x in (*done[-_WINDOW:], *run.before) if x not in prepared]
            done += in_blocks(run, scratch, prepared, self._sizes, self._numbers, self._target)
        return done

    def _may_gain(self, block: Block) -> bool:
        """It needs a product, or a matrix that two kernels touch."""
        uses = Counter(place for x in block if _has_rows(x) for place in set(x.places()))
        sizes = [self._sizes.get(place) for place, count in uses.items() if count > 1 and isinstance(place, Buffer)]
        shares_matrix = any(size and (len(size.slots) > 1 or size.number > 1) for size in sizes)
        return shares_matrix or any(isinstance(x, Gemm) for x in block)

    def _as_member(self, x: Instruction) -> Kernel | Gemm | None:
        """A copy between two kernels, as before a scatter, must be a kernel to join them."""
        if isinstance(x, Copy) and isinstance(x.source, Buffer) and x.source.role == "temporary":
            size = self._sizes.get(x.source)
            return size and flat_kernel(x.target, x.source, size, x.operations)
        return x if isinstance(x, Gemm) or (isinstance(x, Kernel) and x.loops and is_plain(x)) else None

    def _run(
        self, rows: Count, window: Block, found: dict[Instruction, list[Dimension]], done: Block
    ) -> tuple[int, Run, list[Instruction]]:
        """With how much it gains, and the instructions that prepare its scratch arrays."""
        run = Run(rows, self._sizes)
        run.gather(window, found)
        is_stack = any(isinstance(x, Gemm) and dimension.number == STACK for x, dimension, _ in run.members)
        if (len(run.members) < 2 and not is_stack) or self._is_small(run) or not can_widen_sums(run, self._sizes):
            return 0, run, []
        uses = Counter(place for x, _, _ in run.members for place in set(x.places()))
        before = [
            x for x in (*done[-_WINDOW:], *run.before) if isinstance(x, Reserve | Fill) and x.buffer in run.written
        ]
        uses.update(x.buffer for x in before)
        scratch: dict[Place, Layout] = {
            x.buffer: layout
            for x in before
            if (layout := run.layouts[x.buffer])
            and x.buffer.role == "temporary"
            and uses[x.buffer] == self._uses[x.buffer]
        }
        shared = [
            place for place, layout in run.layouts.items() if layout and run.readers[place] + (place in run.written) > 1
        ]
        # Beside a matrix, one number for each row is not worth keeping in the cache.
        has_matrix = any(count.slots for count in row_bytes(run))
        gain = is_stack + sum(not has_matrix or run.layouts[x] != (UNIT, UNIT) for x in (*scratch, *scratch, *shared))
        return gain, run, [x for x in before if x.buffer in scratch]

    def _is_small(self, run: Run) -> bool:
        """Known sizes must fill more blocks than others, since a kernel in a block loses its known length."""
        counts = [count.times(run.rows) for count in row_bytes(run)]
        is_known = not any(count.slots for count in counts)
        return is_known and sum(count.number for count in counts) < 2 * costs.FEWEST_BLOCKS * self._target.block_bytes


def _lengths(window: Sequence[Instruction], found: dict[Instruction, list[Dimension]]) -> Iterator[Count]:
    """The lengths that a run from the first instruction might go along, outermost first."""
    if not window:
        return
    own = [dimension.length for dimension in found[window[0]]]
    nearby = [dimension.length for x in [x for x in window if x in found][:_MOST_LENGTHS] for dimension in found[x]]
    dividing = [rows for rows in dict.fromkeys(nearby) if any(length.over(rows) for length in own)]
    yield from [rows for rows in dividing if rows.slots or rows.number >= costs.BLOCK_GRAIN][:_MOST_LENGTHS]
