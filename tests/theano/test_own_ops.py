"""Users' Ops, scalar Ops, as_op, OpFromGraph and Print."""

import math
import pickle

import numpy as np
import pytest
import theano
import theano.tensor as T
from theano.gradient import DisconnectedInputError, DisconnectedType, NullTypeGradError, grad_undefined, verify_grad
from theano.printing import Print

x, v, u, m, i = T.dscalar("x"), T.dvector("v"), T.dvector("u"), T.dmatrix("m"), T.lscalar("i")
V = np.array([0.5, -1.0, 2.0])
MODES = ["FAST_RUN", "FAST_COMPILE", "REFERENCE"]


class Power(theano.Op):
    __props__ = ("exponent",)
    calls = 0
    run = apply = compute = sizes = batch = fold = "a user's class may use any name"

    def __init__(self, exponent):
        self.exponent = exponent

    def make_node(self, a):
        a = T.as_tensor_variable(a)
        return theano.Apply(self, [a], [a.type()])

    def perform(self, node, inputs, output_storage):
        Power.calls += 1
        assert node.op == self and node.outputs[0].ndim == inputs[0].ndim
        output_storage[0][0] = inputs[0] ** self.exponent

    def grad(self, inputs, grads):
        return [grads[0] * self.exponent * Power(self.exponent - 1)(inputs[0])]

    def infer_shape(self, node, shapes):
        return shapes

    def c_code(self, *_):
        raise AssertionError("c_code is never asked for")


class SumAndPick(theano.Op):
    itypes, otypes = [T.dvector, T.lscalar], [T.dscalar, T.dscalar]

    def perform(self, node, inputs, outputs):
        outputs[0][0], outputs[1][0] = inputs[0].sum(), inputs[0][inputs[1]]

    def connection_pattern(self, node):
        return [[True, True], [False, False]]

    def L_op(self, inputs, outputs, grads):
        total, picked = (0.0 if isinstance(g.type, DisconnectedType) else g for g in grads)
        return [T.inc_subtensor(T.fill(inputs[0], total).astype("float64")[inputs[1]], picked), DisconnectedType()()]


@theano.compile.ops.as_op(itypes=[T.dvector], otypes=[T.dvector])
def positives(a):
    return a[a > 0]


def performing(perform, **more):
    return type("Mine", (theano.Op,), {"itypes": [T.dvector], "otypes": [T.dvector], "perform": perform, **more})()


def copying(self, node, inputs, outputs):
    outputs[0][0] = inputs[0]


@pytest.mark.parametrize("mode", MODES)
def test_value_and_two_derivatives(mode):
    cost = T.exp(Power(3)(v) / 8).sum()
    twin = T.exp(v**3 / 8).sum()
    got, want = ([c, theano.grad(c, v), theano.gradient.hessian(c, v)] for c in (cost, twin))
    for a, b in zip(theano.function([v], got, mode=mode)(V), theano.function([v], want)(V)):
        np.testing.assert_allclose(a, b)


def test_the_graph_shows_the_users_op_even_after_cloning():
    for y in (Power(2)(v), theano.clone(Power(2)(u), {u: v})):
        assert y.owner.op == Power(2) != Power(3) and y.owner.inputs == [v] and isinstance(y.owner, theano.Apply)
    assert str(Power(2)) == "Power{exponent=2}"


def test_equal_ops_run_once_and_a_shape_runs_none():
    both, shape = theano.function([v], Power(2)(v) + Power(2)(v)), theano.function([m], Power(2)(m).shape)
    before = Power.calls
    np.testing.assert_allclose(both(V), 2 * V**2)
    assert list(shape(np.ones((2, 5)))) == [2, 5] and Power.calls == before + 1


def test_inside_scan_and_an_untaken_branch():
    rows, _ = theano.scan(lambda a, total: Power(2)(a) + total / 2, v, T.zeros(()))
    np.testing.assert_allclose(theano.grad(rows[-1], v).eval({v: V}), 2 * V * [0.25, 0.5, 1])
    f = theano.function([x], theano.ifelse.ifelse(x > 0, Power(2)(x), x))
    before = Power.calls
    assert f(-3) == -3 and Power.calls == before and f(3) == 9


def test_several_outputs_and_a_connection_pattern():
    total, picked = SumAndPick()(v, i)
    np.testing.assert_allclose(theano.grad(2 * total + picked, v).eval({v: V, i: 1}), [2, 3, 2])
    np.testing.assert_allclose(theano.grad(picked, v).eval({v: V, i: 2}), [0, 0, 1])
    assert SumAndPick()(V, 2)[1].eval() == 2
    with pytest.raises(DisconnectedInputError):
        theano.grad(picked, i)


def test_as_op_gives_any_shape_and_pickles():
    f = pickle.loads(pickle.dumps(theano.function([v], positives(v) * 2)))
    assert list(f(V)) == [1, 4] and f(-abs(V)).shape == (0,)
    assert list(pickle.loads(pickle.dumps(theano.function([v], Power(2)(v))))(V)) == list(V**2)


def test_a_missing_gradient_raises_only_if_it_is_needed():
    cost = positives(v).sum() * x
    assert theano.grad(cost, x).eval({v: V}) == 2.5
    with pytest.raises(NullTypeGradError, match=r"positives.*not implemented"):
        theano.grad(cost, v)
    undefined = performing(copying, grad=lambda self, xs, gs: [grad_undefined(self, 0, xs[0], "It is noise.")])
    with pytest.raises(NullTypeGradError, match="It is noise"):
        theano.grad(undefined(v).sum(), v)


@pytest.mark.parametrize("mode", MODES)
def test_exceptions_come_through_and_change_nothing(mode):
    class Trouble(Exception):
        pass

    def fail(*_):
        raise Trouble(7)

    count = theano.shared(0)
    f = theano.function([v], performing(fail)(v), updates={count: count + 1}, mode=mode)
    with pytest.raises(Trouble) as caught:
        f(V)
    assert caught.value.args == (7,) and __file__ in "".join(caught.value.__notes__) and count.get_value() == 0


@pytest.mark.parametrize("mode", MODES)
def test_an_op_that_destroys_its_input_spares_the_callers(mode):
    def double(self, node, inputs, outputs):
        inputs[0] *= 2
        outputs[0][0] = inputs[0]

    given = V.copy()
    np.testing.assert_allclose(
        theano.function([v], performing(double, destroy_map={0: [0]})(v) + v, mode)(given), 3 * V
    )
    assert list(given) == list(V)


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda: performing(lambda *_: None)(v), TypeError, "left output 0 unset"),
        (lambda: performing(lambda s, n, xs, out: out[0].insert(0, out[0].pop() or 1.0))(v), TypeError, "dimension"),
        (lambda: performing(theano.Op.perform)(v), NotImplementedError, "c_code"),
        (lambda: performing(copying)(m), TypeError, "Input 0 of Mine must be"),
        (lambda: performing(copying)(v, v), TypeError, "takes 1 input"),
        (lambda: performing(copying, infer_shape=lambda s, n, shapes: [(7,)])(v), ValueError, r"promised \(7,\)"),
        (lambda: performing(copying, infer_shape=lambda s, n, shapes: [()])(v), ValueError, "infer_shape"),
        (lambda: T.grad(performing(copying, grad=lambda s, xs, gs: gs[0])(v)[0], v), ValueError, "must be a list"),
        (lambda: T.grad(performing(copying, grad=lambda s, xs, gs: [x])(v)[0], v), ValueError, "0 dimension"),
        (lambda: theano.Op()(v), NotImplementedError, "itypes"),
    ],
)
def test_mistakes_are_named(make, error, words):
    with pytest.raises(error, match=words):
        make().eval({v: V})


def test_infer_shape_with_arithmetic_and_the_later_signature():
    def twice(self, node, inputs, outputs):
        outputs[0][0] = np.tile(inputs[0], 2)

    op = performing(twice, infer_shape=lambda self, fgraph, node, shapes: [(2 * shapes[0][0],)])
    assert list((op(v) + T.arange(6)).eval({v: V})) == [0.5, 0, 4, 3.5, 3, 7] and op(v).shape.eval({v: V}) == [6]


def test_test_values():
    with theano.config.change_flags(compute_test_value="raise"):
        a = T.dvector()
        a.tag.test_value = V
        assert list(Power(2)(a).tag.test_value) == list(V**2)


class Hypot(theano.scalar.BinaryScalarOp):
    def impl(self, a, b):
        return math.hypot(a, b)

    def grad(self, inputs, grads):
        return [grads[0] * a / self(*inputs) for a in inputs]


def test_a_scalar_op_broadcasts_and_differentiates():
    hypot, M = T.Elemwise(Hypot(theano.scalar.upgrade_to_float, name="hypot")), np.arange(6.0).reshape(2, 3)
    np.testing.assert_allclose(hypot(m, v).eval({m: M, v: V}), np.hypot(M, V))
    assert hypot(T.bvector(), 3).dtype == "float32" and hypot(v, 1).eval({v: []}).shape == (0,)
    verify_grad(hypot, [M, V], rng=np.random.RandomState(0))
    with pytest.raises(ValueError, match="differ"):
        hypot(v, u).eval({v: V, u: [1.0]})


def test_elemwise_of_a_built_in_function_is_native():
    y = T.Elemwise(theano.scalar.basic_scipy.GammaLn(theano.scalar.upgrade_to_float, name="mine"))(x)
    assert y.owner.op == T.gammaln(x).owner.op and y.eval({x: 4}) == pytest.approx(math.log(6))


def test_a_subgraph_is_inlined():
    scale = theano.shared(2.0)
    op = theano.OpFromGraph([v, u], [v * u * scale, (v + u).sum()])
    product, total = op(op(v, v)[0], v)
    got = theano.function([v], [product, total, *T.grad(product.sum(), [v, scale])])(V)
    for a, b in zip(got, [4 * V**3, (2 * V**2 + V).sum(), 12 * V**2, 4 * (V**3).sum()]):
        np.testing.assert_allclose(a, b)
    with pytest.raises(theano.gof.MissingInputError, match="'u'"):
        theano.OpFromGraph([v], [v + u])


g = T.dvector("g")
OVERRIDES = {
    "function": {"grad_overrides": lambda xs, gs: [gs[0] * 10, gs[0] * xs[0]]},
    "list": {"grad_overrides": [lambda xs, gs: gs[0] * 10, "default"]},
    "graph": {"grad_overrides": theano.OpFromGraph([v, u, g], [g * 10, g * v])},
    "outputs": {"lop_overrides": lambda xs, ys, gs: [gs[0] * 10, gs[0] * ys[0] / xs[1]]},
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", OVERRIDES)
def test_a_subgraph_with_its_own_gradient(kind, mode):
    y = theano.OpFromGraph([v, u], [v * u], **OVERRIDES[kind])(v, 3 * v)
    value, slope = theano.function([v], [y, T.grad((2 * y).sum(), v)], mode)(V)
    np.testing.assert_allclose([value, slope], [3 * V**2, 20 + 6 * V])


def test_an_override_sees_all_adjoints_at_once_and_works_in_a_loop():
    op = theano.OpFromGraph([x], [x, 2 * x], grad_overrides=lambda xs, gs: [T.maximum(*gs)])
    rows, _ = theano.scan(lambda a: (lambda p, q: 3 * p + 5 * q)(*op(a)), v)
    np.testing.assert_allclose(theano.function([v], [rows, T.grad(rows.sum(), v)])(V), [13 * V, [5, 5, 5]])


def test_print(capsys):
    f = theano.function([v], T.grad((Print("here", attrs=("shape", "max"))(v) ** 2).sum(), v))
    assert list(f(V)) == list(2 * V)
    theano.scan(lambda a: Print("step")(a), v)[0].eval({v: V[:2]})
    lines = ["here shape = (3,)", "here max = 2.0", "step __str__ = 0.5", "step __str__ = -1.0"]
    assert capsys.readouterr().out.splitlines() == lines
