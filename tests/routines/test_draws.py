"""Native draws are NumPy's to the bit, and refuse what NumPy refuses."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from routines.both_ways import BothWays

from croton.ops.draws import SAMPLERS, Draw, ForeignState, state_of

REALS = [-1, -0.0, 0, 1e-30, 0.3, 1, 70, 1e19, np.inf, -np.inf, np.nan]
WHOLES = [-1, 0, 1, 40, 10**9, 2**62]
STATE = state_of(np.random.PCG64(3))


def check(f, name, shape, *parameters):
    """Whether NumPy takes the parameters. Either way, the native draw does the same."""
    twin, arrays = np.random.default_rng(3), [STATE, *shape, *parameters]
    try:
        with np.errstate(all="ignore"):
            expected = getattr(twin, name)(*parameters, size=shape[:-1] if name == "multinomial" else shape)
    except (ValueError, OverflowError) as error:
        with pytest.raises(type(error), match=f"A random {name} needs"):
            f.native(*arrays)
        return False
    for after, numbers in (f.native(*arrays), f.reference(*arrays)):
        assert_array_equal(numbers, expected, strict=True)
        assert_array_equal(after, state_of(twin.bit_generator))
    return True


def compiled(name, ndim, *parameters):
    return BothWays(lambda *inputs: Draw(name, (False,) * ndim).apply(inputs), STATE, *[1] * ndim, *parameters)


@pytest.mark.parametrize("name", sorted(SAMPLERS.keys() - {"multinomial"}))
def test_each_sampler_at_the_edges_of_its_parameters(name):
    axes = [np.array(WHOLES if dtype == "int64" else REALS, dtype) for dtype in SAMPLERS[name].parameters]
    if name == "triangular":
        axes = [axis[[0, 2, 4, 8, 10]] for axis in axes]
    f = compiled(name, 1, *[axis[0] for axis in axes])
    taken = [point for point in itertools.product(*axes) if check(f, name, (5,), *point)]
    columns = [np.tile(column, (3, 1)) for column in zip(*taken)]
    assert check(compiled(name, 2, *columns), name, (3, len(taken)), *columns)


def test_multinomials():
    p = np.array([[0.2, 0.3, 0.5], [0, 1, 0], [0.5, 0.1, 0.1]])
    f = compiled("multinomial", 2, [1], p)
    assert check(f, "multinomial", (3, 3), [0, 7, 10**6], p)
    assert check(f, "multinomial", (1, 10**5), [9], np.append(np.full(10**5 - 1, 1 / (10**5 - 1)), 0)[None])
    for n, row in [(-1, p[0]), (1, [0.6, 0.5, 0]), (1, [0.5, -0.1, 0]), (1, [0.5, 0.5, np.nan]), (1, [])]:
        assert not check(f, "multinomial", (1, len(row)), [n], np.array([row], "float64"))


def test_operands_that_do_not_fit():
    f = compiled("exponential", 1, np.ones(2))
    f.refuses(ForeignState, "not the state", np.zeros(6, "uint64"), 2, np.ones(2))
    f.refuses(ValueError, "do not match", STATE[:4], 2, np.ones(2))
    f.refuses(ValueError, "do not match", STATE, 3, np.ones(2))
    with pytest.raises(TypeError, match="cannot take"):
        compiled("exponential", 2, np.ones(2))
