"""A matrix of data that is mostly zeros costs only its nonzeros."""

import numpy as np
import pytest
from passes.data.prepared import OnData, compiles, held_both_ways

import croton
import croton.tensor as T


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def one_hot(rows=2000, columns=50):
    return np.eye(columns)[np.random.default_rng(0).integers(columns, size=rows)]


def scattered(rows=500, columns=400):
    matrix = normal(rows, columns) * (np.random.default_rng(0).random((rows, columns)) < 0.004)
    matrix[3, ::2], matrix[::2, 5] = 1, 2
    return matrix


def adjacency(count=400):
    """A ring with its nodes in no order."""
    order, matrix = np.random.default_rng(0).permutation(count), np.zeros((count, count))
    matrix[order, np.roll(order, 1)] = 1
    return matrix + matrix.T


# Each with the shape of its parameter for a matrix of m rows and n columns.
PRODUCTS = {
    "A v": (lambda v, a: T.sin(T.dot(a, v)).sum(), lambda m, n: [n]),
    "v A": (lambda v, a: T.sin(T.dot(v, a)).sum(), lambda m, n: [m]),
    "A B": (lambda b, a: T.sin(T.dot(a, b)).sum(), lambda m, n: [n, 3]),
    "B A": (lambda b, a: T.sin(T.dot(b, a)).sum(), lambda m, n: [9, m]),
}


@pytest.mark.parametrize("make", [one_hot, scattered, adjacency])
@pytest.mark.parametrize("name", PRODUCTS)
def test_a_product_reads_the_nonzeros_of_whatever_the_matrix_becomes(name, make):
    (formula, shape), matrix = PRODUCTS[name], make()
    model = OnData(formula, [normal(*shape(*matrix.shape))], [matrix]).check()
    assert model.entries == [np.count_nonzero(matrix)]
    before = compiles(model.function)
    for new in [normal(70, 30), matrix * 0, matrix[:0], matrix[:, :0], matrix[:1, :1], scattered(700, 450)]:
        model.set(new).check(normal(*shape(*new.shape)))
    matrix[-1, -1] = np.nan  # the gradient may skip the zeros beside it
    assert np.isnan(model.set(matrix).settled()[0])
    assert compiles(model.function) <= before + 1  # a short axis may have its version


@pytest.mark.parametrize("make", [one_hot, scattered, adjacency, lambda: one_hot().T])
@pytest.mark.parametrize("name", ["A v", "B A"])
def test_a_product_reads_the_nonzeros_of_a_constant(name, make):
    (formula, shape), matrix = PRODUCTS[name], make()
    model = OnData(formula, [normal(*shape(*matrix.shape))], [matrix], T.constant).check()
    assert model.entries == [np.count_nonzero(matrix)]


@pytest.mark.parametrize(("own", "other"), [("bool", "float64"), ("int8", "int64"), ("float32", "float32")])
def test_a_matrix_may_have_any_dtype(own, other):
    v = (normal(400) * 100).astype(other)
    assert OnData(lambda v, a: [T.dot(a, v), T.dot(v, a)], [v], [adjacency().astype(own)]).check().entries == [800]


@held_both_ways
def test_one_hot_rows_are_then_grouped(hold):
    data = [one_hot(20_000, 20), normal(20_000)]
    model = OnData(lambda b, x, y: (y * T.dot(x, b) - T.exp(T.dot(x, b))).sum(), [normal(20)], data, hold).check()
    assert model.rows == [20]


MASKED = {
    "squared differences": lambda v, w: (w * T.sqr(v[:, None] - v)).sum(),
    "by rows": lambda v, w: T.sin((w * T.cos(v[:, None] - 2 * v)).sum(1)).sum(),
    "by columns": lambda v, w: T.sin((w * T.cos(v[:, None] - 2 * v)).sum(0)).sum(),
    "a switch": lambda v, w: T.switch(w > 0, T.exp(v[:, None] * v), 0).sum(),
}


@held_both_ways
@pytest.mark.parametrize("name", MASKED)
def test_a_mask_in_a_sum_takes_only_its_nonzeros(name, hold):
    model = OnData(MASKED[name], [normal(400)], [np.tril(adjacency())], hold).check()
    assert set(model.entries) == {400}
    for new in [normal(30, 30), np.zeros((9, 9)), np.zeros((0, 0)), adjacency(500)] * (hold is croton.shared):
        model.set(new).check(normal(len(new)))


@held_both_ways
@pytest.mark.parametrize("formula", [PRODUCTS["A v"][0], PRODUCTS["v A"][0], MASKED["squared differences"]])
def test_a_vector_of_the_wrong_length_is_refused(formula, hold):
    model = OnData(formula, [normal(400)], [adjacency()], hold).check()
    for length in (0, 1, 399, 401):
        with pytest.raises(ValueError, match="test_sparsity"):
            model.function(normal(length))
    model.check()


def test_a_dense_matrix_is_left_alone():
    assert not OnData(PRODUCTS["A v"][0], [normal(200)], [np.tril(normal(200, 200))]).check().entries


@held_both_ways
def test_the_profile_says_what_was_done(hold):
    model = OnData(PRODUCTS["A v"][0], [normal(400)], [adjacency()], hold, profile=True).check()
    assert any("400 x 400 matrix is read as 800 entries" in note for note in model.function.profile.total().notes)
