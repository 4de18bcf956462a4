"""Running a script in a new Python process that shares this one's cache."""

import os
import subprocess
import sys
import textwrap

import pytest

import croton

PREAMBLE = "import os, pickle, sys, threading, time\nimport numpy as np\nimport croton\nimport croton.tensor as T\n"

slow = pytest.mark.skipif(not os.environ.get("CROTON_SLOW_TESTS"), reason="set CROTON_SLOW_TESTS=1 to run it")


def start(script, *arguments, cache=None):
    environment = os.environ | {"CROTON_FLAGS": f"base_compiledir={cache or croton.config.base_compiledir}"}
    command = [sys.executable, "-W", "ignore", "-c", PREAMBLE + textwrap.dedent(script), *map(str, arguments)]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def finish(process, patience=120):
    """Its output. It must end well; the patience only keeps a hang from stopping the whole run."""
    try:
        output = process.communicate(timeout=patience)[0]
    finally:
        process.kill()
    assert process.returncode == 0, output
    return output.strip()


def run(script, *arguments, patience=120, **options):
    return finish(start(script, *arguments, **options), patience)
