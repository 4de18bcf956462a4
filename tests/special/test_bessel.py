"""The logarithms of the modified Bessel functions, and the slopes of the scaled ones."""

import mpmath as mp
import numpy as np
import pytest
from special.exact import check, value_and_gradient, with_slopes

import croton
import croton.tensor as T
from croton.ops import special

INF, NAN = np.inf, np.nan


def logarithms(v, x):
    return mp.log(mp.besseli(v, x)), mp.log(mp.besselk(v, x))


def test_both_logarithms():
    rng = np.random.default_rng(0)
    points = [(1e-6, 1e-3), (0.5, 39.9), (39.9, 0.5), (28, 29), (2.5, 1e12), (900.5, 1e-250), (-0.7, 3), (-2.5, 0.01)]
    points += [
        (-4.5, 50),
        *zip(rng.uniform(0, 50, 12), rng.uniform(0, 50, 12)),
        *10 ** rng.uniform([-2, -99], 2.5, (8, 2)),
    ]
    check((special.log_iv, special.log_kv), logarithms, points, slope_rtol=1e-8)


@pytest.mark.parametrize("mode", ["FAST_RUN", "REFERENCE"])
def test_whole_orders_negative_arguments_and_edges(mode):
    points = [(0, 1e-9), (0, 5), (0, -800), (2, -3), (-3, 0.01)]
    expected = [with_slopes(lambda x, v=v: [mp.log(mp.besseli(v, x))], [x]) for v, x in points]
    log_iv, log_kv = value_and_gradient(special.log_iv, mode), value_and_gradient(special.log_kv, mode)
    np.testing.assert_allclose(log_iv(points)[::2], np.squeeze(expected).T, 1e-13)
    np.testing.assert_array_equal(log_iv([(0, 0), (2, 0), (2, INF)]).T, [(0, 0, 0), (-INF, 0, INF), (INF, 0, 1)])
    np.testing.assert_array_equal(log_kv([(0, 0), (2, INF)]).T, [(INF, 0, -INF), (-INF, 0, -1)])
    assert np.isnan(log_iv([(1, -2), (0.5, -2), (-1.5, 0.1), (NAN, 1), (1, NAN)])[0]).all()
    assert np.isnan(log_kv([(1, -2), (NAN, 1), (1, NAN)])).all()


@pytest.mark.parametrize("row", [special.log_iv, special.log_kv], ids=repr)
def test_second_derivatives(row):
    v, x = inputs = T.dvectors("v", "x")
    slopes = croton.grad(row(v, x).sum(), inputs)
    seconds = [*(croton.grad(slope.sum(), x) for slope in slopes), croton.grad(slopes[1].sum(), v)]
    run, step = croton.function(inputs, [*slopes, *seconds], "REFERENCE"), 1e-5
    up, here, down = (np.array(run([0, 1.5, 60], np.array([0.7, 4, 30]) + move)) for move in (step, 0, -step))
    np.testing.assert_allclose(here[2:], (up - down)[[0, 1, 0]] / (2 * step), 1e-6, 1e-9)


def test_the_scaled_functions_keep_their_slopes_far_out():
    def scaled(v, x):
        return mp.besseli(v, x) * mp.exp(-x), mp.besselk(v, x) * mp.exp(x)

    check((special.ive, special.kve), scaled, [(1.5, 2), (7.5, 8e4), (7.5, 9e4), (0.25, 1e8)], modes=["FAST_RUN"])
    for order, row in enumerate((special.i0e, special.i1e)):
        points = [(0.1,), (9e3,), (3e4,), (-1e6,), (1e13,)]
        check([row], lambda x, v=order: [mp.besseli(v, x) * mp.exp(-abs(x))], points, modes=["FAST_RUN"])
