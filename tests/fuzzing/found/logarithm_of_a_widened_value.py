from fuzzing import T, argument, check

x1 = argument("float32", [(2, 1)], seed=1)
x3 = argument("float32", [(2, 1)], seed=3)
v2 = T.erfc(x1 / 24)
v4 = T.switch(x3 > 0.123, v2, 0.5)
v6 = 0.3 * v4
v7 = v6
v8 = T.log(v7)
check([v8])
