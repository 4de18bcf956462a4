# A check of many sizes, compared again with its own parts, grew without end.
# ruff: noqa: F403, F405
from fuzzing import *

s1 = state("float64", [(9, 3)], seed=1, fill="positive")
x6 = argument("float64", [(3, 9)], seed=6, fill="positive")
v2 = T.tile(s1, [1, s1.shape[1]])
v3 = s1.dimshuffle([1, 0])
v4 = v2.astype("float64")
v5 = v3.reshape([9 * v3.shape[0]])
v7 = T.concatenate([x6, v4, v4], 0)
v8 = v7.dimshuffle([1, 0])
v9 = v3.flatten(2)
v10 = v9.dimshuffle([0, 1])
v11 = T.tanh(v5).sum() + T.tanh(v8).sum() + v10.sum()
v12 = grad(v11, x6, disconnected_inputs="ignore")
v13 = grad(v11, s1, disconnected_inputs="ignore")
v14 = v12.sum() + T.tanh(v13).sum()
v15 = grad(v14, x6, disconnected_inputs="ignore")
v16 = grad(v14, s1, disconnected_inputs="ignore")
check([v14], slopes=[(v14, x6, v15), (v14, s1, v16)], extras=["tight"])
