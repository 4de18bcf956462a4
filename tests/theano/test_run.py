"""`croton run`, and `import croton.theano`, each in a process of its own."""

from pathlib import Path

import pytest

SCRIPTS = Path(__file__).with_name("scripts")
RUN = ("-m", "croton", "run")


def test_pulsar_gives_theanos_numbers(python):
    lines = [line.split() for line in python(*RUN, "--old-names", SCRIPTS / "pulsar_2016.py").stdout.splitlines()]
    on_theano = {
        "noise": [-0.09127159404601413, 0.059452230251899864],
        "phase": [0.2],
        "like": [-2306.410141222855],
        "grad": [-1198.3125683173098, 143.8730619679111, 297.5761761657135, -17.975556190453347],
    }
    got = {name: list(map(float, numbers)) for name, *numbers in lines}
    assert got == {name: pytest.approx(numbers, rel=1e-9) for name, numbers in on_theano.items()}


def test_a_script_that_sets_its_own_flags(python):
    done = python(*RUN, "--old-names", SCRIPTS / "branches_2016.py")
    idle, busy = "gate 0 gives 0.0 float32", "gate 1 gives 24.0 float32"
    assert done.stdout.splitlines()[:4] == [idle, "costly shape = (3, 4)", busy, idle]
    assert "3 calls" in done.stdout + done.stderr and "Warning" not in done.stderr


def test_a_script_runs_as_under_python(python, tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code" / "beside.py").write_text("import theano")
    (tmp_path / "code" / "main.py").write_text(
        "import sys, time, beside\nprint(__name__, sys.argv, hasattr(time, 'clock'))\nsys.exit(3)"
    )
    done = python(*RUN, "code/main.py", "--old-names", "-h", status=3)
    assert done.stdout == "__main__ ['code/main.py', '--old-names', '-h'] False\n"


def test_failures(python, tmp_path):
    assert "cannot read gone.py" in python(*RUN, "gone.py", status=2).stderr
    (tmp_path / "bad.py").write_text("1 / 0")
    lines = python(*RUN, "bad.py", status=1).stderr.splitlines()
    assert "bad.py" in lines[1] and lines[-1].startswith("ZeroDivisionError")


def test_spawned_processes_get_the_alias_and_old_names(python, tmp_path):
    (tmp_path / "work.py").write_text(
        "import multiprocessing, numpy as np, theano\n"
        "def call(f): return np.int(f(4))\n"
        "if __name__ == '__main__':\n"
        "    x = theano.tensor.scalar()\n"
        "    with multiprocessing.get_context('spawn').Pool(1) as pool:\n"
        "        print(pool.apply_async(call, [theano.function([x], x * x)]).get(120))\n"
    )
    assert python(*RUN, "--old-names", "work.py").stdout == "16\n"


def test_the_import_reads_flags_late_and_hides_a_real_theano(python, tmp_path):
    (tmp_path / "theano.py").write_text("real = True")
    (tmp_path / ".theanorc").write_text("[global]\non_unused_input = ignore\n")
    code = "import croton.theano, os; os.environ['THEANO_FLAGS'] = 'floatX=float32'; import theano.tensor as T, theano;"
    assert python("-c", code + "print(T.vector().dtype, theano.config.on_unused_input)").stdout == "float32 ignore\n"
    assert "imported already" in python("-c", "import theano, croton.theano", status=1).stderr


def test_old_names(python):
    python(
        "-Werror",
        "-c",
        "import croton.theano; croton.theano.restore_old_names()\n"
        "import collections, inspect, time, numpy as np, numpy.distutils, numpy.testing\n"
        "assert (np.int, np.float, np.NINF, np.product([2, 3])) == (int, float, -np.inf, 6) and time.clock() > 0\n"
        "assert np.cast['float32'](1).dtype == 'float32' and np.asscalar(np.ones(1)) == 1 and np.MachAr().eps < 1e-15\n"
        "assert list(np.in1d([[1, 2]], [2])) == [False, True] and np.asfarray([1]).dtype == float\n"
        "assert isinstance({}, collections.Mapping) and inspect.getargspec(lambda a, **k: 0).keywords == 'k'\n"
        "assert numpy.testing.Tester().test\n",
    )
