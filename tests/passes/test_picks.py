"""Of a table of categories' probabilities, only the observed one of each row is computed."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from passes.optimised import Optimised, names
from scipy import special

import croton
import croton.tensor as T

ROWS = 200


def joined(cdf):
    edge = T.zeros((cdf.shape[0], 1))
    whole = T.concatenate([edge, cdf, edge + 1], axis=1)
    return whole[:, 1:] - whole[:, :-1]


def in_three_parts(cdf):
    return T.concatenate([cdf[:, :1], cdf[:, 1:] - cdf[:, :-1], 1 - cdf[:, -1][:, None]], axis=1)


def padded_by_like(cdf):
    edge = T.shape_padright(T.zeros_like(cdf[:, 0]))
    whole = T.concatenate([edge, cdf, T.ones_like(edge)], axis=1)
    return whole[:, 1:] - whole[:, :-1]


def ordinal(table):
    cuts, eta, observed = T.dvector(), T.dvector(), T.lvector()
    cost = T.log(table(T.nnet.sigmoid(cuts - eta[:, None]))[T.arange(observed.shape[0]), observed]).sum()
    return [cuts, eta, observed], [cost, *croton.grad(cost, [cuts, eta])]


def arguments(categories, rows=ROWS):
    rng = np.random.default_rng(categories)
    return np.linspace(-2, 2, categories - 1), rng.normal(size=rows), rng.integers(-categories, categories, rows)


def by_hand(cuts, eta, observed):
    edges, k = np.r_[-np.inf, cuts, np.inf], observed % (len(cuts) + 1)
    low, high = special.expit(edges[k] - eta), special.expit(edges[k + 1] - eta)
    down, up = -low * (1 - low) / (high - low), high * (1 - high) / (high - low)
    slopes = np.bincount(k, down, len(edges)) + np.bincount(k + 1, up, len(edges))
    return np.log(high - low).sum(), slopes[1:-1], -down - up


@pytest.mark.parametrize(("table", "fewest"), [(joined, 1), (padded_by_like, 2), (in_three_parts, 2)])
def test_values_and_gradients_for_any_number_of_categories(table, fewest):
    f = croton.function(*ordinal(table))
    for categories, rows in [(fewest, ROWS), (2, ROWS), (3, 1), (7, ROWS), (4, 0)]:
        for got, want in zip(f(*arguments(categories, rows)), by_hand(*arguments(categories, rows))):
            assert_allclose(got, want, atol=1e-11)


@pytest.mark.parametrize("table", [joined, padded_by_like])
def test_no_matrix_is_computed(table):
    optimised = Optimised(*ordinal(table)).check(*arguments(5))
    assert not names([x for x in optimised.nodes if x.broadcastable == (False, False)])


@pytest.mark.parametrize("mode", ["FAST_RUN", "REFERENCE"])
def test_an_index_beyond_the_table_is_refused(mode):
    f = croton.function(*ordinal(joined), mode=mode)
    for categories in (1, 2, 5):
        cuts, eta, observed = arguments(categories)
        for bad in (categories, -categories - 1):
            with pytest.raises(IndexError, match="test_picks"):
                f(cuts, eta, np.r_[observed[1:], bad])
        with pytest.raises(IndexError, match="test_picks"):
            f(cuts, eta[1:], observed)


def test_a_table_may_have_more_rows_than_are_picked():
    cuts, eta, observed = arguments(5)
    got, want = croton.function(*ordinal(joined))(cuts, eta, observed[:9]), by_hand(cuts, eta[:9], observed[:9])
    assert_allclose(np.hstack(got), np.hstack([*want, np.zeros(ROWS - 9)]))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "uint64"])
def test_narrow_and_unsigned_indices_reach_every_category(dtype):
    cuts, eta, observed = T.dvector(), T.dvector(), T.vector(dtype=dtype)
    picked = joined(T.nnet.sigmoid(cuts - eta[:, None]))[T.arange(eta.shape[0]), observed]
    cut_values, eta_values, _ = arguments(300, 3)
    indices = np.array([0, 127, -1 if dtype == "int8" else 255], dtype)
    got = croton.function([cuts, eta, observed], picked)(cut_values, eta_values, indices)
    assert_allclose(np.log(got).sum(), by_hand(cut_values, eta_values, indices.astype(int))[0])


def test_tables_of_unequal_widths_are_refused():
    a, b, eta, observed = T.dvector(), T.dvector(), T.dvector(), T.lvector()
    picked = (T.exp(a - eta[:, None]) + T.tanh(b * eta[:, None]))[T.arange(eta.shape[0]), observed]
    with pytest.raises(ValueError, match="test_picks"):
        croton.function([a, b, eta, observed], picked)(np.ones(3), np.ones(4), np.ones(2), [0, 1])
