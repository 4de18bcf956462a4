"""One added line: which sampler it gives, what it undoes, and whole analyses with no other compiler."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("nutpie", reason="needs the extra [pymc]")

import nutpie
import pymc as pm
import pytensor
from pymc import sample as imported_early
from pytensor.compile.mode import FAST_COMPILE

import croton.pymc
from croton.pymc import enabling, nutpie_model

QUICK = {"draws": 20, "tune": 20, "chains": 2, "cores": 1, "quiet": True, "compute_convergence_checks": False}
ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def model(monkeypatch):
    monkeypatch.setattr(nutpie, "compile_pymc_model", lambda *_, **__: pytest.fail("nutpie compiled with Numba"))
    with pm.Model(coords={"group": ["a", "b"]}) as model:
        pm.Normal("y", pm.HalfNormal("scale", dims="group"), observed=[1.0, 2.0])
        yield model


def sampler_of(result):
    return result.posterior.attrs["inference_library"]


def test_which_sampler_runs():
    assert sampler_of(pm.sample(**QUICK)) == "pymc"
    assert sampler_of(pm.sample(**QUICK, nuts_sampler="nutpie")) == "nutpie"
    croton.pymc.enable(sampler=True)
    assert sampler_of(pm.sample(**QUICK)) == "nutpie"
    assert sampler_of(pm.sample(**QUICK, nuts_sampler="pymc")) == "pymc"
    assert sampler_of(pm.sample(**QUICK, step=pm.Metropolis())) == "pymc"
    assert sampler_of(pm.sample(**QUICK, nuts={"step_scale": 0.1})) == "pymc"
    assert sampler_of(imported_early(**QUICK)) == "nutpie"


def test_another_back_end_is_left_to_pymc(monkeypatch):
    croton.pymc.enable(sampler=True)
    with monkeypatch.context() as patch:
        patch.setattr(enabling, "_THEIRS", lambda draws, **options: options)
        for options in ({"backend": "jax"}, {"nuts_sampler": "numpyro"}, {"nuts_sampler_kwargs": {"backend": "jax"}}):
            assert pm.sample(**options) == options


def test_disable_undoes_it_all():
    croton.pymc.disable()
    before = pytensor.config.mode, pm.sample, imported_early, type(FAST_COMPILE.linker)
    for sampler in (True, False, True):
        croton.pymc.enable(sampler)
    assert pm.sample is not before[1]
    croton.pymc.disable()
    assert (pytensor.config.mode, pm.sample, imported_early, type(FAST_COMPILE.linker)) == before


def test_an_unknown_nutpie_is_announced_and_gets_no_pointers(monkeypatch):
    monkeypatch.setattr(nutpie_model, "_release", lambda: "0.99.0")
    monkeypatch.setattr(nutpie_model, "pointers", lambda *_: pytest.fail("its C signatures are unknown"))
    with pytest.warns(RuntimeWarning, match="this is 0.99.0"):
        croton.pymc.enable(sampler=True)
    with pytest.warns(RuntimeWarning, match="from_pyfunc"):
        assert sampler_of(pm.sample(**QUICK)) == "nutpie"


def test_arguments_are_taken_as_pymc_takes_them():
    for options in ({"backend": "CROTON"}, {"compile_kwargs": {"mode": "CROTON"}}, {"nuts": {"target_accept": None}}):
        assert sampler_of(croton.pymc.sample(**QUICK, **options)) == "nutpie"
    with pytest.warns(UserWarning, match=r"ignores the idata_kwargs \['log_prior'\]"):
        result = croton.pymc.sample(**QUICK, idata_kwargs={"log_prior": True, "include_transformed": True})
    if not pm.__version__.startswith("5."):
        assert result.unconstrained_posterior["scale_log__"].dims == ("chain", "draw", "group")
    with pytest.raises(ValueError, match="given twice"):
        croton.pymc.sample(target_accept=0.9, nuts={"target_accept": 0.8})
    with pytest.raises(ValueError, match="blocking=False"):
        croton.pymc.sample(blocking=False)


WATCH = """
import sys, pymc, numba.core.compiler
def refuse(*_, **__):
    raise SystemExit("Numba was asked to compile")
compile_extra, numba.core.compiler.compile_extra = numba.core.compiler.compile_extra, refuse
def watch(event, arguments):
    if event == "subprocess.Popen" and "++" in str(arguments[1]):
        raise SystemExit(f"a C++ compiler was started: {arguments[1]}")
sys.addaudithook(watch)
"""
BAMBI = """
import croton.pymc
croton.pymc.enable(sampler=True)
import bambi, numpy as np, pandas as pd
rng = np.random.default_rng(0)
data = pd.DataFrame({"x": rng.normal(size=300), "site": rng.choice(list("abcdef"), 300)})
data["y"] = rng.poisson(np.exp(1 + 0.5 * data.x))
model = bambi.Model("y ~ x + (1|site)", data, family="poisson")
for options in ({}, {"inference_method": "nutpie"}):
    result = model.fit(200, 200, chains=2, cores=1, random_seed=1, progressbar=False, **options)
    print(float(result.posterior["x"].mean()))
numba.core.compiler.compile_extra = compile_extra  # Bambi predicts with the package sparse, and not through PyMC
model.predict(result, kind="response", data=data.head(150))
print(float(result.posterior_predictive["y"].mean() / data.y.head(150).mean()) / 2)
"""


def output_of(script, folder):
    flags = {"PYTENSOR_FLAGS": f"base_compiledir={folder}", "PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path])}
    flags["CROTON_FLAGS"] = f"base_compiledir={croton.config.base_compiledir}"
    done = subprocess.run([sys.executable, *script], env=os.environ | flags, capture_output=True, text=True, cwd=folder)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("sampler", [False, True])
def test_a_whole_analysis_starts_no_other_compiler(sampler, tmp_path):
    script = f"""{WATCH}
import croton.pymc
croton.pymc.enable(sampler={sampler})
from benchmarks import analyses
result = analyses.analyse(analyses.regression, 150, cores=1)
with pymc.Model() as other:
    pymc.LKJCorr("its start needs a loop", n=3, eta=2)
other.initial_point()
print(*result.posterior["slopes"].mean(("chain", "draw")).values, result.predictions["y"].shape[-1])
assert "log_likelihood" in result and "posterior_predictive" in result and "prior_predictive" in result
"""
    *slopes, count = map(float, output_of(["-c", script], tmp_path).split())
    np.testing.assert_allclose(slopes, np.linspace(-1, 1, len(slopes)), atol=0.15)
    assert count == 100


@pytest.mark.skipif(find_spec("bambi") is None, reason="needs Bambi")
def test_bambi_needs_only_the_one_line(tmp_path):
    np.testing.assert_allclose(list(map(float, output_of(["-c", WATCH + BAMBI], tmp_path).split())), 0.5, atol=0.08)


def test_the_calibration_example_finds_uniform_ranks(tmp_path):
    pytest.importorskip("distributed")
    output = output_of([ROOT / "examples" / "pymc_calibration.py"], tmp_path)
    assert "200 refits" in output and output.count("looks uniform") == 3
