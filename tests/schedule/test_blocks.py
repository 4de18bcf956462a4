"""Work that goes row by row runs a block of rows at a time."""

import numpy as np
import pytest
import scipy.special
from fuzzing.oracle import LIMITS
from numpy.testing import assert_allclose
from routines.both_ways import assert_close, with_gradients
from schedule.scheduled import Compiled, find, kernels, normal

import croton
import croton.tensor as T
from croton import scan, shared
from croton.ifelse import ifelse
from croton.ir import program as P
from croton.tensor.nnet import softmax

# Around the multiples of the sizes that a block may have.
ROWS = [0, 1, 2, *(n + more for n in (128, 256, 512, 768) for more in (-1, 0, 1)), 3001]


@pytest.fixture(autouse=True)
def _general_version():
    with croton.config.change_flags(specialise=False):
        yield


def indices(count, length):
    return np.random.default_rng(length).integers(-length, length, count)


def blocks(run, *arrays):
    return find(P.Blocks, run.program(*arrays).main)


def attention(q, k):
    weights = T.exp(T.matmul(q, k.swapaxes(1, 2)) / 9)
    return T.matmul(weights / weights.sum(2, keepdims=True), k)


def one_matrix(n):
    return [normal(n, 37)]


MODELS = {
    "softmax": (softmax, one_matrix),
    "log-sum-exp": (lambda x: T.logsumexp(x, 1), one_matrix),
    "layer norm": (lambda x: (x - x.mean(1, keepdims=True)) / T.sqrt(x.var(1, keepdims=True) + 1), one_matrix),
    "rows in reverse": (lambda x: softmax(x)[::-1] * x, one_matrix),
    "the row before": (lambda x: softmax(x)[1:] * softmax(x)[:-1], one_matrix),
    "a sum across rows that each row reads": (lambda x: softmax(x) * softmax(x).sum(0), one_matrix),
    "rows cut anew": (lambda x: softmax(softmax(x).reshape((37, x.shape[0])) * 9), lambda n: one_matrix(n + 1)),
    "gathered rows": (
        lambda u, v, i, j: T.tanh((u[i] * v[j]).sum(1)),
        lambda n: [normal(50, 20), normal(70, 20), indices(n, 50), indices(n, 70)],
    ),
    "two layers": (
        lambda x, w, y: T.nnet.categorical_crossentropy(softmax(T.dot(T.tanh(T.dot(x, w)), w.T)), y),
        lambda n: [normal(n, 37), normal(37, 24) / 5, indices(n, 37)],
    ),
    "stacks of products": (attention, lambda n: [normal(n // 4, 9, 20), normal(n // 4, 11, 20)]),
    "in a loop": (
        lambda x, w: scan(lambda h: softmax(T.dot(h, w)), outputs_info=x, n_steps=3)[0][-1],
        lambda n: [normal(n, 20), normal(20, 20)],
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_values_and_gradients_for_any_rows_and_threads(name):
    formula, arguments = MODELS[name]

    def with_slopes(*inputs):
        result = formula(*inputs)
        return [result, *croton.grad(T.sin(result + 0.3).sum(), [x for x in inputs if x.dtype == "float64"])]

    run = Compiled(with_slopes, *arguments(1))
    for rows in ROWS:
        run(*arguments(rows))
    run.check_threads(*arguments(6001))
    assert blocks(run, *arguments(6001))


def test_a_softmax_and_its_gradient_store_only_their_results_whole():
    x = normal(3000, 37)
    run = Compiled(with_gradients(softmax), x)
    assert_close(run(x)[0], scipy.special.softmax(x, 1))
    program = run.program(x)
    (only,) = find(P.Blocks, program.main)
    assert kernels(only.body) == kernels(program.main)
    whole = {x.buffer for x in find(P.Reserve, program.main)} - set(only.scratch)
    assert whole == {x.place for x in program.outputs}


def test_products_join_the_block():
    arrays = MODELS["stacks of products"][1](8)
    (only,) = blocks(Compiled(attention, *arrays), *arrays)
    assert len(find(P.Gemm, only.body)) == 2 and only.scratch


@pytest.mark.parametrize("shape", [(3000, 0), (3000, 1), (9, 20_000)])
def test_rows_that_are_empty_or_larger_than_a_block(shape):
    run = Compiled(with_gradients(lambda x: T.exp(x) / T.exp(x).sum(1, keepdims=True) + x), normal(*shape))
    run(normal(*shape))
    run.check_threads(normal(*shape))


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("row", [0, 10_000, 19_999])
def test_a_bad_index_in_any_block_is_reported_and_updates_nothing(row, threads):
    table, i = shared(normal(50, 40)), T.lvector()
    cost = T.logsumexp(table[i], 1).sum()
    f, good = croton.function([i], cost, updates={table: table - croton.grad(cost, table)}), indices(20_000, 50)
    assert find(P.Blocks, f._runner.build.program(f._runner.target).main)
    with croton.config.change_flags(threads=threads):
        with pytest.raises(IndexError, match=r"(?s)Index 77 is out of range.*test_blocks"):
            f(np.where(np.arange(len(good)) == row, 77, good))
        assert np.array_equal(table.get_value(), normal(50, 40))
        assert_close(f(good), scipy.special.logsumexp(normal(50, 40)[good], 1).sum())


def test_float32_sums_across_blocks_stay_accurate():
    def totals(x):
        y = x / x.max(1, keepdims=True) * x
        return [y.sum(), y.sum(0)]

    x = np.full((500_000, 20), 0.1, "float32")
    run = Compiled(totals, x)
    assert any(block.sums for block in blocks(run, x))
    whole, columns = run.native(x)
    assert_allclose(whole, 1e6, 2e-6)
    assert_allclose(columns, 5e4, 2e-6)
    run.check_threads(x)


def test_a_scatter_in_one_block_leaves_the_rows_of_others_alone(monkeypatch):
    """The fuzzer's limits let a block's own kernels be cut into chunks, as large blocks do."""
    x, picks, value = T.dmatrix(), np.eye(8)[[0, 3, 3, 5, 1, 7, 0, 2]], normal(65, 8)
    y = T.tanh(croton.grad(T.tanh(T.dot(x, picks.T)).sum(), x)).sum()
    wanted = y.eval({x: value})  # this also loads the runtime, with its usual limits
    for name, limit in LIMITS.items():
        monkeypatch.setattr(f"croton.{name}", limit)
    with croton.config.change_flags(specialise=True, threads=2, cache_megabytes=0):
        f = croton.function([x], y)
        assert_allclose([f(value) for _ in range(3000)], wanted)


@pytest.mark.parametrize("columns", [2, 3001])
def test_a_float32_sum_across_blocks_may_be_the_result_of_a_branch(columns):
    """Each branch reserves the result, so it has no one size for a float64 copy to take."""

    def totals(x):
        weights = T.exp(x - x.max(0))
        return ifelse(x[0, 0] > 0, (weights / weights.sum(0)).sum(1), x[:, 0] * 2)

    x = normal(37, columns, dtype="float32")
    run = Compiled(totals, x)
    run(x)
    run(-x)
