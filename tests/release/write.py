"""Has a release write the fixtures that later commits are held to. Never write a release's folder again.

With the release checked out in RELEASE, and the extra [pymc] installed:

    PYTHONPATH=RELEASE/src:tests python -m release.write tests/release/COMMIT
"""

import gzip
import io
import json
import linecache
import pickle
import pkgutil
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
from release import interface, uses

import croton
from croton.graph.op import Op
from croton.ops.elementwise import TABLE, ScalarFunction

# No user's graph holds these, so no pickle does.
NEVER_PICKLED = {
    *("Identity", "Parameter", "External", "MatrixRoutine"),  # base classes
    *("_Integers", "_Positions", "_OfSquare", "_System", "_Decomposition", "_Windows"),
    *("Input", "Literal", "Same", "OnHost", "ParallelCumulativeSum"),  # made while compiling
    *("Perform", "OwnGradient"),  # made from PyTensor's graph, which is what PyTensor pickles
}


class NotingPickler(pickle.Pickler):
    """Notes each Op class and scalar function that it writes."""

    written = set()

    def reducer_override(self, value):
        if isinstance(value, Op | ScalarFunction):
            self.written.add(type(value).__name__ if isinstance(value, Op) else value.name)
        return NotImplemented


def without_paths(data):
    for folder in (Path.cwd(), Path(sys.prefix), Path(croton.__file__).parent, Path(__file__).parent):
        assert bytes(folder) not in data, f"a fixture names {folder}"
    return data


def save(value, path):
    file = io.BytesIO()
    NotingPickler(file, 4).dump(value)  # under protocol 5, later NumPys write arrays that earlier ones cannot read
    path.write_bytes(gzip.compress(without_paths(file.getvalue()), mtime=0))


def subclasses(kind):
    return {found for child in kind.__subclasses__() for found in (child, *subclasses(child))}


def check_that_all_were_written():
    for module in pkgutil.walk_packages(croton.__path__, "croton."):
        if not module.name.startswith(("croton.__main__", "croton.backends")):
            import_module(module.name)
    unwritten = ({kind.__name__ for kind in subclasses(Op)} | set(TABLE)) - NotingPickler.written
    assert unwritten == NEVER_PICKLED, unwritten ^ NEVER_PICKLED


def load_models():
    """Under a bare file name, which is what the origins in the pickles will say."""
    source, models = Path(__file__).with_name("models.py").read_text(), {}
    linecache.cache["models.py"] = (len(source), None, source.splitlines(keepends=True), "models.py")
    exec(compile(source, "models.py", "exec"), models)
    return models


def result_line(name, value):
    assert np.isfinite(value).all(), name
    numbers = [float(f"{x:.12g}") if isinstance(x, float) else x for x in value.ravel().tolist()]
    return f"  {json.dumps(name)}: {json.dumps([value.dtype.name, value.shape, numbers])}"


def write(folder):
    folder.mkdir()
    models, results = load_models(), []
    for make in [*models["GRAPHS"], models["functions"]]:
        name, path = make.__name__, folder / f"{make.__name__}.pickle.gz"
        save(make(), path)
        lines = [result_line(*result) for result in uses.use(name, uses.load(path), "FAST_RUN").items()]
        results.append(f' "{name}": {{\n' + ",\n".join(lines) + "\n }")
    (folder / "results.json").write_text("{\n" + ",\n".join(results) + "\n}\n")
    check_that_all_were_written()

    stats = models["profiled"]()
    save(stats.profiles()[0], folder / "profile.pickle.gz")
    stats.save(folder / "profile.json")
    without_paths((folder / "profile.json").read_bytes())
    interface.write(folder / "interface.txt")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
