"""The rule for each of PyTensor's Ops, a family a file. Importing this package registers them."""

from croton.pymc.rules import (  # noqa: F401
    batches,
    control,
    decompositions,
    elementwise,
    indexing,
    linalg,
    odes,
    random,
    reductions,
    roots,
    series,
    shapes,
    sorting,
    sparse,
)
