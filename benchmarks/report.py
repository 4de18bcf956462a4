"""Saved figures as Markdown tables and as a plot."""

import math
import statistics

NAMES = {
    "croton": "Croton",
    "baseline": "Baseline",
    "pytensor": "PyTensor",
    "jax": "JAX",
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


def _against_baseline(libraries, key):
    column = {
        "Time, as a multiple of the baseline's": lambda row: ratio(
            _figure(row, "croton", key), _figure(row, "baseline", key)
        )
    }
    return column if "baseline" in libraries else {}


def _verdict(row):
    return "**no**" if any("error" in figures for figures in row.values()) else "yes" if len(row) > 1 else "unchecked"


def _libraries(rows):
    return [library for library in NAMES if any(library in row for row in rows.values())]


def errors(run):
    rows = run["workloads"].items()
    return [f"{name}, {NAMES[lib]}: {got['error']}" for name, row in rows for lib, got in row.items() if "error" in got]


def _start_up(rows):
    for library in _libraries(rows):
        runs = [row[library] for row in rows.values() if "version" in row.get(library, {})]
        if runs:
            keys = ("import_seconds", "warm_up_seconds")
            yield [f"{NAMES[library]} {runs[0]['version']}"] + [
                number(statistics.median(run[key] for run in runs)) for key in keys
            ]


def markdown(run):
    rows = run["workloads"]
    libraries = _libraries(rows)

    def comparison(title, key, unit, extras):
        extras = _against_baseline(libraries, key) | extras
        header = ["Workload", *(NAMES[library] for library in libraries), *extras]
        lines = [
            [name, *(_cell(row, library, key, unit) for library in libraries), *(of(row) for of in extras.values())]
            for name, row in rows.items()
        ]
        return table(title, header, lines)

    calls = {"Lead over the fastest peer": lambda row: _lead(row, "call_seconds"), "Values agree": _verdict}
    compiles = {
        "Lead over the fastest peer": lambda row: _lead(row, "compile_seconds"),
        "Croton, cached": lambda row: _cell(row, "croton", "warm_seconds", 1),
        "Croton, building data and graph": lambda row: _cell(row, "croton", "build_seconds", 1),
    }
    parts = [
        f"{run['machine']}; cores: {run['cores']}; device: {run['device']}; scale: {run['scale']}; {run['date']}.\n",
        comparison("**A call, in microseconds**", "call_seconds", 1e-6, calls),
        comparison("**A cold compile and the first call, in seconds**", "compile_seconds", 1, compiles),
        comparison("**The process's peak memory, in MB**", "peak_bytes", 1e6, {}),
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
        for library, marker in zip([name for name in _libraries(rows) if name != "croton"], "osD^v"):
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
