"""`vmap`: a Python function of tensors, applied to every row at once."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from croton.config import config
from croton.graph.errors import label
from croton.graph.evaluate import compute_test_values
from croton.graph.faults import Fault
from croton.graph.leaves import Size
from croton.graph.traverse import toposort
from croton.graph.types import TensorType
from croton.graph.variables import SharedVariable, Variable, next_serial
from croton.ops import scalar
from croton.ops.checks import require
from croton.ops.transpose import transpose
from croton.ops.views import broadcast, with_pattern
from croton.tensor.conversion import Tensor, as_tensor_variable, one_axis
from croton.tensor.random.splitting import split_state
from croton.tensor.written import own_results
from croton.transforms.batch import batch, unbatched

__all__ = ["vmap"]

_Axes: TypeAlias = int | Sequence["_Axes"] | Mapping[Any, "_Axes"] | None
_LENGTHS_DIFFER = Fault(ValueError, "The axes that vmap maps over must be equally long, but have lengths {} and {}.")


def vmap(f: Callable[..., object], in_axes: _Axes = 0, out_axes: _Axes = 0) -> Callable[..., Any]:
    """A function that applies `f` to each row of its arguments, and stacks the results.

    `in_axes` is the axis to map over, or None for an argument that is passed as it is; a tuple has an entry for each
    positional argument. Keyword arguments are mapped over their first axis. `out_axes` says where that axis goes in the
    results, or None for a result that is the same for all rows. Arguments and results may be tuples, lists and dicts of
    tensors, and the axes may be nested in the same way.

    Random variables that `f` makes draw different numbers for each row.
    """
    if not callable(f):
        raise TypeError(f"vmap takes a Python function of tensors, not {f!r}. Call what it returns on the tensors.")

    @functools.wraps(f, updated=())
    def mapped(*arguments: object, **named: object) -> object:
        with config.change_flags(compute_test_value="off"):
            results = _applied(f, arguments, named, in_axes, out_axes)
        if config.compute_test_value != "off":
            compute_test_values([x for x, _ in _leaves(results, 0, "") if isinstance(x, Variable)])
        return results

    return mapped


def _branches(tree: object) -> list[object] | None:
    if isinstance(tree, Mapping):
        return list(tree.values())
    return list(tree) if isinstance(tree, list | tuple) else [] if tree is None else None


def _is_numbers(tree: object) -> bool:
    """A list of plain numbers is a vector, and no container of tensors."""
    return isinstance(tree, list) and bool(tree) and all(isinstance(x, int | float) or _is_numbers(x) for x in tree)


def _leaves(tree: object, axes: _Axes, role: str) -> Iterator[tuple[object, int | None]]:
    """Each tensor of some nested containers, with its entry of `axes`."""
    branches = None if _is_numbers(tree) else _branches(tree)
    own: Sequence[_Axes]
    if isinstance(axes, Mapping) and isinstance(tree, Mapping) and axes.keys() == tree.keys():
        own = [axes[key] for key in tree]
    elif isinstance(axes, list | tuple) and isinstance(tree, list | tuple) and branches and len(axes) == len(tree):
        own = axes
    elif isinstance(axes, Mapping | Sequence):
        raise ValueError(f"{role} must be an axis, None, or have an entry for each of {tree!r:.200}, but is {axes!r}.")
    elif branches is None:
        yield tree, axes
        return
    else:
        own = [axes] * len(branches)
    for branch, entry in zip(branches or (), own):
        yield from _leaves(branch, entry, role)


def _with_leaves(tree: object, leaves: Iterator[object]) -> object:
    if _is_numbers(tree) or (branches := _branches(tree)) is None:
        return next(leaves)
    items = [_with_leaves(branch, leaves) for branch in branches]
    if isinstance(tree, Mapping):
        return dict(zip(tree, items))
    if isinstance(tree, tuple):
        return getattr(type(tree), "_make", tuple)(items)
    return None if tree is None else items


def _applied(
    f: Callable[..., object], arguments: Sequence[object], named: Mapping[str, object], in_axes: _Axes, out_axes: _Axes
) -> object:
    mark, stacks, given = next_serial(), dict[Tensor, Tensor](), list[object]()
    for value, axis in [*_leaves(arguments, in_axes, "in_axes"), *_leaves(named, 0, "")]:
        if axis is not None:
            x = _tensor(value)
            if not x.ndim:
                raise ValueError(f"vmap cannot map over {label(x)}, a scalar. Give it the entry None in in_axes.")
            axis = one_axis(axis, x.ndim)
            x = transpose(x, [axis, *(other for other in range(x.ndim) if other != axis)])
            stacks[value := TensorType(x.dtype, x.broadcastable[1:])(x.name)] = x
        given.append(value)
    if not stacks:
        raise ValueError("vmap needs an argument to map over, but in_axes leaves none.")
    rows = iter(given)
    returned = f(*[_with_leaves(x, rows) for x in arguments], **{k: _with_leaves(x, rows) for k, x in named.items()})
    outputs = [(_tensor(y), axis) for y, axis in _leaves(returned, out_axes, "out_axes")]
    originals, count = list(stacks.values()), _common_length(list(stacks.values()))
    stacks = {row: _with_length(x, count) for row, x in stacks.items()}
    for state in _random_states((y for y, _ in outputs), mark):
        state.default_update, stacks[state] = split_state(state, count)
    found = iter(batch([y for y, axis in outputs if axis is not None], stacks, count))
    results = [_shared(y, stacks, count) if axis is None else _placed(next(found), axis) for y, axis in outputs]
    return _with_leaves(returned, iter(own_results(results, mark, [*originals, *(y for y, _ in outputs)])))


def _tensor(value: object) -> Tensor:
    return as_tensor_variable(value)  # type: ignore[arg-type]  # it words the error for anything else


def _common_length(stacks: Sequence[Tensor]) -> Tensor:
    count, *others = map(Size(0), stacks)
    for other in others:
        count = require(count, scalar.eq(count, other), _LENGTHS_DIFFER, count, other)
    return count


def _with_length(x: Tensor, count: Tensor) -> Tensor:
    """So that its length is checked, and is one that the compiler knows to be the others'."""
    x = with_pattern(x, (False, *x.broadcastable[1:]))
    sizes = [1 if unit else Size(axis)(x) for axis, unit in enumerate(x.broadcastable)]
    return x if type(count.op) is Size else broadcast(x, [count, *sizes[1:]], x.broadcastable)


def _random_states(outputs: Iterable[Tensor], mark: int) -> list[SharedVariable]:
    """Those of the random variables that were made after the serial `mark`."""
    made = toposort(outputs, lambda x: x.inputs if x.serial > mark else ())
    return [x for x in made if isinstance(x, SharedVariable) and x.serial > mark and hasattr(x.tag, "is_rng")]


def _shared(y: Tensor, stacks: Mapping[Tensor, Tensor], count: Tensor) -> Tensor:
    if (result := unbatched(y, stacks, count)) is None:
        raise ValueError(f"out_axes is None for {label(y)}, but it differs from row to row. Give it an axis.")
    return result


def _placed(stack: Tensor, axis: int) -> Tensor:
    order = list(range(1, stack.ndim))
    order.insert(one_axis(axis, stack.ndim), 0)
    return transpose(stack, order)
