"""What was pickled by, saved by or written against a release keeps working. `write.py` made the fixtures."""

import dataclasses
import io
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from release import interface, uses

from croton import profiling
from croton.cli import main

RELEASE = Path(__file__).parent / "d2870a7"
RESULTS = json.loads((RELEASE / "results.json").read_text())
INTERFACE = interface.read(RELEASE / "interface.txt")


def check(results, expected):
    assert list(results) == list(expected)
    for name, (dtype, shape, numbers) in expected.items():
        found, wanted = results[name], np.array(numbers, dtype).reshape(shape)
        assert (name, found.dtype, found.shape) == (name, wanted.dtype, wanted.shape)
        if wanted.dtype.kind == "f":
            tolerance = 1e-5 if dtype == "float32" else 1e-9
            assert_allclose(found, wanted, tolerance, tolerance / 10, err_msg=name)
        else:
            assert_array_equal(found, wanted, err_msg=name)


@pytest.mark.parametrize("name", RESULTS)
def test_a_pickle_gives_the_releases_results(name):
    check(uses.use(name, uses.load(RELEASE / f"{name}.pickle.gz"), "FAST_RUN"), RESULTS[name])


@pytest.mark.parametrize("name", RESULTS)
def test_a_pickle_can_be_saved_again_and_run_by_the_reference(name):
    again = pickle.loads(pickle.dumps(uses.load(RELEASE / f"{name}.pickle.gz")))
    check(uses.use(name, again, "REFERENCE"), RESULTS[name])


def test_pickles_keep_their_names_options_and_lines():
    parts = uses.load(RELEASE / "functions.pickle.gz")
    total, modes = parts["total"], parts["modes"]
    assert (total.name, total.tag.unit, total.note, parts["object"].get_value()) == ("total", "metres", 7, {"a": 1})
    assert [f.name for f in modes.values()] == list(modes)
    with pytest.raises(TypeError, match="total"):
        total.set_value(np.zeros(3, "float32"))
    with pytest.raises(TypeError, match="float32"):
        modes["FAST_RUN"](np.zeros(3, "float32"))
    with pytest.raises(AssertionError, match="NanGuardMode"):
        modes["NanGuardMode"](np.full(3, np.nan))
    with pytest.raises(IndexError, match=r'File "models\.py", line \d+'):
        parts["pick"]([1.0], 5)


def test_what_pytensor_pickles_of_ours_is_still_there():
    """A whole pickle of PyTensor's would suit only the version that wrote it."""
    pytest.importorskip("pymc.model")
    for name in ("CrotonLinker", "MarkChecks", "WithChecks"):
        assert isinstance(pickle.loads(f"ccroton.pymc.linker\n{name}\n.".encode()), type)


def stored_profiles():
    return uses.load(RELEASE / "profile.pickle.gz"), *profiling.load(RELEASE / "profile.json")


def test_a_pickled_profile_and_its_json_hold_the_same_figures():
    pickled, read = stored_profiles()
    (saved,) = json.loads((RELEASE / "profile.json").read_text())["profiles"]
    assert (read.name, read.calls, read.seconds) == ("train", 6, saved["seconds"])
    assert {step.id: step.seconds for step in read.steps} == {step["id"]: step["seconds"] for step in saved["steps"]}
    assert dataclasses.replace(pickled) == read


def test_stored_profiles_merge_and_report():
    merged, report = profiling.merge(stored_profiles(), "both"), io.StringIO()
    profiling.write_report([merged], report)
    assert merged.calls == 12
    assert "models.py:" in report.getvalue()


def test_the_commands_read_a_stored_profile(tmp_path, capsys):
    saved, page = str(RELEASE / "profile.json"), tmp_path / "page.html"
    assert main(["explain", saved, "--html", str(page)]) == main(["diff", saved, saved]) == 0
    assert "train" in capsys.readouterr().out
    assert "rows = scan(" in page.read_text()


@pytest.mark.parametrize("heading", INTERFACE)
def test_the_interface_has_only_grown(heading):
    if heading == "croton.pymc":
        pytest.importorskip("pymc.model")
    assert interface.broken(INTERFACE[heading], interface.section(heading)) == []


@pytest.mark.parametrize(
    ("old", "new", "holds"),
    [
        ("f(a, b=1)", "f(a, b=1, c=2, *, d=3, **more)", True),
        ("f(a, /, *, b)", "f(x=0, b=1)", True),
        ("f", "f(a)", True),
        ("f", "g", False),
        ("f(a)", "f", False),
        ("f(a, b=1)", "f(a)", False),
        ("f(a, b=1)", "f(a, c=1)", False),
        ("f(a, b=1)", "f(a, b=2)", False),
        ("f(a, b=1)", "f(a, b)", False),
        ("f(a, b=1)", "f(a, c=2, b=1)", False),
        ("f(a, b=1)", "f(a, *, b=1)", False),
        ("f(a)", "f(a, /)", False),
        ("f(a)", "f(a, b)", False),
        ("f(a)", "f(a, *, b)", False),
        ("f(*, a=1)", "f(*, a=2)", False),
        ("f(*, a=1)", "f()", False),
        ("f(*rest)", "f(a=1, *rest)", False),
        ("f(**more)", "f()", False),
        ("flag threads defaults to 0", "flag threads defaults to 1", False),
    ],
)
def test_additions_pass_and_other_changes_do_not(old, new, holds):
    assert interface.broken([old], [new]) == ([] if holds else [old])
