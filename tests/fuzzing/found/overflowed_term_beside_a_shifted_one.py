# The `abs` overflowed as it stood, while the larger term was shifted. So a negative sum had the logarithm inf.
# ruff: noqa: F403, F405
from fuzzing import *

x = argument("float64", [(2,)], seed=1, fill="far below")
check([T.log(abs(T.exp(-x) - T.exp(x - 3)) - T.exp(-x))], extras=["true"])
