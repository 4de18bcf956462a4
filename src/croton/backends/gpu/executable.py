"""A program, built for a device and bound to shared variables: how a call starts and how it ends."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np

from croton.backends.gpu.counting import Counts, Recorder, Timings
from croton.backends.gpu.device import Device, DeviceArray, Region, aligned
from croton.backends.gpu.frame import SMALL_BYTES, STATUS_BYTES, Cell, Frame
from croton.backends.gpu.printer import Source
from croton.backends.gpu.routines import ROUTINES
from croton.backends.gpu.serial import slots_on_device
from croton.backends.gpu.steps import HostCall, Steps
from croton.backends.gpu.words import to_word
from croton.graph.storage import Storage, write_together
from croton.graph.types import Array
from croton.schedule.program import Buffer, Call, Kernel, Program, Slot, Tensor

Value = Array | DeviceArray
_USUAL_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGALRM, signal.SIGUSR1, signal.SIGUSR2)


class DeviceExecutable:
    """`storages` hold the last inputs, and `labels` name all of them. `timings` is set while calls are profiled."""

    def __init__(
        self, program: Program, device: Device, storages: Sequence[Storage], labels: Sequence[str], on_host: HostCall
    ) -> None:
        self.program, self.device, self._storages, self._labels = program, device, storages, labels
        self.counts = Counts()
        self.timings: Timings | None = None
        self._first_shared = len(program.inputs) - len(storages)
        shared_scalars = [x.place for x in program.inputs[self._first_shared :] if isinstance(x.place, Slot)]
        on_device = slots_on_device(program, shared_scalars)
        self.source = Source(device, on_device)
        self.steps = Steps(self.source, on_host)
        self.steps.prepare_routines(program.routines)
        self._main, self._commit = self.steps.block([*program.setup, *program.main]), self.steps.block(program.commit)

        tensors = [*program.inputs, *program.outputs, *filter(None, program.updates.values())]
        places = {place for step in program.steps() for place in step.places()}
        places.update(place for x in tensors for place in (x.place, *x.shape))
        self._numbers = {x: to_word(x.value, x.dtype) for x in places if isinstance(x, Slot) and x.value is not None}
        self._constants = {x: x.data for x in places if isinstance(x, Buffer) and x.data is not None}
        self._resident: dict[Buffer, Region] = {}
        self._read_by_device = {
            place
            for step in program.steps()
            if not (isinstance(step, Kernel) and not step.loops)
            if not (isinstance(step, Call) and step.op.routine not in ROUTINES)
            for place in step.places()
        }
        most_written = max((len(entry.writes) for entry in self.source.entries), default=0)
        self._pack_bytes = STATUS_BYTES + 8 * (len(on_device) + most_written + 1) + SMALL_BYTES
        self._idle_packs: list[Region] = []  # their status is clear

    def call(self, arguments: Sequence[Value], check_shared: Callable[[int, Array], Array]) -> list[Any]:
        """Call this inside `device.current()`. If an argument is on the device, results with axes stay there."""
        recorder = None if self.timings is None else Recorder(self.device, self.timings)
        frame = Frame(self.source, self.counts, recorder, dict(self._numbers))
        stay = any(isinstance(x, DeviceArray) for x in arguments)
        frame.pack = self._take_pack(frame)
        try:
            self._bind_arguments(frame, arguments)
            for buffer, data in self._constants.items():
                cell = frame.cells[buffer] = Cell(data.nbytes, data, self._resident.get(buffer))
                cell.bring = partial(self._bring_constant, buffer)
            for output in self.program.outputs:
                if isinstance(output.place, Buffer):
                    frame.cells[output.place].is_output = not stay
            with self._shared_values(frame, check_shared) as held:
                self._main(frame)
                frame.step = None
                results = self._results(frame, stay)
                self._update(frame, held)
        finally:
            self.device.finish_uploads()
            if self.device.retention.has_expired(frame.asked_bytes):
                frame.cells.clear()
                self.device.empty_pool()
        self._idle_packs.append(frame.pack)
        if recorder:
            recorder.finish()
        return results

    def _take_pack(self, frame: Frame) -> Region:
        try:
            return self._idle_packs.pop()
        except IndexError:
            pack = frame.allocate(self._pack_bytes)
            frame.issue(None, self.device.clear, pack)
            return pack

    def _bind(self, frame: Frame, tensor: Tensor, host: Array | None, copy: DeviceArray | None) -> None:
        shape = copy.shape if copy else np.shape(host)  # type: ignore[arg-type]
        frame.words.update({slot: size for slot, size in zip(tensor.shape, shape) if slot.value is None})
        place = tensor.place
        if isinstance(place, Buffer):
            size = np.dtype(place.dtype).itemsize * int(np.prod(shape)) if host is None else host.nbytes
            frame.cells[place] = Cell(size, host, copy.region if copy else None)
        elif host is not None:
            frame.words[place] = to_word(host, place.dtype)
        elif copy:
            frame.set_position(place, frame.new_position())
            frame.copy(frame.word_region(frame.positions[place]), copy.region, 8)

    def _bind_arguments(self, frame: Frame, arguments: Sequence[Value]) -> None:
        small: dict[int, Cell] = {}
        for k, (tensor, value) in enumerate(zip(self.program.inputs, arguments)):
            if isinstance(value, DeviceArray) and value.shape:
                self._bind(frame, tensor, None, value)
                continue
            if isinstance(value, DeviceArray):
                cell = Cell(np.dtype(value.dtype).itemsize, None, value.region)
                frame.fetch([cell], f"the scalar argument {self._labels[k]} is a device array")
                assert cell.host is not None
                value = cell.host.view(value.dtype).reshape(())
            self._bind(frame, tensor, value, None)
            if isinstance(tensor.place, Buffer):
                cell = frame.cells[tensor.place]
                cell.reason = f"the argument {self._labels[k]}"
                cell.bring = partial(_upload, value, cell.reason)
                if 0 < cell.size <= SMALL_BYTES and tensor.place in self._read_by_device:
                    small[k] = cell
        if len(small) > 1:
            together = _Together(list(small.values()), "the arguments " + ", ".join(self._labels[k] for k in small))
            for position, cell in enumerate(small.values()):
                cell.bring = partial(together.bring, position)

    def _bring_constant(self, buffer: Buffer, frame: Frame) -> Region:
        region = self._resident[buffer] = frame.upload(self._constants[buffer], "a constant goes up once")
        return region

    @contextmanager
    def _shared_values(self, frame: Frame, check: Callable[[int, Array], Array]) -> Iterator[dict[int, DeviceArray]]:
        """Bind the shared values. While this call reads their device copies, no other changes those in place."""
        held: dict[int, DeviceArray] = {}
        try:
            with self.device.lock:
                for k, storage in enumerate(self._storages, self._first_shared):
                    host, copy = storage.copies
                    if copy is not None and copy.device is self.device:
                        held[k] = copy
                        copy.readers += 1
                    else:
                        host, copy = check(k, storage.get()), None
                    tensor = self.program.inputs[k]
                    self._bind(frame, tensor, host, copy)
                    if copy is None and isinstance(tensor.place, Buffer):
                        frame.cells[tensor.place].bring = partial(self._bring_shared, k, host, held)
            yield held
        finally:
            with self.device.lock:
                for copy in held.values():
                    copy.readers -= 1

    def _bring_shared(self, k: int, host: Array, held: dict[int, DeviceArray], frame: Frame) -> Region:
        region = frame.upload(host, f"the shared variable {self._labels[k]} was last set on the host")
        copy = held[k] = DeviceArray(self.device, region, host.shape, host.dtype.name)
        copy.readers = 1
        self._storages[k - self._first_shared].add_device_copy(host, copy)
        return region

    def _results(self, frame: Frame, stay: bool) -> list[Any]:
        outputs, updates = self.program.outputs, filter(None, self.program.updates.values())
        arrays = [] if stay else [frame.cells[x.place] for x in outputs if isinstance(x.place, Buffer)]
        scalars = [*(x.place for x in outputs), *(size for x in (*outputs, *updates) for size in x.shape)]
        coming = {cell for cell in arrays if cell.host is None and cell.size}
        if coming or any(x in frame.positions for x in scalars):
            frame.fetch(arrays, "the results")
        elif frame.unchecked:
            frame.fetch([], "a check was made on the device, and its outcome is needed")
        results = []
        for x in outputs:
            if stay and x.shape:
                results.append(self.device.export(self._device_array(frame, x)))
            else:
                # What did not just come down may be an argument's own memory.
                is_fresh = isinstance(x.place, Slot) or frame.cells[x.place] in coming
                results.append(frame.host_array(x) if is_fresh else frame.host_array(x).copy())
        return results

    def _device_array(self, frame: Frame, tensor: Tensor) -> DeviceArray:
        place = tensor.place
        if isinstance(place, Slot):
            region = frame.duplicate(frame.word_region(frame.positions[place]), 8)
        else:
            region = frame.region(frame.cells[place])
        return DeviceArray(self.device, region, frame.shape(tensor), place.dtype)

    def _update(self, frame: Frame, held: dict[int, DeviceArray]) -> None:
        """Whatever can fail, such as finding memory, is done before the first shared value changes."""
        if not self.program.updates:
            return
        values: dict[int, Value] = {}
        for k, new in self.program.updates.items():
            if new is not None:
                place = new.place
                on_host = place in frame.words if isinstance(place, Slot) else frame.cells[place].region is None
                values[k] = np.array(frame.host_array(new)) if on_host else self._device_array(frame, new)
        with self.device.lock:
            for k in self.program.updates.keys() - values.keys():
                tensor = self.program.inputs[k]
                assert isinstance(tensor.place, Buffer)
                cell = frame.cells[tensor.place]
                region = frame.region(cell)
                if held[k].readers > 1 or not self._storages[k - self._first_shared].turn.may_write:
                    cell.region = frame.duplicate(region, cell.size)
                values[k] = self._device_array(frame, tensor)
            frame.postponed = []
            self._commit(frame)
            storages = [self._storages[k - self._first_shared] for k in values]
            _uninterrupted([*frame.postponed, partial(write_together, storages, list(values.values()))])


def _uninterrupted(work: Sequence[Callable[[], None]]) -> None:
    """Signals, such as Ctrl-C's, are handled once all of it has been done."""
    is_at_risk = len(work) > 1 and threading.current_thread() is threading.main_thread()
    caught: list[int] = []
    try:
        with ExitStack() as handlers:
            for number in _USUAL_SIGNALS if is_at_risk else ():
                if callable(handler := signal.getsignal(number)):
                    handlers.callback(signal.signal, number, handler)
                    signal.signal(number, lambda number, _: caught.append(number))
            for action in work:
                action()
    finally:
        for arrived in caught:
            signal.raise_signal(arrived)


def _upload(array: Array, reason: str, frame: Frame) -> Region:
    return frame.upload(array, reason)


class _Together:
    """Small arguments, which go up in one piece when the device first needs any of them."""

    def __init__(self, cells: Sequence[Cell], reason: str) -> None:
        self._arrays, self._reason = [cell.host for cell in cells if cell.host is not None], reason
        self._regions: list[Region] = []

    def bring(self, position: int, frame: Frame) -> Region:
        if not self._regions:
            starts = np.cumsum([0, *(aligned(array.nbytes) for array in self._arrays)]).tolist()
            piece = np.zeros(starts[-1], "uint8")
            for start, array in zip(starts, self._arrays):
                piece[start : start + array.nbytes] = array.reshape(-1).view("uint8")
            memory = frame.upload(piece, self._reason).memory
            self._regions = [Region(memory, start, array.nbytes) for start, array in zip(starts, self._arrays)]
        return self._regions[position]
