"""A scan of no steps."""

import numpy as np
import pytest

import croton
import croton.tensor as T


@pytest.mark.parametrize("mode", ["REFERENCE", "FAST_RUN"])
def test_a_step_that_would_fail_leaves_the_carry_its_shape(mode):
    start, table, steps = T.dmatrix(), T.dvector(), T.lscalar()
    history, _ = croton.scan(lambda k, x: x + table[k], T.arange(steps), start)
    f = croton.function([start, table, steps], [history, T.concatenate([start[None], history])[-1]], mode=mode)
    empty, last = f(np.ones((2, 3)), np.zeros(0), 0)
    assert empty.shape == (0, 2, 3)
    np.testing.assert_array_equal(last, np.ones((2, 3)))
