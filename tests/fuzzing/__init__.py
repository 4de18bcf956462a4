"""A fuzzer for the compiler. A case is a short Python script, which imports all that it needs from here.

Run `PYTHONPATH=tests python -m fuzzing --help` for long runs, and `PYTHONPATH=tests python CASE.py` for one case.
"""

import numpy as np

import croton.tensor as T
import croton.tensor.nlinalg
import croton.tensor.signal.conv
import croton.tensor.signal.pool
import croton.tensor.slinalg  # noqa: F401
from croton import OpFromGraph, clone, grad, scan, until
from croton.ifelse import ifelse
from fuzzing.data import argument, constant, state
from fuzzing.oracle import check

__all__ = [
    "OpFromGraph",
    "T",
    "argument",
    "check",
    "clone",
    "constant",
    "grad",
    "ifelse",
    "np",
    "scan",
    "state",
    "until",
]
