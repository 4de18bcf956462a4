"""Every distribution is drawn with no Python, and for a seed gives the numbers of PyTensor's Python mode."""

import inspect
from unittest import mock

import numpy as np
import pytest

pytest.importorskip("nutpie", reason="needs the extra [pymc]")

import pymc as pm
import pytensor
import pytensor.tensor as pt
from numpy.testing import assert_allclose
from pymc.pytensorf import find_rng_nodes
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.mode import Mode
from pytensor.tensor.random.type import random_generator_type
from scipy import stats

from croton.pymc import linker
from croton.pymc.foreign import Perform

PYTHON = Mode("py", "minimum_compile")
V = np.array([0.5, 1.5, 4.0])
P = np.array([[0.2, 0.3, 0.5], [0.0, 0.9, 0.1]])
COV = np.array([[2.0, 0.5, 0.1], [0.5, 1.0, -0.3], [0.1, -0.3, 1.5]])
KNOTS = np.linspace(-1, 3, 9)


def rows(name, *parameters, **named):
    return getattr(pm, name).dist(*parameters, **named, size=(40, 3))


def alone(name, *parameters, **named):
    return getattr(pm, name).dist(*parameters, **named)


def normal():
    return pm.Normal.dist(1, 2)


def step(x, rate):
    return -rate * x, 0.5


PAIRED = """Normal Beta Kumaraswamy Laplace Cauchy Gamma InverseGamma Weibull LogNormal Lognormal HalfStudentT Pareto
VonMises Gumbel Logistic LogitNormal Rice Moyal"""
# For each of PyMC's distributions, a function of its name that gives a list of random variables.
CONTINUOUS = {
    **dict.fromkeys(["Exponential", "HalfNormal", "HalfCauchy", "ChiSquared"], lambda n: [rows(n, V), alone(n, 2)]),
    **dict.fromkeys(PAIRED.split(), lambda n: [rows(n, V, 1.7)]),
    "Uniform": lambda n: [rows(n, -V, V), alone(n, -V[:, None], V)],
    "Wald": lambda n: [rows(n, V, 2, alpha=0.5)],
    "Triangular": lambda n: [rows(n, -1, 5, V)],
    "StudentT": lambda n: [rows(n, V, mu=1, sigma=V)],
    "SkewStudentT": lambda n: [rows(n, V, 2, mu=1, sigma=V)],
    "SkewNormal": lambda n: [rows(n, V - 1, mu=1, sigma=V)],
    "ExGaussian": lambda n: [rows(n, V, 1.5, nu=2)],
    "AsymmetricLaplace": lambda n: [rows(n, V, 1, 2)],
    "TruncatedNormal": lambda n: [
        rows(n, 1, V, lower=[-1, 80, -np.inf], upper=[2, np.inf, -200]),
        rows(n, lower=V, upper=V + 1e-3),
    ],
    "Interpolated": lambda n: [rows(n, KNOTS, np.clip(abs(KNOTS), 0.1, 2))],
}
DISCRETE = {
    "Bernoulli": lambda n: [rows(n, [0.2, 0.8, 1.0]), alone(n, logit_p=V)],
    "Binomial": lambda n: [rows(n, [0, 10, 5000], P[0]), rows(n, 400, 0.7)],
    "BetaBinomial": lambda n: [rows(n, V, 2, 30)],
    "Poisson": lambda n: [rows(n, V**4)],
    "NegativeBinomial": lambda n: [rows(n, V, 2)],
    "Geometric": lambda n: [rows(n, P[0])],
    "HyperGeometric": lambda n: [rows(n, 90, np.array([3, 40, 60]), 30)],
    "DiscreteUniform": lambda n: [alone(n, [-3, 0, -(2**40)], [4, 0, 2**40]), rows(n, 0, 9)],
    "DiscreteWeibull": lambda n: [rows(n, 0.8, V)],
    "Categorical": lambda n: [rows(n, P[0]), alone(n, P, size=(30, 2)), alone(n, P[1])],
    **dict.fromkeys(["OrderedLogistic", "OrderedProbit"], lambda n: [rows(n, eta=V, cutpoints=V)]),
    "OrderedMultinomial": lambda n: [alone(n, eta=V, cutpoints=V, n=20)],
    "Multinomial": lambda n: [alone(n, [7, 900], P, size=(5, 2)), alone(n, 9, P[0])],
    "DirichletMultinomial": lambda n: [alone(n, 12, V, size=4)],
    "DiracDelta": lambda n: [rows(n, V)],
}
JOINT = {
    "MvNormal": lambda n: [alone(n, V, COV), alone(n, V, COV, size=4), alone(n, V, np.stack([COV, 2 * COV]))],
    "MvStudentT": lambda n: [alone(n, 5, mu=V, scale=COV, size=4)],
    "MatrixNormal": lambda n: [alone(n, P, rowcov=COV[:2, :2], colcov=COV, size=4)],
    "KroneckerNormal": lambda n: [alone(n, np.arange(6.0), covs=[COV[:2, :2], COV], sigma=0.5)],
    "Dirichlet": lambda n: [alone(n, V), alone(n, P + 0.05, size=(4, 2))],
    "StickBreakingWeights": lambda n: [alone(n, V, 4), alone(n, 2, 1, size=2)],
    "ZeroSumNormal": lambda n: [alone(n, 2, shape=(2, 4))],
    "LKJCorr": lambda n: [alone(n, 3, 2)],
    "LKJCholeskyCov": lambda n: [alone(n, 2, 3, pm.Exponential.dist(1, shape=3), compute_corr=False)],
}
COMPOUND = {
    "Mixture": lambda n: [rows(n, [0.4, 0.6], [normal(), pm.Exponential.dist(1)])],
    "NormalMixture": lambda n: [rows(n, P[0], V, 0.1)],
    **dict.fromkeys(["ZeroInflatedPoisson", "HurdlePoisson"], lambda n: [rows(n, 0.6, V)]),
    **dict.fromkeys(
        ["ZeroInflatedNegativeBinomial", "HurdleNegativeBinomial", "HurdleGamma", "HurdleLogNormal"],
        lambda n: [rows(n, 0.6, V, 2)],
    ),
    "ZeroInflatedBinomial": lambda n: [rows(n, 0.6, 9, 0.3)],
    "Censored": lambda n: [rows(n, normal(), 0, V)],
    "Truncated": lambda n: [rows(n, pm.Exponential.dist(1), 0.2, V), rows(n, pm.Poisson.dist(3), 2, 4)],
    "CustomDist": lambda n: [alone(n, V, dist=lambda a, size: pm.Normal.dist(a, size=size) ** 2)],
}
SERIES = {
    "AR": lambda n: [alone(n, [0.5, 0.2], 1.5, init_dist=normal(), shape=(2, 30))],
    "GARCH11": lambda n: [alone(n, 0.5, 0.2, 0.3, 1.0, steps=20)],
    "EulerMaruyama": lambda n: [alone(n, 0.1, step, (0.7,), init_dist=normal(), steps=20)],
    "RandomWalk": lambda n: [alone(n, normal(), pm.Laplace.dist(0, 1), steps=9)],
    "GaussianRandomWalk": lambda n: [alone(n, V, 2, init_dist=normal(), steps=9)],
    "MvGaussianRandomWalk": lambda n: [alone(n, V, cov=COV, init_dist=alone("MvNormal", V, COV), steps=4)],
    "MvStudentTRandomWalk": lambda n: [alone(n, nu=4, mu=V, scale=COV, init_dist=alone("MvNormal", V, COV), steps=4)],
}
FAMILIES = {"continuous": CONTINUOUS, "discrete": DISCRETE, "joint": JOINT, "compound": COMPOUND, "series": SERIES}
IN_PYTHON = {"CAR", "PolyaGamma", "Simulator", "DensityDist"}
WITHOUT_DRAWS = {"Flat", "HalfFlat", "ICAR", "Distribution", "Continuous", "Discrete"}


@pytest.fixture
def no_python(monkeypatch):
    monkeypatch.setattr(Perform, "compute", lambda op, *arrays: pytest.fail(f"{op} ran in Python"))


def check_same_draws(named):
    variables = [x for _, x in named]
    ours = pm.draw(variables, 3, random_seed=5, mode="CROTON")
    # Inner graphs are compiled in the default mode.
    with pytensor.config.change_flags(mode=PYTHON), mock.patch.object(linker, "function", side_effect=AssertionError):
        theirs = pm.draw(variables, 3, random_seed=5)
    for (name, _), found, expected in zip(named, ours, theirs):
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape), name
        assert_allclose(found, expected, rtol=1e-9 if found.dtype == "float64" else 1e-6, atol=1e-12, err_msg=name)


def test_no_distribution_is_left_out():
    names = {name for name in pm.distributions.__all__ if hasattr(getattr(pm, name), "dist")}
    names = {name for name in names if inspect.isclass(getattr(pm, name))}
    assert names - {name for cases in FAMILIES.values() for name in cases} <= IN_PYTHON | WITHOUT_DRAWS | {"Wishart"}


@pytest.mark.parametrize("family", FAMILIES)
def test_the_draws_are_those_of_python(family, no_python):
    check_same_draws([(name, x) for name, make in FAMILIES[family].items() for x in make(name)])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_draws_that_only_pytensor_has(no_python):
    r = pt.random
    variables = [
        r.truncexpon(V, 1, 2), r.gengamma(V, 2, 3), r.integers(0, 7, size=5), r.weibull(V), r.t(4, size=()),
        r.normal(V, dtype="float32"), r.poisson(V, size=(0, 3)), r.choice(V, size=6),
        *(r.multivariate_normal(V, COV, size=2, method=method) for method in ("svd", "eigh")),
    ]  # fmt: skip
    check_same_draws([(str(x.owner.op), x) for x in variables])


def test_the_reference_evaluator_draws_the_same():
    """It makes the starting points."""
    named = CONTINUOUS | DISCRETE | {"Dirichlet": JOINT["Dirichlet"]}
    variables = [x for name, make in named.items() for x in make(name)]
    generators = find_rng_nodes(variables)
    native, reference = (
        linker.compile_graph(generators, variables, mode=mode)(*np.random.default_rng(1).spawn(len(generators)))
        for mode in ("FAST_RUN", "REFERENCE")
    )
    for found, expected in zip(native, reference, strict=True):
        assert_allclose(found, expected, rtol=1e-9, atol=1e-12)


def test_a_dirichlet_whose_gammas_would_underflow(no_python):
    alpha = np.array([[1e-4, 3e-4, 0], [0.02, 0.06, 0.04], [2, 3, 1]])
    x = pm.draw(pm.Dirichlet.dist(alpha, size=(4000, 3)), random_seed=1)
    assert_allclose(x.sum(-1), 1)
    assert not x[:, 0, 2].any()
    assert stats.binomtest(int((x[:, 0, 0] > 0.5).sum()), 4000, 0.25).pvalue > 0.01
    assert stats.kstest(x[:, 1, 0].clip(max=1 - 1e-9), stats.beta(0.02, 0.1).cdf).statistic < 0.04
    assert stats.kstest(x[:, 2, 0], stats.beta(2, 4).cdf).pvalue > 0.01


@pytest.mark.filterwarnings("ignore")
def test_wishart(no_python):
    x = pm.draw(pm.Wishart.dist(5, COV, size=4000), random_seed=1)
    for direction in (*np.eye(3), V, [1, -1, 1]):
        scaled = direction @ x @ direction / (direction @ COV @ direction)
        assert stats.kstest(scaled, stats.chi2(5).cdf).pvalue > 0.005
    theirs = stats.wishart(5, COV).rvs(4000, random_state=2)
    assert stats.ks_2samp(np.linalg.det(x), np.linalg.det(theirs)).pvalue > 0.005


def test_prediction_follows_new_data(no_python):
    with pm.Model():
        x = pm.Data("x", np.arange(4.0))
        pm.StudentT("y", 3, mu=pm.Normal("slope") * x, sigma=pm.HalfNormal("s"), observed=np.ones(4), shape=x.shape)
        prior = pm.sample_prior_predictive(5, random_seed=1, return_inferencedata=False)
        points = [{"slope": slope, "s": s} for slope, s in zip(prior["slope"], prior["s"])]
        pm.set_data({"x": np.arange(7.0)})
        options = {"random_seed": 2, "return_inferencedata": False, "progressbar": False}
        ours, theirs = (
            pm.sample_posterior_predictive(points, compile_kwargs={"mode": mode}, **options)["y"]
            for mode in ("CROTON", PYTHON)
        )
    assert ours.shape == (1, 5, 7)
    assert_allclose(ours, theirs, rtol=1e-9)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_parameter_of_length_one_fills_the_size(no_python):
    mean = pytensor.shared(np.array([100.0]))
    f = pm.compile([], pm.Normal.dist(mean, size=3))
    assert_allclose(f(), [100] * 3, atol=10)
    mean.set_value(np.array([0.0, 100, 200]))
    assert_allclose(f(), [0, 100, 200], atol=10)
    mean.set_value(np.zeros(2))
    with pytest.raises(ValueError, match="length 2"):
        f()
    size, loc, rng = pt.lscalar(), pt.dvector(), random_generator_type()
    inner = OpFromGraph([size, loc, rng], [pt.random.t(3, loc, rng=rng, size=[size])])
    with pytest.raises(ValueError, match="length 2"):
        inner(pt.constant(1, dtype="int64"), mean, pytensor.shared(np.random.default_rng(1))).eval()
