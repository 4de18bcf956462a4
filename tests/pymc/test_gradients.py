"""Graphs that `pytensor.grad` made, which the mode "CROTON" differentiates again for itself where it can."""

import numpy as np
import pytest

pytest.importorskip("nutpie", reason="needs the extra [pymc]")

import pymc as pm
import pytensor
import pytensor.tensor as pt
from passes.data.prepared import optimised_nodes, remarks
from pytensor import gradient
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import ViewOp, wrap_py
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.graph.replace import graph_replace
from pytensor.ifelse import ifelse

import croton
from croton.pymc import linker, takeover
from croton.pymc.density import Density
from croton.pymc.foreign import one_call

pytestmark = pytest.mark.filterwarnings("error:Croton is running PyTensor's gradient")
v, w, m, s = pt.dvector("v"), pt.dvector("w"), pt.dmatrix("m"), pt.dscalar("s")
INPUTS = [v, w, m, s]
VALUES = [np.array([0.2, 0.5, 0.9]), np.array([1.5, -0.4, 0.7]), np.eye(3) + 0.25, 0.7]
PULLBACK = "pullback" if hasattr(OpFromGraph, "pullback") else "lop_overrides"


def scan(*arguments, **options):
    return pytensor.scan(*arguments, **options, return_updates=False)


def softplus(x):
    """Its plain derivative is inf / inf at 800."""
    return pt.log(1 + pt.exp(x))


class Cube(Op):
    __props__ = ()

    def make_node(self, x):
        return Apply(self, [x], [x.type()])

    def perform(self, node, inputs, outputs):
        outputs[0][0] = np.asarray(inputs[0] ** 3)

    def pullback(self, inputs, outputs, adjoints):
        return [3 * inputs[0] ** 2 * adjoints[0]]

    L_op = pullback


class Reversed(ViewOp):
    def pullback(self, inputs, outputs, adjoints):
        return [-adjoints[0]]

    L_op = pullback


def step_with_a_slope(x):
    inner = x.type()
    return OpFromGraph([inner], [(inner > 0.4).astype("float64")], **{PULLBACK: lambda _, __, adjoints: adjoints})(x)


def through_sparse(x):
    import pytensor.sparse

    return pytensor.sparse.dense_from_sparse(pytensor.sparse.csr_from_dense(x[None] * x[:, None]))


def of_an_inner_value():
    copy, power, padded = v.copy(), pt.exp(v), s[None]
    return pytensor.grad((copy * v + pt.log(power) * power + padded * s * v).sum(), [copy, power, padded, v, s])


def of_a_factored_product():
    factor = pt.tril(m)
    factor.tag.lower_triangular = True
    product = factor @ (transposed := factor.T)
    return pytensor.grad(pt.sin(pt.linalg.cholesky(product)).sum(), [product, transposed])


def with_a_constant_part():
    power = pt.exp(v)
    return pytensor.grad((pt.sin(power * v) * w).sum(), [v, w], consider_constant=[power])


def with_a_known_gradient():
    product = v * w
    return pytensor.grad(pt.sin(product).sum() + (v**2).sum(), [v, w], known_grads={product: w})


def second_order(names):
    power = pt.exp(v * s)
    first = pytensor.grad(pt.sin(power).sum(), v)
    return [first, *pytensor.grad((first * w * power).sum(), names(power, first))]


def descent():
    x = v
    for _ in range(4):
        x = x - s * pytensor.grad(pt.cos(x * w).sum(), x)
    return [x, pytensor.grad(x.sum(), s)]


def slopes(y, *wrt):
    return pytensor.grad(pt.sin(y).sum() + (v * w).sum(), list(wrt or INPUTS), disconnected_inputs="ignore")


def truncated(steps):
    start = {"initial": w[:2], "taps": [-2, -1]}
    both = scan(lambda x, a, b, s: [a * b + x, x * s], [pt.tile(v, 2)], [start, None], [s], truncate_gradient=steps)
    return slopes(both[0] * both[1])


AS_PYTENSOR = {
    "inner values": of_an_inner_value,
    "factored product": of_a_factored_product,
    "consider_constant": with_a_constant_part,
    "known_grads": with_a_known_gradient,
    "replaced by a constant": lambda: graph_replace(slopes(pt.exp(v) * s), {v: pt.constant(VALUES[1])}, strict=False),
    "replaced by one variable": lambda: graph_replace(slopes(v**2 * w), {v: w}),
    "marks": lambda: slopes(gradient.zero_grad(v) * v + gradient.disconnected_grad(w * s) * w),
    "clipped": lambda: slopes(9 * gradient.grad_clip(v, -0.1, 0.1) + gradient.grad_scale(w, 3)),
    "python op": lambda: slopes(Cube()(v * s) * w),
    "python op in a scan": lambda: slopes(scan(lambda x: Cube()(x * s), [v]) * w),
    "python op with no gradient": lambda: slopes(wrap_py([pt.dvector], [pt.dvector])(np.sqrt)(v) * w, w),
    "op that PyTensor cannot cross": lambda: slopes(pt.linalg.svd(m * w)[0][0] ** 2 * s, s),
    "subclass": lambda: slopes(Reversed()(v) * w),
    "override": lambda: slopes(step_with_a_slope(v) * w),
    "sparse": lambda: slopes(through_sparse(v)),
    "shape parameter": lambda: slopes(pt.gammainc(s, v) * w),
    "symmetric solve": lambda: slopes(pt.linalg.solve(m, v, assume_a="pos")),
    "kinks": lambda: slopes(pt.maximum(v, 0.5) + pt.minimum(s, w) + abs(v - 0.5) + pt.clip(v, 0.5, w + 2)),
    "truncated scan": lambda: truncated(2),
    "truncated beyond its length": lambda: truncated(9),
    "second order": lambda: second_order(lambda power, first: [v, s]),
    "second order of an inner value": lambda: second_order(lambda power, first: [power, first]),
    "hessian": lambda: [gradient.hessian(pt.sin(v @ m @ v) * s, v)],
    "jacobian": lambda: [gradient.jacobian(pt.tanh(m @ v), v)],
    "descent": descent,
    "descent in a scan": lambda: slopes(scan(lambda x: x - pytensor.grad(pt.cos(x @ w), x), None, [v], n_steps=3)),
    "float32": lambda: [pytensor.grad(((x := v.astype("float32")) * w).sum(), x)],
}  # fmt: skip


@pytest.mark.parametrize("name", AS_PYTENSOR)
def test_a_gradient_means_what_it_does_in_pytensor(name):
    outputs = AS_PYTENSOR[name]()
    ours = pytensor.function(INPUTS, outputs, on_unused_input="ignore")(*VALUES)
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        theirs = pytensor.function(INPUTS, outputs, on_unused_input="ignore")(*VALUES)
    for position, (a, b) in enumerate(zip(ours, theirs, strict=True)):
        np.testing.assert_allclose(a, b, rtol=1e-8, atol=1e-12, strict=True, err_msg=f"output {position}")


STABLE = {
    "plain": lambda: pytensor.grad(softplus(s), s),
    "replaced": lambda: graph_replace(pytensor.grad(softplus(w).sum(), w), {w: pt.stack([s, s])})[0],
    "through a diagonal": lambda: pytensor.grad(pt.diagonal(softplus(s) * np.ones((2, 2)))[0], s),
    "in a scan's step": lambda: scan(lambda x: pytensor.grad(softplus(x), x), [s[None]])[0],
    "of a scan": lambda: pytensor.grad(scan(lambda x, total: total + softplus(x), [s[None]], [0 * s])[-1], s),
    "after a python op": lambda: pytensor.grad(softplus(Cube()(s) / 800**2), s) / 3,
    "beside a shape parameter": lambda: pytensor.grad(softplus(s) + pt.gammainc(a := s / s, 1.0), [s, a])[0],
    "second order": lambda: 1 + pytensor.grad(pytensor.grad(softplus(s), s) ** 2, s),
    "an element that is not read": lambda: pytensor.grad(pt.sqrt(pt.stack([s * s, s - 800]))[0], s),
    "a side that is not taken": lambda: pytensor.grad(ifelse(s > 0, s, pt.sqrt(-s)), s),
}


@pytest.mark.parametrize("name", STABLE)
def test_a_gradient_has_our_stable_forms_and_masks(name):
    assert STABLE[name]().eval({s: 800.0}) == pytest.approx(1)


def test_pymcs_own_gradients_are_taken_over(monkeypatch):
    with pm.Model(coords={"k": range(2)}) as model:
        x, scale = pm.Normal("x", dims="k"), pm.HalfNormal("scale")
        pm.Normal("y", x[[0, 1, 1]], scale, observed=[1.0, 2.0, 3.0])
    calls, grad = [], takeover.grad
    monkeypatch.setattr(takeover, "grad", lambda cost, wrt, **rest: calls.append(len(wrt)) or grad(cost, wrt, **rest))
    by_name = model.compile_dlogp()({"x": np.zeros(2), "scale_log__": 0.0})
    joined = model.logp_dlogp_function(ravel_inputs=True)(np.zeros(3), extra_vars={})[1]
    assert by_name.tolist() == joined.tolist() == [1, 5, 11]
    fit = pm.fit(2000, model=model, progressbar=False, random_seed=1, obj_optimizer=pm.adam(learning_rate=0.02))
    assert fit.mean.eval()[1] == pytest.approx(1.7, abs=0.4)
    assert calls == [2, 2, 2]


def test_a_failed_check_of_parameters_leaves_the_gradient_as_in_pytensor():
    with pm.Model() as model:
        pm.Poisson("y", pm.Flat("rate"), observed=0)
    graph = [model.logp(), model.dlogp()]
    assert np.hstack(pm.compile(model.value_vars, graph)(-1.0)).tolist() == [-np.inf, -1]
    assert pytensor.function(model.value_vars, graph[1])(-1.0).tolist() == [-1]


def by_both_routes(formula, point):
    with pm.Model() as model:
        pm.Potential("term", formula(pm.Flat("x", shape=np.shape(point))).sum())
    density = Density(model, [point])
    with one_call():
        ours = croton.function(density.inputs, density.value_and_gradient())(point)[1]
    return [np.ravel(ours).tolist(), model.compile_dlogp()({"x": point}).tolist()]


@pytest.mark.parametrize(
    "extreme",
    [
        lambda x: pt.max(x * np.array([1.0, 1.0, 0.5])),
        lambda x: pt.min(x * np.array([[2.0, 1.0], [1.0, 1.0]])),
        lambda x: pt.max(x * np.ones((2, 2, 2)), (0, 2))[1],
        lambda x: pt.min(pt.stack([x + 1, x, x])),
        lambda x: pt.maximum(x, x) + pt.clip(x, x, x) - pt.minimum(x, x),
    ],
)
def test_elements_that_tie_count_once(extreme):
    assert by_both_routes(extreme, np.array(3.0)) == [[1], [1]]


@pytest.mark.parametrize(("formula", "expected"), [(through_sparse, [3, 3]), (step_with_a_slope, [1, 1])])
def test_the_sampler_uses_the_derivatives_that_only_pytensor_knows(formula, expected):
    assert by_both_routes(formula, np.array([0.5, 1.0])) == [expected, expected]


def count_of(function, name):

    return sum(str(x.op) == name for x in optimised_nodes(function))


@pytest.fixture
def compiled(monkeypatch):
    made = []
    monkeypatch.setattr(linker, "function", lambda *a, **k: made.append(croton.function(*a, **k)) or made[-1])
    return made


def test_a_density_and_its_rewritten_gradient_share_their_work(compiled):
    with pm.Model() as model:
        pm.Potential("p", pt.tanh(pm.Flat("x", shape=50) / 3 / np.arange(1.0, 51)).sum())
    x = np.linspace(-1, 1, 50)
    value, slope = pm.compile(model.value_vars, [model.logp(), model.dlogp()])(x)
    scales = 3 * np.arange(1.0, 51)
    np.testing.assert_allclose(value, np.tanh(x / scales).sum())
    np.testing.assert_allclose(slope, 1 / np.cosh(x / scales) ** 2 / scales)
    assert count_of(compiled[-1], "tanh") == 1


def test_another_scalar_is_not_taken_for_the_cost():
    value, slope = pytensor.function([v], [pt.sin(v).sum(), pytensor.grad(pt.cos(v).sum(), v)])(VALUES[0])
    np.testing.assert_allclose([value, *slope], [np.sin(VALUES[0]).sum(), *-np.sin(VALUES[0])])


def test_ones_that_only_look_like_a_gradient_stay_ones():
    zero = pt.constant(0.0, dtype="float64")
    assert pytensor.function([], [pt.second(zero, 1.0), pt.constant(1.0, dtype="float64") - 1])() == [1, 0]
    assert pytensor.function([s], [pt.ones_like(s), s * s / s])(0.0)[0] == 1


def test_a_variable_that_is_differentiated_is_not_fixed_by_what_it_is_made_from(compiled):
    part = v[1:]
    slope = pytensor.function([v], pytensor.grad(pt.sqrt(part * pt.exp(part)).sum(), part))(VALUES[0])
    x = VALUES[0][1:]
    np.testing.assert_allclose(slope, (1 + x) * np.exp(x / 2) / np.sqrt(x) / 2)
    assert count_of(compiled[-1], "isinf") == 0


def test_shared_data_are_summarised_and_followed(compiled):
    y = pytensor.shared(np.arange(30_000.0) % 3)
    f = pytensor.function([s], pytensor.grad(pt.sin(y * s).sum(), s))

    def check():
        for _ in range(3):
            np.testing.assert_allclose(f(0.5), (y.get_value() * np.cos(y.get_value() / 2)).sum())

    check()
    assert any("30,000 rows became 3" in remark for remark in remarks(compiled[-1]))
    y.get_value(borrow=True)[7] = 9
    check()
    for values in (np.arange(8.0)[::2], np.zeros(0), np.arange(6.0)[::-1]):
        y.set_value(values, borrow=True)
        check()


def test_shared_data_with_the_same_bytes_in_another_shape_have_changed():
    table = pytensor.shared(numbers := np.arange(4.0).reshape(2, 2))
    f = pytensor.function([v], pytensor.grad((v @ table)[0], v))
    for values in (numbers, numbers.T, numbers.reshape(4, 1)):
        table.set_value(values, borrow=True)
        assert f(np.ones(len(values))).tolist() == values[:, 0].tolist()
