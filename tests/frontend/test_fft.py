"""Fourier transforms against NumPy's, and their derivatives."""

from unittest import mock

import numpy as np
import pytest
import scipy.fft
from compile.processes import run
from frontend.first_class import batch, check_derivatives, check_everywhere, check_on_opencl, compiled, symbols
from numpy.testing import assert_allclose

import croton.tensor as T

rng = np.random.default_rng(0)
SHAPES = [[(2, 6), (3, 5), (1, 1), (2, 2), (0, 4)], [(2, 3, 4), (2, 4, 3), (1, 1, 1)], [(2, 2, 3, 5)]]


@pytest.mark.parametrize("norm", [None, "ortho", "no_norm"])
@pytest.mark.parametrize("shapes", SHAPES)
def test_values(shapes, norm):
    x, y = symbols([np.zeros(shapes[0]), np.zeros((*shapes[0], 2))])
    forward = compiled([x], T.fft.rfft(x, norm))
    inverses = [compiled([y], T.fft.irfft(y, norm, is_odd)) for is_odd in (False, True)]
    for shape in shapes:
        signal, axes = rng.normal(size=shape), range(1, len(shape))
        want = np.fft.rfftn(signal, axes=axes, norm="ortho" if norm == "ortho" else None)
        assert_allclose(forward(signal), np.stack([want.real, want.imag], -1), atol=1e-12, strict=True)
        parts = rng.normal(size=(*want.shape, 2))
        want = np.fft.irfftn(parts @ [1, 1j], shape[1:], axes, "forward" if norm == "no_norm" else norm)
        assert_allclose(inverses[shape[-1] % 2](parts), want, atol=1e-12, strict=True)


@pytest.mark.parametrize("norm", [None, "ortho", "no_norm"])
@pytest.mark.parametrize("shapes", SHAPES)
def test_derivatives(shapes, norm):
    check_derivatives(lambda x: T.fft.rfft(x, norm), *[[rng.normal(size=shape)] for shape in shapes])
    for is_odd in (False, True):
        spectra = [[rng.normal(size=(*shape, 2))] for shape in shapes if is_odd or shape[-1] > 1]
        check_derivatives(lambda x, odd=is_odd: T.fft.irfft(x, norm, odd), *spectra)


def test_dtypes_and_broadcastable_axes():
    for dtype, wanted in [("float32", "float32"), ("int8", "float32"), ("int64", "float64")]:
        x = T.row(dtype=dtype)
        back = T.fft.irfft(T.fft.rfft(x), is_odd=True)
        assert back.type == T.row(dtype=wanted).type
        assert_allclose(back.eval({x: [[1, 2, 4]]}), np.array([[1, 2, 4]], wanted), rtol=1e-6, strict=True)


@pytest.mark.parametrize("check", [check_everywhere, check_on_opencl])
def test_everywhere(check):
    check(lambda x: T.fft.irfft(T.fft.rfft(x) ** 2, is_odd=True), [rng.normal(size=(2, 5))])


def test_a_batch_is_one_call():
    x, stack = T.dmatrix(), T.dtensor3()
    f = compiled([stack], batch([T.fft.rfft(x)], {x: stack}, stack.shape[0]))
    with mock.patch.object(scipy.fft, "rfft", wraps=scipy.fft.rfft) as transform:
        assert f(np.ones((5, 2, 4)))[0].shape == (5, 2, 3, 2)
    assert transform.call_count == 1


def test_importing_does_not_load_scipys_fft():
    assert run("import sys, croton.tensor.fft; print('scipy.fft' in sys.modules)").strip() == "False"


@pytest.mark.parametrize("mode", ["FAST_RUN", "REFERENCE"])
def test_bad_input(mode):
    x, y = T.dmatrix(), T.dtensor3()
    for variable, result, shape, words in [
        (x, T.fft.rfft(x), (2, 0), "at least one point"),
        (y, T.fft.irfft(y), (2, 1, 2), "at least one point"),
        (y, T.fft.irfft(y), (2, 4, 3), "real and imaginary parts, but has length 3"),
    ]:
        with pytest.raises(ValueError, match=f"(?s){words}.*test_fft.py"):
            compiled([variable], result, mode=mode)(np.ones(shape))
    with pytest.raises(TypeError, match="batch axis"):
        T.fft.rfft(T.dvector())
    with pytest.raises(ValueError, match="norm must be"):
        T.fft.irfft(y, "forward")
