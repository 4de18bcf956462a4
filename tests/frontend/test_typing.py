"""What mypy makes of a user's script, and that the methods declared for it are those that run."""

import ast
import inspect
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import croton.tensor as T
from croton.graph import variables

ROOT = Path(__file__).parents[2]
# A line may end in `# is TYPE` or `# fails CODE`. Any other line must pass.
SCRIPT = (Path(__file__).parent / "typed_script.txt").read_text()


def marked(word):
    found = (re.search(rf"  # {word} (.*)", line) for line in SCRIPT.splitlines())
    return {number: match[1] for number, match in enumerate(found, 1) if match}


@pytest.fixture(scope="module")
def report(tmp_path_factory, pytestconfig):
    """For each of the user's files, mypy's messages as (line, severity, text)."""
    pytest.importorskip("mypy")
    folder = tmp_path_factory.mktemp("typing")
    (folder / "script.py").write_text(re.sub(r"^(.*)  # is .*", r"reveal_type(\1)", SCRIPT, flags=re.M))
    for page in ("README.md", "docs/tutorial.md"):
        blocks = re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.S | re.M)
        # Only inside a function does mypy let `_` take values of several types.
        (folder / f"{Path(page).stem}.py").write_text("def page():\n" + textwrap.indent("".join(blocks), "    "))
    for example in ROOT.glob("examples/*.py"):
        (folder / example.name).write_text(example.read_text())
    # The project's settings keep mypy out of other libraries. Users' scripts need no annotations.
    cache = pytestconfig.cache.mkdir("mypy") if hasattr(pytestconfig, "cache") else folder / "cache"
    options = ["--config-file", ROOT / "pyproject.toml", "--cache-dir", cache, "--no-error-summary"]
    options += ["--allow-untyped-defs", "--allow-untyped-calls", "--follow-imports=silent"]
    files = sorted(path.name for path in folder.glob("*.py"))
    environment = {**os.environ, "MYPYPATH": str(ROOT / "src")}
    done = subprocess.run(
        [sys.executable, "-m", "mypy", *options, *files], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 1, done.stdout + done.stderr
    messages = {name: [] for name in files}
    for name, line, severity, text in re.findall(r"^(.*?):(\d+): (error|note): (.*)", done.stdout, re.M):
        messages[name].append((int(line), severity, text))
    return messages


def test_results_have_real_types(report):
    found = {line: re.fullmatch(r'Revealed type is "(.*)"', text) for line, _, text in report["script.py"]}
    revealed = {line: re.sub(r"(\w+\.)+(?=\w)", "", match[1]) for line, match in found.items() if match}
    assert revealed == marked("is")


def test_each_wrong_use_is_caught_on_its_line_and_nothing_else_is(report):
    errors = {line: text.rpartition("[")[2][:-1] for line, kind, text in report["script.py"] if kind == "error"}
    assert errors == marked("fails")


def test_the_examples_and_the_manual_pass(report):
    assert {name: messages for name, messages in report.items() if messages and name != "script.py"} == {}


def test_the_declared_methods_are_those_that_a_tensor_has():
    (block,) = [x for x in ast.parse(inspect.getsource(variables._Methods)).body[0].body if isinstance(x, ast.If)]
    declared = {method.name: method for method in block.body}  # after its overloads comes a method's whole signature
    common = T.TensorVariable.__base__
    defined = {name for name in vars(common) if not name.startswith("_")}
    assert defined - set(declared) == {"clone"}
    for name, method in declared.items():
        real = vars(common)[name]
        if not name.startswith("_") and not isinstance(real, property):
            for argument in ast.walk(method.args):
                argument.annotation = None
            _, *parameters = inspect.signature(real).parameters.values()
            plain = inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters])
            assert (name, f"({ast.unparse(method.args).partition(', ')[2]})") == (name, str(plain))
