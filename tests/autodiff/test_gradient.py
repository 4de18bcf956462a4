"""The public functions of croton.gradient."""

import mpmath
import numpy as np
import pytest
from autodiff.derivative_checks import loop, random_arrays, run, total, variable

import croton
import croton.tensor as T
from croton import gradient
from croton.gradient import DisconnectedInputError, GradientError, Lop, Rop, grad, hessian, jacobian, verify_grad
from croton.graph.leaves import shape_of
from croton.graph.traverse import substitute, toposort
from croton.ops import scalar
from croton.ops.branch import ifelse
from croton.ops.elementwise import cast
from croton.ops.gather import gather
from croton.ops.reductions import reduce
from croton.ops.scalar import add, exp, mul, sin
from croton.ops.slices import sliced


def test_integers():
    x, i = variable(), variable(dtype="int32")
    assert run(grad(mul(cast(x, "int32"), 2.0), x), {x: 1.5}) == 0
    slope = grad(mul(i, x), i)
    assert (slope.dtype, run(slope, {x: 2.5, i: 1})) == ("float64", 2.5)


def test_disconnected_inputs():
    x, y, v, at = variable(), variable(name="y"), variable(1), variable(1, "int64")
    with pytest.raises(DisconnectedInputError, match=r"(?s)'y'.*line"):
        grad(x, y)
    for cost, wrt in [(cast(shape_of(v)[0], "float64"), v), (total(gather(v, [at])), at)]:
        with pytest.raises(DisconnectedInputError):
            grad(cost, wrt)
    with pytest.warns(UserWarning, match="does not depend"):
        assert run(grad(x, v, disconnected_inputs="warn"), {v: [3, 4]}).tolist() == [0, 0]
    assert grad(x, y, disconnected_inputs="ignore", return_disconnected="None") is None
    marker = grad(x, y, disconnected_inputs="ignore", return_disconnected="Disconnected")
    assert isinstance(marker.type, gradient.DisconnectedType)


def test_bad_arguments():
    x, v = variable(), variable(1, name="v")
    for error, match, call in [
        (TypeError, "'v' has 1 dim", lambda: grad(v, v)),
        (TypeError, "symbolic scalar", lambda: grad(1.0, x)),
        (TypeError, "wrt must", lambda: grad(x, [x, 3])),
        (TypeError, "consider_constant", lambda: grad(x, x, consider_constant=x)),
        (ValueError, "known_grads", lambda: grad(None, x)),
        (ValueError, "must have 1 dim", lambda: grad(None, v, known_grads={v: x})),
        (ValueError, "disconnected_inputs", lambda: grad(x, x, disconnected_inputs="no")),
        (ValueError, "evaluation point", lambda: Lop([x, x], x, [x])),
        (ValueError, "mode", lambda: hessian(x, x, mode="sideways")),
        (ValueError, "lower bound", lambda: gradient.grad_clip(x, 1, 0)),
    ]:
        with pytest.raises(error, match=match):
            call()


def test_dtypes_containers_and_names():
    x, fv = variable(name="x"), variable(1, "float32")
    assert (grad(total(mul(fv, x)), fv).dtype, grad(total(fv), fv).dtype) == ("float64", "float32")
    assert (type(grad(x, (x,))), type(grad(x, [x])), grad(x, [])) == (tuple, list, [])
    cost = sin(x)
    cost.name = "cost"
    assert (grad(cost, x).name, grad(cost, x, add_names=False).name) == ("(dcost/dx)", None)


def test_ties():
    v, x, y = variable(1), variable(), variable()
    assert run(grad(reduce(scalar.maximum, v, [0]), v), {v: [2, 2, 1]}).tolist() == [1, 1, 0]
    for function in (scalar.maximum, scalar.minimum):
        assert run(grad(function(x, y), [x, y]), {x: 1, y: 1}) == [1, 0]


def test_stopping_and_changing_gradients():
    x = variable()
    h = mul(x, 2)
    slopes = [
        grad(mul(h, x), x, consider_constant=[h]),
        grad(mul(h, x), h, consider_constant=[h]),
        grad(mul(gradient.zero_grad(h), x), x),
        grad(gradient.zero_grad(h), x),
        grad(mul(gradient.grad_clip(x, -1, 1), 5), x),
        grad(mul(gradient.grad_scale(x, 0.5), 5), x),
    ]
    assert run(slopes, {x: 3}) == [6, 3, 6, 0, 1, 2.5]
    with pytest.raises(DisconnectedInputError):
        grad(gradient.disconnected_grad(x), x)


def test_a_constant_inside_a_loop():
    a = variable()
    h = mul(a, 2)
    last = loop(lambda t, p: ([mul(p, h)], []), 2, [a], [], [a]).lasts[0]
    assert run([grad(last, a, consider_constant=[h]), grad(last, h)], {a: 3}) == [36, 36]


def test_known_gradients_replace_those_from_the_cost():
    x, g = variable(1), variable(1)
    h = mul(x, 2)
    values = {x: [1, 2], g: [10, 20]}
    assert run(grad(None, x, known_grads={h: g}), values).tolist() == [20, 40]
    assert run(grad(total(add(h, x)), x, known_grads={h: g}), values).tolist() == [21, 41]
    with pytest.raises(ValueError, match="Shapes do not match"):
        run(grad(None, x, known_grads={h: g}), {x: [1, 2], g: [1]})


def test_a_gradient_reuses_the_users_variables_and_lines():
    x, other = variable(), variable()
    h = mul(x, x)
    y = sin(h)
    slope = grad(y, x)
    assert run(substitute([slope], {h: other})[0], {x: 3, other: 0}) == 6
    (cosine,) = [v for v in toposort([slope]) if str(v.op) == "cos"]
    assert cosine.origin == y.origin._replace(backward=True)


def recurrence(v):
    return loop(lambda t, p, x: ([sin(mul(p, x))], [mul(p, x)]), shape_of(v)[0], [total(v)], [v]).histories[0]


def test_jacobian_and_its_products_agree_with_finite_differences():
    v, u = variable(1), variable(1)
    y = ifelse(scalar.gt(total(v), 0), recurrence(v), sliced(v, [slice(9, 99)]))
    at, direction = random_arrays((3,), (3,))
    expected = np.array([run(y, {v: at + step}) - run(y, {v: at - step}) for step in 1e-6 * np.eye(3)]).T / 2e-6
    got = run([jacobian(y, v), Lop(y, v, u), Rop(y, v, u)], {v: at, u: direction})
    for result, wanted in zip(got, [expected, direction @ expected, expected @ direction]):
        np.testing.assert_allclose(result, wanted, atol=1e-8)
    verify_grad(lambda v: jacobian(recurrence(v), v), [at], n_tests=1)


def test_rop_of_flat_and_disconnected_results():
    x, y = variable(), variable()
    assert run(Rop([scalar.floor(x), mul(x, 3)], x, y), {x: 1.5, y: 2}) == [0, 6]
    with pytest.raises(DisconnectedInputError):
        Rop(sin(y), x, y)
    assert run(Rop(sin(y), x, y, disconnected_outputs="ignore"), {y: 2}) == 0


def test_hessian():
    v = variable(1)
    got = run([hessian(exp(total(v)), v), hessian(total(v), v)], {v: [1, -1]})
    np.testing.assert_allclose(got, [np.ones((2, 2)), np.zeros((2, 2))])


def test_verify_grad_finds_a_wrong_gradient():
    verify_grad(sin, [np.array([0.5, 1], "float32")], rng=np.random.RandomState(0))
    with pytest.raises(GradientError, match="finite differences give"):
        verify_grad(lambda x: gradient.grad_scale(x, 1.01), [np.ones(2)])
    with pytest.raises(GradientError, match="nan"):
        verify_grad(scalar.sqrt, [-np.ones(2)])
    with pytest.raises(TypeError, match="float"):
        verify_grad(sin, [np.arange(2)])


def test_a_gradient_takes_the_dtype_of_each_result_that_it_passes():
    w, b, s, wide = T.fvector(), T.fvector(), T.fscalar(), T.dmatrix()
    narrow = [(T.tanh(w).sum() / wide.shape[0], w), ((wide + b).sum(), b), ((s * wide).sum(), s)]
    narrow += [(croton.scan(lambda a: T.sin(a), w)[0].sum() * wide.sum(), w)]
    assert [grad(cost, x).dtype for cost, x in narrow] == ["float32"] * 4
    assert grad((w * wide[0]).sum(), w).dtype == "float64"


def test_a_branch_depends_on_its_condition():
    x = T.dscalar()
    assert grad(croton.ifelse.ifelse(x > 0, 1.0, 2.0), x).eval({x: 1}) == 0


def test_slopes_far_from_the_origin():
    x = T.dvector()
    points = [1.0, 29.9, 30.1, 1e3, 1e9]
    with mpmath.workdps(60):
        want = [
            float(2 * p * mpmath.erfc(p) * mpmath.exp(mpmath.mpf(p) ** 2) - 2 / mpmath.sqrt(mpmath.pi)) for p in points
        ]
    np.testing.assert_allclose(run(grad(T.erfcx(x).sum(), x), {x: points}), want, rtol=1e-11)
    slope = grad(T.arctan2(x, T.constant([1e200, 1e-200])).sum(), x)
    np.testing.assert_allclose(run(slope, {x: [1e200, 1e-200]}), [0.5e-200, 0.5e200])
