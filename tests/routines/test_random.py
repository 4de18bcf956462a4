import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from routines.both_ways import BothWays
from routines.random_programs import CHANCES, MRG_PROGRAMS, NUMPY_PROGRAMS, draws

import croton
import croton.tensor as T
from croton.ops.random import MODULI, MRGUniform
from croton.tensor.random import MRG_RandomStreams, RandomStreams

THEANO = json.loads(Path(__file__).with_name("theano_draws.json").read_text())
SOURCES = pytest.mark.parametrize("streams", [MRG_RandomStreams, RandomStreams])


@pytest.mark.parametrize(
    ("kind", "streams", "programs"),
    [("mrg", MRG_RandomStreams, MRG_PROGRAMS), ("numpy", RandomStreams, NUMPY_PROGRAMS)],
)
def test_the_numbers_are_theanos(kind, streams, programs):
    for name, found in draws(croton.function, streams, programs).items():
        tolerance = 0 if name == "float32" else 1e-5 if found.dtype == "float32" else 1e-12
        np.testing.assert_allclose(found, THEANO[f"{kind} {name}"], rtol=0, atol=tolerance, err_msg=name)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_native_generator_is_exact(dtype):
    rng, limits = np.random.default_rng(0), np.repeat(MODULI, 3)
    extremes = np.where(rng.random((64, 6)) < 0.5, limits - rng.integers(1, 3, (64, 6)), rng.integers(0, 2, (64, 6)))
    states = np.concatenate([extremes, rng.integers(0, limits, (37, 6))]).astype("int32")
    draw = BothWays(lambda state, count: MRGUniform(dtype).apply([state, count]), states, 0)
    for streams, count in [(1, 0), (1, 50), (101, 3), (101, 101), (101, 20_000), (8, 16), (17, 26)]:
        found, expected = draw.native(states[:streams], count), draw.reference(states[:streams], count)
        assert all(map(np.array_equal, found, expected))
        assert np.all((found[1] > 0) & (found[1] < 1))
    draw.refuses(ValueError, "rows of 6", states[:0], 3)
    draw.refuses(ValueError, "rows of 6", states[:, :5], 3)
    draw.refuses(ValueError, "negative", states, -1)


def test_the_number_of_streams():
    source = MRG_RandomStreams(1)
    for size in ((3,), (60,), (10**6,), (T.iscalar(),), (0,)):
        source.uniform(size)
    assert [len(update[0].get_value()) for update in source.state_updates] == [3, 10, 15360, 15360, 1]


@SOURCES
def test_a_variable_is_drawn_once_a_call(streams):
    x = T.matrix()
    noise = streams(1).normal(x.shape)
    run, frozen = (croton.function([x], [noise, noise + 0], no_default_updates=flag) for flag in (False, True))
    (first, same), (second, _) = run(np.ones((3, 5))), run(np.ones((3, 5)))
    assert first.shape == (3, 5)
    assert np.array_equal(first, same)
    assert not np.any(first == second)
    assert np.array_equal(frozen(first), frozen(first))
    assert run(np.ones((0, 5)))[0].shape == (0, 5)
    assert np.array_equal(pickle.loads(pickle.dumps(run))(first), run(first))


@SOURCES
def test_a_loop_draws_at_every_step(streams):
    source, weight = streams(1), T.dscalar()
    steps, updates = croton.scan(lambda: weight * source.uniform((2,)), n_steps=3)
    run = croton.function([weight], [steps, croton.grad(steps.sum(), weight)], updates=updates)
    one_by_one = croton.function([], streams(1).uniform((2,)))
    for _ in range(2):
        found, slope = run(2.0)
        expected = np.array([one_by_one() for _ in range(3)])
        np.testing.assert_allclose(found, 2 * expected)
        np.testing.assert_allclose(slope, expected.sum())


@SOURCES
def test_gradients_pass_a_mask_by(streams):
    x = T.vector()
    mask = streams(1).binomial(x.shape, p=0.5, dtype=x.dtype)
    drawn, slope = croton.function([x], [mask, croton.grad((x * mask).sum(), x)])(np.ones(20))
    assert 0 < drawn.sum() < 20
    assert np.array_equal(drawn, slope)


def test_a_native_normal_is_differentiable_in_its_parameters():
    spread = T.dscalar()
    noise = MRG_RandomStreams().normal((5,), std=spread)
    total, slope = croton.function([spread], [noise.sum(), croton.grad(noise.sum(), spread)])(3.0)
    assert total == pytest.approx(3 * slope)
    with pytest.raises(NotImplementedError, match="no derivative"):
        croton.grad(RandomStreams().normal((5,), std=spread).sum(), spread)


def test_choices_with_replacement_follow_their_probabilities():
    picks = MRG_RandomStreams().choice(4000, p=CHANCES).eval()
    np.testing.assert_allclose([np.bincount(row, minlength=4) / 4000 for row in picks], CHANCES, atol=0.03)


def test_a_numpy_state_can_be_read_and_set():
    noise = RandomStreams(1).normal((3,))
    noise.eval()  # an odd count leaves a spare number in the state
    generator = noise.rng.get_value()
    assert np.array_equal(noise.eval(), generator.normal(size=3))
    noise.rng.set_value(np.random.RandomState(5))
    assert np.array_equal(noise.eval(), np.random.RandomState(5).normal(size=3))


def test_bad_arguments_are_refused():
    for seed in (0, -1, 2**31, [1, 2, 3], [0, 0, 0, 1, 1, 1]):
        with pytest.raises(ValueError, match="seed"):
            MRG_RandomStreams(seed)
    source = MRG_RandomStreams()
    with pytest.raises(ValueError, match="negative"):
        source.uniform((2, -3))
    with pytest.raises(NotImplementedError, match="n=1"):
        source.binomial((2,), n=3)
    with pytest.raises(ValueError, match="5 of 4 columns"):
        source.choice(5, p=CHANCES, replace=False).eval()
    n = T.lscalar()
    for draw in (source.uniform((n, n)), source.normal((n,))):
        with pytest.raises(ValueError, match="negative"):
            draw.eval({n: -1})
