"""A program as an image: object code, a table of records and a frame's layout, with no address in any of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from croton.backends.cpu import frame
from croton.backends.cpu.frame import StepWriter
from croton.backends.cpu.ir import Machine, Module, byte_size
from croton.backends.cpu.library import write_external, write_gemm
from croton.backends.cpu.recurrence import fits_one_function, write_recurrence
from croton.backends.cpu.templates import Templates
from croton.backends.description import StepInfo, describe
from croton.graph.types import Array, TensorType
from croton.schedule.expressions import Expr
from croton.schedule.program import (
    Branch,
    Buffer,
    Call,
    Copy,
    Ensure,
    Fill,
    Gemm,
    Kernel,
    Move,
    Place,
    Program,
    Repeat,
    Reserve,
    Routine,
    Slot,
    Step,
    Tensor,
    walk,
)


class FrameTensor(NamedTuple):
    """A Tensor by its positions in the frame. A scalar is held in its word, and an array by a buffer's words."""

    position: int
    shape: tuple[int, ...]
    type: TensorType


class PythonStep(NamedTuple):
    """An Op that is called back. It is found again by `origin`, its position in the user's graph."""

    origin: int
    arguments: list[FrameTensor]
    results: list[FrameTensor]
    open_sizes: list[int]


@dataclass
class Image:
    """See Note [Steps are records]. In `table`, a function is given by its position in `functions`."""

    table: list[int] = field(default_factory=list)
    records: list[int] = field(default_factory=list)  # where each starts in the table
    functions: dict[str, int] = field(default_factory=dict)
    entries: list[int] = field(default_factory=list)  # of setup, main and commit
    frame: list[int] = field(default_factory=lambda: [0] * frame.HEADER_WORDS)  # a new frame's words
    constants: dict[int, Array] = field(default_factory=dict)
    owned: list[int] = field(default_factory=list)  # the buffers whose memory the frame owns
    used_in_commit: set[int] = field(default_factory=set)
    inputs: list[FrameTensor] = field(default_factory=list)
    outputs: list[FrameTensor] = field(default_factory=list)
    updates: dict[int, FrameTensor | None] = field(default_factory=dict)
    steps: list[StepInfo] = field(default_factory=list)
    python_steps: dict[int, PythonStep] = field(default_factory=dict)
    imports: list[str] = field(default_factory=list)
    code: bytes = b""


def assemble(program: Program, machine: Machine) -> tuple[Image, str]:
    """The image, still without object code, and the LLVM text of that code."""
    assembler = _Assembler(Module(machine))
    image = assembler.image
    image.inputs, image.outputs = ([assembler.tensor(x) for x in part] for part in (program.inputs, program.outputs))
    image.updates = {position: new and assembler.tensor(new) for position, new in program.updates.items()}
    assembler.write_program(program)
    image.used_in_commit = {assembler.position(place) for step in program.commit for place in step.places()}
    image.frame += [0] * frame.BUFFER_WORDS  # the thread pool copies a buffer's worth of words from any place
    image.imports = assembler.module.imports()
    return image, assembler.module.text() if any(name.startswith("kernel") for name in image.functions) else ""


class _Assembler:
    def __init__(self, module: Module) -> None:
        self.module, self.image = module, Image()
        self._positions: dict[Any, int] = {}
        self._templates = Templates(module)
        self._calls: dict[Routine, list[int]] = {}

    def position(self, place: Place | Expr) -> int:
        words = self.image.frame
        place = Slot(-1, place.dtype, place.detail) if isinstance(place, Expr) else place
        if isinstance(place, Buffer):
            key: Any = place.memory or place
            new = [0] * frame.BUFFER_WORDS
        else:
            bits = b"" if place.value is None else np.asarray(place.value).astype(place.dtype).tobytes()
            new = [int.from_bytes(bits.ljust(8, b"\0"), "little", signed=True)]
            key = place if place.value is None else new[0]
        if key not in self._positions:
            self._positions[key] = len(words)
            if isinstance(place, Buffer) and place.data is not None:
                self.image.constants[len(words)] = place.data
            elif isinstance(place, Buffer) and place.role != "input":
                self.image.owned.append(len(words))
            words += new
        return self._positions[key]

    def tensor(self, tensor: Tensor) -> FrameTensor:
        return FrameTensor(self.position(tensor.place), tuple(map(self.position, tensor.shape)), tensor.type)

    def _record(self, function: str, number: int, arguments: Sequence[Place | Expr | int]) -> int:
        """Add a record, and give the position of its last word, where a jump keeps its target."""
        image = self.image
        image.records.append(len(image.table))
        image.table += [image.functions.setdefault(function, len(image.functions)), number]
        image.table += [x if isinstance(x, int) else self.position(x) for x in arguments]
        return len(image.table) - 1

    def _aim(self, jump: int, target: int | None = None) -> None:
        """Jumps are relative to the word that holds them. The default target is the next record to be added."""
        self.image.table[jump] = (len(self.image.table) if target is None else target) - jump

    def _note(self, info: StepInfo, parent: int | None, side: int = 0) -> int:
        info.parent, info.side = parent, side
        self.image.steps.append(info)
        return len(self.image.steps) - 1

    def _describe(self, step: Step) -> StepInfo:
        return describe(step, self.position, lambda buffer: self.position(buffer) + frame.BYTES)

    def write_program(self, program: Program) -> None:
        for block in (program.setup, program.main, program.commit):
            self.image.entries.append(len(self.image.table))
            self._write_block(block, None)
            self._record("step_end", self._note(StepInfo("end", []), None), [])
        starts = {}
        for routine in program.routines:
            starts[routine], number = len(self.image.table), self._note(StepInfo("routine", []), None)
            self._write_block(routine.body, number)
            self._record("step_return", number, [self._return_word(routine)])
        for routine, jumps in self._calls.items():
            for jump in jumps:
                self._aim(jump, starts[routine])

    def _return_word(self, routine: Routine) -> int:
        if routine not in self._positions:
            self._positions[routine] = self.position(Slot(-1, "int64"))
        return self._positions[routine]

    def _write_block(self, block: Sequence[Step], parent: int | None, side: int = 0) -> None:
        for step in block:
            self._write(step, self._note(self._describe(step), parent, side))

    def _write(self, step: Step, number: int) -> None:
        if isinstance(step, Reserve):
            size = byte_size(step.buffer.dtype)
            self._record("step_reserve", number, [step.buffer, size, int(step.keep), len(step.factors), *step.factors])
        elif isinstance(step, Fill):
            self._record("step_fill", number, [step.buffer, step.value, byte_size(step.buffer.dtype)])
        elif isinstance(step, Move):
            self._record("step_move", number, [step.target, step.source])
        elif isinstance(step, Copy):
            name = "step_copy" if isinstance(step.target, Buffer) else "step_set"
            self._record(name, number, [step.target, step.source])
        elif isinstance(step, Branch):
            self._write_branch(step, number)
        elif isinstance(step, Repeat) and not fits_one_function(step):
            self._write_loop(step, number)
        elif isinstance(step, Ensure):
            jump = self._record("step_ensure", number, [step.routine.done, self._return_word(step.routine), 0])
            self._calls.setdefault(step.routine, []).append(jump)
        elif isinstance(step, Call) and step.op.routine is None:
            arguments, results = ([self.tensor(x) for x in part] for part in (step.arguments, step.results))
            sizes = list(map(self.position, step.open_sizes))
            self.image.python_steps[number] = PythonStep(step.operations[0].origins[0], arguments, results, sizes)
            self.image.steps[number].kind = "python"
            self._record("step_python", number, [])
        elif isinstance(step, Kernel):
            function, words, self.image.steps[number].sites = self._templates.code(step)
            self._record(function, number, words)
        else:
            self._write_code(step, number)

    def _write_branch(self, step: Branch, number: int) -> None:
        """The "taken" record counts the runs of the first side."""
        to_false = self._record("step_unless", number, [step.condition, 0])
        self._write_block(step.if_true, number, 0)
        to_end = self._record("step_jump", self._note(StepInfo("taken", []), number), [0])
        self._aim(to_false)
        self._write_block(step.if_false, number, 1)
        self._aim(to_end)

    def _write_loop(self, step: Repeat, number: int) -> None:
        """The "iterate" record counts the steps."""
        self.image.steps[number].name = step.name
        stop = step.stop or Slot(-1, "bool", False)
        state: list[Slot | int] = [step.trips, step.counter, step.steps_run, int(step.reverse), stop, 0]
        to_end = self._record("step_begin", number, state)
        self._write_block(step.body, number)
        self._aim(self._record("step_iterate", self._note(StepInfo("iterate", []), number), state), to_end + 1)
        self._aim(to_end)

    def _write_code(self, step: Step, number: int) -> None:
        writer, info = StepWriter(self.module), self.image.steps[number]
        if isinstance(step, Gemm):
            write_gemm(writer, step)
        elif isinstance(step, Repeat):
            write_recurrence(writer, step)
            inside = [self._describe(inner) for inner in walk(step.body)]
            info.kind, info.name, info.shape = "recurrence", step.name, [[(1, (self.position(step.steps_run),))]]
            info.operations = info.operations + [operation for part in inside for operation in part.operations]
            info.reads += [place for part in inside for place in part.reads]
            info.writes += [place for part in inside for place in part.writes]
        else:
            assert isinstance(step, Call)
            write_external(writer, step)
        info.sites = writer.sites
        self._record(writer.finish(), number, list(writer.arguments))
