"""What a profile says of a function on a device."""

import io

import numpy as np
import pytest
from gpu import cupy_double
from gpu.cases import normal

import croton
import croton.tensor as T
from croton.ifelse import ifelse
from croton.profiling.findings import diagnose
from croton.profiling.record import Kind, Peaks, Where, walk
from croton.profiling.reports.terminal import write_report
from croton.tensor.slinalg import cholesky


def source_of(step):
    lines = [line for operation in step.operations for line in operation.lines]
    with open(__file__) as file:
        text = file.readlines()
    return " ".join(text[line.line - 1] for line in lines if line.file == __file__)


def test_every_transfer_has_a_direction_a_size_a_line_and_a_reason(device):
    x, w = T.dmatrix("x"), croton.shared(9 * np.eye(3), "w")
    factor = cholesky(x + x.T + w)
    chosen = ifelse(factor.sum() > 0, T.exp(factor), factor)
    f = croton.function([x], chosen, device=device, profile=True)
    for _ in range(3):
        f(normal(3, 3))
    profile, counts = f.profile.total(), f._runner.executable.counts
    transfers = {step.reason: step for step in walk(profile.steps) if step.kind is Kind.TRANSFER}
    expected = {
        "the argument 'x'": ("to GPU", 3, "x + x.T + w"),
        "the shared variable 'w' was last set on the host": ("to GPU", 1, "x + x.T + w"),
        "cholesky has no device kernel, and runs on the CPU": ("to host", 3, "cholesky("),
        "cholesky ran on the CPU, and its result is used on the device": ("to GPU", 3, "factor.sum()"),
        "the condition of an ifelse was computed on the device": ("to host", 3, "ifelse("),
        "the results": ("to host", 3, "croton.function("),
    }
    assert transfers.keys() == expected.keys()
    for reason, (direction, calls, text) in expected.items():
        step = transfers[reason]
        assert (step.direction, step.calls) == (direction, calls) and text in source_of(step)
    assert sum(step.bytes for step in transfers.values()) == counts.bytes_up + counts.bytes_down
    assert (profile.calls, profile.launches, profile.synchronisations) == (3, counts.launches, 9)
    places = {step.name: step.where for step in walk(profile.steps)}
    assert (places["cholesky"], places["exp"]) == (Where.PYTHON, Where.GPU)
    (branch,) = [step for step in profile.steps if step.kind is Kind.BRANCH]
    assert [body.runs for body in branch.bodies] == [3, 0]
    on_device = [event for event in profile.timeline if event.lane != "host"]
    assert len(on_device) == counts.launches + counts.uploads + counts.downloads < len(profile.timeline)
    write_report([profile], report := io.StringIO())
    assert "cholesky" in report.getvalue()


def test_loops_report_their_steps(quick_device):
    x = T.dvector()
    scalar, _ = croton.scan(lambda value, old: T.tanh(old + value), [x], [x[0]], name="filter")
    vector, _ = croton.scan(lambda old: T.tanh(old[::-1]), [], [scalar], n_steps=4, name="mix")
    f = croton.function([x], vector[-1], device=quick_device, profile=True)
    f(normal(7))
    f.profile.reset()
    f(normal(50))
    loops = {step.name: step.bodies[0].runs for step in walk(f.profile.total().steps) if step.kind is Kind.LOOP}
    assert loops == {"scalar scan filter": 50, "scan mix": 4}


@pytest.mark.parametrize(
    ("length", "finding", "verdict"),
    [(10, "small-gpu-work", "would start to pay at"), (200_000, "transfers", "faster at any size")],
)
def test_findings_fire_on_our_own_profiles(length, finding, verdict, quick_device):
    x = T.fvector("x")
    states, _ = croton.scan(lambda old: T.tanh(old[::-1]), [], [x], n_steps=8)
    f = croton.function([x], states[-1], device=quick_device, profile=True)
    f(np.ones(length, "float32"))
    profile = f.profile.total()
    # The steps and counts are real. The times are set, so that the test does not depend on this machine.
    for step in reversed(list(walk(profile.steps))):
        rate = {Where.TRANSFER: 1e10, Where.GPU: 5e11}.get(step.where)
        own = 5e-6 * step.calls + (step.bytes or 0) / rate if rate else 0.0
        step.seconds = own + sum(inner.seconds for body in step.bodies for inner in body.steps)
    profile.seconds, profile.overhead_seconds = sum(step.seconds for step in profile.steps), 0.0
    profile.cpu_peaks, profile.gpu_peaks = Peaks(200, 100), Peaks(5000, 500)
    assert verdict in {found.id: found.evidence for found in diagnose([profile])[0]}[finding]


def test_a_function_that_takes_device_arrays_can_be_profiled(cuda_double):
    x = T.dvector()
    f = croton.function([x], x + 1, device=cuda_double, profile=True)
    f(cupy_double.asarray(np.ones(3)))
    assert [step.where for step in f.profile.total().steps] == [Where.GPU]
