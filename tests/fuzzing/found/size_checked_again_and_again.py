from fuzzing import T, argument, check, grad

x = argument("float64", [(16, 2)], seed=1)
flat = T.nnet.categorical_crossentropy(T.nnet.softmax(x), T.nnet.softmax(x)).reshape([16])
cost = T.exp(T.tanh(T.repeat(T.concatenate([flat[flat > 0.123], flat, flat]), 2))).sum()
check([cost], slopes=[(cost, x, grad(cost, x))])
