"""The parts of PyMC3 that reach into Theano: densities against SciPy, and gradients against finite differences."""

import numpy as np
import pymc3 as pm
import theano
import theano.tensor as tt
from scipy import optimize, stats

rng = np.random.default_rng(0)
t, data, pairs = np.linspace(0, 1, 6), rng.normal(size=6), rng.normal(size=(5, 2))
COVARIANCE = np.array([[2.0, 0.5], [0.5, 1.0]])


def scale():
    return pm.HalfNormal("scale", 1)


def correlated():
    factor, _, _ = pm.LKJCholeskyCov("factor", n=2, eta=2, sd_dist=pm.Exponential.dist(1), compute_corr=True)
    pm.MvNormal("y", pm.Normal("mu", shape=2), chol=factor, observed=pairs)


def gaussian_process():
    process = pm.gp.Marginal(cov_func=scale() * pm.gp.cov.Matern52(1, pm.Gamma("length", 2, 2)))
    process.marginal_likelihood("y", t[:, None], data, noise=0.3)


def mixture():
    means = pm.Normal("means", shape=2, transform=pm.transforms.ordered, testval=[-1, 1])
    pm.NormalMixture("y", pm.Dirichlet("w", np.ones(2)), means, sigma=1, observed=data)


def scanned():
    rate = pm.Uniform("rate", 0, 1)
    path, _ = theano.scan(lambda shock, level: rate * level + shock, tt.as_tensor(t), tt.zeros(()))
    pm.StudentT("y", pm.Gamma("nu", 4, 1), path, observed=data)


def with_gaps():
    pm.Normal("y", pm.Data("level", 0.5), scale(), observed=np.ma.masked_greater(data, 0.5))


MODELS = [
    correlated,
    gaussian_process,
    mixture,
    scanned,
    with_gaps,
    lambda: pm.GARCH11("y", scale(), 0.2, 0.3, np.float64(1), observed=data),
    lambda: pm.GaussianRandomWalk("y", sigma=scale(), shape=5),
    lambda: pm.Rice("y", nu=scale(), sigma=1.5, observed=abs(data)),
    lambda: pm.VonMises("y", 0, scale(), observed=data),
    lambda: pm.Interpolated("y", t, 1 + t),
    lambda: pm.OrderedLogistic("y", pm.Normal("eta"), np.array([-1.0, 1.0]), observed=[0, 2, 1, 2]),
    lambda: pm.ZeroInflatedNegativeBinomial("y", pm.Beta("psi", 2, 2), scale(), 2.0, observed=[0, 3, 1]),
    lambda: pm.TruncatedNormal("y", pm.Normal("mu"), scale(), lower=-3, upper=3, observed=data),
    lambda: pm.Potential("y", pm.distributions.dist_math.MvNormalLogp()(scale() * COVARIANCE, tt.as_tensor(pairs))),
]

for build in MODELS:
    with pm.Model() as model:
        build()
    function = model.logp_dlogp_function()
    function.set_extra_values({})
    point = function.dict_to_array(model.test_point) + rng.normal(0, 0.1, function.size)
    numeric = optimize.approx_fprime(point, lambda p, function=function: float(function(p)[0]), 1e-7)
    np.testing.assert_allclose(function(point)[1], numeric, rtol=1e-4, atol=1e-4, equal_nan=False, err_msg=str(model))

for ours, theirs in [
    (pm.MvNormal.dist(np.zeros(2), COVARIANCE).logp(pairs), stats.multivariate_normal(cov=COVARIANCE).logpdf(pairs)),
    (pm.Wishart.dist(4, np.eye(2)).logp(COVARIANCE), stats.wishart(4, np.eye(2)).logpdf(COVARIANCE)),
    (pm.Gamma.dist(2.0, 3.0).logcdf(t[1:]), stats.gamma(2, scale=1 / 3).logcdf(t[1:])),
    (pm.Beta.dist(2.0, 3.0).logcdf(0.3), stats.beta(2, 3).logcdf(0.3)),
    (pm.Multinomial.dist(4, [0.2, 0.8]).logp(np.array([1, 3])), stats.multinomial(4, [0.2, 0.8]).logpmf([1, 3])),
]:
    np.testing.assert_allclose(np.squeeze(ours.eval()), theirs, rtol=1e-6)

stream = pm.generator(np.full(2, float(k)) for k in range(3))
doubled = theano.function([], 2 * stream)
assert [doubled()[0] for _ in range(3)] == [0, 2, 4]
stream.set_default([9, 9])
assert doubled()[0] == 18

with pm.Model():
    rows = rng.normal(3, 1, 2000)
    mu = pm.Normal("mu", 0, 10)
    pm.Normal("y", mu, 1, observed=pm.Minibatch(rows, 50, in_memory_size=len(rows)), total_size=len(rows))
    assert pm.sample_prior_predictive(20, var_names=["mu"])["mu"].shape == (20,)
    fitted = pm.fit(1000, method="fullrank_advi", obj_optimizer=pm.adam(learning_rate=0.03), progressbar=False)
    np.testing.assert_allclose(fitted.mean.eval(), 3, atol=0.2)

with pm.Model() as model:
    pm.Poisson("y", 2 + 6 * pm.Bernoulli("switch", 0.5) + pm.Exponential("extra", 1), observed=[9, 8, 11, 7])
    np.random.seed(0)
    sampler, points = pm.Metropolis(), [model.test_point]
    for _ in range(200):
        points.append(sampler.step(points[-1])[0])
    assert np.mean([point["switch"] for point in points]) > 0.5

print("all models agree")
