"""Kernels that differ only in their places and constants are written once."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, NamedTuple

from croton.backends.cpu.frame import StepWriter
from croton.backends.cpu.ir import Module
from croton.backends.cpu.kernel import write_kernel
from croton.backends.cpu.values import is_part_of_code
from croton.backends.description import Site
from croton.schedule.expressions import Expr, Poly
from croton.schedule.program import Kernel


class Code(NamedTuple):
    function: str
    arguments: list[Any]  # places, constant expressions, and plain words
    sites: list[Site]


class Templates:
    def __init__(self, module: Module) -> None:
        self._module = module
        self._known: dict[Hashable, tuple[StepWriter, str, dict[Any, int]]] = {}

    def code(self, kernel: Kernel) -> Code:
        key, numbers = _outline(kernel)
        if key not in self._known:
            writer = StepWriter(self._module)
            write_kernel(writer, kernel)
            self._known[key] = writer, writer.finish(), numbers
        writer, function, model = self._known[key]
        own = list(numbers)
        arguments = [own[model[x]] if x in model else x for x in writer.arguments]
        sites = [site._replace(origins=own[model[expr]].origins) for site, expr in zip(writer.sites, writer.failing)]
        return Code(function, [*arguments, *writer.data], sites)


def _outline(kernel: Kernel) -> tuple[Hashable, dict[Any, int]]:
    """All that shapes a kernel's code, and the number that each of its expressions and places has in that."""
    numbers: dict[Any, int] = {}

    def place(found: Any) -> tuple[int, type, str]:
        return numbers.setdefault(found, len(numbers)), type(found), found.dtype

    def poly(found: Poly) -> tuple[Any, ...]:
        return tuple([(number, *[numbers[atom] for atom in atoms]) for atoms, number in found.terms.items()])

    def detail(expr: Expr) -> Any:
        if expr.kind == "constant":
            return repr(expr.detail) if is_part_of_code(expr.detail, expr.dtype, bool(kernel.loops)) else None
        if expr.kind in ("read", "load"):
            return place(expr.detail)
        return poly(expr.detail) if expr.kind == "affine" else expr.detail

    parts: list[Any] = []
    for expr in kernel.expressions():
        parts.append(
            (expr.kind, expr.dtype, detail(expr), expr.loops, expr.origins is None, *[numbers[x] for x in expr.args])
        )
        numbers[expr] = len(numbers)
    for sink in kernel.sinks:
        parts.append(
            (
                place(sink.target),
                numbers[sink.offset],
                numbers[sink.value],
                sink.combiner,
                sink.complete,
                sink.may_repeat,
            )
        )
    return (*parts, *[(index, poly(length)) for index, length in kernel.loops]), numbers
