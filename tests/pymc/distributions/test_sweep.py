"""PyMC's distributions against mpmath. For the wrong numbers themselves: python -m tests.pymc.distributions"""

import os
from pathlib import Path

import pytest

pytest.importorskip("nutpie", reason="needs the extra [pymc]")

import mpmath as mp
import numpy as np
import pymc as pm

from tests.pymc.distributions import judge
from tests.pymc.distributions.cases import CASES
from tests.pymc.distributions.special import beta_tails, gamma_tails

EXCLUDED = {
    "an abstract class": ["Distribution", "Continuous", "Discrete"],
    "a form of the others": ["Censored", "Truncated"],
    "another name for LogNormal": ["Lognormal"],
    "the user writes its density": ["CustomDist", "DensityDist"],
    "its density is random": ["Simulator"],
    "another package computes its density": ["PolyaGamma"],
}
QUICK = [
    ("Normal", "censored-both"),
    ("TruncatedNormal", "logp"),
    ("LogNormal", "transformed"),
    ("Gamma", "truncated-upper"),
    ("Beta", "transformed"),
    ("Weibull", "censored-upper"),
    ("Cauchy", "logcdf"),
    ("Logistic", "logccdf"),
    ("Exponential", "truncated-both"),
    ("Bernoulli:probit", "logp"),
    ("Poisson", "censored-lower"),
    ("NegativeBinomial:exposure", "logp"),
    ("OrderedLogistic", "logp"),
    ("ZeroInflatedPoisson", "logp"),
    ("MvNormal:chol", "logp"),
    ("Dirichlet", "transformed"),
]


def shortfalls():
    lines = Path(__file__).with_name("shortfalls.txt").read_text().splitlines()
    for name, form, *routes in filter(None, (line.split("#")[0].split() for line in lines)):
        for route, _, version in (x.partition("@") for x in routes):
            if pm.__version__.startswith(version):
                yield name, form, route


SHORTFALLS = set(shortfalls())


@pytest.mark.parametrize(("name", "form"), list(CASES) if os.environ.get("CROTON_SLOW_TESTS") else QUICK)
def test_values_and_gradients(name, form):
    case = judge.Judge(name, form)
    for route in ("sample", "mode"):
        verdict = case.verdict(route)
        if (name, form, route) in SHORTFALLS:
            assert verdict.ours, f"this passes by the route {route}: take it out of shortfalls.txt"
        else:
            assert not verdict.ours, "\n".join([route, *verdict.ours])
            assert verdict.checks or verdict.pymcs


def test_every_distribution_is_swept_or_excluded():
    theirs = {x for x in pm.distributions.__all__ if hasattr(getattr(pm, x), "dist")}
    assert theirs - {name.split(":")[0] for name, _ in CASES} == {x for names in EXCLUDED.values() for x in names}


def test_every_shortfall_is_a_case():
    assert {(*case, route) for case in CASES for route in ("sample", "mode")} >= SHORTFALLS


def test_slightly_wrong_numbers_are_caught(monkeypatch):
    case, results = judge.Judge("Normal", "logp"), judge.results
    assert case.verdict("sample")[1:] == ([], [])
    monkeypatch.setattr(judge, "results", lambda *x: results(*x) * np.array([1 + 1e-8, 1 + 1e-5, 1 + 1e-5]))
    verdict = case.verdict("sample")
    assert len(verdict.ours) == verdict.checks > 0


@pytest.mark.parametrize(("a", "b", "x"), [(2.5, 4, 0.3), (0.05, 0.02, 0.999), (90, 2, 0.8), (3, 70, 0.9)])
def test_incomplete_functions_agree_with_mpmath(a, b, x):
    with mp.workdps(50):
        a, b, x = map(mp.mpf, (a, b, x))
        got = [*beta_tails(a, b, x, 1 - x), *gamma_tails(a, b * x)]
        want = [mp.betainc(*p, regularized=True) for p in ((a, b, 0, x), (b, a, 0, 1 - x))]
        want += [mp.gammainc(a, *p, regularized=True) for p in ((0, b * x), (b * x, mp.inf))]
        assert all(abs(g / w - 1) < 1e-44 for g, w in zip(got, want))
