"""An input's size that every call checks against a number is that number everywhere."""

import numpy as np
import pytest
from passes.optimised import Optimised

import croton
import croton.tensor as T
from croton.ifelse import ifelse

THREE = np.arange(3.0)


def test_a_checked_size_is_known_to_the_other_results():
    x = T.dvector()
    outputs = [(x * THREE).sum(), x.shape[0]]
    assert Optimised([x], outputs).check(THREE).graph.outputs[1].known == 3
    f = croton.function([x], outputs)
    for length in (0, 1, 4):
        with pytest.raises(ValueError, match="test_stated_sizes"):
            f(np.ones(length))


def test_a_check_in_an_untaken_branch_states_nothing():
    x = T.dvector()
    f = croton.function([x], [ifelse(x[0] > 0, (x * THREE).sum(), x.sum()), x.shape[0]])
    assert f(-np.ones(5)) == [-5, 5]
    assert f(np.ones(3)) == [3, 3]
