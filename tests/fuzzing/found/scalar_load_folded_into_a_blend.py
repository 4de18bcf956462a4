# LLVM's quick instruction selector reads a whole vector for one scalar.
# ruff: noqa: F403, F405
from fuzzing import *

x1 = argument("float32", [(5, 5)], seed=1, layout="guarded-end")
c2 = constant("float32", (5,), seed=2)


def f7(p3, p4):
    v5 = p4 * p3
    v6 = v5.argmax(0)
    return [(p3 * v6).astype("float32"), v6, v5.max()]


r8 = scan(f7, [x1], [c2, None, None])[0]
v11 = r8[2]
v12 = v11.sum()
v13 = grad(v12, x1, disconnected_inputs="ignore")
check([v13])
