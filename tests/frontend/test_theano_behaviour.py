"""Results that Theano 1.0.5 gives, and the few where Croton means to differ."""

import pickle

import numpy as np
import pytest
from frontend.support import run, same

import croton
import croton.tensor as T
from croton import shared
from croton.ifelse import ifelse

x, y = T.dscalars("xy")
v, u = T.dvectors("vu")
m, i = T.dmatrix("m"), T.iscalar("i")
fv, bv, iv, lv = T.fvector("fv"), T.bvector("bv"), T.ivector("iv"), T.lvector("lv")


def single_precision():
    return croton.config.change_flags(floatX="float32")


def dtypes(*variables):
    return " ".join(variable.dtype for variable in variables)


def test_literals_take_the_narrowest_dtype():
    assert dtypes(*map(T.constant, (1, 128, 40000, 2**31, True))) == "int8 int16 int32 int64 int8"
    floats = (0.5, 0.1, 1e40, float("nan"), [0.5], [1, 2])
    assert dtypes(*map(T.constant, floats)) == "float32 float64 float64 float64 float64 int64"


def test_a_literal_beside_float32():
    assert dtypes(*[fv * k for k in (0.5, 0.1, 2, 40000)]) == "float32 float64 float32 float64"
    with single_precision():
        assert dtypes(*[fv * k for k in (0.1, 1e40, np.float64(0.1), np.sqrt(2))]) == "float32 float32 float64 float64"

        tenth = v * 0.1
    same(tenth.eval({v: [1]}), [np.float32(0.1)])


def test_promotion_ignores_rank():
    mixed = (fv * x, fv * i, fv * bv, fv / fv.shape[0], lv + T.vector(dtype="uint64"))
    assert dtypes(*mixed) == "float64 float64 float32 float64 float64"


def test_typed_integers_wrap_but_literals_alone_do_not():
    same((bv + 100).eval({bv: np.array([100], "int8")}), [-56])
    same((T.constant(100) * 2).eval(), -56)
    same(
        run([T.mul(100, 3), T.pow(3, 5), T.add(100, 100, 100), T.neg(-128), T.sub(-100, 100)]),
        [300, 243, 300, 128, -200],
    )
    assert (fv * T.mul(2, 3)).dtype == "float32"


def test_dtypes_of_division_and_float_functions():
    assert dtypes(bv / bv, iv / iv) == "float64 float64"
    with single_precision():
        assert (lv / lv).dtype == "float32"
    exponentials = [T.exp(T.vector(dtype=dtype)) for dtype in ("bool", "int8", "int16", "int32")]
    assert dtypes(*exponentials, T.log(2)) == "float32 float32 float32 float64 float32"
    same(T.log(2).eval(), np.log(2))


def test_integer_division_and_powers():
    same(run([iv // 2, iv % 3, iv % -3], {iv: [-7, 7]}), [[-4, 3], [2, 1], [-1, -2]])
    same((v % 2).eval({v: [-0.5]}), [1.5])
    for quotient in (iv // i, iv % i):
        with pytest.raises(ZeroDivisionError):
            quotient.eval({iv: [1], i: 0})
    with pytest.raises(ValueError, match="negative"):
        (iv**i).eval({iv: [2], i: -1})
    assert (iv**2).dtype == "int32"


def test_comparisons_and_bools():
    assert dtypes(v > 0, T.eq(v, u), 1 - (v > 0)) == "bool bool int8"
    assert (v == u, v == v) == (False, True)
    same(((v > 0) + (v > 0)).eval({v: [1]}), [True])
    for refused in (lambda: (v > 0) - (v > 0), lambda: -(v > 0)):
        with pytest.raises(TypeError, match="bools"):
            refused()


def test_truth_and_length():
    assert bool(v) and len(list(m.shape)) == 2
    for error, refused in [
        (TypeError, lambda: bool(v > 0)),
        (TypeError, lambda: len(v)),
        (ValueError, lambda: list(v)),
    ]:
        with pytest.raises(error):
            refused()


def test_dtypes_of_reductions():
    totals = (bv.sum(), (v > 0).sum(), T.vector(dtype="uint8").sum(), bv.prod(), bv.cumsum())
    assert dtypes(*totals) == "int64 int64 uint64 int64 int8"
    assert dtypes(bv.mean(), fv.mean(), fv.var()) == "float64 float32 float32"
    total = fv.sum(acc_dtype="float64").eval({fv: np.array([1e8, 1, -1e8], "float32")})
    assert (total, total.dtype) == (1, "float32")


def test_rounding_and_casts():
    same(run([T.round(v), T.cast(v, "int32")], {v: [0.5, 1.5, 2.5, -1.7]}), [[0, 2, 2, -2], [0, 1, 2, -1]])
    assert dtypes(T.floor(v), T.iround(v)) == "float64 int64"


def test_dtypes_of_constructors():
    made = (T.arange(3), T.arange(i), T.arange(0, 1, 0.5), T.alloc(0, 2), T.alloc(0.0, 2), T.zeros((2,)), v.argmax())
    assert dtypes(*made) == "int64 int64 float32 int8 float32 float64 int64"
    with single_precision():
        assert dtypes(T.matrix(), T.zeros(2), T.eye(2), T.dmatrix()) == "float32 float32 float32 float64"


def test_shared_ignores_floatx():
    with single_precision():
        assert dtypes(*map(shared, (1, 1.0, np.ones(2)))) == "int64 float64 float64"
    assert (str(shared([1, 2]).type), shared([1, 2]).get_value()) == ("Generic", [1, 2])


def test_broadcasting_is_static():
    with pytest.raises(ValueError, match="do not match"):
        run(v + u, {v: [1.0], u: [1.0, 2.0]})
    same(run(T.addbroadcast(v, 0) + u, {v: [1.0], u: [1.0, 2.0]}), [2, 3])


def test_inferred_broadcast_patterns():
    row = np.ones((1, 2))
    rows = (T.constant(row), T.zeros((1, i)), v.reshape((1, -1)), m.sum(0, keepdims=True), v[None, :], T.stack([v]))
    assert {e.broadcastable for e in (*rows, T.zeros(T.drow().shape))} == {(True, False)}
    assert not any(unit for e in (shared(row), m[0:1], m[:1], T.arange(1), v.shape) for unit in e.broadcastable)


def test_which_axes_are_dropped():
    assert (m.squeeze().ndim, T.drow().squeeze().ndim, T.max(m).ndim, T.argmax(m).ndim) == (2, 1, 0, 0)
    with pytest.raises(ValueError, match="not broadcastable"):
        m.dimshuffle(1)
    same(T.ones((2, 3, 4)).flatten(2).shape.eval(), [2, 12])


def test_repeated_indices():
    writes = [T.inc_subtensor(v[[0, 0]], 1), T.set_subtensor(v[[0, 0]], [5.0, 6.0]), T.grad(v[[0, 0]].sum(), v)]
    same(run(writes, {v: [0, 0]}), [[2, 0], [6, 0], [2, 0]])


def test_an_int8_mask_is_a_list_of_positions():
    masked, picked = run([v[v > 1], v[(v > 1).astype("int8")]], {v: [1, 2, 3]})
    same(masked, [2, 3])
    same(picked, [1, 2, 2])


def test_gradients_at_kinks():
    same(run([T.grad(e, x) for e in (abs(x), T.nnet.relu(x), T.clip(x, 0, 1))], {x: 0}), [0, 0.5, 1])


def test_softmax():
    assert T.nnet.softmax(v).broadcastable == (True, False)
    same(T.nnet.softmax(v).eval({v: [0, 0]}), [[0.5, 0.5]])
    cost = T.nnet.categorical_crossentropy(T.nnet.softmax(m), lv).sum()
    value, slope = run([cost, T.grad(cost, m)], {m: [[0, 1000]], lv: [0]})
    same(value, 1000)
    same(slope, [[-1, 1]])


def test_a_clone_of_a_shared_variable_shares_its_storage():
    s = shared(1.0)
    twin = croton.clone(s, share_inputs=False)
    twin.default_update = twin + 1
    run(x + 0 * twin, {x: 0})
    assert twin is not s and s.get_value() == 2 and not hasattr(s, "default_update")


def test_shared_copies_unless_it_borrows():
    array = np.zeros(1)
    copied, borrowed = shared(array), shared(array, borrow=True)
    array += 1
    assert (copied.get_value(), borrowed.get_value()) == (0, 1)
    assert borrowed.get_value(borrow=True) is array and borrowed.get_value() is not array
    copied.set_value(np.ones(3))
    same(copied.shape.eval(), [3])


def test_ifelse_is_lazy_and_needs_equal_types():
    bad = T.opt.Assert()(x, x < 0)
    same(ifelse(x > 0, x, bad).eval({x: 1}), 1)
    with pytest.raises(AssertionError):
        T.switch(x > 0, x, bad).eval({x: 1})
    with pytest.raises(TypeError, match="one dtype"):
        ifelse(x > 0, fv, v)


def test_test_values():
    w = T.dvector()
    w.tag.test_value = np.ones(2)
    with croton.config.change_flags(compute_test_value="raise"):
        same((w * shared(2.0)).tag.test_value, [2, 2])
        same(w[w > 0].shape[0].tag.test_value, 2)
        same(croton.scan(lambda a, p: a + p, w, w[0])[0].tag.test_value, [2, 3])
        with pytest.raises(ValueError, match="test_value"):
            w + u
        w.tag.test_value = np.ones((2, 2))


def test_pickling_keeps_attributes_and_identity():
    s = shared(0, name="s")
    s.foo = 7
    doubled = s * 2
    doubled.eval()
    s2, doubled2 = pickle.loads(pickle.dumps((s, doubled)))
    s2.set_value(4)
    assert (s.get_value(), doubled.eval(), doubled2.eval(), s2.name, s2.foo) == (0, 0, 8, "s", 7)


def test_nan_propagates_through_max():
    largest, clipped, place = run([v.max(), T.maximum(v, 0), v.argmax()], {v: [1, np.nan, 3]})
    same(largest, np.nan)
    same(clipped, [1, np.nan, 3])
    same(place, 1)


def test_variables_behave_as_python_objects():
    w = v
    w += 1
    w._keras_shape = (2,)
    assert (w is v, type(np.ones(2) * v).__name__, w._keras_shape) == (False, "TensorVariable", (2,))
