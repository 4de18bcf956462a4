"""The names of NumPy and SciPy that `import *` leaves out, against theirs."""

import itertools
import warnings

import numpy as np
import pytest
import scipy.special
from frontend.first_class import check_derivatives, check_everywhere, check_on_opencl, compiled, symbols
from frontend.support import ARRAYS, cases, same, symbol_for
from numpy.testing import assert_allclose, assert_array_equal

import croton
import croton.tensor as T
from croton.tensor import unstarred
from croton.tensor.sampled import convolved, interpolated

rng = np.random.default_rng(0)
INF, NAN = np.inf, np.nan


class Reference:
    def __getattr__(self, name):
        return {"sigmoid": scipy.special.expit}.get(name) or getattr(np, name, None) or getattr(scipy.special, name)


# Each group is one compiled function.
GROUPS = {
    "spellings": """
        T.abs(v); T.absolute(bv); T.negative(v); T.sign(v); T.reciprocal(v); T.multiply(m, v); T.subtract(v, 1)
        T.divide(v, 3); T.true_divide(iv, 4); T.floor_divide(iv, 2); T.remainder(v, 0.3); T.rint(v); T.equal(iv, 2)
        T.not_equal(iv, 2); T.less(v, u); T.less_equal(iv, 1); T.greater(v, u); T.greater_equal(iv, 1); T.degrees(v)
        T.radians(v); T.expit(v); T.sigmoid(v); T.digamma(v); T.softplus(v) => np.logaddexp(v, 0); T.size(m)
        T.logical_and(iv, bv); T.logical_or(iv, flags); T.logical_xor(v, iv); T.logical_not(iv); T.fmax(iv, bv)
        T.nan_to_num(holes); T.nan_to_num(holes, nan=0.1, posinf=9, neginf=-x); T.nan_to_num(iv); T.isposinf(holes)
        T.isneginf(holes); T.select([v > 0, u > 0], [v, u], 7); T.hypot(fv, 2); T.logaddexp(iv, 1); T.kron(m, v)
    """,
    "axes": """
        T.ravel(t); T.expand_dims(m, -1); T.expand_dims(m, (0, 3)); T.expand_dims(x, 0); T.moveaxis(q, 0, -1)
        T.moveaxis(t, [0, 2], [1, 0]); T.matrix_transpose(t); T.flip(t); T.flip(row, (0, 1)); T.flip(x); T.flipud(m)
        T.fliplr(m); T.broadcast_to(v, (2, 3, 4)); T.broadcast_to(col, m.shape); T.broadcast_to(x, 0); T.atleast_1d(x)
        T.broadcast_arrays(col, v, x); T.atleast_2d(v, x, t); T.atleast_3d(x, v, m); T.hstack([v, x, iv])
        T.hstack((m, col)); T.vstack([m, v]); T.dstack([v, u]); T.column_stack([lv, m]); T.append(m, 1)
        T.append(m, row, 0); T.array_split(m, 3, 1); T.array_split(lv, 5); T.array_split(v, [1, 3, 9]); T.meshgrid(v)
        T.meshgrid(v, lv); T.meshgrid(v, lv, u, indexing="ij"); T.meshgrid(v, lv, sparse=True); T.unique(iv)
        T.take_along_axis(m, m.argsort(0), 0); T.take_along_axis(m, lv[None], 1); T.take_along_axis(row, -lm, -1)
        T.take_along_axis(m, lv, None); T.take_along_axis(m, lm[:1], 1); T.array_split(v, 1)
    """,
    "ranges": """
        T.full((2, i), 0.1); T.full(3, 7); T.full((2, 4), v, "float32"); T.full(2, True); T.full_like(m, 0.1)
        T.full_like(iv, 2.7); T.full_like(m, x, "int32"); T.identity(i); T.linspace(0, 1, 7); T.linspace(x, 3, i, False)
        T.linspace(0.1, 1, 1); T.linspace(0, 1, 0); T.linspace(v, col, 3, axis=-1); T.linspace(-5, 4, 5, dtype="int64")
        T.linspace(fv, 2, 3); T.logspace(0, x, 4); T.logspace(0, 1, 3, False, abs(v), axis=1); T.geomspace(1, 1000, 4)
        T.geomspace(-x, -9, 3, False); T.geomspace(2, 3, 1); T.tril_indices(3); T.tril_indices(i, -1, 4)
        T.triu_indices(4, 1); T.triu_indices(0); T.diag_indices(i, 3); T.argwhere(m > 0); T.argwhere(iv)
    """,
    "pad": """
        T.pad(m, 1); T.pad(m, (i, 0), constant_values=(x, 0.1)); T.pad(m, [(0, 1), (2, 0)], constant_values=[[1], [2]])
        T.pad(empty, 1); T.pad(v, 0); T.pad(row, np.array([[0, 0], [1, 2]]), "edge"); T.pad(v, (9, 6), "wrap")
        T.pad(m, (7, 1), "reflect"); T.pad(row, 2, "reflect"); T.pad(v, (9, 10), "symmetric"); T.pad(m, 1, "maximum")
        T.pad(iv, 1, "minimum"); T.pad(lm, 1, "mean"); T.pad(m, [[1, 2]], "median")
        T.pad(empty, [(0, 0), (1, 1)], "wrap")
    """,
    "statistics": """
        T.median(v); T.median(t, (0, 2), keepdims=True); T.median(iv); T.median(x); T.median(holes[:1], 1)
        T.median(holes[1, :3]); T.quantile(m, [0, 0.3, 1], 1); T.quantile(m, [[0.2], [0.9]], 0, keepdims=True)
        [T.quantile(iv, [0.1, 0.5, 0.9], method=how) for how in ("lower", "higher", "nearest", "midpoint")]
        T.percentile(fv, 35); T.average(m); T.average(m, 1, v); T.average(m, weights=m); T.average(t, (2, 0), n)
        T.average(lm, 1, lv, keepdims=True); T.corrcoef(m); T.corrcoef(v, u); T.corrcoef(v); T.count_nonzero(lm, 0)
        T.nansum(holes, 0); T.nanprod(holes[0]); T.nanmean(holes, 0); T.nanmean(iv); T.nanvar(holes[0], ddof=1)
        T.nanstd(holes[:1], 0); T.nanmax(holes[:1], 0); T.nanmin(holes, 1, keepdims=True); T.nanmax(iv)
        T.softmax(m); T.softmax(m * 900, 0); T.log_softmax(t * 900, (0, 2)); T.softmax(v)
    """,
    "series": """
        T.convolve(iv, lv); T.convolve(flags, flags); T.convolve(x, v); T.convolve(fv, [1, 2], "valid")
        T.correlate(v, u); T.interp(m, [-1, 0, 2], lv); T.interp(x, [1], [2]); T.interp(v, [0, 1], [1, 2], -x, 9)
        T.interp(m * 9, u, v, period=-2); T.interp(iv, [0, 3], [1, 2]); T.interp(empty, [0, 1], [1, 2])
        T.trapezoid(v); T.trapezoid(m, lv, axis=0); T.trapezoid(t, m); T.trapezoid(iv, dx=x); T.trapezoid(empty, axis=0)
        T.digitize(iv, [0, 1, 2]); T.digitize(iv, [2, 1, 0]); T.digitize(iv, [2, 1, 1], True); T.digitize(holes, [1, 2])
        T.isin(holes, holes[0]); T.isin(iv, [2, 5], invert=True); T.isin(v, empty)
        T.inner(t, m); T.inner(x, v); T.vdot(m, n); T.vecdot(m, v); T.vecdot(m, lv, axis=0); T.cross(n, lv)
        T.cross(m, m[::-1], axis=0); T.polyval(v, m); T.polyval([1, 0, 2], iv); T.polyval([3], v); T.polyval(v[:0], x)
        T.polyval(m, col)
    """,
}


@pytest.mark.parametrize("group", GROUPS)
def test_against_numpy(group):
    inputs = {name: symbol_for(array, name) for name, array in ARRAYS.items()}
    outputs, wanted = [], []
    for expression, reference in cases(GROUPS[group]):
        built = eval(expression, {"T": T, "np": np, **inputs})
        with warnings.catch_warnings(action="ignore"):
            want = eval(reference or expression, {"T": Reference(), "np": np, **ARRAYS})
        built, want = (built, want) if isinstance(built, list | tuple) else ([built], [want])
        outputs += built
        wanted += [(expression, np.asarray(x)) for _, x in zip(built, want, strict=True)]
    values = compiled(list(inputs.values()), outputs)(*ARRAYS.values())
    for variable, value, (expression, want) in zip(outputs, values, wanted):
        variable.type.filter(value, strict=True)
        assert (value.dtype, value.shape) == (want.dtype, want.shape), expression
        tolerance = 1e-5 if value.dtype == "float32" else 1e-12
        assert_allclose(value * 1, want * 1, tolerance, tolerance, err_msg=expression)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_formulas_at_the_edges(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, 1e-20, 0.01, 0.3, 0.5 + 1e-6, 0.9, 1, 27.5, 1e20, info.max / 2, INF]
    a = np.array([*sizes, *(-np.array(sizes, float)), NAN], dtype)
    x, y = T.col(dtype=dtype), T.row(dtype=dtype)
    unary, binary = "cbrt logit log_expit", "logaddexp logaddexp2 hypot xlogy xlog1py copysign heaviside fmax fmin"
    outputs = [getattr(T, name)(x) for name in unary.split()] + [getattr(T, name)(x, y) for name in binary.split()]
    for name, got in zip(f"{unary} {binary}".split(), compiled([x, y], outputs)(a[:, None], a[None])):
        operands = [a[:, None], a[None]][: 1 + (name in binary.split())]
        with np.errstate(all="ignore"):
            want = getattr(Reference(), name)(*[v.astype("float64") for v in operands]).astype(dtype)
        cancels = name.startswith("logaddexp")
        assert_allclose(got, want, 6 * info.eps, 2 * info.eps if cancels else info.tiny, err_msg=name, strict=True)


def test_special_functions():
    x, y, a = T.dcol(), T.drow(), np.array([1e-9, 0.1, 0.5, 2, 29, 31, 500])
    outputs = [T.betaln(x, y), T.sinc(x - 0.1), T.ndtr(-x), T.ndtri(x), T.betainc(x, y, 0.3)]
    got, b = compiled([x, y], outputs)(a[:, None], a[None]), a[:, None]
    with np.errstate(all="ignore"):
        wanted = [scipy.special.betaln(b, a), np.sinc(b - 0.1), scipy.special.ndtr(-b), scipy.special.ndtri(b)]
    for value, want in zip(got, [*wanted, scipy.special.betainc(b, a, 0.3)]):
        assert_allclose(value, want, rtol=1e-10)
    # B(a, 1) is 1 / a.
    assert_allclose(T.betaln(x, 1.0).eval({x: [[1e6], [1e15], [INF]]}), -np.log([[1e6], [1e15], [INF]]), rtol=1e-14)
    assert_array_equal(T.cbrt(x).eval({x: [[27], [-1e9], [0.125]]}), [[3], [-1000], [0.5]])


def test_gradients_at_ties_infinities_and_zeros():
    x, y = T.dvectors(2)
    a, b = [1, -INF, INF, -INF, INF, 800, INF], [1, -INF, INF, 0, 0, 0, -INF]
    slopes = croton.grad(T.logaddexp(x, y).sum(), [x, y])
    first, second, curvature = compiled([x, y], [*slopes, croton.grad(slopes[0].sum(), y)])(a, b)
    assert first.tolist() == (1 - second).tolist() == [0.5, 0.5, 0.5, 0, 1, 1, 1]
    assert curvature.tolist() == [-0.25, 0, 0, 0, 0, 0, 0]
    for cost, at, wanted in [
        (T.xlogy(x, y), ([0, 0], [0, np.e]), [[0, 1], [0, 0]]),
        (T.hypot(x, y), ([0, 3e300, 3e-300], [0, 4e300, 4e-300]), [[0, 0.6, 0.6], [0, 0.8, 0.8]]),
        (T.sinc(x) + T.logit(y), ([0, 0], [0.5, 1]), [[0, 0], [4, INF]]),
        (T.interp(x, [0, 1, 2], y), ([-1, 0, 1, 2, INF], [0, 1, 4]), [[0, 1, 3, 3, 0], [2, 1, 2]]),
        (T.nanmean(x * 2) + T.nanstd(y), ([1, NAN], [0, NAN, 2]), [[2, 0], [-0.5, 0, 0.5]]),
    ]:
        for got, want in zip(compiled([x, y], croton.grad(cost.sum(), [x, y]))(*at), wanted):
            assert_allclose(got, want, rtol=1e-14)


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_convolving_any_lengths(mode):
    x, y = T.dvectors(2)
    f = compiled([x, y], [T.convolve(x, y, mode), T.correlate(x, y, mode)])
    pairs = [(rng.normal(size=n), rng.normal(size=k)) for n, k in itertools.product([1, 2, 3, 4, 37], repeat=2)]
    for a, v in [*pairs, ([1, 2, 3, 4], [INF, 1]), ([1, NAN], [1, 2, 3, 4])]:
        for got, reference in zip(f(a, v), (np.convolve, np.correlate)):
            same(got, reference(a, v, mode))
    series, kernels = rng.normal(size=(2, 3, 9)), rng.normal(size=(3, 4))
    got = compiled(inputs := symbols([series, kernels]), convolved(*inputs, mode))(series, kernels)
    same(got, np.vectorize(lambda a, v: np.convolve(a, v, mode), signature="(n),(k)->(m)")(series, kernels))


def test_interpolating_at_knots_steps_and_infinities():
    f = compiled(inputs := T.dvectors(3), T.interp(*inputs))
    points = [-INF, -1, 0, 0.5, 1, 1.5, 2, 2.5, 3, 4, INF, NAN]
    for knots, values in itertools.product(
        [[0, 1, 2, 3], [0, 1, 1, 3], [0, 0, 3, 3]], [[1, 5, 2, 3], [1, INF, 2, 3], [INF, INF, -INF, 0], [1, 2, NAN, 4]]
    ):
        same(f(points, knots, values), np.interp(points, knots, values))
    for shapes in [((2, 3, 5), (3, 4), (4,)), ((5,), (4,), (3, 4)), ((5,), (0, 4), (0, 4))]:
        arrays = [np.sort(rng.normal(size=shape)) for shape in shapes]
        want = np.vectorize(np.interp, [float], signature="(n),(k),(k)->(n)")(*arrays) if arrays[1].size else None
        got = compiled(inputs := symbols(arrays), interpolated(*inputs))(*arrays)
        same(got, np.zeros((0, 5)) if want is None else want)


SMOOTH = """
    T.logaddexp(v, u); T.logaddexp2(v, u); T.logit(u); T.xlogy(v, u); T.xlog1py(v, u); T.betaln(u * 60, u[::-1])
    T.hypot(v, u); T.cbrt(v); T.sinc(v / 4); T.ndtr(v) + T.ndtri(u); T.log_expit(v); T.copysign(u, v); T.fmax(v, u)
    T.linspace(v, u, 3); T.geomspace(u, 2, 4); T.logspace(v, 0, 3, base=u); T.pad(v, 7, "reflect"); T.pad(v, 1, "mean")
    T.pad(v, 2, constant_values=u[0]); T.median(v); T.quantile(v, u); T.average(v, weights=u); T.corrcoef(v, u)
    T.nanstd(v) + T.nanmax(u); T.log_softmax(v) + T.softmax(u); T.convolve(v, u[:3]); T.convolve(v[:2], u, "same")
    T.correlate(v, u[:2]); T.interp(v, u.cumsum() - 1, v**2, u[0]); T.interp(v, u, v, period=u.sum()); T.trapezoid(v, u)
    T.polyval(v, u); T.polyval([v[0], 2, u[0]], u); T.cross(v[:3], u[:3]); T.take_along_axis(v, u.argsort())
    interpolated(v, T.stack([u, u * 2]).cumsum(1) - 1, v)
"""
POINT = [rng.normal(size=5), rng.uniform(0.1, 0.9, 5)]


def function_of(expression):
    return lambda v, u: eval(expression, {"T": T, "v": v, "u": u, "interpolated": interpolated})


@pytest.mark.parametrize("expression", [expression for expression, _ in cases(SMOOTH)])
def test_derivatives(expression):
    check_derivatives(function_of(expression), POINT)


@pytest.mark.parametrize("check", [check_everywhere, check_on_opencl])
def test_everywhere(check):
    expression = "T.interp(T.logaddexp(T.convolve(v, u, 'same'), 0), u.cumsum(), u)"
    check(function_of(expression), POINT)


@pytest.mark.parametrize(
    ("expression", "words"),
    cases("""
    T.pad(v, -1) => negative; T.pad(v, (-i, 3)) => negative; T.pad(m, (1, 2, 3)) => a pair; T.pad(v, 1, "odd") => mode
    T.pad(empty, 1, "edge") => empty axis; T.pad(v, 0.5) => integer; T.convolve(v, v[:0]) => cannot be empty
    T.convolve(m, v) => must be a vector; T.convolve(v, v, "half") => mode; T.interp(x, v, lv) => a value for each knot
    T.interp(x, v[:0], v[:0]) => at least one knot; T.interp(x, v, v, period=0) => period; T.quantile(v, x) => 0 to 1
    T.median(empty) => empty axis; T.quantile(v, 0.5, method="x") => method; T.average(m, weights=v) => axes
    T.average(v, weights=v * 0) => add up to 0; T.digitize(x, lv) => all rise; T.cross(v, v) => 3 elements
    T.linspace(0, 1, -1) => negative; T.linspace(0, 1, -i) => negative; T.geomspace(0, x) => cannot be 0
    T.moveaxis(t, [0, 1], 0) => destination; T.expand_dims(v, 3) => no axis 3; T.take_along_axis(m, lv, 0) => dimension
    T.take_along_axis(lv, lv + 1) => out of; T.array_split(v, 0) => 0 pieces; T.hstack(m) => one list
    T.meshgrid(v, indexing="yx") => indexing; T.select([flags], []) => a choice for each; T.broadcast_to(m, 4) => fill
    T.interp(v, v, v, left=v) => scalars
    """),
)
def test_bad_input(expression, words):
    inputs = {name: symbol_for(array, name) for name, array in ARRAYS.items() if name in expression}
    with pytest.raises((ValueError, TypeError, IndexError, ZeroDivisionError), match=words):
        compiled(list(inputs.values()), eval(expression, {"T": T, **inputs}))(*map(ARRAYS.get, inputs))


def test_a_star_import_hides_none_of_the_names():
    scope = {}
    exec("from numpy import *\nfrom croton.tensor import *", scope)
    assert scope["linspace"] is np.linspace and not set(T.__all__) & set(unstarred.__all__)
    assert all(getattr(T, name) is getattr(unstarred, name) and getattr(T, name).__doc__ for name in unstarred.__all__)
