"""The shape of a draw."""

from __future__ import annotations

from collections.abc import Sequence

from croton.graph.faults import Fault
from croton.graph.leaves import Size, literal_value, shape_of
from croton.graph.variables import Shape, Variable
from croton.ops.checks import require
from croton.ops.transpose import pad_left
from croton.tensor.conversion import Tensor
from croton.tensor.static import sizes_from
from croton.tensor.written import fixed_value, pinned_value, shortcut


def sizes_of_draw(size: Shape | None, ndim: int | None, parameters: Sequence[Tensor] = ()) -> list[Tensor]:
    """The sizes asked for. Those of the broadcast parameters stand in for a `size` of None, and for an entry of -1."""
    if size is None:
        size = [-1] * (max([x.ndim for x in parameters], default=0) if ndim is None else ndim)
    sizes = sizes_from(size, ndim if isinstance(size, Variable) else None)
    if ndim is not None and ndim != len(sizes):
        raise ValueError(f"A size of {len(sizes)} entries cannot give {ndim} dimension(s).")
    if any(x.ndim > len(sizes) for x in parameters):
        raise ValueError(f"A draw with {len(sizes)} dimension(s) cannot have a parameter with more.")
    padded = [pad_left(x, len(sizes)) for x in parameters]
    for axis, entry in enumerate(sizes):
        number = fixed_value(entry)
        if number == -1 and padded:
            pinned_value(entry, "The -1 of a draw's size")
            sizes[axis] = shape_of(min(padded, key=lambda x: x.broadcastable[axis]))[axis]
        elif number is not None and number < 0:
            raise ValueError(f"A draw cannot have the size {size}: a length is negative.")
        elif literal_value(entry) is None and type(entry.op) is not Size:
            checked = require(entry, entry >= 0, Fault(ValueError, "A draw cannot have the negative length {}."), entry)
            sizes[axis] = checked if number is None else shortcut(entry, checked, entry)
    return sizes
