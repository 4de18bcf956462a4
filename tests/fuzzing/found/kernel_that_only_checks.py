# A kernel whose only work is a check, and so costs nothing.
# ruff: noqa: F403, F405
from fuzzing import *

x2 = argument("uint16", [(2, 2, 1)], seed=2, units=(2,))
v3 = T.specify_shape(x2, (7, 9, 1))
v4 = v3[:, :, T.arange(7) % v3.shape[2]]
check([v4])
