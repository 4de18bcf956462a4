"""An operand that lies across a kernel's rows is copied in tiles first."""

import itertools

import numpy as np
import pytest
from schedule.scheduled import Compiled, find, kernels, normal

import croton
from croton.ir import program as P


@pytest.fixture(autouse=True)
def _general_version():
    with croton.config.change_flags(specialise=False):
        yield


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int8"])
def test_matrices_with_whole_and_partial_tiles(dtype):
    def formula(x, y):
        return [x.T, x.T + y, x[::-1].T + y, x[:, ::-1].T - y, x[1:, 2:].T, x[::2].T]

    run = Compiled(formula, *[np.ones((1, 1), dtype)] * 2)
    for shape in [*itertools.product([0, 1, 7, 8, 16, 17, 65], repeat=2), (1030, 300)]:
        x, y = (normal(*shape) * 20).astype(dtype), (normal(*shape[::-1], seed=1) * 20).astype(dtype)
        assert all(map(np.array_equal, run.native(x, y), formula(x, y)))
    run.check_threads(x, y)


def test_every_order_of_three_axes():
    def formula(x):
        return [y for order in itertools.permutations(range(3)) for y in (x.transpose(order), x.transpose(order) + 1)]

    run = Compiled(formula, normal(1, 1, 1))
    for shape in itertools.product([0, 1, 8, 35], repeat=3):
        assert all(map(np.array_equal, run.native(normal(*shape)), formula(normal(*shape))))


def test_a_copy_keeps_the_bits_of_every_nan():
    x = np.random.default_rng(0).integers(0x7F800000, 0x7FFFFFFF, (33, 50), "int32").view("float32")
    assert Compiled(lambda x: x.T, x).native(x)[0].tobytes() == x.T.tobytes()


def test_the_copy_is_only_a_block():
    x = normal(600, 600)
    run = Compiled(lambda x: x + x.T, x)
    run(x)
    (block,) = find(P.Blocks, run.program(x).main)
    ((sink, _),) = [kernel.transposed_copy for kernel in kernels(block.body) if kernel.transposed_copy]
    assert sink.target in block.scratch


def test_operands_that_are_all_transposed_are_not_copied():
    x = normal(70, 70)
    assert len(kernels(Compiled(lambda x, y: (x.T * y.T).sum(), x, x).program(x, x).main)) == 1
