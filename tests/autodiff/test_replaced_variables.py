"""`givens`, `clone` and inputs reach into a gradient, even where a stable form has gone around the variable."""

import pickle

import numpy as np
import pytest

import croton
import croton.tensor as T

x, w, z = T.dscalars("x", "w", "z")


def mixture():
    part = T.exp(x)
    return part, T.log(part + T.exp(w))


def slope_at(part, w):
    return np.exp(w) / (part + np.exp(w))


def test_givens_and_inputs():
    part, cost = mixture()
    slope = croton.grad(cost, w)
    assert croton.function([z, w], slope, givens={part: z})(3, 1) == pytest.approx(slope_at(3, 1))
    assert croton.function([part, w], slope)(-1, 1) == pytest.approx(slope_at(-1, 1))
    assert croton.function([x, w], slope)(900, 900) == 0.5


def test_other_formulas_stay_stable():
    part, cost = mixture()
    slope = croton.grad(cost + T.log(T.nnet.sigmoid(-1000 * w)), w)
    assert croton.clone(slope, {part: z}).eval({z: 3, w: 1}) == pytest.approx(slope_at(3, 1) - 1000)


def test_second_derivatives_and_jacobians():
    part, cost = mixture()
    bend = croton.grad(croton.grad(cost, w), w)
    rows = croton.gradient.jacobian(cost * np.array([1.0, 2.0]), w)
    got = croton.function([z, w], [bend, rows], givens={part: z})(3, 1)
    share = slope_at(3, 1)
    np.testing.assert_allclose(np.hstack(got), [share * (1 - share), share, 2 * share])


def test_after_an_earlier_clone_and_a_pickle():
    part, cost = mixture()
    y = T.dscalar("y")
    moved = croton.clone([part, croton.grad(cost, w)], {x: y + 1, w: 2 * y})
    part, slope, y = pickle.loads(pickle.dumps([*moved, y]))
    assert croton.function([part, y], slope)(3, 0.5) == pytest.approx(slope_at(3, 1))


def test_constants():
    half, power, dose = T.constant(np.float64(0.5)), T.constant(np.float64(2)), T.constant([1.0, 2.0])
    slope = croton.grad(T.log(1 - half * T.erfc(x)), x)
    assert slope.eval({x: -30}) == pytest.approx(60.0333, rel=1e-5)
    assert croton.function([x], slope, givens={half: np.float64(0)})(1) == 0
    slope = croton.grad(T.log((x * T.exp(x)) ** power), x)
    assert croton.function([x], slope, givens={power: np.float64(3)})(1) == pytest.approx(6)
    slope = croton.grad(T.sqrt(x * dose).sum(), x)
    assert croton.function([x], slope, givens={dose: np.array([0.0, 4.0])})(1) == 1
