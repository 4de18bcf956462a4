"""Every rewrite rule, checked alone: on ordinary and special values, and on empty, unit and mismatched axes."""

import numpy as np
import pytest
from fuzzing import rules
from fuzzing.data import Recipe

import croton
import croton.tensor as T
from croton.ops import scalar
from croton.ops.agreement import SAME
from croton.ops.checks import After
from croton.ops.loop import LoopParts
from croton.ops.slices import WHOLE, SliceUpdate
from croton.ops.views import Concatenate
from croton.passes.simplify import RULES

# x and y have length n, and u has length k. A and B are n by k, C is k by n, and i holds n indices below k.
CASES = {
    "decompose_dot": "T.dot(A, u); T.dot(x, A); T.dot(C.T, u); T.dot(i[None], A.astype('int8'))",
    "decompose_cumulative_sum": "T.cumsum(x); T.cumsum(A, 1)",
    "decompose_reduce": "A.astype('float32').sum(0)",
    "add_in_place_of_zeros": "u + T.inc_subtensor(T.zeros_like(u)[i], x); x - s * T.inc_subtensor(O[1:], y[1:])",
    "broadcast_once": "T.alloc(T.alloc(s, k), n); T.alloc(T.alloc(x, k, n), k, k)",
    "cast_once": "i.astype('int8').astype('int32').astype('float32'); (x > 0).astype('float32').astype('int8')",
    "check_once": "After()(After()(s, SAME(n, k)), SAME(n, y.shape[0]))",
    "complement": "1 - T.erf(x); T.erf(x) + 1; T.erfc(x) - 1; T.exp(x) - 1; 2 - 2 * T.exp(x); 1 - T.nnet.sigmoid(x)",
    "constant_that_counts": "T.concatenate([x] * 20)[np.arange(17)]",
    "select_before_map": "T.exp(x + y)[1:]; u.astype('float32')[i]; T.sin(A)[0]",
    "concatenation_of_one": "Concatenate(0)(x)",
    "decided_logic": "(x > y) & T.eq(1, 1); (x > y) & T.eq(1, 0); (x > y) | T.eq(1, 1); (x > 0) | (x > 0)",
    "decided_selection": "T.switch(1, x, y); T.switch(0, x[k] * x, y); T.switch(y > 0, x, x); T.switch(~(x > 0), x, y)",
    "divide_by_power_of_two": "x / 1; A / -4; x / 0.125",
    "double_inversion": "~~(x > y); ~~i",
    "double_negation": "-(-x); -(-i)",
    "even_function": "abs(-x); T.sqr(abs(x)); abs(abs(i))",
    "factor_out_of_sum": "(s * x).sum(); (-A * u).sum(0); (3 * A * B).sum(1); (s * A).reshape([k, n]).sum(0)",
    "factor_outwards": "(3 * x) * y",
    "fold": "x.sum() + T.exp(T.arange(4.0)).sum(); x[:1].sum() * T.dot(np.eye(3), np.arange(3.0))",
    "fold_costly": "s * T.sin(T.outer(np.arange(30.0), np.arange(20.0)))",
    "gather_on_a_grid": "x[[0, 0, 1, 1, 2, 2]]; A[:, [0, 1, 0, 1]]",
    "index_that_counts": "x[T.arange(k)]; T.inc_subtensor(x[T.arange(k)], u); T.set_subtensor(A[:, T.arange(n)], s)",
    "join_factors": "2 * (s * x); x[:, None] * (3 * A)",
    "log_one_plus": "T.log(1 + x); T.log(1 - x)",
    "logarithm": (
        "T.log(T.exp(x) + T.exp(y)); T.log(T.erfc(x)); T.log(-T.expm1(x)); T.log(T.nnet.softmax(A)[T.arange(n), i]); "
        "T.log(T.exp(A).sum(1, keepdims=True)); T.log((B * T.exp(A)).sum(0)); T.log(y * T.exp(x) / s); T.log(x**y); "
        "T.log(T.nnet.sigmoid(x) - T.nnet.sigmoid(y)); T.log(A.prod(1)); T.log(T.switch(x > 0, T.exp(y), x))"
    ),
    "logarithm_between_tails": "T.log1mexp(T.log(T.nnet.sigmoid(x)) - T.log(T.nnet.sigmoid(y)))",
    "logarithm_of_complement": "T.log1mexp(T.log(T.nnet.sigmoid(x))); T.log1mexp(T.log1mexp(x)[::-1])",
    "logarithm_of_one_plus": "T.log1p(T.exp(x)); T.log1p(-T.exp(x)); T.log1p(-T.nnet.sigmoid(u)[i]); T.log1p(T.erf(x))",
    "logarithm_to_a_base": "T.log2(T.exp(x)); T.log10(T.erfc(x))",
    "logistic": "1 / (1 + T.exp(-x)); y / (T.exp(x) + 1); T.exp(x) / (1 + T.exp(x))",
    "map_before_gather": "T.exp(T.specify_shape(u, [3])[[2, 0, 1, 1] * 4])",
    "map_before_views": "T.exp(T.alloc(x, k, n)); x + T.ones_like(y); T.sin(x[:, None]); T.exp(T.repeat(x, k))",
    "merge_loops": "loop(lambda a, h: h * a, x, s) + loop(lambda a, h: h - a, x, s)",
    "observed_category": "T.exp(x[:, None] - u)[T.arange(n), i]; "
    "T.sin(T.join(1, x[:, None], y[:, None] * u))[:, 1:][T.arange(n), i]",
    "odds_times_complement": "T.nnet.sigmoid(-x) * T.exp(x); T.exp(-x) * T.nnet.sigmoid(x)",
    "one_softplus_for_both_sides": "T.switch(y > 0, T.log(T.nnet.sigmoid(x)), T.log1p(-T.nnet.sigmoid(x)))",
    "prune_loops": "loop(lambda a, h: h, x, s); loop(lambda a, h: h * a, x, s)[-1]",
    "read_last_values": "loop(lambda a, h: h * a, x, s)[-1]; loop(lambda a, h: h + a, A, u)[-1, 1:]",
    "reduce_before_transpose": "A.T.sum(0); A.T.max(1); x[:, None].prod(1)",
    "reduce_of_scatter": "T.inc_subtensor(T.zeros_like(A)[T.arange(n), i], x).sum(1); "
    "T.inc_subtensor(T.zeros_like(A)[T.arange(1 + n % 2), i], x).sum(1)",
    "repeated_condition": "T.switch(x > 0, T.exp(T.switch(x > 0, y, u[i])), T.switch(x > 0, s, x))",
    "reshape_once": "A.flatten().reshape([k, n]); (A + T.zeros_like(B)).flatten()",
    "reshape_that_keeps_the_axes": "x.reshape([1, k]); A.reshape([A.shape[0], 1, A.shape[1]])",
    "scatter_on_a_grid": "T.inc_subtensor(x[[0, 0, 1, 1]], s); T.inc_subtensor(A[:, [0, 1, 0, 1]], x[:, None])",
    "selection_out_of_sum": "T.switch(s > 0, x, 0).sum(); T.switch(x[:, None] > 0, s, A).sum(1)",
    "sign_into_factor": "-(s * x)",
    "sign_outwards": "-x * y; x / -y; s * -x",
    "simple_difference": "x - 0; 0 - x; x - (-y); -x - y",
    "simple_product": "x * 1; -1 * x; x * x",
    "simple_sum": "x + 0; x + (-y); x + x",
    "slice_of_concatenation": "T.stack([x, y])[1]; T.stack([x, y, x * u[0]])[:2]; T.join(0, u[None], B)[0]",
    "slice_once": "A[1:][:, ::2]; x[::-1][::-1]; A[0][1:]",
    "small_power": "x**0; x**0.5; x**-0.5; x**5; x**-2; i**3",
    "split_loops": "loop(lambda a, h: T.tanh(h + T.dot(a, C).sum()), A, s); loop(lambda a, h: h + T.exp(a), x, s)[-1]",
    "steps_run": "LoopParts.of(loop(lambda a, h: h * a, x, s)).apply().steps_run",
    "sum_of_broadcast": "T.alloc(s, n).sum(); T.alloc(x, k, n).sum(0); T.alloc(x, k, k).sum(1)",
    "sum_of_flattened": "A.flatten().sum(); A.reshape([n]).sum()",
    "sum_of_sums": "A.sum(0).sum()",
    "transpose_before_broadcast": "T.alloc(x, k, n).T; T.alloc(s, n)[:, None]",
    "uniform_array": "x[:3] + np.full(3, 2.5)",
    "updates_that_tile": "T.inc_subtensor(T.inc_subtensor(O[:2], x[:2])[2:], y[2:])",
    "view_of_fill": "T.alloc(s, n, k).flatten(); T.alloc(s, n)[1:]; T.alloc(s, n, k)[2]",
    "whole_slice": "x[0:]",
    "whole_update": "SliceUpdate((WHOLE,), 'add')(x, y); SliceUpdate((WHOLE,), 'set')(x, u)",
}
VOCABULARY = {x.__name__: x for x in (LoopParts, SliceUpdate, Concatenate, After)}
VOCABULARY |= {"T": T, "np": np, "WHOLE": WHOLE, "SAME": SAME}
SIZES = [(4, 3), (3, 3), (0, 3), (4, 0), (1, 1)]


def names_for(dtype):
    def loop(step, sequence, start):
        return croton.scan(step, sequence, start)[0]

    s, i = T.scalar(dtype=dtype), T.lvector()
    (x, y, u), (A, B, C) = ([kind(dtype=dtype) for _ in range(3)] for kind in (T.vector, T.matrix))
    n, k, O = x.shape[0], u.shape[0], T.zeros_like(x)  # noqa: E741
    return VOCABULARY | locals(), [s, x, y, u, A, B, C, i]


def calls(dtype):
    for seed, (n, k) in enumerate(SIZES):
        for fill, y_length, index_fill in [("normal", n, ""), ("special", n, ""), ("normal", n + 1, "beyond")]:
            shapes = [(), (n,), (y_length,), (k,), (n, k), (y_length, k), (k, n)]
            floats = [Recipe(dtype, [shape], 10 * seed + at, fill) for at, shape in enumerate(shapes)]
            yield [recipe.value(0) for recipe in [*floats, Recipe("int64", [(n,)], seed, index_fill, [k])]]


def wrong_rewrites(source, dtype):
    names, inputs = names_for(dtype)
    f = croton.function(inputs, eval(source, names), "REFERENCE", on_unused_input="ignore")
    return list(filter(None, map(rules.rule_checker(f._runner.build), calls(dtype))))


def test_every_rule_has_cases():
    assert sorted(CASES) == rules.NAMES


@pytest.mark.parametrize("name", CASES)
def test_rule(name):
    for source in CASES[name].split("; "):
        before = rules.checked[name]
        assert wrong_rewrites(source, "float64") + wrong_rewrites(source, "float32") == [], source
        assert rules.checked[name] > before, f"{name} does not apply to {source}"


def test_a_wrong_rule_is_named_even_if_another_undoes_it(monkeypatch):
    def sine_as_cosine(node):
        return scalar.cos(node.inputs[0])

    def cosine_as_sine(node):
        return scalar.sin(node.inputs[0])

    monkeypatch.setitem(RULES.by_root, scalar.sin, [sine_as_cosine])
    monkeypatch.setitem(RULES.by_root, scalar.cos, [cosine_as_sine])
    assert wrong_rewrites("T.sin(x)", "float64")[0][0] == "sine_as_cosine"
