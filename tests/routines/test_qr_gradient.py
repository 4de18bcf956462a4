"""The derivatives of QR, against finite differences."""

import numpy as np
import pytest
from frontend.first_class import check_derivatives, check_everywhere, check_on_opencl, compiled

import croton
import croton.tensor as T

rng = np.random.default_rng(0)
SHAPES = [(5, 3), (3, 3), (2, 5), (1, 1), (4, 1), (1, 3), (0, 2), (2, 0)]


def joined(mode, parts):
    def function(a):
        results = T.nlinalg.qr(a, mode)
        return results if mode == "r" else T.concatenate([results[k].flatten() for k in parts])

    return function


@pytest.mark.parametrize("stack", [(), (2, 1)])
@pytest.mark.parametrize(("mode", "parts"), [("r", ()), ("reduced", [0]), ("complete", [1]), ("complete", [0, 1])])
def test_tall_square_and_wide(mode, parts, stack):
    check_derivatives(joined(mode, parts), *[[rng.normal(size=stack + shape)] for shape in SHAPES[: 3 if stack else 8]])


def test_compiled():
    check_derivatives(joined("complete", [0, 1]), *[[rng.normal(size=shape)] for shape in SHAPES], mode="FAST_RUN")


@pytest.mark.parametrize("check", [check_everywhere, check_on_opencl])
def test_everywhere(check):
    check(joined("reduced", [0, 1]), [rng.normal(size=(4, 3))])


def test_where_there_is_no_derivative():
    a = T.dmatrix()
    f = compiled([a], croton.grad(T.nlinalg.qr(a, "complete")[0].sum(), a))
    with pytest.raises(np.linalg.LinAlgError, match=r"(?s)first 2 columns .* not independent.*test_qr_gradient"):
        f(np.outer([1.0, 2, 3], [1, 0.3]))
    with pytest.raises(np.linalg.LinAlgError, match="last columns jump"):
        f(np.eye(3, 2))
    assert np.isfinite(f(np.eye(2))).all() and np.isnan(f(np.full((3, 2), np.nan))).all()
