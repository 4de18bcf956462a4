"""What `check`, and a sampler with no start, say of a bad model."""

import re

import numpy as np
import pytest

pytest.importorskip("nutpie", reason="needs the extra [pymc]")

import pymc as pm
import pytensor.tensor as pt
from pymc.exceptions import SamplingError

import croton.pymc
from croton.pymc import check, starts


def spoiled(shape, value, *places):
    array = np.ones(shape, type(value))
    for place in places:
        array[place] = value
    return array


def rate():
    return pm.HalfNormal("rate")


CASES = {
    "support": (
        lambda: pm.Poisson("y", rate(), observed=spoiled(100, -2, 37, 50, 60)),
        ["of y is -inf, first at index 37", "value is -2.", "2 more of its 100", '"value >= 0" fails: -2 >= 0'],
    ),
    "a bound for each row": (
        lambda: pm.Binomial("y", [10, 10, 5], pm.Beta("p", 1, 1), observed=[3, 4, 7]),
        ["index 2", "No other of its 3", '"value <= 5" fails'],
    ),
    "just outside": (lambda: pm.Beta("y", 1 + rate(), 1, observed=[0.1, 1 + 1e-8]), ["1.00000001 <= 1 is false"]),
    "a parameter": (
        lambda: pm.Normal("y", 0, spoiled(20, -1.0, 4, 5) * rate(), observed=np.arange(20.0)),
        ["index 4, where the observed value is 4.", "1 more of its 20", '"sigma > 0" fails: -1 > 0'],
    ),
    "NaN in a predictor": (
        lambda: pm.Normal("y", spoiled((9, 3), np.nan, (7, 2)) @ pm.Normal("b", shape=3), observed=np.zeros(9)),
        ["is nan, first at index 7", "an array of shape (9, 3), which holds nan at index (7, 2)"],
    ),
    "inf in data": (
        lambda: pm.Bernoulli("y", logit_p=pm.Data("x", spoiled(20, np.inf, 11)) * pm.Normal("b"), observed=[1] * 20),
        ["index 11", "x, which holds inf at index 11"],
    ),
    "a pole": (
        lambda: pm.Potential("y", pt.log(rate() * spoiled((2, 3), 0.0, (1, 0)))),
        ["index (1, 0)", "log(0), which is -inf"],
    ),
    "an edge": (lambda: pm.Gamma("y", 2 + rate(), 1, observed=[1.0, 0]), ["index 1, where the observed value is 0."]),
    "an event": (
        lambda: pm.Multinomial("y", 5, pm.Dirichlet("p", np.ones(3)), observed=[[1, 1, 3], [2, 2, 2]]),
        ["index 1, where the observed value is [2 2 2]", '"sum(value) == 5" fails: 6 == 5'],
    ),
    "a mixture": (
        lambda: pm.Mixture("y", [0.5, 0.5], [pm.Poisson.dist(rate()), pm.Poisson.dist(3)], observed=[1, 2, -3]),
        ["index 2", "-3 >= 0"],
    ),
    "beside missing values": (
        lambda: pm.Exponential("y", rate(), observed=[np.nan, 1, np.nan, -4, 2]),
        ["index 3, where the observed value is -4"],
    ),
    "a gradient": (
        lambda: pm.Normal("y", pt.sqrt(spoiled(3, 0.0, 1) * pm.Normal("x") ** 2 + [1, 1, 0]), observed=[1, 2, 3]),
        ["of y with respect to x is nan", "derivative of sqrt, whose operand is 0 at index 2"],
    ),
}


@pytest.mark.filterwarnings("ignore:Data in y contains missing")
@pytest.mark.parametrize("name", CASES)
def test_the_row_the_line_and_the_cause_are_named(name):
    build, phrases = CASES[name]
    with pm.Model():
        pm.Normal("sound")
        build()
        text = check()
    assert [phrase for phrase in phrases if phrase not in text] == [], text
    assert f'"{__file__}", line {build.__code__.co_firstlineno}' in text and "sound" not in text


def test_a_sampler_says_the_same_of_the_data_that_it_was_given(monkeypatch):
    monkeypatch.setattr(starts, "_TRIES", 5)
    with pm.Model():
        pm.Poisson("y", rate(), observed=pm.Data("counts", np.array([1, 2])))
        compiled = croton.pymc.compile()
        assert not check()
    with pytest.raises(SamplingError, match=rf"(?s)index 2, where the observed value is -7.*{re.escape(__file__)}"):
        compiled.with_data(counts=[1, 2, -7]).sample()
    assert "-7 >= 0 is false" in check(compiled.with_data(counts=[-7])) and not check(compiled)


def test_points_may_be_given_in_three_ways():
    with pm.Model() as model:
        pm.Normal("other", shape=2)
        pm.Uniform("y", 0, rate(), observed=0.5)
    assert not check(model) and "finite" in repr(check(model))
    for point in ({"rate": 0.25}, {"rate_log__": np.log(0.25)}, [0, 0, np.log(0.25)]):
        assert "0.5 <= 0.25 is false" in check(model, point)
    for point, words in [({"rat": 1}, "rat"), ([0, 0], "vector of 3"), ({"other": 1.0}, "other has the shape")]:
        with pytest.raises(ValueError, match=words):
            check(model, point)
