"""A short run of the fuzzer, the cases that it once found, and proof that it finds faults."""

import functools
import pathlib
import re

import pytest

from fuzzing import planted
from fuzzing.generate import generate
from fuzzing.runner import Runner

FOUND = sorted((pathlib.Path(__file__).parent / "found").glob("*.py"))
case = functools.cache(generate)


@pytest.fixture(scope="module")
def runner():
    with Runner() as runner:
        yield runner


@pytest.mark.parametrize("seed", range(40))
def test_random_graph(runner, seed):
    finding = runner.run(case(seed))
    assert finding is None, runner.shrunk(case(seed), finding, seconds=10)


@pytest.mark.parametrize("path", FOUND, ids=lambda path: path.stem)
def test_case_that_once_failed(runner, path):
    assert runner.run(path.read_text()) is None


def test_a_seed_always_gives_the_same_case(runner):
    assert runner.run_seed(7)[0] == case(7) != case(8)


@pytest.mark.parametrize("plant", planted.PLANTED, ids=lambda plant: plant.__name__)
def test_a_planted_fault_is_found(plant):
    kind, wanted = planted.PLANTED[plant]
    with Runner(prepare=plant) as runner:
        findings = (runner.run(source) for source in map(case, range(400)) if re.search(wanted, source))
        assert any(finding and finding.kind == kind for finding in findings)


@pytest.mark.parametrize("plant", planted.NARROW, ids=lambda plant: plant.__name__)
def test_a_planted_fault_is_found_in_its_family(runner, plant):
    kind, opening = planted.NARROW[plant]
    with Runner(prepare=plant) as faulty:
        found = ((source, faulty.run(source)) for source in (generate(seed, True, opening) for seed in range(200)))
        assert any(finding and finding.kind.startswith(kind) and not runner.run(source) for source, finding in found)


def test_a_failure_shrinks_to_a_few_lines():
    with Runner(prepare=planted.size_check_left_out) as runner:
        cases = map(runner.run_seed, range(200))
        long = ((source, finding) for source, finding in cases if finding and source.count("\n") > 15)
        source, finding = next(case for case in long if "def " not in case[0])  # a loop's least form is longer
        script = runner.shrunk(source, finding, seconds=60)
        assert script.count("\n") <= 9 and runner.run(script).kind == finding.kind
