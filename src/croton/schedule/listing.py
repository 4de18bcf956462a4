"""A program as readable text."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from croton.schedule.expressions import Expr
from croton.schedule.program import Branch, Ensure, Kernel, Program, Repeat, Step, Tensor


def listing(program: Program) -> str:
    blocks = {"setup": program.setup, "main": program.main, "commit": program.commit}
    blocks |= {f"routine {routine.done}": routine.body for routine in program.routines}
    lines = ["inputs " + ", ".join(map(_tensor, program.inputs))]
    for name, block in blocks.items():
        lines += [f"{name}:", *_lines(block, "  ")] if block else []
    lines += [f"update input {position} = {_tensor(new)}" for position, new in program.updates.items() if new]
    return "\n".join([*lines, "return " + ", ".join(map(_tensor, program.outputs))])


def _tensor(tensor: Tensor) -> str:
    return f"{tensor.place}: {tensor.type.dtype}{list(tensor.shape)}"


def _lines(block: Sequence[Step], indent: str) -> Iterator[str]:
    inner = indent + "  "
    for step in block:
        if isinstance(step, Kernel):
            yield f"{indent}kernel " + " ".join(f"for i{index} < {length}" for index, length in step.loops)
            yield from (inner + _expression(e) for e in step.expressions() if e.kind in ("load", "call", "check"))
            for sink in step.sinks:
                yield f"{inner}{sink.target}[{sink.offset.detail}] {sink.combiner or ''}= {sink.value}"
        elif isinstance(step, Branch):
            yield from (f"{indent}if {step.condition}:", *_lines(step.if_true, inner))
            yield from (f"{indent}else:", *_lines(step.if_false, inner))
        elif isinstance(step, Repeat):
            yield f"{indent}loop {step.counter} {'down' if step.reverse else 'up'} over {step.trips}, stop {step.stop}:"
            yield from _lines(step.body, inner)
        elif isinstance(step, Ensure):
            yield f"{indent}ensure routine {step.routine.done}"
        else:
            fields = [str(value) for name, value in vars(step).items() if name != "operations"]
            yield f"{indent}{type(step).__name__.lower()} {', '.join(fields)}"


def _expression(expr: Expr) -> str:
    if expr.kind == "load":
        return f"{expr} = {expr.detail}[{expr.args[0].detail}]"
    return f"{expr} = {expr.detail if expr.kind == 'call' else 'check'}({', '.join(map(repr, expr.args))})"
