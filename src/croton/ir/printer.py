"""A program as readable text."""

from __future__ import annotations

from collections.abc import Sequence

from croton.ir import expr as E
from croton.ir import program as P
from croton.ir.places import Placed
from croton.ir.traverse import Descent, descend

_ASSIGNMENTS = {P.Copy: "copy", P.Move: "move", P.Handover: "hand over"}


def program_text(program: P.Program) -> str:
    names = ["setup", "main", "commit", *(f"thunk {done}" for done in program.thunks)]
    lines = ["inputs " + ", ".join(map(_placed, program.inputs))]
    lines += [f"{buffer} uses the memory of {memory}" for buffer, memory in program.memory.items()]
    for name, block in zip(names, program.blocks()):
        if block:
            lines.append(f"{name}:")
            descend(_print_block(block, "  ", lines))
    lines += [f"update input {position} = {_placed(new)}" for position, new in program.updates.items() if new]
    return "\n".join([*lines, "return " + ", ".join(map(_placed, program.outputs))])


def _placed(x: Placed) -> str:
    return f"{x.place}: {x.type.dtype}{list(x.shape)}"


def _print_block(block: P.Block, indent: str, lines: list[str]) -> Descent:
    for x in block:
        if isinstance(x, P.Branch):
            lines.append(f"{indent}if {x.condition}:")
            yield _print_block(x.if_true, indent + "  ", lines)
            lines.append(f"{indent}else:")
            yield _print_block(x.if_false, indent + "  ", lines)
        elif isinstance(x, P.Repeat):
            until = f" until {x.stop}" if x.stop else ""
            lines.append(f"{indent}repeat {x.counter} {'down' if x.reverse else 'up'} over {x.trips}{until}:")
            yield _print_block(x.body, indent + "  ", lines)
        elif isinstance(x, P.Blocks):
            lines.append(f"{indent}for {x.count} of {x.rows} rows from {x.first}, in blocks of {x.size}:")
            yield _print_block(x.body, indent + "  ", lines)
        else:
            lines += [indent + line for line in _instruction_lines(x)]


def _instruction_lines(x: P.Instruction) -> list[str]:
    match x:
        case P.Kernel():
            out = _Expressions(x.body)
            for sink in x.sinks:
                combiner = "" if sink.combiner is None else sink.combiner.value
                sign = f"{combiner}=" if sink.accumulates else f"= {combiner} of" if combiner else "="
                out.add(f"{sink.target}[{out.poly(sink.offset.poly)}] {sign} {out.values[sink.value]}")
            loops = "".join(f" for i{loop} < {out.poly(length)}" for loop, length in x.loops)
            return [f"kernel{loops}:", *out.lines]
        case P.Gemm():
            out = _Expressions(x.body)
            a, b = (f"{m.buffer}[{out.poly(m.offset)}; {', '.join(map(out.poly, m.strides))}]" for m in (x.a, x.b))
            start = f"[{out.poly(x.start)}:]" if x.start.terms else ""
            product = f"{x.target}{start} {'+' * x.accumulate}= {out.values[x.scale]} * {a} @ {b}"
            return [f"gemm {' x '.join(map(out.poly, x.shape))}: {product}", *out.lines]
        case P.Call():
            return [f"call {', '.join(map(_placed, x.results))} = {x.callee}({', '.join(map(_placed, x.arguments))})"]
        case P.Reserve():
            return [f"{'grow' if x.keep else 'reserve'} {x.buffer}[{'*'.join(map(str, x.factors)) or 1}]"]
        case P.Fill():
            return [f"fill {x.buffer} with {x.value}"]
        case P.Copy() | P.Move():
            return [f"{_ASSIGNMENTS[type(x)]} {x.source} to {x.target}"]
    assert isinstance(x, P.Force)
    return [f"force thunk {x.done}"]


class _Expressions(E.Visitor[str]):
    """Whatever takes work gets a line and a name. The rest is written where it is used."""

    def __init__(self, body: Sequence[E.Expr]) -> None:
        super().__init__()
        self.lines: list[str] = []
        self._indent, self._count = "  ", 0
        self.compute(body)

    def add(self, line: str) -> None:
        self.lines.append(self._indent + line)

    def _named(self, text: str) -> str:
        self.add(f"e{self._count} = {text}")
        self._count += 1
        return f"e{self._count - 1}"

    def _call(self, name: str, operands: Sequence[E.Expr]) -> str:
        return self._named(f"{name}({', '.join(self.values[x] for x in operands)})")

    def poly(self, poly: E.Poly) -> str:
        terms = [
            [*([str(n)] if n != 1 or not atoms else []), *(self.values[atom] for atom in atoms)]
            for atoms, n in poly.terms.items()
        ]
        return " + ".join(map("*".join, terms)) or "0"

    def const(self, expr: E.Const) -> str:
        return str(expr.value)

    def index(self, expr: E.Index) -> str:
        return f"i{expr.loop}" if expr.loop >= 0 else f"j{-expr.loop}"

    def read(self, expr: E.Read) -> str:
        return str(expr.slot)

    def affine(self, expr: E.Affine) -> str:
        return self.poly(expr.poly)

    def load(self, expr: E.Load) -> str:
        guard = "" if expr.guard is None else f" if {self.values[expr.guard]}"
        return self._named(f"{expr.buffer}[{self.values[expr.offset]}]{guard}")

    def apply(self, expr: E.Apply) -> str:
        return self._call(expr.function.name, expr.args)

    def check(self, expr: E.Check) -> str:
        value, condition = self.values[expr.value], self.values[expr.condition]
        return self._named(f"{value} if {condition} else {expr.site.fault.error.__name__}")

    def filled(self, expr: E.Filled) -> str:
        return self._named(f"[{self.values[expr.value]}] * {expr.length}")

    def insert(self, expr: E.Insert) -> str:
        return self._call("insert", expr.args)

    def extract(self, expr: E.Extract) -> str:
        return self._named(f"{self.values[expr.array]}[{self.values[expr.position]}]")

    def inner_loop(self, expr: E.InnerLoop) -> str:
        for carry in expr.carries:
            self.values[carry] = self._named(self.values[carry.initial])
        self.compute([expr.counter])
        name, outer = self._named(f"loop {self.values[expr.counter]} < {self.values[expr.trips]}:"), self._indent
        self._indent += "  "
        self.compute(expr.body)
        for carry, following in zip(expr.carries, expr.nexts):
            self.add(f"next {self.values[carry]} = {self.values[following]}")
        if expr.stop is not None:
            self.add(f"stop if {self.values[expr.stop]}")
        self._indent = outer
        return name
