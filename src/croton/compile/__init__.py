"""`function`, which turns variables into something that can be called."""

from croton.compile.function import Function, function
from croton.compile.signature import In, Out, UnusedInputError
from croton.graph.errors import MissingInputError

__all__ = ["Function", "In", "MissingInputError", "Out", "UnusedInputError", "function"]
