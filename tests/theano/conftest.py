import os
import subprocess
import sys
from unittest import mock

import pytest

import croton.theano

with mock.patch.dict(os.environ, THEANO_FLAGS="", THEANORC=""):
    import theano  # noqa: F401


@pytest.fixture
def python(tmp_path):
    """Runs Python in an empty home folder, with no flags but the given ones, and checks its exit status."""

    def run(*words, status=0, **variables):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("THEANO", "CROTON"))}
        cache = {"XDG_CACHE_HOME": croton.config.base_compiledir}
        done = subprocess.run(
            [sys.executable, *map(str, words)],
            env={**inherited, **cache, "HOME": str(tmp_path), **variables},
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=900,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return run
