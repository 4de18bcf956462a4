"""How a function is made and called: what repeats from call to call, and what its callers do with the results."""

from __future__ import annotations

import hashlib
import linecache
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from croton.compile.build import Build
from croton.graph.function_graph import variables_between
from croton.graph.leaves import array_key
from croton.graph.variables import SharedVariable, Variable
from croton.ops.branch import IfElse
from croton.ops.loop import Loop
from croton.profiling import syntax
from croton.profiling.measure.own_functions import is_python_op
from croton.profiling.measure.timed_graph import TimedGraph, described, line_of
from croton.profiling.measure.trials import speedup_of
from croton.profiling.record import Line, Observation
from croton.profiling.words import listed, place

_MANY_NODES, _MANY_GRADIENTS = 150, 20  # from one line; and for each of its own, from its gradients
_MOST_CONSTANTS = 40
_FEWEST_CALLS, _FEWEST_STEADY_ELEMENTS = 8, 400
_MOST_OF_THE_CALLS = 0.8


def outline(build: Build) -> Observation:
    """For comparing functions. The fingerprint is the same whatever the constants hold."""
    signature, positions = build.signature, {x: k for k, x in enumerate(build.order)}
    nodes = [(type(x.op).__name__, x.dtype, x.ndim, [positions.get(y) for y in x.inputs]) for x in build.order]
    constants = [x for x in build.order if x.known is not None and not x.origin.backward]
    constants.sort(key=lambda x: x.dtype[:5] != "float")
    details: dict[str, str | float] = {
        "nodes": len(build.order),
        "updates": len(signature.updates),
        "shared": " ".join(f"{id(storage):x}" for storage in signature.storages[:_MOST_CONSTANTS]),
        "constants": "|".join(map(_constant_text, constants[:_MOST_CONSTANTS])),
    }
    return Observation("graph", details=details, fingerprint=hashlib.sha256(repr(nodes).encode()).hexdigest()[:16])


def _unlike(order: Iterable[Variable]) -> set[Variable]:
    """One of each set that is computed alike: each call of `grad` makes its own copy of a line's stable forms."""
    firsts: dict[tuple[object, ...], Variable] = {}
    alike: dict[Variable, Variable] = {}
    for x in order:
        alike[x] = firsts.setdefault((type(x.op), *map(alike.get, x.inputs)), x) if x.owner else x
    return set(alike.values())


def observe_large_graph(build: Build) -> Iterator[Observation]:
    """The lines that made very much of it."""
    forward = [x for x in build.order if x.owner and not x.origin.backward and not x.free]
    counts, own = Counter(map(line_of, forward)), Counter(map(line_of, _unlike(build.order).intersection(forward)))
    backward = Counter(line_of(x) for x in build.order if x.origin.backward and not x.free)
    if again := sum(count for line, count in backward.items() if count >= _MANY_NODES + _MANY_GRADIENTS * own[line]):
        looped = (line for line, _ in counts.most_common() if "grad(" in linecache.getline(line.file, line.line))
        line = next(looped, Line(*build.origin[:2]))
        yield Observation("many-gradients", line, share=again / len(build.order), details={"nodes": again})
    # One call of a solver makes many nodes too.
    composite = {line_of(x) for x in build.order if isinstance(x.op, Loop | IfElse)}
    lines = {x for x, count in counts.items() if count >= _MANY_NODES and (x not in composite or syntax.loop_around(x))}
    if lines:
        line = max(lines, key=counts.__getitem__)
        loop = syntax.loop_around(line) or (line.line, line.line)
        lines |= {other for other in counts if other.file == line.file and loop[0] <= other.line <= loop[1]}
        made = sum(line_of(x) in lines for x in build.order)
        yield Observation(
            "many-nodes",
            line,
            share=made / len(build.order),
            details={"nodes": made, "lines": " ".join(str(x.line) for x in sorted(lines))},
        )


def _constant_text(x: Variable) -> str:
    value = np.asarray(x.known)
    digest = "" if value.size == 1 else hashlib.sha256(repr(array_key(value)).encode()).hexdigest()[:8]
    text = f"{value.item():.6g}" if value.size == 1 else f"an array of {value.size:,} ({digest})"
    return f"{text} at {place(line_of(x))}".replace("|", "?")


def observe_arguments(graph: TimedGraph) -> Iterator[Observation]:
    """Inputs that repeat, settle, grow, or are rows of one array."""
    samples, signature = graph.samples, graph.build.signature
    if len(samples.trends.samples) > 1 and not samples.trends.changed and not signature.updates:
        yield Observation("same-call")
    elif not signature.updates and (share := samples.trends.share_repeated()):
        yield Observation("repeated-calls", graph.profile.called_from, share=share)
    is_alone = signature.updates and not samples.trends.changed - set(signature.updates)
    if is_alone and (inputs := samples.inputs()) and (needed := samples.trends.settled_after(inputs)):
        yield Observation("settled-calls", graph.profile.called_from, details={"needed": needed})
    for position, sizes in samples.trends.growing().items():
        x = signature.inputs[position]
        made = signature.updates.get(position)
        line = graph.profile.called_from if made is None else line_of(made)
        yield Observation("growing-input", line, details={"input": described(x), "first": sizes[0], "last": sizes[-1]})
    for position, rows in samples.rows_of.items():
        if samples.trends.changes_in_each_call(position):
            yield graph.observation(
                "row-by-row", None, graph.total, argument=described(signature.inputs[position]), rows=rows
            )


def observe_results(graph: TimedGraph) -> Iterator[Observation]:
    """What the callers' source shows that they drop, or cut down."""
    samples, signature = graph.samples, graph.build.signature
    total = samples.sites.total()
    sites = [site for site, count in samples.sites.items() if site.span and count > 0.02 * total]
    if (
        sum(samples.sites[site] for site in sites) < _MOST_OF_THE_CALLS * total
        or not sites
        or signature.keys is not None
    ):
        return
    outputs, line = signature.outputs, max(sites, key=samples.sites.__getitem__).line
    if signature.single:
        if all(texts := [syntax.reduction_of_result(site) for site in sites]) and graph.size(outputs[0]) > 1:
            yield _reduced(graph, outputs[0], line, f"only {texts[0]}")
        return
    used = set().union(*(syntax.results_used(site, len(outputs)) for site in sites))
    if len(used) < len(outputs) and (used or signature.updates):
        kept = [*(x for k, x in enumerate(outputs) if k in used), *signature.updates.values()]
        wanted = set(variables_between(graph.leaves, kept))
        unneeded = [part for part in graph.parts if not any(graph.order[k] in wanted for k in part.origins)]
        names = listed([f"{k} (the {described(x)})" for k, x in enumerate(outputs) if k not in used])
        share = sum(part.seconds for part in unneeded) / graph.total
        yield Observation("unused-results", line, share=share, details={"results": names})
        largest = max((x for k, x in enumerate(outputs) if k not in used), key=graph.size)
        yield _reduced(graph, largest, line, "none")


def _reduced(graph: TimedGraph, result: Variable, line: Line, use: str) -> Observation:
    size = graph.size(result) * np.dtype(result.dtype).itemsize
    return Observation("reduced-result", line, details={"use": use, "shape": graph.shape_text(result), "bytes": size})


def observe_steady_work(graph: TimedGraph) -> Iterator[Observation]:
    """Inputs that were the same in every sampled call, though the compiler could not count on that."""
    samples, signature, calls = graph.samples, graph.build.signature, graph.profile.calls or 0
    moving = samples.trends.changed | set(signature.updates)
    if calls < _FEWEST_CALLS or not moving:
        return
    steady = {x for x, position in graph.leaves.items() if position not in moving}
    hidden = [
        x for x in graph.order if x in steady and (not isinstance(x, SharedVariable) or x.storage.turn.is_borrowed)
    ]
    for x in graph.order:
        if x not in graph.leaves and not is_python_op(x) and steady.issuperset(x.inputs):
            steady.add(x)
    parts = [
        part
        for part in graph.parts
        if part.step.calls >= calls / 2 and any(graph.order[k] in steady for k in part.origins)
    ]
    seconds = sum(
        part.seconds for part in parts if all(graph.order[k] in steady or not graph.order[k].ndim for k in part.origins)
    )
    held = {graph.leaves[x] for x in hidden if graph.size(x) >= _FEWEST_STEADY_ELEMENTS}
    speedup, remarks = speedup_of(graph.build, samples.inputs(), held=held) if held else (None, "")
    if seconds >= 0.2 * graph.total:
        heaviest = graph.heaviest(x for x in steady if x.owner)
        sources = [x for x in variables_between(graph.leaves, [heaviest]) if x in graph.leaves]
    else:
        heaviest = graph.heaviest(x for x in graph.order if x.owner)
        sources = [x for x in hidden if graph.leaves[x] in held]
    sources.sort(key=lambda x: -graph.size(x))
    how = "borrowed" if any(x in hidden for x in sources) else "set"
    how = how if all(isinstance(x, SharedVariable) for x in sources) else "argument"
    if sources:
        yield graph.observation(
            "steady-inputs", heaviest, seconds, inputs=listed([f"the {described(x)}" for x in sources]), how=how,
            samples=len(samples.trends.samples), speedup=speedup or 0.0, remarks=remarks,
        )  # fmt: skip


def observe_mode(graph: TimedGraph) -> Iterator[Observation]:
    if graph.build.mode == "FAST_COMPILE":
        speedup, _ = speedup_of(graph.build, graph.samples.inputs(), mode="FAST_RUN")
        yield Observation("quick-mode", Line(*graph.build.origin[:2]), details={"speedup": speedup} if speedup else {})
