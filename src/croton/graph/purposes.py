"""What an operation is for, as far as a profile needs to know in order to name a step."""

from enum import Enum


class Purpose(Enum):
    COMPUTE = "compute"
    MULTIPLY = "multiply"  # with SUM, what a product with a vector is compiled to
    SUM = "sum"
    SELECT = "select"
    SHAPE = "shape"  # any other reduction, a join or a write: it gives the result its form
    MOVE = "move"  # a copy or a cast
    CHECK = "check"
    PREPARE = "prepare"  # a summary of data
    DELEGATE = "delegate"  # a library's compiled routine that has no entry but Python's
