"""The names that programs written for Theano use, and what happens to those that Croton lacks."""

import inspect
import pickle
from importlib import import_module
from operator import attrgetter

import numpy as np
import pytest
import theano
import theano.tensor as T

import croton
from croton.theano.paths import PATHS

# Each is used by at least three of thirteen public codebases.
COMMON = """
Apply Op Variable clone compile.SharedVariable compile.sharedvalue.SharedVariable config config.compute_test_value
config.floatX function gof.Apply gof.Op gof.Variable gof.graph.Constant gof.graph.inputs grad gradient.DisconnectedType
gradient.grad graph.basic graph.basic.Apply graph.fg graph.fg.MissingInputError graph.op.Op ifelse.ifelse printing.Print
sandbox.cuda sandbox.rng_mrg.MRG_RandomStreams scalar.upcast scan scan_module.until shared sparse sparse.dot tensor
tensor.Constant tensor.Elemwise tensor.TensorConstant tensor.TensorType tensor.TensorVariable tensor.Variable
tensor.abs_ tensor.add tensor.addbroadcast tensor.all tensor.alloc tensor.and_ tensor.any tensor.arange tensor.arccos
tensor.arctan tensor.arctan2 tensor.argmax tensor.as_tensor tensor.as_tensor_variable tensor.batched_dot tensor.cast
tensor.ceil tensor.clip tensor.concatenate tensor.constant tensor.cos tensor.diag tensor.dot tensor.dscalar
tensor.dvector tensor.eq tensor.erf tensor.exp tensor.expm1 tensor.extra_ops.repeat tensor.extra_ops.to_one_hot
tensor.eye tensor.flatten tensor.floor tensor.ge tensor.grad tensor.gt tensor.inc_subtensor tensor.inv tensor.iscalar
tensor.isinf tensor.isnan tensor.ivector tensor.join tensor.le tensor.log tensor.lscalar tensor.lt tensor.matrix
tensor.max tensor.maximum tensor.mean tensor.min tensor.minimum tensor.neq tensor.nnet
tensor.nnet.abstract_conv.AbstractConv2d_gradInputs tensor.nnet.binary_crossentropy tensor.nnet.categorical_crossentropy
tensor.nnet.conv.conv2d tensor.nnet.conv2d tensor.nnet.relu tensor.nnet.sigmoid tensor.nnet.softmax tensor.nnet.softplus
tensor.ones tensor.ones_like tensor.or_ tensor.patternbroadcast tensor.pow tensor.prod tensor.repeat tensor.reshape
tensor.round tensor.scalar tensor.set_subtensor tensor.sgn tensor.shape tensor.shape_padaxis tensor.shape_padleft
tensor.shape_padright tensor.sharedvar.SharedVariable tensor.sharedvar.TensorSharedVariable tensor.signal.pool
tensor.signal.pool.pool_2d tensor.sin tensor.slinalg tensor.slinalg.Solve tensor.slinalg.cholesky tensor.sqr tensor.sqrt
tensor.square tensor.squeeze tensor.stack tensor.sum tensor.switch tensor.tanh tensor.tensor3 tensor.tensor4 tensor.tile
tensor.transpose tensor.unbroadcast tensor.var.TensorVariable tensor.vector tensor.where tensor.zeros tensor.zeros_like
"""
ATTRIBUTES = """
T all any argmax argmin astype broadcastable copy cumsum dimshuffle dot dtype eval flatten index log max mean min name
ndim nonzero norm owner ravel reshape shape size squeeze std sum tag transpose type var zeros_like argsort sort
"""
KEYWORDS = {
    "function": "inputs outputs updates givens mode name profile on_unused_input allow_input_downcast",
    "scan": "fn sequences outputs_info non_sequences n_steps name go_backwards",
    "shared": "value name borrow broadcastable",
    "grad": "cost wrt known_grads consider_constant disconnected_inputs",
    "clone": "replace",
    **dict.fromkeys(["tensor.sum", "tensor.max", "tensor.argmax"], "axis keepdims"),
    **{f"tensor.{name}": "axis" for name in ("concatenate", "stack", "mean", "all", "any", "min")},
    **{f"tensor.{name}": "dtype" for name in ("constant", "zeros", "arange", "ones_like")},
    **{f"tensor.{name}": "name dtype" for name in ("scalar", "vector", "matrix", "tensor3")},
    "tensor.TensorType": "dtype broadcastable",
    "tensor.slinalg.Solve": "A_structure",
    "tensor.signal.pool.pool_2d": "ignore_border",
    "tensor.nnet.conv2d": "input filters border_mode subsample input_shape filter_shape",
    "tensor.nnet.abstract_conv.AbstractConv2d_gradInputs": "imshp kshp border_mode subsample",
    "sandbox.rng_mrg.MRG_RandomStreams": "seed",
}


def resolved(name):
    """By attributes, as in a program, or else by `from ... import`."""
    try:
        return attrgetter(name)(theano)
    except AttributeError:
        home, _, last = f"theano.{name}".rpartition(".")
        return getattr(import_module(home), last)


def test_every_common_name_and_legacy_module_is_there():
    assert all(resolved(name) is not None for name in COMMON.split())
    assert all(import_module(path).__name__ == path for path in PATHS)
    assert theano.shared is croton.shared and T.dot is croton.tensor.dot


def test_common_attributes_and_keywords():
    assert [name for name in ATTRIBUTES.split() if not hasattr(T.matrix(), name)] == []
    assert T.constant(2).value == T.constant(2).data == 2
    for streams in (resolved("sandbox.rng_mrg.MRG_RandomStreams"), T.shared_randomstreams.RandomStreams):
        assert {"uniform", "normal", "binomial", "multinomial"} <= set(dir(streams))
    for name, keywords in KEYWORDS.items():
        assert set(keywords.split()) <= set(inspect.signature(resolved(name)).parameters), name


def test_a_module_does_not_hide_the_function_of_its_name():
    for path in PATHS:
        import_module(path)
    assert (theano.scan, T.var, T.sort) == (croton.scan, croton.tensor.var, croton.tensor.sort)
    assert theano.compile.function is theano.function


@pytest.mark.parametrize(
    ("statement", "error", "words"),
    [
        ("T.angle", AttributeError, "no theano.tensor.angle.*real and imaginary"),
        ("T.concatenat", AttributeError, "Did you mean theano.tensor.concatenate"),
        ("from theano.gof import local_optimizer", ImportError, "no theano.gof.local_optimizer.*clone"),
        ("import theano.typed_list", ModuleNotFoundError, "stack them"),
        ("theano.In(T.scalar(), implicit=True)", NotImplementedError, "shared variable"),
        ("x = T.scalar(); T.grad(theano.gradient.undefined_grad(x), x)", TypeError, "undefined_grad"),
        ("theano.sparse.usmm", AttributeError, "no theano.sparse.usmm.*csm_properties"),
        ("from theano.sandbox.cuda.dnn import dnn_conv; dnn_conv()", NotImplementedError, "flag device"),
        ("from theano.gpuarray.basic_ops import GpuOp\nclass A(GpuOp): pass\nA()", NotImplementedError, "flag device"),
    ],
)
def test_what_is_lacking_says_what_to_use(statement, error, words):
    with pytest.raises(error, match=words):
        exec(statement, {"theano": theano, "T": T})


def test_programs_can_ask_about_sparse_tensors_and_gpus():
    from theano.sandbox import cuda

    assert not isinstance(T.matrix().type, theano.sparse.SparseType) and not hasattr(T, "angle")
    assert not (cuda.cuda_available or cuda.cuda_enabled or cuda.dnn.dnn_available() or theano.gpuarray.pygpu_activated)


def test_later_names_are_there_but_a_star_import_leaves_them_out():
    scope = {}
    exec("from theano.tensor import *", scope)
    assert not {"abs", "einsum", "linspace"} & scope.keys()
    assert T.einsum is croton.tensor.einsum and T.fft.rfft is croton.tensor.fft.rfft


def test_walking_a_graph():
    x, y, s = T.vector("x"), T.vector("y"), theano.shared(np.ones(2), "s")
    inner = y * s
    out = T.exp(x) + inner * x
    graph = theano.gof.graph
    assert graph.inputs([out]) == [x, y, s] and graph.inputs([out], blockers=[inner]) == [x]
    assert graph.ancestors([out])[:3] == [out, out.owner.inputs[0], x]
    assert [str(node.op) for node in graph.io_toposort([x, inner], [out])] == ["exp", "mul", "add"]
    assert out.get_parents() == [out.owner] and out.owner.out is out and out.owner.nin == 2
    assert theano.function([x, y], out).maker.fgraph.toposort()[-1] is out.owner


def test_elementwise_functions_are_objects():
    class Layer:
        activation = T.tanh

    y = Layer().activation(T.constant(1.0))
    assert y.eval() == pytest.approx(np.tanh(1)) and y.owner.op == T.tanh != T.exp(y).owner.op
    for function in (T.tanh, T.abs_, T.true_div, T.switch, T.nnet.sigmoid, T.i0):
        assert pickle.loads(pickle.dumps(function)) is function


def test_a_subclass_can_stand_for_an_expression():
    class Labelled(T.TensorVariable):
        pass

    x, y = T.fvector("x"), Labelled(T.dvector, name="y")
    theano.Apply(theano.compile.view_op, inputs=[2 * x], outputs=[y])
    assert [list(r) for r in theano.function([x], [y, T.grad((y**2).sum(), x)])([1, 2])] == [[2, 4], [8, 16]]


def test_an_object_that_is_no_tensor_gets_its_turn():
    class Kernel:
        def __rmul__(self, other):
            return "scaled"

    assert T.scalar() * Kernel() == "scaled"
    with pytest.raises(T.AsTensorError):
        T.scalar() + Kernel()


def test_a_clone_keeps_test_values_and_needs_none():
    x, y = T.vector("x"), T.vector("y")
    x.tag.test_value = np.ones(2)
    with theano.change_flags(compute_test_value="raise"):
        copy = theano.clone(3 * x, {x: y})
    assert list(copy.tag.test_value) == [3, 3] and list(copy.eval({y: [2]})) == [6]


def test_legacy_spellings_compute_what_they_did():
    v, m, labels = np.array([0.0, 2.0, 3.0]), np.array([[1.0, 2.0]]), np.array([1])
    for got, want in [
        (T.advanced_set_subtensor1(v, 7, [0, 2]), [7, 2, 7]),
        (T.advanced_inc_subtensor1(v, 1, [1, 1]), [0, 4, 3]),
        (T.DimShuffle([True, False], [1, "x"])(m), m.T),
        (T.nlinalg.SVD(compute_uv=False)(m), [5**0.5]),
        (T.extra_ops.Unique(return_counts=True)(v // 2)[1], [1, 2]),
        (T.stack(T.topk_and_argtopk(v[::-1], 2)), [[2, 3], [1, 0]]),
        (T.topk(v, -1, sorted=False), [0]),
        (
            T.nnet.neighbours.images2neibs(np.arange(6).reshape(1, 1, 2, 3), (2, 2), (1, 1)),
            [[0, 1, 3, 4], [1, 2, 4, 5]],
        ),
        (T.xlogx.xlogx(v), [0, 2 * np.log(2), 3 * np.log(3)]),
        (T.nnet.crossentropy_softmax_1hot_with_bias(m, [1.0, 0.0], labels)[0], [np.log(2)]),
        (T.grad((theano.gradient.consider_constant(x := T.constant(v)) * x).sum(), x), v),
    ]:
        np.testing.assert_allclose(got.eval(), want)
    assert theano.scalar.upcast("int32", "float32") == "float64"
    assert T.Rebroadcast((0, True))(T.matrix()).broadcastable == (True, False)


def test_modes():
    x = T.scalar()
    for mode, name in [
        (theano.Mode(linker="cvm", optimizer="fast_run").excluding("fusion"), "FAST_RUN"),
        (theano.Mode(optimizer=None), "FAST_COMPILE"),
        (theano.compile.mode.get_default_mode(), "FAST_RUN"),
        ("DEBUG_MODE", "DebugMode"),
    ]:
        f = theano.function([x, theano.Param(y := T.scalar(), default=3)], x * y, mode)
        assert f(2) == 6 and f.maker.mode == name


def test_copying_a_function():
    x, total, other = T.dscalar("x"), theano.shared(0.0), theano.shared(10.0)
    add = theano.function([x], {"before": total}, updates=[(total, total + x)])
    assert add.copy()(1) == {"before": 0} and add(1) == {"before": 1}
    assert add.copy(swap={total: other})(x=5) == {"before": 10}
    assert add.copy(delete_updates=True)(7) == {"before": 2}
    assert (total.get_value(), other.get_value()) == (2, 15)
    with pytest.raises(ValueError, match="not a shared variable of this function"):
        add.copy(swap={other: total})
    with pytest.raises(TypeError, match="Cannot swap"):
        add.copy(swap={total: theano.shared(1)})


def test_pydotprint(tmp_path, monkeypatch):
    x = T.vector('the "x"')
    theano.printing.pydotprint(theano.function([x], T.exp(x) + x), tmp_path / "g", format="dot")
    text = (tmp_path / "g.dot").read_text()
    assert text.count("->") == 3 and r'label="the \"x\"' in text and 'label="exp' in text
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(RuntimeError, match="Graphviz"):
        theano.printing.pydotprint(x, tmp_path / "g.png")
