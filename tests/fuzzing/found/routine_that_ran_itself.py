from fuzzing import T, argument, check, grad, scan

x1 = argument("float64", [(2,)], seed=1)
x6 = argument("int32", [()], seed=6)
x41 = argument("float32", [(2,)], seed=41)


def f44(p2, p3, p4, p5):
    v8 = T.switch(p4 > 0.123, p5, p2)
    v42 = p3 + x41
    v43 = v8
    return [v42, v43]


r45 = scan(f44, [x1], [x1, {"initial": T.stack([x1, x1 * x1]), "taps": [-2, -1]}], n_steps=x6, return_list=True)
v46 = r45[0][0]
v50 = T.sin(v46).sum()
v52 = grad(v50, x41, disconnected_inputs="ignore")
v54 = T.sin(v52).sum()
v55 = grad(v54, x41, disconnected_inputs="ignore")
check([v54, v55])
