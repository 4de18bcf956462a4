"""An adjoint's way back through one Op. Values come from the Op's own derivative, and masks from the rules here."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from croton.graph.leaves import constant_variable
from croton.graph.op import Op
from croton.graph.value import is_float, moved_inputs, op_of
from croton.graph.variables import Variable
from croton.ops import scalar
from croton.ops.checks import After, Identity
from croton.ops.elementwise import CAST, Map, cast, function_of
from croton.ops.gather import Gather, Scatter
from croton.ops.lowering import Update
from croton.ops.reductions import CumulativeSum, Reduce, sum_to
from croton.ops.slices import REVERSED, WHOLE, Slice, SliceUpdate, sliced
from croton.ops.stretch import AlongAxis
from croton.ops.transpose import Transpose, insert_axes
from croton.ops.views import Broadcast, Concatenate, Reshape, broadcast_like
from croton.passes.affine import constant_of
from croton.transforms.reverse.adjoints import Adjoint, Mask, Side, cleaned, joint, stretched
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
    if g is not None and (rule := _rule_for(y)):
        return [rule(g, position, y) for position in positions]
    values = derivatives_of(y, cleaned(adjoints), positions)
    return [None if value is None else Adjoint(value) for value in values]


def derivatives_of(y: Variable, adjoints: Sequence[Variable | None], positions: Sequence[int]) -> list[Variable | None]:
    """By the Op's own rule, with no masks."""
    values = op_of(y, Op).derivatives(adjoints, positions, y.outputs)
    return [None if value is None else _summed_back(value, y.inputs[k]) for value, k in zip(values, positions)]


def _summed_back(adjoint: Variable, x: Variable) -> Variable:
    return adjoint if adjoint.broadcastable == x.broadcastable else sum_to(adjoint, x.broadcastable)


def _derivative(adjoint: Variable, position: int, y: Variable) -> Variable:
    return _summed_back(op_of(y, Op).derivative(adjoint, position, y), y.inputs[position])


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

    def build(*within: Variable) -> Variable:
        taken = condition() if side.taken else scalar.not_(condition())
        return scalar.and_(*within, taken) if within else taken

    mask = Mask(joint([pattern, *(m.pattern for m in parents)]), build, parents, side)
    if mask.is_soft:
        return Adjoint(scalar.where(build(), g.value, 0), mask, g.is_clean)
    return Adjoint(g.value, mask, False)


def _unless_fixed(g: Adjoint, y: Variable, position: int, absorbed: Absorbed) -> Adjoint:
    """See Note [Fixed elements]."""
    parents = [g.mask] if g.mask else []

    def build(*within: Variable) -> Variable:
        free = scalar.not_(absorbed.build())
        return scalar.and_(*within, free) if within else free

    value = g.value if not g.mask or g.mask.is_soft else g.cleaned()
    pattern = joint([absorbed.pattern, *(mask.pattern for mask in parents)])
    return Adjoint(value, Mask(pattern, build, parents, ("fixed", y, position), is_soft=True), False)


def _keeps_zeros(y: Variable, position: int) -> bool:
    """Whether a partial derivative is certain to be finite."""
    function = function_of(y)
    if function is scalar.mul or (function is scalar.div and position == 0):
        factor = constant_of(y.inputs[1 - position])
        return factor is not None and bool(np.all(np.isfinite(factor) if function is scalar.mul else abs(factor) > 0))
    return function is scalar.neg or function is scalar.sub


def times_slope(g: Adjoint, position: int, y: Variable, absorbed: Absorbed | None) -> Adjoint | None:
    """An adjoint or a tangent with the shape of the Map `y`, times the slope in one operand."""
    op = op_of(y, Map)
    function, first = op.function, y.inputs[0]
    if absorbed is not None:
        g = _unless_fixed(g, y, position, absorbed)
    if function is scalar.where and position:
        g = _selected(g, Side(first, position == 1), first.broadcastable or (True,) * y.ndim, lambda: first)
    elif function.combiner is not None and function.combiner.selects:
        g = _selected(g, Side(y, position == 0), y.broadcastable, lambda: scalar.first_is_chosen(function, *y.inputs))
    elif (value := op.partial(g.value, position, y)) is None:
        return None
    elif value is not g.value:
        g = Adjoint(value, g.mask, g.mask is None or (g.is_clean and _keeps_zeros(y, position)))
    return g


def _map(g: Adjoint, position: int, y: Variable, absorbed: Absorbed | None) -> Adjoint | None:
    term, x = times_slope(g, position, y, absorbed), y.inputs[position]
    return term and _for_widened(_unbroadcast(term, x), y, x)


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
    op = op_of(y, Reduce)
    x, axes, mask = y.inputs[0], op.axes, g.mask
    if mask is not None:
        own = iter(mask.pattern)
        mask = Mask([k in axes or next(own) for k in range(x.ndim)], lambda m: insert_axes(m, axes), [mask], axes)
    if not op.selects:
        return Adjoint(_derivative(g.value, 0, y), mask, g.is_clean and op.function is scalar.add)
    spread = Adjoint(broadcast_like(insert_axes(g.value, axes), x), mask)
    return _selected(spread, Side(y, True), x.broadcastable, lambda: op.is_chosen(y))


def _transpose(g: Adjoint, position: int, y: Variable) -> Adjoint:
    op, mask = op_of(y, Transpose), g.mask
    if mask is not None:
        pattern = [k not in op.order or mask.pattern[op.order.index(k)] for k in range(y.inputs[0].ndim)]
        mask = Mask(pattern, lambda m: op.derivative(m, 0, y), [mask], (op, len(pattern)))
    return Adjoint(op.derivative(g.value, 0, y), mask, g.is_clean)


def _moved(mask: Mask | None, position: int, y: Variable, dtype: str = "bool") -> Mask:
    """The mask that a linear Op's own derivative makes of another, or of all of `y`. A sum needs a numeric dtype."""

    def build(selected: Variable | None = None) -> Variable:
        whole = stretched(cast(constant_variable(True) if selected is None else selected, dtype), y.broadcastable, y)
        return cast(_derivative(whole, position, y), "bool")

    return Mask(y.inputs[position].broadcastable, build, [mask] if mask else [], (y, position))


def _reshape(g: Adjoint, position: int, y: Variable) -> Adjoint:
    mask, ndim = g.mask, y.inputs[0].ndim
    if mask is not None and all(mask.pattern):
        mask = Mask((True,) * ndim, lambda m: sum_to(m, (), scalar.or_), [mask], ("rank", ndim))
    elif mask is not None:
        mask = _moved(mask, 0, y)
    return Adjoint(_derivative(g.value, 0, y), mask, g.is_clean)


def _parts(whole: Variable, positions: Sequence[int], y: Variable) -> list[Variable]:
    places = op_of(y, Concatenate).places(y.inputs[: max(positions) + 1])
    cuts = [sliced(whole, places[k]) for k in positions]
    return [broadcast_like(cut, y.inputs[k]) for cut, k in zip(cuts, positions)]


def _concatenate(g: Adjoint, positions: Sequence[int], y: Variable) -> list[Adjoint]:
    values, mask = _parts(g.value, positions, y), g.mask
    if mask is None or mask.pattern[op_of(y, Concatenate).axis]:
        return [Adjoint(value, mask, g.is_clean) for value in values]
    cuts: dict[int, Variable] = {}  # made together, since each part starts where the last one ends

    def part(position: int) -> Mask:
        def build(selected: Variable) -> Variable:
            if not cuts:
                cuts.update(zip(positions, _parts(stretched(selected, y.broadcastable, y), positions, y)))
            return cuts[position]

        return Mask(y.inputs[position].broadcastable, build, [mask], (y, position))

    return [Adjoint(value, part(position), g.is_clean) for position, value in zip(positions, values)]


def _read(g: Adjoint, y: Variable, pattern: Sequence[bool], write: Callable[..., Variable]) -> Adjoint:
    """The adjoint of an array that `y` was read from. Its mask is g's, written to the places that were read."""
    x, *indices = y.inputs

    def build(selected: Variable | None = None) -> Variable:
        nothing = stretched(constant_variable(False), pattern, x)
        return write(nothing, constant_variable(True) if selected is None else selected, *indices)

    return Adjoint(_derivative(g.cleaned(), 0, y), Mask(pattern, build, [g.mask] if g.mask else [], y))


def _slice(g: Adjoint, position: int, y: Variable) -> Adjoint:
    axes = list(zip(op_of(y, Slice).cuts, y.inputs[0].broadcastable))
    if g.mask is None and all(cut in (WHOLE, REVERSED) or (unit and len(cut) == 1) for cut, unit in axes):
        return Adjoint(_derivative(g.value, 0, y))
    own = iter(g.mask.pattern if g.mask else (True,) * y.ndim)
    pattern = [(len(cut) == 3 and next(own) and cut in (WHOLE, REVERSED)) or unit for cut, unit in axes]
    return _read(g, y, pattern, SliceUpdate(op_of(y, Slice).cuts, "set"))


def _gather(g: Adjoint, position: int, y: Variable) -> Adjoint:
    x, own = y.inputs[0], g.mask.pattern if g.mask else (True,) * y.ndim
    start = op_of(y, Gather).axis
    stop = start + len(y.inputs) - 1
    pattern = own[:start] + x.broadcastable[start:stop] + own[y.ndim - (x.ndim - stop) :]
    return _read(g, y, pattern, Scatter(start, "add" if g.mask else "set"))


def _update(g: Adjoint, position: int, y: Variable) -> Adjoint:
    """What was overwritten is not selected: the old elements, and all but the last write to one place."""
    op = op_of(y, Update)
    overwrites = op.mode == "set"
    if position == 0:
        return Adjoint(_derivative(g.value, 0, y), _moved(g.mask, 0, y), g.is_clean) if overwrites else g
    masked = g.mask is not None or (overwrites and op.may_repeat)
    return Adjoint(_derivative(g.cleaned(), 1, y), _moved(g.mask, 1, y, "float32") if masked else None)


def _along_axis(g: Adjoint, position: int, y: Variable) -> Adjoint:
    assert isinstance(y.op, CumulativeSum | AlongAxis)
    if g.mask is None or g.mask.pattern[y.op.axis]:
        return Adjoint(_derivative(g.value, 0, y), g.mask, g.is_clean)
    return Adjoint(_derivative(g.cleaned(), 0, y), _moved(g.mask, 0, y, "float32"))


def _identity(g: Adjoint, position: int, y: Variable) -> Adjoint | None:
    (value,) = op_of(y, Op).derivatives([g.value], [0], [y])
    if value is None or value is g.value:
        return None if value is None else g
    return Adjoint(value, g.mask, g.is_clean and type(y.op) is After)


def _any_move(g: Adjoint, position: int, y: Variable) -> Adjoint:
    return Adjoint(_derivative(g.cleaned(), position, y), _moved(g.mask, position, y, "float32"))


_Rule: TypeAlias = Callable[[Adjoint, int, Variable], Adjoint | None]
# For Ops, and kinds of Op, whose masks have a cheaper form than `_any_move` gives, or which do more than move elements.
_RULES: dict[type[Op], _Rule] = {
    Reduce: _reduce,
    Transpose: _transpose,
    Broadcast: lambda g, position, y: _unbroadcast(g, y.inputs[0]),
    Reshape: _reshape,
    Slice: _slice,
    Gather: _gather,
    Update: _update,
    CumulativeSum: _along_axis,
    AlongAxis: _along_axis,
}


def _rule_for(y: Variable) -> _Rule | None:
    """Masks stop at an Op that has none."""
    op = y.op
    for kind in type(op).__mro__:
        if kind in _RULES:
            return _RULES[kind]
    if isinstance(op, Identity):
        return _identity if 0 in op.connected(y.inputs) else None
    return _any_move if moved_inputs(y) else None
