# The last phase of a call reads a buffer that has already become a result.
# ruff: noqa: F403, F405
from fuzzing import *

s5 = state("float64", [(67, 67)], seed=5, fill="positive", layout="guarded-end")
s12 = state("float64", [(67, 67)], seed=12, layout="unaligned")
v8 = s5
v9 = v8
v10 = T.tanh(v9).sum()
v11 = grad(v10, s5, disconnected_inputs="ignore")
v13 = s5 - T.dot(v11.T, s12)
check([v11], updates=[(s5, v13)])
