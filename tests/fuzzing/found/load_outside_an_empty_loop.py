from fuzzing import T, argument, check

v = argument("float64", [(2,), (0,)], seed=1, layout="guarded-end")
like = argument("float64", [(2, 3), (70_000, 0)], seed=2)
check([T.alloc(v[:, None], v.shape[0], like.shape[1]).reshape(like.shape).sum(1)])
