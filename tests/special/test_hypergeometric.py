"""hyp2f1 and its derivatives in every argument."""

import mpmath as mp
import numpy as np
import pytest
from special.exact import check, value_and_gradient

import croton
import croton.tensor as T
from croton.ops import special


def exact(*point):
    return [mp.hyp2f1(*point)]


def test_whole_parameters():
    points = [(0, 2, 3.5, 0.9), (-2, 2, 3.5, 0.9), (-3, 0, 4, -50), (1, 1, 2, -1), (2, 3, 3, 0.6), (1, 2, 4, 0.99)]
    check([special.hyp2f1], exact, points, atol=1e-30)


def test_wide_ranges():
    """SciPy is far out at some of these."""
    rng = np.random.default_rng(0)
    places = [*rng.uniform(-2, 1, 12), *1 - 10 ** rng.uniform(-6, -1, 6), *-(10 ** rng.uniform(0, 4, 8))]
    points = [(*rng.uniform([-30, -5, 0.1], 30), z) for z in places]
    points += [(-20, 30, 2, 0.999), (20, -27.5, 13, 0.9999), (56.1, -19.5, 6.6, 0.99999), (300, 2.5, 301, 0.999)]
    check([special.hyp2f1], exact, points, 1e-9, 1e-8, modes=["FAST_RUN"])


def test_gauss_sum_at_one_and_no_guess_where_rounding_wins():
    run = value_and_gradient(special.hyp2f1)
    by_a = 2 * (mp.digamma(4) - mp.digamma(2))
    np.testing.assert_allclose(run([(1, 2, 5, 1)])[:2, 0], [2, float(by_a)], 1e-12)
    assert np.isnan(run([(-12.4, -17.8, -29.3, -1182), (1, 2, 3, 2), (1, 2, -2, 0.5)])[1:4]).all()


def test_mixed_derivatives():
    inputs = T.dscalars("a", "b", "c", "z")
    slopes = croton.grad(special.hyp2f1(*inputs), inputs)
    point = 1.3, -0.6, 2.2, 0.4
    seconds = [*croton.grad(slopes[3], inputs[:3]), *(croton.grad(slope, inputs[3]) for slope in slopes[:3])]
    expected = [float(mp.diff(mp.hyp2f1, point, [*np.eye(3, dtype=int)[k].tolist(), 1])) for k in range(3)]
    np.testing.assert_allclose(croton.function(inputs, seconds, "REFERENCE")(*point), expected * 2, 1e-10)
    with pytest.raises(NotImplementedError, match="second argument"):
        croton.grad(slopes[0], inputs[1])
