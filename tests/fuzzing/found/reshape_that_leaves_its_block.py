# A reshape read other blocks' rows of a scratch array.
from fuzzing import T, argument, check

x1 = argument("float64", [(15, 3)], seed=1)
v6 = T.signal.pool.pool_2d(T.stack([x1, x1]), (2, 3), True, (1, 2), (1, 1), "sum")
v8 = v6.reshape([2 * 2, -1])
check([v8], extras=["tight"])
