"""The rule for each of PyTensor's Ops, a family a file. Importing this package registers them."""

from croton.pymc.rules import control, elementwise, indexing, linalg, random, reductions, shapes

__all__ = ["control", "elementwise", "indexing", "linalg", "random", "reductions", "shapes"]
