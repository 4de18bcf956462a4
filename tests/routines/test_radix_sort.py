import numpy as np
import pytest
from numpy.testing import assert_array_equal
from schedule.scheduled import Compiled

import croton
from croton.backends.listing import Kind

DTYPES = ["float32", "float64", "bool", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))]


def samples(dtype, *shape):
    """Any bits, so NaNs of every kind; clusters, whose leading digits tie again and again; runs; and one value."""
    noise = np.random.default_rng(0).integers(0, 256, (*shape, np.dtype(dtype).itemsize), "uint8")
    for bits in (noise, noise & 0x81, noise | 0x7E, noise * 0):
        x = (bits & 1 if dtype == "bool" else bits).view(dtype)[..., 0]
        yield from (x, np.sort(x)[..., ::-1])


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_order_is_numpys_stable_one(dtype):
    run = Compiled(lambda x: x.argsort(), np.zeros((1, 1), dtype))
    for shape in [(2, 20), (2, 21), (3, 1023), (7, 3000), (1, 40_000)]:
        for x in samples(dtype, *shape):
            with croton.config.change_flags(threads=3):
                assert_array_equal(run.native(x)[0], x.argsort(kind="stable"))
    assert Kind.ROUTINE in run.kinds(x)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_zeros_of_either_sign_tie_and_nans_come_last(dtype):
    x = np.random.default_rng(0).choice(np.array([0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan, 1e-40], dtype), 5000)
    assert Compiled(lambda x: x.sort(), x).native(x)[0].tobytes() == x[x.argsort(kind="stable")].tobytes()
