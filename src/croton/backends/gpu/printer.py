"""Kernels as text: one program for a function, in which equal kernels are one.

A kernel takes the call's pack, a pointer for each buffer, and then words: the buffers' offsets, the scalars that it
reads, masks that say which of those are positions in the pack, the positions that it writes, and its other numbers.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from croton.backends.description import Site
from croton.backends.gpu import scalars
from croton.backends.gpu.device import Device, DeviceError
from croton.backends.gpu.dialects import C_TYPES, PRELUDES, as_word, literal, of_word
from croton.backends.gpu.words import to_word
from croton.schedule.expressions import Expr, Poly
from croton.schedule.program import Buffer, Sink, Slot

MASK_BITS = 63
# Other floats are parameters, so that kernels which differ only in those are compiled once.
_COMMON_NUMBERS = (0, 1, -1, 2, 0.5, -0.5, math.inf, -math.inf)


class NeedsFloat64(DeviceError):
    """`origins` are of the step that needs it."""

    origins: tuple[int, ...] = ()


@dataclass
class Entry:
    """How to call a kernel."""

    name: str = ""
    buffers: list[Buffer] = field(default_factory=list)
    written: set[Buffer] = field(default_factory=set)
    reads: list[Slot] = field(default_factory=list)
    writes: list[Slot] = field(default_factory=list)
    constants: list[int] = field(default_factory=list)
    can_fail: bool = False
    spilled: bool = False  # its words are too many for parameters, and come in one more buffer
    kernel: Any = None


class Source:
    """The program of one function. `on_device` has the slots whose value may be in the device's memory."""

    def __init__(self, device: Device, on_device: Container[Slot]) -> None:
        self.device, self.on_device = device, on_device
        self.sites: list[Site] = []
        self.entries: list[Entry] = []
        self.functions: dict[str, str] = {}
        self.kernels: dict[str, str] = {}  # text -> name

    def text(self) -> str:
        kernels = [f"KERNEL {name}{text}" for text, name in self.kernels.items()]
        return "\n".join([PRELUDES[self.device.dialect], *self.functions.values(), *kernels])

    def build(self) -> None:
        if self.kernels:
            find = self.device.build(self.text())
            kernels = {name: find(name) for name in self.kernels.values()}
            for entry in self.entries:
                entry.kernel = kernels[entry.name]


class Printer:
    """Writes one kernel. `extras` name the words that each launch supplies."""

    def __init__(self, source: Source, extras: Sequence[str] = (), may_fuse: bool = True) -> None:
        self.source, self.entry, self.extras, self.may_fuse = source, Entry(), extras, may_fuse
        self.lines: list[str] = []
        self.names: dict[Expr, str] = {}
        self.indices: dict[int, str] = {}
        self.leave = "return;"  # what a thread does once it has failed
        self._slots: dict[Slot, str] = {}
        self._buffers: dict[Buffer, str] = {}
        self._prologue: list[str] = []

    def add(self, *lines: str) -> None:
        self.lines += lines

    def function(self, name: str, operands: Sequence[str], dtype: str) -> str:
        symbol = f"{name}_{operands[-1]}"
        return self._defined(symbol, lambda: scalars.definition(symbol, name, operands, dtype))

    def _defined(self, symbol: str, define: Callable[[], str]) -> str:
        if symbol not in self.source.functions:
            self.source.functions[symbol] = define()
        return symbol

    def combined(self, combiner: str, dtype: str, a: str, b: str) -> str:
        return f"{self.function(combiner, [dtype] * 2, dtype)}({a}, {b})"

    def buffer(self, buffer: Buffer, written: bool = False) -> str:
        if buffer not in self._buffers:
            k, c_type = len(self._buffers), C_TYPES[buffer.dtype]
            self._buffers[buffer] = f"b{k}"
            self.entry.buffers.append(buffer)
            self._prologue.append(f"GLOBAL {c_type}* b{k} = (GLOBAL {c_type}*)(memory{k} + offset{k});")
        if written:
            self.entry.written.add(buffer)
        return self._buffers[buffer]

    def slot(self, slot: Slot, given: bool = True) -> str:
        """A variable for a slot. Unless `given`, the kernel sets it before it reads it."""
        if slot not in self._slots:
            k, word = len(self.entry.reads), "0"
            if given:
                self.entry.reads.append(slot)
                in_pack = f"(mask{k // MASK_BITS} >> {k % MASK_BITS} & 1) ? pack[read{k}] : "
                word = f"{in_pack if slot in self.source.on_device else ''}read{k}"
            self._slots[slot] = name = f"s{len(self._slots)}"
            self._prologue.append(f"{C_TYPES[slot.dtype]} {name} = {of_word(word, slot.dtype)};")
        return self._slots[slot]

    def publish(self, slot: Slot, value: str) -> str:
        """The statement that leaves a scalar in the pack."""
        if slot not in self.entry.writes:
            self.entry.writes.append(slot)
        return f"pack[write{self.entry.writes.index(slot)}] = {as_word(value, slot.dtype)};"

    def _parameter(self, word: int) -> str:
        self.entry.constants.append(word)
        return f"constant{len(self.entry.constants) - 1}"

    def poly(self, poly: Poly) -> str:
        terms = []
        for atoms, number in poly.terms.items():
            factors = [literal(number, "int64")] if number != 1 or not atoms else []
            terms.append(" * ".join([*(f"(i64){self.names[atom]}" for atom in atoms), *factors]))
        return " + ".join(terms) or "0"

    def compute(self, expressions: Iterable[Expr]) -> None:
        for expr in expressions:
            if expr not in self.names:
                value, name = self._value_of(expr), f"e{len(self.lines)}"
                self.names[expr] = name
                self.add(f"const {C_TYPES[expr.dtype]} {name} = {value};")

    def _value_of(self, expr: Expr) -> str:
        if expr.kind == "constant":
            if expr.dtype[0] != "f" or expr.detail in _COMMON_NUMBERS:
                return literal(expr.detail, expr.dtype)
            return of_word(self._parameter(to_word(expr.detail, expr.dtype)), expr.dtype)
        if expr.kind == "index":
            return self.indices.get(expr.detail, "0")
        if expr.kind == "read":
            return self.slot(expr.detail)
        if expr.kind == "affine":
            return self.poly(expr.detail)
        operands = [self.names[arg] for arg in expr.args]
        if expr.kind == "load":
            return f"{self.buffer(expr.detail)}[{operands[0]}]"
        if expr.kind == "check":
            self._check(f"!{operands[0]}", Site(expr.detail[0], expr.detail[1], expr.origins or ()), operands[1:])
            return operands[0]
        if expr.detail == "cast":
            return scalars.cast(operands[0], expr.args[0].dtype, expr.dtype)
        if expr.detail == "of_word":
            return of_word(operands[0], expr.dtype)
        if expr.origins is not None:
            bad, error, message = scalars.FAILURES[expr.detail]
            self._check(bad.format(*operands), Site(error, message, expr.origins), operands)
        is_unfused = not self.may_fuse and expr.detail in ("mul", "sqr") and expr.dtype[0] == "f"
        name = f"unfused_{expr.detail}" if is_unfused else expr.detail
        return f"{self.function(name, [arg.dtype for arg in expr.args], expr.dtype)}({', '.join(operands)})"

    def _check(self, bad: str, site: Site, details: Sequence[str]) -> None:
        """A thread that fails touches no more memory, and later kernels see the status and do nothing."""
        self.source.sites.append(site)
        self.entry.can_fail = True
        arguments = ", ".join([self._parameter(len(self.source.sites)), *details, "0", "0"][:3])
        self.add(f"if ({bad}) {{ fail(pack, {arguments}); {self.leave} }}")

    def store(self, sink: Sink, value: str, atomic: bool = False) -> str:
        """The statement that puts one element into a sink."""
        dtype, combiner = sink.target.dtype, None if sink.complete else sink.combiner
        if isinstance(sink.target, Slot):
            value = self.combined(combiner, dtype, self.slot(sink.target), value) if combiner else value
            return self.publish(sink.target, value)
        element = f"{self.buffer(sink.target, written=True)}[{self.names[sink.offset]}]"
        if atomic and combiner:
            plain, dialect = self.function(combiner, [dtype] * 2, dtype), self.source.device.dialect
            symbol = f"shared_{plain}"
            self._defined(symbol, lambda: scalars.atomic_definition(symbol, plain, dtype, dialect))
            return f"{symbol}(&{element}, {value});"
        return f"{element} = {self.combined(combiner, dtype, element, value) if combiner else value};"

    def finish(self, stem: str) -> Entry:
        entry, source, device = self.entry, self.source, self.source.device
        counts = {"offset": len(entry.buffers), "read": len(entry.reads), "mask": -(-len(entry.reads) // MASK_BITS)}
        counts |= {"write": len(entry.writes), "constant": len(entry.constants)}
        words = [*(f"{kind}{k}" for kind, count in counts.items() for k in range(count)), *self.extras]
        parameters = ["GLOBAL i64* pack", *(f"GLOBAL u8* memory{k}" for k in range(len(entry.buffers)))]
        entry.spilled = 8 * (len(parameters) + len(words)) > device.parameter_bytes
        if entry.spilled:
            parameters.append("GLOBAL i64* words")
            self._prologue[:0] = [f"const i64 {word} = words[{k}];" for k, word in enumerate(words)]
        else:
            parameters += [f"i64 {word}" for word in words]
        if 8 * len(parameters) > device.parameter_bytes:
            raise DeviceError(
                f"One fused step uses {len(entry.buffers)} arrays, and a kernel on {device.name} can take "
                f"{device.parameter_bytes // 8 - 2}. Stack the arrays into one, or run this function on the CPU."
            )
        body = "\n  ".join([*self._prologue, *self.lines])
        if "f64" in body and not device.has_float64:
            raise NeedsFloat64(
                f"The device {device.name} ({device.model}) has no float64. Use float32 inputs and constants "
                "(the flag floatX=float32 helps), or run this function on the CPU."
            )
        text = f"({', '.join(parameters)}) {{\n  {body}\n}}\n"
        entry.name = source.kernels.setdefault(text, f"{stem}_{len(source.kernels)}")
        source.entries.append(entry)
        return entry
