"""PyMC's differential equations, and PyTensor's roots and minima, run on Croton's solvers."""

import numpy as np
import pytest

pytest.importorskip("nutpie", reason="needs the extra [pymc]")

import pymc as pm
import pytensor
import pytensor.tensor as pt
from passes.data.prepared import optimised_nodes
from pytensor.compile.mode import Mode
from pytensor.graph.replace import graph_replace
from pytensor.tensor import optimize

import croton
from croton.pymc import foreign, linker
from tests.pymc.routes import check, in_python

TIMES = np.arange(1.0, 5)


@pytest.fixture
def no_python(monkeypatch):
    monkeypatch.setattr(foreign.Perform, "compute", None)


def hunting(y, t, p):
    return [(p[0] - p[1] * y[1]) * y[0], (p[2] * y[0] - 0.8) * y[1] + pt.sin(t) / 10]


def test_an_ode_and_its_gradient(monkeypatch):
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        ode = pm.ode.DifferentialEquation(hunting, TIMES, n_states=2, n_theta=3, t0=0.5)
    check(lambda y0, p: [ode(y0, p)], [[1.0, 0.5], [0.6, 0.9, 0.7]], monkeypatch, rtol=1e-6, slope_rtol=1e-4, step=1e-3)


@pytest.mark.parametrize("rewrites", ["fast_run", None])
def test_a_linear_system_and_its_sensitivities_are_its_exponential(rewrites, no_python):
    """PyMC keeps the system as PyTensor has rewritten it."""
    from scipy.linalg import expm

    matrix, y0, p = np.array([[-1.0, 2], [-3, 0.5]]), pt.dvector(), pt.dvector()
    with pytensor.config.change_flags(mode=Mode("py", rewrites)):
        ode = pm.ode.DifferentialEquation(lambda y, t, p: p[0] * (matrix @ y) - y, TIMES, n_states=2, n_theta=1)
    states, sensitivities = pytensor.function([y0, p], ode(y0, p, return_sens=True))([1.0, 2], [0.7])
    flows = np.array([expm((0.7 * matrix - np.eye(2)) * t) for t in TIMES])
    np.testing.assert_allclose(states, flows @ [1, 2], atol=1e-7)
    np.testing.assert_allclose(sensitivities[..., :2], flows, atol=1e-7)
    np.testing.assert_allclose(sensitivities[..., 2], TIMES[:, None] * (flows @ [1, 2]) @ matrix.T, atol=1e-7)


def test_a_solution_that_blows_up_is_nan(no_python):
    p = pt.dvector()
    states = pm.ode.DifferentialEquation(lambda y, t, p: p[0] * y**2, TIMES, n_states=1, n_theta=1)([1.0], p)
    values, slope = pytensor.function([p], [states, pytensor.grad(states.sum(), p)])([0.4])
    np.testing.assert_allclose(values[:, 0], [1 / 0.6, 5, np.nan, np.nan], rtol=1e-6)
    assert np.isnan(slope).all()


def test_each_system_is_as_it_was_when_it_was_made(no_python):
    odes, p = [], pt.dvector()
    for rate in (1.0, 2.0):
        odes.append(pm.ode.DifferentialEquation(lambda y, t, p: -rate * p[0] * y, [1.0], n_states=1, n_theta=1))  # noqa: B023
    found = pytensor.function([p], [ode([1.0], p)[0, 0] for ode in odes])([0.5])
    np.testing.assert_allclose(found, np.exp([-0.5, -1]), rtol=1e-6)


@pytest.mark.parametrize("is_read_outside", [True, False])
def test_a_system_sees_new_values_of_shared_variables(is_read_outside):
    rate, p = pytensor.shared(1.0), pt.dvector()
    y = pm.ode.DifferentialEquation(lambda y, t, p: -rate * p[0] * y, [1.0], n_states=1, n_theta=1)([1.0], p)
    f = pytensor.function([p], [y[0, 0], rate] if is_read_outside else [y[0, 0]])
    rate.set_value(3.0)
    np.testing.assert_allclose(f([0.5])[0], np.exp(-1.5), rtol=1e-6)


def solved(solver, start, function, **options):
    x = pt.tensor(shape=np.shape(start))
    return graph_replace(solver(function(x), x, **options)[0], {x: pt.constant(start, dtype="float64")})


TIGHT = {"optimizer_kwargs": {"tol": 1e-13}}
SOLVERS = {
    "root": lambda a, s: [solved(optimize.root, [1.0, 1.0], lambda x: x**3 + x[::-1] * s - a, **TIGHT)],
    "root of a scalar": lambda a, s: [solved(optimize.root_scalar, 1.0, lambda x: x - s * pt.sin(x) - a[0])],
    "minimum": lambda a, s: [
        solved(
            optimize.minimize, [0.1, 0.0], lambda x: (pt.exp(x) - a * x).sum() + s * (x[0] - x[1]) ** 2,
            method="trust-exact", hess=True, **TIGHT,
        )
    ],
}  # fmt: skip


@pytest.mark.parametrize("name", SOLVERS)
def test_solutions_and_their_gradients(name, monkeypatch):
    check(SOLVERS[name], [[2.0, 3.0], 0.4], monkeypatch, rtol=1e-7, slope_rtol=1e-4, step=1e-3)


@pytest.mark.parametrize(
    ("cost", "start", "expected"),
    [
        (lambda x: (x[0] ** 2 - 1) ** 2 + x[1] ** 2, [0.01, 1], [1, 0]),  # Newton's method would find the saddle
        (lambda x: 100 * (x[1] - x[0] ** 2) ** 2 + (1 - x[0]) ** 2, [-1.2, 1], [1, 1]),
        (lambda x: 1e6 + pt.log(pt.cosh(x - 50)).sum(), [0, 3], [50, 50]),
        (lambda x: (x**2).sum(), [3, -4], [0, 0]),
        (lambda x: (x[0] - 2) ** 2 - x[1], [0, 0], [np.nan, np.nan]),
    ],
)
def test_a_minimum_is_found_or_is_nan(cost, start, expected, no_python):
    x = pt.dvector()
    found, success = pytensor.function([x], optimize.minimize(cost(x), x))(start)
    np.testing.assert_allclose(found, expected, atol=1e-10)
    assert success == np.isfinite(expected).all()


def test_a_root_lies_in_its_bracket(no_python):
    x, level, bracket = pt.dscalar(), pt.dscalar(), (2.0, 4.0)
    option = {"optimizer_kwargs": {"bracket": bracket}} if pytensor.__version__ < "3" else {"bracket": bracket}
    found = optimize.root_scalar(pt.sin(x) - level, x, "brentq", **option)[0]
    f = pytensor.function([x, level], [found, pytensor.grad(found, level)])
    np.testing.assert_allclose(f(0, 0.6), [np.pi - np.arcsin(0.6), -1 / 0.8], rtol=1e-14)
    assert np.isnan(f(0, 0.95)[0])


def test_no_root_is_nan(no_python):
    x = pt.dscalar()
    found, success = pytensor.function([x], optimize.root_scalar(x**2 + 1, x))(1.0)
    assert np.isnan(found)
    assert not success


def test_bounds_and_other_methods_are_left_to_scipy():
    x = pt.dvector()
    bounded = optimize.minimize((x**2).sum(), x, "L-BFGS-B", optimizer_kwargs={"bounds": ((1, 2),)})[0]
    rough = optimize.minimize(abs(x - 0.5).sum(), x, "Nelder-Mead", jac=False)[0]
    found = pytensor.function([x], [bounded, rough])([1.5])
    np.testing.assert_allclose(found, in_python([x], [bounded, rough])([1.5]))
    np.testing.assert_allclose(found, [[1], [0.5]], atol=1e-3)


def test_the_samplers_function_solves_once_forwards_and_once_backwards(monkeypatch):
    with pm.Model() as model:
        ode = pm.ode.DifferentialEquation(lambda y, t, p: -p[0] * y, TIMES, n_states=1, n_theta=1)
        pm.Normal("y", ode([1.0], pm.HalfNormal("rate", shape=1))[:, 0], observed=np.exp(-TIMES))
    made = []
    monkeypatch.setattr(linker, "function", lambda *a, **k: made.append(croton.function(*a, **k)) or made[-1])
    model.logp_dlogp_function(ravel_inputs=True)
    assert len({x.outputs[0] for x in optimised_nodes(made[-1]) if str(x.op) == "scan odeint"}) == 2
