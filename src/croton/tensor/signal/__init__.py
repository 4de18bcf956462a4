"""Pooling, and the convolution of plain images."""

from croton.tensor.signal import conv, pool

__all__ = ["conv", "pool"]
