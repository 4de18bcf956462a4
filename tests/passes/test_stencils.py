"""Shifted slices and their gradients are read in place, at every length."""

import itertools

import numpy as np
import pytest
from routines.both_ways import assert_close, with_gradients
from schedule.scheduled import Compiled, find, kernels, normal, outcome

import croton
import croton.tensor as T
from croton import grad, scan
from croton.ir import program as P
from croton.tensor import inc_subtensor, set_subtensor

LENGTHS = {1: [*range(20), 31, 32, 33, 100_003], 2: [0, 1, 2, 3, 4, 9, 70], 3: [0, 1, 2, 3, 11]}


@pytest.fixture(autouse=True)
def _general_version():
    with croton.config.change_flags(specialise=False):
        yield


def laplacian(u):
    def shifted(axis, cut):
        return u[tuple(cut if k == axis else slice(1, -1) for k in range(u.ndim))]

    neighbours = [shifted(axis, cut) for axis in range(u.ndim) for cut in (slice(2, None), slice(-2))]
    return sum(neighbours) - 2 * u.ndim * shifted(None, None)


def assert_gathers(program):
    assert not find(P.Fill, program.main)
    assert not any(sink.accumulates or sink.may_repeat for x in kernels(program.main) for sink in x.sinks)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("rank", LENGTHS)
def test_the_gradient_of_a_laplacian_has_no_fill_and_no_scatter(rank, dtype):
    model = normal(*[70] * rank, dtype=dtype)
    run = Compiled(lambda u: grad((laplacian(u) ** 2).sum(), u), model)
    for shape in itertools.product(LENGTHS[rank], repeat=rank):
        run(normal(*shape, dtype=dtype))
    run.check_threads(model)
    program = run.program(model)
    assert_gathers(program)
    assert len(kernels(program.main)) <= 2


FORMULAS = {
    "wide": lambda u: u[7:] * u[:-7] + u[3:-4],
    "third differences": lambda u: T.diff(u, n=3, axis=0),
    "rolls": lambda u: T.roll(u, 1, 0) * T.roll(u, -2, u.ndim - 1) + u,
    "a new interior": lambda u: set_subtensor(u[1:-1], u[2:] * u[:-2]),
    "a window of a window": lambda u: set_subtensor(u[1:-1], inc_subtensor(u[1:-1][1:], u[3:])),
    "a number in a window": lambda u: set_subtensor(u[1:], u.mean()),
    "repeated edges": lambda u: T.concatenate([u[:1], u, u[-1:]]) ** 2,
    "reversed": lambda u: inc_subtensor(u[1:], u[:-1][::-1])[::-1] * u,
    "undefined outside its window": lambda u: T.log(abs(u[1:])) * u[:-1],
    "transposed": lambda u: inc_subtensor(u[1:], u[:-1]).T * u.T,
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("rank", [1, 2])
@pytest.mark.parametrize("name", FORMULAS)
def test_windows_of_every_length(name, rank):
    run = Compiled(with_gradients(FORMULAS[name]), normal(*[1] * rank))
    for shape in itertools.product(LENGTHS[rank], repeat=rank):
        run(normal(*shape))


def test_rolls_are_not_stored():
    u = normal(70, 70)
    run = Compiled(lambda u: T.roll(u, 1, 0) + T.roll(u, -1, 1) - u, u)
    assert_close(run(u), np.roll(u, 1, 0) + np.roll(u, -1, 1) - u)
    assert len(kernels(run.program(u).main)) == 1


@pytest.mark.parametrize("dtype", ["int8", "int64"])
def test_a_zero_outside_the_window_divides_nothing(dtype):
    run = Compiled(lambda u: set_subtensor(u[1:], u[:-1] // u[1:]), np.ones(1, dtype))
    for length in (0, 1, 2, 9, 100):
        run(np.arange(length, dtype=dtype))
    assert isinstance(outcome(run.native, np.arange(100, dtype=dtype)[::-1]), ZeroDivisionError)


def test_a_value_must_fit_its_window():
    run = Compiled(lambda u, v: inc_subtensor(u[1:], v * 2) * u, normal(1), normal(1))
    for length in (99, 1):
        run(normal(100), normal(length))
    for length in (0, 98, 100):
        assert isinstance(outcome(run.native, normal(100), normal(length)), ValueError)


@pytest.mark.parametrize("rank", [1, 2])
def test_diffusion_in_a_loop(rank):
    def diffused(start):
        def step(u):
            return inc_subtensor(u[(slice(1, -1),) * rank], 0.1 * T.tanh(laplacian(u)))

        return scan(step, outputs_info=start, n_steps=5)[0][-1]

    run = Compiled(with_gradients(diffused), normal(*[1] * rank))
    for shape in itertools.product([0, 1, 2, 3, 70], repeat=rank):
        run(normal(*shape))
    for loop in find(P.Repeat, run.program(normal(*shape)).main):
        assert not find(P.Fill, loop.body)
