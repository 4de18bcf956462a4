"""Vector maths for the CPU, emitted inline for float32 and float64 at any power-of-two width.

Each function takes Registers of one dtype and width, and may leave the writer in a new block. Results are within 4 ULP
(docs/accuracy.md). Rare ranges call the C library, whose symbols are looked up in the process when the code is loaded.
"""

from __future__ import annotations

from collections.abc import Callable

from croton.backends.cpu.llvm.writer import Register
from croton.backends.cpu.math import exponential, logarithm, remainder, special, trigonometric

FUNCTIONS: dict[str, Callable[..., Register]] = {
    "exp": exponential.exp,
    "exp2": exponential.exp2,
    "expm1": exponential.expm1,
    "sinh": exponential.sinh,
    "cosh": exponential.cosh,
    "tanh": exponential.tanh,
    "sigmoid": exponential.sigmoid,
    "log": logarithm.log,
    "log2": logarithm.log2,
    "log10": logarithm.log10,
    "log1p": logarithm.log1p,
    "softplus": logarithm.softplus,
    "pow": logarithm.power,
    "sin": trigonometric.sin,
    "cos": trigonometric.cos,
    "tan": trigonometric.tan,
    "erf": special.erf,
    "erfc": special.erfc,
    "erfcx": special.erfcx,
    "gammaln": special.gammaln,
    "psi": special.psi,
    "mod": remainder.mod,
    "floordiv": remainder.floordiv,
}
