"""Theano's layout, for eyes and scripts that are used to it. ``croton explain`` reads it too."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from croton.profiling import analysis
from croton.profiling.findings import Finding, diagnose
from croton.profiling.record import Kind, Profile, Step, walk
from croton.profiling.words import percent, printable

_COLUMNS = "<% time> <sum %> <apply time> <time per call>"


def classic_report(profiles: Sequence[Profile], most_ops: int = 20, most_applies: int = 20) -> str:
    """The header, Class, Ops, Apply, Memory and Scan Op sections of each profile."""
    lines: list[str] = []
    for profile, findings in zip(profiles, diagnose(profiles)):
        lines += [*_header(profile), *_tables(profile, most_ops, most_applies), *_memory(profile), *_tips(findings)]
        for loop in walk(profile.steps):
            if loop.kind is Kind.LOOP and loop.bodies and not profile.foreign:
                inner = _loop_profile(loop)
                lines += [*_header(inner), *_tables(inner, most_ops, most_applies)]
    return "\n".join(map(printable, lines)) + "\n"


def _loop_profile(loop: Step) -> Profile:
    body = loop.bodies[0]
    inside = analysis.seconds_of(body.steps)
    profile = Profile(loop.name, scope="loop", calls=loop.calls, iterations=body.runs, steps=body.steps)
    return replace(profile, seconds=loop.seconds, vm_seconds=inside)


def _header(profile: Profile) -> Iterator[str]:
    seconds, inside = profile.seconds, profile.vm_seconds

    def part(value: float) -> str:
        return f"{value:e}s ({percent(value, seconds or 0):.3f}%)"

    yield f"Scan Op profiling ( {profile.name} )" if profile.scope == "loop" else "Function profiling"
    yield from ("=" * 18, f"  Message: {profile.name}")
    if profile.scope == "loop":
        if seconds is not None:
            steps = f"for a total of {profile.iterations} steps"
            yield from (f"  Time in {profile.calls} calls of the op ({steps}) {seconds:e}s", "")
        if seconds is not None and inside is not None:
            yield f"  Total time spent in calling the VM {part(inside)}"
            yield f"  Total overhead (computing slices..) {part(max(seconds - inside, 0))}"
    elif seconds is not None:
        yield f"  Time in {profile.calls} calls to Function.__call__: {seconds:e}s"
        if inside is not None:
            yield f"  Time in Function.fn.__call__: {part(inside)}"
        if profile.step_seconds is not None or not profile.foreign:
            yield f"  Time in thunks: {part(analysis.step_seconds(profile))}"
    if profile.compile_seconds is not None:
        yield f"  Total compile time: {profile.compile_seconds:e}s"
        if profile.nodes is not None:
            yield f"    Number of Apply nodes: {profile.nodes}"
        for phase, time in profile.compile_phases.items():
            name = {"optimise": "Optimizer", "link": "Linker"}.get(phase, phase)
            yield f"    {profile.producer} {name} time: {time:e}s"
    yield ""


def _tables(profile: Profile, most_ops: int, most_applies: int) -> Iterator[str]:
    total = analysis.step_seconds(profile)
    applies = [step for step in profile.steps if not step.printed or step.printed.node_id is not None]
    tables = (
        ("Class", "<type> <#call> <#apply>", "Class", "Classes", analysis.classes(profile), most_ops),
        ("Ops", "<type> <#call> <#apply>", "Op", "Ops", analysis.ops(profile), most_ops),
        ("Apply", "<#call> <id>", "Apply", "Apply instances", analysis.heaviest_first(applies), most_applies),
    )
    for title, columns, singular, plural, rows, most in tables:
        if not rows:
            continue
        yield from (title, "-" * (6 if title == "Apply" else 3), f"{_COLUMNS} {columns} <{singular} name>")
        running = 0.0
        for row in rows[:most]:
            running += (share := analysis.percent_of(row, total))
            each = row.seconds / row.calls if row.calls else 0.0
            figures = f"  {share:4.1f}%   {min(running, 100):5.1f}%    {row.seconds:8.3f}s       {each:.2e}s"
            yield figures + (_apply_end(row) if title == "Apply" else _group_end(row))
        rest = max(total - analysis.seconds_of(rows[:most]), 0.0)
        count = "" if profile.foreign else f"{len(rows[most:])} "  # a foreign table's other rows were never seen
        yield f"   ... (remaining {count}{plural} account for {percent(rest, total):6.2f}%({rest:.2f}s) of the runtime)"
        yield ""


def _group_end(row: Step) -> str:
    return f"     {analysis.implementation(row):<2} {row.calls:>7} {analysis.node_count(row):>7}   {row.name}"


def _apply_end(step: Step) -> str:
    if step.printed:
        return f" {step.calls:>6} {step.printed.node_id:>5}   {step.name}({step.printed.arguments})"
    return f" {step.calls:>6} {step.id:>5}   {step.name}({', '.join(f'#{read}' for read in step.reads)})"


def _memory(profile: Profile) -> Iterator[str]:
    if profile.peak_bytes is None:
        return
    yield from ("Memory Profile", "---", "    Max peak memory with current setting")
    yield from (f"        CPU + GPU: {round(profile.peak_bytes / 1024)}KB", "---", "")
    yield "    <Sum apply outputs (bytes)> <Apply outputs shape> <created/inplace/view> <Apply node>"
    for buffer in sorted(profile.buffers, key=lambda buffer: -buffer.bytes)[:20]:
        yield f"    {buffer.bytes:>10}B  [{'' if buffer.shape is None else buffer.shape}] c {buffer.name}"
    yield ""


def _tips(findings: list[Finding]) -> Iterator[str]:
    if findings:
        yield "Here are tips from Croton"
        yield from (f"  - [{finding.id}] {finding.title}. {finding.change}" for finding in findings)
        yield ""
