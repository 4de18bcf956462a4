"""Fit a pulsar's phase to light curves that are sharded over a Dask cluster. Needs `pip install distributed`.

The function is compiled once and pickled to the workers. Each shard stays on its worker, and only parameters,
likelihoods and gradients travel. At the end the workers' profiles are merged into one report.
"""

import pickle
from contextlib import ExitStack

import numpy as np
from distributed import Client, LocalCluster
from scipy.optimize import minimize

import croton
import croton.tensor as T
from croton.profiling import merge, record, write_report

WORKERS, CURVES, BINS = 2, 200, 1024
PERIOD, TRUTH = 0.1, [0.031, np.log(0.01), 1.2]


def pulse(times, theta, exp):
    phase, log_width, height = theta[0], theta[1], theta[2]
    offset = (times - phase + PERIOD / 2) % PERIOD - PERIOD / 2
    return height * exp(-0.5 * (offset / exp(log_width)) ** 2)


def compile_misfit():
    theta, times, flux = T.dvector("theta"), T.dmatrix("times"), T.dmatrix("flux")
    misfit = 0.5 * T.sum((flux - pulse(times, theta, T.exp)) ** 2)
    return croton.function([theta, times, flux], [misfit, croton.grad(misfit, theta)], name="misfit")


def load_shard(number):
    """Simulated light curves. A real program would read its share of the files here."""
    rng = np.random.default_rng(number)
    times = rng.uniform(0, 1, (CURVES, BINS))
    return times, pulse(times, TRUTH, np.exp) + rng.normal(size=times.shape)


class Shard:
    """A Dask actor: it lives on one worker, with its data and its copy of the function."""

    def __init__(self, number, pickled_function):
        self.data, self.function = load_shard(number), pickle.loads(pickled_function)
        self.recording = ExitStack()
        self.stats = self.recording.enter_context(record())

    def evaluate(self, theta):
        return self.function(theta, *self.data)

    def finish(self):
        self.recording.close()
        return self.stats.profiles()


def start_shards(client, function):
    workers = list(client.nthreads())
    return [
        client.submit(Shard, number, pickle.dumps(function), actor=True, workers=[worker]).result()
        for number, worker in enumerate(workers)
    ]


def total(theta, shards):
    """The misfit and its gradient, per point, over all shards."""
    pending = [shard.evaluate(theta) for shard in shards]
    return [sum(parts) / (len(shards) * CURVES * BINS) for parts in zip(*(each.result() for each in pending))]


def main():
    cluster = LocalCluster(n_workers=WORKERS, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster) as client:
        shards = start_shards(client, compile_misfit())
        bounds = [(0.01, 0.05), (-6, -3), (0.5, 3)]
        fit = minimize(total, [0.025, np.log(0.015), 1.0], args=(shards,), jac=True, bounds=bounds)
        profiles = [profile for shard in shards for profile in shard.finish().result()]
    print(f"phase {fit.x[0]:.4f}, width {np.exp(fit.x[1]):.4f}, height {fit.x[2]:.3f}; {fit.nfev} evaluations\n")
    write_report([merge(profiles, f"misfit on {WORKERS} workers")])


if __name__ == "__main__":
    main()
