"""Work over many rows of data is done over fewer, with the same results and errors."""

import re

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from passes.data.prepared import OnData, compiles, held_both_ways

import croton
import croton.tensor as T

N, GROUPS = 40_000, 10
EFFECTS = np.linspace(-1, 1.5, GROUPS)


def columns(count=N, seed=0, dtype="float64"):
    """A group, a covariate with three values, and a continuous observation."""
    rng = np.random.default_rng(seed)
    x, y = rng.integers(3, size=count) / 2, rng.normal(1, 2, count)
    return rng.integers(GROUPS, size=count), x.astype(dtype), y.astype(dtype)


def poisson(a, g, x, y):
    return (y * (a[g] * x) - T.exp(a[g] * x)).sum()


def normal(a, g, x, y):
    return (-(((y - a[g] * x) / T.exp(a[0])) ** 2) / 2 - a[0]).sum()


def by_row(a, g, x, y):
    return T.log1p(T.exp(a[g] * x)) * T.tanh(a[g])


def softmax(a, g, x, y):
    return T.log(T.nnet.softmax(x[:, None] * a))[T.arange(g.shape[0]), g].sum()


# Each with the rows that are left.
LIKELIHOODS = {
    "repeated rows": (lambda *v: by_row(*v).sum(), 30),
    "linear": (poisson, 30),
    "quadratic": (normal, 30),
    "a mean": (lambda a, g, x, y: T.sqr(y - T.exp(a[g] * x)).mean(), 60),
    "a product of vectors": (lambda a, g, x, y: T.dot(y, T.exp(a[g] * x)), 30),
    "a class of each row": (softmax, 30),
    "a mixture": (lambda a, g, x, y: T.log(T.exp(-T.sqr((g + x)[:, None] - a)).sum(1)).sum(), 21),
}


@held_both_ways
@pytest.mark.parametrize("name", LIKELIHOODS)
def test_a_likelihood_runs_on_few_rows(name, hold):
    formula, rows = LIKELIHOODS[name]
    found = max(OnData(formula, [EFFECTS], columns(), hold).check().rows, default=N)
    if formula is softmax and hold is croton.shared and found != rows:
        pytest.xfail("shared labels may later be fewer than the rows, so they do not join the rows' groups")
    assert found == rows


@pytest.mark.parametrize("formula", [poisson, normal])
def test_other_data_of_any_size_need_no_compile(formula):
    model = OnData(formula, [EFFECTS], columns()).check()
    before, (g, _, y) = compiles(model.function), columns(500)
    for data in [columns(0), columns(1), columns(2), columns(45), (g, y / 9, y), columns(0), columns(N + 1, 1)]:
        model.set(*data).check()
    assert compiles(model.function) == before


def spread(a, g, x, y):
    return [T.var(y - T.exp(a[g] * x)), T.std(by_row(a, g, x, y))]


def extremes(a, g, x, y):
    rows = by_row(a, g, x, y)
    return [rows.max(), rows.min(), (rows > 0).any(), (rows > 0).all(), (y * rows).max(), (rows > 0).sum()]


def scattered(a, g, x, y):
    rows = by_row(a, g, x, y)
    return [T.inc_subtensor(a[g], y * rows), T.set_subtensor(a[g], rows), T.set_subtensor(a[g], T.exp(a[0]))]


OTHER_WORK = {
    "a cube": lambda a, g, x, y: ((y - T.exp(a[g] * x)) ** 3).sum(),
    "an absolute value": lambda a, g, x, y: abs(y - T.exp(a[g] * x)).sum(),
    "a divisor": lambda a, g, x, y: (by_row(a, g, x, y) / (y + 20)).sum(),
    "a condition": lambda a, g, x, y: T.switch(y > 0, y * by_row(a, g, x, y), a[0]).sum(),
    "a truncation": lambda a, g, x, y: [T.cast(y * T.exp(a[g] * x), "int64").sum()],
    "a product": lambda *v: [(1 + by_row(*v) / N).prod()],
    "the row's number": lambda *v: (by_row(*v) * T.arange(N)).sum(),
    "neighbours": lambda *v: (by_row(*v)[1:] * by_row(*v)[:-1]).sum(),
    "order": lambda *v: [by_row(*v).cumsum(), by_row(*v).argmax(), by_row(*v)[::-1], by_row(*v)[7]],
    "normalised": lambda *v: (v[3] * T.log(T.exp(by_row(*v)) / T.exp(by_row(*v)).sum())).sum(),
    "residuals too": lambda a, g, x, y: [r := y - by_row(a, g, x, y), (r * r).sum()],
    "spread": spread,
    "extremes": extremes,
    "scatters": scattered,
}


@pytest.mark.parametrize("name", OTHER_WORK)
def test_work_that_is_no_polynomial_or_no_plain_sum_stays_right(name):
    OnData(OTHER_WORK[name], [EFFECTS], columns()).check()


@held_both_ways
def test_results_wanted_row_by_row_keep_their_order(hold):
    assert OnData(lambda *v: [by_row(*v), by_row(*v).sum()], [EFFECTS], columns(), hold).check().rows == [30]


@pytest.mark.parametrize("formula", [poisson, normal])
def test_special_values_in_the_data_give_what_the_plain_formula_does(formula):
    model = OnData(formula, [EFFECTS], columns()).check()
    for values in [[np.nan], [np.inf], [np.inf, -np.inf], [1e150], [1e200], [-0.0, 5e-324]]:
        for column in (1, 2):
            data = columns(3000)
            data[column][5 : 5 + len(values)] = values
            model.set(*data).check()


def test_a_huge_value_spoils_no_other_group():
    g, x, y = columns()
    y[0] = 1e140
    model = OnData(lambda a, g, x, y: T.sqr(y - T.exp(a[g])).sum(), [EFFECTS], [g, x, y])
    others = np.arange(GROUPS) != g[0]
    assert_allclose(model.settled()[1][others], model.reference()[1][others], rtol=1e-11)
    assert model.rows


@held_both_ways
@pytest.mark.parametrize("formula", [poisson, normal])
def test_float32_stays_float32_and_accurate(formula, hold):
    a, (g, x, y) = EFFECTS.astype("float32"), columns(dtype="float32")
    model = OnData(formula, [a], [g, x, y], hold)
    exact = OnData(formula, [a.astype("float64")], [g, x.astype("float64"), y.astype("float64")], mode="REFERENCE")
    for got, want in zip(model.settled(), exact.reference()):
        assert got.dtype == "float32"
        assert_allclose(got, want, atol=2e-6 * abs(want).max())
    assert model.rows


@held_both_ways
def test_integer_totals_are_exact_and_wrap_as_before(hold):
    def totals(a, g, x):
        terms = a[g] ** 3 // (x + 1) % 1_000_000_007 * 1_000_003
        small = terms.astype("int8")
        return [terms.sum(), small.sum(), small.sum(dtype="int8", acc_dtype="int8"), T.inc_subtensor(a[g], terms)]

    g, x, _ = columns()
    assert OnData(totals, [np.arange(GROUPS) * 7001], [g, (x * 2).astype("int32")], hold).check().rows == [30]


@held_both_ways
@pytest.mark.parametrize(("offset", "rows"), [(1e4, [2]), (1e6, []), (1e10, [])])
def test_data_far_from_zero_keep_their_digits(offset, rows, hold):
    y = offset + np.random.default_rng(0).normal(size=N)
    model = OnData(lambda m, s, y: (T.sqr((y - m) / s) + T.log(s)).sum(), [offset + 0.5, 1.5], [y], hold)
    r = y.astype("longdouble") - (offset + 0.5)
    exact = [(r * r).sum() / 2.25 + N * np.log(1.5), -2 * r.sum() / 2.25, N / 1.5 - 2 * (r * r).sum() / 1.5**3]
    assert_allclose(model.settled(), np.array(exact, "float64"), rtol=1e-9)
    assert model.rows == rows


@pytest.mark.parametrize(("dtype", "offset", "rtol"), [("float32", 1e4, 1e-5), ("float64", 1.7e15, 1e-9)])
def test_a_sum_of_squares_about_a_near_centre_is_as_accurate_as_the_plain_one(dtype, offset, rtol):
    y, centre = (offset + columns()[2]).astype(dtype), np.array(offset, dtype)
    model = OnData(lambda m, y: [T.sqr(y - m).sum()], [centre], [y], T.constant)
    assert_allclose(model.settled()[0], np.square(y - centre, dtype="longdouble").sum(), rtol=rtol)


@pytest.mark.parametrize(("dtype", "latest", "rtol"), [("float32", 1e6, 1e-5), ("float64", 1e15, 1e-9)])
def test_columns_that_are_close_to_each_other_keep_their_difference(dtype, latest, rtol):
    rng = np.random.default_rng(0)
    start, duration = rng.uniform(0, latest, N).round().astype(dtype), rng.integers(1, 9, N).astype(dtype)
    model = OnData(
        lambda m, s, e: [T.sqr(e - m - s).sum()], [np.array(4, dtype)], [start, start + duration], T.constant
    )
    assert_allclose(model.settled()[0], np.square(duration - 4).sum(), rtol=rtol)


def test_data_set_far_from_zero_later_keep_their_digits():
    y = columns()[2]
    model = OnData(lambda m, y: T.sqr((y - m) / T.exp(m * 1e-12)).sum(), [0.0], [y]).check()
    assert model.rows == [2]
    model.set(y + 1e12).check(1e12)


def test_zero_times_infinity_in_a_row_is_never_finite():
    model = OnData(lambda p, y: [(y * T.log(p)).sum()], [0.0], [np.arange(N) % 2.0], T.constant)
    assert not np.isfinite(model.settled()[0])


def squares(b, design, y):
    return T.sqr(y - T.dot(design, b)).sum()


@held_both_ways
def test_least_squares_does_not_square_the_condition(hold):
    rng = np.random.default_rng(0)
    design, b = np.vander(np.tile(rng.uniform(1, 2, 500), 20), 8), rng.normal(size=8)
    y = design @ b + np.tile(rng.normal(size=500), 20) * 1e-6
    assert np.linalg.cond(design) > 1e8
    model = OnData(squares, [b], [design, y], hold)
    with mpmath.workdps(50):
        exact = np.vectorize(mpmath.mpf)
        r = exact(y[:500]) - exact(design[:500]) @ exact(b)
        cost, slope = float(20 * r @ r), (-40 * r @ exact(design[:500])).astype(float)
    got = model.settled()
    assert_allclose(got[0], cost, rtol=1e-6)  # X'X would leave no digit
    assert_allclose(got[1], slope, atol=1e-5 * abs(slope).max())
    assert model.rows == [10]


def test_least_squares_takes_any_design():
    rng = np.random.default_rng(0)
    design, y = rng.normal(size=(N, 5)), rng.normal(size=N)
    model = OnData(squares, [np.ones(5)], [design, y]).check()
    assert model.rows == [7]
    for new in [design[:, [0, 0, 1, 1, 2]], design * 0, design[:3], design[:7], design[:8], design[:0], design[:, :0]]:
        model.set(new, y[: len(new)]).check(np.arange(new.shape[1]) / 3)
    model.set(rng.normal(size=(1100, 40)), y[:1100]).check(np.ones(40))


MATRIX_WORK = {
    "several outputs": lambda w, x, y: T.sqr(y - T.dot(x, w)).sum(),
    "rows as columns": lambda w, x, y: T.sqr(y.T - T.dot(w.T, x.T)).sum(),
    "a covariance": lambda w, x, y: [T.dot((r := y - T.dot(x, w)).T, r), r.sum(0), T.dot(x.T, r)],
    "a solve": lambda w, x, y: T.sqr(T.slinalg.solve_lower_triangular(w[:3] + 3 * T.eye(3), (y - w[3]).T)).sum(),
    "a row's total": lambda w, x, y: T.sqr((y * T.dot(x, w)).sum(1)).sum(),
}


@pytest.mark.parametrize("name", MATRIX_WORK)
def test_rows_of_matrices(name):
    rng = np.random.default_rng(0)
    w, x, y = rng.normal(size=(4, 3)), rng.normal(3, 1, (N, 4)), rng.normal(size=(N, 3))
    model = OnData(MATRIX_WORK[name], [w], [x, y]).check()
    assert bool(model.rows) == (name != "a row's total")


def failure(function, *arguments):
    with pytest.raises((ValueError, IndexError)) as caught:
        function(*arguments)
    assert "test_rows.py" in str(caught.value)
    return caught.type, set(re.findall(r"-?\d+", str(caught.value).splitlines()[0]))


@pytest.mark.parametrize("formula", [poisson, softmax])
def test_bad_lengths_and_indices_give_the_errors_of_plain_code(formula):
    g, x, y = columns()
    model, plain = (OnData(formula, [EFFECTS], [g, x, y], mode=mode) for mode in ("FAST_RUN", "FAST_COMPILE"))
    model.settled()
    high, low = (np.where(np.arange(N) == 77, index, g) for index in (GROUPS, -GROUPS - 1))
    for data in [(g, x[:-1], y), (g, x[:1], y), (g, x[:0], y), (high, x, y), (low, x, y)]:
        expected = failure(plain.set(*data).function, EFFECTS)
        for _ in range(model.set(*data).calls + 1):
            assert failure(model.function, EFFECTS) == expected
    model.set(g - GROUPS, x, y).check()
    assert failure(model.function, EFFECTS[:9])[0] is IndexError


@held_both_ways
def test_an_argument_is_compared_with_the_rows_that_there_were(hold):
    model = OnData(lambda a, z, *v: [by_row(a, *v).sum(), by_row(a, *v) * z], [EFFECTS, np.ones(N)], columns(), hold)
    assert model.check().rows == [30]
    assert failure(model.function, EFFECTS, np.ones(30))[0] is ValueError


@held_both_ways
def test_the_dump_and_the_profile_say_what_was_done(hold, capsys):
    with croton.config.change_flags(dump=True):
        model = OnData(poisson, [EFFECTS], columns(), hold, profile=True)
    assert "40,000 rows became 30" in "".join(capsys.readouterr())
    model.check()
    assert any("40,000 rows became 30" in note for note in model.function.profile.total().notes)


def test_a_summary_does_not_depend_on_earlier_data():
    model = OnData(normal, [EFFECTS], columns())
    first = model.settled()
    model.set(*columns(seed=1)).settled()
    for got, want in zip(model.set(*columns()).settled(), first):
        assert_array_equal(got, want)
