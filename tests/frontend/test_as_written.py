"""What the user wrote decides what may be replaced, differentiated or made an input, and which inputs are used."""

import pickle

import numpy as np
import pytest
from frontend.support import same

import croton
import croton.tensor as T
from croton.compile import UnusedInputError
from croton.gradient import Lop, Rop, hessian, jacobian
from croton.ifelse import ifelse
from croton.tensor.signal.pool import pool_2d

TABLE = np.arange(1.0, 13).reshape(3, 4)
NAMES = {"T": T, "np": np, "croton": croton, "ifelse": ifelse, "pool_2d": pool_2d}
# Two values for a constant `c`, and expressions of it and of the matrix `m`.
USES = [
    (
        np.array([1.0, 0.0]),
        np.array([4.0, 0.0, 0.0, 6.0]),
        "c.mean(); c.std(); c.shape; c.shape[0]; c.size; c.shape.prod(); T.zeros_like(c); T.diag(c); T.outer(c, c);"
        "c.nonzero()[0]; c.argmax(); T.tile(c, 2); T.sort(c); T.roll(c, 1); T.arange(c.shape[0]); T.cov(c);"
        "croton.map(T.exp, c)[0]; croton.grad((c**3).mean(), c); T.set_subtensor(c[1:], 2); T.zeros(c.shape)",
    ),
    (
        np.array([2, 1], "int32"),
        np.array([0, 0, 2], "int32"),
        "m[c]; m[c, c]; T.take(m, c); T.bincount(c); T.extra_ops.to_one_hot(c, 3); T.inc_subtensor(m[c], 1)",
    ),
    (np.array([3, 4]), np.array([6, 2]), "m.reshape(c); T.ones(c); c[0]; c[1:]; c.prod(); T.ones(c[::-1] * 2)"),
    (np.array([True, False, True]), np.array([False, True, False]), "m[c]; T.compress(c, m, 0); c.nonzero()[0]"),
    (
        0,
        2,
        "m[c]; m[c:]; m[:c, ::-1]; T.arange(c, 4); T.arange(c); T.diagonal(m, c); T.diag(m[0], c); T.eye(3, 3, c);"
        "m + c; T.stack([c, c]); T.zeros((c, 2)); ifelse(c, m, -m); T.switch(c, m, -m); T.set_subtensor(m[c:], 1);"
        "croton.scan(T.sqrt, None, m, n_steps=c)[0]; pool_2d(m, (3, 3), True, (1, 1), (c, c)); m.shape[:c]",
    ),
    (1, 2, "m[::c]; T.tile(m, c); T.repeat(m, c, 1); T.arange(0, 5, c); m ** c; m.shape[c - 1]"),
    (2.0, 0.0, "m * c; T.cast(c, 'int32'); croton.grad(((m - 1) ** c).sum(), m); croton.grad((m * c**2).sum(), c)"),
    (
        1.0,
        3.0,
        "croton.grad(T.log(c + T.exp(m)).sum(), m); croton.grad(T.log(c - T.nnet.sigmoid(m)).sum(), c);"
        "croton.gradient.Rop(T.log(c + T.exp(m)), m, m);"
        "croton.grad(croton.grad((c / (c + T.exp(m / 9))).sum(), m).sum(), m)",
    ),
    (2.0, -3.0, "croton.grad(T.log(c * T.exp(m) + 4 * T.exp(m)).sum(), m); croton.grad(T.log(T.exp(m) ** c).sum(), m)"),
]


@pytest.mark.parametrize(("before", "after", "sources"), USES, ids=[sources[:20] for *_, sources in USES])
def test_a_replaced_constant_gives_what_building_with_its_new_value_gives(before, after, sources):
    m, old, new = T.dmatrix("m"), T.constant(before), T.constant(after)
    sources = [source.strip() for source in sources.split(";")]
    built, wanted = ([eval(source, NAMES | {"m": m, "c": c}) for source in sources] for c in (old, new))
    expected = croton.function([m], wanted, mode="REFERENCE", on_unused_input="ignore")(TABLE)
    free = old.type()
    by_givens = croton.function([m, free], built, givens={old: free}, on_unused_input="ignore")(TABLE, new.data)
    m, old, built = pickle.loads(pickle.dumps((m, old, built)))
    by_clone = croton.function([m], croton.clone(built, {old: new}), on_unused_input="ignore")(TABLE)
    for source, want, *results in zip(sources, expected, by_givens, by_clone):
        for got in results:
            assert got.shape == want.shape and np.allclose(got, want), source


@pytest.mark.parametrize("use", [T.sum, T.sort, T.argmax, T.cumsum, T.shape_padaxis, lambda m, c: m[None][c:]])
def test_a_constant_that_was_fixed_while_building_cannot_change(use):
    m, c = T.dmatrix(), T.constant(0)
    result = use(m, c.astype("int64"))
    with pytest.raises(ValueError, match="is fixed while an expression is built"):
        croton.clone(result, {c: 1})
    same(croton.clone(result, {c: 0}).eval({m: TABLE}), use(m, 0).eval({m: TABLE}))


def test_a_replacement_cannot_change_a_rank_or_a_broadcastable_axis():
    shape, one, single = T.constant([2, 3]), T.constant(1), T.constant([5.0])
    with pytest.raises(ValueError, match="3 entries cannot give 2"):
        croton.clone(T.zeros(shape), {shape: [1, 2, 3]}).eval()
    assert T.zeros((one, 2)).broadcastable == (True, False)
    with pytest.raises(ValueError, match="length 3 meets one of length 1"):
        croton.clone(T.zeros((one, 2)), {one: 3}).eval()
    with pytest.raises(TypeError, match="must keep length 1"):
        croton.clone(single.shape, {single: T.constant([1.0, 2.0])})


def test_a_formula_spelt_with_a_constant_one_has_its_stable_gradient():
    x, y, one = T.dscalar(), T.dscalar(), T.constant(1)
    slope = croton.grad(T.log(one + T.exp(x)), x)
    assert slope.eval({x: 900}) == croton.clone(slope, {x: y}).eval({y: 900}) == 1


@pytest.mark.parametrize(
    "source", ["-c * -T.exp(x) + 3", "(x * T.exp(x)) ** c + 9", "T.exp(x) ** -c", "c - T.nnet.sigmoid(x) * 2"]
)
def test_the_gradient_of_a_logarithm_follows_a_replaced_constant(source):
    x, c, k = T.dvector(), T.constant(2.0, dtype="float64"), T.dscalar()
    slopes = [croton.grad(T.log(eval(source, NAMES | {"x": x, "c": z})).sum(), x) for z in (c, k)]
    same(*croton.function([x, k], slopes, givens={c: k})([0.3, -1], 5))


def test_a_result_that_changes_nothing_hides_no_stable_form():
    v = T.dvector()
    shares = [1 / (1 + T.exp(v).flatten()), 1 / (1 + T.exp(v)).flatten(), T.log(1 - T.nnet.sigmoid(-v).flatten())]
    same(croton.function([v], [croton.grad(share.sum(), v) for share in shares])([900]), [[0], [0], [0]])


def test_a_scalar_of_ones_can_be_an_input_of_a_stable_gradient():
    x, one = T.dscalar(), T.ones(())
    assert croton.grad(T.log(one + T.exp(x)), x).eval({x: 0, one: 3}) == 0.25


def test_a_shape_can_be_replaced_or_be_an_input():
    m = T.dmatrix()
    shape = m.shape
    uses = [shape[0], shape[::-1][0], shape.prod(), T.zeros(shape).size, T.ones(T.concatenate([shape[1:], [2]])).size]
    assert croton.function([shape], uses)([5, 7]) == [5, 7, 35, 35, 14]
    assert croton.function([], uses, givens={shape: [5, 7]})() == [5, 7, 35, 35, 14]
    # It is still the shape that counts after the matrix has been replaced.
    other = T.dmatrix()
    shape, first = croton.clone([shape, shape[0]], {m: other})
    assert first.eval({shape: [5, 7]}) == 5 and first.eval({other: TABLE}) == 3


RESULTS = """T.ones(()); T.zeros([]); T.alloc(1.0); T.alloc(x); T.ones_like(c); T.fill(c, x); c.astype('int32'); c.size;
T.stack([1.0, 2.0]); c.shape; table.shape[0]; table.nonzero()[0]; T.isfinite(1); T.add(v); T.largest(v); v.flatten();
T.tile(v, 1); T.repeat(v, 1); T.diff(v, 0); T.shape_padleft(v, 0); T.specify_shape(x, []); croton.grad(x, x);
T.nlinalg.matrix_power(table, 1); T.opt.assert_op(x); croton.OpFromGraph([x], [x])(x);
 T.ravel_multi_index([], [])"""


@pytest.mark.parametrize("source", [source.strip() for source in RESULTS.split(";")])
def test_a_result_is_a_variable_of_its_own_and_may_be_an_input(source):
    given = {"x": T.dscalar(), "v": T.dvector(), "c": T.constant(2.0), "table": T.constant(np.eye(2))}
    result = eval(source, NAMES | given)
    assert result not in given.values()
    value = np.full([2] * result.ndim, 1, result.dtype)
    same(croton.function([result], result * 3, mode="REFERENCE")(value), value * 3)


def derivatives(x, y):
    cost = (x**3).sum() + y.sum()
    slope = croton.grad(cost, x)
    both = croton.grad(cost, [x, x])
    products = [Lop(cost, x, 2.0), Rop(cost, x, x), jacobian(cost, x)]
    return [slope, *both, *products, hessian(cost, x), croton.grad(slope.sum(), x)]


def test_an_input_of_the_cost_is_used_by_every_derivative_but_need_not_be_given():
    x, y, z, other = T.dvectors(4)
    for result in derivatives(x, y):
        croton.function([x, y], result, mode="REFERENCE")
        croton.function([x], result + 1, mode="REFERENCE")
        croton.function([x, z], result, givens={y: z[::2]}, mode="REFERENCE")
        croton.function(*pickle.loads(pickle.dumps(([x, z], croton.clone(result * 2, {y: z})))), mode="REFERENCE")
        for inputs, givens in (([x, y, other], None), ([x, y], {result: croton.clone(result, {y: x})})):
            with pytest.raises(UnusedInputError):
                croton.function(inputs, result, givens=givens)


def test_a_mention_runs_no_default_update():
    x, count = T.dscalar(), croton.shared(0.0)
    count.default_update = count + 1
    assert croton.function([x], croton.grad(2 * x + count, x))(1) == 2
    assert count.get_value() == 0


@pytest.mark.parametrize(
    "source",
    ["ifelse(k > 0, [k, x], [k, -x])[0]", "x.shape", "x.size", "T.isfinite(x)", "T.zeros(x[None].shape)",
     "x[None].shape[1:]", "T.identity_like(x[None, None])", "T.stack([k, x])[None].shape[0]",
     "T.ones(x.shape)", "k.reshape(x.shape)", "T.specify_shape(k, x.shape)",
     "croton.OpFromGraph([k, x], [k, -x])(k, x)[0]"],
)  # fmt: skip
def test_an_input_that_an_expression_names_is_used(source):
    x, k = T.lscalars(2)
    result = eval(source, NAMES | {"x": x, "k": k})
    croton.function([x, k], [result, k], mode="REFERENCE")


def test_a_long_chain_of_mentions_pickles():
    x = y = T.dscalar()
    for _ in range(1500):
        y = croton.grad(x + y, x, consider_constant=[y], add_names=False)
    assert pickle.loads(pickle.dumps(y)).eval() == 1


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64", "uint64"])
def test_integers_do_not_wrap_on_their_way_to_a_float(dtype):
    m = T.matrix(dtype=dtype)
    top = np.iinfo(dtype).max
    data = np.array([[top, top // 2, top, top // 4]] * 2, dtype)
    data[1] = data[1, ::-1] // 2 + 1
    exact = data.astype("float64")
    pairs = [
        (m.mean(), exact.mean()),
        (m.mean(0, "float32"), exact.mean(0)),
        (m.var(1), exact.var(1)),
        (m.std(), exact.std()),
        (m.sum(dtype="float32"), exact.sum()),
        (m[0].prod(dtype="float64"), exact[0].prod()),
        (T.cov(m), np.cov(exact)),
        (m.norm(2), np.linalg.norm(exact)),
        (T.nlinalg.norm(m), np.linalg.norm(exact)),
        (T.nnet.relu(m), exact),
        (pool_2d(m, (2, 2), True, mode="average_inc_pad"), exact.reshape(2, 2, 2).mean((0, 2))[None]),
        (pool_2d(m, (2, 3), mode="average_exc_pad"), [[exact[:, :3].mean(), exact[:, 3:].mean()]]),
    ]
    for got, (_, want) in zip(croton.function([m], [ours for ours, _ in pairs])(data), pairs):
        same(got, want)


def test_only_a_derivative_itself_gets_a_test_value():
    calls = []

    class Logged(croton.Op):
        itypes, otypes = [T.dvector], [T.dvector]

        def perform(self, node, inputs, output_storage):
            calls.append(1)
            output_storage[0][0] = inputs[0]

        def grad(self, inputs, output_grads):
            return [self(output_grads[0])]

    with croton.config.change_flags(compute_test_value="raise"):
        v = T.dvector()
        v.tag.test_value = np.array([1.0, 2.0, 3.0])
        y = ifelse(v[0] < 0, Logged()(v)[:2] * v[1:], v**3)
        calls.clear()
        same(croton.grad(y.sum(), v).tag.test_value, [3, 12, 27])
        same(Rop(y, v, v).tag.test_value, [3, 24, 81])
        same(hessian(y.sum(), v).tag.test_value, np.diag([6, 12, 18]))
    assert not calls


@pytest.mark.parametrize("flag", ["off", "raise"])
def test_verify_grad_judges_the_stable_forms(flag):
    scale = croton.shared(1.0)
    with croton.config.change_flags(compute_test_value=flag):
        croton.gradient.verify_grad(lambda v: T.log(1 + T.exp(v)) * scale, [np.array([900.0, -3.0])])
        croton.gradient.verify_grad(lambda v: T.log(T.exp(v).sum()), [np.array([900.0, 899.0])])
        with pytest.raises(croton.gradient.GradientError):
            croton.gradient.verify_grad(lambda v: T.log(1 + T.exp(croton.gradient.grad_scale(v, 2))), [np.array(900.0)])
