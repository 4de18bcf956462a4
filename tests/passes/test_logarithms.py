"""The logarithm of a formula, however it is spelt, against mpmath far into its tails."""

import itertools
from types import SimpleNamespace

import mpmath as mp
import numpy as np
import pytest
from passes.optimised import Optimised, names

import croton
import croton.tensor as T
from croton.passes.stabilise import stabilise

COMMON = ["exp", "log", "log1p", "erf", "erfc", "tanh", "cosh", "sqrt", "expm1", "gamma"]
OURS = SimpleNamespace(
    **{name: getattr(T, name) for name in [*COMMON, "gammainc"]},
    sigmoid=T.nnet.sigmoid, atan=T.arctan, log1mexp=T.log1mexp, i0=T.i0, iv=T.iv, where=T.switch, pi=np.pi,
)  # fmt: skip
EXACT = SimpleNamespace(
    **{name: getattr(mp, name) for name in [*COMMON, "atan", "pi"]},
    sigmoid=lambda x: 1 / (1 + mp.exp(-x)), log1mexp=lambda x: mp.log(1 - mp.exp(x)), i0=lambda x: mp.besseli(0, x),
    iv=mp.besseli, gammainc=lambda k, x: mp.gammainc(k, 0, x, regularized=True), where=lambda c, a, b: a if c else b,
)  # fmt: skip
FAR, NORMAL, ABOVE = [-800, -40, -1, 0, 0.5, 40, 800], [-45, -9, -1, 0, 0.5, 9, 45], [1e-3, 1, 40, 900]

FORMULAS = {
    "log(exp(x))": FAR,
    "log(3 * exp(x) / exp(x * x / 4) * 0.1)": FAR,
    "log(sqrt(exp(x)) ** 3)": FAR,
    "log((x - 1000) * exp(x) * (x - 2000))": FAR,
    "log(abs((x - 3) * sigmoid(x)))": FAR,
    "log(sigmoid(x) ** 3 * (1 - sigmoid(x)) ** (x * x))": FAR,
    "log(x ** 400)": ABOVE,
    "log(2 ** x)": [-2000, 1, 2000],
    "log1p(-1 * sigmoid(x))": FAR,
    "log((2 - 2 * sigmoid(x)) / 2)": FAR,
    "log(-(sigmoid(x) - 1))": FAR,
    "log(1 - (1 - sigmoid(x)))": FAR,
    "log(1 - 1 / (exp(-1 * x) + 1))": FAR,
    "log(1 - sigmoid(x) * sigmoid(x + 1))": [-800, 0, 40, 600],
    "log(0.5 + 0.5 * tanh(x))": FAR,
    "log1p(tanh(x))": [*FAR, 1e-20],
    "log(0.5 * (1 + erf(x)))": NORMAL,
    "log(1 - (0.5 + erf(x) / 2))": NORMAL,
    "log1p(-erfc(x) / 2)": NORMAL,
    "log1p(erf(x))": [*NORMAL, 1e-20],
    "log(1 - erfc(x))": [1e-20, 0.5, 9],
    "log(0.5 + atan(x) / pi)": [-1e17, -1, 0, 1e17],
    "log(0.5 - atan(x) / pi)": [-1e17, -1, 0, 1e17],
    "log(gammainc(150, x))": [1e-3, 40, 400],
    "log(1 - gammainc(x, 900))": [0.5, 40, 1000],
    "log(gamma(x))": [-1.5, 0.1, 300],
    "log(i0(x) * iv(2.5, x))": ABOVE,
    "log(iv(300, x))": ABOVE,
    "log(cosh(x))": [-800, -1, 0.5, 800],
    "log(expm1(x))": [1e-20, *ABOVE],
    "log(exp(x) - 3)": [2, 800],
    "log(3 + 2 * exp(x))": FAR,
    "log(exp(x) + exp(2 * x) + sigmoid(x))": FAR,
    "log(0.3 * exp(-x * x) + 0.7 * exp(-((x - 1) ** 2)))": FAR,
    "log((x * x + 1) * exp(x) + (x + 900) * exp(x / 2))": FAR,
    "log(x * x + exp(x))": FAR,
    "log(1 - sigmoid(x) + sigmoid(x) * exp(-2 * x * x))": [-40, -1, 0.5, 40, 800],
    "log(exp(x) - exp(x - 1e-3))": FAR,
    "log(sigmoid(x + 1) - sigmoid(x))": FAR,
    "log(erf(x + 1) - erf(x))": NORMAL,
    "log(where(x > 0.1, 1 - sigmoid(x), exp(x)))": FAR,
    "log(1 - where(x > 0.1, sigmoid(x), 0.25))": FAR,
    "log1mexp(log(sigmoid(x)))": FAR,
    "log1mexp(log1mexp(-x))": ABOVE,
    "log1mexp(log(1 - exp(-x) / 2))": ABOVE,
    "log1mexp(log(erfc(exp(x))))": [-800, -40, 0, 1],
    "log1mexp(3 * log1p(-sigmoid(x)))": [-800, -40, 0, 3],
    "log1mexp(log(sigmoid(x)) - log(sigmoid(x + 1)))": FAR,
    "log(1 - exp(-exp(x)))": [-800, -40, 0, 3],
    "log(log1p(exp(x)))": FAR,
    "log(1 - 2 * atan(x) / pi)": [0.5, 1e17, 1e200],
    "log1mexp(where(x < 0, log(erfc(-x) / 2), log1p(-erfc(x) / 2)))": NORMAL,
}
x = T.dvector("x")


def exact(source, points):
    def at(point):
        return eval(source, {**vars(EXACT), "x": point})

    with mp.workdps(1000):
        step, points = mp.mpf(10) ** -60, list(map(mp.mpf, points))
        slopes = [(at(p + step) - at(p)) / step for p in points]
        return np.array([float(at(p)) for p in points]), np.array(list(map(float, slopes)))


def built(source, x=x):
    return eval(source, {**vars(OURS), "x": x})


@pytest.mark.parametrize("source", FORMULAS)
def test_value_and_slope(source):
    y, points = built(source), FORMULAS[source]
    want = exact(source, points)
    value, slope = croton.function([x], [y, croton.grad(y.sum(), x)])(points)
    np.testing.assert_allclose(value, want[0], rtol=1e-10, atol=1e-300)
    np.testing.assert_allclose(slope, want[1], rtol=1e-9, atol=1e-16 if ") - log(" in source else 1e-50)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_plain_formula_agrees_where_it_is_accurate(dtype):
    """That takes in every NaN of a negative operand."""
    v, points = T.vector(dtype=dtype), np.array([np.nan, -2.5, -1.25, -0.25, 0.5, 1.25, 2.5], dtype)
    negative = ["log(x * exp(x))", "log(exp(x) / x / (x - 1))", "log(x ** (x * 4))", "log(exp(x) - sigmoid(-x))"]
    for source in [*FORMULAS, *negative, "log(1 - exp(x))", "log(x * exp(x) + exp(-x))", "log((x * exp(x)) ** 3)"]:
        f = Optimised([v], built(source, v), [stabilise])
        (got,), (want,) = f.run(points), f.reference(points)
        usable = ~np.isinf(want) & (np.abs(want) < 6) | np.isnan(want)
        assert got.dtype == want.dtype
        np.testing.assert_allclose(got[usable], want[usable], rtol=2e-3, atol=1e-4, err_msg=source)


VIEWS = {
    "gather": lambda p, join: p[[3, 0, 0]],
    "slices": lambda p, join: p[::-1][1:],
    "reshape": lambda p, join: p.reshape((2, 2)).T.flatten(),
    "join": lambda p, join: join([p, p[:1], np.array([0.25])]),
}


@pytest.mark.parametrize(("first", "second"), list(itertools.product(VIEWS, repeat=2)))
def test_views_hide_nothing(first, second):
    def viewed(p, join):
        return VIEWS[second](join([VIEWS[first](p, join), p])[:4], join)

    points = np.array([50.0, -800, 0.5, 800])
    logits = viewed(points, lambda parts: np.concatenate([np.where(p == 0.25, -np.log(3), p) for p in parts]))
    y = T.log(1 - viewed(T.nnet.sigmoid(x), T.concatenate))
    value, slope = Optimised([x], [y, croton.grad(y.sum(), x)]).run(points)
    np.testing.assert_allclose(value, -np.logaddexp(0, logits), rtol=1e-14)
    np.testing.assert_allclose(slope, [-np.sum(logits == p) * np.exp(-np.logaddexp(0, -p)) for p in points])


def test_a_written_value_keeps_its_logarithm():
    z = T.dvector()
    y = T.log(T.set_subtensor(T.exp(x)[1:], T.nnet.sigmoid(z)))
    got = croton.function([x, z], [y, croton.grad(y.sum(), z)])([900, 0, 0], [-800])
    assert np.hstack(got).tolist() == [900, -800, -800, 2]


def test_ordered_categories():
    cuts, labels = np.array([-1.0, 1.0]), np.array([0, 1, 2, 1, 1])
    below = T.nnet.sigmoid(cuts - x[:, None])
    edges = T.concatenate([T.zeros_like(below[:, :1]), below, T.ones_like(below[:, :1])], 1)
    y = T.log((edges[:, 1:] - edges[:, :-1])[np.arange(5), labels])
    value, slope = croton.function([x], [y, croton.grad(y.sum(), x)])([800, 800, -800, -800, 0])
    middle = np.log(np.e - 1 / np.e)
    np.testing.assert_allclose(value, [-801, middle - 800, -801, middle - 800, np.log(np.tanh(0.5))])
    np.testing.assert_allclose(slope, [-1, -1, 1, 1, 0], atol=1e-15)


def test_a_weight_of_zero_has_its_slope_and_sets_no_shift():
    weights = T.dvector()
    y = T.log((weights * T.exp(x)).sum())
    f = croton.function([weights, x], [y, *croton.grad(y, [weights, x])])
    np.testing.assert_allclose(np.hstack(f([0, 2], [-899, -900])), [np.log(2) - 900, np.e / 2, 0.5, 0, 1])
    np.testing.assert_allclose(f([0, 1], [700, -100])[0], -100)
    np.testing.assert_allclose(f([-1, 2], [900, 900])[0], 900)
    assert np.isnan(f([-2, 1], [900, 900])[0]) and f([], [])[0] == -np.inf


@pytest.mark.parametrize("offset", [-900, 0, 900])
def test_dots_and_running_sums(offset):
    m, weights = T.dmatrix(), np.array([[0.5, 0, -0.1], [0.2, 0.3, 0.5]])
    sums = [T.dot(weights, T.exp(x)), T.dot(T.exp(x), weights[1]), T.dot(T.exp(m), weights.T), T.exp(m).cumsum(1)]
    sums += [(weights * T.exp(x)).sum(1), T.dot(weights, (2 * T.exp(m)).T)]
    outputs = [y for total in sums for y in (T.log(total), *croton.grad(T.log(total).sum(), [x, m], None, "ignore"))]
    points = np.array([0.0, 1, -1]), np.array([[1.0, 2, 0], [0, -3, 1]])
    got = croton.function([x, m], outputs)(*(p + offset for p in points))
    for k, want in enumerate(croton.function([x, m], outputs, "REFERENCE")(*points)):
        np.testing.assert_allclose(got[k], want + offset * (k % 3 == 0), rtol=1e-11, atol=1e-15)
    assert T.log(sums[0]).eval({x: [-400, 500, -400]})[0] == pytest.approx(np.log(0.4) - 400)


def test_products_and_determinants():
    m = T.dmatrix()
    y = T.log(x.prod())
    f = croton.function([x], [y, croton.grad(y, x)])
    np.testing.assert_allclose(np.hstack(f([-1e200, -1e200])), [400 * np.log(10), -1e-200, -1e-200])
    assert np.isnan(f([-1e-200, 1e-200])[0]) and f([-1, 0])[0] == -np.inf
    y = T.log(T.nlinalg.det(m))
    f = croton.function([m], [y, T.log(abs(T.nlinalg.det(m)) * 2), croton.grad(y, m).trace()])
    np.testing.assert_allclose(f(np.eye(200) * 1e-3), [-600 * np.log(10), np.log(2) - 600 * np.log(10), 2e5])
    assert np.isnan(f(-np.eye(3))[0])


@pytest.mark.parametrize("mode", ["FAST_RUN", "FAST_COMPILE"])
def test_constants_are_not_worked_out_before_their_logarithms(mode):
    outputs = [T.log(T.exp(800.0)), T.log(1 - T.nnet.sigmoid(np.array([50.0, 900])))[1]]
    assert croton.function([], outputs, mode)() == [800, -900]


def test_a_long_chain_needs_no_recursion():
    p = T.nnet.sigmoid(x)
    for _ in range(1500):
        p = p * T.nnet.sigmoid(x)
    y = T.log(p)
    value, slope = Optimised([x], [y, croton.grad(y.sum(), x)], [stabilise]).run([0.0])
    np.testing.assert_allclose([value[0], slope[0]], [-1501 * np.log(2), 750.5])


def test_a_chain_of_mixtures_shares_its_work():
    p, logs = T.exp(x), []
    for k in range(60):
        p = 0.5 * p + 0.5 * T.exp(x + k)
        logs.append(T.log(p))
    assert Optimised([x], logs, [stabilise]).check([1.0]).count("exp") <= 2 * 60


@pytest.mark.parametrize(
    "source",
    [
        "log(x * (x + 2) / 3)",
        "log(x ** 2 + 2)",
        "log(sigmoid(x) + 1e-8)",
        "log(0.1 + 0.8 * sigmoid(x))",
        "log(x + exp(x))",
        "log(x * x + exp(x[0]))",
        "log((x * exp(x[0])).sum())",
        "log(exp(x - x.max()).sum())",
    ],
)
def test_plain_code_pays_nothing(source):
    y = built(source)
    assert names(Optimised([x], y, [stabilise]).nodes) == names(Optimised([x], y, []).nodes)


def test_a_widened_operand_has_its_logarithm_taken_wide():
    w = T.fvector()
    y = T.log(0.3 * T.switch(w > 0, 0.5, T.nnet.sigmoid(w)))
    np.testing.assert_allclose(y.eval({w: [1, -200]}), [np.log(0.15), np.log(0.3) - 200], rtol=1e-15)


def test_a_gradient_takes_the_dtype_of_the_formula_as_written():
    w = T.fvector()
    assert croton.grad(T.log(T.exp(w) * x).sum(), w).dtype == "float32"
