"""How Croton's costs grow with the graph, the data and the cores. Prints Markdown."""

import argparse
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing
from importlib.util import find_spec
from pathlib import Path

from benchmarks import synthetic
from benchmarks.measure import Failure, Settings, Worker, machine, measure, start, time_in_turns, usable_cores
from benchmarks.report import NAMES, number, ratio, table
from benchmarks.wide import PROGRAMS
from benchmarks.workloads import WORKLOADS


def croton_on(workload, *settings, calls=False):
    """Croton's figures under each of the settings, with call times taken in turns if asked for."""
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as running:
        workers = [
            running.enter_context(closing(Worker("croton", workload, each, Path(scratch, str(k)))))
            for k, each in enumerate(settings)
        ]
        if calls:
            time_in_turns(workers)
        return [worker.figures for worker in workers]


def megabytes(figures, key="model_bytes"):
    return number(figures[key] / 1e6)


def compile_time(options):
    rows = []
    for kind in ("chain", "terms", "layers", "branches"):
        runs = [croton_on(kind, Settings(scale=nodes))[0] for nodes in options.nodes]
        growth = ratio(*(run["compile_seconds"] / run["nodes"] for run in (runs[-1], runs[0])))
        rows.append([kind, *(f"{number(run['compile_seconds'])} ({run['nodes']:,})" for run in runs), growth])
    header = ["Graph", *(f"About {nodes:,}" for nodes in options.nodes), "Time per node, last over first"]
    return table("**A cold compile, in seconds (and nodes)**", header, rows)


def import_time(options):
    script = "from time import perf_counter as now; a = now(); import numpy; b = now(); import croton"
    script += "; print(b - a, now() - b)"
    runs = [start([sys.executable, "-c", script], 1, stdout=subprocess.PIPE).communicate()[0].split() for _ in range(9)]
    row = ["Milliseconds", *(number(1e3 * statistics.median(map(float, times))) for times in zip(*runs))]
    return table("**Importing**", ["", "NumPy", "Croton, after NumPy"], [row])


def call_overhead(options):
    results = measure("trivial", ["croton"] + ["pytensor"] * bool(find_spec("pytensor")), Settings(), warm=False)
    for figures in results.values():
        if "error" in figures:
            raise Failure(figures["error"])
    rows = [[NAMES[library], number(figures["call_seconds"] * 1e6)] for library, figures in results.items()]
    return table("**`x + 1` on four numbers** (PyTensor with `trust_input`)", ["Library", "Microseconds"], rows)


def threads(options):
    if len(usable_cores()) < 2:
        return "Threads were not measured: this process may use one core only.\n"
    rows = []
    usual = [("pulsar", 10), ("pulsar", 1), ("ratings_wide", 1)]
    for workload, scale in [(name, 2) for name in options.workloads] if options.workloads else usual:
        runs = croton_on(workload, Settings(scale), Settings(scale, cores=2), calls=True)
        one, two = (run["call_seconds"] * 1e6 for run in runs)
        rows.append([f"{workload}, scale {scale}", number(one), number(two), ratio(one, two)])
    return table("**Threads: a call, in microseconds**", ["Workload", "One core", "Two cores", "Gain"], rows)


def more_data(options):
    rows = []
    for workload in options.workloads or WORKLOADS:
        small, large = croton_on(workload, Settings(1), Settings(10), calls=True)
        row = [workload, ratio(large["call_seconds"], small["call_seconds"]), megabytes(small), megabytes(large)]
        rows.append([*row, megabytes(large, "peak_bytes")])
    header = [
        "Workload",
        "Growth in call time",
        "Model's MB, scale 1",
        "Model's MB, scale 10",
        "Process's MB, scale 10",
    ]
    return table("**Ten times the data**", header, rows)


def large_pulsar(options):
    (run,) = croton_on("pulsar", Settings(scale=200), calls=True)
    data = 200 * 100 * 1024 * 2 * 4
    row = ["20,000", number(data / 1e6), megabytes(run), number(run["call_seconds"] * 1e3)]
    return table("**`pulsar` at scale 200**", ["Light curves", "Data, MB", "Model's MB", "Call, ms"], [row])


def loop_memory(options):
    lengths = (2_500, 40_000)
    rows = [["(the size of all states)", *(number(steps * synthetic.STATE_SIZE * 8 / 1e6) for steps in lengths)]]
    kinds = {"last_state": "last state only", "full_history": "gradient, `scan`"}
    for kind, label in (kinds | {"checkpoints": "gradient, `scan_checkpoints`"}).items():
        rows.append([label, *(megabytes(croton_on(kind, Settings(steps))[0]) for steps in lengths)])
    header = ["Result", *(f"{steps:,} steps" for steps in lengths)]
    return table(f"**A loop over a state of {synthetic.STATE_SIZE:,} numbers: the model's MB**", header, rows)


STUDIES = {
    study.__name__: study
    for study in (compile_time, import_time, call_overhead, threads, more_data, large_pulsar, loop_memory)
}


def main(words=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("studies", nargs="*", help=f"all by default: {', '.join(STUDIES)}")
    parser.add_argument("--nodes", nargs="+", type=int, default=[1000, 4000, 16000], help="for compile_time")
    parser.add_argument("--workloads", nargs="+", choices=[*WORKLOADS, *PROGRAMS], help="for more_data and threads")
    options = parser.parse_args(words)
    if unknown := [name for name in options.studies if name not in STUDIES]:
        parser.error(f"there is no study {unknown[0]}")
    print(f"{machine()}.\n")
    failed = False
    for name in options.studies or STUDIES:
        try:
            print(STUDIES[name](options), flush=True)
        except Failure as failure:
            failed = True
            print(f"{name} failed: {failure}", file=sys.stderr)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
