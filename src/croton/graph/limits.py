"""How many axes a tensor may have, and how deeply loops and branches may nest."""

from __future__ import annotations

from collections.abc import Sequence

from croton.graph.origins import Origin, current_origin

# For inputs, shared variables and results. Several of NumPy's own functions stop here too.
MOST_AXES = 32
# NumPy's limit. The room above MOST_AXES is for loops' histories, batching, and reshapes that split axes.
MOST_AXES_BETWEEN = 64
# A gradient's compile time grows with the cube of the first depth, and with the square of the second.
MOST_NESTED_LOOPS = 16
MOST_NESTED_BRANCHES = 1024


def too_many_axes(count: int, origin: Origin | None = None) -> ValueError:
    return ValueError(
        f"A tensor with {count} axes is past Croton's limit: inputs, shared variables and results may have "
        f"{MOST_AXES}, and the values between them {MOST_AXES_BETWEEN}. Merge some axes with reshape. "
        f"It was made at\n{origin or current_origin()}"
    )


def too_many_loops(origin: Origin) -> ValueError:
    return ValueError(
        f"Scans are nested more than {MOST_NESTED_LOOPS} deep, which is Croton's limit. "
        f"Make one scan do the work of several. The limit was passed at\n{origin}"
    )


class NestedBranchesError(Exception):
    """The scheduler's way to say so. It knows only positions in the user's graph."""

    def __init__(self, origins: Sequence[int]) -> None:
        self.origins = origins


def too_many_branches(origin: Origin) -> ValueError:
    return ValueError(
        f"Branches are nested more than {MOST_NESTED_BRANCHES} deep, which is Croton's limit. Arrange a long chain of "
        f"ifelse as a balanced tree, or use switch or an index. The limit was passed at\n{origin}"
    )
