"""An adjoint's way back through one Op. Values come from the Op's own derivative, and masks from the rules here."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from croton.graph.leaves import constant
from croton.graph.value import is_float
from croton.graph.variables import Variable
from croton.ops import scalar
from croton.ops.checks import After, AsWritten, GradientMark, GradientScale
from croton.ops.elementwise import CAST, Map, cast, function_of
from croton.ops.gather import Gather, Scatter
from croton.ops.reductions import CumulativeSum, Reduce, sum_to
from croton.ops.slices import REVERSED, WHOLE, Slice, SliceUpdate
from croton.ops.stretch import Stretch, Unstretch
from croton.ops.transpose import Transpose, insert_axes
from croton.ops.views import Broadcast, Concatenate, Reshape, broadcast_like
from croton.passes.affine import constant_of
from croton.transforms.reverse.adjoints import Adjoint, Mask, Side, joint, stretched
from croton.transforms.reverse.fixed import Absorbed, FixedElements


def pull_back(
    adjoints: Sequence[Adjoint | None], positions: Sequence[int], outputs: Sequence[Variable], fixed: FixedElements
) -> Sequence[Adjoint | None]:
    """The adjoints of an Op's inputs at `positions`, given those of its results. None is zero."""
    y, g = outputs[0], adjoints[0]
    if g is not None and type(y.op) is Map:
        return [_map(g, position, y, fixed.absorbed(y, position)) for position in positions]
    if g is not None and type(y.op) is Concatenate:
        return _concatenate(g, positions, y)
    if g is not None and (rule := _RULES.get(type(y.op))):
        return [rule(g, position, y) for position in positions]
    values = y.op.derivatives([adjoint and adjoint.cleaned() for adjoint in adjoints], positions, outputs)
    return [None if value is None else Adjoint(value) for value in values]


def _unbroadcast(g: Adjoint, x: Variable) -> Adjoint:
    """The adjoint of an operand that was stretched to g's shape."""
    pattern, mask = x.broadcastable, g.mask
    if g.value.broadcastable == pattern:
        return g
    if mask is not None:
        kept = tuple(a or b for a, b in zip(pattern, mask.pattern))
        if not all(own for own, unit in zip(mask.pattern, pattern or [True] * len(mask.pattern)) if unit):
            g.cleaned()  # the sum mixes selected elements with others
        if kept != mask.pattern:
            mask = Mask(kept, lambda m: sum_to(m, kept, scalar.or_), [mask], ("any", kept))
    return Adjoint(sum_to(g.value, pattern), mask, g.is_clean)


def _selected(g: Adjoint, side: Side, pattern: Sequence[bool], condition: Callable[[], Variable]) -> Adjoint:
    """The adjoint of what was chosen where the condition has the side's truth."""
    parents = [g.mask] if g.mask else []

    def build(*within: Variable) -> Any:
        taken = condition() if side.taken else scalar.not_(condition())
        return scalar.and_(*within, taken) if within else taken

    mask = Mask(joint([pattern, *(m.pattern for m in parents)]), build, parents, side)
    if mask.is_soft:
        return Adjoint(scalar.where(build(), g.value, 0), mask, g.is_clean)
    return Adjoint(g.value, mask, False)


def _unless_fixed(g: Adjoint, y: Variable, position: int, absorbed: Absorbed) -> Adjoint:
    """See Note [Fixed elements]."""
    parents = [g.mask] if g.mask else []

    def build(*within: Variable) -> Any:
        free = scalar.not_(absorbed.build())
        return scalar.and_(*within, free) if within else free

    value = g.value if not g.mask or g.mask.is_soft else g.cleaned()
    pattern = joint([absorbed.pattern, *(mask.pattern for mask in parents)])
    return Adjoint(value, Mask(pattern, build, parents, ("fixed", y, position), is_soft=True), False)


def _keeps_zeros(y: Variable, position: int) -> bool:
    """Whether a partial derivative is certain to be finite."""
    function = y.op.function
    if function is scalar.mul or (function is scalar.div and position == 0):
        factor = constant_of(y.inputs[1 - position])
        return factor is not None and bool(np.all(np.isfinite(factor) if function is scalar.mul else abs(factor) > 0))
    return function is scalar.neg or function is scalar.sub


def _map(g: Adjoint, position: int, y: Variable, absorbed: Absorbed | None) -> Adjoint | None:
    function, first = y.op.function, y.inputs[0]
    if absorbed is not None:
        g = _unless_fixed(g, y, position, absorbed)
    if function is scalar.where and position:
        g = _selected(g, Side(first, position == 1), first.broadcastable or (True,) * y.ndim, lambda: first)
    elif function is scalar.maximum or function is scalar.minimum:
        g = _selected(g, Side(y, position == 0), y.broadcastable, lambda: scalar.first_is_chosen(function, *y.inputs))
    elif (value := y.op.partial(g.value, position, y)) is None:
        return None
    elif value is not g.value:
        g = Adjoint(value, g.mask, g.mask is None or (g.is_clean and _keeps_zeros(y, position)))
    return _for_widened(_unbroadcast(g, y.inputs[position]), y, y.inputs[position])


def in_dtype(g: Adjoint, dtype: str) -> Adjoint:
    return g if g.value.dtype == dtype else Adjoint(cast(g.value, dtype), g.mask, g.is_clean)


def _for_widened(g: Adjoint, y: Variable, x: Variable) -> Adjoint:
    """An operand that had to be widened, and given more axes, gets a gradient of its own dtype."""
    if type(x.op) is Transpose and x.op.is_wrapper:
        x = x.inputs[0]
    if function_of(x) is CAST and x.ndim < y.ndim and is_float(x.inputs[0]) and x.dtype == "float64":
        return in_dtype(g, x.inputs[0].dtype)
    return g


def _reduce(g: Adjoint, position: int, y: Variable) -> Adjoint:
    x, axes, mask = y.inputs[0], y.op.axes, g.mask
    if mask is not None:
        own = iter(mask.pattern)
        mask = Mask([k in axes or next(own) for k in range(x.ndim)], lambda m: insert_axes(m, axes), [mask], axes)
    if y.op.function in (scalar.add, scalar.mul):
        return Adjoint(y.op.derivative(g.value, 0, y), mask, g.is_clean and y.op.function is scalar.add)
    spread = Adjoint(broadcast_like(insert_axes(g.value, axes), x), mask)
    return _selected(spread, Side(y, True), x.broadcastable, lambda: scalar.eq(x, insert_axes(y, axes)))


def _transpose(g: Adjoint, position: int, y: Variable) -> Adjoint:
    op, mask = y.op, g.mask
    if mask is not None:
        pattern = [k not in op.order or mask.pattern[op.order.index(k)] for k in range(y.inputs[0].ndim)]
        mask = Mask(pattern, lambda m: op.derivative(m, 0, y), [mask], (op, len(pattern)))
    return Adjoint(op.derivative(g.value, 0, y), mask, g.is_clean)


def _moved(mask: Mask | None, position: int, y: Variable, dtype: str = "bool") -> Mask:
    """The mask that a linear Op's own derivative makes of another, or of all of `y`. A sum needs a numeric dtype."""

    def build(selected: Variable | None = None) -> Variable:
        whole = stretched(cast(constant(True) if selected is None else selected, dtype), y.broadcastable, y)
        moved: Variable = y.op.derivatives([whole], [position], [y])[0]
        return cast(moved, "bool")

    return Mask(y.inputs[position].broadcastable, build, [mask] if mask else [], (y, position))


def _reshape(g: Adjoint, position: int, y: Variable) -> Adjoint:
    mask, ndim = g.mask, y.inputs[0].ndim
    if mask is not None and all(mask.pattern):
        mask = Mask((True,) * ndim, lambda m: sum_to(m, (), scalar.or_), [mask], ("rank", ndim))
    elif mask is not None:
        mask = _moved(mask, 0, y)
    return Adjoint(y.op.derivative(g.value, 0, y), mask, g.is_clean)


def _concatenate(g: Adjoint, positions: Sequence[int], y: Variable) -> list[Adjoint]:
    values, mask = y.op.derivatives([g.value], positions, [y]), g.mask
    if mask is None or mask.pattern[y.op.axis]:
        return [Adjoint(value, mask, g.is_clean) for value in values]
    cuts: dict[int, Variable] = {}  # made together, since each part starts where the last one ends

    def part(position: int) -> Mask:
        def build(selected: Variable) -> Variable:
            if not cuts:
                cuts.update(zip(positions, y.op.derivatives([stretched(selected, y.broadcastable, y)], positions, [y])))
            return cuts[position]

        return Mask(y.inputs[position].broadcastable, build, [mask], (y, position))

    return [Adjoint(value, part(position), g.is_clean) for position, value in zip(positions, values)]


def _read(g: Adjoint, y: Variable, pattern: Sequence[bool], write: Callable[..., Variable]) -> Adjoint:
    """The adjoint of an array that `y` was read from. Its mask is g's, written to the places that were read."""
    x, *indices = y.inputs

    def build(selected: Variable | None = None) -> Variable:
        nothing = stretched(constant(False), pattern, x)
        return write(nothing, constant(True) if selected is None else selected, *indices)

    return Adjoint(y.op.derivative(g.cleaned(), 0, y), Mask(pattern, build, [g.mask] if g.mask else [], y))


def _slice(g: Adjoint, position: int, y: Variable) -> Adjoint:
    axes = list(zip(y.op.cuts, y.inputs[0].broadcastable))
    if g.mask is None and all(cut in (WHOLE, REVERSED) or (unit and len(cut) == 1) for cut, unit in axes):
        return Adjoint(y.op.derivative(g.value, 0, y))
    own = iter(g.mask.pattern if g.mask else (True,) * y.ndim)
    pattern = [(len(cut) == 3 and next(own) and cut in (WHOLE, REVERSED)) or unit for cut, unit in axes]
    return _read(g, y, pattern, SliceUpdate(y.op.cuts, "set"))


def _gather(g: Adjoint, position: int, y: Variable) -> Adjoint:
    x, own = y.inputs[0], g.mask.pattern if g.mask else (True,) * y.ndim
    start, stop = y.op.axis, y.op.axis + len(y.inputs) - 1
    pattern = own[:start] + x.broadcastable[start:stop] + own[y.ndim - (x.ndim - stop) :]
    return _read(g, y, pattern, Scatter(start, "add" if g.mask else "set"))


def _update(g: Adjoint, position: int, y: Variable) -> Adjoint:
    """What was overwritten is not selected: the old elements, and all but the last write to one place."""
    overwrites = y.op.mode == "set"
    if position == 0:
        return Adjoint(y.op.derivative(g.value, 0, y), _moved(g.mask, 0, y), g.is_clean) if overwrites else g
    masked = g.mask is not None or (overwrites and type(y.op) is Scatter)
    return Adjoint(y.op.derivative(g.cleaned(), 1, y), _moved(g.mask, 1, y, "float32") if masked else None)


def _cumulative_sum(g: Adjoint, position: int, y: Variable) -> Adjoint:
    if g.mask is None or g.mask.pattern[y.op.axis]:
        return Adjoint(y.op.derivative(g.value, 0, y), g.mask, g.is_clean)
    return Adjoint(y.op.derivative(g.cleaned(), 0, y), _moved(g.mask, 0, y, "float32"))


def _identity(g: Adjoint, position: int, y: Variable) -> Adjoint | None:
    (value,) = y.op.derivatives([g.value], [0], [y])
    if value is None or value is g.value:
        return None if value is None else g
    return Adjoint(value, g.mask, g.is_clean and type(y.op) is After)


# Masks stop at every other Op.
_RULES: dict[type, Callable[[Adjoint, int, Variable], Adjoint | None]] = {
    Reduce: _reduce,
    Transpose: _transpose,
    Broadcast: lambda g, position, y: _unbroadcast(g, y.inputs[0]),
    Reshape: _reshape,
    Slice: _slice,
    Gather: _gather,
    SliceUpdate: _update,
    Scatter: _update,
    CumulativeSum: _cumulative_sum,
    Stretch: _cumulative_sum,
    Unstretch: _cumulative_sum,
    After: _identity,
    AsWritten: _identity,
    GradientMark: _identity,
    GradientScale: _identity,
}
