"""Random variables. Each is drawn anew at every call of a function that uses it, and at every step of a loop."""

from croton.tensor.random.mrg import MRG_RandomStreams
from croton.tensor.random.numpy_streams import RandomStreams

__all__ = ["MRG_RandomStreams", "RandomStreams"]
