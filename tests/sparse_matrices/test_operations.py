"""Each operation, and its derivatives, beside the same formula on dense tensors."""

import itertools

import numpy as np
import pytest
import scipy.sparse
from sparse_matrices.matrices import close, dense, messy, tidy
from sparse_matrices.programs import check_random_program

import croton
import croton.tensor as T
from croton import sparse as S

FORMATS = list(itertools.product(["csr", "csc"], repeat=2))
ROWS = np.array([2, 0, 2, -1])


def only(x, mask):
    """Its gradient is structured."""
    return T.switch(mask, x, 0)


# x and y are n x m, and so is the dense d. The dense formula also gets the masks of what x and y store.
CASES = {
    "dot": (lambda x, y, d: S.dot(x, d.T), lambda x, y, d, p, q: x @ d.T),
    "dot on the right": (lambda x, y, d: S.dot(d.T, x), lambda x, y, d, p, q: d.T @ x),
    "vectors": (lambda x, y, d: S.dot(S.dot(x, d[0]), y), lambda x, y, d, p, q: x @ d[0] @ y),
    "dot of two": (lambda x, y, d: S.dot(x, y.T), lambda x, y, d, p, q: x @ y.T),
    "structured_dot": (lambda x, y, d: S.structured_dot(x, d.T), lambda x, y, d, p, q: only(x, p) @ d.T),
    "operators": (lambda x, y, d: T.dot(d, x.T @ y), lambda x, y, d, p, q: d @ only(x, p).T @ only(y, q)),
    "true_dot": (lambda x, y, d: S.true_dot(x, y.T), lambda x, y, d, p, q: x @ y.T),
    "true_dot by dense": (lambda x, y, d: S.true_dot(x, d.T), lambda x, y, d, p, q: x @ d.T),
    "sampling_dot": (lambda x, y, d: S.sampling_dot(d, d.T @ d, x), lambda x, y, d, p, q: only(x, p) * (d @ d.T @ d)),
    "sums": (lambda x, y, d: x.sum(0) * S.sp_sum(y) + y.sum(1).sum(), lambda x, y, d, p, q: (x.sum(0) + 1) * y.sum()),
    "structured sum": (lambda x, y, d: S.sp_sum(x, 1, True), lambda x, y, d, p, q: only(x, p).sum(1)),
    "add": (lambda x, y, d: x + y - 3 * x, lambda x, y, d, p, q: y - 2 * x),
    "add to itself": (lambda x, y, d: S.sqr(x + x), lambda x, y, d, p, q: 4 * only(x, p) ** 2),
    "add dense": (lambda x, y, d: (d - x) + (y + d[0]), lambda x, y, d, p, q: d - only(x, p) + only(y, q) + d[0]),
    "mul": (lambda x, y, d: x * y * x, lambda x, y, d, p, q: x * y * x),
    "mul dense": (lambda x, y, d: d * x / (2 + d[0, 0] ** 2), lambda x, y, d, p, q: d * x / (2 + d[0, 0] ** 2)),
    "row_scale": (lambda x, y, d: S.row_scale(x, d[:, 0]), lambda x, y, d, p, q: x * d[:, 0, None]),
    "col_scale": (lambda x, y, d: S.col_scale(x, d[0]), lambda x, y, d, p, q: x * d[0]),
    "formats": (lambda x, y, d: x.tocsc().T.tocsc(), lambda x, y, d, p, q: x.T),
    "to dense": (lambda x, y, d: S.dense_from_sparse(x), lambda x, y, d, p, q: only(x, p)),
    "from dense": (lambda x, y, d: S.csc_from_dense(d) + S.csr_from_dense(d * d), lambda x, y, d, p, q: d + d * d),
    "remove0": (lambda x, y, d: S.remove0(x * d), lambda x, y, d, p, q: x * d),
    "maps": (lambda x, y, d: S.tanh(S.structured_exp(x)), lambda x, y, d, p, q: only(T.tanh(T.exp(x)), p)),
    "add a vector": (lambda x, y, d: S.structured_add_s_v(x, d[0]), lambda x, y, d, p, q: only(x + d[0], p)),
    "rows": (lambda x, y, d: x[ROWS], lambda x, y, d, p, q: x[ROWS]),
    "a mask": (lambda x, y, d: x[ROWS > 0], lambda x, y, d, p, q: x[ROWS > 0]),
    "slices": (lambda x, y, d: x[1:9, ::-2], lambda x, y, d, p, q: x[1:9, ::-2]),
    "elements": (lambda x, y, d: x[ROWS, ROWS[::-1]] * x[1, -1], lambda x, y, d, p, q: x[ROWS, ROWS[::-1]] * x[1, -1]),
    "hstack": (lambda x, y, d: S.hstack([x, y], "csr"), lambda x, y, d, p, q: T.concatenate([x, y], 1)),
    "vstack": (lambda x, y, d: S.vstack([x, y, x]), lambda x, y, d, p, q: T.concatenate([x, y, x])),
    "diag": (lambda x, y, d: S.diag(x[:3, :3]), lambda x, y, d, p, q: T.diag(x[:3, :3])),
    "diagonal": (lambda x, y, d: d @ S.square_diagonal(d[0]), lambda x, y, d, p, q: d * d[0]),
    "parts": (lambda x, y, d: S.CSM(x.format)(*S.csm_properties(x)), lambda x, y, d, p, q: only(x, p)),
}  # fmt: skip


def as_tensor(x):
    """With a regular gradient."""
    return S.dot(x, T.eye(x.shape[1])) if isinstance(x, S.SparseVariable) else x


def with_derivatives(inputs, result, directions):
    """The result, the gradients of a cost, their own gradients, and a tangent."""
    cost = T.sin(as_tensor(result)).sum()
    first = croton.grad(cost, inputs, disconnected_inputs="ignore")
    along = sum((as_tensor(g) * v).sum() for g, v in zip(first, directions))
    return [
        result,
        *first,
        *croton.grad(along, inputs, disconnected_inputs="ignore"),
        croton.Rop(result, inputs, directions),
    ]


@pytest.mark.parametrize(("seed", "name"), list(enumerate(CASES)), ids=list(CASES))
def test_values_and_two_derivatives(seed, name):
    rng, (sparse_form, dense_form) = np.random.default_rng(seed), CASES[name]
    formats, index = FORMATS[seed % 4], ("int32", "int64")[seed % 3 == 0]
    values = [messy(rng, (4, 5), format, index) for format in formats]
    values.append(rng.normal(size=(4, 5)) * (rng.random((4, 5)) < 0.8))
    directions, masks = list(rng.normal(size=(3, 4, 5))), [dense(x) != 0 for x in values[:2]]
    inputs, twins = [*(S.matrix(format, dtype="float64") for format in formats), T.dmatrix()], T.dmatrices(3)
    ours = with_derivatives(inputs, sparse_form(*inputs), directions)
    wanted = with_derivatives(twins, dense_form(*twins, *masks), directions)
    wanted = croton.function(twins, wanted, "REFERENCE")(*map(dense, values))
    assert [isinstance(x, S.SparseVariable) for x in ours[1:7]] == [True, True, False] * 2
    with croton.config.change_flags(specialise=False):
        f = croton.function(inputs, ours, "REFERENCE")
    for arguments in (values, [*map(tidy, values[:2]), values[2]]):
        for k, (got, expected) in enumerate(zip(f(*arguments), wanted, strict=True)):
            close(got, expected, err_msg=f"result {k}")


def test_random_programs_compile_to_what_the_dense_formulas_give():
    for seed in range(2):
        check_random_program(seed)


@pytest.mark.parametrize("dtype", ["float64", "float32", "int8", "bool"])
def test_products_of_every_width_and_line_length(dtype):
    rng, x = np.random.default_rng(0), S.csr_matrix(dtype=dtype)
    right, left = T.matrix(dtype=dtype), T.matrix(dtype=dtype)
    f = croton.function([x, right, left], [x @ right, x.T @ left, S.sampling_dot(left, right, x)])
    for shape in ((0, 0), (0, 3), (3, 0), (1, 1), (300, 40)):
        a = messy(rng, shape, dtype=dtype)
        for width in (0, 1, 2, 3, 4, 5, 8, 9, 16, 17, 31, 32, 33, 64, 65, 70, 130):
            b, c = (rng.integers(0, 3, (n, width)).astype(dtype) for n in shape[::-1])
            for got, wanted in zip(f(a, b, c), (dense(a) @ b, dense(a).T @ c, dense(a) * (c @ b.T))):
                assert got.dtype == dtype
                close(dense(got) * 1.0, wanted * 1.0, 1e-5 if dtype == "float32" else 1e-12)


def test_matrices_with_no_entries():
    x = S.csr_dmatrix()
    outputs = [S.sqr(x) + x.tocsc() * x, S.vstack([x, x.zeros_like()])[::2], x.sum(0), S.csr_from_dense(x.toarray())]
    f = croton.function([x], [*outputs, croton.grad(x.sum(sparse_grad=True), x)])
    for empty in map(np.zeros, [(0, 0), (0, 3), (3, 0), (1, 1), (2, 3)]):
        for got, wanted in zip(f(empty), (empty, empty, empty.sum(0), empty, empty), strict=True):
            close(got, wanted)


def test_a_vector_that_is_fetched_ahead():
    rng, x, v, length = np.random.default_rng(0), S.csr_dmatrix(), T.dvector(), 300_000
    a = scipy.sparse.csr_matrix((rng.random(5000), (rng.integers(0, 600, 5000), rng.integers(0, length, 5000))))
    b = rng.random(a.shape[1])
    close(croton.function([x, v], (x @ v) @ x)(a, b), (a @ b) @ a)


def test_repeats_are_summed_before_a_cast_and_in_the_matrix_s_own_dtype():
    x = S.csr_dmatrix()
    halves = S.CSR(np.array([0.5, 0.75]), [1, 1], [0, 2], (1, 2))
    close(halves.astype("int32").eval(), [[0, 1]])
    close(S.dot(S.CSR(np.array([True, True]), [1, 1], [0, 2], (1, 2)), np.ones(2)).eval(), [1])
    assert (x.astype("float32") * 2).dtype == "float32" and (x.astype("int8") / 2).dtype.startswith("float")


def test_a_structured_gradient_keeps_the_pattern_as_it_was_given():
    x, a = S.csr_dmatrix(), messy(np.random.default_rng(1), (4, 5))
    slope = croton.grad(S.structured_dot(x, np.arange(5.0)).sum(), x).eval({x: a})
    assert (slope.indices.tolist(), slope.indptr.tolist()) == (a.indices.tolist(), a.indptr.tolist())
    close(slope, (dense(a) != 0) * np.arange(5.0))


def test_a_regular_gradient_stores_no_zeros_of_its_own():
    x, a = S.csr_dmatrix(), tidy(messy(np.random.default_rng(1), (4, 5)))
    slope = croton.grad(S.sp_sum(x * x), x).eval({x: a})
    assert slope.nnz == a.nnz
    close(slope, 2 * a)


def test_integers_have_no_derivative_but_let_others_through():
    x, v = S.csr_matrix(dtype="int32"), T.dvector()
    a = messy(np.random.default_rng(0), (4, 5), dtype="int32")
    cost = S.dot(x, v).sum()
    close(croton.grad(cost, v).eval({x: a, v: np.ones(5)}), dense(a).sum(0))
    with pytest.raises(TypeError, match="holds int32, so it has no derivative"):
        croton.grad(cost, x)


def test_adjoints_and_tangents_may_be_sparse():
    rng, x, v = np.random.default_rng(2), S.csr_dmatrix(), S.csc_dmatrix()
    a, b = messy(rng, (4, 5)), messy(rng, (4, 5), "csc")
    y = S.sqr(x)
    outputs = [croton.Lop(y, x, v), croton.Rop(y, x, v), croton.grad(None, x, known_grads={y: v}), croton.Lop(-x, x, v)]
    got = croton.function([x, v], outputs, "REFERENCE")(a, b)
    for result, wanted in zip(got, [2 * dense(a) * dense(b)] * 3 + [-b]):
        close(result, wanted)
    with pytest.raises(croton.gradient.DisconnectedInputError, match="does not depend"):
        croton.grad(y.sum(), x, consider_constant=[y])
