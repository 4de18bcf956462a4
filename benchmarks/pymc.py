"""Croton beside PyMC's default back end on ten models: `python -m benchmarks.pymc --help`.

Each figure comes from a fresh process with empty compile caches and one BLAS thread, which first compiles a trivial
function so that nobody is charged for imports. A compile includes building the graph and the first call. A call is the
median of nine batches, which the back ends take in turns on one core. Sampling is pinned to two cores.
"""

import argparse
import json
import math
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from benchmarks import measure

MODEL_NAMES = (
    "hierarchical_normal", "logistic_glm", "normal_mixture", "lkj_mvnormal", "gp_marginal", "hsgp", "ar2", "scan_arma",
    "stochastic_volatility", "censored_truncated",
)  # fmt: skip
# PyMC's default; the same call of pm.compile in the mode "CROTON"; and the density that croton.pymc.sample compiles.
ROUTES = ("default", "mode", "sampler")
BATCH_SECONDS = 0.02


def _compiled(route, model):
    """A function of the value variables, which gives the log-density and then the gradient."""
    import pymc as pm

    if route != "sampler":
        function = pm.compile(model.value_vars, [model.logp(), model.dlogp()])
        function.trust_input = True
        return function
    import croton
    from croton.pymc.density import Density, starting_points

    density = Density(model, starting_points(model, None, jitter=False)(0))
    return croton.function(density.inputs, density.value_and_gradient())


def _time_density(route, model):
    start, random = model.initial_point(), np.random.default_rng(0)
    points = [
        [np.asarray(start[x.name] + 0.3 * random.normal(size=start[x.name].shape)) for x in model.value_vars]
        for _ in range(3)
    ]
    began = time.perf_counter()
    function = _compiled(route, model)
    function(*points[0])
    seconds = time.perf_counter() - began
    values = [np.concatenate([np.ravel(x) for x in function(*point)]).tolist() for point in points]
    yield {"compile": seconds, "values": values}
    point, calls = points[0], 1
    while True:
        began = time.perf_counter()
        for _ in range(calls):
            function(*point)
        if (seconds := time.perf_counter() - began) < BATCH_SECONDS:
            calls *= 2
            continue
        if not sys.stdin.readline():
            return
        began = time.perf_counter()
        for _ in range(calls):
            function(*point)
        yield (time.perf_counter() - began) / calls


def _time_sampling(route, model):
    import pymc as pm

    options = {"tune": 1000, "chains": 2, "cores": 2, "random_seed": 1, "progressbar": False, "model": model}
    began = time.perf_counter()
    if route == "default":
        result = pm.sample(1000, nuts_sampler="nutpie", compute_convergence_checks=False, **options)
    else:
        result = sys.modules["croton.pymc"].sample(1000, **options)
    seconds = time.perf_counter() - began
    draws = np.concatenate([result.posterior[x.name].values.reshape(2, 1000, -1) for x in model.free_RVs], axis=-1)
    # Means of long batches are nearly independent, so their spread gives the Monte Carlo error.
    batches = draws.reshape(20, 100, -1).mean(axis=1)
    yield {"seconds": seconds, "means": batches.mean(0).tolist(), "errors": (batches.std(0, ddof=1) / 20**0.5).tolist()}


def work(part, route, name):
    """The child's side: a line of JSON for each result."""
    import nutpie  # noqa: F401
    import pytensor
    import pytensor.tensor as pt

    from benchmarks.pymc_models import MODELS

    if route != "default":
        import croton.pymc

        croton.pymc.enable()
    x = pt.fmatrix("x")
    pytensor.function([x], pt.dot(x, x) + 1)(np.ones((2, 2), "float32"))
    for result in (_time_density if part == "density" else _time_sampling)(route, MODELS[name]()):
        print(json.dumps(result), flush=True)


class Child:
    def __init__(self, part, route, name, stack):
        cache = stack.enter_context(tempfile.TemporaryDirectory())
        self.log = Path(cache, "log.txt")
        flags = {"PYTENSOR_FLAGS": f"base_compiledir={cache}", "CROTON_FLAGS": f"base_compiledir={cache},threads=1"}
        command = [sys.executable, "-m", "benchmarks.pymc", "--child", part, route, name]
        with self.log.open("w") as log:
            streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
            cores = 1 if part == "density" else 2
            self.process = measure.start(command, cores, flags | {"NUMBA_CACHE_DIR": cache}, **streams)
        stack.callback(self.process.communicate)
        stack.callback(self.process.kill)

    def reply(self):
        if not (line := self.process.stdout.readline()):
            raise measure.Failure(self.log.read_text()[-2000:])
        return json.loads(line)

    def ask(self):
        print(file=self.process.stdin, flush=True)
        return self.reply()


def measure_density(name):
    with ExitStack() as stack:
        children, figures = {}, {}
        for route in ROUTES:
            children[route] = Child("density", route, name, stack)
            figures[route] = children[route].reply()
        batches = [{route: child.ask() for route, child in children.items()} for _ in range(measure.BATCHES)]
    theirs = np.array(figures["default"]["values"])
    scale = np.c_[np.abs(theirs[:, :1]), np.abs(theirs[:, 1:]).max(1, keepdims=True) + 0 * theirs[:, 1:]]
    return {
        "compile": [figures[route]["compile"] for route in ROUTES],
        "call": [1e6 * statistics.median(batch[route] for batch in batches) for route in ROUTES],
        "difference": max(float(np.max(np.abs(figures[route]["values"] - theirs) / scale)) for route in ROUTES[1:]),
    }


def measure_sampling(name):
    figures = []
    for route in ("default", "sampler"):
        with ExitStack() as stack:
            figures.append(Child("sampling", route, name, stack).reply())
    theirs, ours = figures
    gaps = np.abs(np.subtract(ours["means"], theirs["means"])) / np.hypot(ours["errors"], theirs["errors"])
    return {"sample": [theirs["seconds"], ours["seconds"]], "gap": float(gaps.max()), "parameters": len(gaps)}


def _table(header, rows, groups, remark):
    """`groups` names the lists in each row whose first entry is PyMC's, and whose others are compared with it."""
    lines = [header, ["---", *["--:"] * (len(header) - 1)]]
    for name, row in rows.items():
        cells = [f"{x:.3g}" if x < 1000 else f"{x:,.0f}" for group in groups for x in row[group]]
        lines.append([name, *cells, remark(row)])
    gains = []
    for group in groups:
        columns = np.array([row[group] for row in rows.values()]).T
        gains += ["", *(f"**{math.exp(np.log(columns[0] / ours).mean()):.1f}x**" for ours in columns[1:])]
    lines.append(["Geometric mean of the gain", *gains, ""])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) + "\n"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", nargs="+", choices=MODEL_NAMES, default=MODEL_NAMES, metavar="MODEL")
    parser.add_argument("--parts", nargs="+", choices=("density", "sampling"), default=("density", "sampling"))
    parser.add_argument("--json", type=Path, help="also write the figures here")
    parser.add_argument("--child", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        return work(*options.child)
    results = {part: {} for part in options.parts}
    for part, rows in results.items():
        for name in options.models:
            rows[name] = (measure_density if part == "density" else measure_sampling)(name)
            print(part, name, rows[name], file=sys.stderr, flush=True)
    if options.json:
        options.json.write_text(json.dumps(results, indent=1))
    print(f"On {measure.machine()}.\n")
    if rows := results.get("density"):
        header = ["Model", "Compile, s: PyMC", "mode", "`sample`", "Call, us: PyMC", "mode", "`sample`", "Difference"]
        print(_table(header, rows, ("compile", "call"), lambda row: f"{row['difference']:.0e}"))
    if rows := results.get("sampling"):
        header = ["Model", "Model to draws, s: PyMC", "Croton", "Largest gap in means, in standard errors"]
        print(_table(header, rows, ("sample",), lambda row: f"{row['gap']:.1f} of {row['parameters']}"))
    return int(not all(row["difference"] <= 1e-9 for row in results.get("density", {}).values()))


if __name__ == "__main__":
    sys.exit(main())
