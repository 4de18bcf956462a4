from fuzzing import T, argument, check, grad

x1 = argument("float64", [(2,), (0,), (19,)], seed=1)
for count in (3, 11):
    v3 = T.repeat(x1, count)[None, 1:]
    v10 = T.sin(v3).sum() + T.tanh(v3).sum()
    check([v10, grad(v10, x1)])
