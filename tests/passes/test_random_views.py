"""Seeded random graphs over every broadcastable pattern and several dtypes, with NaN, empty axes and wrong sizes."""

import numpy as np
import pytest
from passes.optimised import ERRORS, Optimised

import croton
import croton.tensor as T


def build(rng, sizes, dtype):
    """Inputs and outputs. Every value has three axes, each of length 1 or of its entry in `sizes`."""

    def choice(items):
        return items[rng.integers(len(items))]

    def pattern():
        return [bool(unit) for unit in rng.random(3) < 0.4]

    def shape(units, lengths=sizes):
        return [1 if unit else size for unit, size in zip(units, lengths)]

    def restored(x, axes):
        kept = iter(range(x.ndim))
        return x.dimshuffle(["x" if axis in axes else next(kept) for axis in range(3)])

    def like(y, x):
        return T.patternbroadcast(y.reshape([x.shape[k] for k in range(3)]), x.broadcastable)

    inputs = [T.TensorType(dtype, [False] * 3)(), *(T.TensorType(dtype, pattern())() for _ in range(3))]
    full, pool = [inputs[0].shape[axis] for axis in range(3)], list(inputs)

    def step():
        x, y, z = (choice(pool[-3:] if rng.random() < 0.6 else pool) for _ in range(3))
        axis, number = int(rng.integers(3)), np.asarray(choice([0, 1, -1, 2, 3]), dtype)
        axes, before = sorted({axis, int(rng.integers(3))}), (slice(None),) * axis
        stretched = [unit and other for unit, other in zip(x.broadcastable, pattern())]
        cut = (
            *before,
            choice([slice(None), slice(1, None), slice(None, 1), slice(None, None, -1), slice(x.shape[axis])]),
        )
        forms = [
            *[lambda: x + y, lambda: x - y, lambda: x * y, lambda: -x, lambda: number * x] * 2,
            *[lambda: x.sum(axes, dtype=dtype, keepdims=True)] * 3,
            *[lambda: T.patternbroadcast(T.alloc(x, *shape(stretched, full)), stretched)] * 2,
            lambda: x + number,
            lambda: x ** np.asarray(choice([1, 2, 3]), dtype),
            lambda: x / (y * y + 1) if dtype[0] == "f" else x // (y % 3 + 1),
            lambda: T.switch(x > 0.123, y, choice([z, number, y])),
            lambda: T.switch(x > 0.123, T.switch(x > 0.123, y, z) * z, number),
            lambda: T.ones_like(y) * x,
            lambda: T.zeros_like(y),
            lambda: x.max(axis, keepdims=True),
            lambda: restored(x.dimshuffle(2, "x", 1, 0).sum([1, [3, 2, 0][axis]], dtype=dtype).T, [axis]),
            lambda: like(x.flatten() * number, x),
            lambda: like(x.flatten() + (x * 2).flatten(), x),
            lambda: T.repeat(x, 2, axis).sum(axis, dtype=dtype, keepdims=True),
            lambda: T.tile(x, [2 if k == axis else 1 for k in range(3)]).sum(axis, dtype=dtype, keepdims=True),
            lambda: T.inc_subtensor(T.zeros_like(x)[cut], x[cut]),
            lambda: T.set_subtensor(x[cut], number),
            lambda: T.concatenate([x[(*before, slice(1))], x[(*before, slice(1, None))]], axis).sum(axis, dtype, True),
            lambda: T.addbroadcast(T.unbroadcast(x.sum(axis, dtype=dtype, keepdims=True), axis) * number, axis),
            lambda: restored(x[(*before, -1)], [axis]),
            lambda: x + np.full(shape(pattern()), number),
            lambda: x * rng.integers(-2, 3, shape(pattern())).astype(dtype),
        ]
        new = choice(forms)().astype(dtype)
        return T.patternbroadcast(new, new.broadcastable)

    for _ in range(rng.integers(3, 10)):
        pool.append(step())
    outputs = [pool[-1], choice(pool)]
    if dtype == "float64" and rng.random() < 0.5:
        outputs += croton.grad(T.sin(pool[-1]).sum(), inputs, disconnected_inputs="ignore")
    return inputs, outputs, [shape(x.broadcastable) for x in inputs]


@pytest.mark.parametrize("seed", range(150))
def test_random_views(seed):
    rng = np.random.default_rng(seed)
    sizes = [int(size) for size in rng.choice([0, 1, 2, 2, 3, 3, 4], 3)]
    inputs, outputs, shapes = build(rng, sizes, str(rng.choice(["float64", "float64", "int64", "int8"])))
    f, unoptimised = Optimised(inputs, outputs), Optimised(inputs, outputs, ())
    for trial in ("plain", "nan", "mismatch"):
        k, axis = rng.integers(4), rng.integers(3)
        shapes[k][axis] += trial == "mismatch" and not inputs[k].broadcastable[axis]
        arguments = [rng.normal(size=shape) * (1 if x.dtype[0] == "f" else 4) for x, shape in zip(inputs, shapes)]
        if trial == "nan" and inputs[k].dtype[0] == "f":
            arguments[k].flat[:1] = np.nan
        try:
            expected = unoptimised.run(*arguments)
        except ERRORS:
            f.check_fails(*arguments)
            continue
        for got, want in zip(f.run(*arguments), expected):
            assert (got.shape, got.dtype) == (want.shape, want.dtype)
            np.testing.assert_allclose(got, want, rtol=1e-6, atol=1e-8)
