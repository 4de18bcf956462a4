"""Each exact scalar function, cast and reduction, on the awkward values of each dtype, in vectors and one at a time."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import croton
import croton.tensor as T
from croton.graph.types import DTYPES
from croton.ops import scalar

UNARY = "neg absolute sign square floor ceil trunc round_even round_away isnan isinf invert"
BINARY = "add sub mul floordiv mod power maximum minimum lt le gt ge eq ne and_ or_ xor"


def awkward(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if dtype[0] == "f":
        limits = np.finfo(dtype)
        sizes = [0, 0.1, 0.5, 1, 1.5, 2.5, 3, 7, 100.7, 1 / limits.eps + 1]
        sizes += [limits.smallest_subnormal, limits.max, np.inf]
        return np.array([*sizes, *(-size for size in sizes), np.nan, np.nextafter(np.array(0.5, dtype), 0)], dtype)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return np.array(
        [k for k in (low, low + 1, -7, -2, -1, 0, 1, 2, 3, 7, high // 2 + 1, high - 1, high) if k >= low], dtype
    )


def formulas(a, b):
    kind, found = np.dtype(a.dtype).kind, {}
    for name in UNARY.split() + BINARY.split():
        if (kind == "f" and name in ("invert", "and_", "or_", "xor")) or (
            kind == "b" and name in ("neg", "sub", "floordiv", "mod", "power")
        ):
            continue
        second = b
        if kind != "f" and name in ("floordiv", "mod", "power"):
            second = scalar.maximum(b, 0) if name == "power" else scalar.where(scalar.eq(b, 0), 5, b)
        found[name] = getattr(scalar, name)(*[a, second][: 1 + (name in BINARY.split())])
    for number in [] if kind == "b" else [3, 4] + [-1, -3] * (kind != "u"):
        found |= {f"// {number}": scalar.floordiv(a, number), f"% {number}": scalar.mod(a, number)}
    # A float that an integer cannot hold has no agreed result.
    fitting = scalar.where(scalar.lt(abs(a), 120), abs(a), 0) if kind == "f" else a
    found |= {dtype: (a if dtype[0] in "bf" else fitting).astype(dtype) for dtype in DTYPES}
    return found | {"switch": T.switch(a, a, b)}


def compare(inputs, outputs, calls):
    native, reference = (croton.function(inputs, outputs, mode) for mode in ("FAST_COMPILE", "REFERENCE"))
    for arguments in calls:
        got = native(*arguments)
        for name, wanted in reference(*arguments).items():
            assert got[name].dtype == wanted.dtype and got[name].shape == wanted.shape, name
            if wanted.dtype.kind == "f":
                assert_allclose(got[name], wanted, 8 * np.finfo(wanted.dtype).eps, err_msg=f"{name} {arguments}")
            else:
                assert np.array_equal(got[name], wanted), (name, arguments)


@pytest.mark.parametrize("dtype", DTYPES)
def test_scalar_functions_and_casts(dtype):
    a, b, p, q = inputs = [T.vector(dtype=dtype), T.vector(dtype=dtype), T.scalar(dtype=dtype), T.scalar(dtype=dtype)]
    firsts, seconds = (np.tile(grid.ravel(), 9) for grid in np.meshgrid(*[awkward(dtype)] * 2))
    compare(inputs[:2], formulas(a, b), [(firsts, seconds)])
    compare(inputs[2:], formulas(p, q), list(zip(firsts, seconds))[: len(firsts) // 9 : 1 + 2 * (dtype[0] == "f")])


@pytest.mark.parametrize("dtype", DTYPES)
def test_reductions(dtype):
    m, rng, values = T.matrix(dtype=dtype), np.random.default_rng(0), awkward(dtype)
    names = ["max", "min", "any", "all", "argmax"] + ["sum", "prod", "cumsum"] * (dtype[0] != "f")
    outputs = {f"{name} {axis}": getattr(m, name)(axis) for name in names for axis in (None, 0, 1)}
    calls = []
    for shape in [(1, 1), (3, 5), (9, 33), (2, 300), (70, 2), (300, 257)]:
        lone = np.full(shape, values[1])
        lone[-1, -1] = values[-2]
        calls += [[rng.choice(values, shape)], [lone]]
    compare([m], outputs, calls)
