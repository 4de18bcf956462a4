"""Convolution and the windows of pooling, as loop nests. Each element gathers its terms, so none needs atomics."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from croton.backends.gpu.frame import Frame
from croton.backends.gpu.nests import Action, affine, index_of, make, prepare_nest, read
from croton.backends.gpu.printer import Source
from croton.schedule.expressions import ZERO, Expr, Poly, flat_offset
from croton.schedule.program import Call, Extent, Kernel, Sink, Slot, Tensor


def _sizes(x: Tensor) -> list[Poly]:
    return [read(size) for size in x.shape]


def _call(name: str, dtype: str, *operands: Expr | Poly) -> Expr:
    return make("call", dtype, [affine(x) if isinstance(x, Poly) else x for x in operands], name)


def _quotient(a: Poly, b: Poly) -> Poly:
    return a if b.number == 1 else Poly.of(_call("quotient", "int64", a, b))


def _all(conditions: Sequence[Expr]) -> Expr:
    result = conditions[0]
    for condition in conditions[1:]:
        result = _call("and", "bool", result, condition)
    return result


def _is_within(index: Poly, length: Poly) -> Expr:
    return _all([_call("ge", "bool", index, ZERO), _call("lt", "bool", index, length)])


def _element(x: Tensor, index: Sequence[Poly], exists: Expr | None = None) -> Expr:
    """Where it does not exist, the first element is read in its place. Even an empty buffer has room for one."""
    offset = flat_offset(index, _sizes(x))
    if exists is not None:
        offset = Poly.of(_call("switch", "int64", exists, offset, ZERO))
    return make("load", x.type.dtype, [affine(offset)], x.place)


def _or_zero(value: Expr, exists: Expr) -> Expr:
    return _call("switch", value.dtype, exists, value, make("constant", value.dtype, (), 0))


class _Nest:
    """Loops are made outermost first. Numbers that only this nest needs are worked out by the host."""

    def __init__(self) -> None:
        self._loops: list[Extent] = []
        self._numbers: dict[Slot, Callable[[Frame], int]] = {}

    def over(self, lengths: Sequence[Poly]) -> list[Poly]:
        loops = [Extent(index, length) for index, length in enumerate(lengths, len(self._loops))]
        self._loops += loops
        return [index_of(loop) for loop in loops]

    def number(self, compute: Callable[[Frame], int]) -> Poly:
        slot = Slot(-1, "int64")
        self._numbers[slot] = compute
        return read(slot)

    def scalar(self, x: Tensor) -> Poly:
        slot = x.place
        assert isinstance(slot, Slot)
        return read(slot) if slot.value is not None else self.number(lambda frame: frame.word(slot))

    def quotient(self, a: Poly, b: Poly) -> Poly:
        return a if b.number == 1 else self.number(lambda frame: frame.poly(a) // max(frame.poly(b), 1))

    def write(self, source: Source, target: Tensor, index: Sequence[Poly], value: Expr, summed: bool) -> Action:
        sink = Sink(target.place, affine(flat_offset(index, _sizes(target))), value, "add" if summed else None, summed)
        nest = prepare_nest(source, Kernel(self._loops, [sink], [], []))

        def run(frame: Frame) -> None:
            for slot, compute in self._numbers.items():
                frame.words[slot] = compute(frame)
            nest(frame)

        return run


def prepare_unfold(source: Source, step: Call) -> Action:
    x, (result,), rank, nest = step.arguments[0], step.results, step.op.rank, _Nest()
    strides, index = map(nest.scalar, step.arguments[-rank:]), nest.over(_sizes(result))
    pixel = [tap + place * stride for tap, place, stride in zip(index[-2 * rank :], index[-rank:], strides)]
    return nest.write(source, result, index, _element(x, [*index[: -2 * rank], *pixel]), summed=False)


def prepare_fold(source: Source, step: Call) -> Action:
    x, (result,), rank, nest = step.arguments[0], step.results, step.op.rank, _Nest()
    strides = [nest.scalar(stride) for stride in step.arguments[-rank:]]
    window, counts = _sizes(x)[-2 * rank : -rank], _sizes(x)[-rank:]
    # Along an axis, a pixel can be in the last window that starts at or before it, and in a few before that one.
    backs = nest.over([nest.quotient(size + stride - Poly.of(1), stride) for size, stride in zip(window, strides)])
    index = nest.over(_sizes(result))
    places = [_quotient(pixel, stride) - back for pixel, stride, back in zip(index[-rank:], strides, backs)]
    taps = [pixel - place * stride for pixel, place, stride in zip(index[-rank:], places, strides)]
    exists = _all([*map(_is_within, taps, window), *map(_is_within, places, counts)])
    term = _or_zero(_element(x, [*index[:-rank], *taps, *places], exists), exists)
    return nest.write(source, result, index, term, summed=True)


def prepare_convolution(source: Source, step: Call) -> Action:
    op, nest, dtype = step.op, _Nest(), step.results[0].type.dtype
    arrays = op.by_role(step.arguments, step.results[0])
    image, filters, output = (_sizes(arrays[role]) for role in ("image", "filters", "output"))
    strides, dilations = ([Poly.of(int(n)) for n in numbers] for numbers in (op.strides, op.dilations))
    features = nest.quotient(filters[0], Poly.of(op.groups))
    case, group, feature, channel = nest.over([image[0], Poly.of(op.groups), features, filters[1]])
    taps, exists = nest.over(filters[2:]), None
    if op.wanted == "image":
        pixels = nest.over(image[2:])
        starts = [pixel - tap * dilation for pixel, tap, dilation in zip(pixels, taps, dilations)]
        places = list(map(_quotient, starts, strides))
        aligned = [_call("eq", "bool", place * s, start) for place, s, start in zip(places, strides, starts)]
        exists = _all([*aligned, *map(_is_within, places, output[2:])])
    else:
        places = nest.over(output[2:])
        pixels = [place * s + tap * d for place, s, tap, d in zip(places, strides, taps, dilations)]
    indices = {
        "image": [case, group * filters[1] + channel, *pixels],
        "filters": [group * features + feature, channel, *taps],
        "output": [case, group * features + feature, *places],
    }
    given = [role for role in indices if role != op.wanted]
    term = _call("mul", dtype, *[_element(arrays[x], indices[x], exists if x == "output" else None) for x in given])
    term = term if exists is None else _or_zero(term, exists)
    return nest.write(source, step.results[0], indices[op.wanted], term, summed=True)
