"""`compile`: the density as a function, new data with no compile, and pickles."""

import gzip
import os
import pickle
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("nutpie", reason="needs the extra [pymc]")

import pandas as pd
import pymc as pm
import pytensor.sparse
import pytensor.tensor as pt
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from pytensor.graph.op import Op
from pytensor.raise_op import Assert
from scipy import stats

import croton.pymc
from croton.backends.cpu.llvm import jit

QUICK = {"draws": 100, "tune": 100, "chains": 2, "cores": 2, "random_seed": 1, "quiet": True}


def rows(n, seed=0, columns=2):
    rng = np.random.default_rng(seed)
    x = rng.integers(3, size=(n, columns)).astype(float)  # rows repeat, so many of them are summarised
    return {"x": x, "y": x @ np.arange(1.0, columns + 1) + rng.normal(size=n) / 10}


def regression(data, has_latents=False):
    with pm.Model(coords={"row": [f"r{k}" for k in range(len(data["y"]))], "column": ["a", "b"]}) as model:
        x, y = pm.Data("x", data["x"], dims=("row", "column")), pm.Data("y", data["y"], dims="row")
        mean = x @ pm.Normal("slopes", 0, np.float64(10), dims="column")
        mean += pm.Normal("own", dims="row") if has_latents else 0
        pm.Normal("seen", mean, pm.HalfNormal("noise"), observed=y, dims="row")
    return model


def by_scipy(data, flat):
    slopes, own, noise = flat[: data["x"].shape[1]], flat[data["x"].shape[1] : -1], np.exp(flat[-1])
    priors = stats.norm.logpdf(slopes, 0, 10).sum() + stats.norm.logpdf(own).sum() + stats.halfnorm.logpdf(noise)
    return priors + flat[-1] + stats.norm.logpdf(data["y"], data["x"] @ slopes + (own if own.size else 0), noise).sum()


def check(compiled, data):
    rng = np.random.default_rng(5)
    flat, direction = rng.normal(size=(2, sum(np.prod(shape, dtype=int) for shape in compiled.shapes.values())))
    value, gradient = compiled.logp_and_gradient(flat)
    assert value == pytest.approx(by_scipy(data, flat), rel=1e-10)
    change = by_scipy(data, flat + 1e-6 * direction) - by_scipy(data, flat - 1e-6 * direction)
    assert gradient @ direction == pytest.approx(change / 2e-6, rel=1e-5)


@pytest.fixture
def forbid_compiling(monkeypatch):
    def forbid():
        monkeypatch.setattr(jit, "compile_object", lambda *_: pytest.fail("something was compiled"))

    with croton.config.change_flags(cache_megabytes=0):
        yield forbid


@pytest.mark.parametrize("has_latents", [False, True])
def test_new_data_of_any_length_need_no_compile_and_change_nothing_else(has_latents, forbid_compiling):
    first = rows(3000)
    compiled = croton.pymc.compile(model := regression(first, has_latents))
    forbid_compiling()
    model["y"].set_value(first["y"] * 0)
    others = {n: compiled.with_data(**rows(n, n)) for n in (0, 1, 7, 5000)}
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda n: check(others[n], rows(n, n)), [*others] * 3))
    check(compiled, first)
    check(others[7].with_data(y=np.ones(7)), rows(7, 7) | {"y": np.ones(7)})
    assert compiled.python_ops == [] and len(model.coords["row"]) == 3000
    result = others[7].sample(**QUICK)
    assert_array_equal(result.observed_data["seen"], rows(7, 7)["y"])
    assert result.constant_data["x"].dims == ("row", "column") and list(result.posterior["column"]) == ["a", "b"]
    assert not has_latents or result.posterior["own"].shape == (2, 100, 7)


def test_refits_find_their_own_data_and_their_own_log_likelihood():
    compiled, data = croton.pymc.compile(model := regression(rows(2000))), rows(300, 1)
    flipped = compiled.with_data(x=data["x"][:, ::-1], y=data["y"])
    result = flipped.sample(**QUICK, idata_kwargs={"log_likelihood": True})
    assert_allclose(result.posterior["slopes"].mean(("chain", "draw")), [2, 1], atol=0.03)
    assert_allclose(compiled.sample(**QUICK).posterior["slopes"].mean(("chain", "draw")), [1, 2], atol=0.03)
    slopes, noise = (result.posterior[name].values[0, 0] for name in ("slopes", "noise"))
    assert_allclose(result.log_likelihood["seen"][0, 0], stats.norm.logpdf(data["y"], data["x"] @ slopes[::-1], noise))
    by_pymc = flipped.sample(**QUICK | {"cores": 1}, nuts_sampler="pymc", compute_convergence_checks=False)
    assert_allclose(by_pymc.posterior["slopes"].mean(("chain", "draw")), [2, 1], atol=0.03)
    assert model["y"].get_value().shape == (2000,)


def test_other_columns_give_other_variables():
    check(croton.pymc.compile(regression(rows(10))).with_data(**rows(6, columns=3)), rows(6, columns=3))


def test_data_as_people_hold_them():
    compiled, data = croton.pymc.compile(regression(rows(10))), {"x": rows(4)["x"], "y": np.array([1.0, 0, 3, 2])}
    whole = data["y"].astype(int)
    for y in (whole, whole.tolist(), pd.Series(whole, [9, 8, 7, 6]), pd.Series(whole, dtype="Int64")):
        check(compiled.with_data(x=pd.DataFrame(data["x"]), y=y), data)
    kept = compiled.with_data(**(given := {name: x.copy() for name, x in data.items()}))
    given["y"][:] = 0
    check(kept, data)


def test_mistakes_in_data_and_points_name_their_cause():
    with pm.Model():
        x, group = pm.Data("x", np.ones(3)), pm.Data("group", np.array([0, 1, 1]))
        pm.Normal("y", pm.Normal("level", shape=2)[group] * x, observed=np.zeros(3))
        compiled = croton.pymc.compile()
    for given, error, words in [
        ({"z": [1]}, ValueError, "no dense pm.Data named 'z'. It has 'x', 'group'"),
        ({"x": np.ones(4)}, ValueError, r"x \(4,\) \(it was \(3,\)\), group \(3,\)"),
        ({"x": np.ones((3, 1))}, ValueError, "x must have 1 dimension"),
        ({"x": [1, np.nan, None]}, ValueError, "x holds nan at index 1, and 1 more"),
        ({"x": pd.Series([1, 2, pd.NA], dtype="Int64")}, ValueError, "nan at index 2"),
        ({"x": np.ma.array([1, 2, 3], mask=[1, 0, 0])}, ValueError, "nan at index 0"),
        ({"x": ["a", "b", "c"]}, TypeError, "x must be an array of numbers"),
        ({"group": [0, 0.5, 1]}, ValueError, "group holds 0.5 at index 1"),
        ({"group": [0, 2**40, 1]}, ValueError, "does not fit its dtype"),
        ({"group": [0, 1, 2]}, IndexError, r"(?s)do not fit the model.*Index 2"),
    ]:
        with pytest.raises(error, match=words):
            compiled.with_data(**given)
    with pytest.raises(ValueError, match=r"'row'.* x has 10 but y has 4"):
        croton.pymc.compile(regression(rows(10))).with_data(y=np.ones(4))
    for flat in ([1.0], np.ones(3), np.ones((2, 1))):
        with pytest.raises(ValueError, match=r"vector of 2, for level \(2,\)"):
            compiled.logp_and_gradient(flat)
    assert compiled.logp_and_gradient([1, 2])[0] == compiled.logp_and_gradient(np.array([1.0, 2.0]))[0]


def test_a_discrete_variable_has_a_place_and_no_slope():
    with pm.Model():
        pm.Normal("y", pm.Poisson("k", 2) + pm.Normal("x"), observed=5.0)
        value, gradient = croton.pymc.compile().logp_and_gradient([3, 0.5])
    assert value == pytest.approx(stats.poisson.logpmf(3, 2) + stats.norm.logpdf([0.5, 1.5]).sum())
    assert_allclose(gradient, [0, 1])


def test_a_pickle_brings_its_code_and_its_data(forbid_compiling):
    pickled = pickle.dumps(croton.pymc.compile(regression(rows(10), True)).with_data(**rows(5)))
    forbid_compiling()
    check(loaded := pickle.loads(pickle.dumps(pickle.loads(pickled))), rows(5))
    assert loaded.with_data(**rows(8)).sample(**QUICK).posterior["own"].shape == (2, 100, 8)


def test_a_pickle_of_format_1_gives_its_density_with_any_pymc():
    """It is of `regression(rows(10), True)`, without PyMC's own pickle of the model."""
    stored = Path(__file__).with_name("compiled_model_1.pickle.gz")
    check(pickle.loads(gzip.decompress(stored.read_bytes())), rows(10))


def test_a_python_op_is_named_and_pickles():
    class Square(Op):
        itypes = otypes = (pt.dscalar,)

        def perform(self, node, inputs, outputs):
            outputs[0][0] = np.asarray(inputs[0] ** 2)

        def pullback(self, inputs, outputs, adjoints):
            return [2 * inputs[0] * adjoints[0]]

        L_op = pullback

    with pm.Model():
        pm.Potential("bowl", -Square()(pm.Flat("x")))
        compiled = pickle.loads(pickle.dumps(croton.pymc.compile()))
    assert compiled.python_ops == ["Square"] and compiled.logp_and_gradient([3]) == (-9, [-6])


def test_a_model_that_has_grown_is_noticed():
    compiled = croton.pymc.compile(model := regression(rows(5)))
    with model:
        pm.Deterministic("later", model["noise"] * 2)
        assert "later" in compiled.sample(**QUICK).posterior
        pm.Normal("extra")
    with pytest.raises(ValueError, match="extra"):
        compiled.sample(**QUICK)


def test_nothing_during_or_after_sampling_loses_the_draws(caplog, monkeypatch):
    with pm.Model():
        x = pm.Normal("x")
        pm.Deterministic("bounded", Assert("too large")(x, x < 1.5))
        pm.Normal("y", x, 100, observed=0.0)
        monkeypatch.setattr(pm, "compute_log_likelihood", lambda *_, **__: 1 / 0)
        draws = croton.pymc.sample(**QUICK, idata_kwargs={"log_likelihood": True}).posterior["x"].values
    assert 0.8 < np.isfinite(draws).mean() < 1 and np.nanmax(draws) < 1.5
    assert "Some draws are NaN" in caplog.text and "log-likelihood: ZeroDivisionError" in caplog.text


@pytest.mark.skipif(pm.__version__.startswith("5."), reason="its nutpie has no progress callback")
def test_ctrl_c_keeps_the_draws_so_far(request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    sent = threading.Event()

    def interrupt(chains):
        if min(chain.finished_draws for chain in chains) > 200 and not sent.is_set():
            sent.set()
            os.kill(os.getpid(), signal.SIGINT)

    with pm.Model():
        pm.Deterministic("above", pm.Normal("x") > 0)
        result = croton.pymc.sample(**QUICK | {"draws": 10**7}, nuts={"progress_callback": interrupt})
    assert 100 < result.posterior.sizes["draw"] < 10**7 and np.isfinite(result.posterior["x"][:, :100]).all()


def test_an_ode_reads_its_own_data():
    def model(rate):
        with pm.Model() as made:
            held = pm.Data("rate", rate)
            decay = pm.ode.DifferentialEquation(lambda y, t, p: -p[0] * held * y[0], [1.0], n_states=1, n_theta=1)
            pm.Potential("left", decay([1.0], [pm.Flat("p")])[0, 0])
        return made

    compiled = croton.pymc.compile(first := model(1.0))
    first["rate"].set_value(5.0)
    for rate, own in ((1, compiled), (3, compiled.with_data(rate=3))):
        assert_allclose(np.hstack(own.logp_and_gradient([0.5])), np.exp(-rate / 2) * np.array([1, -rate]), rtol=1e-6)
    assert compiled.python_ops == []


def test_sparse_data_are_left_out_of_the_result():
    with pm.Model():
        links = pm.Data("links", scipy.sparse.csr_matrix(np.eye(3)))
        pm.Normal("y", pytensor.sparse.structured_dot(links, pm.Normal("b", shape=(3, 1))), observed=np.ones((3, 1)))
        assert croton.pymc.sample(**QUICK).posterior["b"].mean() == pytest.approx(0.5, abs=0.15)
