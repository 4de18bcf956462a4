from fuzzing import T, argument, check

empty = T.specify_shape(argument("float64", [(0, 2)], seed=1), (0, 2))
check([argument("float64", [(0, 2)], seed=2)[T.repeat(empty, 3) > 0.123]])
