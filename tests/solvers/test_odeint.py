"""`odeint` against SciPy and exact solutions: values, derivatives, failures, and its place among the other parts."""

import pickle

import numpy as np
import pytest
import scipy.integrate
import scipy.linalg
from numpy.testing import assert_allclose

import croton
import croton.tensor as T
from croton.ifelse import ifelse
from croton.integrate import odeint
from croton.profiling import ProfileStats
from croton.profiling.findings import diagnose
from croton.profiling.record import walk


def lotka_volterra(y, t, p):
    return [(p[0] - p[1] * y[1]) * y[0], (p[3] * y[0] - p[2]) * y[1]]


def robertson(y, t, p):
    slow, fast = p[0] * y[0] - p[2] * y[1] * y[2], p[1] * y[1] ** 2
    return [-slow, slow - fast, fast]


def van_der_pol(y, t, p):
    return [y[1], p[0] * (1 - y[0] ** 2) * y[1] - y[0]]


def hires(y, t, p):
    bound = p[1] * y[5] * y[7]
    return [
        -p[0] * y[0] + 0.43 * y[1] + 8.32 * y[2] + 0.0007,
        p[0] * y[0] - 8.75 * y[1],
        -10.03 * y[2] + 0.43 * y[3] + 0.035 * y[4],
        8.32 * y[1] + 1.71 * y[2] - 1.12 * y[3],
        -1.745 * y[4] + 0.43 * y[5] + 0.43 * y[6],
        -bound + 0.69 * y[3] + 1.71 * y[4] - 0.43 * y[5] + 0.69 * y[6],
        bound - 1.81 * y[6],
        -bound + 1.81 * y[6],
    ]


# Each has its start, parameters, times, and how near the gradient must come.
PROBLEMS = {
    lotka_volterra: ([30, 4], [0.55, 0.028, 0.8, 0.024], np.arange(21.0), 1e-6),
    robertson: ([1, 0, 0], [0.04, 3e7, 1e4], np.r_[0, np.logspace(-2, 6, 9)], 1e-6),
    van_der_pol: ([2, 0], [100], np.linspace(0, 300, 7), 1e-4),
    hires: ([1, 0, 0, 0, 0, 0, 0, 0.0057], [1.71, 280], np.linspace(0, 321.8, 4), 1e-6),
}


def by_scipy(f, y0, p, t):
    """The solution, and its derivatives by the start and then the parameters, from SciPy on the joined system."""
    n, directions = len(y0), np.eye(len(y0) + len(p))

    def joined(z, time):
        y, changes = z[:n], z[n:].reshape(-1, n)
        moved = f(y[:, None] + 1e-30j * changes.T, time, np.array(p)[:, None] + 1e-30j * directions[n:])
        return np.r_[f(y, time, p), np.imag(moved).T.ravel() * 1e30]

    z = scipy.integrate.odeint(joined, np.r_[y0, directions[:, :n].ravel()], t, rtol=1e-11, atol=1e-14, mxstep=10**5)
    return z[:, :n], z[:, n:].reshape(len(t), -1, n)


@pytest.mark.parametrize("f", PROBLEMS)
def test_standard_problems_and_their_gradients(f):
    (start, parameters, times, rtol), y0, p = PROBLEMS[f], T.dvector(), T.dvector()
    # An explicit method alone would need far more steps than this.
    rows = odeint(f, y0, times, (p,), mxstep=2000)
    got, *gradients = croton.function([y0, p], [rows, *croton.grad((rows**2).sum(), [y0, p])])(start, parameters)
    expected, changes = by_scipy(f, start, parameters, times)
    assert_allclose(got, expected, 1e-6, 1e-7)
    scale = np.abs(np.r_[start, parameters]) + 1e-3
    wanted = np.einsum("tn,tkn->k", 2 * expected, changes) * scale
    assert_allclose(np.concatenate(gradients) * scale, wanted, atol=rtol * abs(wanted).max())


def test_robertson_to_the_end_with_a_tolerance_for_each_component():
    times, atol = np.r_[0, np.logspace(0, 11, 12)], [1e-12, 1e-16, 1e-10]
    got = odeint(robertson, [1.0, 0, 0], times, ([0.04, 3e7, 1e4],), atol=atol, mxstep=500).eval()
    expected = scipy.integrate.odeint(
        robertson, [1, 0, 0], times, ([0.04, 3e7, 1e4],), rtol=1e-11, atol=1e-20, mxstep=10**5
    )
    assert_allclose(got, expected, 1e-4)


def test_derivatives_are_right_at_an_equilibrium_where_any_step_is_exact():
    y0, rate, push = T.dvector(), T.dscalar(), T.dscalar()
    last = odeint(lambda y, t: rate * (1 - y) + push * T.sin(10 * t), y0, [0, 4])[-1, 0]
    outputs = [*croton.grad(last, [y0, push]), croton.Rop(last, push, 1.0)]
    by_start, by_push, forward = croton.function([y0, rate, push], outputs)([1], 2, 0)
    exact = (2 * np.sin(40) - 10 * np.cos(40) + 10 * np.exp(-8)) / 104
    assert_allclose([by_start[0], by_push, forward], [np.exp(-8), exact, exact], atol=1e-7)


def test_derivatives_by_the_times_in_either_direction():
    t, direction = T.dvector(), T.dvector()
    rows = odeint(lambda y, s: y * T.cos(s), [2.0], t)[:, 0]
    exact, weights = 2 * T.exp(T.sin(t) - T.sin(t[0])), np.array([1.0, -2, 3, 0.5])
    outputs = [[y, croton.grad((y * weights).sum(), t), croton.Rop(y, t, direction)] for y in (rows, exact)]
    f = croton.function([t, direction], outputs[0] + outputs[1])
    for times in ([0.5, 1, 1, 4], [3, 2, 0.5, -1]):
        found = f(times, [0.3, 1, -1, 2])
        assert_allclose(found[:3], found[3:], atol=1e-6)


def test_second_derivatives_in_every_order_of_the_modes():
    p, v = T.dvector(), np.array([0.4, -1.0])
    costs = [
        odeint(lambda y, t: [-p[0] * y[0] ** 2], p[1:], [0, 1.5])[-1, 0] ** 2,
        (p[1] / (1 + 1.5 * p[0] * p[1])) ** 2,
    ]
    exact = croton.Rop(croton.grad(costs[1], p), p, v).eval({p: [0.7, 2]})
    slope = croton.grad(costs[0], p)
    for product in (croton.Rop(slope, p, v), croton.Lop(slope, p, v), croton.grad(croton.Rop(costs[0], p, v), p)):
        assert_allclose(product.eval({p: [0.7, 2]}), exact, 1e-6)


def test_a_matrix_that_it_closes_over_and_a_state_of_any_length():
    a, y0 = croton.shared(np.zeros((0, 0))), T.dvector()
    last = odeint(lambda t, y: T.dot(a, y), y0, [0, 0.7], tfirst=True)[-1]
    with croton.config.change_flags(specialise=False):
        f = croton.function([y0], [last, croton.grad(last.sum(), a)])
    for n, stiffness in [(0, 0), (1, 0), (5, 0), (4, 1e6)]:
        matrix, start = np.random.default_rng(n).normal(size=(n, n)) - np.diag(np.arange(n) % 2 * stiffness), np.ones(n)
        a.set_value(matrix)
        got, gradient = f(start)
        if n:
            assert_allclose(got, scipy.linalg.expm(0.7 * matrix) @ start, atol=1e-6)
            assert_allclose(gradient, 0.7 * scipy.linalg.expm_frechet(0.7 * matrix.T, np.ones((n, n)))[1], atol=1e-6)


def test_shapes_and_dtypes():
    def decay(y, t):
        return -y

    assert odeint(decay, 1, [0, 1, 2]).eval().shape == (3, 1)
    assert odeint(decay, [1.0, 2], [5]).eval().tolist() == [[1, 2]]
    rows = odeint(decay, np.ones((2, 3), "float32"), [0, 1]).eval()
    assert rows.dtype == "float32"
    assert_allclose(rows[1], np.full((2, 3), np.exp(-1)), 1e-6)


def test_in_a_scan_a_branch_and_a_vmap_and_after_pickling():
    rates = T.dvector()

    def solved(rate):
        return ifelse(rate > 0, odeint(lambda y, t: [-rate * y[0]], [1.0], [0, 2])[-1, 0], rate * 0)

    costs = [croton.vmap(solved)(rates).sum(), croton.map(solved, rates)[0].sum()]
    rates, costs = pickle.loads(pickle.dumps((rates, costs)))
    values = np.array([0.5, np.nan, 3, -1e300])
    for gradient in croton.function([rates], [croton.grad(cost, rates) for cost in costs])(values):
        assert_allclose(gradient, [-2 * np.exp(-1), 0, -2 * np.exp(-6), 0], atol=1e-7)


def test_a_python_op_with_no_derivative_can_be_stiff():
    slope = croton.as_op([T.dvector], [T.dvector])(lambda y: np.array([-1e7 * (y[0] - y[1]), -y[1]]))
    assert_allclose(odeint(lambda y, t: slope(y), [0.0, 1], [0, 1], mxstep=500).eval()[-1], np.exp(-1), 1e-6)


FAILURES = {
    "the slope is NaN": (lambda y, t, k: [T.sqrt(k - t)], {}, r"t = 1\.(5|4999)"),
    "shrunk to nothing": (lambda y, t, k: [y[0] ** 2 / k], {}, r"t = 1\.(5|4999)"),
    "took 20 steps": (lambda y, t, k: [T.sin(T.exp(8 * t - 6 * k))], {"mxstep": 20}, r"t = 1\.\d"),
}


@pytest.mark.parametrize("cause", FAILURES)
def test_a_failure_names_the_line_and_the_time_or_gives_nan(cause):
    (f, options, time), k = FAILURES[cause], T.dscalar()
    rows = odeint(f, [1.0], [0, 1, 2], (k,), **options)
    with pytest.raises(RuntimeError, match=f"(?s){time}.*{cause}.*rows = odeint"):
        rows.eval({k: 1.5})
    rows = odeint(f, [1.0], [0, 1, 2], (k,), on_error="nan", **options)
    got, gradient = croton.function([k], [rows, croton.grad(rows.sum(), k)])(1.5)
    assert np.isnan(got[:, 0]).tolist() == [False, False, True] and np.isnan(gradient)


def test_bad_arguments():
    t, y0 = T.dvector(), T.dvector()
    f = croton.function([y0, t], odeint(lambda y, t: [y[0], -y[1]], y0, t))
    for times in ([0, 2, 1], [0, np.nan], [0, np.inf]):
        with pytest.raises(ValueError, match="finite, and never change direction"):
            f([1, 1], times)
    with pytest.raises(ValueError, match="at least one time"):
        f([1, 1], [])
    with pytest.raises(ValueError, match="func must return as many values as y0 has"):
        f([1, 1, 1], [0, 1])
    with pytest.raises(RuntimeError, match=r"t = 0: the slope is NaN"):
        f([np.nan, 1], [0, 1])
    with pytest.raises(TypeError, match="func returned None"):
        odeint(lambda y, t: None, y0, t)
    with pytest.raises(ValueError, match="rtol cannot be negative"):
        odeint(lambda y, t: y, y0, t, rtol=-1.0)
    with pytest.raises(TypeError, match="must be a vector"):
        odeint(lambda y, t: y, y0, 3.0)


def test_a_profile_gives_its_time_to_the_users_lines_and_does_not_advise_against_its_loop():
    p = T.dvector()
    rows = odeint(lotka_volterra, [30, 4], np.arange(21.0), (p,))
    f = croton.function([p], croton.grad(rows.sum(), p), profile=ProfileStats(atexit_print=False))
    for _ in range(200):
        f(np.array(PROBLEMS[lotka_volterra][1]))
    profile = f.profile.total()
    assert {"odeint", "gradient of odeint"} <= {step.name for step in profile.steps}
    assert {line.file for step in walk(profile.steps) for x in step.operations for line in x.lines} == {__file__}
    assert "scan-dominates" not in [finding.id for finding in diagnose([profile])[0]]


JUMPS = {
    "the end of an infusion": lambda y, t, p: T.switch(t < p, 3.0, 0.0) - y / 2,
    "a lag": lambda y, t, p: (t > p) * T.exp(p - t) - y,
    "a threshold of the state": lambda y, t, p: T.switch(y < 1, p, p / 10),
    "a period": lambda y, t, p: t % p - y,
}


@pytest.mark.parametrize("name", JUMPS)
def test_a_jump_that_moves_has_no_silent_derivative(name):
    p = T.dscalar()
    y = odeint(JUMPS[name], [0.0], [0, 2.5], (p,), on_error="nan")[-1, 0]
    for slope in (croton.grad(y, p, disconnected_inputs="ignore"), croton.Rop(y, p, T.ones_like(p))):
        with pytest.raises(RuntimeError, match=r"stopped at t = (1\.[45]|0\.66).*func jumps there"):
            slope.eval({p: 1.5})


def test_kinks_and_jumps_that_stay_put_are_differentiated():
    def slope(y, t):
        return T.switch(t < 1, p, 0) + T.switch(y > 0.5, (0.5 - y) * p, 0) + T.switch(y > 99, 1, 0) - (t % 2) * y / 9

    p = T.dscalar()
    y = odeint(slope, [0.0], [0, 3.0], rtol=1e-10, atol=1e-10)[-1, 0]
    f = croton.function([p], [y, croton.grad(y, p), croton.Rop(y, p, T.ones_like(p))])
    assert_allclose(f(1.5)[1:], (f(1.501)[0] - f(1.499)[0]) / 0.002, rtol=1e-3)


def test_a_singular_derivative_is_named():
    p = T.dscalar()
    y = odeint(lambda y, t: 1 - p * T.sqrt(y), [0.0], [0, 3.0])[-1, 0]
    for slope in (croton.grad(y, p), croton.Rop(y, p, T.ones_like(p))):
        with pytest.raises(RuntimeError, match="a derivative of func is NaN or infinite"):
            slope.eval({p: 1.5})


def test_a_large_system_that_is_not_stiff_needs_no_matrix():
    y0, start = T.dvector(), np.random.default_rng(0).normal(size=400_000)
    found = odeint(lambda y, t: T.roll(y, 1) - y, y0, [0, 1.0])[-1].eval({y0: start})
    spectrum = np.fft.fft(start) * np.exp(np.exp(-2j * np.pi * np.fft.fftfreq(len(start))) - 1)
    assert_allclose(found, np.fft.ifft(spectrum).real, atol=1e-6)


def test_a_state_of_known_length_unpacks():
    def pendulum(y, t):
        angle, speed = y
        return [speed, -angle]

    assert_allclose(odeint(pendulum, [1.0, 0], [0, np.pi]).eval()[-1], [-1, 0], atol=1e-7)
