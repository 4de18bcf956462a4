"""Each entry of behaviour.txt, through `import theano`."""

import ast
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
import theano
import theano.tensor as T
from theano.sandbox.rng_mrg import MRG_RandomStreams
from theano.tensor.shared_randomstreams import RandomStreams

ENTRY = re.compile(r"\[(\d+)\] .*\n  run +(.*)\n  theano +(.*)(?:\n  croton +(.*))?")
TEXT = Path(__file__).with_name("behaviour.txt").read_text()
ENTRIES = {int(number): (code, ours or theirs) for number, code, theirs, ours in ENTRY.findall(TEXT)}


def err(action):
    """What a call returns, or the name of its exception."""
    try:
        return action()
    except Exception as error:
        return Raised(error)


class Raised:
    def __init__(self, error):
        self.error, self.names = error, [kind.__name__ for kind in type(error).__mro__]

    def __repr__(self):
        return repr(self.error)


def result_of(code):
    names = {
        "x": T.dscalar("x"), "y": T.dscalar("y"), "v": T.dvector("v"), "u": T.dvector("u"), "m": T.dmatrix("m"),
        "fv": T.fvector("fv"), "bv": T.bvector("bv"), "iv": T.ivector("iv"), "lv": T.lvector("lv"), "i": T.iscalar("i"),
        "F": theano.function, "S": theano.shared, "A": np.array, "RS": RandomStreams, "MRG": MRG_RandomStreams,
        "flags": theano.change_flags, "err": err, "theano": theano, "T": T, "np": np, "pickle": pickle,
        "grad": theano.grad, "scan": theano.scan, "ifelse": theano.ifelse.ifelse,
        "pool_2d": lambda *given, **named: T.signal.pool.pool_2d(*given, **named),
    }  # fmt: skip
    *steps, last = ast.parse(code).body
    exec(compile(ast.Module(steps, []), "<entry>", "exec"), names)
    return eval(compile(ast.Expression(last.value), "<entry>", "eval"), names)


def agrees(got, want):
    if isinstance(got, Raised):
        return want in got.names
    got = got.tolist() if isinstance(got, np.ndarray | np.generic) else got
    if isinstance(want, list | tuple):
        return isinstance(got, list | tuple) and len(got) == len(want) and all(map(agrees, got, want))
    if isinstance(want, float):
        return isinstance(got, float) and got == pytest.approx(want, rel=1e-6, abs=0, nan_ok=True)
    return type(got) is type(want) and got == want


def check(number):
    code, expected = ENTRIES[number]
    got = result_of(code)
    assert agrees(got, eval(expected, {"nan": np.nan, "inf": np.inf})), f"{code}\ngave {got}\nnot  {expected}"


@pytest.mark.parametrize("number", range(1, 78))
def test_entry(number):
    check(number)


@pytest.mark.parametrize("flags", [{"mode": "FAST_COMPILE"}, {"optimizer": "None", "linker": "py"}])
@pytest.mark.parametrize("number", [36, 38, 39, 40])
def test_stable_forms_hold_in_every_mode(number, flags):
    with theano.change_flags(flags):
        check(number)
