"""Each local rewrite leaves the structure that it promises, and the reference's values and errors."""

import numpy as np
import pytest
from passes.optimised import ON_WHOLE_ARRAYS, Optimised, names

import croton
import croton.tensor as T
from croton.ops import scalar
from croton.passes.driver import Rules, UnsettledWarning, rewrite

rng = np.random.default_rng(0)
SPECIAL = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, -7.0, 0.3, 2.0])
s, v, w, m, index = T.dscalar("s"), T.dvector("v"), T.dvector("w"), T.dmatrix("m"), T.lvector("index")


def test_constants_are_folded():
    f = Optimised([v], v * T.exp(T.constant(np.arange(4.0))).sum()).check(SPECIAL)
    assert names(f.nodes).count("mul") == 1 and not f.count("exp") and not f.count("sum")


def test_fills_and_ranges_are_not_expanded():
    f = Optimised([], [T.ones((2000, 2000)) * 3, T.arange(10**6) * 2])
    assert all(node.known is None or node.known.size == 1 for node in f.nodes)


def test_a_fold_that_raises_is_left_for_the_run():
    Optimised([], T.constant(np.arange(3)) // T.constant(np.array([1, 0, 2]))).check_fails()
    Optimised([], T.constant(np.arange(3.0))[np.array([0, 5])]).check_fails()


def test_a_uniform_constant_is_a_scalar_whose_shape_is_checked():
    f = Optimised([v], v * np.full(8, 3.0)).check(SPECIAL).check_fails(np.ones(5))
    assert all(node.known is None or not node.ndim for node in f.nodes)
    Optimised([v], 1 / (v * np.array([0.0, -0.0]))).check([1, 1])


def test_work_is_done_before_a_broadcast():
    f = Optimised([v, m], T.exp(T.alloc(v, m.shape[0], v.shape[0]) * 2) + m)
    f.check(SPECIAL, np.ones((3, 8))).check(SPECIAL, np.ones((0, 8))).check_fails(SPECIAL, np.ones((3, 7)))
    assert [node.ndim for node in f.find("exp")] == [1]


def test_a_division_that_can_fail_is_not_moved_out_of_an_empty_broadcast():
    k = T.lscalar()
    Optimised([k, v], 1 // T.alloc(k, v.shape[0])).check(0, []).check_fails(0, [1.0])


def test_work_is_done_before_a_repeat():
    f = Optimised([v, w], w / T.sqrt(T.repeat(v, 3))).check(SPECIAL, rng.normal(size=24)).check([], [])
    f.check_fails(SPECIAL, np.ones(25))
    assert [node.shape for node in f.find("sqrt")] == [f.graph.inputs[0].shape]


@pytest.mark.parametrize(
    "form",
    [
        lambda x: x * 1,
        lambda x: 0 + x - 0,
        lambda x: x / 1,
        lambda x: T.neg(-x),
        lambda x: x**1,
        lambda x: T.switch(True, x, -1),
        lambda x: T.ones_like(x) * x,
        lambda x: x[::-1][::-1],
        lambda x: x[:, None].T[0],
        lambda x: x.reshape((1, -1)).flatten(),
    ],
)
def test_identities(form):
    f = Optimised([v], form(v)).check(SPECIAL).check([])
    assert set(names([node for node in f.nodes if node.ndim])) <= {"input0", "dimshuffle", "index"}
    assert len([node for node in f.nodes if node.ndim]) <= 3


@pytest.mark.parametrize(
    "form",
    [lambda x: x * 0, lambda x: x - x, lambda x: x / x, lambda x: T.sqrt(x) ** 2, lambda x: T.sqrt(x**2)],
)
def test_no_identity_hides_a_nan(form):
    Optimised([v], form(v)).check(SPECIAL)


@pytest.mark.parametrize("exponent", [0, 2, 3, 4, 5, 8, -1, -2, -3, 0.5, -0.5])
def test_small_powers(exponent):
    assert not Optimised([v], v**exponent).check(SPECIAL).check([]).count("pow")


def test_integer_powers():
    assert not Optimised([index], index**3).check([-2, 0, 5]).count("pow")
    Optimised([index], index**-1).check_fails([2])


def test_a_dropped_side_keeps_its_errors():
    Optimised([v, w], T.switch(True, v, (v + w).sum())).check([1], [2]).check_fails([1], [2, 3])
    Optimised([v, w], T.switch(True, v, w[3])).check([1], np.ones(4)).check_fails([1], [2])
    Optimised([v, index], T.switch(True, v, v[index])).check([1], [0]).check_fails([1], [4])
    Optimised([v, w], v + T.zeros_like(w)).check_fails([1], [2, 3])


def test_a_repeated_condition_is_tested_once():
    f = Optimised([v, w], T.switch(v > 0, T.exp(T.switch(v > 0, w, 0)), 1)).check(SPECIAL, SPECIAL[::-1])
    assert f.count("switch") == 1


def test_only_exact_casts_are_skipped():
    x = T.fvector()
    assert len(Optimised([x], x.astype("float64").astype("float32")).check(SPECIAL).nodes) == 1
    Optimised([v], v.astype("float32").astype("float64")).check([0.1], rtol=1e-15)
    assert Optimised([index], index.astype("float64").astype("int64")).run([2**60 + 1])[0] == 2**60


def test_constant_factors_meet():
    f = Optimised([v, w], -(2 * v) * (3 * w) / 4).check(SPECIAL, SPECIAL[::-1])
    assert f.count("mul", 1) == 2 and not f.count("neg", 1) and not f.count("div", 1)


@pytest.mark.parametrize("formula", [(s * v) * w, s * (s * v), ((s * v) * w).sum(), (v / s * w).sum()])
def test_factors_that_come_at_run_time_keep_each_other_in_range(formula):
    f = Optimised([s, v, w], formula)
    f.check(1e-200, [1e200], [1e200]).check(1e200, [1e-200], [1e-200]).check(1e200, [1e200], [1e200])


def test_the_factors_of_a_long_product_stay_in_range():
    x = y = T.fvector()
    for _ in range(200):
        y = (y * np.float32(4)) * x
    Optimised([x], y).check([0.25, 0.26])


def test_a_shared_product_is_not_taken_apart():
    shared = s * v
    assert Optimised([s, v, w], [shared * w, shared]).count("mul") == 2


def test_a_divisor_or_a_tiny_factor_stays_in_a_sum():
    Optimised([v, s], [(v / s).sum(), (v * 1e-307).sum()]).check(np.full(100, 1e307), 1e307)


def test_a_gradient_inverts_a_shared_divisor_once():
    f = Optimised([m, v], croton.grad(T.sin(m / v).sum(), [m, v])).check(np.ones((3, 2)), [3, 7])
    assert sorted(node.ndim for node in f.find("div")) == [1, 2]


def test_the_gradient_of_a_repeated_precision_divides_no_row():
    precision = 1 / v[np.tile(np.arange(40), 40)] ** 2
    f = Optimised([v, w], croton.grad((T.log(precision / 6) - precision * w**2).sum(), v))
    f.check(np.arange(1.0, 41), rng.normal(size=1600))
    assert [len({node.shape for node in f.find("div")}), f.count("div", 2)] == [1, 0]


@pytest.mark.parametrize("step", [T.floor, T.ceil, lambda q: q.astype("int64"), lambda q: q >= 1, lambda q: q % 1])
def test_a_quotient_that_is_rounded_stays_exact(step):
    assert 49.0 * (1 / 49.0) < 1
    assert Optimised([v, s], step((v * 1 + 0) / s)).check([49.0, 98.0], 49.0).count("div", 1) == 1


@pytest.mark.parametrize("rows", [0, 1, 5])
def test_factors_and_selections_leave_a_sum(rows):
    f = Optimised([s, v, m], T.switch(v > -9, -s * v * m, 0).sum(0))
    f.check(2, [np.nan, 0.0, 3.0], rng.normal(size=(rows, 3))).check(np.nan, [1, 2, 3], np.ones((rows, 3)))
    assert [names(node.inputs) for node in f.find("sum")] == [["input2"]]
    f.check_fails(2, [1, 2], np.ones((rows, 3)))


@pytest.mark.parametrize("rows", [0, 3])
def test_sum_of_a_broadcast(rows):
    f = Optimised([v, m], T.alloc(v, m.shape[0], v.shape[0]).sum(0)).check(SPECIAL, np.ones((rows, 1)))
    assert not f.count("sum")


def test_an_infinite_constant_stays_in_its_sum():
    assert np.isnan(Optimised([v], (np.inf * v).sum()).run([2, -1])[0])


def test_only_a_sum_merges_with_a_sum():
    data = [[2.0, 3, 4], [5, -1, 2]]
    assert Optimised([m], m.sum(1).sum()).check(data).check(np.ones((0, 2))).count("sum") == 1
    Optimised([m], [m.prod(1).sum(), m.sum(1).prod(), m.max(1).sum()]).check(data)
    f = Optimised([m], [m.sum(1), m.sum(1).sum()]).check(data)
    assert sorted(node.inputs[0].ndim for node in f.find("sum")) == [1, 2]


def test_views_of_views():
    f = Optimised([m], m.flatten().reshape((2, -1))).check(np.ones((3, 4))).check_fails(np.ones((3, 3)))
    assert f.count("reshape") == 1
    Optimised([m], m.reshape((5, 2)).flatten()).check_fails(np.ones((3, 3)))
    f = Optimised([m], m[1:][:, -1]).check(rng.normal(size=(3, 4))).check_fails(np.ones((3, 0)))
    assert f.count("index") == 1


def test_a_slice_of_a_concatenation_reads_its_part():
    joined = T.concatenate([T.stack([s, 2 * s]), T.exp(v)])
    assert not Optimised([s, v], joined[1]).check(3, SPECIAL).check(3, []).count("exp")
    Optimised([s, v], [joined[1:4], joined[-1], joined[2]]).check(3, SPECIAL).check_fails(3, [])
    Optimised([v, w], T.stack([v, w])[0]).check([1], [2]).check_fails([1], [2, 3])


def test_a_sparse_update_makes_no_array_of_zeros():
    f = Optimised([m, index, s], m - s * croton.grad(T.tanh(m[index]).sum(), m))
    f.check(rng.normal(size=(4, 3)), [1, -1, 1], 0.1).check(np.ones((4, 3)), [], 0.1)
    f.check_fails(np.ones((4, 3)), [4], 0.1)
    assert [node.inputs[0] for node in f.find("scatter_add")] == [f.graph.inputs[0]]


def test_gradients_of_slices_share_one_array():
    f = Optimised([v], croton.grad((v[1:] * v[:-1]).sum(), v), ON_WHOLE_ARRAYS).check(SPECIAL).check([])
    assert f.count("inc_subtensor") == 2 and not f.count("add", 1)


@pytest.mark.parametrize("width", [0, 1, 3, 4, 7])
def test_gradients_of_slices_that_tile_are_concatenated(width):
    cost = T.sin(m[:, 2:4]).sum() + T.cos(m[:, :2]).sum() + T.exp(m[:, 4:]).sum()
    f = Optimised([m], croton.grad(cost, m)).check(rng.normal(size=(2, width)))
    assert f.count("concatenate") == 1 and not f.count("inc_subtensor")


def test_the_gradient_of_a_softmax_loss_makes_no_one_hot_matrix():
    loss = -T.log(T.nnet.softmax(m))[T.arange(index.shape[0]), index].sum()
    f = Optimised([m, index], croton.grad(loss, m)).check(rng.normal(size=(3, 4)), [0, -1, 2])
    f.check(rng.normal(size=(3, 4)), [1]).check_fails(np.ones((3, 4)), [0, 4, 1]).check_fails(np.ones((1, 4)), [0, 1])
    assert not f.count("alloc", 2)


def sparse_matrices():
    one_hot = np.eye(10)[rng.integers(10, size=50)]
    scattered = np.zeros((40, 40))
    scattered[[0, 0, 3, 3, 39], [1, 2, 1, 7, 7]] = [1, 2, 3, 4, 5]
    return [one_hot, one_hot.T, one_hot * rng.integers(3, size=(50, 1)), scattered]


@pytest.mark.parametrize("matrix", sparse_matrices())
def test_a_product_with_a_sparse_constant_is_indexing(matrix):
    height, width = matrix.shape
    outputs = [T.dot(matrix, v), T.dot(w, matrix), T.dot(matrix, m), T.dot(m.T, matrix.T)]
    f = Optimised([v, w, m], outputs)
    f.check(rng.normal(size=width), rng.normal(size=height), rng.normal(size=(width, 3)))
    f.check_fails(np.ones(width + 1), np.ones(height), np.ones((width, 3)))
    f.check_fails(np.ones(width), np.ones(height + 1), np.ones((width, 3)))
    assert not f.count("dot") and not f.count("sum")


@pytest.mark.parametrize("grid", [np.arange(4), np.repeat(np.arange(4), 3), np.tile(np.repeat(np.arange(4), 2), 3)])
@pytest.mark.parametrize("axis", [0, 1])
def test_indexing_on_a_grid_is_a_view(grid, axis):
    read = m[:, grid] if axis else m[grid]
    f = Optimised([m], [read, croton.grad(T.sin(read).sum(), m)])
    f.check(rng.normal(size=(4, 4))).check(rng.normal(size=(6, 5))).check_fails(np.ones((3, 3)))
    assert not f.count("gather") and not f.count("scatter_add")


def test_a_model_in_long_form_runs_on_its_grid():
    by_column, by_row = np.tile(np.eye(9), (8, 1)), np.repeat(np.eye(8), 9, axis=0)
    spread = T.exp(T.dot(by_column, v))
    cost = T.sum(((rng.normal(size=72) - T.dot(by_row, w)) / spread) ** 2 + T.arctan(spread))
    f = Optimised([v, w], [cost, *croton.grad(cost, [v, w])]).check(rng.normal(size=9), rng.normal(size=8))
    f.check_fails(np.ones(8), np.ones(9))
    assert not {"dot", "gather", "scatter_add", "reshape"} & set(names(f.nodes))
    assert [node.ndim for node in f.find("exp") + f.find("arctan")] == [1, 1]


def test_an_expensive_function_comes_before_a_long_gather():
    short, places = croton.shared(rng.uniform(1, 2, 5)), rng.integers(5, size=100)
    f = Optimised([], T.log(2 * short[places] + 3)).check()
    assert [names(node.inputs[:1]) for node in f.find("gather")] == [["log"]]
    long = croton.shared(rng.uniform(1, 2, 500))
    assert [names(node.inputs) for node in Optimised([], T.log(long[places])).check().find("log")] == [["gather"]]
    other = croton.shared(rng.uniform(1, 2, 6))
    Optimised([], short[places] ** other[places]).check()


def test_stable_forms_are_found_first():
    assert Optimised([v], T.log(1 + T.exp(v))).run([1000.0])[0] == 1000


def test_a_deep_graph_needs_no_recursion():
    x = v
    for _ in range(1500):
        x = T.sin(x) * T.ones_like(w)
    assert not Optimised([v, w], x).check([0.5], [1.0]).count("mul")


def test_rules_that_never_settle_are_stopped():
    rules = Rules()
    rules(scalar.cos)(lambda node: scalar.cos(scalar.neg(node.inputs[0])))
    with pytest.warns(UnsettledWarning):
        Optimised([v], T.cos(v), [lambda graph: rewrite(graph, rules)]).check(SPECIAL)


def test_a_slice_with_the_most_negative_step():
    step = T.lscalar()
    assert croton.function([v, step], v[::step])([1, 2, 3], -(2**63)).tolist() == [3]
    assert v[:: -(2**63)].eval({v: [1, 2, 3]}).tolist() == [3]
