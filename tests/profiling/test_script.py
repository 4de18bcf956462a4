"""The wall time of a script: whose it is, what is found in it, and how it is reported."""

import io
import json
import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from profiling import samples
from scipy import optimize

import croton
import croton.tensor as T
from croton.profiling import ProfileError, merge, record, whole, write_report
from croton.profiling.diff import compare
from croton.profiling.loading import parse
from croton.profiling.record import Line, Profile
from croton.profiling.reports.files import render
from croton.profiling.sampler import _correct_calls
from croton.profiling.script import Activity, Profiles, Script, Use
from croton.profiling.stacks import doing, frames_from


def deepest(run):
    """What the sampler would make of the deepest stack that `run` reaches, and of the last."""
    seen, outer = [], {sys._getframe()}
    sys.setprofile(lambda frame, event, _: event == "call" and seen.append(list(frames_from(frame, outer))))
    try:
        run()
    finally:
        sys.setprofile(None)
    return doing(max(seen, key=len))


def test_each_kind_of_work_has_its_owner_and_its_line(tmp_path, monkeypatch):
    x, weights = T.dvector(), croton.shared(np.ones(3))
    cost = (T.exp(x) * weights).sum()
    croton.function([x], [cost, croton.grad(cost, x)])
    f = croton.function([x], croton.as_op([T.dvector], [T.dvector])(lambda v: np.append(v, 1))(x), profile=True)
    for _ in range(3):
        f(np.ones(3))
    (tmp_path / "a_new_module.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    for use, run in [
        (Use.BUILDING, lambda: T.tanh(x) + 1),
        (Use.GRAD, lambda: croton.grad(cost, x)),
        (Use.COMPILING, lambda: croton.function([x], cost)),
        (Use.COMPILING, lambda: cost.eval({x: np.ones(3)})),
        (Use.CALLS, lambda: f(np.ones(3))),
        (Use.VALUES, lambda: weights.set_value([1.0, 2.0, 3.0])),
        (Use.PYTHON, lambda: np.median([1, 2])),
        (Use.IMPORTS, lambda: __import__("a_new_module")),
        (Use.WAITING, lambda: threading.Event().wait(0)),
        (Use.PROCESSES, lambda: subprocess.run([sys.executable, "-Sc", ""])),
    ]:
        found = deepest(run)
        assert (found.use, found.line) == (use, Line(__file__, run.__code__.co_firstlineno))


def test_an_optimiser_without_a_gradient_is_seen_on_the_stack():
    seen = []

    def cost(v):
        seen.append(doing(list(frames_from(sys._getframe()))))
        return (v**2).sum()

    optimize.minimize(cost, np.ones(2), options={"maxiter": 1})
    assert {x.driver for x in seen} == {"scipy.optimize.minimize"}
    assert {x.lacks_gradient for x in seen} == {"", "finite differences"}


def spin(stats, count=12):
    """For as long as that many samples take."""
    goal = stats.sampler._samples + count
    while stats.sampler._samples < goal:
        pass


def test_a_block_accounts_for_all_of_its_time_and_leaves_nothing_behind():
    before = sys.getswitchinterval(), threading.enumerate()
    with record() as stats:
        assert threading.enumerate() == before[1]
        spin(stats)
    script = stats.profiles().script
    assert sum(script.by_use().values()) == pytest.approx(script.seconds)
    assert any(x.loop and x.line.file == __file__ and x.line.line in x.loop for x in script.activities)
    assert sys.getswitchinterval() == before[0]
    assert stats.profiles().script == script


def test_time_spent_waiting_for_threads_is_theirs():
    with record() as stats, ThreadPoolExecutor(1) as pool:
        pool.submit(spin, stats).result()
    assert any(x.line and x.line.line in x.loop for x in stats.profiles().script.activities)


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_sampling_goes_on_after_a_fork_and_stops_in_the_child():
    usual = sys.getswitchinterval()
    with record() as stats:
        if not (child := os.fork()):
            stats.sampler.close()
            os._exit(sys.getswitchinterval() != usual)
        assert os.waitpid(child, 0)[1] == 0
        spin(stats, 2)


@pytest.mark.parametrize(("measured", "python"), [(0.2, 0.7), (0.6, 0.3)])
def test_calls_get_their_measured_time(measured, python):
    activities = [Activity(Use.CALLS, 0.4), Activity(Use.PYTHON, 0.5, rounds=9), Activity(Use.IMPORTS, 0.1)]
    _correct_calls(activities, measured)
    assert [x.seconds for x in activities] == pytest.approx([measured, python, 0.1])


def at(number):
    return Line("model.py", number)


def script_with(*activities, profiles=None, source="a = <b>1</b>\nhistory = np.append(history, a)"):
    profiles = [samples.healthy()] if profiles is None else profiles
    activities = [*activities, Activity(Use.CALLS, sum(x.seconds for x in profiles), at(9), rounds=100)]
    seconds = sum(x.seconds for x in activities)
    return Profiles(profiles, Script("model.py", seconds, seconds, activities, 100, sources={"model.py": source}))


@pytest.mark.parametrize(
    ("activity", "id", "words"),
    [
        (Activity(Use.PYTHON, 3, at(1), rounds=50, loop=(1, 2)), "python-between-calls", "whole arrays"),
        (Activity(Use.PYTHON, 3, at(2), rounds=50, loop=(1, 9)), "python-between-calls", "join them once"),
        (Activity(Use.PYTHON, 3, at(1), "pandas.read_csv", 50), "python-between-calls", "Read the data once"),
        (Activity(Use.PYTHON, 2, at(1), loop=(1, 2)), "python-outside-calls", "whole arrays"),
        (Activity(Use.VALUES, 1, at(1), "croton.set_value", 50), "shared-values", "updates"),
        (Activity(Use.WAITING, 3, at(1)), "waiting", "Wait less"),
        (Activity(Use.GRAD, 3, at(1)), "building-graphs", "once"),
        (Activity(Use.BUILDING, 3, at(1), "test values"), "building-graphs", "compute_test_value"),
    ],
)
def test_time_outside_the_calls_is_ranked_with_the_rest(activity, id, words):
    (first,) = whole.examine(script_with(activity)).findings
    assert (first.id, first.line) == (id, activity.line) and words in first.change
    assert first.gain_percent == pytest.approx(100 * activity.seconds / (activity.seconds + 1), rel=0.01)
    assert not whole.examine(script_with(replace(activity, seconds=0.1))).findings


def test_imports_and_setting_up_are_no_findings_and_health_has_its_evidence():
    answer = whole.examine(script_with(Activity(Use.IMPORTS, 8, at(1)), Activity(Use.PYTHON, 1, at(2))))
    assert not answer.findings
    assert "80% imports" in answer.verdict and "within 1.3x" in answer.verdict


def test_a_finding_in_a_function_that_hardly_ran_is_only_an_aside():
    minor = samples.function(samples.step(0, "add", 0.001), overhead=0.01, name="minor", line=at(3))
    profiles = script_with(profiles=[samples.healthy(), minor])
    write_report(profiles, report := io.StringIO())
    assert not whole.examine(profiles).findings
    assert "Of less weight" in report.getvalue() and "[call-overhead]" in report.getvalue()


def test_many_small_calls_count_the_python_around_them():
    small = replace(samples.function(samples.step(0, "add", 0.01), overhead=0.5), calls=10**6, called_from=at(9))
    (first,) = whole.examine(script_with(Activity(Use.PYTHON, 1, at(9), rounds=99), profiles=[small])).findings
    assert (first.id, first.line) == ("many-calls", at(9)) and 1.4 < first.gain_seconds < 1.5


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        (lambda x, k: x * (k + 2.5), "such as the one at test_script.py"),
        (lambda x, k: x * 2.5, "graphs are the same"),
        (lambda x, k: sum(T.sin(x + j) for j in range(k + 1)), "grows each time"),
    ],
)
def test_recompiling_says_how_the_graphs_differ(formula, words):
    x = T.dvector()
    with record() as stats:
        for k in range(5):
            croton.function([x], formula(x, k), mode="REFERENCE")
    profiles = [replace(profile, compile_seconds=1.0) for profile in stats.profiles()]
    (first,) = whole.examine(script_with(Activity(Use.COMPILING, 5), profiles=profiles)).findings
    assert (first.id, first.gain_seconds) == ("recompiling", 4) and words in first.evidence


def test_a_loop_that_makes_many_nodes_is_named_and_a_solver_is_not():
    x = T.dvector()
    with record() as stats:
        croton.function([x], sum(T.sin(x[k]) for k in range(100)), mode="REFERENCE")
        croton.function([x], croton.integrate.odeint(lambda y, t: -y, x, [0, 1]), mode="REFERENCE")
    profiles = [replace(profile, compile_seconds=1.0) for profile in stats.profiles()]
    (first,) = whole.examine(script_with(Activity(Use.COMPILING, 2), profiles=profiles)).findings
    assert (first.id, first.line) == ("many-nodes", profiles[0].line)


def test_every_report_has_the_script_and_its_source_stays_text():
    profiles = script_with(Activity(Use.PYTHON, 2, at(1), rounds=50), profiles=[samples.training()])
    document = json.loads(render(profiles, "json"))
    assert [x["id"] for x in document["findings"]] == ["python-between-calls", "python-op"]
    assert document["findings"][0].keys() == document["profiles"][0]["findings"][0].keys()
    assert document["findings"][0]["line"]["line"] == 1 and document["script"]["uses"]["your own Python"] == 2
    for copy in (parse(json.dumps(document)), pickle.loads(pickle.dumps(profiles))):
        assert (copy, copy.script) == (profiles, profiles.script)
    page = render(profiles, "html")
    assert "a = &lt;b&gt;1&lt;/b&gt;" in page and "a = <b>" not in page
    assert page.index("python-between-calls") < page.index("python-op")


@pytest.mark.parametrize("has_stable_form", [False, True])
def test_many_gradients_are_blamed_on_the_line_that_asked_for_them(has_stable_form):
    p, t = T.dvector(), np.arange(60.0)
    curve = p[2] / (1 + T.exp(p[0] * t + p[1])) if has_stable_form else T.sin(p[0] * t + p[1])
    with record() as stats:
        croton.function([p], [croton.grad(curve[k], p) for k in range(60)], mode="REFERENCE")
    profiles = [replace(profile, compile_seconds=1.0) for profile in stats.profiles()]
    activities = Activity(Use.COMPILING, 1), Activity(Use.GRAD, 0.5, at(2))
    (first,) = whole.examine(script_with(*activities, profiles=profiles)).findings
    assert (first.id, first.line) == ("many-gradients", at(2))


def test_a_switch_interval_that_the_program_sets_is_left_alone():
    usual = sys.getswitchinterval()
    with record() as stats:
        found = sys.getswitchinterval()
        sys.setswitchinterval(0.002)
        spin(stats, 2)
        assert sys.getswitchinterval() == pytest.approx(0.002)
        sys.setswitchinterval(found)
    assert sys.getswitchinterval() == usual


def test_calls_in_another_thread_take_no_time_from_this_one(monkeypatch):
    x, corrections = T.dvector(), []
    monkeypatch.setattr("croton.profiling.sampler._correct_calls", lambda *given: corrections.append(given))
    f = croton.function([x], croton.as_op([T.dvector], [T.dvector])(lambda v: spin(stats, 3) or v)(x))
    with record() as stats:
        (thread := threading.Thread(target=f, args=(np.ones(1),))).start()
        while thread.is_alive():
            pass
    assert stats.profiles() and not corrections


def test_a_block_that_is_reset_after_its_end_is_empty():
    with record() as stats:
        pass
    stats.reset()
    stats.summary(report := io.StringIO())
    assert parse(render(stats.profiles(), "json")).script.seconds == 0
    assert "No function was called" in report.getvalue() and "processes" not in report.getvalue()


def test_a_script_without_functions_is_read_again_but_not_compared():
    saved = parse(render(script_with(Activity(Use.WAITING, 3, at(1)), profiles=[]), "json"))
    assert whole.examine(saved).findings[0].id == "waiting"
    with pytest.raises(ProfileError, match="B has no function"):
        compare([samples.healthy()], saved)


def test_a_line_in_no_loop_is_not_told_to_leave_the_loop():
    for inside in ("", "numpy.loadtxt"):
        (first,) = whole.examine(script_with(Activity(Use.PYTHON, 9, at(1), inside))).findings
        assert "loop" not in first.change


def test_a_gain_over_several_functions_says_so():
    (first,) = whole.examine(script_with(profiles=[samples.training(), samples.training()])).findings[:1]
    assert first.evidence.endswith("The gain includes 1 more such function.")


@pytest.mark.parametrize(("module", "use"), [("parallel", Use.PROCESSES), ("numpy_pickle", Use.PYTHON)])
def test_reading_a_file_with_joblib_is_no_other_process(module, use):
    code = compile("sys._getframe()", os.path.join("site-packages", "joblib", f"{module}.py"), "eval")
    assert doing([eval(code), sys._getframe()]).use is use


def test_imports_inside_the_first_compile_are_not_held_against_it():
    profiles = [Profile("idle", calls=0, compile_seconds=2.0), samples.healthy()]
    for use, ids in ((Use.COMPILING, ["never-called"]), (Use.IMPORTS, [])):
        found = whole.examine(script_with(Activity(use, 2), profiles=[replace(x, seconds=0.5) for x in profiles]))
        assert [x.id for x in found.findings if x.id == "never-called"] == ids


def test_the_cost_of_timing_steps_is_not_blamed_on_the_users_python():
    with record() as stats:
        sum(range(10_000))
    wall = stats.profiles().script.seconds
    uses = stats.sampler.script(in_calls=0.5 * wall, in_timing=0.45 * wall).by_use()
    assert uses[Use.CALLS] == pytest.approx(0.5 * wall) and uses[Use.PROFILING] >= 0.449 * wall
    assert merge([Profile("f", timing_seconds=1.0)] * 2, "both").timing_seconds == 2
