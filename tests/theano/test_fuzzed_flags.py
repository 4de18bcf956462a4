"""Random settings, by every way of giving them. CROTON_FUZZ_SCALE=100 tries a hundred times as many."""

import os
import random
import warnings
from pathlib import Path

import numpy as np
import pytest

import croton
from croton.backends import store
from croton.cli import cache
from croton.config import FLAGS, MODES, Config
from croton.theano import flags
from croton.theano.flags import LegacyConfig

CASES = range(200 * int(os.environ.get("CROTON_FUZZ_SCALE", "1")))
FOLDERS = ["/a", "/a b/é", "/a,b=c", "/o'neil", '/say "a"', "/a#b;c%d", "pdb", "/inches'"]
OWN = {
    "floatX": ["float32", "float64"], "mode": MODES, "device": ["cpu", "gpu", "cuda1", "opencl0:1"],
    "threads": [0, 1, 300], "specialise": [True, False],
    "base_compiledir": FOLDERS, "cache_megabytes": [0, 7], "profile": [True, False],
    "profile_memory": [True, False], "dump": [True, False], "on_unused_input": ["raise", "warn", "ignore"],
    "compute_test_value": ["off", "warn"], "warn_float64": ["ignore", "raise"],
}  # fmt: skip
LEGACY = OWN | {
    "optimizer": ["fast_run", "None"], "linker": ["cvm", "c|py"], "allow_gc": [True, False],
    "blas.ldflags": ["", "-L/x -Wl,-rpath"], "lib.cnmem": ["0.8"],
}  # fmt: skip
ODD_NAMES = ["", "floatx", "blas", "blas__ldflags", "_prefix", "watch", "change_flags", "lib.", "a b"]
ODD_VALUES = [
    "", " ", "Mode", "pdb", "gpu1", "cuda٣", "²", "-1", "1.5", "9" * 400, "9" * 5000, "~\0", "/a\0", "/\ud800", None,
    1.0, -1, b"/a", Path("/a"), [], np.int64(2), np.True_, np.ones(2), float("nan"),
]  # fmt: skip
SCRAPS = [*",=:'\" \n\t#;[]%\\.é\ufeff", "\n ", "__", "[global]\n", "[DEFAULT]\n", "9" * 30, ""]


@pytest.fixture(autouse=True)
def defaults(monkeypatch, tmp_path):
    """Flags start at their defaults, with nothing in the environment, and are put back afterwards."""
    for name, value in {"CROTON_FLAGS": "", "THEANO_FLAGS": "", "THEANORC": str(tmp_path / "rc")}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(flags, "config", LegacyConfig())
    with croton.config.change_flags(vars(Config())):
        yield


def state(config):
    return {name: getattr(config, name) for name in (OWN if isinstance(config, Config) else LEGACY)}


def valid(rng, choices):
    return {name: rng.choice(choices[name]) for name in rng.sample(list(choices), rng.randint(1, 6))}


def as_flags(rng, settings):
    items = []
    for name, value in settings.items():
        quote = rng.choice("'\"") if "," in str(value) else ""
        items.append(f"{name}{rng.choice(['=', ' = '])}{quote}{value}{quote}")
    return rng.choice([",", " , ", ",,", ",\n"]).join(items)


def as_file(rng, settings):
    lines = ["\ufeff# réglages"[rng.randrange(2) :]]
    for name, value in settings.items():
        section, _, option = name.rpartition(".")
        spell = rng.choice([str, str.lower, str.title])
        quote = rng.choice(["", "'"]) if "'" not in str(value) else ""
        lines += [f"[{spell(section or 'global')}]", f"{spell(option)}{rng.choice('=:')} {quote}{value}{quote}"]
    return rng.choice(["\n", "\r\n", "  # why\n\n"]).join(lines)


def damaged(rng, text):
    for _ in range(rng.randint(1, 4)):
        at = rng.randrange(len(text) + 1)
        text = text[:at] + rng.choice(SCRAPS) + text[at + rng.choice([0, 1, 5]) :]
    return text


def read(way, text):
    """What a new process would make of the text."""
    if way == "CROTON_FLAGS":
        return Config(text)
    if way == "THEANO_FLAGS":
        os.environ[way] = text
    else:
        Path(os.environ[way]).write_bytes(text.encode())
    config = LegacyConfig()
    config.read_environment()
    return config


def assert_usable(config):
    assert all(type(getattr(config, name)) is type(default) for name, (default, _) in FLAGS.items())
    assert config.device.isascii()
    with croton.config.change_flags({name: getattr(config, name) for name in FLAGS}):
        assert store.read("absent") is None and cache.describe()


WAYS = [("CROTON_FLAGS", OWN, as_flags), ("THEANO_FLAGS", LEGACY, as_flags), ("THEANORC", LEGACY, as_file)]
every_way = pytest.mark.parametrize(("way", "choices", "write"), WAYS, ids=[way for way, *_ in WAYS])


def test_every_flag_is_fuzzed():
    assert set(OWN) == set(FLAGS)


@every_way
@pytest.mark.filterwarnings("error")
def test_valid_settings_are_read_as_written(way, choices, write):
    for seed in CASES:
        rng = random.Random(seed)
        settings = valid(rng, choices)
        with croton.config.change_flags(vars(Config())):
            config = read(way, write(rng, settings))
            assert {name: getattr(config, name) for name in settings} == settings, seed
            assert state(Config(repr(config))) == {name: getattr(config, name) for name in OWN}, seed


@every_way
def test_any_text_is_read_or_refused_by_name(way, choices, write):
    source, refused = os.environ[way] if way == "THEANORC" else way, 0
    for seed in CASES:
        rng = random.Random(seed)
        text = damaged(rng, write(rng, valid(rng, choices)))
        with croton.config.change_flags(vars(Config())), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                assert_usable(read(way, text))
            except ValueError as error:
                refused += 1
                assert source in str(error), seed
                assert str(error).startswith("The flag ") or "line" in str(error), seed
                assert state(croton.config) == state(Config()), seed
        assert all("flag" in str(warning.message) for warning in caught), seed
    assert 0 < refused < len(CASES)


@pytest.mark.parametrize("legacy", [False, True])
def test_a_change_is_whole_and_is_undone(legacy):
    config, choices = (flags.config, LEGACY) if legacy else (croton.config, OWN)
    for seed in CASES:
        rng = random.Random(seed)
        for name, value in valid(rng, choices).items():
            setattr(config, name, value)
        before, good = state(config), valid(rng, choices)
        with config.change_flags(good):
            assert {name: getattr(config, name) for name in good} == good, seed
        assert state(config) == before, seed

        name, value = rng.choice([*choices, *ODD_NAMES]), rng.choice(ODD_VALUES)
        try:
            with config.change_flags(good | {name: value}):
                assert_usable(config)
        except (ValueError, AttributeError) as error:
            spelled = name.replace("__", ".") if legacy else name
            assert f"flag {spelled} cannot" in str(error) or f"no flag {spelled!r}" in str(error), seed
            with pytest.raises(type(error)):
                setattr(config, name, value)
        assert state(config) == before, seed
