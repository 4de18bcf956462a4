"""Sparse variables at the edges: functions, shared variables, loops, branches, pickles, profiles and devices."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from compile.processes import run
from sparse_matrices.matrices import close, dense, messy, tidy

import croton
import croton.tensor as T
from croton import sparse as S
from croton.backends import gpu
from croton.compile import UnusedInputError
from croton.graph.leaves import constant
from croton.ifelse import ifelse
from croton.transforms.batch import batch

rng = np.random.default_rng(0)
A, B, V = messy(rng, (5, 5)), messy(rng, (5, 5)), rng.normal(size=5)
x, y, v = S.csr_dmatrix("x"), S.csr_dmatrix("y"), T.dvector("v")


def reference(inputs, outputs, **options):
    return croton.function(inputs, outputs, "REFERENCE", **options)


@pytest.mark.parametrize("specialise", [True, False])
def test_every_kind_of_argument_gives_one_result(specialise):
    with croton.config.change_flags(specialise=specialise):
        f = croton.function([x, v], x @ v)
    wide = scipy.sparse.csr_array(A)
    wide.indices, wide.indptr = A.indices.astype("int64"), A.indptr.astype("int64")
    others = [A.copy().asformat(format) for format in ("csc", "coo", "lil", "dok", "dia", "bsr")]
    for given in (A, wide, dense(A), *others):
        before = pickle.dumps(given)
        close(f(given, V), dense(A) @ V)
        assert pickle.dumps(given) == before
    close(f(v=V, x=A.astype("float32")), dense(A) @ V, 1e-6)


def test_results_are_fresh_and_of_the_declared_kind():
    z = S.csc_array("z", "float64")
    got = reference([x, croton.In(z, value=B)], {"same": x, "dense": z.sum(), "array": croton.Out(z.T)})(A)
    assert (type(got["same"]), type(got["array"])) == (scipy.sparse.csr_matrix, scipy.sparse.csr_array)
    assert not np.shares_memory(got["same"].data, A.data)
    close(got["array"], B.T)
    close(S.constant(scipy.sparse.coo_array(A)).T.eval(), A.T)


def test_mistakes_in_calls_are_counted_as_the_user_counts():
    f = reference([x, v], x @ v)
    for arguments, words in [
        ((A, np.eye(5)), "argument 1 for 'v'"),
        (("a", V), "argument 0 for 'x'"),
        ((A,), "no value"),
    ]:
        with pytest.raises(TypeError, match=f"(?s){words}.*test_edges"):
            f(*arguments)
    with pytest.raises(TypeError, match="strict"):
        reference([croton.In(x, strict=True)], -x)(A.tocsc())
    with pytest.raises(UnusedInputError, match="Input 1, 'y'"):
        reference([x, y], x.shape)
    with pytest.raises(TypeError, match=r"(?s)dense_from_sparse.*test_edges"):
        T.exp(x)
    with pytest.raises(ValueError, match=r"(?s)length 5 meets one of length 4.*x @ v"):
        f(A, V[:4])
    with pytest.raises(ValueError, match="Shapes do not match"):
        reference([x, y], x + y)(A, A[:, :4])
    with pytest.raises(IndexError, match="5"):
        x[[5]].eval({x: A})


def corruptions(index):
    """SciPy lets each of these be made."""
    far = np.iinfo(index).max // 2 + 2  # as an int32, the wider one is 1
    changes = [("indices", 2, 5), ("indices", 0, -1), ("indices", -1, far), ("indptr", 0, 1), ("indptr", 2, far)]
    changes += [
        ("indptr", 2, -3),
        ("indptr", -1, A.nnz + 1),
        *((name, None, 0) for name in ("data", "indices", "indptr")),
    ]
    for name, position, number in changes:
        bad = A.copy()
        bad.indices, bad.indptr = A.indices.astype(index), A.indptr.astype(index)
        if position is None:
            setattr(bad, name, getattr(bad, name)[:-1])
        else:
            getattr(bad, name)[position] = number
        yield bad


USES = {
    "product": lambda: x @ v,
    "wide product": lambda: T.outer(v, v) @ x,
    "gradient": lambda: croton.grad((x @ v).sum(), x),
    "passed on": lambda: -x,
    "sampled": lambda: S.sampling_dot(v[:, None], v[:, None], x).sum(),
    "sorted": lambda: S.sqr(x),
    "rows": lambda: x[1:3],
    "other format": lambda: (z := S.csc_dmatrix(), croton.clone(z @ v, {z: x.T}))[1],
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("mode", ["FAST_RUN", "REFERENCE"])
def test_a_corrupt_matrix_is_an_error(use, mode):
    f = croton.function([x, v], USES[use](), mode, on_unused_input="ignore")
    for index in ("int32", "int64")[: 1 + ("product" in use or mode == "REFERENCE")]:
        for bad in corruptions(index):
            with pytest.raises(ValueError, match=r"(?s)corrupt.*test_edges"):
                f(bad, V)


def test_scipy_never_sees_a_corrupt_matrix():
    z, points, lists = S.csc_dmatrix(), tidy(A).tocoo(), tidy(A).tolil()
    points.row[0], lists.rows[0], lists.data[0] = 99, [99], [1.0]
    for bad in (points, lists):
        with pytest.raises(ValueError, match="test_edges"):
            S.constant(bad)
    for take in (S.constant, croton.shared, croton.shared(A).set_value, reference([z], -z)):
        for bad in corruptions("int64"):
            with pytest.raises(ValueError, match=r"(?s)corrupt.*test_edges"):
                take(bad)


def test_shared_variables_train_swap_and_pickle():
    w, other = croton.shared(A, "w"), S.shared(B)
    cost = T.sqr(w @ v).sum() / 2
    step = croton.function([v], cost, updates={w: w - 0.1 * croton.grad(cost, w)})
    for _ in range(2):
        before = dense(w.get_value())
        close(step(V), np.square(before @ V).sum() / 2)
        close(w.get_value(), before - 0.1 * np.outer(before @ V, V) * (before != 0))
    close(pickle.loads(pickle.dumps(step))(V), step(V))
    close(reference([v], w @ v).copy(swap={w: other})(V), B @ V)
    w.set_value(B[:2].tocoo())
    close(step(V), np.square(B[:2] @ V).sum() / 2)
    with pytest.raises(TypeError, match=r"cannot stand for w.*tocsr"):
        reference([], [], updates={w: w.T})
    other.default_update = other * 2
    reference([], other.sum())()
    close(other.get_value(), B * 2)


def test_givens_and_clones_replace_one_variable_alone():
    data, k, twice = croton.shared(A), T.lscalar(), x * 2
    close(croton.function([k, v], x @ v, givens={x: data[k : k + 2]})(1, V), dense(A)[1:3] @ V)
    close(croton.clone(twice + x, {twice: y}).eval({x: A, y: B}), A + B)
    close(reference([], S.sqr(S.sqr(x)), givens={x: A})(), dense(A) ** 4)
    ordered = S.ensure_sorted_indices(x)
    close(reference([y], croton.clone(S.sqr(ordered), {ordered: y}))(B), dense(B) ** 2)
    slope = croton.grad(S.dot(S.sqr(ordered) + ordered, V).sum(), ordered)
    close(reference([ordered], slope)(B), (2 * dense(B) + 1) * V)
    close(reference([y], croton.grad(croton.clone(S.dot(x, V).sum(), {x: y}), y))(B), np.tile(V, (5, 1)))


def test_a_loop_differentiates_by_its_matrix():
    def outputs(a, product):
        states, _ = croton.scan(lambda h, m: T.tanh(product(m, h) + product(a, h)), None, v, a, n_steps=3)
        return croton.grad(states[-1].sum(), [a, v])

    d = T.dmatrix()
    wanted = reference([d, v], outputs(d, T.dot))(dense(A), V)
    for product, mask, make in ((S.dot, 1, reference), (S.structured_dot, dense(A) != 0, croton.function)):
        by_matrix, by_vector = make([x, v], outputs(x, product))(A, V)
        close(by_matrix, wanted[0] * mask)
        close(by_vector, wanted[1])


def test_a_loop_carries_and_updates_matrices():
    w = croton.shared(A)
    (steps, sums), updates = croton.scan(lambda s, m: ([m * s, w.sum()], {w: w * 2}), v, [x, None])
    f = croton.function([x, v], [steps[-1], steps[1], sums, croton.grad(steps[-1].sum(), v)], updates=updates)
    wanted = B * V.prod(), B * V[:2].prod(), dense(A).sum() * 2 ** np.arange(5), dense(B).sum() * V.prod() / V
    for got, expected in zip(f(B, V), wanted, strict=True):
        close(got, expected)
    close(w.get_value(), A * 32)
    grown, _ = croton.foldl(lambda s, m: m + y, v, x)
    with pytest.raises(ValueError, match="test_edges"):
        reference([x, y, v], grown)(tidy(A), tidy(B), V)


def test_a_branch_chooses_a_matrix_and_runs_only_that_side():
    flag = T.bscalar()
    chosen, scale = ifelse(flag, [x * 3, v[0]], [y, v[1]])
    f = croton.function([flag, x, y, v], [chosen, croton.grad(scale * (chosen @ v).sum(), v)])
    close(f(1, A, next(corruptions("int32")), V)[0], A * 3)
    close(f(0, A, B[:2], V)[1], dense(B[:2]).sum(0) * V[1] + np.eye(5)[1] * (B[:2] @ V).sum())


def test_nothing_is_made_dense():
    """The dense matrix would take 8 terabytes."""
    n, scale = 1_000_000, T.dscalar()
    big = scipy.sparse.csr_matrix(([2.0, 3.0], ([0, n - 1], [n - 1, 0])), (n, n))
    m = ifelse(scale > 0, S.mul(x, scale), -x)
    states, _ = croton.scan(lambda h: S.dot(m * h[0], h), outputs_info=v, n_steps=2)
    outputs = [*croton.grad(states[-1].sum(), [scale, v]), croton.Rop(m, scale, 1.0)]
    by_scale, by_vector, tangent = croton.function([x, scale, v], outputs)(big, 1.0, np.ones(n))
    assert (by_scale, by_vector[0], by_vector[-1], tangent.sum()) == (72, 60, 36, 5)


@pytest.mark.parametrize("varied", ["operand", "data"])
def test_batches(varied):
    data, matrix = T.dvector(), T.dmatrix()
    a = S.CSR(data, A.indices, A.indptr, A.shape)
    cost = T.sin(S.dot(a, v)).sum() + (S.sqr(a) @ T.outer(v, v)).sum()
    outputs, moving = [cost, *croton.grad(cost, [data, v])], v if varied == "operand" else data
    values = {data: A.data, v: V}
    cases = rng.normal(size=(3, len(values.pop(moving))))
    got = croton.function([matrix, *values], batch(outputs, {moving: matrix}, constant(3, "int64")))(
        cases, *values.values()
    )
    one = reference([moving, *values], outputs)
    for stack, wanted in zip(got, zip(*[one(case, *values.values()) for case in cases]), strict=True):
        close(stack, np.stack(wanted))


def test_pickles_keep_graphs_and_functions():
    z = S.structured_exp(x) * S.constant(B)
    z.name, z.tag.unit = "z", "metres"
    f, x_again, z_again = pickle.loads(pickle.dumps((reference([x], {"z": z}), x, z)))
    assert pickle.loads(pickle.dumps(S.tanh)) is S.tanh
    assert (z_again.name, z_again.tag.unit) == ("z", "metres")
    for got in (f(x=A)["z"], f.copy()(A)["z"], reference([x_again], z_again)(A)):
        close(got, np.exp(dense(A)) * (dense(A) != 0) * dense(B))


def test_test_values_reach_the_results():
    with croton.config.change_flags(compute_test_value="raise"):
        z = S.csr_dmatrix()
        z.tag.test_value = A
        close(S.dot(S.sqr(z) * 2, V).tag.test_value, 2 * dense(A) ** 2 @ V)


@pytest.mark.parametrize("mode", ["DebugMode", "NanGuardMode"])
def test_the_checking_modes(mode):
    close(croton.function([x, v], croton.grad(T.sqr(S.dot(x, v)).sum(), v), mode)(A, V), 2 * A.T @ (A @ V))


def test_a_profile_names_the_line_of_a_product():
    product = x @ v
    f = croton.function([x, v], product, profile=True)
    f(A, V)
    (profile,) = f.profile.profiles()
    (operation,) = [op for step in profile.steps for op in step.operations if op.name == "sparse_dot"]
    assert profile.calls == 1 and [(line.file, line.line) for line in operation.lines] == [product.origin[:2]]


def test_opencl_gives_the_same_values():
    try:
        gpu.open_device("opencl")
    except gpu.DeviceError as error:
        pytest.skip(str(error))
    w = croton.shared(B)
    cost = T.sin(T.outer(v, v) @ x).sum() + (w @ v).sum()
    outputs = [cost, *croton.grad(cost, [x, v])]
    f = croton.function([x, v], outputs, device="opencl")
    for got, wanted in zip(f(A, V), reference([x, v], outputs)(A, V), strict=True):
        close(got, wanted)
    for bad in corruptions("int32"):
        with pytest.raises(ValueError, match="corrupt"):
            f(bad, V)


def test_theano_s_names_and_a_light_import():
    script = """
        import sys, croton.theano, theano, theano.sparse.basic
        x = theano.sparse.csc_matrix(name="x", dtype="float32")
        y = theano.dot(theano.sparse.basic.as_sparse(x), theano.tensor.fmatrix())
        print(y.dtype, isinstance(x.type, theano.sparse.SparseType), "scipy.sparse" in sys.modules)
    """
    assert run(script).split() == ["float32", "True", "False"]
