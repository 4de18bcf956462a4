"""A fuzzer for the compiler. A case is a short Python script, which imports all that it needs from here.

Run `PYTHONPATH=tests python -m fuzzing --help` for long runs, and `PYTHONPATH=tests python CASE.py` for one case.
"""

import numpy as np

import croton
import croton.tensor as T
from croton import OpFromGraph, clone, grad, scan, until
from croton.ifelse import ifelse
from fuzzing.data import argument, constant, state
from fuzzing.extensions import Streams, Twice, TwiceWithShape
from fuzzing.oracle import check
from fuzzing.twins import both_modes, copied, mapped, stretched, twin

__all__ = [
    "OpFromGraph", "Streams", "T", "Twice", "TwiceWithShape", "argument", "both_modes", "check", "clone", "constant",
    "copied", "croton", "grad", "ifelse", "mapped", "np", "scan", "state", "stretched", "twin", "until",
]  # fmt: skip
