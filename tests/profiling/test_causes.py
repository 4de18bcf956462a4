"""Findings from limits, on real graphs. Steps are given the time that their counts imply, so no test needs a clock."""

import linecache
from dataclasses import replace

import numpy as np
import pytest
from profiling import samples

import croton
import croton.tensor as T
from benchmarks.mistakes import MISTAKES
from croton.profiling import limits, record
from croton.profiling.findings import diagnose
from croton.profiling.measure import trials
from croton.profiling.measure.native import NativeProbe
from croton.profiling.record import Buffer, Cause, Kind, Trial, walk
from croton.profiling.verdict import verdict

rng = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def modelled_times(monkeypatch):
    fill = NativeProbe.fill_profile

    def timed(steps):
        for step in steps:
            cost = sum(x.cost for x in step.operations) if step.kind is Kind.KERNEL else 50
            counted = step.flops if step.dtype.startswith("float") else None
            own = max(counted or 2 * cost * limits.elements(step), step.bytes or 0) if step.calls else 0
            step.seconds = own / 1e10 + sum(timed(body.steps) for body in step.bodies)
        return sum(step.seconds for step in steps)

    def fill_profile(probe, profile):
        fill(probe, profile)
        profile.seconds, profile.overhead_seconds, profile.timer_seconds = timed(profile.steps), 0.0, None

    monkeypatch.setattr(NativeProbe, "fill_profile", fill_profile)
    monkeypatch.setattr("croton.profiling.measure.native._AFFORDABLE", 100)
    monkeypatch.setattr("croton.profiling.measure.examination.LEAST_SECONDS", 0)
    monkeypatch.setattr("croton.profiling.measure.examination.peaks_of", lambda _: samples.PEAKS)
    # A trial gains if the compiler made something of the data.
    monkeypatch.setattr(trials, "_compare", lambda _, old, new: Trial("", 9.0 if new.remarks() else None))


def examined(run):
    with record() as stats:
        run()
    profiles = stats.profiles()
    assert not [note for profile in profiles for note in profile.notes if "failed" in note]
    for profile in profiles:
        profile.compile_seconds, profile.processor_share = None, 1.0
    return profiles


def findings_of(run):
    return sorted((x for found in diagnose(examined(run)) for x in found), key=lambda x: -x.gain_seconds)


@pytest.mark.parametrize(
    ("name", "repeats", "line"),
    [
        ("one_row_at_a_time", 100, "for row in rows"),
        ("validation_each_step", 50, "check(data)"),
        ("factor_in_each_call", 8, "cholesky"),
        ("repeated_rows_as_arguments", 8, "softplus"),
        ("hessian_dropped", 2, "[0]"),
        ("all_steps_returned", 1, "[-1]"),
        ("distances_by_broadcast", 1, "x[:, None]"),
        ("ranks_by_pairs", 1, "x[:, None]"),
        ("low_rank_in_full", 1, "factors @ factors.T"),
        ("groups_by_mask", 1, "T.eq"),
        ("whole_table_updated", 1, "slope"),
        ("fixed_point_without_a_stop", 1, "scan"),
        ("training_without_a_stop", 1000, "step()"),
        ("kronecker_in_full", 1, "kron"),
        ("called_for_each_result", 100, "f(k / 10)"),
        ("exponential_for_equal_gaps", 1, "expm"),
        ("jacobian_row_by_row", 1, "scan"),
        ("transform_of_prime_length", 1, "rfft"),
        ("running_sum_by_product", 1, "np.tri"),
        ("sorted_for_the_largest", 1, "T.sort"),
        ("all_rows_for_a_batch", 1, "[rows]"),
        ("jacobian_times_a_vector", 1, "jacobian"),
        ("indexed_before_the_work", 1, "table[index]"),
        ("prefix_summed_again", 1, "x[: t + 1]"),
        ("least_squares_by_pinv", 1, "pinv"),
        ("costly_side_seldom_taken", 1, "switch"),
        ("history_joined_each_time", 200, "concatenate"),
        ("buffer_shifted_each_time", 2, "concatenate"),
        ("square_factors", 1, "svd"),
        ("counts_multiplied", 1, "links @ links"),
        ("moving_sum", 1, "convolve"),
        ("solved_at_too_many_times", 1, "odeint"),
    ],
)
def test_the_first_finding_names_the_cause_and_goes_when_it_is_mended(name, repeats, line):
    id, case = MISTAKES[name]
    first = findings_of(lambda: case(False, repeats))[0]
    assert first.id == id
    assert line in linecache.getline(first.line.file, first.line.line)
    assert id not in [x.id for x in findings_of(lambda: case(True, repeats))]


def test_a_jacobian_taken_along_its_long_side_is_found():
    p, t = T.dvector(), T.dvector()
    curve = p[0] * T.sin(p[1] * t + p[2])
    by_rows, _ = croton.scan(lambda k: croton.grad(curve[k], p), T.arange(t.shape[0]))
    slow, mended = (croton.function([p, t], x) for x in (by_rows, T.jacobian(curve, p)))
    arguments = rng.normal(size=3), rng.normal(size=3000)
    assert findings_of(lambda: slow(*arguments))[0].id == "many-sweeps"
    assert "many-sweeps" not in [x.id for x in findings_of(lambda: mended(*arguments))]


def test_the_masks_of_a_gradient_are_not_blamed_on_the_user():
    x, centres = T.dmatrix(), croton.shared(rng.normal(size=(50, 32)))
    cost = T.log(T.exp(-((x[:, None] - centres[None]) ** 2).sum(2) / 200).sum(1)).mean()
    f = croton.function([x], [cost, croton.grad(cost, centres)])
    assert [x.id for x in findings_of(lambda: f(rng.normal(size=(200, 32))))] == ["expansion"]


def test_picking_each_rows_label_does_not_make_a_classifier_wasteful():
    x, labels, weights = T.dmatrix(), T.lvector(), [croton.shared(rng.normal(size=s)) for s in ((200, 200), (200, 10))]
    scores = T.nnet.logsoftmax(T.tanh(x @ weights[0]) @ weights[1])
    loss = -scores[T.arange(labels.shape[0]), labels].mean()
    f = croton.function([x, labels], croton.grad(loss, weights))
    assert not findings_of(lambda: f(rng.normal(size=(256, 200)), rng.integers(10, size=256)))


def test_work_that_needs_all_pairs_is_no_finding():
    points, x = T.dmatrix(), T.dvector()
    apart = points[:, None] - points[None]
    forces = (apart / ((apart**2).sum(2, keepdims=True) + 0.1) ** 1.5).sum(1)
    density = T.exp(-((x[:, None] - x[None]) ** 2)).mean(1)
    assert not findings_of(lambda: croton.function([points], forces)(rng.normal(size=(300, 3))))
    kernel = T.exp(-((x[:, None] - x[None]) ** 2)) + x[0] ** 2 * T.eye(400)
    slope = croton.function([x], croton.grad(T.sin(kernel).sum(), x))
    assert not findings_of(lambda: slope(rng.normal(size=400)))
    assert not findings_of(lambda: croton.function([x], density)(rng.normal(size=500)))


def test_a_sliding_window_and_a_rolled_state_do_not_grow():
    x = T.dvector()
    windows, _ = croton.scan(lambda t, total: total / 2 + T.exp(x[t : t + 50]).sum(), T.arange(200), np.float64(0))
    rolled, _ = croton.scan(lambda u: T.sin(T.roll(u, 1)), outputs_info=x, n_steps=200)
    (profile,) = examined(lambda: croton.function([x], [windows, rolled[-1]])(rng.normal(size=250)))
    assert "growing-loop" not in [x.kind for x in profile.observations]


def test_calls_that_are_all_alike_are_a_finding_only_beside_others():
    x, values = T.dvector(), rng.normal(size=5000)
    heavy, light = croton.function([x], T.sin(T.exp(x)).sum()), croton.function([x], x.max())
    assert not findings_of(lambda: [heavy(values) for _ in range(20)])
    assert findings_of(lambda: [(heavy(values), light(values + k)) for k in range(20)])[0].id == "same-call"


def test_a_row_that_stays_for_many_calls_is_no_loop_over_rows():
    x, a, rows = T.dvector(), T.dscalar(), rng.normal(size=(60, 500))
    f = croton.function([x, a], T.exp(a * x).sum())
    (profile,) = examined(lambda: [f(row, k / 10) for row in rows for k in range(5)])
    assert "row-by-row" not in [x.kind for x in profile.observations]


def test_a_result_that_is_read_later_is_not_unused():
    x = T.dvector()
    f = croton.function([x], [x.sum(), T.exp(T.sin(x)).sum()])

    def reads_both():
        total, costly = f(np.ones(5000))
        return total + costly

    def reads_one():
        total, _never_read = f(np.ones(5000))
        return total

    assert not findings_of(reads_both)
    assert findings_of(reads_one)[0].id == "unused-results"


def test_the_compiler_records_what_hinders_a_kernel():
    x, m, index = T.dvector(), T.dmatrix(), T.lvector()
    f = croton.function([x, m, index], [x[index], m[:, 0] * 2, T.erfinv(x)])
    (profile,) = examined(lambda: f(np.zeros(100), np.zeros((70, 30)), np.zeros(90, int)))
    causes = {cause for step in walk(profile.steps) for cause in step.causes}
    assert causes >= {Cause("gather", 800), Cause("stride", 240, "given"), Cause("scalar function", name="erfinv")}


def test_denormals_are_seen_in_an_argument_and_in_a_loop():
    x = T.fvector("x")
    decayed, _ = croton.scan(lambda u: u * np.float32(0.5), outputs_info=x, n_steps=130)
    for output, value, has_denormals in ((x * 3, 1e-40, True), (decayed[-1], 1.0, True), (x * 3, 1.0, False)):
        (profile,) = examined(lambda: croton.function([x], output)(np.full(3000, value, "float32")))  # noqa: B023
        for step in walk(profile.steps):
            step.seconds *= 1000
        profile.seconds *= 1000
        assert ("denormals" in [x.id for x in diagnose([profile])[0]]) == has_denormals


def slow_step(factor, *causes, **fields):
    """One that takes `factor` times what its memory traffic needs."""
    step = samples.step(0, "sum", 0.1 * factor, bytes=10**9, flops=10**8, shapes=[(10**5,)], causes=causes)
    return samples.function(step, **fields)


@pytest.mark.parametrize(
    ("cause", "id"),
    [
        (Cause("stride", 8000, "given"), "strided-access"),
        (Cause("gather", 10**8), "scattered-access"),
        (Cause("row", 2), "short-rows"),
        (Cause("scalar function", name="kv"), "scalar-function"),
        (Cause("serial"), "unexplained-gap"),
    ],
)
def test_a_gap_is_a_finding_whose_cause_sharpens_its_words(cause, id):
    (finding,) = diagnose([slow_step(40, cause)])[0]
    assert finding.id == id and "40x" in finding.evidence and finding.gain.startswith("at most")
    assert not diagnose([slow_step(3, cause)])[0]


def test_a_busy_machine_is_not_blamed_on_the_program():
    assert not diagnose([slow_step(40, processor_share=0.25)])[0]


@pytest.mark.parametrize(
    ("profile", "words"),
    [
        (slow_step(1.4), "runs within 1.4x of this machine's memory bandwidth"),
        (slow_step(9), "That is unexplained. Next,"),
        (slow_step(9, Cause("gather", 800)), "because it reads elements one by one"),
        (slow_step(9, buffers=[Buffer("result", 10**7)]), "unexplained"),
        (replace(slow_step(9, buffers=[Buffer("result", 10**8)]), calls=10), "writing a very large result"),
        (slow_step(1.4, cpu_peaks=None), "no limit is known"),
    ],
)
def test_the_verdict_is_earned(profile, words):
    text = verdict(profile, diagnose([profile])[0])
    assert words in text
    assert ("within" in text) == ("within" in words)


def test_a_search_is_not_called_a_sort():
    table, wanted = np.linspace(0, 1, 1000), rng.random(200_000)
    x = T.dvector("x")
    found = findings_of(lambda: croton.function([x], T.searchsorted(table, x)[:3])(wanted))
    assert not [finding for finding in found if "sort" in finding.title]


def test_each_direction_of_a_convolution_counts_the_same_arithmetic():
    image, filters = T.dtensor4(), T.dtensor4()
    cost = (T.nnet.conv2d(image, filters) ** 2).sum()
    f = croton.function([image, filters], croton.grad(cost, [image, filters]), profile=True)
    f(np.ones((2, 3, 10, 10)), np.ones((4, 3, 5, 5)))
    assert [x.flops for x in f.profile.total().steps if x.kind is Kind.LIBRARY] == [2 * (2 * 4 * 6 * 6) * 75] * 3
