"""Compiled functions as C pointers. None of this needs PyMC."""

import gc
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from scipy import integrate, ndimage

import croton
import croton.tensor as T
from croton.compile import low_level_callable


def test_quad_passes_extra_arguments_and_the_pointer_outlives_its_function():
    x, rate = T.dscalars("x", "rate")
    integrand = low_level_callable(croton.function([x, rate], T.exp(-rate * x)))
    gc.collect()
    assert integrate.quad(integrand, 0, np.inf, args=(4.0,))[0] == pytest.approx(0.25)
    assert integrate.nquad(integrand, [(0, 1), (1, 2)])[0] == pytest.approx(
        integrate.dblquad(lambda a, b: np.exp(-a * b), 0, 1, 1, 2)[0]
    )


def test_shared_variables_keep_the_values_that_they_had():
    x, weights, scale = T.dscalar(), croton.shared(np.array([1.0, 2.0, 3.0])), croton.shared(np.int8(2))
    f = croton.function([x], scale * T.sum(x**weights))
    integrand = low_level_callable(f)
    weights.set_value(np.ones(7))
    assert f(1.0) == 14
    assert integrate.quad(integrand, 0, 1)[0] == pytest.approx(2 * (1 / 2 + 1 / 3 + 1 / 4))


def test_a_filter_runs_on_many_threads_at_once():
    window = T.dvector()
    spread = low_level_callable(croton.function([window], T.std(window)))
    images = np.random.default_rng(0).normal(size=(6, 12, 12))
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda k: ndimage.generic_filter(images[k], spread, size=k + 2), range(6)))
    for k, result in enumerate(results):
        np.testing.assert_allclose(result, ndimage.generic_filter(images[k], np.std, size=k + 2))


def test_a_failed_call_gives_nan_and_the_next_one_works():
    window = T.dvector()
    table = T.constant([10.0, 20.0])
    lookup = low_level_callable(croton.function([window], table[T.cast(window[0], "int64")]))
    np.testing.assert_array_equal(ndimage.generic_filter(np.array([0.0, 5, 1]), lookup, size=1), [10, np.nan, 20])


@pytest.mark.filterwarnings("ignore::scipy.integrate.IntegrationWarning")
def test_the_wrong_number_of_arguments_gives_nan():
    x, y = T.dscalars("x", "y")
    assert np.isnan(integrate.quad(low_level_callable(croton.function([x, y], x * y)), 0, 1)[0])


def test_unsuitable_functions_are_refused():
    x, single, matrix, total = T.dscalar("x"), T.fscalar("single"), T.dmatrix(), croton.shared(0.0)
    for f, error, words in [
        (croton.function([x], [x, x + 1]), TypeError, "exactly one result"),
        (croton.function([matrix], matrix.sum()), TypeError, "of one vector"),
        (croton.function([single], single + 1), TypeError, "'single' is float32"),
        (croton.function([x], x + 1, updates={total: total + x}), ValueError, "updates shared"),
        (croton.function([x], x + 1, mode="REFERENCE"), ValueError, "for the CPU"),
    ]:
        with pytest.raises(error, match=words):
            low_level_callable(f)


def test_the_scipy_example_runs_without_pymc():
    example = Path(__file__).parents[2] / "examples" / "scipy_minimize.py"
    script = f"import runpy, sys; runpy.run_path({str(example)!r}); assert 'pytensor' not in sys.modules"
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "converged: True" in printed
    assert "integrates to 1.000000" in printed
