"""Posteriors as a PyMC user would write them. MODELS maps a name to a function from its data to a pm.Model.

All but the last three follow models of posteriordb, by the Stan developers, and run on its data: see posterior_data.py.
Indices in the data count from one.
"""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.transforms import ordered

from benchmarks.posterior_data import NAMES


def eight_schools(data):
    """The effects of coaching in eight schools, not centred."""
    with pm.Model() as model:
        mean, spread = pm.Normal("mean", 0, 5), pm.HalfCauchy("spread", 5)
        effects = pm.Deterministic("effects", mean + spread * pm.Normal("z", shape=int(data["J"])))
        pm.Normal("y", effects, data["sigma"], observed=data["y"])
    return model


def radon(data):
    """Radon in houses, with an intercept for each county."""
    with pm.Model() as model:
        county = pm.Normal("mean", 0, 10) + pm.HalfNormal("spread") * pm.Normal("z", shape=int(data["J"]))
        slopes = pm.Normal("slopes", 0, 10, shape=2)
        level = county[data["county_idx"] - 1] + slopes[0] * data["log_uppm"] + slopes[1] * data["floor_measure"]
        pm.Normal("y", level, pm.HalfNormal("noise"), observed=data["log_radon"])
    return model


def diamonds(data):
    """A linear regression of diamonds' prices on centred predictors."""
    predictors = data["X"][:, 1:]  # the first column is all ones
    centred = predictors - predictors.mean(axis=0)
    with pm.Model() as model:
        intercept = pm.StudentT("intercept", nu=3, mu=8, sigma=10)
        price = intercept + centred @ pm.Normal("slopes", shape=centred.shape[1])
        pm.Normal("y", price, pm.HalfStudentT("noise", nu=3, sigma=10), observed=data["Y"])
    return model


def garch(data):
    """GARCH(1, 1), with a flat prior over the stationary region."""

    def step(error, last, base, shock, memory):
        return pt.sqrt(base + shock * error**2 + memory * last**2)

    y, first = data["y"], pt.as_tensor(np.float64(data["sigma1"]))
    with pm.Model() as model:
        mean, base, shock = pm.Flat("mean"), pm.HalfFlat("base"), pm.Uniform("shock")
        memory = pm.Uniform("memory", 0, 1 - shock)
        pm.Potential("flat", pt.log(1 - shock))  # cancels the uniform's density
        later = pytensor.scan(step, [y[:-1] - mean], [first], [base, shock, memory], return_updates=False)
        pm.Normal("y", mean, pt.concatenate([first[None], later]), observed=y)
    return model


def hmm(data):
    """A hidden Markov model with two states, summed out by the forward algorithm."""

    def step(emission, last, log_transitions):
        return pt.logsumexp(last[:, None] + log_transitions, axis=0) + emission

    with pm.Model() as model:
        transitions = pm.Dirichlet("transitions", np.ones((2, 2)))
        means = pm.Normal("means", [3, 10], 1, transform=ordered, initval=[3.0, 10.0])
        emissions = pm.logp(pm.Normal.dist(means, 1), data["y"][:, None])
        forward = pytensor.scan(step, [emissions[1:]], [emissions[0]], [pt.log(transitions)], return_updates=False)
        pm.Potential("y", pt.logsumexp(forward[-1]))
    return model


def gauss_mix(data):
    """A mixture of two normals with ordered means."""
    with pm.Model() as model:
        means = pm.Normal("means", 0, 2, shape=2, transform=ordered, initval=[-1.0, 1.0])
        share, spreads = pm.Beta("share", 5, 5), pm.HalfNormal("spreads", 2, shape=2)
        pm.NormalMixture("y", pt.stack([share, 1 - share]), means, spreads, observed=data["y"])
    return model


def gp_poisson(data):
    """Counts whose log-rate is a small Gaussian process."""
    x = data["x"].astype(float)[:, None]
    with pm.Model() as model:
        kernel = pm.HalfNormal("height", 2) ** 2 * pm.gp.cov.ExpQuad(1, pm.Gamma("length", 25, 4))
        factor = pt.linalg.cholesky(kernel(x) + 1e-10 * np.eye(len(x)))
        log_rate = pm.Deterministic("log_rate", factor @ pm.Normal("z", shape=len(x)))
        pm.Poisson("y", pt.exp(log_rate), observed=data["k"])
    return model


def election(data):
    """A logistic regression of polls from 1988, with five sets of group effects."""
    black, female = data["black"], data["female"]
    with pm.Model() as model:
        b = pm.Normal("b", 0, 100, shape=5)
        logit = b[0] + b[1] * black + b[2] * female + b[4] * female * black + b[3] * data["v_prev_full"]
        for group in ("age", "edu", "age_edu", "state", "region_full"):
            spread = pm.Uniform(f"{group}_spread", 0, 100)
            logit += pm.Normal(group, 0, spread, shape=int(data[f"n_{group}"]))[data[group] - 1]
        pm.Bernoulli("y", logit_p=logit, observed=data["y"])
    return model


def lda(data, topics=5):
    """Topics in the chapters of Pride and Prejudice, with each word's topic summed out."""
    with pm.Model() as model:
        shares = pm.Dirichlet("shares", data["alpha"], shape=(int(data["M"]), topics))
        words = pm.Dirichlet("words", data["beta"], shape=(topics, int(data["V"])))
        joint = pt.log(shares[data["doc"] - 1]) + pt.log(words.T[data["w"] - 1])
        pm.Potential("y", pt.logsumexp(joint, axis=1).sum())
    return model


def neural_net(data, units=10):
    """A network with one hidden layer, on a hundred MNIST digits."""

    def variance(name, inputs):
        return pm.InverseGamma(name, 0.25, 0.25 * (0.05 / inputs**2) ** 2, initval=1.0)

    x, classes = data["x"].astype(float), int(data["K"])
    images, pixels = x.shape
    with pm.Model() as model:
        v1, v2 = variance("v1", pixels), variance("v2", units)
        w1, b1 = pm.Normal("w1", 0, pt.sqrt(v1), shape=(pixels, units)), pm.Normal("b1", shape=units)
        w2, b2 = pm.Normal("w2", 0, pt.sqrt(v2), shape=(units, classes - 1)), pm.Normal("b2", shape=classes - 1)
        logits = pt.concatenate([np.ones((images, 1)), pt.tanh(x @ w1 + b1) @ w2 + b2], axis=1)
        pm.Categorical("y", logit_p=logits, observed=data["y"] - 1)
    return model


def lotka_volterra(data):
    """Hares and the lynxes that hunt them, as two differential equations."""

    def growth(counts, time, rates):
        hares, lynxes = counts[0], counts[1]
        return [(rates[0] - rates[1] * lynxes) * hares, (rates[3] * hares - rates[2]) * lynxes]

    with pm.Model() as model:
        typical, spread = [1, 0.05, 1, 0.05], [0.5, 0.05, 0.5, 0.05]
        rates = pm.TruncatedNormal("rates", typical, spread, lower=0, initval=[0.6, 0.03, 0.8, 0.03])
        start = pm.LogNormal("start", np.log(10), 1, shape=2, initval=[30.0, 4.0])
        noise = pm.LogNormal("noise", -1, 1, shape=2)
        counts = pm.ode.DifferentialEquation(growth, data["ts"].astype(float), n_states=2, n_theta=4)(start, rates)
        pm.LogNormal("y_init", pt.log(start), noise, observed=data["y_init"])
        pm.LogNormal("y", pt.log(counts), noise, observed=data["y"])
    return model


def spatial_icar(data):
    """Traffic accidents in New York's census tracts, with the spatial effects of the BYM2 model."""
    tracts, one, other = int(data["N"]), data["node1"] - 1, data["node2"] - 1
    adjacent = np.zeros((tracts, tracts), int)
    adjacent[one, other] = adjacent[other, one] = 1
    with pm.Model() as model:
        share = pm.Beta("share", 0.5, 0.5)
        own, spatial = pm.Normal("own", shape=tracts), pm.ICAR("spatial", W=adjacent)
        effects = pt.sqrt(1 - share) * own + pt.sqrt(share / data["scaling_factor"]) * spatial
        log_rate = np.log(data["E"]) + pm.Normal("intercept") + effects * pm.HalfNormal("spread")
        pm.Poisson("y", pt.exp(log_rate), observed=data["y"])
    return model


def gp_latent(data):
    """Classification by a latent Gaussian process."""
    with pm.Model() as model:
        kernel = pm.HalfNormal("height") ** 2 * pm.gp.cov.Matern52(1, pm.Gamma("length", 4, 4))
        pm.Bernoulli("y", logit_p=pm.gp.Latent(cov_func=kernel).prior("f", data["x"][:, None]), observed=data["y"])
    return model


def basis_functions(data):
    """A robust regression on 900 basis functions, which approximate a Gaussian process on the plane."""
    with pm.Model() as model:
        kernel = pm.HalfNormal("height") ** 2 * pm.gp.cov.ExpQuad(2, pm.Gamma("length", 4, 8))
        basis, scales = pm.gp.HSGP(m=[30, 30], c=2.0, cov_func=kernel).prior_linearized(data["x"])
        surface = (basis * scales) @ pm.Normal("weights", shape=900)
        pm.StudentT("y", nu=4, mu=surface, sigma=pm.HalfNormal("noise"), observed=data["y"])
    return model


def ordinal(data):
    """An ordered logistic regression of answers on a scale of seven, in eight schools."""
    even = np.linspace(-2, 2, 6)
    with pm.Model() as model:
        score = data["x"] @ pm.Normal("slopes", shape=3) + pm.Normal("schools", shape=8)[data["school"] - 1]
        cuts = pm.Normal("cuts", even, 1, transform=ordered, initval=even)
        pm.OrderedLogistic("y", eta=score, cutpoints=cuts, observed=data["y"] - 1, compute_p=False)
    return model


MODELS = {name: globals()[name] for name in NAMES}
