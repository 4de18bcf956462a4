"""Inputs whose defaults a call replaces."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse

import croton
import croton.tensor as T
from croton import In, sparse


def accumulator():
    u, x, s = T.dscalar("u"), T.dscalar("x"), T.dscalar("s")
    return croton.function([u, In(x, value=3), In(s, value=10.0, update=s + x * u)], s), s


def test_an_update_replaces_the_default_and_an_argument_overrides_it_once():
    f, s = accumulator()
    assert (f(5), f[s]) == (10, 25)
    assert (f(3, 4), f["s"], f["x"]) == (25, 37, 3)
    assert (f(3, 4, 7), f[2]) == (7, 19)
    f["s"], f["x"] = 1, 2
    assert (f(u=1), f[s]) == (1, 3)


def test_copies_and_pickles_have_the_state_for_their_own():
    f, _ = accumulator()
    f(1)
    for twin in (f.copy(), pickle.loads(pickle.dumps(f))):
        assert (twin(1), twin["s"], f["s"]) == (13, 16, 13)
    still = f.copy(delete_updates=True)
    assert (still(1), still(1)) == (13, 13)


def test_calls_take_turns_and_one_that_fails_changes_nothing():
    s, k = T.dvector("s"), T.lscalar()
    f = croton.function([k, In(s, value=np.ones(50_000), update=T.inc_subtensor(s[k], 1))])
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(f, [0] * 200)) == [[]] * 200
    with pytest.raises(IndexError):
        f(50_000)
    assert f["s"][:2].tolist() == [201, 1]


def test_a_sparse_input_may_have_an_update():
    x = sparse.csr_dmatrix("x")
    f = croton.function([In(x, value=scipy.sparse.identity(2), update=x * 2)], {"sum": x.sum()}, "REFERENCE")
    assert [f(), f()] == [{"sum": 2}, {"sum": 4}]


def test_a_plain_default_belongs_to_its_function():
    x = T.dscalar("x")
    given = In(x, value=1)
    f, g = (croton.function([given], x * 2) for _ in range(2))
    f["x"] = 4
    assert (f(), g(), pickle.loads(pickle.dumps(f))()) == (8, 2, 8)


def test_mistakes():
    s = T.fscalar("s")
    with pytest.raises(TypeError, match=r"The input 's' is a .*float32.*its update is a .*float64"):
        croton.function([In(s, value=0, update=s.astype("float64"))])
    f, _ = accumulator()
    with pytest.raises(TypeError, match="no single input 'y'"):
        f["y"]
    with pytest.raises(TypeError, match="dimension"):
        f["s"] = [1.0]
