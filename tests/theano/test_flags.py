"""THEANO_FLAGS, .theanorc and theano.config."""

import pickle

import numpy as np
import pytest
import theano
import theano.tensor as T

import croton
from croton.config import FLAGS
from croton.theano.flags import LegacyConfig, obsolete_flags


@pytest.fixture
def read(monkeypatch, tmp_path):
    """Reads flags as `import theano` does. Croton's own are put back afterwards."""

    def read(flags="", file="", own=""):
        (tmp_path / "rc").write_text(file)
        for name, value in {"THEANO_FLAGS": flags, "THEANORC": str(tmp_path / "rc"), "CROTON_FLAGS": own}.items():
            monkeypatch.setenv(name, value)
        config = LegacyConfig()
        config.read_environment()
        return config

    with croton.config.change_flags({name: getattr(croton.config, name) for name in FLAGS}):
        yield read


def test_flags_that_mean_something(read):
    read(" ,floatX = float32,, profile=true ,profile_memory=True,device=gpu1,on_unused_input=warn,")
    own = croton.config
    assert (own.floatX, own.profile, own.profile_memory, own.device) == ("float32", True, True, "cuda1")
    assert own.on_unused_input == "warn"


@pytest.mark.parametrize(
    ("flags", "own", "mode"),
    [
        ("optimizer=fast_compile", "", "FAST_COMPILE"),
        ("mode=Mode,optimizer=None", "", "FAST_COMPILE"),
        ("mode=FAST_RUN,optimizer=None", "", "FAST_RUN"),
        ("mode=DEBUG_MODE,optimizer=fast_run", "", "DebugMode"),
        ("optimizer=None", "mode=FAST_RUN", "FAST_RUN"),
    ],
)
def test_modes_and_optimizers(read, flags, own, mode):
    assert read(flags, own=own).mode == croton.config.mode == mode


def test_crotons_flags_outrank_theanos_which_outrank_the_file(read):
    croton.config.profile = True
    file = "[global]\nfloatx = float32\non_unused_input = warn  # why\ncompute_test_value = warn\n[lib]\ncnmem = 0.8\n"
    config = read("on_unused_input=ignore,compute_test_value=raise,profile=false", file, "compute_test_value=off")
    assert (config.floatX, config.on_unused_input, config.compute_test_value) == ("float32", "ignore", "off")
    assert config.profile and config.lib.cnmem == "0.8"


def test_obsolete_flags_are_remembered_and_explained(read):
    config = read("linker=c,allow_gc=False,blas.ldflags='-L/x -Wl,-rpath',floatX=float64", "[lib]\namdlibm = True\n")
    assert (config.linker, config.allow_gc, config.blas.ldflags) == ("c", False, "-L/x -Wl,-rpath")
    assert set(obsolete_flags()) == {"linker", "allow_gc", "blas.ldflags", "lib.amdlibm"}
    assert "SciPy" in obsolete_flags()["blas.ldflags"]
    config.gcc.cxxflags = "-O3"
    assert config.gcc__cxxflags == "-O3"


def test_a_file_in_an_older_encoding(read, tmp_path, monkeypatch):
    (old := tmp_path / "old").write_bytes("# réglages\n[global]\nfloatX = float32\n".encode("cp1252"))
    config = read()
    monkeypatch.setenv("THEANORC", str(old))
    config.read_environment()
    assert config.floatX == "float32"


def test_mistakes(read):
    with pytest.warns(UserWarning, match="no flag 'alow_gc'. Did you mean 'allow_gc'"):
        read("alow_gc=False")
    for flags, words in [("floatX=float8", "float64, float32"), ("linker=fast", "cvm"), ("allow_gc=maybe", "true or")]:
        with pytest.raises(ValueError, match=words):
            read(flags)
    with pytest.raises(ValueError, match="cannot be read"):
        read(file="floatX = float32")
    with pytest.raises(AttributeError, match="Did you mean 'floatX'"):
        theano.config.floatx = "float32"


def test_change_flags_restores_nests_and_pickles():
    change = pickle.loads(pickle.dumps(theano.change_flags(floatX="float32", optimizer="None")))
    with change:
        assert (T.vector().dtype, theano.config.mode) == ("float32", "FAST_COMPILE")

    @change
    def nested(depth):
        return nested(depth - 1) if depth else theano.config.floatX

    with pytest.raises(ValueError), theano.change_flags(floatX="float32", mode="quick"):
        pass
    assert nested(2) == "float32" and (theano.config.floatX, theano.config.mode) == ("float64", "FAST_RUN")


def test_warn_float64_finds_the_line():
    x = T.fvector()
    scaled = x * np.sqrt(2)
    total = T.exp(scaled).sum().astype("float32")
    with theano.change_flags(warn_float64="warn"), pytest.warns(UserWarning, match=r"np.sqrt\(2\)") as caught:
        theano.function([x], total)
    assert len(caught) == 1
    with theano.change_flags(warn_float64="raise"), pytest.raises(TypeError, match="'s' is float64"):
        theano.function([], theano.shared(1.0, "s").astype("float32"))


def test_warn_float64_is_quiet_on_a_float32_program():
    with theano.change_flags(floatX="float32", warn_float64="raise"):
        m, streams = T.matrix(), theano.sandbox.rng_mrg.MRG_RandomStreams(1)
        noise = streams.normal(m.shape) * streams.uniform(m.shape) * streams.binomial(m.shape, dtype="float32")
        rows, updates = theano.scan(lambda row, h: T.tanh(row + h), m + noise, T.zeros_like(m[0]))
        cost = T.nnet.softmax(rows).var() + m.mean() + T.arange(0, 1, 0.25).std() + m.sum(acc_dtype="float64")
        slope = theano.function([m], T.grad(cost, m), updates=updates)(np.ones((2, 3), "float32"))
    assert slope.dtype == "float32"
