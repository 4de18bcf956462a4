"""Generators advance as PyTensor's own modes advance them, whatever their kind, and invalid parameters raise."""

import pickle

import numpy as np
import pytest

pytest.importorskip("nutpie", reason="needs the extra [pymc]")

import pymc as pm
import pytensor
import pytensor.tensor as pt
from numpy.testing import assert_allclose, assert_array_equal
from pytensor.tensor.random.basic import NormalRV
from pytensor.tensor.random.type import random_generator_type

from croton.compile.function import runner_of
from croton.pymc import generators, linker
from croton.pymc.foreign import Perform, draws_random_numbers, tensors, type_for
from croton.pymc.translate import Translator

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
KINDS = [np.random.PCG64, np.random.MT19937, np.random.Philox]


def shared(kind=np.random.PCG64):
    return pytensor.shared(np.random.Generator(kind(1)))


def drawn(op, *parameters, rng, size=None):
    """The next generator, and the numbers."""
    return op(*parameters, rng=rng, size=size).owner.outputs


class Doubled(NormalRV):
    @classmethod
    def rng_fn(cls, rng, loc, scale, size):
        return 2 * rng.normal(loc, scale, size)


class FromAChild(NormalRV):
    @classmethod
    def rng_fn(cls, rng, loc, scale, size):
        return rng.spawn(1)[0].normal(loc, scale, size)


@pytest.mark.parametrize("is_laid_out_as_ours", [True, False])
def test_an_update_leaves_the_state_that_numpy_would(is_laid_out_as_ours, monkeypatch):
    assert generators._state_offset() is not None
    if not is_laid_out_as_ours:
        monkeypatch.setattr(generators, "_state_offset", lambda: None)
    rng, twin = shared(), np.random.default_rng(1)
    after, x = drawn(pt.random.integers, 0, 100, rng=rng, size=3)  # which leaves half a word over
    f = pytensor.function([], x, updates={rng: after})
    for seed in (2, 3):
        for _ in range(3):
            assert_array_equal(f(), twin.integers(0, 100, 3))
            assert rng.get_value().bit_generator.state == twin.bit_generator.state
        assert rng.get_value(borrow=True).random() == twin.random()
        assert_array_equal(f(), twin.integers(0, 100, 3))
        rng.set_value(twin := np.random.default_rng(seed))


@pytest.mark.parametrize("kind", KINDS)
def test_a_generator_that_is_not_updated_is_left_as_it_was(kind):
    rng, given, twin = random_generator_type(), np.random.Generator(kind(1)), np.random.Generator(kind(1))
    (after, x), (_, again) = drawn(pt.random.normal, 0, 1, rng=rng), drawn(pt.random.normal, 5, 1, rng=rng)
    f = pytensor.function([rng], [x, again, after])
    first, second, following = f(given)
    assert first == f(given)[0] == twin.normal()
    assert second == first + 5
    assert following.random() == twin.random()


def test_a_generator_that_is_returned_does_not_advance_with_its_variable():
    rng, twin = shared(), np.random.default_rng(1)
    after = drawn(pt.random.normal, 0, 1, rng=rng)[0]
    f = pytensor.function([], [rng, after], updates={rng: after})
    (before, following), _ = f(), f()
    assert [before.normal(), following.normal(), rng.get_value().normal()] == [*twin.normal(size=3)]


def test_the_kind_of_generator_may_change_between_calls():
    rng = shared()
    after, x = drawn(pt.random.gamma, 2, None, 3, rng=rng, size=2)
    f = pytensor.function([], x, updates={rng: after})
    for kind in (*KINDS, np.random.PCG64DXSM, np.random.PCG64):
        rng.set_value(twin := np.random.Generator(kind(4)))
        assert_array_equal([f(), f()], twin.gamma(2, 3, (2, 2)))


def test_a_side_that_is_not_taken_draws_and_checks_nothing():
    rng, twin, scale = shared(), np.random.default_rng(1), pt.dscalar()
    after, x = drawn(pt.random.normal, 0, scale, rng=rng)
    x, after = pytensor.ifelse(scale > 0, [x, after], [scale, rng])
    f = pytensor.function([scale], x, updates={rng: after})
    assert [f(2), f(-1), f(3)] == [twin.normal(0, 2), -1, twin.normal(0, 3)]


@pytest.mark.parametrize("kind", KINDS[:2])
def test_a_loop_mixes_a_users_draws_with_ours(kind, monkeypatch):
    called, compute = set(), Perform.compute
    monkeypatch.setattr(Perform, "compute", lambda op, *arrays: called.add(type(op.op)) or compute(op, *arrays))

    def step(x, rng):
        rng, x = drawn(Doubled(), x, 1, rng=rng)
        return drawn(pt.random.normal, x, 1, rng=rng)[::-1]

    rng, twin = shared(kind), np.random.Generator(kind(1))
    walk, after = pytensor.scan(step, outputs_info=[pt.zeros((), "float64"), rng], n_steps=3, return_updates=False)
    f = pytensor.function([], walk[-1], updates={rng: after})
    for _ in range(2):
        x = 0
        for _ in range(3):
            x = twin.normal(2 * twin.normal(x))
        assert_allclose(f(), x)
    assert called == ({Doubled} if kind is np.random.PCG64 else {Doubled, NormalRV})


def test_a_users_draw_may_spawn():
    rng, twin = shared(), np.random.default_rng(1)
    after, x = drawn(FromAChild(), 0, 1, rng=rng)
    after, y = drawn(pt.random.normal, 0, 1, rng=after)
    f = pytensor.function([], [x, y], updates={rng: after})
    assert [f(), f()] == [[child.normal(), twin.normal()] for child in twin.spawn(2)]


def test_copies_and_pickles_go_on_from_the_same_state():
    f = pm.compile([], pm.Gamma.dist(2, 1), random_seed=1)
    f()
    loaded, still = pickle.loads(pickle.dumps(f)), f.copy(delete_updates=True)
    expected = [loaded() for _ in range(3)]
    assert [still(), still(), f(), f.copy()(), f()] == [expected[0], expected[0], *expected]
    assert len(set(map(float, expected))) == 3


def test_code_for_draws_is_cached(monkeypatch):
    made, function = [], linker.function
    monkeypatch.setattr(linker, "function", lambda *a, **k: made.append(function(*a, **k)) or made[-1])
    first, second = (pm.draw(pm.StudentT.dist(3, shape=2), random_seed=seed) for seed in (1, 2))
    assert runner_of(made[1]).build.cache_hit
    assert (first != second).all()


def test_draws_are_found_in_a_graph():
    rng = shared()
    x, y = (drawn(op, 0, 1, rng=rng, size=3)[1] for op in (pt.random.normal, Doubled()))
    for values in ({}, {rng: type_for(rng)()}):
        ours = tensors(Translator(values).translate([x, y, x.shape]))
        assert [draws_random_numbers([z]) for z in ours] == [True, True, False]


def test_invalid_parameters_raise_with_the_users_line_and_advance_nothing():
    x = pt.dscalar()
    cases = [
        (pm.Normal.dist(0, pt.stack([1, x])), -1, "scale >= 0, which does not hold at element 1"),
        (pm.HalfCauchy.dist(x), np.nan, "scale >= 0"),
        (pm.Bernoulli.dist(x), 1.5, "0 <= p <= 1"),
        (pm.TruncatedNormal.dist(lower=x, upper=1), 1, "lower < upper"),
        (pm.Dirichlet.dist(pt.stack([1, x])), -0.5, "alpha >= 0"),
        (pm.MvNormal.dist(np.zeros(2), x * np.eye(2)), -1, "positive definite"),
        (pm.AR.dist([0.5], x, init_dist=pm.Normal.dist(), steps=3), -1, "scale >= 0"),
    ]
    for variable, invalid, message in cases:
        expected = pm.compile([x], variable, random_seed=1)(0.5)
        f = pm.compile([x], variable, random_seed=1)
        with pytest.raises(ValueError, match=message) as caught:
            f(invalid)
        assert f'"{message}"),' in str(caught.value)  # its line above
        assert_array_equal(f(0.5), expected)
