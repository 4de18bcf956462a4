import numpy as np
import pytest
from routines.both_ways import assert_close
from schedule.scheduled import Compiled, find, normal

import croton
from croton.backends.cpu.routines.cholesky import _BLOCK
from croton.backends.listing import Kind
from croton.ir import program as P
from croton.tensor import slinalg


def definite(order, dtype="float64"):
    a = normal(3, order, order)
    return (a @ a.mT / max(order, 1) + np.eye(order)).astype(dtype)


def adjoint(**options):
    return lambda a, g: croton.Lop(slinalg.cholesky(a, **options), a, g)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("lower", [True, False])
def test_orders_around_the_size_of_a_block(lower, dtype):
    run = Compiled(adjoint(lower=lower), *[definite(1, dtype)] * 2)
    for order in [0, 1, 2, *(k * _BLOCK + more for k in (1, 2) for more in (-1, 0, 1)), 150]:
        run(definite(order, dtype), normal(3, order, order, dtype=dtype, seed=1))


def test_it_is_one_native_routine_that_gives_the_slope():
    a = definite(2 * _BLOCK + 5)
    g, change = normal(*a.shape, seed=1), normal(*a.shape, seed=2) * 1e-6
    run = Compiled(adjoint(), a, g)
    rise = (np.linalg.cholesky(a + change) - np.linalg.cholesky(a - change)) / 2
    assert (run(a, g) * change).sum() == pytest.approx((g * rise).sum(), rel=1e-6)
    assert [call.callee.routine for call in find(P.Call, run.program(a, g).main)][1:] == ["cholesky.adjoint"]
    assert not {Kind.PYTHON, Kind.GEMM} & set(run.kinds(a, g))


def test_nans_stay_in_their_own_matrix_and_triangle():
    a = definite(_BLOCK + 5)
    g, run = normal(*a.shape, seed=1), Compiled(adjoint(on_error="nan"), a, a)
    expected = run(a, g)
    a[1] *= -1
    (found,) = run.native(a, np.where(np.tri(a.shape[-1]), g, np.nan))
    assert_close(found[::2], expected[::2])
    assert np.isnan(found[1].diagonal()).all()
