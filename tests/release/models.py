"""What `write.py` has a release pickle. The tests never run this file, so it need suit only that release.

No model has a result that is arbitrary (an eigenvector's sign, a tie) or that the release is known to get wrong.
"""

import numpy as np
from release import user_ops

import croton
import croton.tensor as T
from croton import In, Out, function, gradient, scan, shared
from croton.extending import Elemwise
from croton.ifelse import ifelse
from croton.ops import scalar
from croton.ops.elementwise import TABLE
from croton.ops.loop import LoopParts, new_scope
from croton.printing import Print
from croton.tensor import nlinalg, nnet, slinalg
from croton.tensor.random import MRG_RandomStreams, RandomStreams
from croton.tensor.signal import pool
from croton.theano.elementwise import as_theano_had_it

VECTOR = np.array([0.3, 0.7, 0.55])
MATRIX = np.array([[2.0, 0.3, -0.4], [0.5, 3.0, 0.2], [0.1, -0.6, 5.0]])


def waves(*shape):
    return np.sin(1.0 + np.arange(np.prod(shape))).reshape(shape)


def model(arguments, smooth, rough=None, weights=()):
    """A graph of `arguments`' keys, with its gradients, and a function of it. The cost is made of `smooth` alone."""
    inputs = list(arguments)
    cost = sum(T.sin(y).sum() for y in smooth.values())
    wrt = [*(x for x in inputs if x.dtype.startswith("float")), *weights]
    outputs = {**smooth, **(rough or {}), **{f"by {x}": g for x, g in zip(wrt, croton.grad(cost, wrt))}}
    compiled = function(inputs, outputs)
    return {"inputs": inputs, "arguments": list(arguments.values()), "cost": cost, "wrt": wrt, "function": compiled}


def scalar_functions():
    x, i = T.dvector("x"), T.lvector("i")
    two, half = T.constant(2.0, dtype="float64"), T.constant(0.5, dtype="float64")
    whole = {"and": (i, 6), "or": (i, 6), "xor": (i, 6), "invert": (i,), "position": (i[0] - 9, 9), "times": (i[0], 3)}
    operands = {"arccosh": (x + 1,), "log1mexp": (-x,), "ndtri_exp": (-x,), "switch": (x > 0.5, x, -x)}
    operands |= dict.fromkeys(("maximum", "minimum", "lt", "le", "gt", "ge", "owens_t"), (x, half))
    operands |= dict.fromkeys(("eq", "neq", "arctan2", "pow", "div", "sub"), (x, x[::-1]))
    operands |= dict.fromkeys(("floor", "ceil", "trunc", "round_even", "round_away", "sign", "abs"), (x * 9 - 4,))
    smooth = {
        name: row(*operands.get(name, (*[two + k for k in range(len(row.partials) - 1)], x)))
        for name, row in TABLE.items()
        if name not in whole
    }
    rough = {name: smooth.pop(name) for name in list(smooth) if smooth[name].dtype == "bool"}
    rough |= {name: TABLE[name](*given) for name, given in whole.items()}
    rough |= {"whole quotient": i // -2, "whole remainder": i % -3, "whole power": scalar.power(i, 2)}
    return model({x: VECTOR, i: [3, -5, 12]}, smooth, rough)


def arrays():
    m, at, k = T.dmatrix("m"), T.lvector("at"), T.lscalar("k")
    smooth = {
        "views": m.T[::-1, 1:].reshape((2, -1)).dimshuffle(1, "x", 0),
        "joined": T.concatenate([m[0], T.repeat(m[1, :2], 2), T.alloc(m[2, 2], k)]),
        "gathered": m[at, 1] + m[m > 1].sum(),
        "set": T.set_subtensor(m[1:, 0], m[0, :2]) + T.inc_subtensor(m[0], 2.0),
        "scattered": T.inc_subtensor(m[at], m[:1].sum(0)) + T.set_subtensor(m[at[:2]], 0.5),
        "reduced": T.stack([m.sum(), m.prod(), m.max(), m.min(), m.mean(), m.var()]),
        "running": T.cumsum(m, 1) + T.cumprod(m, 0),
        "products": T.dot(m, m.T).dot(m[0]) / 50,
        "softmax": nnet.softmax(m) + nnet.logsoftmax(m) + T.logsumexp(m),
        "branch": ifelse(k > 1, m[0] * 2, m[1]) + ifelse(k > 5, m[0] * 2, m[1]),
        "checked": T.opt.Assert("k is negative")(T.specify_shape(m[0], (3,)), k >= 0),
        "marked": gradient.grad_clip(m[0], -0.1, 0.1) + gradient.grad_scale(m[1], 3) + m[2].copy(),
        "cut": gradient.zero_grad(m[0]) + gradient.disconnected_grad(m[1]),
    }
    rough = {"argmax": m.argmax(1), "all": (m > 0).all(0), "any": (m > 4).any(1), "range": T.arange(1, 9, k)}
    rough |= {dtype: at.astype(dtype) for dtype in ("bool", "int8", "uint8", "int32", "uint64", "float32")}
    return model({m: MATRIX, at: [2, 0, 2], k: 2}, smooth, rough)


def linear_algebra():
    m, v = T.dmatrix("m"), T.dvector("v")
    lower = slinalg.cholesky(m.dot(m.T))
    smooth = {
        "cholesky": lower,
        "inverse": nlinalg.matrix_inverse(m),
        "solve": slinalg.solve(m, v),
        "triangular": slinalg.solve_lower_triangular(lower, v) + slinalg.solve_upper_triangular(lower.T, v),
        "det": nlinalg.det(m),
        "slogdet": nlinalg.slogdet(m)[1],
    }
    return model({m: MATRIX, v: VECTOR}, smooth)


def decompositions():
    m = T.dmatrix("m")
    w, v = nlinalg.eigh(m + m.T)
    u, s, vt = nlinalg.svd(m[:2], full_matrices=False)
    q, r = nlinalg.qr(m[:, :2])
    values, vectors = nlinalg.eig(m)  # which are real
    smooth = {"eigh": w + v**2, "singular values": nlinalg.svd(m, compute_uv=False), "pinv": nlinalg.pinv(m[:2])}
    rough = {"u": u**2, "s": s, "vt": vt**2, "q": q**2, "r": r**2, "complete": nlinalg.qr(m[:, :2], "complete")[0] ** 2}
    rough |= {"eigenvalues": T.sort(values), "eigenvectors": vectors[:, T.argsort(values)] ** 2}
    return model({m: MATRIX}, smooth, rough)


def sorting():
    m, i = T.dmatrix("m"), T.lvector("i")
    rough = dict(zip(("unique", "first", "inverse", "counts"), T.extra_ops.unique(i, True, True, True)))
    rough |= {side: T.searchsorted(T.sort(i), i, side) for side in ("left", "right")}
    return model({m: MATRIX, i: [4, 1, 4, 0]}, {"sort": T.sort(m, 0) * VECTOR}, {**rough, "argsort": T.argsort(m)})


def images():
    x, filters = T.dtensor4("x"), shared(waves(2, 1, 2, 2), "filters")
    convolved = nnet.conv2d(x, filters, border_mode=1, subsample=(2, 1), filter_dilation=(1, 2), num_groups=2)
    smooth = {
        "convolved": convolved,
        "largest": pool.pool_2d(x, (2, 2), ignore_border=True),
        "mean": pool.pool_2d(x, (2, 3), ignore_border=True, stride=(1, 2), mode="average_inc_pad"),
    }
    return model({x: waves(1, 2, 3, 4)}, smooth, weights=[filters])


def random_streams():
    x, native, by_numpy = T.dvector("x"), MRG_RandomStreams(7), RandomStreams(7)
    smooth = {"MRG normal": x * native.normal((3,), nstreams=2), "NumPy normal": x * by_numpy.normal((3,))}
    rough = {
        "MRG uniform": native.uniform(x.shape, dtype="float32", nstreams=2),
        "MRG binomial": native.binomial((3,), p=x),
        "NumPy poisson": by_numpy.poisson(lam=9 * x),
        "NumPy permutation": by_numpy.permutation(n=4),
    }
    return model({x: VECTOR}, smooth, rough) | {"streams": [native, by_numpy]}


def extending():
    x, a, offset = T.dvector("x"), T.dvector("a"), shared(0.25, "offset")
    plain = croton.OpFromGraph([a], [T.tanh(a) + offset], name="plain")
    rounded = croton.OpFromGraph([a], [T.round(4 * a)], grad_overrides=user_ops.straight_through)
    smooth = {
        "Op": user_ops.Scale(3.0)(x),
        "Elemwise": Elemwise(user_ops.Cube())(x),
        "OpFromGraph": plain(x),
        "own gradient": rounded(x),
        "Print": Print("x", ["shape"])(x),
    }
    least, most = croton.as_op([T.dvector], [T.dscalar, T.dscalar])(user_ops.extremes)(x)
    rough = {"decorated": user_ops.median(x), "as_op": most - least}
    layers = [plain, rounded, as_theano_had_it(T.tanh), nnet.relu, T.opt.Assert("unused")]
    return model({x: VECTOR}, smooth, rough, [offset]) | {"layers": layers}


def loops():
    m, v, k = T.dmatrix("m"), T.dvector("v"), T.lscalar("k")
    w, steps = shared(waves(3, 3), "w"), shared(0, "steps")

    def recur(row, h):
        return T.tanh(h.dot(w) + row)

    def tapped(before, now, older, old):
        return 0.5 * older - old * before + now

    counted, updates = scan(lambda a: (a * steps, {steps: steps + 1}), v)
    steps.default_update = updates[steps]
    scope = new_scope()  # only the compiler and the bridge to PyMC read a loop's counter
    numbered = LoopParts(scope, v.shape[0], [], [], [scope.counter() * scope.element(v)]).apply().histories[0]
    smooth = {
        "recurrence": scan(recur, m, v, name="recurrence")[0],
        "backwards": scan(recur, m, v, go_backwards=True)[0][-1],
        "truncated": scan(recur, m, v, truncate_gradient=2)[0][-1],
        "taps": scan(tapped, {"input": m.flatten(), "taps": [-1, 0]}, {"initial": v[:2], "taps": [-2, -1]})[0],
        "until": scan(lambda x: (x * (1 + v[1]), croton.until(x > 1)), outputs_info=v[0], n_steps=k)[0],
        "nested": croton.map(lambda row: croton.foldl(lambda a, total: T.sin(total + a), row, v[0])[0], m)[0],
        "updating": counted,
        "numbered": numbered,
    }
    return model({m: MATRIX, v: VECTOR, k: 20}, smooth, weights=[w])


def single_precision():
    x, w = T.fmatrix("x"), shared(waves(3, 2).astype("float32"), "w")
    return model({x: MATRIX.astype("float32")}, {"layer": nnet.sigmoid(x.dot(w))}, weights=[w])


GRAPHS = [scalar_functions, arrays, linear_algebra, decompositions, sorting, images]
GRAPHS += [random_streams, extending, loops, single_precision]


def functions():
    """Functions with every option that is stored, which all update one shared variable."""
    x, rate, scale = T.dvector("x"), T.dscalar("rate"), T.dscalar("scale")
    total = shared(np.zeros(3), "total", strict=True)
    total.tag.unit, total.note = "metres", 7
    inputs, updates = [In(x, strict=True), In(rate, "step", value=0.5)], {total: total + rate * x}
    options = {"updates": updates, "givens": {scale: rate * 2}}
    compiled = {
        mode: function(inputs, [Out(total * scale, borrow=True), x.sum()], mode, name=mode, **options)
        for mode in ("FAST_RUN", "FAST_COMPILE", "REFERENCE", "NanGuardMode", "DebugMode")
    }
    small, at = T.fvector("small"), T.lscalar("at")
    others = {"row": shared(np.ones((1, 2), "int16"), broadcastable=(True, False)), "object": shared({"a": 1})}
    pick = function([small, at], small[at], allow_input_downcast=True)
    return {"modes": compiled, "total": total, "pick": pick, **others}


def profiled():
    """The figures for a function with a loop, a branch, a library call, a Python Op and a converted argument."""
    m, k = T.dmatrix("m"), T.lscalar("k")
    rows = scan(lambda row, h: T.tanh(m.dot(h) + row), m, m[0])[0]
    cost = ifelse(k > 0, nlinalg.det(rows), rows.sum())
    stats = croton.profiling.ProfileStats(atexit_print=False)
    f = function([m, k], [croton.grad(cost, m), user_ops.median(rows[-1])], name="train", profile=stats)
    for call in range(6):
        f(MATRIX.tolist(), call % 2)
    return stats
