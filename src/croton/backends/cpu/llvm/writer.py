"""A small writer of LLVM's text form: typed values with Python's operators, and structured control flow.

Types are NumPy's dtype names plus "ptr", with a lane count; one lane is a scalar. A bool is an `i1` in a register and
a byte in memory. Float operators round exactly as written: only `contracted` and `Function.fmuladd` may fuse.
"""

from __future__ import annotations

import hashlib
import re
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias

from croton.graph.types import FLOATS
from croton.immutable import immutable

SIGNED = ("int8", "int16", "int32", "int64")
BITS = {"bool": 1, "float32": 32, "float64": 64, "ptr": 64} | {
    f"{kind}{bits}": bits for kind in ("int", "uint") for bits in (8, 16, 32, 64)
}
_ELEMENT = {dtype: f"i{bits}" for dtype, bits in BITS.items()} | {"float32": "float", "float64": "double", "ptr": "ptr"}
_ELEMENT["void"] = "void"

Operand: TypeAlias = "Register | float"

_SYMBOL = re.compile(r"@([\w.]+)")


@immutable()
class Machine:
    """What generated code may assume of the processor."""

    triple: str
    cpu: str
    features: str
    vector_bytes: int
    has_fma: bool
    has_masked_memory: bool

    @property
    def system(self) -> str:
        return "windows" if "windows" in self.triple else "macos" if "apple" in self.triple else "linux"

    @property
    def vector_registers(self) -> int:
        return 16 if self.triple.startswith("x86") and self.vector_bytes < 64 else 32


def type_text(dtype: str, lanes: int = 1) -> str:
    return _ELEMENT[dtype] if lanes == 1 else f"<{lanes} x {_ELEMENT[dtype]}>"


def type_suffix(dtype: str, lanes: int = 1) -> str:
    """How an overloaded intrinsic's name spells this type."""
    element = f"f{BITS[dtype]}" if dtype in FLOATS else f"i{BITS[dtype]}"
    return element if lanes == 1 else f"v{lanes}{element}"


def byte_size(dtype: str) -> int:
    return max(BITS[dtype] // 8, 1)


def _literal(number: float, dtype: str) -> str:
    if dtype == "ptr":
        return "null"
    if dtype == "bool":
        return "true" if number else "false"
    if dtype in FLOATS:
        if dtype == "float32":
            number = struct.unpack("f", struct.pack("f", number))[0]
        return "0x" + struct.pack(">d", number).hex()
    half = 1 << (BITS[dtype] - 1)
    return str((int(number) + half) % (2 * half) - half)


class Register:
    """A register or a literal. Python numbers and scalars beside a vector are widened to match it."""

    __slots__ = ("dtype", "function", "lanes", "ref")

    def __init__(self, function: Function, dtype: str, lanes: int, ref: str) -> None:
        self.function, self.dtype, self.lanes, self.ref = function, dtype, lanes, ref

    @property
    def type(self) -> str:
        return type_text(self.dtype, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.ref}"

    def __bool__(self) -> bool:
        raise TypeError("a generated value has no truth until it runs: use select or when")

    def like(self, other: Operand) -> Register:
        """`other`, with as many lanes as this value has."""
        if isinstance(other, Register):
            return other.splat(self.lanes)
        return self.function.constant(other, self.dtype, self.lanes)

    def _pair(self, other: Operand) -> tuple[Register, Register]:
        if isinstance(other, Register) and other.lanes > self.lanes:
            return self.splat(other.lanes), other
        return self, self.like(other)

    def _pick(self, floating: str, signed: str, unsigned: str) -> str:
        return floating if self.dtype in FLOATS else signed if self.dtype in SIGNED else unsigned

    def binary(self, opcode: str, other: Operand) -> Register:
        a, b = self._pair(other)
        return self.function.assign(a.dtype, a.lanes, f"{opcode} {a}, {b.ref}")

    def contracted(self, opcode: str, other: Operand) -> Register:
        """A float `fadd`, `fsub` or `fmul` that LLVM may fuse with its neighbour."""
        return self.binary(opcode + " contract", other)

    def _compare(self, floating: str, signed: str, unsigned: str, other: Operand) -> Register:
        a, b = self._pair(other)
        test = self._pick("fcmp " + floating, "icmp " + signed, "icmp " + unsigned)
        return self.function.assign("bool", a.lanes, f"{test} {a}, {b.ref}")

    def __add__(self, other: Operand) -> Register:
        return self.binary(self._pick("fadd", "add", "add"), other)

    def __sub__(self, other: Operand) -> Register:
        return self.binary(self._pick("fsub", "sub", "sub"), other)

    def __mul__(self, other: Operand) -> Register:
        return self.binary(self._pick("fmul", "mul", "mul"), other)

    def __truediv__(self, other: Operand) -> Register:
        """Float division, or integer division towards zero."""
        return self.binary(self._pick("fdiv", "sdiv", "udiv"), other)

    def __mod__(self, other: Operand) -> Register:
        """C's remainder, with the dividend's sign."""
        return self.binary(self._pick("frem", "srem", "urem"), other)

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: float) -> Register:
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> Register:
        return self.like(other) / self

    def __neg__(self) -> Register:
        return self.function.assign(self.dtype, self.lanes, f"fneg {self}") if self.dtype in FLOATS else 0 - self

    def __and__(self, other: Operand) -> Register:
        return self.binary("and", other)

    def __or__(self, other: Operand) -> Register:
        return self.binary("or", other)

    def __xor__(self, other: Operand) -> Register:
        return self.binary("xor", other)

    def __invert__(self) -> Register:
        return self ^ -1

    def __lshift__(self, other: Operand) -> Register:
        return self.binary("shl", other)

    def __rshift__(self, other: Operand) -> Register:
        return self.binary(self._pick("", "ashr", "lshr"), other)

    def __lt__(self, other: Operand) -> Register:
        return self._compare("olt", "slt", "ult", other)

    def __le__(self, other: Operand) -> Register:
        return self._compare("ole", "sle", "ule", other)

    def __gt__(self, other: Operand) -> Register:
        return self._compare("ogt", "sgt", "ugt", other)

    def __ge__(self, other: Operand) -> Register:
        return self._compare("oge", "sge", "uge", other)

    def eq(self, other: Operand) -> Register:
        return self._compare("oeq", "eq", "eq", other)

    def ne(self, other: Operand) -> Register:
        """True where either side is NaN, as in NumPy."""
        return self._compare("une", "ne", "ne", other)

    def select(self, if_true: Operand, if_false: Operand) -> Register:
        """Choose lane by lane on this bool. At least one choice must be a Register."""
        model = if_true if isinstance(if_true, Register) else if_false
        assert isinstance(model, Register)
        model = model.splat(max(v.lanes for v in (self, if_true, if_false) if isinstance(v, Register)))
        a, b = model.like(if_true), model.like(if_false)
        return self.function.assign(a.dtype, a.lanes, f"select {self}, {a}, {b}")

    def to(self, dtype: str) -> Register:
        """Convert the number. A float outside an integer type's range gives an arbitrary, fixed value."""
        source, wider = self.dtype, BITS[dtype] > BITS[self.dtype]
        if dtype == source:
            return self
        if dtype == "bool":
            return self.ne(0)
        if "ptr" in (source, dtype):
            opcode = "inttoptr" if dtype == "ptr" else "ptrtoint"
        elif dtype in FLOATS:
            opcode = self._pick("fpext" if wider else "fptrunc", "sitofp", "uitofp")
        elif source in FLOATS:
            whole = self._convert("fptosi" if dtype in SIGNED else "fptoui", dtype)
            return self.function.assign(dtype, self.lanes, f"freeze {whole}")
        elif BITS[dtype] == BITS[source]:
            return Register(self.function, dtype, self.lanes, self.ref)
        else:
            opcode = self._pick("", "sext", "zext") if wider else "trunc"
        return self._convert(opcode, dtype)

    def _convert(self, opcode: str, dtype: str) -> Register:
        return self.function.assign(dtype, self.lanes, f"{opcode} {self} to {type_text(dtype, self.lanes)}")

    def view(self, dtype: str) -> Register:
        """The same bits as another type of the same width."""
        return self._convert("bitcast", dtype)

    def splat(self, lanes: int) -> Register:
        if lanes == self.lanes:
            return self
        assert self.lanes == 1, "only a scalar can be widened"
        if self.ref[0] not in "%@":
            return Register(self.function, self.dtype, lanes, f"splat ({self})")
        return self.function.undefined(self.dtype, lanes).with_lane(0, self).shuffle([0] * lanes)

    def lane(self, index: Register | int) -> Register:
        at = f"i32 {index}" if isinstance(index, int) else index
        return self if self.lanes == 1 else self.function.assign(self.dtype, 1, f"extractelement {self}, {at}")

    def with_lane(self, index: int, element: Register) -> Register:
        return self.function.assign(self.dtype, self.lanes, f"insertelement {self}, {element}, i32 {index}")

    def shuffle(self, order: Sequence[int], second: Register | None = None) -> Register:
        """The lanes at `order`, counting on into `second`."""
        if len(order) == 1:
            return self.lane(order[0])
        picks = f"<{len(order)} x i32> <{', '.join(f'i32 {k}' for k in order)}>"
        other = f"{self.type} poison" if second is None else second
        return self.function.assign(self.dtype, len(order), f"shufflevector {self}, {other}, {picks}")

    def any(self) -> Register:
        """Whether any lane of this bool is true, as a scalar."""
        if self.lanes == 1:
            return self
        name = "llvm.vector.reduce.or." + type_suffix("bool", self.lanes)
        return self.function.call(name, "bool", [self])

    def lane_bits(self) -> Register:
        """This bool vector as an integer, with a bit for each lane."""
        f = self.function
        bits = f.assign("uint64", 1, f"bitcast {self} to i{self.lanes}")
        return bits if self.lanes == 64 else f.assign("uint64", 1, f"zext i{self.lanes} {bits.ref} to i64")

    def first_true(self) -> Register:
        """The first lane of this bool vector that is true. One must be."""
        return self.function.call("llvm.cttz.i64", "int64", [self.lane_bits(), self.function.constant(True, "bool")])

    def at(self, index: Register | int, dtype: str = "int8") -> Register:
        """This pointer, moved on by `index` elements."""
        if isinstance(index, int) and index == 0:
            return self
        offset = f"i64 {index}" if isinstance(index, int) else index
        element = "i8" if dtype == "bool" else _ELEMENT[dtype]
        return self.function.assign("ptr", 1, f"getelementptr {element}, {self}, {offset}")

    def load(self, dtype: str, lanes: int = 1, mask: Register | None = None) -> Register:
        """Read through this pointer. Lanes outside `mask` touch no memory, and read as zero."""
        if dtype == "bool":
            return self.load("uint8", lanes, mask).ne(0)
        function, align = self.function, byte_size(dtype)
        if mask is None:
            return function.assign(dtype, lanes, f"load {type_text(dtype, lanes)}, {self}, align {align}")
        arguments = [self, function.constant(align, "int32"), mask, function.constant(0, dtype, lanes)]
        loaded = function.call(f"llvm.masked.load.{type_suffix(dtype, lanes)}.p0", dtype, arguments, lanes)
        words = align * lanes // 4
        if function.machine.vector_bytes < 64 or not words:
            return loaded
        # For AVX-512, LLVM may fold the load into an operation with the same mask, and unfold it again without one.
        as_floats = function.assign("float32", words, f"bitcast {loaded} to {type_text('float32', words)}")
        fenced = function.intrinsic("arithmetic.fence", as_floats)
        return function.assign(dtype, lanes, f"bitcast {fenced} to {loaded.type}")

    def prefetch(self) -> None:
        read, every_cache, data = (self.function.constant(flag, "int32") for flag in (0, 3, 1))
        self.function.call("llvm.prefetch.p0", "void", [self, read, every_cache, data])

    def store(self, value: Register, mask: Register | None = None) -> None:
        value = value.to("uint8") if value.dtype == "bool" else value
        function, align = self.function, byte_size(value.dtype)
        if mask is None:
            function.emit(f"store {value}, {self}, align {align}")
        else:
            name = f"llvm.masked.store.{type_suffix(value.dtype, value.lanes)}.p0"
            function.call(name, "void", [value, self, function.constant(align, "int32"), mask])


class Cell:
    """A variable that can be assigned again; LLVM keeps it in a register."""

    def __init__(self, initial: Register) -> None:
        self._function, self._dtype, self._lanes = initial.function, initial.dtype, initial.lanes
        self._place = initial.function.stack(initial.type)
        self.set(initial)

    def get(self) -> Register:
        return self._function.assign(
            self._dtype, self._lanes, f"load {type_text(self._dtype, self._lanes)}, {self._place}"
        )

    def set(self, value: Operand) -> None:
        if not isinstance(value, Register):
            value = self._function.constant(value, self._dtype, self._lanes)
        self._function.emit(f"store {value}, {self._place}")


class Function:
    """One function under construction. A parameter is a dtype, or a dtype and its lanes."""

    is_cold = False  # it runs too seldom to repay the time of optimising it

    def __init__(
        self, module: Module, result: str, parameters: Sequence[str | tuple[str, int]], lanes: int = 1
    ) -> None:
        self.module, self.machine = module, module.machine
        self._result = type_text(result, lanes)
        typed = [(p, 1) if isinstance(p, str) else p for p in parameters]
        self.parameters = [Register(self, dtype, count, f"%a{k}") for k, (dtype, count) in enumerate(typed)]
        self._stack: list[str] = []
        self._lines: list[str] = []
        self._count = 0

    def emit(self, line: str) -> None:
        self._lines.append(line)

    def assign(self, dtype: str, lanes: int, instruction: str) -> Register:
        self._count += 1
        self._lines.append(f"%v{self._count} = {instruction}")
        return Register(self, dtype, lanes, f"%v{self._count}")

    def constant(self, number: float, dtype: str = "int64", lanes: int = 1) -> Register:
        return Register(self, dtype, 1, _literal(number, dtype)).splat(lanes)

    def integer(self, number: Register | int) -> Register:
        return self.constant(number) if isinstance(number, int) else number

    def vector(self, numbers: Sequence[float], dtype: str) -> Register:
        elements = ", ".join(f"{_ELEMENT[dtype]} {_literal(number, dtype)}" for number in numbers)
        return Register(self, dtype, len(numbers), f"<{elements}>")

    def undefined(self, dtype: str, lanes: int) -> Register:
        return Register(self, dtype, lanes, "poison")

    def symbol(self, name: str) -> Register:
        """The address of a function or global of this module."""
        return Register(self, "ptr", 1, f"@{name}")

    def external(self, name: str) -> Register:
        """The address of data that is bound when the code is loaded."""
        self.module.declare(name, f"@{name} = external global i8")
        return self.symbol(name)

    def stack(self, type_: str) -> Register:
        """Space for one value of an LLVM type, which lasts until the function returns."""
        self._count += 1
        self._stack.append(f"%v{self._count} = alloca {type_}")
        return Register(self, "ptr", 1, f"%v{self._count}")

    def call(self, callee: str | Register, result: str, arguments: Sequence[Register], lanes: int = 1) -> Register:
        """Call a pointer or a name. A name that the module does not define is bound when the code is loaded."""
        returned = type_text(result, lanes)
        if isinstance(callee, str):
            self.module.declare(callee, f"declare {returned} @{callee}({', '.join(a.type for a in arguments)})")
            callee = self.symbol(callee)
        text = f"call {returned} {callee.ref}({', '.join(map(str, arguments))})"
        if result != "void":
            return self.assign(result, lanes, text)
        self.emit(text)
        return self.constant(0)

    def call_helper(
        self,
        name: str,
        result: str,
        arguments: Sequence[Register],
        write: Callable[..., Register | None],
        lanes: int = 1,
    ) -> Register:
        """Call a function that the module holds once. `write` takes its parameters, and `name` must determine it."""
        if not self.module.defines(name):
            helper = Function(self.module, result, [(x.dtype, x.lanes) for x in arguments], lanes)
            helper.ret(write(*helper.parameters))
            self.module.define(name, helper)
        return self.call(name, result, arguments, lanes)

    def intrinsic(self, name: str, first: Register, *rest: Operand) -> Register:
        """An LLVM intrinsic whose operands and result share one type, such as `sqrt`, `fabs`, `floor` or `fma`."""
        first = first.splat(max(v.lanes for v in (first, *rest) if isinstance(v, Register)))
        full_name = f"llvm.{name}.{type_suffix(first.dtype, first.lanes)}"
        return self.call(full_name, first.dtype, [first, *map(first.like, rest)], first.lanes)

    def fmuladd(self, a: Register, b: Operand, c: Operand) -> Register:
        """a * b + c, rounded once where the machine has FMA and twice elsewhere."""
        return self.intrinsic("fmuladd", a, b, c)

    def label(self) -> str:
        self._count += 1
        return f"b{self._count}"

    def start(self, label: str) -> None:
        self._lines.append(f"{label}:")

    def jump(self, label: str) -> None:
        self._leave(f"br label %{label}")

    def ret(self, value: Register | None = None) -> None:
        self._leave("ret void" if value is None else f"ret {value}")

    def _leave(self, terminator: str) -> None:
        # Whatever follows lands in a block that nothing reaches, so callers need not track where control ends.
        self.emit(terminator)
        self.start(self.label())

    def enter(self, label: str) -> None:
        self.emit(f"br label %{label}")
        self.start(label)

    @contextmanager
    def when(self, condition: Register, rare: bool = False) -> Iterator[None]:
        body, after = self.label(), self.label()
        self.emit(f"br {condition}, label %{body}, label %{after}" + (", !prof !0" if rare else ""))
        self.start(body)
        yield
        self.enter(after)

    @contextmanager
    def choose(self, condition: Register) -> Iterator[Iterator[bool]]:
        """Both sides of a branch: `with f.choose(c) as sides: for taken in sides: ...`."""
        yes, no, after = self.label(), self.label(), self.label()
        self.emit(f"br {condition}, label %{yes}, label %{no}")

        def sides() -> Iterator[bool]:
            for label in (yes, no):
                self.start(label)
                yield label == yes
                self.emit(f"br label %{after}")

        yield sides()
        self.start(after)

    @contextmanager
    def forever(self) -> Iterator[str]:
        """Repeat the body until it jumps to the label given."""
        top, after = self.label(), self.label()
        self.enter(top)
        yield after
        self.emit(f"br label %{top}")
        self.start(after)

    @contextmanager
    def loop(self, start: Register | int, stop: Register | int, step: int = 1) -> Iterator[Register]:
        """`for i in range(start, stop, step)` in int64, with a positive step."""
        first = self.integer(start)
        counter, top, after = Cell(first), self.label(), self.label()
        self.emit(f"br {first < stop}, label %{top}, label %{after}")
        self.start(top)
        index = counter.get()
        yield index
        # `expect` is the identity, but hides the counter from strength reduction, which is slow and gains us nothing.
        following = self.intrinsic("expect", index + step, 0)
        counter.set(following)
        self.emit(f"br {following < stop}, label %{top}, label %{after}")
        self.start(after)

    def text(self, name: str) -> str:
        head = f"define {self._result} @{name}({', '.join(map(str, self.parameters))}) #{int(self.is_cold)} {{"
        return "\n".join([head, "entry:", *self._stack, *self._lines, "unreachable", "}"])


class Module:
    """Functions and data that are compiled together."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self._declarations: dict[str, str] = {}
        self._definitions: dict[str, str] = {}
        self._names_by_body: dict[str, str] = {}

    def declare(self, name: str, text: str) -> None:
        self._declarations.setdefault(name, text)

    def defines(self, name: str) -> bool:
        return name in self._definitions

    def define(self, name: str, function: Function) -> str:
        self._definitions[name] = function.text(name)
        return name

    @contextmanager
    def defining(self, name: str, result: str, parameters: Sequence[str]) -> Iterator[Function]:
        function = Function(self, result, parameters)
        yield function
        if result == "void":
            function.ret()
        self.define(name, function)

    def define_data(self, name: str, text: str) -> None:
        """A global, such as `constant [2 x double] [...]`."""
        self._definitions[name] = f"@{name} = {text}"

    def share(self, function: Function) -> str:
        """Define a function unless an identical one exists, and give the name to call."""
        body = function.text("")
        if body not in self._names_by_body:
            name = f"kernel_{hashlib.sha256(body.encode()).hexdigest()[:16]}"
            self._names_by_body[body], self._definitions[name] = name, body.replace("@(", f"@{name}(", 1)
        return self._names_by_body[body]

    def kernels(self) -> list[str]:
        """The functions that were shared. Each one's name follows from its text."""
        return list(self._names_by_body.values())

    def _mentioned(self, names: Sequence[str]) -> dict[str, None]:
        found, pending = dict.fromkeys(names), list(names)
        while pending:
            new = [name for name in _SYMBOL.findall(self._definitions.get(pending.pop(), "")) if name not in found]
            found |= dict.fromkeys(new)
            pending += dict.fromkeys(new)
        return found

    def definitions_for(self, names: Sequence[str]) -> dict[str, str]:
        """Theirs, and those of all that they mention."""
        return {name: self._definitions[name] for name in self._mentioned(names) if name in self._definitions}

    def part(self, names: Sequence[str]) -> Module:
        part = Module(self.machine)
        part._definitions = self.definitions_for(names)
        part._declarations = {x: self._declarations[x] for x in self._mentioned(names) if x in self._declarations}
        return part

    def imports(self) -> list[str]:
        """The symbols that must be bound when the code is loaded."""
        return [name for name in self._declarations if name not in self._definitions and not name.startswith("llvm.")]

    def text(self) -> str:
        declarations = [text for name, text in self._declarations.items() if name not in self._definitions]
        width = self.machine.vector_bytes * 8
        vectors = f'"min-legal-vector-width"="{width}" "prefer-vector-width"="{width}"'
        # LLVM aligns spilled vectors only with a frame pointer. One that straddles a page can double a loop's time.
        attributes = f'attributes #0 = {{ nounwind "frame-pointer"="all" {vectors} }}'
        attributes += "\nattributes #1 = { nounwind noinline optnone }"
        rare_branch = '!0 = !{!"branch_weights", i32 1, i32 2000}'
        return "\n".join([*declarations, *self._definitions.values(), attributes, rare_branch, ""])


def smaller(a: Register, b: Operand) -> Register:
    return a.function.intrinsic("smin", a, b)


def larger(a: Register, b: Operand) -> Register:
    return a.function.intrinsic("smax", a, b)
