"""Saved figures as Markdown tables and as a plot."""

import math
import statistics
from typing import NamedTuple

from benchmarks.by_hand import COMPILER
from benchmarks.wide import PROGRAMS

NAMES = {
    "croton": "Croton",
    "baseline": "Baseline",
    "pytensor": "PyTensor",
    "jax": "JAX",
    "hand": "By hand",
    "theano": "Theano",
    "reference": "NumPy reference",
}


def number(value):
    """Three significant digits, or all of the whole ones."""
    if value is None:
        return ""
    return f"{value:,.{max(2 - math.floor(math.log10(value)), 0) if value > 0 else 0}f}"


def ratio(theirs, ours):
    return f"{number(theirs / ours)}x" if theirs and ours else ""


def table(title, header, rows):
    lines = [header, ["---"] + ["--:"] * (len(header) - 1), *rows]
    return f"{title}\n\n" + "\n".join(f"| {' | '.join(line)} |" for line in lines) + "\n"


def _figure(row, library, key):
    return row.get(library, {}).get(key)


def _cell(row, library, key, unit):
    value = _figure(row, library, key)
    if value is None:
        return "failed" if _figure(row, library, "error") else ""
    return number(value / unit) + ("†" if key != "call_seconds" and row[library].get("reused") else "")


def _lead(row, key):
    peers = [
        figures[key] for library, figures in row.items() if library not in ("croton", "baseline") and key in figures
    ]
    return ratio(min(peers, default=None), _figure(row, "croton", key))


def _verdict(row):
    return "**no**" if any("error" in figures for figures in row.values()) else "yes" if len(row) > 1 else "unchecked"


def _libraries(rows):
    return [library for library in NAMES if any(library in row for row in rows.values())]


def errors(run):
    rows = run["workloads"].items()
    return [f"{name}, {NAMES[lib]}: {got['error']}" for name, row in rows for lib, got in row.items() if "error" in got]


def _start_up(rows):
    for library in _libraries(rows):
        runs = [row[library] for row in rows.values() if _figure(row, library, "version")]
        if runs:
            keys = ("import_seconds", "warm_up_seconds")
            yield [f"{NAMES[library]} {runs[0]['version']}"] + [
                number(statistics.median(run[key] for run in runs)) for key in keys
            ]


class Ratio(NamedTuple):
    """A column of one library's figure over another's."""

    key: str
    above: str
    below: str

    def figures(self, row):
        return _figure(row, self.above, self.key), _figure(row, self.below, self.key)

    def __call__(self, row):
        return ratio(*self.figures(row))

    def summary(self, rows):
        """The geometric mean and the case worst for Croton, of the rows that have both figures."""
        pairs = {name: self.figures(row) for name, row in rows.items()}
        ratios = {name: above / below for name, (above, below) in pairs.items() if above and below}
        if not ratios:
            return "", ""
        worst = (max if self.above == "croton" else min)(ratios, key=ratios.get)
        return f"{number(statistics.geometric_mean(ratios.values()))}x", f"{number(ratios[worst])}x ({worst})"


def _comparison(title, rows, key, unit, extras, summarised=False):
    libraries = [library for library in _libraries(rows) if (library, key) != ("hand", "compile_seconds")]
    if "baseline" in libraries:
        extras = {"As a multiple of the baseline's": Ratio(key, "croton", "baseline")} | extras
    lines = [
        [name, *(_cell(row, library, key, unit) for library in libraries), *(of(row) for of in extras.values())]
        for name, row in rows.items()
    ]
    if summarised:
        summaries = [of.summary(rows) if isinstance(of, Ratio) else ("", "") for of in extras.values()]
        for label, *cells in zip(("**Geometric mean**", "**Worst**"), *summaries):
            lines.append([label, *[""] * len(libraries), *cells])
    return table(title, ["Workload", *(NAMES[library] for library in libraries), *extras], lines)


_AROUND_A_COMPILE = {
    "Croton, cached": lambda row: _cell(row, "croton", "warm_seconds", 1),
    "Croton, building data and graph": lambda row: _cell(row, "croton", "build_seconds", 1),
}


def _workload_tables(rows):
    calls = {"Lead over the fastest peer": lambda row: _lead(row, "call_seconds"), "Values agree": _verdict}
    compiles = {"Lead over the fastest peer": lambda row: _lead(row, "compile_seconds"), **_AROUND_A_COMPILE}
    yield _comparison("**A call, in microseconds**", rows, "call_seconds", 1e-6, calls)
    yield _comparison("**A cold compile and the first call, in seconds**", rows, "compile_seconds", 1, compiles)
    yield _comparison("**The process's peak memory, in MB**", rows, "peak_bytes", 1e6, {})


def _wide_tables(rows, no_compiler):
    calls = {
        "Lead over JAX": Ratio("call_seconds", "jax", "croton"),
        "Time over hand-written": Ratio("call_seconds", "croton", "hand"),
        "Compile lead over JAX": Ratio("compile_seconds", "jax", "croton"),
        "Values agree": _verdict,
    }
    yield _comparison("**The wide set: a call, in microseconds**", rows, "call_seconds", 1e-6, calls, summarised=True)
    if "hand" in _libraries(rows):
        yield f"By hand is C on one thread (`{' '.join(COMPILER)}`), or NumPy and LAPACK for gaussian_process.\n"
    if no_compiler:
        yield f"There was no C compiler (`{COMPILER[0]}`), so the hand-written C was left out.\n"
    title = "**The wide set: a cold compile and the first call, in seconds**"
    yield _comparison(title, rows, "compile_seconds", 1, _AROUND_A_COMPILE)
    title = "**The wide set: growth of peak memory over the compile and all calls, in MB**"
    yield _comparison(title, rows, "growth_bytes", 1e6, {})


def markdown(run):
    rows = run["workloads"]
    wide = {name: row for name, row in rows.items() if name in PROGRAMS}
    others = {name: row for name, row in rows.items() if name not in PROGRAMS}
    parts = [
        f"{run['machine']}; cores: {run['cores']}; device: {run['device']}; scale: {run['scale']}; {run['date']}.\n",
        *(_workload_tables(others) if others else ()),
        *(_wide_tables(wide, run.get("no_compiler")) if wide else ()),
        table("**Once in a process, in seconds**", ["Library", "Import", "First function, cold"], _start_up(rows)),
    ]
    if any(figures.get("reused") for row in rows.values() for figures in row.values()):
        parts.append("† From an earlier run with empty caches.\n")
    return "\n".join(parts)


def plot(run, path):
    """Each library's time as a multiple of Croton's."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    rows = {name: row for name, row in run["workloads"].items() if _figure(row, "croton", "call_seconds")}
    figure = Figure(figsize=(9, 1.3 + 0.32 * len(rows)), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for panel, key, title in zip(panels, ("call_seconds", "compile_seconds"), ("A call", "A cold compile")):
        panel.axvline(1, color="black", linewidth=1.5, label="Croton")
        for library, marker in zip([name for name in _libraries(rows) if name not in ("croton", "hand")], "osD^v"):
            times = [(_figure(row, library, key) or math.nan) / row["croton"][key] for row in rows.values()]
            panel.plot(times, range(len(rows)), marker, label=NAMES[library])
        panel.set(title=title, xscale="log", xlabel="time as a multiple of Croton's (right of the line is slower)")
        panel.xaxis.set_major_formatter("{x:g}x")
        panel.xaxis.set_minor_formatter("")
        panel.grid(color="0.9")
    panels[0].set_yticks(range(len(rows)), list(rows))
    panels[0].invert_yaxis()
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "croton"}):
        figure.savefig(path, metadata={"Date": None} if str(path).endswith(".svg") else None)
