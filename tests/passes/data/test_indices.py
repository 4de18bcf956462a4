"""An index that is a shared variable is checked once, and means what it did."""

import numpy as np
import pytest
from passes.data.prepared import OnData, optimised_nodes

import croton.tensor as T
from croton.ops.gather import InRange

N, EFFECTS = 20_000, np.linspace(-1, 1, 100)


def indices(low, high, dtype="int64"):
    return np.random.default_rng(0).integers(low, high, N).astype(dtype)


def indexed(index):
    weights = np.random.default_rng(1).normal(size=N)
    return OnData(lambda a, w, k: T.sin(a[k] * w[: k.shape[0]]).sum(), [EFFECTS, weights], [index]).check()


@pytest.mark.parametrize("dtype", ["int64", "int8", "uint8", "uint64"])
def test_any_valid_index_reads_and_adds_in_the_right_places(dtype):
    model, lowest = indexed(indices(0, 100, dtype)), 0 if dtype[0] == "u" else -100
    assert any(type(x.op) is InRange for x in optimised_nodes(model.function))
    for index in [indices(lowest, 100, dtype), indices(lowest, lowest + 1, dtype), np.zeros(0, dtype)]:
        model.set(index).check()
    model.check(EFFECTS[:0], model.parameters[1])


def test_a_bad_index_is_refused_at_every_call():
    model = indexed(indices(0, 100))
    for bad in (100, -101, 2**63 - 1, -(2**63)):
        for _ in range(model.set(np.r_[indices(0, 100)[1:], bad]).calls + 1):
            with pytest.raises(IndexError, match=rf"{bad}\b"):
                model.function(*model.parameters)
    model.set(indices(-100, 100)).check()
    with pytest.raises(IndexError, match="test_indices"):
        model.function(EFFECTS[:99], model.parameters[1])
