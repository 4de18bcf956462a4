# A masked load lost its mask, and read past the end of the array.
# ruff: noqa: F403, F405
from fuzzing import *

s1 = state("float64", [(2,)], seed=1, layout="guarded-end")
v2 = T.exp(s1 * 0.5 - 3)
v3 = v2.prod(-1)
v4 = T.log1p(-v3)
check([v4])
