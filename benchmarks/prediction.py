"""Prior and posterior prediction and the pointwise log-likelihood, as whole calls, under Numba and under Croton.

    python -m benchmarks.prediction [--models NAME ...] [--rounds 3] [--draws 1000]

Each call is made once to fill both disk caches. Then the back ends take turns, and the least processor time counts.
"""

import argparse
import gc
import logging
import statistics
import time
import warnings

import pymc as pm

import croton.pymc
from benchmarks.pymc_models import MODELS

MODES = ("NUMBA", "CROTON")
CALLS = {
    "prior": lambda fit, **options: pm.sample_prior_predictive(random_seed=1, **options),
    "posterior": lambda fit, **options: pm.sample_posterior_predictive(
        fit, random_seed=1, progressbar=False, **options
    ),
    "likelihood": lambda fit, **options: pm.compute_log_likelihood(
        fit, extend_inferencedata=False, progressbar=False, **options
    ),
}


def seconds(call, fit, mode):
    gc.collect()
    start = time.process_time()
    call(fit, compile_kwargs={"mode": mode})
    return time.process_time() - start


def by_turns(call, fit, rounds):
    """The least time in each mode."""
    times = [[seconds(call, fit, mode) for mode in MODES] for _ in range(1 + rounds)]
    return [min(column) for column in zip(*times[1:])]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--draws", type=int, default=1000, help="for each of the posterior's two chains")
    options = parser.parse_args()
    logging.getLogger("pymc").setLevel(logging.ERROR)
    warnings.simplefilter("ignore")

    print("| Model | " + " | ".join(f"{name.capitalize()}, ms: Numba | Croton | gain" for name in CALLS) + " |")
    print("| --- |" + " --: |" * 3 * len(CALLS))
    gains = []
    for name in options.models:
        with MODELS[name]() as model:
            fit = croton.pymc.sample(options.draws, tune=300, chains=2, cores=1, random_seed=1, progressbar=False)
            for variable in model.free_RVs:  # PyMC gives no log-likelihood for a model that has these
                model.set_initval(variable, None)
            pairs = [by_turns(call, fit, options.rounds) for call in CALLS.values()]
        gains.append([theirs / ours for theirs, ours in pairs])
        cells = [f"{theirs * 1e3:.0f} | {ours * 1e3:.0f} | {theirs / ours:.2f}x" for theirs, ours in pairs]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    means = [f" | | **{statistics.geometric_mean(column):.2f}x**" for column in zip(*gains)]
    print(f"| Geometric mean |{' |'.join(means)} |")


if __name__ == "__main__":
    main()
