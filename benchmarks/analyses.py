"""A modeller's whole day, with and without `croton.pymc.enable(sampler=True)`. Prints Markdown.

An analysis is a prior check, a fit of 2 chains of 1,000 + 1,000 draws with nutpie on two cores, a posterior check, the
log-likelihood, and a prediction on new data. It is timed in a fresh process, from after PyMC's import: first with empty
caches, and then with those that this left. Effective draws are the least of any parameter's, over the sampling's time.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np

from benchmarks import measure
from benchmarks.report import number, ratio, table

ROWS, NEW_ROWS = 1000, 100


def _data(count):
    rng = np.random.default_rng(count)
    return {"x": rng.normal(size=(count, 5)), "group": rng.integers(20, size=count)}


def regression(pm, x, group, signal, rng):
    mean = pm.Normal("level") + x @ pm.Normal("slopes", shape=5)
    pm.Normal("y", mean, pm.HalfNormal("noise"), observed=signal + rng.normal(size=ROWS), shape=x.shape[0])


def hierarchy(pm, x, group, signal, rng):
    levels = pm.Normal("level") + pm.HalfNormal("spread") * pm.Normal("offsets", shape=20)
    seen = rng.logistic(size=ROWS) < signal + rng.normal(size=20)[group.get_value()]
    pm.Bernoulli("y", logit_p=levels[group] + x @ pm.Normal("slopes", shape=5), observed=seen, shape=x.shape[0])


def counts(pm, x, group, signal, rng):
    rate = pm.math.exp(pm.Normal("levels", shape=20)[group] + x @ pm.Normal("slopes", 0, 0.5, shape=5))
    seen = rng.poisson(np.exp(signal / 2) * rng.gamma(4, 1 / 4, ROWS))
    pm.NegativeBinomial("y", mu=rate, alpha=pm.Gamma("alpha", 4, 1), observed=seen, shape=x.shape[0])


def smooth(pm, x, group, signal, rng):
    covariance = pm.HalfNormal("size") ** 2 * pm.gp.cov.Matern52(1, pm.LogNormal("length", 0, 0.3))
    curve = pm.gp.HSGP(m=[20], L=[5.0], cov_func=covariance).prior("curve", X=x[:, :1])
    seen = np.sin(2 * x.get_value()[:, 0]) + rng.standard_t(5, ROWS)
    pm.StudentT("y", nu=5, mu=curve, sigma=pm.HalfNormal("noise"), observed=seen, shape=x.shape[0])


MODELS = {f.__name__: f for f in (regression, hierarchy, counts, smooth)}


def analyse(build, draws=1000, **options):
    import pymc as pm

    data, quiet = _data(ROWS), {"random_seed": 1, "progressbar": False}
    with pm.Model():
        held = [pm.Data(name, values) for name, values in data.items()]
        build(pm, *held, data["x"] @ np.linspace(-1, 1, 5), np.random.default_rng(0))
        prior = pm.sample_prior_predictive(random_seed=1)
        result = pm.sample(draws, tune=draws, chains=2, compute_convergence_checks=False, **quiet, **options)
        pm.sample_posterior_predictive(result, extend_inferencedata=True, **quiet)
        pm.compute_log_likelihood(result, progressbar=False)
        pm.set_data(_data(NEW_ROWS))
        pm.sample_posterior_predictive(result, predictions=True, extend_inferencedata=True, **quiet)
    (result.extend if hasattr(result, "extend") else result.update)(prior)
    return result


def _work(name, library):
    import arviz
    import nutpie  # noqa: F401
    import pymc  # noqa: F401

    began = time.perf_counter()
    if library == "croton":
        import croton.pymc

        croton.pymc.enable(sampler=True)
    result = analyse(MODELS[name], cores=2, nuts_sampler="nutpie")
    seconds = time.perf_counter() - began
    effective = min(float(x.min()) for x in arviz.ess(result).data_vars.values())
    print(json.dumps([seconds, effective / result.posterior.attrs["sampling_time"]]))


def _run(name, library, cache):
    flags = dict.fromkeys(["PYTENSOR_FLAGS", "CROTON_FLAGS"], f"base_compiledir={cache}") | {"NUMBA_CACHE_DIR": cache}
    command = [sys.executable, "-m", "benchmarks.analyses", name, "--child", library]
    output, errors = measure.start(command, 2, flags, stdout=subprocess.PIPE, stderr=subprocess.PIPE).communicate()
    if not output:
        raise measure.Failure(errors[-2000:])
    return json.loads(output)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=list(MODELS), help=f"of {', '.join(MODELS)}")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options, rows, leads = parser.parse_args(), [], []
    if options.child:
        _work(*options.models, options.child)
        return
    for name in options.models:
        with tempfile.TemporaryDirectory() as cache:
            cold, warm = ([_run(name, library, cache) for library in ("pymc", "croton")] for _ in range(2))
        leads.append([cold[0][0] / cold[1][0], warm[0][0] / warm[1][0], warm[1][1] / warm[0][1]])
        ours = cold[1][0], warm[1][0], warm[1][1]
        rows.append([name, *(cell for own, lead in zip(ours, leads[-1]) for cell in (number(own), ratio(lead, 1)))])
    means = [statistics.geometric_mean(column) for column in zip(*leads)]
    rows.append(["**Geometric mean**", *(cell for mean in means for cell in ("", ratio(mean, 1)))])
    heads = ["Model", "Cold, s", "Lead", "Warm, s", "Lead", "Effective draws a second", "Lead"]
    print(table(f"**With Croton, and its lead over plain PyMC with nutpie** ({measure.machine()})", heads, rows))


if __name__ == "__main__":
    main()
