"""Jacobians and Hessians in each mode, with their sweeps batched; and derivatives that users give as graphs."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from passes.optimised import Optimised

import croton
import croton.tensor as T
from croton.gradient import DisconnectedInputError, grad_clip
from croton.ifelse import ifelse
from croton.ir import costs
from croton.ops.loop import Loop
from croton.profiling.record import walk

RNG = np.random.default_rng(0)
FUNCTIONS = {
    "maps": lambda p, t: p[0] * T.exp(-p[1] * t) + T.sin(p[2] * t),
    "a matrix": lambda p, t: T.outer(t, T.tanh(p)),
    "a solve": lambda p, t: T.slinalg.solve(T.outer(t, t) * p[0] ** 2 + T.eye(t.shape[0]), t * p[1] + p[2]),
    "a loop": lambda p, t: croton.scan(lambda a, h: T.sin(h * p[0] + a * p[1]), t, p[2])[0],
    "until": lambda p, t: (
        croton.scan(lambda h: (h * 1.5 + p[0] ** 2, croton.until(h > 9)), None, p[1] ** 2, n_steps=40)[0][-1] * t
    ),
    "a branch": lambda p, t: ifelse(p[0] > 0, t * p.max(), T.log(p[0] * t)),
}


def by_differences(f, p):
    return np.stack([(f(p + h) - f(p - h)) / 2e-6 for h in np.eye(len(p)) * 1e-6], -1)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_mode_gives_the_jacobian(name):
    p, t = T.dvector(), T.dvector()
    y = FUNCTIONS[name](p, t)
    f = croton.function([p, t], [y, *(T.jacobian(y, p, mode=mode) for mode in (None, "forward", "reverse"))])
    for length in (1, 2, 7):
        point, times = np.array([0.7, -0.4, 1.3]), RNG.normal(size=length)
        for got in f(point, times)[1:]:
            assert_allclose(got, by_differences(lambda x, times=times: f(x, times)[0], point), 1e-6, 1e-7)


def test_several_variables_of_any_rank_and_a_hessian_of_a_matrix():
    w, b, x = T.dmatrix(), T.dscalar(), np.arange(3.0)
    for mode in (None, "forward", "reverse"):
        outputs = [*T.jacobian(T.dot(w, x) * b, [w, b], mode=mode), T.hessian((w**3).sum(), w, mode=mode)]
        by_w, by_b, second = croton.function([w, b], outputs)(np.ones((2, 3)), 2)
        assert_allclose(by_w, 2 * np.eye(2)[:, :, None] * x)
        assert_allclose(by_b, [3, 3])
        assert_allclose(second, 6 * np.eye(6).reshape(2, 3, 2, 3))


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_one_infinite_slope_spoils_no_other_entry(mode):
    x = T.dvector()
    assert T.jacobian(T.sqrt(x), x, mode=mode).eval({x: [0, 4]}).tolist() == [[np.inf, 0], [0, 0.25]]
    with pytest.raises(DisconnectedInputError):
        T.jacobian(x, T.dvector(), mode=mode)


def test_the_sweeps_are_batched_and_the_sizes_choose_the_mode():
    p, t = T.dvector(), T.dvector()
    y = T.jacobian(FUNCTIONS["maps"](p, t), p)
    assert not any(type(node.op) is Loop for node in Optimised([p, t], [y]).nodes)
    # Reverse mode would make arrays of 8 TB.
    assert y.eval({p: [1, 0, 0], t: np.zeros(10**6)}).sum(0).tolist() == [10**6, 0, 0]


def test_sweeps_that_would_not_fit_are_taken_one_by_one(monkeypatch):
    w, x = T.dvector(), T.dmatrix()
    y = T.jacobian(T.tanh(T.dot(T.tanh(x * w), x.T)).sum(1), w, mode="reverse")
    arguments, expected = {w: RNG.normal(size=3), x: RNG.normal(size=(20, 3))}, []
    for limit in (1 << 26, 100):
        monkeypatch.setattr(costs, "LARGEST_BATCH", limit)
        with croton.config.change_flags(cache_megabytes=0):
            f = croton.function([w, x], y, profile=True)
        expected.append(f(*arguments.values()))
        assert any(step.kind == "loop" and step.calls for step in walk(f.profile.total().steps)) == (limit == 100)
    assert_allclose(*expected)


def test_a_clipped_gradient_is_never_taken_forwards():
    p = T.dvector()
    assert T.jacobian(grad_clip(p, -1, 1)[0] * T.arange(4.0), p).eval({p: [1]})[:, 0].tolist() == [0, 1, 1, 1]


def with_rules(**overrides):
    x = T.dvector()
    return croton.OpFromGraph([x], [T.round(x)], **overrides)


def scaled(inputs, derivatives):
    return [inputs[0] ** 2 * derivatives[0]]


def tripled(inputs, derivatives):
    return [3 * derivatives[0]]


@pytest.mark.parametrize(
    ("overrides", "forward", "reverse"),
    [
        ({"grad_overrides": scaled}, [1, 4], [1, 4]),
        ({"rop_overrides": scaled}, [1, 4], [1, 4]),
        ({"rop_overrides": [tripled], "grad_overrides": scaled}, [3, 3], [1, 4]),
    ],
)
def test_overrides_serve_both_modes_and_keep_the_disk_cache(overrides, forward, reverse):
    def compiled():
        x = T.dvector()
        x, y = pickle.loads(pickle.dumps((x, with_rules(**overrides)(x))))
        slope = croton.grad(y.sum(), x)
        return croton.function([x], [y, croton.Rop(y, x, T.ones_like(x)), slope, croton.grad(slope.sum(), x)])

    assert [y.tolist() for y in compiled()([1, 2])] == [[1, 2], forward, reverse, [2, 4]]
    assert compiled()._runner.build.cache_hit


def test_an_op_with_a_tangent_alone_has_a_jacobian():
    class Cube(croton.Op):
        itypes = otypes = (T.dvector,)

        def perform(self, node, inputs, outputs):
            outputs[0][0] = inputs[0] ** 3

        def R_op(self, inputs, points):
            return [3 * inputs[0] ** 2 * points[0]]

    x = T.dvector()
    assert T.jacobian(Cube()(x), x).eval({x: [1, 2]}).tolist() == [[3, 0], [0, 12]]
    np.testing.assert_allclose(croton.optimize.root(lambda z: Cube()(z) - x, x).eval({x: [1, 8]}), [1, 2])


def test_overrides_that_are_lambdas_pickle():
    a, b = T.dscalars("a", "b")
    rules = {"lop_overrides": [lambda x, y, g: g[0] * y[0], "default"], "rop_overrides": lambda x, t: [7 * t[0]]}
    y = croton.OpFromGraph([a, b], [a * b], **rules)(a, b)
    a, b, y = pickle.loads(pickle.dumps((a, b, y)))
    assert croton.function([a, b], [*croton.grad(y, [a, b]), croton.Rop(y, a, a)])(2, 3) == [6, 2, 14]
