"""An element that the data fix contributes zero to a gradient."""

import mpmath as mp
import numpy as np
import pytest
from autodiff.derivative_checks import op_names

import croton
import croton.tensor as T
from croton.ifelse import ifelse

a, b = T.dscalars("a", "b")
INF = np.inf


def normal_tail(a, b, bound):
    return T.log(T.erfc((a - bound) / b))


# A formula of two parameters and data; a value that fixes it; and the same formula for mpmath.
CASES = {
    "root": (lambda a, b, d: T.sqrt(a * d) * b, 0, lambda a, b, d: mp.sqrt(a * d) * b),
    "power": (lambda a, b, d: (a * d) ** (b - 1), 0, lambda a, b, d: (a * d) ** (b - 1)),
    "two factors": (lambda a, b, d: T.sqrt(b * (d / a)), 0, lambda a, b, d: mp.sqrt(b * d / a)),
    "two terms": (lambda a, b, d: T.sqrt(a * d + d * d * b), 0, lambda a, b, d: mp.sqrt(a * d + d * d * b)),
    "divisor": (lambda a, b, d: T.sqrt(a * b / d), INF, lambda a, b, d: mp.sqrt(a * b / d)),
    "bound": (normal_tail, INF, lambda a, b, d: mp.log(mp.erfc((a - d) / b))),
    "survival": (lambda a, b, d: T.exp(-((d / a) ** b)), INF, lambda a, b, d: mp.exp(-((d / a) ** b))),
    "exponent": (lambda a, b, d: a ** (d**b), INF, lambda a, b, d: a ** (d**b)),
    "angle": (lambda a, b, d: T.arctan2(a * b, d), INF, lambda a, b, d: mp.atan2(a * b, d)),
    "log of 0": (lambda a, b, d: T.tanh(a * T.log(d) + b), 0, lambda a, b, d: mp.tanh(a * mp.log(d) + b)),
    "gamma": (lambda a, b, d: T.gammainc(a, b * d), 0, lambda a, b, d: mp.gammainc(a, 0, b * d, regularized=True)),
    "views": (lambda a, b, d: T.sqrt(T.stack([a * d, d])[0, ::-1] * b), 0, lambda a, b, d: mp.sqrt(a * d * b)),
    "sum": (lambda a, b, d: T.sqrt(T.stack([a * d, b * d]).sum(0)), 0, lambda a, b, d: mp.sqrt((a + b) * d)),
    "branch": (lambda a, b, d: T.sqrt(ifelse(a > 0, a * d, b + d) * b), 0, lambda a, b, d: mp.sqrt(a * d * b)),
    "switch": (lambda a, b, d: T.sqrt(T.switch(a > 0, a * d, b) * b), 0, lambda a, b, d: mp.sqrt(a * d * b)),
    "step": (lambda a, b, d: croton.map(lambda e: T.sqrt(a * e * b), d)[0], 0, lambda a, b, d: mp.sqrt(a * d * b)),
    "steps": (lambda a, b, d: T.sqrt(croton.map(lambda e: a * e * b, d)[0]), 0, lambda a, b, d: mp.sqrt(a * d * b)),
}


@pytest.mark.parametrize("kind", ["constant", "shared", "argument"])
@pytest.mark.parametrize("name", CASES)
def test_a_fixed_element_adds_nothing(name, kind):
    formula, fixing, truth = CASES[name]
    values, given = np.array([fixing, 2.0]), T.dvector()
    data = {"constant": T.constant(values), "shared": croton.shared(values), "argument": given}[kind]
    slopes = croton.grad(formula(a, b, data).sum(), [a, b])
    mode = "FAST_RUN" if kind == "shared" else "REFERENCE"
    got = croton.function([a, b, given], slopes, mode, on_unused_input="ignore")(0.7, 1.5, values)
    want = [mp.diff(lambda a, b: truth(a, b, 2), (0.7, 1.5), order) for order in [(1, 0), (0, 1)]]
    np.testing.assert_allclose(got, np.array(want, float), rtol=1e-8)


def test_a_weight_of_zero_hides_a_pole_before_it():
    x, weights = T.dvectors("x", "weights")
    assert croton.grad((weights * T.sqrt(x)).sum(), x).eval({x: [0, 4], weights: [0, 1]}).tolist() == [0, 0.25]


def test_the_data_keep_their_own_slope_in_a_second_derivative():
    for cost, mixed in [(T.log1p(a * b), 1), (b * T.sqrt(a), 0.25)]:
        assert croton.grad(croton.grad(cost, a), b).eval({a: 4, b: 0}) == mixed


def test_parameters_that_happen_to_be_zero_hide_no_nan():
    data = T.dscalar()
    root = ((a * data) * (a * data) * (a * data)) ** (1 / 3)
    assert np.isnan(croton.grad(root, a).eval({a: 0, data: 1}))
    assert np.isnan(croton.grad(1 / (data / a + data / a), a).eval({a: 0, data: 1}))


def test_ordinary_costs_get_no_mask():
    x, y = T.dvectors("x", "y")
    p = T.nnet.sigmoid(a * np.array([1.0, 2.0]) + b)
    for cost in [(y - a * x - b) ** 2, y * T.log(p) + (1 - y) * T.log(1 - p), T.sqrt(a * np.array([1.0, 2.0]) + b)]:
        assert "switch" not in op_names(croton.grad(cost.sum(), [a, b]))
