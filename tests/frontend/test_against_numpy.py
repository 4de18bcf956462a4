"""Each function of `croton.tensor`, against NumPy and SciPy."""

import numpy as np
import pytest
import scipy.special
from frontend.support import agrees, cases, run, same

import croton.tensor as T

ELEMENTWISE = """
v + u; 1 - v; v * m; 2 / v; v // 0.3; 1 % v; abs(v) ** u; 2 ** v; -v; +v; col + row; divmod(v, 0.3)[1]
iv / 4; iv // -2; iv % -3; iv ** 2; ~iv; iv & 3; 1 | iv; iv ^ bv; ~flags; flags ^ (v > 0); flags ** flags
v < u; v <= 0; 0 > v; iv >= 1; T.eq(iv, 2) => iv == 2; T.neq(iv, 2) => iv != 2; bv < 300 => np.ones(4, bool)
T.maximum(v, u); T.minimum(m, 0); T.arctan2(v, u); T.where(v > 0, v, row); T.clip(v, -0.1, u + 3)
T.add(v, u, 1) => v + u + 1; T.mul(bv, 100, iv) => bv * 100.0 * iv; T.largest(v, u, 0) => np.fmax(v, u).clip(0)
T.floor(v); T.ceil(v); T.trunc(v); T.round(v * 3); T.sgn(v) => np.sign(v); T.inv(iv + 1) => 1 / (iv + 1)
T.round(iv - 1.5, "half_away_from_zero") => [1, -2, -1, 1]; T.ceil_intdiv(-iv, 2) => [-1, 0, 0, -1]
T.deg2rad(v); T.rad2deg(v); T.isnan(holes); T.isinf(holes); T.isfinite(holes); T.isfinite(iv); v.copy()
T.isclose(holes, holes); T.isclose(holes, holes[::-1]); T.allclose(holes, holes, equal_nan=True); T.isclose(v, v + 1e-9)
np.exp(v); np.sqrt(abs(v)); np.float32(2) * fv; np.ones(4) > v; v.astype("int8")
"""
REDUCTIONS = """
m.sum(); m.sum(-1); t.sum((0, 2), keepdims=True); m.sum(()); x.sum(); empty.sum(0); flags.sum(); t.prod(1)
t.max((1, 2)); m.min(0, keepdims=True); flags.max(); flags.min(); holes.max(1); (m > 0).all(1); iv.any(); empty.all(0)
m.mean(0); iv.mean(); flags.mean(); t.var((0, 1)); m.std(1, ddof=1); m.var(0, corrected=True) => m.var(0); T.ptp(m, 1)
m.argmax(); t.argmax(1); t.argmin(-1, keepdims=True); iv.argmax(); flags.argmin(); holes.argmax(1); holes.argmin(1)
x.argmax(); t.argmax((0, 2)) => t.swapaxes(0, 1).reshape(3, -1).argmax(1); T.max_and_argmax(v)[1] => v.argmax()
v.norm(2) => np.linalg.norm(v); m.norm(1, axis=0) => abs(m).sum(0); v.norm(3) => np.linalg.norm(v, 3)
iv.norm(0) => 3; v.norm(np.inf) => abs(v).max(); m.cumsum(); t.cumsum(1); flags.cumsum(); m.cumprod(1); iv.cumprod()
empty.cumprod(0); T.logsumexp(m + 1000, 1) => np.log(np.exp(m).sum(1)) + 1000
T.logsumexp(holes[1:], 0) => holes[1]
"""
PRODUCTS = """
T.dot(v, u); T.dot(m, v); T.dot(v, n); m.dot(n); T.dot(t, v); T.dot(t, q); T.dot(v, q); T.dot(x, m); T.dot(iv, bv)
T.dot(flags, flags); T.dot(col, row); T.dot(fv, u); T.dot(empty, v); T.dot(empty.T, empty); T.outer(v, m)
m @ n; t @ q; t @ n; m @ q; v @ q; t[:, None] @ q[None]; T.cov(m); T.cov(m, rowvar=False, bias=True); T.cov(v, u)
T.tensordot(t, q, [[0, 1], [0, 2]]); T.tensordot(t, m); T.tensordot(v, u, 0); T.tensordot(t, q, (2, 1))
T.batched_dot(t, q) => t @ q; T.batched_dot(m, m) => (m * m).sum(1); T.batched_dot(lv, m) => lv[:, None] * m
T.batched_dot(m, q) => np.einsum("bi,bij->bj", m, q); T.batched_dot(t, m) => np.einsum("bij,bj->bi", t, m)
T.batched_tensordot(t, q, [[1, 2], [2, 1]]) => np.einsum("bij,bji->b", t, q); T.batched_tensordot(t, q, 1) => t @ q
"""
SHAPES = """
t.shape; x.shape; t.shape[1:]; t.shape[-1]; t.shape[i]; m.size; x.size; T.prod(t.shape[1:]); row.shape[0]
m.reshape((2, -1, 1)); m.reshape(n.shape); m.reshape(-1); x.reshape((1, 1)); v[:1].reshape(()); empty.reshape((2, -1))
m.reshape(lv[:2] + [2, 3], ndim=2) => m.reshape(4, 3); m.reshape(T.concatenate([m.shape[1:], [1, 3]]))
m.flatten(); x.ravel(); t.flatten(2) => t.reshape(3, 12); empty[:, :, None].flatten(2) => empty; t.T; t.swapaxes(0, -1)
t.transpose(1, 0, 2); T.transpose(t, (2, 0, 1)); m.dimshuffle(1, "x", 0) => m.T[:, None]; row.squeeze()
T.shape_padaxis(m, -2) => m[:, None]; T.shape_padleft(v, 2) => v[None, None]; T.shape_padright(v) => v[:, None]
T.specify_shape(m, (3, 4)) => m; T.patternbroadcast(m[:1], (True, False)) + m => m[:1] + m
T.zeros(3); T.ones((i, 1)); T.zeros(m.shape[::-1]); T.zeros(m.shape * 2) => np.zeros((6, 8)); T.ones(T.stack([i, 1]))
T.alloc(v, i, 4) => [v, v]; T.zeros_like(row); T.ones_like(x); T.fill(row, col) => col + 0 * row
T.arange(i); T.arange(-i); T.arange(i, 9, 2); T.arange(5, 0, -i); T.arange(x); T.arange(0, 1, 0.1); T.arange(3, 1)
T.eye(3); T.eye(i, 3, 1); T.tri(3, 4, -1); T.identity_like(m) => np.eye(3, 4); T.mgrid[0:2, 1:4][1]; T.ogrid[:2, 1:4][0]
"""
JOINING = """
T.stack([x, i]); T.stack([x]); T.stack([v, fv], 1); T.stack([m, m], axis=-1); T.stack(v, u) => [v, u]
T.as_tensor_variable([[x, 1], [2, i]]) => [[x, 1], [2, i]]; T.concatenate([m, row, empty]); T.concatenate([m, col], -1)
T.concatenate([iv, fv]); T.join(1, m, m) => np.hstack([m, m]); T.split(v, [1, 3], 2)[1] => v[1:]
T.repeat(v, 2); T.repeat(m, i, 0); m.repeat(2); T.repeat(row, 3, 0); T.repeat(v, 0); T.repeat(empty, 2, 1)
T.repeat(m, lv, 0); T.repeat(v, bv); T.repeat(m, [2], 1); T.repeat(v, 0 * iv); T.tile(v, 2); T.tile(v, (2, 3))
T.tile(m, (2,)); T.tile(row, (i, 1)); T.tile(m, lv[:1], ndim=2) => np.tile(m, 2); T.tile(x, 3); T.tile(empty, (2, 2))
T.roll(m, 1); T.roll(m, -i, 1); T.roll(v, 9); T.roll(empty, 1, 0)
"""
EXTRAS = """
T.tril(m); T.triu(t, 1); T.tril(holes); T.diag(v); T.diag(iv, -2); T.diag(m, 1); T.diag(m, 9); t.diagonal()
T.diagonal(t, -1, 1, 2); m.trace(); T.fill_diagonal(m, 2) => np.where(np.eye(3, 4), 2, m)
T.fill_diagonal_offset(m, x, -1) => np.where(np.eye(3, 4, -1), x, m); T.diff(m); T.diff(iv, 2); T.diff(flags)
T.bincount(iv); T.bincount(iv, v, 5); T.bincount(iv[:0]); T.extra_ops.to_one_hot(iv, 4) => np.eye(4)[iv]
T.bartlett(i + 3); T.bartlett(1); T.unravel_index(lm, (2, 2))[0]; T.unravel_index(lv, (2, 2), order="F")[0]
T.ravel_multi_index((lv, lv), (3, 4), order="F"); T.ravel_multi_index((lv, lv), (2, 2), mode="wrap")
T.inverse_permutation(lm) => lm.argsort(); T.choose(iv, [v, 7, col]); T.choose(iv * 2, m, mode="clip")
T.take(m, lm); m.take(lv, 1); m.take(lv + 3, 1, mode="wrap"); m.take(lv - 1, 0, mode="clip"); m.compress(flags, 1)
(t > 0).nonzero()[1]; T.nonzero(lm, True) => lm.nonzero(); T.flatnonzero(holes); empty.nonzero()[0]
lm.nonzero_values() => lm[lm != 0]; T.nonzero(np.eye(2))[1]
"""


@pytest.mark.parametrize(
    ("expression", "reference"), cases(ELEMENTWISE + REDUCTIONS + PRODUCTS + SHAPES + JOINING + EXTRAS)
)
def test_expression(expression, reference):
    agrees(expression, reference)


def test_functions_of_one_float():
    numpy_names = "sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh"
    references = {name: getattr(np, name) for name in [*numpy_names.split(), "arctanh", "square"]}
    for name in ("erf", "erfc", "erfcx", "erfinv", "erfcinv", "gamma", "gammaln", "psi"):
        references[name] = getattr(scipy.special, name)
    references["tri_gamma"] = lambda x: scipy.special.polygamma(1, x)
    v, values = T.dvector(), np.array([0.1, 0.45, 0.9])
    for got, reference in zip(run([getattr(T, name)(v) for name in references], {v: values}), references.values()):
        same(got, reference(values))


def test_uint64_compares_exactly_with_signed_integers():
    big, signed = T.vector(dtype="uint64"), T.lvector()
    values = {big: np.array([2**63, 2**53 + 1, 2**64 - 1], "uint64"), signed: np.array([2**63 - 1, 2**53, -1])}
    greater, less, equal = run([big > signed, signed < big, T.eq(big, signed)], values)
    assert greater.all() and less.all() and not equal.any()


NNET = """
T.nnet.sigmoid(v) => special.expit(v); T.nnet.softplus(v) => np.log1p(np.exp(v)); T.nnet.relu(v) => v.clip(0)
T.nnet.relu(v, 0.1) => np.fmax(v, 0.1 * v); T.nnet.elu(v, 0.3) => np.where(v > 0, v, 0.3 * np.expm1(v))
T.nnet.selu(-x) => 1.7580993408473766 * np.expm1(-x); T.nnet.softsign(v) => v / (1 + abs(v))
T.nnet.hard_sigmoid(v * 9) => (1.8 * v + 0.5).clip(0, 1); T.nnet.softmax(m + 1000) => special.softmax(m, 1)
T.nnet.logsoftmax(m * 1000) => special.log_softmax(m * 1000, 1); T.nnet.softmax(t) => special.softmax(t, 2)
T.nnet.binary_crossentropy(1 / (iv + 2), flags) => -np.log(np.where(flags, 1 / (iv + 2), 1 - 1 / (iv + 2)))
T.nnet.sigmoid_binary_crossentropy(v * 1e4, flags) => -special.log_expit(np.where(flags, v, -v) * 1e4)
T.nnet.categorical_crossentropy(abs(m), lv) => -np.log(abs(m))[range(3), lv]
T.nnet.categorical_crossentropy(abs(m), n.T) => -(n.T * np.log(abs(m))).sum(1)
T.nnet.confusion_matrix(lv, lv[::-1])[0] => [[1, 0, 0], [0, 0, 1], [0, 1, 0]]
"""


@pytest.mark.parametrize(("expression", "reference"), cases(NNET))
def test_nnet(expression, reference):
    agrees(expression, reference, special=scipy.special)


def test_hierarchical_softmax():
    rng = np.random.default_rng(1)
    x, w1, b1, w2, b2 = (rng.normal(size=shape) for shape in [(4, 5), (5, 3), (3,), (3, 5, 2), (3, 2)])
    within = scipy.special.softmax(np.einsum("bi,cio->bco", x, w2) + b2, 2)
    want = (scipy.special.softmax(x @ w1 + b1, 1)[:, :, None] * within).reshape(4, 6)[:, :5]
    targets = np.array([0, 4, 3, 1])
    every, chosen = run([T.nnet.h_softmax(x, 4, 5, 3, 2, w1, b1, w2, b2, target) for target in (None, targets)])
    same(every, want)
    same(chosen, want[range(4), targets])
