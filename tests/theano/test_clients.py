"""Libraries written for Theano, unmodified, on this Python and NumPy. Each is installed from PyPI on first use."""

import hashlib
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.clients

SCRIPTS = Path(__file__).with_name("scripts")
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "croton-test-clients"

# Their own requirements name Theano and an old NumPy, so each list is complete and is installed as it stands.
LASAGNE = "lasagne==0.1"
KERAS = "keras==2.3.1 keras-applications==1.0.8 keras-preprocessing==1.1.2 h5py==3.16.0 pyyaml==6.0.3 six==1.17.0"
PYMC3 = """
    pymc3==3.11.6 arviz==0.14.0 cachetools==5.5.2 deprecat==2.1.3 dill==0.4.1 fastprogress==1.0.3 patsy==1.0.3
    semver==3.0.4 wrapt==1.17.3 typing-extensions==4.15.0 netCDF4==1.7.4 cftime==1.6.5 certifi==2025.11.12
    pandas==2.3.3 python-dateutil==2.9.0.post0 pytz==2025.2 six==1.17.0 xarray==2025.1.2 xarray-einstats==0.8.0
    matplotlib==3.10.7 contourpy==1.3.3 cycler==0.12.1 fonttools==4.60.1 kiwisolver==1.4.9 pillow==12.0.0
    pyparsing==3.2.5
"""


def installed(requirements):
    """The folder that holds these packages. It appears whole or not at all."""
    pins = requirements.split()
    digest = hashlib.sha256(f"{pins} {sysconfig.get_platform()}".encode()).hexdigest()[:12]
    # Profiles and errors know a library's lines from the user's by the ending of the folder's name.
    folder = CACHE / f"{pins[0].partition('=')[0]}-{sys.implementation.cache_tag}-{digest}-site-packages"
    if not folder.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        staging = tempfile.mkdtemp(dir=CACHE)
        command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", staging, *pins]
        try:
            done = subprocess.run(command, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
            if not folder.exists():
                os.rename(staging, folder)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
    return str(folder)


@pytest.fixture
def client(python):
    def run(requirements, script, **variables):
        command = ["-m", "croton", "run", "--old-names", SCRIPTS / script]
        return python(*command, PYTHONPATH=installed(requirements), **variables)

    return run


def test_pymc3_recovers_a_hierarchical_model(client):
    done = client(PYMC3, "pymc3_hierarchical.py")
    for method in ("find_MAP", "NUTS", "ADVI"):
        assert f"{method} recovers the parameters" in done.stdout
    assert "2 chains in 2 jobs" in done.stderr and "!!!" not in done.stdout
    assert "pymc3_hierarchical.py:" in done.stdout + done.stderr  # the profile names the model's lines


def test_pymc3_densities_and_gradients(client):
    assert "all models agree" in client(PYMC3, "pymc3_models.py").stdout


def test_lasagne(client):
    done = client(LASAGNE, "lasagne_networks.py", THEANO_FLAGS="floatX=float32")
    assert done.stdout.count("learns") == 2


def test_keras(client):
    assert client(KERAS, "keras_models.py", KERAS_BACKEND="theano").stdout.count("learns") == 3
