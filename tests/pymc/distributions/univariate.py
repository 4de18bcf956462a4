"""PyMC's univariate distributions, with their densities and tails written from the definitions."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import mpmath as mp
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from mpmath import exp, expm1, log, log1p, loggamma, ncdf, pi, sqrt

from .special import beta_tails, gamma_tails, log_beta, log_choose, xlogy

INF = math.inf
REAL, POSITIVE, UNIT = (lambda *_: (-INF, INF)), (lambda *_: (0, INF)), (lambda *_: (0, 1))


@dataclass(frozen=True, eq=False)
class Family:
    name: str  # PyMC's, and after a colon the variant
    parameters: str  # one that ends in ! is data
    support: Callable
    sets: list  # each is a point in the bulk, then the parameters
    density: Callable  # its logarithm, inside the support
    tails: Callable | None = None  # P(X <= x) and P(X > x), where PyMC has a logcdf
    keywords: Callable | None = None  # PyMC's arguments, where they are not just the parameters
    discrete: bool = False
    scalar_cdf: bool = False  # PyMC's logcdf takes one value at a time

    def logp(self, x, *p):
        lower, upper = self.support(*p)
        if x not in (lower, upper):
            return self.density(x, *p) if lower < x < upper else -mp.inf
        try:
            value = self.density(x, *p)
        except ZeroDivisionError:
            value = mp.nan
        return -mp.inf if mp.isnan(value) else value  # these densities vanish at the edge

    @functools.lru_cache(20_000)  # noqa: B019
    def cdf_and_sf(self, x, *p):
        lower, upper = self.support(*p)
        if x >= upper or x < lower or (x == lower and not self.discrete):
            return mp.mpf(x >= upper), mp.mpf(x < upper)
        return self.tails(x, *p)


def discrete(*arguments, **keywords):
    return Family(*arguments, discrete=True, **keywords)


def normal(x, mu=0, sigma=1):
    return -(((x - mu) / sigma) ** 2) / 2 - log(sigma * sqrt(2 * pi))


def normal_tails(x, mu=0, sigma=1):
    return ncdf((x - mu) / sigma), ncdf((mu - x) / sigma)


def normal_mass(a, b):
    return ncdf(b) - ncdf(a) if a < 0 else ncdf(-a) - ncdf(-b)


def truncated_normal_tails(x, mu, sigma, lower, upper):
    with mp.extradps(25):
        a, z, b = ((y - mu) / sigma for y in (lower, x, upper))
        return normal_mass(a, z) / normal_mass(a, b), normal_mass(z, b) / normal_mass(a, b)


def from_hazard(cumulative):
    return -expm1(-cumulative), exp(-cumulative)


def symmetric(z, beyond):
    return (beyond, 1 - beyond) if z < 0 else (1 - beyond, beyond)


def logistic(x):
    return 1 / (1 + exp(-x))


def gamma(x, a, rate):
    return a * log(rate) + xlogy(a - 1, x) - rate * x - loggamma(a)


def beta(x, a, b):
    return xlogy(a - 1, x) + xlogy(b - 1, 1 - x) - log_beta(a, b)


def weibull(x, k, scale):
    return log(k / scale) + xlogy(k - 1, x / scale) - (x / scale) ** k


def student(x, nu, mu, sigma):
    return -(nu + 1) / 2 * log1p(((x - mu) / sigma) ** 2 / nu) - log_beta(nu / 2, 0.5) - log(sigma * sqrt(nu))


def student_tails(x, nu, mu, sigma):
    square = ((x - mu) / sigma) ** 2
    return symmetric(x - mu, beta_tails(nu / 2, mp.mpf(0.5), nu / (nu + square), square / (nu + square))[0] / 2)


def skew_halves(t, a, b):
    """(1 + t / r) / 2 and (1 - t / r) / 2 of Jones and Faddy's distribution, where r * r = a + b + t * t."""
    r = sqrt(a + b + t * t)
    return symmetric(t, (a + b) / (2 * r * (r + abs(t))))


def skew_student(x, a, b, mu, sigma):
    up, down = skew_halves((x - mu) / sigma, a, b)
    return (a + 0.5) * log(up) + (b + 0.5) * log(down) + log(4 / sigma / sqrt(a + b)) - log_beta(a, b)


def wald_tails(x, mu, lam):
    z, reflected = sqrt(lam / x) * (x / mu - 1), exp(2 * lam / mu) * ncdf(-sqrt(lam / x) * (x / mu + 1))
    return ncdf(z) + reflected, ncdf(-z) - reflected


def ex_gaussian(x, mu, sigma, nu):
    return (mu - x) / nu + (sigma / nu) ** 2 / 2 + log(ncdf((x - mu) / sigma - sigma / nu) / nu)


def ex_gaussian_tails(x, mu, sigma, nu):
    (cdf, sf), delayed = normal_tails(x, mu, sigma), nu * exp(ex_gaussian(x, mu, sigma, nu))
    return cdf - delayed, sf + delayed


def triangular_tails(x, lower, c, upper):
    edge = lower if x < c else upper
    return symmetric(x - c, (x - edge) ** 2 / ((upper - lower) * abs(c - edge)))


def poisson(k, mu):
    return xlogy(k, mu) - mu - loggamma(k + 1)


def binomial(k, n, p):
    return log_choose(n, k) + xlogy(k, p) + xlogy(n - k, 1 - p)


def negative_binomial(k, mu, n):
    return log_choose(k + n - 1, k) + n * log(n / (n + mu)) + xlogy(k, mu / (n + mu))


def beta_binomial(k, n, a, b):
    return log_choose(n, k) + log_beta(k + a, n - k + b) - log_beta(a, b)


def hypergeometric(x, total, good, n):
    return log_choose(good, x) + log_choose(total - good, n - x) - log_choose(total, n)


def hypergeometric_support(total, good, n):
    return max(0, n - total + good), min(good, n)


def summed(density, support):
    def tails(x, *p):
        lower, upper = map(int, support(*p))
        parts = range(lower, int(x) + 1), range(int(x) + 1, upper + 1)
        return tuple(mp.fsum(exp(density(mp.mpf(k), *p)) for k in part) for part in parts)

    return tails


def categorical(k, *logits):
    return [0, *logits][int(k)] - log(1 + sum(map(exp, logits)))


def ordered(cdf):
    def density(k, eta):
        a, b = [-mp.inf, *CUTS, mp.inf][int(k) : int(k) + 2]
        return log(cdf(b - eta) - cdf(a - eta) if a < eta else cdf(eta - a) - cdf(eta - b))

    return density


def inflated(density):
    return lambda k, psi, *p: log((1 - psi) * (k == 0) + psi * exp(density(k, *p)))


def hurdle(density, counts):
    def positive(x, *p):
        return density(x, *p) - (log(-expm1(density(mp.mpf(0), *p))) if counts else 0)

    return lambda x, psi, *p: log(psi) + positive(x, *p) if x else log(1 - psi)


def lognormal(x, mu, sigma):
    return normal(log(x), mu, sigma) - log(x)


def up_to(n, *_):
    return 0, n


def between(lower, *rest):
    return lower, rest[-1]


CUTS = [-1.0, 0.5, 2.0]
LOCATED = [(0.7, 0.5, 1.5), (-2.9996, -3, 1e-3), (2300, 2000, 1e3)]
SCALED = [(1.2, 1.5), (8e-5, 1e-4), (9e3, 1e4)]
GAMMAS = [(1.1, 2.5, 2), (20, 0.05, 1e-3), (19, 800, 40), (0.4, 1, 2)]
NEGATIVE_BINOMIALS = [(3, 4, 2.5), (1, 1e-3, 0.05), (900, 900, 400)]
BINOMIALS = [(4, 12, 0.3), (1, 40, 1e-12), (2400, 4000, 0.6)]
POISSONS = [(3, 3.5), (1, 1e-8), (2000, 2000)]
ETAS = [(1, eta) for eta in (0.3, -9, 9, -45, 45, -900, 900)]
PROBITS = [(1, eta) for eta in (0.3, -6, 6, -9, 9, -90, 90)]


def with_psi(sets):
    return [(x, psi, *p) for psi, (x, *p) in zip((0.7, 1e-9, 1 - 1e-9), sets)]


# fmt: off
FAMILIES = [
    Family("Normal", "mu sigma", REAL, LOCATED, normal, normal_tails),
    Family("Normal:tau", "mu tau", REAL, LOCATED[:1], lambda x, mu, tau: normal(x, mu, 1 / sqrt(tau))),
    Family("HalfNormal", "sigma", POSITIVE, SCALED, lambda x, s: normal(x, 0, s) + log(2),
           lambda x, s: (mp.erf(x / s / sqrt(2)), 2 * ncdf(-x / s))),
    Family("TruncatedNormal", "mu sigma lower! upper!", lambda mu, s, a, b: (a, b),
           [(1, 0.5, 1.5, -1, 3), (1, 0.5, 1.5, 0, INF), (0.02, -50, 1, 0, INF), (-0.02, 50, 1, -INF, 0),
            (0.1, -9, 1, 0, 0.5), (0.4, 45, 1, 0, 0.5), (0.4, 0, 1e4, 0, 1)],
           lambda x, mu, s, a, b: normal(x, mu, s) - log(normal_mass((a - mu) / s, (b - mu) / s)),
           truncated_normal_tails),
    Family("LogNormal", "mu sigma", POSITIVE, [(1.3, 0.5, 1.5), (0.05, -3, 0.01), (2e4, 10, 8)], lognormal,
           lambda x, mu, s: normal_tails(log(x), mu, s)),
    Family("LogitNormal", "mu sigma", UNIT, [(0.6, 0.5, 1.5), (0.047, -3, 0.01), (0.9, 4, 8)],
           lambda x, mu, s: normal(log(x / (1 - x)), mu, s) - log(x * (1 - x))),
    Family("SkewNormal", "mu sigma alpha", REAL, [(1, 0.5, 1.5, 2), (-3.0004, -3, 1e-3, -0.01), (500, 20, 1e3, 40)],
           lambda x, mu, s, a: normal(x, mu, s) + log(2 * ncdf(a * (x - mu) / s))),
    Family("ExGaussian", "mu sigma nu", REAL, [(1, 0.5, 1.5, 2), (-2.9, -3, 1, 0.06), (40, 2, 0.5, 100)],
           ex_gaussian, ex_gaussian_tails),
    Family("Wald", "mu lam", POSITIVE, [(1, 1.5, 2), (1e-3, 0.01, 2e-3), (30, 30, 2e4)],
           lambda x, mu, lam: log(lam / (2 * pi * x**3)) / 2 - lam * (x - mu) ** 2 / (2 * mu**2 * x), wald_tails),
    Family("Rice", "nu sigma", POSITIVE, [(2, 1.5, 1.2), (0.01, 1e-4, 0.01), (900, 900, 2)],
           lambda x, nu, s: log(x / s**2 * mp.besseli(0, x * nu / s**2)) - (x**2 + nu**2) / (2 * s**2)),
    Family("VonMises", "mu kappa", lambda *_: (-math.pi, math.pi), [(0.7, 0.5, 2), (1, -3, 1e-4), (1.01, 1, 3000)],
           lambda x, mu, k: k * mp.cos(x - mu) - log(2 * pi * mp.besseli(0, k))),
    Family("Uniform", "lower upper", between, [(0.7, -1, 3), (4e-7, 0, 1e-6), (-9, -1e8, 0)],
           lambda x, a, b: -log(b - a), lambda x, a, b: ((x - a) / (b - a), (b - x) / (b - a))),
    Family("Triangular", "lower c upper", between, [(0.5, -1, 0.5, 3), (4e-7, 0, 1e-7, 1e-6), (-4e7, -1e8, -3e7, 0)],
           lambda x, a, c, b: log(2 / (b - a) * ((x - a) / (c - a) if x < c else (b - x) / (b - c))), triangular_tails),
    Family("Flat", "", REAL, [(0.5,)], lambda x: mp.mpf(0)),
    Family("HalfFlat", "", POSITIVE, [(0.5,)], lambda x: mp.mpf(0)),
    Family("Beta", "alpha beta", UNIT, [(0.4, 2.5, 4), (0.3, 0.05, 0.02), (0.4, 600, 900), (0.3, 1, 3)], beta,
           lambda x, a, b: beta_tails(a, b, x, 1 - x)),
    Family("Beta:unit-shape", "beta", UNIT, [(0.3, 3)], lambda x, b: beta(x, 1, b),
           keywords=lambda b: {"alpha": 1, "beta": b}),
    Family("Kumaraswamy", "a b", UNIT, [(0.4, 2.5, 4), (0.3, 0.05, 0.2), (0.9, 60, 900)],
           lambda x, a, b: log(a * b) + xlogy(a - 1, x) + xlogy(b - 1, -mp.powm1(x, a)),
           lambda x, a, b: from_hazard(-b * log1p(-(x**a)))),
    Family("Exponential", "lam", POSITIVE, [(0.6, 1.5), (8e3, 1e-4), (9e-5, 1e4)], lambda x, r: log(r) - r * x,
           lambda x, r: from_hazard(r * x)),
    Family("Gamma", "alpha beta", POSITIVE, GAMMAS, gamma, lambda x, a, b: gamma_tails(a, b * x)),
    Family("Gamma:unit-shape", "beta", POSITIVE, [(0.4, 2)], lambda x, b: gamma(x, 1, b),
           keywords=lambda b: {"alpha": 1, "beta": b}),
    Family("ChiSquared", "nu", POSITIVE, [(2, 3), (0.1, 0.1), (1500, 1500)], lambda x, nu: gamma(x, nu / 2, 0.5),
           lambda x, nu: gamma_tails(nu / 2, x / 2)),
    Family("InverseGamma", "alpha beta", POSITIVE, [(1 / x, a, b) for x, a, b in GAMMAS[:3]],
           lambda x, a, b: gamma(1 / x, a, b) - 2 * log(x), lambda x, a, b: gamma_tails(a, b / x)[::-1]),
    Family("Weibull", "alpha beta", POSITIVE, [(1.5, 1.7, 2), (1e-3, 0.2, 1e-3), (990, 40, 1e3)], weibull,
           lambda x, k, s: from_hazard((x / s) ** k)),
    Family("Weibull:unit-shape", "beta", POSITIVE, [(1.5, 2)], lambda x, s: weibull(x, 1, s),
           keywords=lambda s: {"alpha": 1, "beta": s}),
    Family("Pareto", "alpha m", lambda a, m: (m, INF), [(2, 2.5, 1.5), (0.1, 0.1, 1e-3), (1002, 300, 1e3)],
           lambda x, a, m: log(a / x) + a * log(m / x), lambda x, a, m: from_hazard(a * log(x / m))),
    Family("Laplace", "mu b", REAL, LOCATED, lambda x, mu, b: -abs(x - mu) / b - log(2 * b),
           lambda x, mu, b: symmetric(x - mu, exp(-abs(x - mu) / b) / 2)),
    Family("AsymmetricLaplace", "kappa mu b", REAL, [(1, 2, 0.5, 1.5), (9, 0.01, -3, 1e-3), (19.9, 50, 20, 1e3)],
           lambda x, k, mu, b: log(b / (k + 1 / k)) - b * (x - mu) * (k if x > mu else -1 / k)),
    Family("Logistic", "mu s", REAL, LOCATED,
           lambda x, mu, s: log(logistic((x - mu) / s) * logistic((mu - x) / s) / s),
           lambda x, mu, s: (logistic((x - mu) / s), logistic((mu - x) / s))),
    Family("Gumbel", "mu beta", REAL, LOCATED, lambda x, mu, b: (mu - x) / b - exp((mu - x) / b) - log(b),
           lambda x, mu, b: from_hazard(exp((mu - x) / b))[::-1]),
    Family("Moyal", "mu sigma", REAL, LOCATED,
           lambda x, mu, s: ((mu - x) / s - exp((mu - x) / s)) / 2 - log(s * sqrt(2 * pi)),
           lambda x, mu, s: gamma_tails(mp.mpf(0.5), exp((mu - x) / s) / 2)[::-1]),
    Family("Cauchy", "alpha beta", REAL, LOCATED, lambda x, a, b: log(b / pi / (b**2 + (x - a) ** 2)),
           lambda x, a, b: (mp.atan2(b, a - x) / pi, mp.atan2(b, x - a) / pi)),
    Family("HalfCauchy", "beta", POSITIVE, SCALED, lambda x, b: log(2 * b / pi / (b**2 + x**2)),
           lambda x, b: (2 * mp.atan(x / b) / pi, 2 * mp.atan(b / x) / pi)),
    Family("StudentT", "nu mu sigma", REAL, [(x, nu, *p) for nu, (x, *p) in zip((4, 0.3, 600), LOCATED)], student,
           student_tails),
    Family("HalfStudentT", "nu sigma", POSITIVE, [(x, nu, s) for nu, (x, s) in zip((4, 0.3, 600), SCALED)],
           lambda x, nu, s: student(x, nu, 0, s) + log(2)),
    Family("SkewStudentT", "a b mu sigma", REAL, [(1, 3, 2, 0.5, 1.5), (-3.001, 0.2, 0.4, -3, 1e-3),
                                                  (3e3, 300, 260, 20, 1e3)], skew_student,
           lambda x, a, b, mu, s: beta_tails(a, b, *skew_halves((x - mu) / s, a, b))),
    Family("Interpolated", "", lambda: (0, 3), [(0.6,)], lambda x: log(min(x, (3 - x) / 2) / 1.5),
           keywords=lambda: {"x_points": np.array([0.0, 1, 3]), "pdf_points": np.array([0.0, 1, 0])}),

    discrete("Bernoulli", "p", UNIT, [(0, 0.3), (0, 1e-200), (1, 1 - 1e-15), (0, 0), (1, 1)],
             lambda k, p: log(p if k else 1 - p), lambda k, p: (1 - p, p)),
    discrete("Bernoulli:logit", "logit_p", UNIT, ETAS, lambda k, t: log(logistic(t if k else -t)),
             lambda k, t: (logistic(-t), logistic(t))),
    discrete("Bernoulli:probit", "eta", UNIT, PROBITS, lambda k, t: log(ncdf(t if k else -t)),
             keywords=lambda t: {"p": pm.math.invprobit(t)}),
    discrete("Bernoulli:cloglog", "eta", UNIT, [(1, eta) for eta in (0.3, -900, -45, 4, 8)],
             lambda k, t: log(from_hazard(exp(t))[1 - int(k)]), keywords=lambda t: {"p": 1 - pt.exp(-pt.exp(t))}),
    discrete("Binomial", "n! p", up_to, BINOMIALS, binomial, lambda k, n, p: beta_tails(n - k, k + 1, 1 - p, p)),
    discrete("Binomial:logit", "n! logit_p", up_to, [(4, 12, t) for _, t in ETAS],
             lambda k, n, t: log_choose(n, k) + k * log(logistic(t)) + (n - k) * log(logistic(-t))),
    discrete("BetaBinomial", "n! alpha beta", up_to, [(4, 12, 2.5, 4), (9, 20, 0.02, 0.05), (12, 30, 600, 900)],
             beta_binomial, summed(beta_binomial, up_to), scalar_cdf=True),
    discrete("Poisson", "mu", POSITIVE, POISSONS, poisson, lambda k, mu: gamma_tails(k + 1, mu)[::-1]),
    discrete("Poisson:log", "eta", POSITIVE, [(1, -900), (1, -45), (3, 1.2), (1100, 7)],
             lambda k, t: poisson(k, exp(t)), keywords=lambda t: {"mu": pt.exp(t)}),
    discrete("Poisson:exposure", "rate exposure!", POSITIVE, [(1, 0.4, 0), (1, 0.4, 2)],
             lambda k, r, t: poisson(k, r * t), keywords=lambda r, t: {"mu": r * t}),
    discrete("NegativeBinomial", "mu alpha", POSITIVE, NEGATIVE_BINOMIALS, negative_binomial,
             lambda k, mu, n: beta_tails(n, k + 1, n / (n + mu), mu / (n + mu))),
    discrete("NegativeBinomial:exposure", "rate exposure! alpha", POSITIVE, [(1, 0.4, 0, 1.5), (1, 0.4, 2, 1.5)],
             lambda k, r, t, n: negative_binomial(k, r * t, n), keywords=lambda r, t, n: {"mu": r * t, "alpha": n}),
    discrete("Geometric", "p", lambda p: (1, INF), [(3, 0.3), (10**6, 1e-6), (2, 1 - 1e-9)],
             lambda k, p: log(p) + (k - 1) * log1p(-p), lambda k, p: from_hazard(-k * log1p(-p))),
    discrete("DiscreteWeibull", "q beta", POSITIVE, [(2, 0.8, 1.3), (1, 1e-3, 0.4), (30, 1 - 1e-6, 4)],
             lambda k, q, b: log(q ** (k**b) - q ** ((k + 1) ** b)),
             lambda k, q, b: from_hazard(-((k + 1) ** b) * log(q))),
    discrete("HyperGeometric", "N! k! n!", hypergeometric_support, [(3, 30, 10, 9), (8, 12, 10, 9),
                                                                    (700, 3000, 1500, 1400)],
             hypergeometric, summed(hypergeometric, hypergeometric_support), scalar_cdf=True),
    discrete("DiscreteUniform", "lower! upper!", between, [(1, -2, 5), (3, 3, 3), (9, 0, 10**9)],
             lambda k, a, b: -log(b - a + 1), lambda k, a, b: ((k - a + 1) / (b - a + 1), (b - k) / (b - a + 1))),
    discrete("DiracDelta", "c!", lambda c: (c, c), [(2, 2)], lambda k, c: mp.mpf(0), lambda k, c: (1, 0)),
    discrete("Categorical", "a b", lambda *_: (0, 2), [(1, 0.5, -1), (1, -45, 45), (1, 900, -900), (1, -45, -900)],
             categorical, summed(categorical, lambda *_: (0, 2)),
             keywords=lambda a, b: {"logit_p": pt.stack([pt.zeros_like(a), a, b], axis=-1)}),
    discrete("OrderedLogistic", "eta", lambda _: (0, 3), ETAS, ordered(logistic),
             keywords=lambda eta: {"eta": eta, "cutpoints": np.array(CUTS)}),
    discrete("OrderedProbit", "eta", lambda _: (0, 3), PROBITS, ordered(ncdf),
             keywords=lambda eta: {"eta": eta, "cutpoints": np.array(CUTS)}),

    discrete("ZeroInflatedPoisson", "psi mu", POSITIVE, with_psi(POISSONS), inflated(poisson)),
    discrete("ZeroInflatedBinomial", "psi n! p", lambda psi, n, p: (0, n), with_psi(BINOMIALS), inflated(binomial)),
    discrete("ZeroInflatedNegativeBinomial", "psi mu alpha", POSITIVE, with_psi(NEGATIVE_BINOMIALS),
             inflated(negative_binomial)),
    discrete("HurdlePoisson", "psi mu", POSITIVE, with_psi(POISSONS), hurdle(poisson, True)),
    discrete("HurdleNegativeBinomial", "psi mu alpha", POSITIVE, with_psi(NEGATIVE_BINOMIALS),
             hurdle(negative_binomial, True)),
    Family("HurdleGamma", "psi alpha beta", POSITIVE, with_psi(GAMMAS), hurdle(gamma, False)),
    Family("HurdleLogNormal", "psi mu sigma", POSITIVE, with_psi([(1.3, 0.5, 1.5), (0.05, -3, 0.01), (2e4, 10, 8)]),
           hurdle(lognormal, False)),
]
# fmt: on
