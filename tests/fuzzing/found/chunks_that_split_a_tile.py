from fuzzing import T, argument, check, constant, state

flags, table = constant("bool", (31, 4), seed=2), constant("float64", (33, 31), seed=6)
weights, rate = state("float64", [(31, 4)], seed=5), argument("float64", [()], seed=9)
stepped = weights - rate * T.dot(table.T, T.specify_shape(argument("float64", [(33, 4)], seed=7), (33, 4)))
check([flags.sum(1)], updates=[(weights, weights - stepped)], mode="FAST_COMPILE", extras=["threads", "tight"])
