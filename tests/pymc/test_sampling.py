"""Sampling and profiling, as a PyMC user does them."""

import dataclasses
import io
import logging
import pickle
import runpy
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("nutpie", reason="needs the extra [pymc]")

import nutpie
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op

import croton.pymc
from croton.profiling.findings import diagnose
from croton.profiling.record import walk
from croton.profiling.serial import to_json

DATA = np.array([[1.0, 2.0, 3.0], [-2.0, -1.0, 0.0]])
QUICK = {"draws": 400, "tune": 300, "chains": 2, "cores": 2, "random_seed": 1, "progressbar": False}


@pytest.fixture(autouse=True)
def _numba_compiles_nothing(monkeypatch):
    from pytensor.link.numba.linker import NumbaLinker

    monkeypatch.setattr(NumbaLinker, "fgraph_convert", lambda *_, **__: pytest.fail("Numba was asked to compile"))


@pytest.fixture
def model():
    """Each centre's posterior is normal, with variance 1/4 and mean sum(row) / 4."""
    with pm.Model(coords={"group": ["a", "b"], "repeat": range(3)}) as model:
        weight = pm.Data("weight", np.ones(3), dims="repeat")
        centre = pm.Normal("centre", dims="group")
        pm.Deterministic("gap", centre[0] - centre[1])
        pm.Exponential("spare", 2)
        pm.Normal("y", centre[:, None] * weight, 1, observed=DATA, dims=("group", "repeat"))
    return model


def check_posterior(result):
    centre = result.posterior["centre"].values
    np.testing.assert_allclose(centre.mean((0, 1)), DATA.sum(1) / 4, atol=0.1)
    np.testing.assert_allclose(centre.std((0, 1)), 0.5, atol=0.08)
    np.testing.assert_allclose(result.posterior["gap"].values, centre[..., 0] - centre[..., 1])
    assert result.posterior["spare"].values.mean() == pytest.approx(0.5, abs=0.1)
    assert not np.array_equal(centre[0], centre[1])


def test_the_result_is_as_pymcs(model):
    with model:
        result = croton.pymc.sample(**QUICK, target_accept=0.9, idata_kwargs={"log_likelihood": True})
    check_posterior(result)
    assert set(result.posterior.data_vars) == {"centre", "gap", "spare"}
    assert result.posterior["centre"].dims == ("chain", "draw", "group")
    assert list(result.posterior["group"].values) == ["a", "b"]
    assert result.sample_stats["diverging"].shape == (2, 400)
    assert result.log_likelihood["y"].shape == (2, 400, 2, 3)
    assert result.posterior.attrs["tuning_steps"] == 300
    np.testing.assert_array_equal(result.observed_data["y"], DATA)
    np.testing.assert_array_equal(result.constant_data["weight"], np.ones(3))


def test_a_seed_fixes_the_draws_whatever_the_cores(model):
    first, again, other = (
        croton.pymc.sample(model=model, **QUICK | change).posterior["centre"].values
        for change in ({}, {"cores": 1, "progressbar": True}, {"random_seed": 2})
    )
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(first, other)


def test_options_choose_what_is_kept(model):
    options = {"var_names": ["centre"], "discard_tuned_samples": False, "initvals": {"spare": 3.0}}
    result = croton.pymc.sample(model=model, **QUICK, **options, nuts={"max_treedepth": 2})
    assert set(result.posterior.data_vars) == {"centre"}
    assert result.warmup_posterior["centre"].shape == (2, 300, 2)
    assert result.sample_stats["depth"].max() == 2


def test_a_changed_private_class_falls_back_with_a_warning(model, monkeypatch):
    native = croton.pymc.sample(model=model, **QUICK)
    changed = dataclasses.make_dataclass("CompiledPyMCModel", ["something_else"])
    monkeypatch.setattr(nutpie.compile_pymc, "CompiledPyMCModel", changed)
    with pytest.warns(RuntimeWarning, match="public from_pyfunc"):
        public = croton.pymc.sample(model=model, **QUICK)
    for name in ("centre", "gap", "spare"):
        np.testing.assert_allclose(public.posterior[name], native.posterior[name])
    assert public.posterior["centre"].dims == ("chain", "draw", "group")


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_plain_sample(model, start_method, monkeypatch):
    monkeypatch.setenv("CROTON_FLAGS", f"base_compiledir={croton.config.base_compiledir}")
    monkeypatch.setenv("PYTENSOR_FLAGS", "cxx=")
    check_posterior(pm.sample(model=model, mp_ctx=start_method, compute_convergence_checks=False, **QUICK))


def test_discrete_variables_go_to_pymcs_samplers(caplog):
    with pm.Model(), caplog.at_level(logging.INFO, "pymc"):
        pm.Normal("y", 4 * pm.Bernoulli("on", 0.5) + pm.Normal("x", 0, 0.1), 1, observed=4.0)
        result = croton.pymc.sample(**QUICK | {"cores": 1, "draws": 100, "tune": 100})
        with pytest.raises(ValueError, match="on is discrete"):
            croton.pymc.sample(nuts_sampler="nutpie")
    assert "since on is discrete" in caplog.text
    assert result.posterior["on"].mean() > 0.95


def test_predictive_sampling_with_data_of_another_size():
    with pm.Model():
        x = pm.Data("x", np.arange(4.0))
        slope = pm.Normal("slope", 0, 10)
        pm.Normal("y", slope * x, 0.01, observed=2 * np.arange(4.0), shape=x.shape)
        prior = pm.sample_prior_predictive(300, random_seed=1)
        posterior = croton.pymc.sample(**QUICK | {"draws": 50})
        pm.set_data({"x": [10.0, 20.0]})
        predicted = pm.sample_posterior_predictive(posterior, predictions=True, progressbar=False, random_seed=1)
    assert prior.prior["slope"].std() == pytest.approx(10, rel=0.15)
    np.testing.assert_allclose(predicted.predictions["y"].mean(("chain", "draw")), [20, 40], rtol=0.01)


def test_the_shape_of_a_random_variable_needs_no_draw():
    size = pytensor.shared(3)
    assert (pm.Flat.dist(shape=(size, 2)) + 1).shape.eval().tolist() == [3, 2]


class Square(Op):
    __props__ = ()

    def make_node(self, x):
        return Apply(self, [x], [x.type()])

    def perform(self, node, inputs, outputs):
        outputs[0][0] = np.asarray(inputs[0] ** 2)

    def pullback(self, inputs, outputs, adjoints):
        return [2 * inputs[0] * adjoints[0]]

    L_op = pullback


def test_a_python_op_samples_and_shows_in_the_profile():
    with pm.Model():
        x = pm.Flat("x")
        pm.Potential("bowl", -Square()(x - 3) / 2)
        draws = croton.pymc.sample(**QUICK).posterior["x"]
        stats = croton.pymc.profile(seconds=0.05, summary=False)
    assert (draws.mean(), draws.std()) == pytest.approx((3, 1), abs=0.2)
    (findings,) = diagnose(stats.profiles())
    assert "python-op" in [finding.id for finding in findings]
    assert [step.name for step in stats.total().steps if step.where == "Python"] == ["Square"]


def test_a_model_with_no_gradient_goes_to_pymcs_samplers(caplog):
    from pytensor.compile.ops import wrap_py

    bowl = wrap_py(itypes=[pt.dscalar], otypes=[pt.dscalar])(lambda x: np.asarray(-((x - 3) ** 2) / 2))
    with pm.Model(), caplog.at_level(logging.INFO, "pymc"):
        pm.Potential("bowl", bowl(pm.Flat("x")))
        result = croton.pymc.sample(**QUICK | {"cores": 1, "draws": 200, "tune": 50}, compute_convergence_checks=False)
    assert "has no gradient" in caplog.text
    assert result.posterior["x"].mean() == pytest.approx(3, abs=0.25)


def test_a_model_with_values_that_are_not_real_arrays():
    import pytensor.sparse

    with pm.Model():
        x = pm.Normal("x", shape=(2, 1))
        doubled = pytensor.sparse.csr_from_dense(x) * pt.constant(2.0)
        pm.Deterministic("twice", pytensor.sparse.dense_from_sparse(doubled))
        posterior = croton.pymc.sample(**QUICK | {"draws": 20, "tune": 20}).posterior
    np.testing.assert_allclose(posterior["twice"], 2 * posterior["x"].values)


def test_errors_are_raised_before_sampling(model):
    with pm.Model():
        effect = pm.Normal("effect", shape=2)
        pm.Normal("y", effect[pm.Data("group", [0, 5])], observed=[1.0, 2.0])
        with pytest.raises(IndexError, match=r"(?s)Index 5 .*effect\[pm.Data"):
            croton.pymc.sample(**QUICK)
    for options, words in [
        ({"var_names": ["missing"]}, "missing"),
        ({"target_accept": 2}, "between 0 and 1"),
        ({"nuts_sampler": "numpyro"}, "numpyro"),
        ({"compile_kwargs": {"mode": "NUMBA"}}, "always compiles with Croton"),
    ]:
        with pytest.raises(ValueError, match=words):
            croton.pymc.sample(model=model, **options)


def test_the_profile_names_variables_and_model_lines():
    with pm.Model() as model:
        centre = pm.Normal("centre")
        pm.StudentT("many", nu=4, mu=pt.tanh(centre), observed=np.linspace(-1, 1, 50_000))
    stats, report = croton.pymc.profile(model, seconds=0.05, summary=False), io.StringIO()
    stats.summary(report)
    assert next(iter(stats.by_variable())) == "many"
    assert sum(stats.by_variable().values()) * stats.fct_callcount == pytest.approx(
        stats.profiles()[0].seconds, rel=0.01
    )
    assert 'pm.StudentT("many"' in report.getvalue()
    assert "By random variable" in report.getvalue()
    assert "<td>many</td>" in stats._repr_html_()


def test_variables_that_share_a_line_are_told_apart_in_a_profile_that_was_pickled():
    with pm.Model() as model:
        centre = pm.Normal("centre")
        for name, count in (("first", 300), ("second", 500)):
            pm.StudentT(name, nu=4, mu=centre, observed=np.linspace(-1, 1, count))
    stats = croton.pymc.profile(model, seconds=0, summary=False)
    profile = pickle.loads(pickle.dumps(stats.total()))
    lines = [line for step in walk(profile.steps) for operation in step.operations for line in operation.lines]
    labelled = {line.label: line for line in lines if line.backward}
    assert labelled["first"] == labelled["second"] and type(labelled["first"].file) is str
    assert "label" not in to_json([profile])


def test_the_file_names_of_a_released_profile_still_unpickle():
    released = b"\x80\x02ccroton.pymc.density\nFileOf\nVmodel.py\n\x85\x81}Vvariable\nVy\nsb."
    assert pickle.loads(released) == "model.py"


def test_the_example(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "pymc_model.py"))
    assert "slope: 2.0" in capsys.readouterr().out
