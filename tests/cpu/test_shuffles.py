"""Neighbouring elements move as vectors and are shuffled, and long functions of scalars share a vector."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from schedule.scheduled import Compiled, normal

import croton
import croton.tensor as T
from croton.backends.cpu.codegen import packing, vectors
from croton.backends.cpu.llvm import jit


@pytest.fixture
def spy(monkeypatch):
    """It notes the registers that the code generator gives to a shuffle."""

    def watch(module, name):
        seen, shuffle = [], getattr(module, name)
        monkeypatch.setattr(module, name, lambda registers, *rest: seen.append(registers) or shuffle(registers, *rest))
        return seen

    with croton.config.change_flags(cache_megabytes=0):
        yield watch


def interleaved(x, width):
    rows = x[: x.shape[0] // width * width].reshape((x.shape[0] // width, width))
    columns = [rows[:, k] * (k + 1) for k in range(width)]
    return [sum(columns), T.stack(columns[::-1], 1), x[1::width] * 2, T.set_subtensor(x[::width], x[::width] + 1)]


@pytest.mark.parametrize("dtype", ["float32", "float64", "int16"])
@pytest.mark.parametrize("width", [2, 3, 4, 5, 8])
def test_interleaved_columns_of_every_length(width, dtype):
    run = Compiled(lambda x: interleaved(x, width), np.ones(1, dtype))
    for length in [*range(70), 1001]:
        run((normal(length) * 20).astype(dtype))


def test_neighbours_are_loaded_and_stored_together(spy):
    def turned(x):
        x = T.specify_shape(x, (x.shape[0], 6))
        return T.stack([x[:, 0] + x[:, 1], x[:, 0] - x[:, 1], *[x[:, k] for k in range(2, 6)]], 1)

    loaded, stored = spy(vectors, "columns_of"), spy(vectors, "pieces_of")
    Compiled(turned, normal(1, 6))(normal(101, 6))
    assert stored and any(pieces[0].lanes == 2 for pieces in loaded)


@pytest.mark.skipif(not jit.host_machine().has_masked_memory, reason="needs masked loads")
def test_pairs_that_lie_end_to_end_move_as_whole_vectors(spy):
    def turned(x):
        x = T.specify_shape(x, (x.shape[0], 2))
        return T.stack([x[:, 0] + x[:, 1], x[:, 0] - x[:, 1]], 1)

    loaded, stored = spy(vectors, "deinterleaved"), spy(vectors, "interleaved")
    Compiled(turned, normal(1, 2))(normal(101, 2))
    assert loaded
    assert bool(stored) == (jit.host_machine().vector_bytes >= 64)  # before AVX-512, masked stores are slow


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("count", [3, 4, 9])
def test_functions_of_scalars_share_a_vector_and_keep_their_own_values(spy, count, dtype):
    def formula(*scalars, on=T):
        return [on.tanh(on.log(x)) + on.arctan2(x, on.exp(scalars[0])) for x in scalars]

    values = np.array([0.5, np.nan, 0, -1, np.inf, 2, 1e-30, 3, 40], dtype)
    shared, run = spy(packing, "columns_of"), Compiled(formula, *values[:count])
    assert shared
    for shift in range(len(values)):
        scalars = np.roll(values, shift)[:count]
        with np.errstate(all="ignore"):
            assert_allclose(run.native(*scalars), formula(*scalars, on=np), 20 * np.finfo(dtype).eps, 1e-30)


def test_a_check_stays_before_the_loads_that_rely_on_it():
    def formula(table, a, b, c):
        return T.exp(table[T.exp(a).astype("int64")]) + T.exp(b) + T.exp(c) + T.exp(table[0])

    run = Compiled(formula, normal(5), 0.0, 0.0, 0.0)
    run(normal(5), 1.0, 2.0, 3.0)
    with pytest.raises(IndexError):
        run.native(normal(5), 35.0, 2.0, 3.0)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("length", [3, 5, 6, 7, 9, 11, 14])
def test_the_padding_of_a_short_row_stays_out_of_its_reductions(length, dtype):
    a, b = T.vector(dtype=dtype), T.vector(dtype=dtype)
    ratio = T.specify_shape(a, (length,)) / T.specify_shape(b, (length,))
    values = np.arange(1, length + 1, dtype=dtype)
    got = croton.function([a, b], [ratio.sum(), T.sqr(ratio).sum(), ratio.prod(), ratio.max()])(values, values)
    assert_allclose(got, [length, length, 1, 1])
