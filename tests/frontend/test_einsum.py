"""`einsum` against NumPy's, and the orders that it chooses."""

import itertools
import math
import random

import numpy as np
import pytest
from frontend.first_class import check_derivatives, check_everywhere, check_on_opencl, compiled, symbols
from frontend.support import agrees, cases, same

import croton
import croton.tensor as T
from croton.graph.traverse import toposort
from croton.tensor.einstein.orders import Network

rng = np.random.default_rng(0)
SUBSCRIPTS = """
ij,jk ij,kj->ki ii ii->i ij-> ij->ji i,i i,j ij,j i,ij ij,ij->i iji->ij iij,jk->ik iii->i bij,bjk->bik bij,bkj->kbi
abij,abkj->abik ij,bjk->bik ijk,jkl->il ijk,kjl->li ijk,j->ik bi,ij,bj->b ij,jk,kl->il ij,jk,ki-> ij,jk,kl,lm->im
ia,ja,ka->ijk ,i->i bA,Aa i,j,k,ijk-> ab,bc,cd,de,ef,fg,gh->ah
""".split()  # noqa: SIM905


def operands(subscripts, lengths):
    return [rng.normal(size=[lengths[i] for i in term]) for term in subscripts.partition("->")[0].split(",")]


def some_lengths(subscripts, choices):
    return {i: rng.choice(choices) for i in sorted(set(subscripts))}


@pytest.mark.parametrize("subscripts", SUBSCRIPTS)
def test_one_compile_serves_all_sizes(subscripts):
    all_arrays = [operands(subscripts, some_lengths(subscripts, x)) for x in [[3], [0, 1, 2], *[[1, 2, 9]] * 8]]
    inputs = symbols(all_arrays[0])
    f = compiled(inputs, T.einsum(subscripts, *inputs))
    for arrays in all_arrays:
        same(f(*arrays), np.einsum(subscripts, *arrays, optimize=len(arrays) > 4))


def test_random_subscripts_and_patterns():
    draw = random.Random(0)
    for _ in range(80):
        terms = ["".join(draw.choices("abcde", k=draw.randrange(4))) for _ in range(draw.randint(1, 4))]
        used = sorted(set("".join(terms)))
        subscripts = ",".join(terms) + "->" + "".join(draw.sample(used, draw.randint(0, len(used))))
        arrays = operands(subscripts, some_lengths(subscripts, [1, 2, 3]))
        inputs = [T.TensorType("float64", [n == 1 and draw.random() < 0.5 for n in x.shape])() for x in arrays]
        f = compiled(inputs, T.einsum(subscripts, *inputs), mode="REFERENCE")
        same(f(*arrays), np.einsum(subscripts, *arrays))


@pytest.mark.parametrize(
    ("expression", "reference"),
    cases("""
    T.einsum("...ij,...jk", t, n); T.einsum("i...,i...->...", t, lv); T.einsum("...ii->...i", q[:, :3]); T.einsum("", x)
    T.einsum("i j , i j -> j", row, m); T.einsum("ij,ij", row, col); T.einsum("ij,jk->...ik", m, n, optimize=True)
    T.einsum(m, [0, 1], n, [1, 2]); T.einsum(t, [..., 1], v, [1], [...]); T.einsum(m, (1, 0))
    T.einsum("i,i", flags, ~flags); T.einsum("i,j", flags, flags); T.einsum("i,i", bv * 40, bv)
    T.einsum("ij,kj", lm, lm)
    T.einsum("i,i", bv * 40, bv, dtype="int64"); T.einsum("i,j,j", fv, fv, bv); T.einsum("ij,ik", empty, empty)
    """),
)
def test_spellings_and_dtypes(expression, reference):
    agrees(expression, reference)


@pytest.mark.parametrize("subscripts", ["iij,jk->ik", "bij,bkj->kbi", "bi,ij,bj->b", "ij,jk,kl,lm->im"])
def test_derivatives_in_each_order(subscripts):
    all_arrays = [[x / 2 for x in operands(subscripts, some_lengths(subscripts, [1, 2, 7]))] for _ in range(4)]
    check_derivatives(lambda *x: T.einsum(subscripts, *x), *all_arrays)


@pytest.mark.parametrize("check", [check_everywhere, check_on_opencl])
def test_everywhere(check):
    arrays = operands("bi,ij,bj", {"b": 3, "i": 4, "j": 2})
    check(lambda *x: T.einsum("bi,ij,bj->b", *x), arrays)


@pytest.mark.parametrize("mode", ["FAST_RUN", "REFERENCE"])
def test_no_huge_array_is_made_where_an_order_avoids_it(mode):
    """Either fixed order would need 320 GB in one of these calls, and so would its gradient."""
    inputs, n = T.dmatrices(3), 200_000
    result = T.einsum("ij,jk,kl->il", *inputs)
    f = compiled(inputs, [result, *croton.grad(result.sum(), inputs)], mode=mode)
    for i, j, k, last in [(n, 1, n, 1), (1, n, 1, n)]:
        value, *slopes = f(np.ones((i, j)), np.ones((j, k)), np.ones((k, last)))
        assert (value == n).all() and [slope.sum() for slope in slopes] == [n * n] * 3


@pytest.mark.parametrize("terms", ["ab bc cd de", "ab bc cd da", "abc ad be cf", "ab bc cd de ef"])
def test_a_plan_is_near_the_best_order_for_any_lengths(terms):
    indices = [[ord(i) for i in term] for term in terms.split()]
    flat = [i for term in indices for i in term]
    network = Network(indices, [i for i in flat if flat.count(i) == 1])
    plan = network.plan({}, {})
    for numbers in itertools.product([3.0, 500.0], repeat=len(set(flat))):
        lengths = dict(zip(sorted(set(flat)), numbers))
        assert network._cheapest(plan, lengths)[0] <= 4 * network._best(lengths)[0]


def test_the_graph_grows_linearly():
    matrices = T.dmatrices(24)
    result = T.einsum(*itertools.chain(*[(x, [k, k + 1]) for k, x in enumerate(matrices)]))
    assert 23 <= sum(str(x.op) == "dot" for x in toposort([result])) < 24 + 32
    values = [np.full((2, 2), 1.0)] * 24
    assert (compiled(matrices, result, mode="REFERENCE")(*values) == math.pow(2, 23)).all()


@pytest.mark.parametrize(
    ("subscripts", "words"),
    [
        ("ij", "subscripts for 1 operand"), ("ijk,j", "Operand 0 .* 2 dimension"), ("i,j", "Operand 0"),
        ("ij,j->k", "in no operand"), ("ij,j->ii", "repeats"), ("i1,j", "holds '1'"), ("i..,j", "holds '.'"),
        ("...j,j->j", "needs one too"), ("......,j", "only one ellipsis"), ("ij,j->i->i", "holds '-'"),
    ],
)  # fmt: skip
def test_bad_subscripts(subscripts, words):
    with pytest.raises(ValueError, match=words):
        T.einsum(subscripts, T.dmatrix(), T.dvector())


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [("ii", [(2, 3)]), ("ijk,jkl", [(2, 2, 3), (3, 2, 2)]), ("i,i->", [(1,), (3,)]), ("i,ij,j", [(2,), (2, 3), (4,)])],
)
def test_lengths_must_agree(subscripts, shapes):
    arrays = [np.ones(shape) for shape in shapes]
    inputs = symbols(arrays)
    with pytest.raises(ValueError, match=r"test_einsum\.py"):
        compiled(inputs, T.einsum(subscripts, *inputs))(*arrays)
