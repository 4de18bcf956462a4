"""What must come out exactly, whatever the compiler reorders: quotients, and all that is decided from a value."""

import numpy as np
import pytest

import croton
import croton.tensor as T

rng = np.random.default_rng(12)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_an_exact_quotient_stays_exact(dtype):
    m, info = T.matrix(dtype=dtype), np.finfo(dtype)
    tops = m.max(1, keepdims=True)
    shares = [m / tops, (3 * m) / (3 * tops), m / T.repeat(tops, m.shape[1], 1), (m.T / tops.T).T]
    f = croton.function([m], [*(T.sqrt(1 - share).min(1) for share in shares), (m / tops * 255).max(1) - 255])
    for scale in (1, info.smallest_subnormal * 1000, info.tiny, info.max / 16):
        assert not np.any(f((rng.uniform(1, 4, (300, 19)) * scale).astype(dtype)))
    whole = np.arange(1, 3000, dtype=dtype)[None]
    np.testing.assert_array_equal(croton.function([m], m / 49)(whole * 49), whole)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_row_divided_by_one_number_has_the_bits_of_a_division(dtype):
    m, v, info = T.matrix(dtype=dtype), T.vector(dtype=dtype), np.finfo(dtype)
    edges = np.array([0, 1, 2, 3, np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal * 5, 1 - info.epsneg])
    spread = np.exp(rng.uniform(-1, 1, 300) * np.log(info.max))
    numbers = np.concatenate([edges, -edges, spread, rng.normal(size=300)]).astype(dtype)
    got = croton.function([m, v], m / v[:, None])(np.tile(numbers, (len(numbers), 1)), numbers)
    with np.errstate(all="ignore"):
        want = numbers / numbers[:, None]
    np.testing.assert_allclose(got, want, rtol=info.eps, atol=info.smallest_subnormal)
    is_ordinary = np.abs(want) > info.tiny / info.eps
    assert np.mean(got[is_ordinary] != want[is_ordinary]) < 1e-4
    assert np.array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


SELECTING = {
    "product": lambda row, state: 0.9 * state * row,
    "multiply-add": lambda row, state: state * row + 0.3 * row,
    "shares": lambda row, state: T.exp(row) / T.exp(row).sum() * 0.7,
    "sum": lambda row, state: (T.outer(row, row + 0.1) * 0.3).sum(1) + state * 0.1,
}


@pytest.mark.parametrize("mode", ["FAST_RUN", "FAST_COMPILE"])
@pytest.mark.parametrize("name", SELECTING)
def test_a_loop_selects_from_one_copy_of_a_value(name, mode):
    m, start = T.dmatrix(), T.dvector()

    def step(row, state, place):
        scores = SELECTING[name](row, state)
        return state / 2 + row, T.switch(place >= 0, scores.argmax(), -1), T.log1p(scores.max() ** 2), scores.min()

    (_, places, tops, lows), _ = croton.scan(step, m, [start, np.int64(0), None, None])
    outputs = [places, *croton.grad(tops.sum() + lows.sum(), [m, start], disconnected_inputs="ignore")]
    arguments = rng.normal(size=(40, 7)), rng.normal(size=7)
    got, want = (croton.function([m, start], outputs, each)(*arguments) for each in (mode, "REFERENCE"))
    np.testing.assert_array_equal(got[0], want[0])
    np.testing.assert_allclose(np.vstack(got[1:]), np.vstack(want[1:]), rtol=1e-9, atol=1e-12)


def test_a_gradient_takes_the_side_that_the_loop_took():
    """The test is of a multiply-add's rounding error, which is zero unless the two are fused."""
    u, v, c = T.dvectors("u", "v", "c")

    def step(a, b, product, total, scale):
        gap = a * (b + total * 0) - product
        return total + T.switch(T.eq(gap, 0), scale, 2 * scale) + 0 * T.sin(a * b)

    scale = T.dscalar()
    totals, _ = croton.scan(step, [u, v, c], np.float64(0), scale)
    a, b = rng.normal(size=(2, 200))
    total, slope = croton.function([u, v, c, scale], [totals[-1], croton.grad(totals[-1], scale)])(a, b, a * b, 1)
    assert total == slope


@pytest.mark.parametrize("mode", ["FAST_RUN", "FAST_COMPILE"])
def test_a_loop_that_stops_by_itself_runs_once_for_its_gradient(mode):
    x, calls = T.dscalar(), []
    watched = croton.as_op([T.dscalar], [T.bscalar])(lambda value: calls.append(1) or np.int8(value > 5))
    path, _ = croton.scan(lambda h: (T.exp(h / 4) + h, croton.until(watched(h))), outputs_info=x, n_steps=99)
    slope = croton.ifelse.ifelse(x > 0, croton.grad(path.sum(), x), 0.0)
    assert len(croton.function([x], [path, slope], mode)(1.0)[0]) == len(calls)


@pytest.mark.parametrize(
    "total",
    [
        lambda m: T.sqr(m.T).sum(1),
        lambda m: (m.T * m.T[::-1]).mean(1),
        lambda m: T.sqr(m[:, None].T + 1).sum((0, 2)),
        lambda m: T.sqr(m.reshape((-1, 2, 1)).dimshuffle(1, 2, 0))[:, 0].sum(1),
        lambda m: T.sqr(m.reshape((-1, 1, 2))).sum((0, 2)),
    ],
)
def test_a_float32_sum_is_accurate_along_any_axis(total):
    m, values = T.fmatrix(), np.full((1_500_000, 2), 0.3, "float32")
    wide = T.dmatrix()
    want = croton.function([wide], total(wide), "REFERENCE")(values)
    np.testing.assert_allclose(croton.function([m], total(m))(values), want, rtol=2e-6)
