"""Looking for Ctrl-C in library routines, as often as the work done calls for."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from croton.backends.cpu.llvm.writer import Cell, Register, smaller

_WORK_BETWEEN_POLLS = 1 << 20  # in elements or multiply-adds: from a few microseconds to a few milliseconds


class Poller:
    """Make it before the loops that use it. `leave` writes the way out; the frame already says why."""

    def __init__(self, frame: Register, leave: Callable[[], None]) -> None:
        self.frame, self._leave = frame, leave
        self._work = Cell(frame.function.constant(0))

    def after(self, work: Register) -> None:
        f = self.frame.function
        self._work.set(self._work.get() + work)
        with f.when(self._work.get().to("uint64") >= _WORK_BETWEEN_POLLS, rare=True):
            self._work.set(0)
            self.now()

    def now(self) -> None:
        f = self.frame.function
        with f.when(f.call("croton_must_stop", "int64", [self.frame]).ne(0), rare=True):
            self._leave()

    @contextmanager
    def blocks(self, count: Register, cost: int = 1) -> Iterator[tuple[Register, Register]]:
        """Loop over where each block of a range starts and stops. Their size is a power of two if `cost` is."""
        size = _WORK_BETWEEN_POLLS // cost
        with count.function.loop(0, count, size) as start:
            stop = smaller(start + size, count)
            yield start, stop
            self.after((stop - start) * cost)

    @contextmanager
    def loop(self, count: Register, cost: int = 1) -> Iterator[Register]:
        with self.blocks(count, cost) as block, count.function.loop(*block) as index:
            yield index
