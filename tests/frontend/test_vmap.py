"""`vmap` gives what a loop over the rows would, and batches where it can."""

import collections
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import croton
import croton.tensor as T
from croton import scan, until, vmap
from croton.graph.traverse import toposort
from croton.ifelse import ifelse
from croton.ops.loop import Loop
from croton.tensor.random import MRG_RandomStreams, RandomStreams

RNG = np.random.default_rng(0)
ROWS, COUNTS, WEIGHTS = RNG.normal(size=(5, 4)), np.array([1, 9, 2, 0, 3]), RNG.normal(size=(4, 4)) + 3 * np.eye(4)


def chain_of_branches(x, n, w):
    y = x[0]
    for k in range(40):
        y = ifelse(n > k % 4, T.sin(y) * w[0, 0], y + x[1])
    return y


def nested_branches(x, n, w):
    y = x[0]
    for k in range(9):
        y = ifelse(n > 9 - k, x[k % 4] * w[1, 1], y * x[1])
    return y


def softplus_with_a_rule():
    x, w = T.dvector(), T.dmatrix()
    return croton.OpFromGraph(
        [x, w], [T.dot(w, x)], grad_overrides=lambda inputs, g: [3 * g[0] * inputs[0], T.outer(g[0], g[0])]
    )


# Each takes a vector, an integer and a matrix that all rows share, and has the number of loops that vmap adds.
CASES = {
    "gradient": (lambda x, n, w: croton.grad(T.tanh(T.dot(w, x)).prod() * n, w), 0),
    "two indices": (lambda x, n, w: w[n % 4, n % 3] * T.outer(x, x)[1:, n % 2], 0),
    "two written indices": (
        lambda x, n, w: T.set_subtensor(w[n % 4, n % 3], x[0]) + T.inc_subtensor(w[1:, n % 4], x[1:]),
        0,
    ),
    "a window": (lambda x, n, w: x[n % 3 : n % 3 + 2].sum() * w[0], 1),
    "one matrix, many sides": (
        lambda x, n, w: T.slinalg.solve(w, x) + T.slinalg.solve_lower_triangular(w, T.outer(x, x)),
        0,
    ),
    "many matrices": (lambda x, n, w: T.nlinalg.det(w + T.diag(x)) + T.slinalg.cholesky(w @ w.T + T.outer(x, x)), 0),
    "a check": (lambda x, n, w: T.opt.Assert("negative")(x * w[0], n >= 0), 0),
    "a cheap branch": (lambda x, n, w: ifelse(x[0] > 0, T.sqrt(x[0]), x[0] ** 2) * w[0, 0], 0),
    "a side that would fail": (lambda x, n, w: ifelse(n < 4, w[n] * x, T.dot(w, T.log(x - x.min() + n)) + x), 0),
    "a side that no row takes": (lambda x, n, w: ifelse(n < 0, w[99, 0] * x[0], x[1] * w[0, 0]), 0),
    "a side that has no factor": (
        lambda x, n, w: ifelse(x[0] > 0, T.slinalg.cholesky(T.eye(4) * x[0]).sum(), w.sum()),
        0,
    ),
    "sides of two shapes": (lambda x, n, w: ifelse(n < 2, x[:1], x * w[0]).sum(), 1),
    "a chain of branches": (chain_of_branches, 0),
    "deep branches": (nested_branches, 1),
    "a recurrence": (lambda x, n, w: scan(lambda a, h: T.tanh(T.dot(w, h) * a), x, T.ones(4))[0], 0),
    "a start that is shared": (
        lambda x, n, w: scan(lambda a, b: (b, a * x[0] + 1), None, [w[0, 0], w[0, 1]], n_steps=4)[0][0][-1],
        0,
    ),
    "taps, backwards": (
        lambda x, n, w: scan(
            lambda a, b, c: a * b - c, w, {"initial": T.outer(x[:2], x), "taps": [-2, -1]}, go_backwards=True
        )[0],
        0,
    ),
    "nested loops": (lambda x, n, w: scan(lambda r: scan(lambda a, s: s * a + r[0], x, r[1])[0][-1], w)[0], 0),
    "a branch in a loop": (
        lambda x, n, w: scan(lambda k, s: ifelse(k + n < 4, x[k + n] * s, s + w[0, 0]), T.arange(3), x[0])[0],
        0,
    ),
    "a shared stop": (
        lambda x, n, w: scan(lambda k, s: ((k + 1, s * x), until(k > 1)), None, [w[0, 0] * 0, x], n_steps=9)[0][1],
        0,
    ),
    "each row stops": (
        lambda x, n, w: scan(lambda s: (s * 2, until(s > n)), None, abs(x[0] * w[0, 0]), n_steps=50)[0].sum(),
        1,
    ),
    "each row's own trips": (lambda x, n, w: scan(lambda s: T.sin(s) * w[0], None, x, n_steps=n + 1)[0][-1], 1),
    "a rule of its own": (lambda x, n, w: T.tanh(softplus_with_a_rule()(x, w)), 0),
    "a Jacobian": (lambda x, n, w: T.jacobian(T.tanh(T.dot(w, x))[:3], x), 0),
}


def loops(y):
    return len({x.owner for x in toposort([y]) if type(x.op) is Loop and x.op.name == "over rows"})


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_are_those_of_each_row(name):
    (f, added), x, n, w, rows, counts = CASES[name], T.dvector(), T.lscalar(), T.dmatrix(), T.dmatrix(), T.lvector()
    stack = vmap(f, (0, 0, None))(rows, counts, w)
    assert min(loops(stack), 1) == added

    def compiled(y, inputs, mode):
        gradients = croton.grad(T.sin(y).sum(), [inputs[0], w], disconnected_inputs="ignore")
        return croton.function(inputs, [y, *gradients], mode, on_unused_input="ignore")

    one, many = compiled(f(x, n, w), [x, n, w], "REFERENCE"), compiled(stack, [rows, counts, w], "FAST_RUN")
    for taken in (slice(None), slice(1, 2)):
        values, by_rows, by_weights = zip(*[one(*pair, WEIGHTS) for pair in zip(ROWS[taken], COUNTS[taken])])
        for got, expected in zip(many(ROWS[taken], COUNTS[taken], WEIGHTS), (values, by_rows, sum(by_weights))):
            assert_allclose(got, expected, 1e-9, 1e-11)
    assert len(many(ROWS[:0], COUNTS[:0], WEIGHTS)[0]) == 0


def test_axes_nesting_and_containers():
    a, b, Pair = T.dtensor3(), T.dmatrix(), collections.namedtuple("Pair", "low high")
    values, others = RNG.normal(size=(2, 3, 4)), RNG.normal(size=(5, 2))
    table = vmap(vmap(T.dot, (None, 0)), (-1, None), -1)(a[:, 0], b)
    assert_allclose(table.eval({a: values, b: others}), others @ values[:, 0])

    def f(parts, power, shift):
        return {
            "ends": Pair(parts["x"].min(), parts["x"] ** power + shift),
            "same": parts["y"][0].sum() + parts["x"].size,
        }

    found = vmap(f, ({"x": 1, "y": None}, None), {"ends": (0, 2), "same": None})({"x": a, "y": [b]}, 2, shift=[1, 2, 3])
    low, high, same = croton.function([a, b], [found["ends"].low, found["ends"].high, found["same"]])(values, others)
    assert_allclose(low, values.min((0, 2)))
    assert_allclose(high, (values**2).transpose(0, 2, 1) + np.array([1, 2, 3]))
    assert_allclose(same, others.sum() + 8)


def test_one_tensor_can_be_mapped_and_closed_over():
    x = T.dvector()
    x, table = pickle.loads(pickle.dumps((x, vmap(lambda a: vmap(lambda b: a - b + x.sum())(x))(x))))
    assert table.eval({x: [1, 2]}).tolist() == [[3, 2], [4, 3]]


def test_a_row_that_is_not_selected_adds_nothing_to_a_gradient():
    x = T.dvector()
    assert croton.grad(T.switch(x > 0, vmap(T.sqrt)(x), 0).sum(), x).eval({x: [-1, 0, 4]}).tolist() == [0, 0, 0.25]


@pytest.mark.parametrize("kind", [MRG_RandomStreams, RandomStreams])
@pytest.mark.parametrize("in_a_loop", [False, True])
def test_each_row_and_each_call_draws_its_own_numbers(kind, in_a_loop):
    def sample(seed):
        streams, means = kind(seed), T.dmatrix()
        common = streams.uniform(())

        def draw(mean):
            if in_a_loop:
                return scan(lambda m: streams.normal((), m), mean)[0], common
            return streams.normal(mean.shape, mean), common

        f = croton.function([means], vmap(draw)(means))
        assert f(np.zeros((0, 3)))[0].shape == (0, 3)
        return [f(np.tile([0, 10, 20.0], (400, 1))) for _ in range(2)]

    (first, common), (second, _) = sample(1)
    assert len(np.unique([first, second])) == 2400 and len(set(common)) == 1
    assert_allclose(first.mean(0), [0, 10, 20], atol=0.2)
    assert_allclose(np.cov(np.c_[first[1:], first[:-1], second[1:]].T), np.eye(9), atol=0.25)
    assert np.array_equal(sample(1)[0][0], first)


def test_the_first_row_that_fails_a_check_is_reported():
    counts = T.lvector()
    steps = vmap(
        lambda n: scan(lambda s: s + 1, None, n, n_steps=T.opt.Assert("not a count")(n, n >= 0) * 0 + 2)[0][-1]
    )
    with pytest.raises(AssertionError, match="not a count"):
        steps(counts).eval({counts: [1, -2]})
    with pytest.raises(IndexError, match="Index 7 is out of range"):
        vmap(lambda n: T.arange(3)[n])(counts).eval({counts: [1, 7]})


def test_mistakes_are_named():
    x, y = T.dvector("x"), T.dvector("y")
    with pytest.raises(ValueError, match=r"(?s)equally long, but have lengths 2 and 3.*vmap\(lambda a, b: a\)"):
        vmap(lambda a, b: a)(x, y).eval({x: [1, 2], y: [1, 2, 3]})
    with pytest.raises(ValueError, match="as a result of vmap must from row to row"):
        vmap(lambda a: T.arange(a))(x).eval({x: [1, 2]})
    for call, message in [
        (lambda: vmap(T.exp)(x[0]), "a scalar. Give it the entry None"),
        (lambda: vmap(T.exp, None)(x), "needs an argument to map over"),
        (lambda: vmap(T.add, (0,))(x, y), "in_axes must be an axis, None, or have an entry for each"),
        (lambda: vmap(T.exp, 1)(x), "no axis 1"),
        (lambda: vmap(T.exp, out_axes=None)(x), "differs from row to row"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(TypeError, match="takes a Python function"):
        vmap(x)
