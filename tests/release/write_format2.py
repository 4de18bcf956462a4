"""Adds to the fixtures of format 2 those that are not there yet, and pins the new names. It rewrites no pickle.

    PYTHONPATH=tests python -m release.write_format2

The release's models are stored again, and held to the release's results. The others get results of their own.
"""

import gzip
import pickle
from pathlib import Path
from unittest import mock

from release import records, uses
from release.format2_models import MODELS
from release.write import result_line, without_paths

from croton.compile.runner import CompiledRunner
from croton.graph.origins import Origin, attributed_to

FOLDER = Path(__file__).with_name("format2")


def save(value, path):
    with mock.patch.object(CompiledRunner, "stored_code", return_value=None):  # it would fit no later commit
        path.write_bytes(gzip.compress(without_paths(pickle.dumps(value, 4)), mtime=0))


def write():
    FOLDER.mkdir(exist_ok=True)
    for old in sorted(FOLDER.with_name("d2870a7").glob("*.pickle.gz")):
        if old.name != "profile.pickle.gz" and not (FOLDER / old.name).exists():
            save(uses.load(old), FOLDER / old.name)
    for make in MODELS:
        if not (path := FOLDER / f"{make.__name__}.pickle.gz").exists():
            with attributed_to(Origin("models.py", 1)):
                save(made := make(), path)
            if isinstance(made, dict):
                lines = [result_line(*result) for result in uses.use_graph(made, "REFERENCE").items()]
                (FOLDER / f"{make.__name__}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    names = FOLDER / "names.txt"
    pinned = records.read_names(names) if names.exists() else {}
    for name, fields in records.names_today().items():
        pinned[name] = [*dict.fromkeys([*pinned.get(name, ()), *fields])]
    names.write_text("".join(" ".join([name, *fields]) + "\n" for name, fields in sorted(pinned.items())))


if __name__ == "__main__":
    write()
