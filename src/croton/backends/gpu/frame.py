"""The state of one call: where each value is, and every transfer, launch and wait that changes that.

The *pack* is one piece of device memory. It holds the status, the scalars that kernels compute and the small results,
so that whichever of them are ready come down in one read.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from croton.backends.gpu.counting import TO_DEVICE, TO_HOST, Counts, Recorder, Transfer
from croton.backends.gpu.device import Device, Region, aligned
from croton.backends.gpu.printer import MASK_BITS, Launcher, Source
from croton.backends.gpu.words import from_word
from croton.backends.listing import Listing
from croton.graph.faults import Failure, Fault, Site
from croton.graph.types import Array
from croton.ir.evaluate import Unavailable
from croton.ir.expr import (
    Poly,
    Read,
)
from croton.ir.places import Buffer, Placed, Slot

STATUS_BYTES = 32
SMALL_BYTES = 1 << 16  # up to about this size, a transfer's time is mostly the time to start it


class Cell:
    """The contents of a buffer: valid in `host`, in `region`, in both, or not yet written."""

    __slots__ = ("bring", "host", "is_output", "reason", "region", "size")

    def __init__(self, size: int = 0, host: Array | None = None, region: Region | None = None) -> None:
        self.size, self.host, self.region = size, host, region
        self.bring: Callable[[Frame], Region] | None = None  # how an input or a constant gets to the device
        self.is_output = False
        self.reason = "a value from the CPU is used on the device"  # for uploading `host`


class Cells(dict[Buffer, Cell]):
    def __init__(self, memory: Mapping[Buffer, Buffer]) -> None:
        self._memory = memory

    def __missing__(self, buffer: Buffer) -> Cell:
        cell = self[buffer] = self[self._memory[buffer]] if buffer in self._memory else Cell()
        return cell


class Frame:
    def __init__(
        self,
        source: Source,
        listing: Listing,
        cells: Cells,
        words: dict[Slot, int],
        counts: Counts,
        recorder: Recorder | None,
    ) -> None:
        self.device: Device = source.device
        self.counts, self.recorder, self._sites = counts, recorder, source.sites
        self._entries, self.cells = listing.entries, cells
        self.at = listing.commit - 1  # the entry that is running; until one is, the end of `main`
        self.words = words  # the scalars that are on the host
        self.positions: dict[Slot, int] = {}  # and where the others are in the pack
        self.unchecked = False  # whether a kernel may have failed since the status was read
        self.postponed: list[Callable[[], None]] | None = None  # if set, work is listed here and not started
        self.pack: Region
        self.asked_bytes = 0
        self._used = self._words_end = STATUS_BYTES
        self._room_for_results = SMALL_BYTES
        self._users: Counter[int] = Counter()
        self._free: list[int] = []

    def issue(self, transfer: Transfer | None, action: Callable[..., object], *arguments: object) -> None:
        """Give the device a transfer, or work of its own."""
        # If postponed work named the frame, that cycle would keep the call's device memory until the collector ran.
        at, counts, recorder = self.at, self.counts, self.recorder

        def start() -> None:
            counts.note(transfer)
            if recorder is None:
                action(*arguments)
            else:
                recorder.issue(at, transfer, action, arguments)

        if transfer is None and self.postponed is not None:
            self.postponed.append(start)
        else:
            start()

    def wait(self) -> None:
        self.counts.synchronisations += 1
        if self.recorder is None:
            self.device.wait()
        else:
            self.recorder.wait()

    def allocate(self, size: int) -> Region:
        try:
            region = self.device.allocate(size)
        except MemoryError:
            message = f"The device {self.device.name} has not enough free memory for an array of {{:,}} bytes."
            origins = tuple(k for x in self._entries[self.at].instruction.operations[:1] for k in x.origins)
            raise Failure(Site(Fault(MemoryError, message), origins), [size]) from None
        self.asked_bytes += size
        return region

    def upload(self, array: Array, reason: str) -> Region:
        region = self.allocate(array.nbytes)
        if array.size:
            self.issue(Transfer(TO_DEVICE, array.nbytes, reason), self.device.upload, region, array)
        return region

    def duplicate(self, region: Region, size: int, capacity: int = 0) -> Region:
        copy = self.allocate(max(size, capacity))
        self.copy(copy, region, size)
        return copy

    def copy(self, target: Region, source: Region, size: int) -> None:
        if size:
            self.issue(None, self.device.copy, target, source, size)

    # Arrays

    def room_in_pack(self, size: int) -> Region | None:
        size = aligned(size)
        if size > self._room_for_results:
            return None
        self._room_for_results -= size
        self._used += size
        return Region(self.pack.memory, self._used - size, size)

    def region(self, cell: Cell) -> Region:
        """A buffer's memory on the device, with its contents if it has any."""
        if cell.region is None:
            if cell.bring is not None:
                cell.region = cell.bring(self)
            elif cell.host is not None:
                cell.region = self.upload(cell.host, cell.reason)
            else:
                cell.region = (cell.is_output and self.room_in_pack(cell.size)) or self.allocate(cell.size)
        return cell.region

    def region_to_write(self, cell: Cell) -> Region:
        region, cell.host = self.region(cell), None
        return region

    # Scalars

    def new_position(self) -> int:
        if self._free:
            return self._free.pop()
        self._used = self._words_end = self._used + 8
        return self._used // 8 - 1

    def word_region(self, position: int) -> Region:
        return Region(self.pack.memory, 8 * position, 8)

    def set_word(self, slot: Slot, word: int) -> None:
        self.words[slot] = word
        if slot in self.positions:
            self._release(self.positions.pop(slot))

    def set_position(self, slot: Slot, position: int) -> None:
        """Slots may share a position, so copying a scalar costs the device nothing."""
        self._users[position] += 1
        self.set_word(slot, 0)
        del self.words[slot]
        self.positions[slot] = position

    def _release(self, position: int) -> None:
        self._users[position] -= 1
        if not self._users[position]:
            self._free.append(position)

    def word(self, slot: Slot, reason: str = "a size was computed on the device") -> int:
        if slot in self.positions:
            self.fetch([], reason)
        return self.words[slot]

    def scalar(self, slot: Slot) -> Array:
        """For the evaluator, which works out what the host has the operands for."""
        if slot not in self.words:
            raise Unavailable
        return from_word(self.words[slot], slot.dtype)

    def elements(self, buffer: Buffer) -> Array:
        if (host := self.cells[buffer].host) is None:
            raise Unavailable
        return host.reshape(-1).view(buffer.dtype)

    def poly(self, poly: Poly) -> int:
        """The value of a polynomial in slots."""
        total = 0
        for atoms, number in poly.terms.items():
            for atom in atoms:
                assert type(atom) is Read
                number *= self.word(atom.slot)
            total += number
        return total

    def shape(self, tensor: Placed) -> tuple[int, ...]:
        return tuple([self.word(size) for size in tensor.shape])

    def host_array(self, tensor: Placed) -> Array:
        """A value that has been fetched."""
        place = tensor.place
        if isinstance(place, Slot):
            return self.scalar(place)
        shape, host = self.shape(tensor), self.cells[place].host
        if host is None:
            assert not math.prod(shape)
            return np.empty(shape, place.dtype)
        return host.reshape(-1).view(place.dtype)[: math.prod(shape)].reshape(shape)

    def fetch(self, cells: Iterable[Cell], reason: str) -> None:
        """Bring down some buffers, with every scalar and the status, in one wait. Raise if a kernel has failed."""
        wanted = {cell: cell.region for cell in cells if cell.host is None and cell.region and cell.size}
        packed = {cell: region for cell, region in wanted.items() if region.memory is self.pack.memory}
        reads_pack = bool(packed or self.positions or self.unchecked)
        if not wanted and not reads_pack:
            return
        for cell, region in wanted.items():
            if cell not in packed and (reads_pack or len(wanted) > 1) and (room := self.room_in_pack(cell.size)):
                self.copy(room, region, cell.size)
                packed[cell] = room
        arrays = {cell: self._download(cell.size, wanted[cell], reason) for cell in wanted if cell not in packed}
        end = max([self._words_end, *(region.offset + region.size for region in packed.values())])
        pack = self._download(end, self.pack, reason) if reads_pack or packed else None
        self.wait()
        if pack is not None:
            self._read_words(pack.view("int64"))
            arrays |= {cell: pack[at.offset : at.offset + cell.size].copy() for cell, at in packed.items()}
        for cell, array in arrays.items():
            cell.host = array

    def _download(self, size: int, region: Region, reason: str) -> Array:
        array = np.empty(size, "uint8")
        self.issue(Transfer(TO_HOST, size, reason), self.device.download, array, region)
        return array

    def _read_words(self, words: Array) -> None:
        if site := int(words[0]):
            raise Failure(self._sites[site - 1], words[1:3].tolist())
        self.unchecked = False
        for slot, position in list(self.positions.items()):
            self.set_word(slot, int(words[position]))

    # Kernels

    def launch(self, launcher: Launcher, groups: int, extras: Sequence[int] = ()) -> None:
        memories, words = [self.pack.memory], []
        for buffer in launcher.buffers:
            cell = self.cells[buffer]
            region = self.region_to_write(cell) if buffer in launcher.written else cell.region or self.region(cell)
            memories.append(region.memory)
            words.append(region.offset)
        masks = [0] * -(-len(launcher.reads) // MASK_BITS)
        for k, slot in enumerate(launcher.reads):
            if slot in self.positions:
                masks[k // MASK_BITS] |= 1 << k % MASK_BITS
                words.append(self.positions[slot])
            else:
                words.append(self.words.get(slot, 0))
        # A scalar is always written to a fresh position, which no thread of this launch reads.
        fresh = [self.new_position() for _ in launcher.writes]
        words += [*masks, *fresh, *launcher.constants, *extras]
        if launcher.spilled:
            table = self.upload(np.array(words, "int64"), "a kernel has more numbers than its parameters can hold")
            memories, words = [*memories, table.memory], []
        self.issue(None, self.device.launch, launcher.kernel, groups, memories, words)
        self.unchecked |= launcher.can_fail
        for slot, position in zip(launcher.writes, fresh):
            self.set_position(slot, position)
