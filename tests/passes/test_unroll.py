"""Short axes and small matrices are written out element by element, with the same results and failures."""

import numpy as np
import pytest
from routines.both_ways import assert_close, with_gradients
from schedule.scheduled import Compiled, find, kernels, normal, outcome

import croton
import croton.tensor as T
from croton import grad, scan
from croton.backends.listing import Kind
from croton.ir import costs
from croton.ir import program as P
from croton.tensor import nlinalg, slinalg

ROWS = 301


@pytest.fixture(autouse=True)
def _eager(monkeypatch):
    """Whatever is short gets a version, however little work it has."""
    monkeypatch.setattr(costs, "LEAST_WORK_FOR_A_VERSION", 1)
    with croton.config.change_flags(cache_megabytes=0):
        yield


def test_rows_of_three_are_one_loop_that_stores_only_the_result():
    def directions(p, q):
        return (p - q) / T.sqrt(((p - q) ** 2).sum(1, keepdims=True))

    p, q = normal(ROWS, 3), normal(3)
    run = Compiled(directions, p, q)
    assert_close(run(p, q), (p - q) / np.linalg.norm(p - q, axis=1, keepdims=True))
    program = run.program(p, q)
    (kernel,) = kernels(program.main)
    assert len(kernel.loops) == 1 and len(find(P.Reserve, program.main)) == 1


def test_forces_between_all_pairs_store_no_pairs():
    def forces(p):
        d = p[:, None] - p[None]
        return (d / ((d * d).sum(2, keepdims=True) + 0.1) ** 1.5).sum(1)

    p = normal(ROWS, 3)
    run = Compiled(forces, p)
    assert_close(run(p), forces(p))
    for reserve in find(P.Reserve, run.program(p).main):
        assert sum(slot.value is None for slot in reserve.factors) <= 1


ON_ROWS = {
    "softmax": lambda p, q: T.nnet.softmax(p * q),
    "cumulative sum": lambda p, q: T.cumsum(p * q, 1)[:, ::-1],
    "argmax": lambda p, q: p * (p * q).argmax(1)[:, None],
    "join": lambda p, q: T.concatenate([p * q, p[:, :1]], 1),
    "set a column": lambda p, q: T.set_subtensor((p * q)[:, 0], p[:, -1]),
    "product": lambda p, q: T.dot(p, T.outer(q, q)),
    "covariance": lambda p, q: T.dot((p - q).T, p) / ROWS,
    "one of each row": lambda p, q: (p * q)[T.arange(p.shape[0]), p.argmin(1)],
    "repeated columns": lambda p, q: (p * q)[:, [-1, 0, 0]],
    "gathered rows": lambda p, q: ((p[p[:, 0].argsort() // 2] - q) ** 2).sum(1),
    "an unselected NaN": lambda p, q: T.switch(p > q, T.sqrt(p - q + 0.01), 0).sum(1),
}


@pytest.mark.parametrize("name", ON_ROWS)
def test_work_on_short_rows_and_its_gradient(name):
    run = Compiled(with_gradients(ON_ROWS[name]), normal(1, 1), normal(1))
    for rows, columns in [(ROWS, 1), (ROWS, 3), (1, 3), (8, 3)]:
        run(normal(rows, columns), normal(columns))
    assert run.versions


def definite(order, dtype="float64"):
    a = normal(ROWS, order, order)
    return (a @ a.mT / order + np.eye(order)).astype(dtype)


def shuffled(a):
    """Each matrix needs its own exchanges of rows, and every other one has exact zeros where pivots would be."""
    a = a.copy()
    a[::2] *= np.eye(a.shape[-1], dtype=a.dtype)
    return np.take_along_axis(a, normal(*a.shape[:2]).argsort()[..., None], 1)


ROUTINES = {
    "cholesky": (lambda a, b: T.matmul(slinalg.cholesky(a), b), np.asarray),
    "upper cholesky": (lambda a, b: T.matmul(slinalg.cholesky(a, lower=False), b), np.asarray),
    "lower solve": (lambda a, b: slinalg.solve_triangular(a, b, lower=True), np.asarray),
    "transposed unit solve": (lambda a, b: slinalg.solve_triangular(a, b, trans=1, unit_diagonal=True), np.asarray),
    "solve": (slinalg.solve, shuffled),
    "inverse": (lambda a, b: T.matmul(nlinalg.matrix_inverse(a), b), shuffled),
    "determinant": (lambda a, b: nlinalg.det(a) * b[:, 0, 0], shuffled),
    "log determinant": (lambda a, b: T.mul(*nlinalg.slogdet(a)) * b[:, 0, 0], shuffled),
    "product": (T.matmul, shuffled),
}


@pytest.mark.parametrize(("order", "dtype"), [(2, "float32"), (3, "float64")])
@pytest.mark.parametrize("name", ROUTINES)
def test_a_stack_of_small_matrices_and_its_gradient_call_no_routine(name, order, dtype):
    formula, prepare = ROUTINES[name]
    a, b = prepare(definite(order, dtype)), normal(ROWS, order, 2, dtype=dtype)
    run = Compiled(with_gradients(formula), a, b)
    run(a, b)
    assert not {Kind.ROUTINE, Kind.GEMM, Kind.PYTHON} & set(run.kinds(a, b))


@pytest.mark.parametrize("order", [1, 4, 5, 6, 7])
def test_other_orders_are_numpys(order):
    a, b = definite(order), shuffled(definite(order))
    results = Compiled(lambda a, b: [slinalg.cholesky(a), nlinalg.det(b)], a, b)(a, b)
    assert_close(results[0], np.linalg.cholesky(a))
    assert_close(results[1], np.linalg.det(b))


def test_a_determinant_survives_large_and_small_pivots():
    a = np.tile(np.diag([1e200, 1e200, 1e-200, -1e-200]), (ROWS, 1, 1))
    assert_close(Compiled(nlinalg.det, a).native(a)[0], -np.ones(ROWS))


FAILING = {
    "cholesky": slinalg.cholesky,
    "cholesky to NaN": lambda a: slinalg.cholesky(a, on_error="nan"),
    "the gradient of cholesky to NaN": lambda a: grad(slinalg.cholesky(a, on_error="nan").sum(), a),
    "a zero of a cholesky factor": lambda a: slinalg.cholesky(a)[:, 0, 1],
    "solve": lambda a: slinalg.solve(a, T.ones_like(a)),
    "triangular solve": lambda a: slinalg.solve_triangular(a, T.ones_like(a), lower=True),
    "inverse": nlinalg.matrix_inverse,
    "inverse to NaN": lambda a: nlinalg.matrix_inverse(a, "nan"),
    "determinant": nlinalg.det,
    "log determinant": nlinalg.slogdet,
}


@pytest.mark.parametrize("name", FAILING)
def test_a_bad_matrix_in_a_stack_does_what_it_does_to_the_routine(name):
    a = definite(3)
    unrolled = Compiled(FAILING[name], a)
    with croton.config.change_flags(specialise=False):
        plain = Compiled(FAILING[name], a)
    for bad in [0, 1, np.nan, -np.eye(3), np.eye(3)[::-1], np.diag([1, 1, 0]), np.where(np.tri(3), np.eye(3), np.nan)]:
        a[-1] = bad
        found, expected = outcome(unrolled.native, a), outcome(plain.native, a)
        if isinstance(expected, Exception):
            assert (type(found), str(found).split("\n")[0]) == (type(expected), str(expected).split("\n")[0])
        else:
            for pair in zip(found, expected, strict=True):
                assert_close(*pair)
    assert unrolled.versions


def kalman_cost(readings, moves, seen, noise):
    def step(reading, mean, spread):
        mean, spread = T.dot(moves, mean), nlinalg.matrix_dot(moves, spread, moves.T) + T.eye(moves.shape[0])
        surprise, total = reading - T.dot(seen, mean), nlinalg.matrix_dot(seen, spread, seen.T) + noise
        gain = slinalg.solve(total, T.dot(seen, spread)).T
        cost = T.dot(surprise, slinalg.solve(total, surprise)) + T.log(nlinalg.det(total))
        return mean + T.dot(gain, surprise), spread - nlinalg.matrix_dot(gain, seen, spread), cost

    return scan(step, readings, [T.zeros_like(moves[0]), T.eye(moves.shape[0]), None])[0][2].mean()


def test_a_kalman_filter_and_its_gradient_call_no_routine():
    arrays = normal(70, 2), normal(3, 3) / 3, normal(2, 3), np.eye(2)
    run = Compiled(with_gradients(kalman_cost), *arrays)
    run(*arrays)
    assert not {Kind.ROUTINE, Kind.PYTHON} & set(run.kinds(*arrays))
    with pytest.raises(np.linalg.LinAlgError, match="singular"):
        run.native(*arrays[:2], np.zeros((2, 3)), np.zeros((2, 2)))
