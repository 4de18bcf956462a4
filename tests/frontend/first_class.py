"""Checks that a function of tensors has its derivatives, and works wherever a tensor does."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import croton
import croton.tensor as T
from croton.backends.gpu import DeviceError, open_device
from croton.ifelse import ifelse
from croton.transforms.batch import batch


def symbols(arrays):
    return [T.TensorType(np.asarray(x).dtype, [False] * np.ndim(x))() for x in arrays]


def compiled(inputs, outputs, **options):
    return croton.function(inputs, outputs, on_unused_input="ignore", **options)


def _derivatives(function, inputs, steps):
    """A cost, its slope along `steps` in both modes, and its curvature along them in both."""
    cost = T.sin(function(*inputs) + 0.3).sum()
    slope = sum(
        (g * step).sum() for g, step in zip(croton.grad(cost, inputs, disconnected_inputs="ignore"), steps, strict=True)
    )
    again = croton.grad(slope, inputs, disconnected_inputs="ignore")
    curvature = sum((g * step).sum() for g, step in zip(again, steps))
    return [cost, slope, croton.Rop(cost, inputs, steps), curvature, croton.Rop(slope, inputs, steps)]


def check_derivatives(function, *cases, mode="REFERENCE"):
    """Against central differences along a random direction, for each list of arrays."""
    inputs, steps, rng, h = symbols(cases[0]), symbols(cases[0]), np.random.default_rng(1), 1e-6
    run = compiled(inputs + steps, _derivatives(function, inputs, steps), mode=mode)
    for arrays in cases:
        moves = [rng.normal(size=np.shape(x)) for x in arrays]
        below, here, above = (run(*[x + t * d for x, d in zip(arrays, moves)], *moves) for t in (-h, 0, h))
        slope, curvature = ((above[k] - below[k]) / (2 * h) for k in (0, 1))
        assert np.isfinite(here).all()
        assert_allclose(here[1:], [slope, slope, curvature, curvature], rtol=2e-5, atol=1e-6)


def check_everywhere(function, arrays):
    """The value and gradient agree with the reference's: in a loop, in a branch and batched, after pickling."""
    stacks = [np.stack([x, x * 0.9]) for x in arrays]
    one, many = symbols(arrays), symbols(stacks)

    def both(*inputs):
        value = function(*inputs)
        return [value, *croton.grad(T.sin(value).sum(), inputs, disconnected_inputs="ignore")]

    plain = compiled(one, both(*one), mode="REFERENCE")
    wanted = [np.stack(cases) for cases in zip(*[plain(*case) for case in zip(*stacks)])]
    looped = croton.scan(function, many)[0]
    looped = ifelse(many[0].sum() < 1e9, looped, -looped)
    outputs = [looped, *croton.grad(T.sin(looped).sum(), many, disconnected_inputs="ignore")]
    outputs += batch(both(*one), dict(zip(one, many)), many[0].shape[0])
    run = compiled(*pickle.loads(pickle.dumps((many, outputs))))
    for got, want in zip(run(*stacks), wanted * 2, strict=True):
        assert_allclose(got, want, rtol=1e-9, atol=1e-11, strict=True)


def check_on_opencl(function, arrays):
    try:
        device = open_device("opencl").name
    except DeviceError as error:
        pytest.skip(str(error))
    inputs = symbols(arrays)
    value = function(*inputs)
    outputs = [value, croton.grad(T.sin(value).sum(), inputs[0])]
    got, wanted = (compiled(inputs, outputs, **how)(*arrays) for how in ({"device": device}, {"mode": "REFERENCE"}))
    for a, b in zip(got, wanted):
        assert_allclose(a, b, rtol=1e-9, atol=1e-11, strict=True)
