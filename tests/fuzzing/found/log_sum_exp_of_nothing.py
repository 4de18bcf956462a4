from fuzzing import T, argument, check

one = argument("float64", [(1,)], seed=3, units=(0,))
check([T.log(T.exp(one[2:2:-1]).sum())])
