"""The forms that call the rest of the public functions. Most are compositions, which give the passes unusual graphs."""

from fuzzing.draft import need
from fuzzing.forms import array, axis_of, form, length_source, small_integer

# In each template {x} is an operand, {y} has its lengths, {k} is one of its axes, and {i} holds indices into that axis.
_ANY_RANK = [
    "T.ptp({x}, {k})", "T.std({x}, {k})", "{x}.norm({order}, {k})", "T.max_and_argmax({x}, {k})[{bit}]",
    "T.swapaxes({x}, 0, {k})", "T.shape_padaxis({x}, {k})", "T.squeeze({x})", "T.take({x}, {i}, {k})",
    "T.take({x}, {i} * 3, {k}, 'wrap')", "T.take({x}, {i} * 3, {k}, 'clip')", "T.nonzero_values({x} > 0.123)",
    "T.nonzero({x} > 0.123)[{k}]", "T.split({x}, [1, {x}.shape[{k}] - 1], 2, {k})[{bit}]",
    "T.tensordot({x}, {y}, [[{k}], [{k}]])", "T.isclose({x}, {y})", "T.largest({x}, {y}, 0.5)", "T.fill({x}, {y})",
    "T.clip({x}, {y}, {y} + 1)", "T.choose({x} > 0.123, T.stack([{x}, {y}]))", "T.divmod({x}, {y})[{bit}]",
    "T.stacklists([[{x}, {y}], [{y}, {x}]])", "T.sum({x}, {k}, acc_dtype='float64')", "T.log1mexp(-abs({x}))",
    "T.nnet.selu({x})", "T.nnet.binary_crossentropy(T.nnet.sigmoid({x}), T.nnet.sigmoid({y}))",
    "T.nnet.sigmoid_binary_crossentropy({x}, {y})", "T.nnet.sigmoid(-{x}) * T.exp({x})", "T.log(1 + {x} + {y})",
    "T.i0(T.tanh({x}))", "T.j1({x})", "T.gammainc(1 + abs({x}), abs({y}))", "T.tri_gamma(1 + abs({x}))",
    "T.deg2rad({x})", "T.iround(T.tanh({x}) * 3)", "OpFromGraph([a := {x}.type()], [T.sin(a) * a.sum({k}).sum()])({x})",
    "T.allclose({x}, {y})", "T.ceil_intdiv({x}, {y})", "T.smallest({x}, {y}) & ~T.shape_padright({y})[..., 0]",
    "T.jv(2, {x}) + T.iv(1, T.tanh({y}))", "T.chi2sf(abs({x}), 3) * T.erfcinv(T.nnet.sigmoid({y}))",
    "T.batched_tensordot({x}, {y}, {x}.ndim - 1)", "T.ravel_multi_index([{i}, {i} * 2], (3, 4), 'wrap')",
    "Twice()({x})", "TwiceWithShape()({x})", "Twice()(T.tanh({x})) * {y}", "T.tensor_copy({x})",
    "Streams(7).uniform({x}.shape, nstreams={order}) * {x}", "Streams(7).normal({x}.shape, {x}, nstreams=9)",
    "Streams(7).binomial({x}.shape, p=0.5, nstreams=17) * {x}",
    "croton.map(lambda a, b: T.tanh(a) * b, [{x}, {y}])[0]",
    "croton.foldr(lambda a, h: T.tanh(h - a), {x} * 1.5, T.zeros_like({x} * 1.5).sum(0))[0]",
    "croton.scan_checkpoints(lambda a, h: T.sin(h + a), [{x} * 1.5], [({x} * 1.5).sum(0)], save_every_N={order})[0]",
]  # fmt: skip
_VECTORS = [
    "T.bincount({i} % 5, minlength=2)", "T.bincount({i} % 5, {x}[{i}])", "T.searchsorted(T.sort({x}), {y})",
    "T.inverse_permutation(T.argsort({x}, kind='stable'))", "T.extra_ops.to_one_hot({i} % 4, 4)",
    "T.compress({y} > 0.123, {x})", "T.extra_ops.unique({i} // 2)", "T.unravel_index({i} % 6, (2, 3))[{bit}]",
    "T.bartlett({n})", "T.mgrid[0:{n}, 0:2][{bit}]", "T.nnet.confusion_matrix({i} % 3, {i} % 4)[0]",
    "T.jacobian(T.tanh({x}[:9] * {y}[:9].sum()), {x})", "T.hessian(T.sin(({x}[:9] * {y}[:9]).sum()), {x})",
    "T.Lop(T.cumsum(T.sin({x})), {x}, {y})",
]  # fmt: skip
_MATRICES = [
    "T.cov({x})", "T.triu({x}, {offset})", "T.diagonal({x}, {offset})", "T.fill_diagonal_offset({x}, 2, {bit})",
    "T.matmul({x}, {y}.T)", "T.slinalg.kron({x}, {y}[:2, :2])", "T.horizontal_stack({x}, {y})",
    "T.nnet.categorical_crossentropy(T.nnet.softmax({x}), T.argmax({y}, 1))",
    "T.nnet.categorical_crossentropy(T.nnet.softmax({x}), T.nnet.softmax({y}))",
    "T.nnet.bn.batch_normalization_train({x}, {y}[0], {y}[-1])[{bit}]",
    "T.signal.conv.conv2d({x}, {y}[:2, :3], border_mode='full')",
    "T.signal.pool.max_pool_2d_same_size({x}, (2, {order}))", "T.identity_like({x})",
    "T.signal.pool.pool_3d(T.stack([{x}, {y}]), (2, {order}, 2), mode='average_exc_pad')",
    "T.nnet.abstract_conv.bilinear_upsampling({x}, {order})",
    "T.nnet.conv3d(T.stack([{x}, {y}])[None, None], T.stack([{y}, {x}])[None, None, :, :2, :2], border_mode='half')[0]",
    "T.nnet.abstract_conv.causal_conv1d({x}[None], {y}[None, :, :1], (1, None, 1))",
    "Streams(7).multinomial(pvals=T.nnet.softmax(T.tanh({x})), n={order}, nstreams=5)",
]  # fmt: skip
# {a} is positive definite and well conditioned, with distinct eigenvalues, so that rounding stays small.
_LINEAR_ALGEBRA = [
    "T.nlinalg.matrix_inverse({a})", "T.nlinalg.slogdet({a})[1]", "T.nlinalg.matrix_power({a}, {bit} + 2)",
    "T.nlinalg.eigh({a})[0]", "T.nlinalg.svd({a}, compute_uv=False)", "T.slinalg.expm(-{a})",
    "T.slinalg.solve_lower_triangular(T.slinalg.cholesky({a}), {x})", "T.log(T.nlinalg.det({a}))",
    "T.slinalg.cho_solve((T.slinalg.cholesky({a}), True), {x})", "T.dot(T.nlinalg.matrix_inverse({a}), {x})",
    "T.slinalg.solve_upper_triangular(T.triu({a}), {x}[:, 0])", "T.nlinalg.pinv({a})", "T.slinalg.eigvalsh({a})",
    "T.dot(*T.nlinalg.qr({a}))", "T.slinalg.solve_triangular({a}, {x}, {bit}, unit_diagonal=True)",
]  # fmt: skip


@form(7)
def library_function(d):
    x = array(d)
    need(x.size < 2_000)
    templates = d.one_of(_ANY_RANK, {1: _VECTORS, 2: _MATRICES}.get(x.ndim, _ANY_RANK))
    need(templates is not _MATRICES or max(map(max, x.axes)) < 70)
    template, k = d.rng.choice(templates), axis_of(d, x)
    parts = {"x": x, "k": k, "bit": d.one_of(0, 1), "offset": d.one_of(-2, -1, 1, 3), "order": d.one_of(1, 2, 3)}
    if "{y}" in template:
        parts["y"] = d.shaped(x.axes)
    if "{i}" in template:
        parts["i"] = d.leaf(d.random_axes(1), "int64", below=list(x.axes[k]))
    if "{n}" in template:
        parts["n"] = d.one_of(small_integer(d, 9), length_source(d, x.axes[k]))
    return d.let(template.format(**parts), may_fail=0.3)


@form(0.5)
def gradient_mark(d):
    need(not d.is_smooth)
    mark = d.one_of("zero_grad({})", "disconnected_grad({})", "grad_clip({}, -0.1, 0.2)", "grad_scale({}, 3)")
    return d.let(f"croton.gradient.{mark.format(d.pick())}")


@form(0.7)
def linear_algebra(d):
    x = d.pick(lambda x: x.kind == "f" and x.size < 400, ndim=2)
    need(max(x.axes[0]) < 20)
    diagonal = f"T.diag(1 + T.arange({x}.shape[0], dtype={x.dtype!r}) / 4)"
    definite = d.let(f"T.dot(T.tanh({x}), T.tanh({x}).T) / 8 + {diagonal}")
    return d.let(d.rng.choice(_LINEAR_ALGEBRA).format(a=definite, x=x, bit=d.one_of(0, 1)), may_fail=0.3)


@form(0.5)
def convolution(d):
    x = d.pick(lambda x: x.kind == "f" and 2 <= x.ndim <= 3 and x.size < 2_000)
    channels = x.axes[0] if x.ndim == 3 else d.one
    filters = d.leaf(((2,) * d.calls, channels, *((d.one_of(1, 2, 3),) * d.calls for _ in range(2))), x.dtype)
    steps, gaps = ((d.one_of(1, 1, 2), d.one_of(1, 1, 3)) for _ in range(2))
    border = d.one_of("valid", "full", "half", (1, 2))
    options = f"border_mode={border!r}, subsample={steps}, filter_dilation={gaps}, filter_flip={d.chance(0.5)}"
    return d.let(f"T.nnet.conv2d(T.shape_padleft({x}, {4 - x.ndim}), {filters}, {options})[0]", may_fail=0.3)
