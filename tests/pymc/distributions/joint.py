"""Multivariate, mixture and time-series models of a few scalars. Most take PyMC's formula, in mpmath, as the truth."""

from collections.abc import Callable
from typing import NamedTuple

import mpmath as mp
import numpy as np
import pymc as pm
import pytensor.tensor as pt

from .univariate import normal


class Joint(NamedTuple):
    name: str
    make: Callable  # from the scalars to PyMC's arguments
    points: list
    observed: object = None
    free: int = 0  # the length of the unconstrained value, for a distribution with a transform
    truth: Callable | None = None  # of the scalars and the flat value; needed where `exact` lacks an Op


def matrix(*rows):
    return pt.stack([pt.stack([pt.as_tensor(x).astype("float64") for x in row]) for row in rows])


def factor(a, b):
    return matrix([pt.exp(a), 0], [0.5, pt.exp(b)])


def covariance(a, b):
    return matrix([pt.exp(a), 0.5 * pt.exp((a + b) / 2)], [0.5 * pt.exp((a + b) / 2), pt.exp(b)])


def exact_covariance(a, b):
    return mp.matrix([[mp.exp(a), mp.exp((a + b) / 2) / 2], [mp.exp((a + b) / 2) / 2, mp.exp(b)]])


def softmax(a, b):
    return pt.special.softmax(pt.stack([a, b, pt.zeros_like(a)]), axis=-1)


def gaussian(x, precision):
    x = mp.matrix(x)
    return (mp.log(mp.det(precision / (2 * mp.pi))) - (x.T * precision * x)[0]) / 2


def kronecker(a, b, sigma, *x):
    left, right = exact_covariance(a, b), exact_covariance(0, 1)
    whole = mp.matrix([[left[i // 2, j // 2] * right[i % 2, j % 2] for j in range(4)] for i in range(4)])
    return gaussian(x, (whole + sigma**2 * mp.eye(4)) ** -1)


def car(alpha, tau, *x):
    """PyMC leaves out the terms that depend on neither the parameters nor the value."""
    degrees = mp.diag(CHAIN.sum(0).tolist())
    return gaussian(x, tau * (degrees - alpha * mp.matrix(CHAIN.tolist()))) - gaussian([0] * 3, degrees)


def garch(omega, alpha, beta, volatility, *series):
    total = 0
    for x in series:
        total += normal(x, 0, volatility)
        volatility = mp.sqrt(omega + alpha * x**2 + beta * volatility**2)
    return total


def start(*shape):
    return pm.MvNormal.dist(np.zeros(shape), np.eye(*shape)) if shape else pm.Normal.dist(0.0, 10.0)


CHAIN = np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]])
PAIR, TRIPLE, SERIES = [1.0, -0.5], [0.3, -1.0, 2.0], [0.3, -1.0, 2.0, 0.0, 40.0]
TABLE = [[1.0, -0.5], [0.25, 2.0]]
LOGS = [(0.3, -0.4), (-18, 2), (2, -18), (18, 20)]
LOGITS = [(0.3, -0.4), (-45, 2), (45, 20), (-900, 3), (900, -900)]
SHIFTED = [(0.5, *p) for p in LOGS] + [(1e4, 0.3, -0.4)]
NUS = [(nu, *p) for nu, p in zip((4, 0.3, 600, 4), LOGS)]
LOCATED = [(0.5, 1.5), (-3, 1e-3), (2000, 1e3), (1e4, 1)]
CONCENTRATIONS = [(2.5, 4), (0.02, 0.05), (600, 900), (1, 1)]
MIXED = [(0.3, -0.4, 0.5), (0.3, -0.4, 90), (-900, 3, 40), (45, 20, -1e4)]

# fmt: off
JOINTS = [
    Joint("MvNormal", lambda m, a, b: {"mu": m * np.ones(2), "cov": covariance(a, b)}, SHIFTED, PAIR),
    Joint("MvNormal:chol", lambda m, a, b: {"mu": m * np.ones(2), "chol": factor(a, b)}, SHIFTED, PAIR),
    Joint("MvNormal:tau", lambda m, a, b: {"mu": m * np.ones(2), "tau": covariance(a, b)}, SHIFTED, PAIR),
    Joint("MvStudentT", lambda nu, a, b: {"nu": nu, "mu": np.zeros(2), "scale": covariance(a, b)}, NUS, PAIR),
    Joint("MvStudentT:chol", lambda nu, a, b: {"nu": nu, "mu": np.zeros(2), "chol": factor(a, b)}, NUS, PAIR),
    Joint("MatrixNormal", lambda m, a, b: {"mu": m * np.ones((2, 2)), "rowchol": factor(a, b),
                                           "colcov": covariance(b, a)}, SHIFTED, TABLE),
    Joint("KroneckerNormal", lambda a, b, s: {"mu": np.zeros(4), "sigma": s,
                                              "covs": [covariance(a, b), covariance(np.float64(0), np.float64(1))]},
          [(0.3, -0.4, 0.5), (-9, -8, 1e-3), (9, 8, 30)], np.ravel(TABLE), truth=kronecker),
    Joint("Wishart", lambda nu, a, b: {"nu": 4, "V": nu * covariance(a, b)}, NUS, [[2.0, 0.5], [0.5, 1.0]]),
    Joint("CAR", lambda alpha, tau: {"mu": np.zeros(3), "W": CHAIN, "alpha": alpha, "tau": tau},
          [(0.5, 1.5), (1e-6, 1e-4), (0.9999, 1e4)], TRIPLE, truth=car),
    Joint("ICAR", lambda s: {"W": CHAIN, "sigma": s}, [(1.5,), (1e-4,), (1e4,)], TRIPLE),
    Joint("ZeroSumNormal", lambda s: {"sigma": s, "shape": 3}, [(1.5,), (1e-4,), (1e4,)], free=2),
    Joint("Dirichlet", lambda a, b: {"a": pt.stack([a, b, a + b])}, CONCENTRATIONS,
          [[0.25, 0.25, 0.5], [1e-200, 0.5, 0.5]], free=2),
    Joint("StickBreakingWeights", lambda a: {"alpha": a, "K": 2}, [(2.5,), (0.02,), (600,)],
          [[0.25, 0.25, 0.5], [0.5, 0.5, 1e-200]], free=2),
    Joint("LKJCorr", lambda: {"n": 3, "eta": 2.5}, [()], free=3),
    Joint("LKJCholeskyCov", lambda r: {"n": 2, "eta": 2.5, "sd_dist": pm.Exponential.dist(r, shape=2),
                                       "compute_corr": False}, [(1.5,), (1e-4,)], free=3),
    Joint("Multinomial", lambda a, b: {"n": 9, "p": softmax(a, b)}, LOGITS, [[2, 3, 4], [0, 9, 0]]),
    Joint("DirichletMultinomial", lambda a, b: {"n": 9, "a": pt.stack([a, b, a + b])}, CONCENTRATIONS,
          [[2, 3, 4], [0, 9, 0]]),
    Joint("OrderedMultinomial", lambda eta, c: {"eta": eta, "cutpoints": pt.stack([c, c + 1.5]), "n": 9}, LOGITS[:4],
          [[2, 3, 4], [0, 9, 0]]),
    Joint("NormalMixture", lambda a, b, m: {"w": softmax(a, b), "mu": m * np.array(TRIPLE), "sigma": 1.5}, MIXED,
          SERIES),
    Joint("Mixture", lambda a, b, m: {"w": softmax(a, b), "comp_dists": [
        pm.Normal.dist(m, 1.5), pm.Gamma.dist(2.5, pt.abs(m)), pm.StudentT.dist(4.0, mu=m)]}, MIXED, SERIES),
    Joint("Mixture:counts", lambda a, b, m: {"w": softmax(a, b),
                                             "comp_dists": pm.Poisson.dist(pt.abs(m) * np.array([0, 1.0, 2]))},
          MIXED, [0, 3, 900]),
    Joint("GaussianRandomWalk", lambda m, s: {"mu": m, "sigma": s, "init_dist": start(), "steps": 4}, LOCATED, SERIES),
    Joint("RandomWalk", lambda m, s: {"innovation_dist": pm.Logistic.dist(m, s), "init_dist": start(), "steps": 4},
          LOCATED, SERIES),
    Joint("MvGaussianRandomWalk", lambda m, a, b: {"mu": m * np.ones(2), "chol": factor(a, b), "init_dist": start(2),
                                                   "steps": 1}, SHIFTED, TABLE),
    Joint("MvStudentTRandomWalk", lambda nu, a, b: {"nu": nu, "mu": np.zeros(2), "scale": covariance(a, b),
                                                    "init_dist": start(2), "steps": 1}, NUS, TABLE),
    Joint("AR", lambda r, s: {"rho": pt.stack([r, r / 2]), "sigma": s, "init_dist": start(), "steps": 3}, LOCATED,
          SERIES),
    Joint("GARCH11", lambda w, a, b, v: {"omega": w, "alpha_1": a, "beta_1": b, "initial_vol": v, "steps": 4},
          [(0.5, 0.2, 0.6, 1.5), (1e-8, 1e-6, 1e-6, 1e-3), (1e6, 0.5, 0.499, 1e3)], SERIES, truth=garch),
    Joint("EulerMaruyama", lambda r, s: {"dt": 0.125, "sde_fn": lambda x, r, s: (-r * x, s), "sde_pars": (r, s),
                                         "init_dist": start(), "steps": 4}, LOCATED, SERIES),
]
# fmt: on
