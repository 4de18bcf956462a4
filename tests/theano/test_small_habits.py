"""Things that Theano's programs rely on without meaning to."""

import pickle

import numpy as np
import pytest
import theano
import theano.tensor as T
from theano.tensor.signal.pool import pool_2d, pool_3d

from croton.theano.paths import PATHS

SQUARE = np.array([[2.0, 1.0], [1.0, 3.0]])


@pytest.mark.parametrize(
    "path",
    "nlinalg.det nlinalg.matrix_inverse nlinalg.pinv nlinalg.eig nlinalg.extract_diag slinalg.cholesky slinalg.expm "  # noqa: SIM905
    "shape tensor_copy deg2rad nnet.softsign nnet.softmax_op xlogx.xlogx".split(),
)
def test_what_was_an_op_is_no_method_and_pickles(path):
    function = eval(f"T.{path}")
    assert pickle.loads(pickle.dumps(function)) is function
    assert type("Owner", (), {"apply": function})().apply is function


def test_a_maker_of_several_inputs_is_no_method():
    assert [x.name for x in type("Owner", (), {"make": T.dvectors})().make("a", "b")] == ["a", "b"]


def test_none_stands_for_an_option_left_out():
    image = np.arange(8.0).reshape(2, 2, 2)
    assert pool_2d(image, (2, 2), True, None, None).eval().ravel().tolist() == [3, 7]
    assert pool_3d(image, (2, 2, 2), pad=None).eval().item() == 7
    np.testing.assert_allclose(T.cov(SQUARE, fweights=None, aweights=None).eval(), np.cov(SQUARE))
    assert T.choose([1, 0], SQUARE, out=None).eval().tolist() == [1, 1]
    assert T.mean(SQUARE, op=True).eval() == 1.75
    with pytest.raises(NotImplementedError, match="fweights"):
        T.cov(SQUARE, fweights=[1, 2])


def test_plain_arithmetic_gives_arrays_for_arrays():
    values = np.array([-2.0, 3.0])
    results = [T.nnet.relu(values), T.power(values, 2), T.stacklists(values)]
    assert [x.tolist() for x in results] == [[0, 3], [4, 9], [-2, 3]]
    assert T.nnet.relu(values, 0.5).eval().tolist() == [-1, 3]
    assert T.power(2, T.constant(values)).eval().tolist() == [0.25, 8]


def test_a_star_import_gives_the_submodules_but_hides_nothing_of_pythons(python):
    python(
        "-c",
        "import croton.theano, random, signal\n"
        "from theano import *\n"
        "from theano.tensor import *\n"
        "from theano.tensor.nnet import *\n"
        "assert dot is basic.dot is theano.tensor.dot and gof.Op and extra_ops.diff and bn and np.ndarray\n"
        "assert type(random.random()) is float and signal.SIGINT and callable(scan) and callable(sort)\n"
        "assert 'sparse' not in globals()",
    )


@pytest.mark.parametrize("path", PATHS)
def test_every_module_can_be_star_imported(path):
    names = {}
    exec(f"from {path} import *", names)
    assert names["theano"] is theano


def test_the_files_of_a_package_can_be_found(python, tmp_path):
    (tmp_path / "kit" / "data").mkdir(parents=True)
    (tmp_path / "kit" / "__init__.py").write_text("")
    (tmp_path / "kit" / "data" / "a.txt").write_text("7")
    python(
        "-c",
        "import croton.theano; croton.theano.restore_old_names(); from pkg_resources import *\n"
        "assert open(resource_filename('kit', 'data/a.txt')).read() == '7'\n"
        "assert resource_stream('kit', 'data/a.txt').read() == resource_string('kit', 'data/a.txt') == b'7'\n"
        "assert resource_listdir('kit', 'data') == ['a.txt'] and resource_isdir('kit', 'data')\n"
        "assert not resource_exists('kit', 'b.txt')",
    )
