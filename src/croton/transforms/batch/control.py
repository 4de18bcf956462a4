"""The batched forms of branches, loops and checks."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from croton.graph.leaves import constant_like, shape_of
from croton.graph.value import V, Value, op_of, rank
from croton.ops import scalar
from croton.ops.branch import IfElse, ifelse
from croton.ops.checks import After, Require
from croton.ops.elementwise import Map, cast
from croton.ops.gather import gather, scatter
from croton.ops.loop import LoopParts, LoopResults
from croton.ops.reductions import CumulativeSum, reduce
from croton.ops.slices import sliced
from croton.ops.transpose import Transpose, transpose, with_batch_axis
from croton.ops.views import broadcast, broadcast_like, concatenate, iota, stacked

_MOST_WASTE = 200  # instructions for each element, beyond which it pays to part the cases


def are_harmless(work: Sequence[Value]) -> bool:
    """Whether both sides of a branch may be computed for all cases: they are cheap, and no size or value fails them."""

    def is_harmless(x: Value) -> bool:
        if type(x.op) is Map:
            return not x.op.can_fail and len(set(filter(rank, x.inputs))) <= 1
        return x.op is None or type(x.op) is Transpose or (type(x.op) is IfElse and not x.ndim)

    return all(map(is_harmless, work)) and sum(x.op.cost for x in work if type(x.op) is Map) <= _MOST_WASTE


def selected(inputs: Sequence[V], batched: Sequence[bool]) -> V:
    """A branch whose sides are harmless."""
    ndim = inputs[1].ndim - batched[1]
    return scalar.where(*[with_batch_axis(x, flag, ndim) for x, flag in zip(inputs, batched)])


def parted(condition: V, count: V, side: Callable[[int, V], V], pattern: Sequence[bool]) -> V:
    """A branch, with each side computed only for its own cases. `side` takes its position and their numbers."""
    taken = cast(condition, "int64")
    so_far, split, cases = CumulativeSum(0)(taken), reduce(scalar.add, taken, [0]), iota(count)
    places = scalar.where(condition, scalar.sub(so_far, 1), scalar.add(split, scalar.sub(cases, so_far)))
    order = scatter(cases, [places], cases, "set")
    first, second = side(1, sliced(order, [slice(split)])), side(2, sliced(order, [slice(split, None)]))

    def no_rows(like: V) -> V:
        return broadcast(constant_like(like, 0, like.dtype), [0, *shape_of(like)[1:]], (False, *pattern))

    # A side that no case takes must not run at all: its sizes, or its work on what all cases share, could fail.
    has_second = scalar.or_(scalar.lt(split, count), scalar.eq(count, 0))
    parts = [ifelse(scalar.gt(split, 0), first, no_rows(second)), ifelse(has_second, second, no_rows(first))]
    return gather(concatenate(parts, 0), [places])


def checked(x: V, inputs: Sequence[V], batched: Sequence[bool], count: V) -> V:
    """A `Require` or an `After`. The first case that fails gives the details."""
    if type(x.op) is After:
        checks = [reduce(scalar.and_, y, [0]) if flag else y for y, flag in zip(inputs[1:], batched[1:])]
        return After()(stacked(inputs[0], batched[0], count), *checks)
    conditions, *details = [stacked(y, flag, count) for y, flag in zip(inputs, batched)]
    holds, first = (
        reduce(scalar.and_, conditions, [0]),
        reduce(scalar.minimum, scalar.where(conditions, count, iota(count)), [0]),
    )
    details = [ifelse(holds, constant_like(count, 0, "int64"), sliced(y, [first])) for y in details]
    return broadcast_like(op_of(x, Require)(holds, *details), conditions)


def swapped_first_axes(x: V) -> V:
    """From the cases first to the steps first, or back."""
    return transpose(x, [1, 0, *range(2, x.ndim)])


def in_step(
    parts: LoopParts[V], parameters: Mapping[V, V], trips: V, roots: Sequence[V], invariants: Sequence[V]
) -> LoopResults[V]:
    """One loop for all cases, from its new parameters and all that its new step computes."""
    count, carries = len(parts.carries), [parameters.get(carry, carry) for carry in parts.carries]
    outs, stop = roots[count : count + len(parts.outs)], None if parts.stop is None else roots[-1]
    return replace(
        parts, trips=trips, carries=carries, nexts=roots[:count], outs=outs, stop=stop, invariants=invariants
    ).apply()
