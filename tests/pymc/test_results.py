"""What `croton.pymc.sample` gives back, against PyMC's own sampler, and what it says when it cannot start."""

import logging

import numpy as np
import pytest

pytest.importorskip("nutpie", reason="needs the extra [pymc]")

import nutpie
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pymc.exceptions import SamplingError

import croton.pymc
from croton.pymc import starts

QUICK = {"draws": 6, "tune": 6, "chains": 2, "cores": 1, "random_seed": 1, "quiet": True}
pytestmark = pytest.mark.filterwarnings("ignore:More chains", "ignore:The number of samples")


@pytest.fixture(scope="module")
def awkward():
    coords = {
        "spline(t, 3)": ["a,b", "", "é\n"],
        "when": pd.date_range("2020-01-01", periods=2),
        "unconstrained_parameter": [0.5, 1.5],
        "mixed": [1, "one"],
        "none": [],
        "unused, too": [True, False],
    }
    with pm.Model(coords=coords) as model:
        model.add_coord("unlabelled", length=2)
        x = pm.Normal("x, y", dims=("spline(t, 3)", "when"))
        scale = pm.HalfNormal("energy", dims="unconstrained_parameter")
        pm.Normal("tuning", dims="unlabelled")
        pm.Normal("plain", shape=(2, 1))
        pm.Deterministic("[best]", x.argmax(0), dims="mixed")
        pm.Deterministic("above 0", x > 0)
        pm.Deterministic("single", x.astype("float32"))
        pm.Deterministic("small", (x[0, 0] * 9).astype("int8"))
        pm.Deterministic("large", (x[0] > 0) * (2**63 - 1) - 2**62 - 1)
        pm.Deterministic("unsigned", (x[0] > 0).astype("uint64") * np.uint64(2**64 - 1))
        pm.Deterministic("empty", x[:0, 0], dims="none")
        pm.Normal("seen, once", x[0] + pm.Data("shift", 2.0), scale, observed=[1.0, 2.0], dims="when")
    return model


def outline(group):
    variables = [(name, x.dtype, x.dims, x.shape) for name, x in group.data_vars.items()]
    return variables, {name: (x.dtype, x.values.tolist()) for name, x in group.coords.items()}


@pytest.mark.parametrize(
    "options",
    [
        {"discard_tuned_samples": False, "idata_kwargs": {"log_likelihood": True}},
        {"var_names": ["above 0", "energy", "[best]"]},
        {"idata_kwargs": {"include_transformed": True}},
    ],
)
def test_every_group_has_pymcs_variables_dtypes_dims_and_coords(awkward, options):
    ours, theirs = (
        croton.pymc.sample(model=awkward, nuts_sampler=name, compute_convergence_checks=False, **QUICK, **options)
        for name in ("nutpie", "pymc")
    )
    for name in ("posterior", "warmup_posterior", "log_likelihood", "observed_data", "constant_data"):
        assert (name in ours) == (name in theirs)
        if name in theirs:
            assert outline(ours[name]) == outline(theirs[name])


def test_whole_numbers_come_back_exactly(awkward):
    posterior = croton.pymc.sample(model=awkward, **QUICK).posterior
    x = posterior["x, y"].values
    above = x[:, :, 0] > 0
    assert above.any()
    np.testing.assert_array_equal(posterior["[best]"], x.argmax(2))
    np.testing.assert_array_equal(posterior["above 0"], x > 0)
    assert posterior["large"].values.tolist() == np.where(above, 2**62 - 2, -(2**62) - 1).tolist()
    assert posterior["unsigned"].values.tolist() == (above * np.uint64(2**64 - 1)).tolist()


def test_the_log_likelihood_needs_no_variable_to_be_kept(awkward):
    result = croton.pymc.sample(model=awkward, var_names=["small"], idata_kwargs={"log_likelihood": True}, **QUICK)
    assert list(result.posterior.data_vars) == ["small"]
    assert np.isfinite(result.log_likelihood["seen, once"]).all()


def test_labels_may_be_tuples():
    with pm.Model(coords={"pair": [(1, "a"), (1, "b")]}):
        pm.Normal("x", dims="pair")
        assert croton.pymc.sample(**QUICK).posterior["pair"].values.tolist() == [(1, "a"), (1, "b")]


def test_labels_that_cannot_fit_are_refused_before_sampling(monkeypatch):
    monkeypatch.setattr(nutpie, "sample", lambda *_, **__: pytest.fail("sampling began"))
    with pm.Model(coords={"pair": range(2)}):
        pm.Deterministic("three", pm.Normal("x", shape=3), dims="pair")
        with pytest.raises(ValueError, match="pair"):
            croton.pymc.sample(**QUICK)


def test_a_complex_deterministic_is_recorded_by_pymcs_sampler():
    with pm.Model():
        pm.Deterministic("turned", pm.Normal("x") * 1j)
        posterior = croton.pymc.sample(**QUICK, compute_convergence_checks=False).posterior
    np.testing.assert_array_equal(posterior["turned"], posterior["x"] * 1j)


def steep(x):
    pm.Potential("cusp", pt.sqrt(pt.floor(x + 2**60) - (x + 2**60)))


BAD_STARTS = {
    "log-density of counts is -inf": lambda x: pm.Poisson("counts", pt.exp(x), observed=[1, -1]),
    "log-density of narrow is -inf": lambda x: pm.Normal("narrow", 0, -pt.exp(x)),
    "log-density of root is nan": lambda x: pm.Potential("root", pt.sqrt(-1 - x**2)),
    "log-density of spike is inf": lambda x: pm.Potential("spike", pt.exp(800 + x)),
    "log-density of b is .* overflows": lambda x: [pm.Potential("a", x - 1e308), pm.Potential("b", x - 1.5e308)],
    "initial value of scale is": lambda x: pm.HalfNormal("scale", initval=-1.0),
    "initial value of free is": lambda x: pm.Flat("free", initval=np.nan),
    "log-density of cusp with respect to x is": steep,
}


@pytest.mark.parametrize("words", BAD_STARTS)
def test_a_start_that_cannot_do_names_its_cause(words, monkeypatch):
    monkeypatch.setattr(nutpie, "sample", lambda *_, **__: pytest.fail("sampling began"))
    monkeypatch.setattr(starts, "_TRIES", 5)
    with pm.Model():
        pm.Normal("sound")
        BAD_STARTS[words](pm.Normal("x"))
        with pytest.raises(SamplingError, match=words) as caught:
            croton.pymc.sample(**QUICK)
    assert "sound" not in str(caught.value).partition("One start was")[0]


def test_a_bad_gradient_is_named_for_pymcs_samplers_too(caplog, monkeypatch):
    monkeypatch.setattr(starts, "_TRIES", 5)
    with pm.Model():
        steep(pm.Normal("x"))
        with pytest.raises(SamplingError, match="cusp with respect to x"):
            croton.pymc.sample(**QUICK, nuts_sampler="pymc")
        croton.pymc.sample(**QUICK, step=pm.Metropolis(), compute_convergence_checks=False)
        assert "cusp" not in caplog.text
        pm.Bernoulli("coin", 0.5)
        croton.pymc.sample(**QUICK, compute_convergence_checks=False)
        assert "cusp with respect to x" in caplog.text


def test_a_start_that_most_jitters_spoil_is_tried_again():
    with pm.Model():
        x = pm.Normal("x")
        pm.Potential("wall", pt.switch(x > 0.9, 0, -np.inf))
        assert croton.pymc.sample(**QUICK | {"chains": 4}, nuts_sampler="nutpie").posterior["x"].min() > 0.9


def test_a_density_that_is_flat_goes_to_pymcs_samplers(caplog, monkeypatch):
    monkeypatch.setattr(starts, "_TRIES", 5)
    with pm.Model(), caplog.at_level(logging.INFO, "pymc"):
        pm.Uniform("level", -5, 5, default_transform=None)
        result = croton.pymc.sample(**QUICK | {"quiet": False}, progressbar=False, compute_convergence_checks=False)
    assert "gradient is 0" in caplog.text
    assert abs(result.posterior["level"]).max() < 5
