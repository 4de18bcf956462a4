"""The shape of the programs for three typical models."""

import numpy as np
from numpy.testing import assert_allclose

import croton.tensor as T
from croton import function, grad, scan, shared
from croton.backends.listing import Kind
from croton.ifelse import ifelse
from croton.ir.places import Buffer
from croton.ir.program import Gemm, Kernel, Repeat
from croton.ir.target import CPU
from croton.ir.traverse import walk
from croton.ir.verify import verify

f32 = np.float32


def compiled(inputs, outputs, arguments, updates=()):
    """The function, after one call that matched the reference, and its program."""
    expected = function(inputs, [*outputs, *(new for _, new in updates)], "REFERENCE")(*arguments)
    f = function(inputs, outputs, updates=updates)
    f._runner.executable.set_counting(True)
    for got, wanted in zip([*f(*arguments), *(variable.get_value() for variable, _ in updates)], expected):
        assert_allclose(got, wanted, 1e-3, 1e-4 * abs(wanted).max())
    program = f._runner.build.program(CPU)
    verify(program, CPU)
    return f, program


def test_a_likelihood_and_its_gradient_read_the_data_once_and_make_no_array_as_long():
    rng, curves, bins = np.random.default_rng(0), 7, 1024
    times, flux = (shared(rng.random(curves * bins, f32)) for _ in range(2))
    period, width = shared(f32(0.1)), shared(f32(0.01))
    phase, amps, offs, sigs = inputs = [T.fscalar(), T.fvector(), T.fvector(), T.fvector()]
    first, second = ((times - phase - gap + period / 2) % period - period / 2 for gap in (0, f32(0.02)))
    pulse = T.exp(-0.5 * first**2 / width**2) + T.exp(-0.5 * second**2 / width**2) / 2
    residual = (flux - T.repeat(amps, bins) * pulse - T.repeat(offs, bins)) / T.repeat(sigs, bins)
    cost = 0.5 * T.sum(residual**2) + 0.5 * bins * T.sum(T.log(sigs**2))
    f, program = compiled(inputs, [cost, *grad(cost, inputs)], [0.003, *rng.random((3, curves), f32) + 1])

    data = {program.inputs[f._runner.build.signature.positions[x]].place for x in (times, flux)}
    (reader,) = [step for step in walk(*program.blocks()) if data & set(step.places())]
    assert isinstance(reader, Kernel)
    assert sum(load.buffer in data for load in reader.loads) == 2
    assert not any(isinstance(step, Repeat) for step in walk(*program.blocks()))
    per_bin = [sink for sink in reader.sinks if isinstance(sink.target, Buffer) and not sink.combiner]
    assert all(len(sink.offset.loops) < len(reader.loops) for sink in per_bin)
    assert 0 < largest_buffer(f) < curves * bins


def largest_buffer(f):
    """In bytes, among those that the last call reserved."""
    from croton.backends.cpu.frame import CAPACITY

    executable = f._runner.executable
    return max(executable.last_frame()[position + CAPACITY] for position in executable.image.owned)


def test_training_an_lstm_takes_two_loops_with_only_the_recurrent_product_in_each():
    rng, n = np.random.default_rng(0), 32
    W, U, b, v = params = [shared(rng.random(shape, f32) / 9) for shape in [(24, 4 * n), (n, 4 * n), 4 * n, n]]
    xs, ys = T.ftensor3(), T.fmatrix()

    def step(x, h, c):
        z = T.dot(x, W) + T.dot(h, U) + b
        keep, add, show = (T.nnet.sigmoid(z[:, k * n : k * n + n]) for k in range(3))
        c = keep * c + add * T.tanh(z[:, 3 * n :])
        return show * T.tanh(c), c

    zero = T.zeros((xs.shape[1], n), "float32")
    (hs, _), _ = scan(step, xs, [zero, zero])
    loss = T.mean((T.dot(hs, v) - ys) ** 2)
    updates = [(p, p - f32(0.1) * g) for p, g in zip(params, grad(loss, params))]
    f, program = compiled([xs, ys], [loss], [rng.random((6, 5, 24), f32), rng.random((6, 5), f32)], updates)

    loops = [step for step in walk(*program.blocks()) if isinstance(step, Repeat)]
    assert sorted(loop.reverse for loop in loops) == [False, True]
    place = {x: program.inputs[f._runner.build.signature.positions[x]].place for x in (xs, W)}
    for loop in loops:
        inside = list(walk(loop.body))
        (product,) = [step for step in inside if isinstance(step, Gemm)]
        assert "dot" in [operation.name for operation in product.operations]
        assert not any(set(place.values()) & set(step.places()) for step in inside)
        assert not any(sink.combiner for step in inside if isinstance(step, Kernel) for sink in step.sinks)


def test_closed_branches_of_a_tree_do_no_work():
    payoff, allowed, gates = T.fmatrix(), T.fvector(), iter(range(39))

    def node(reach, depth):
        value = (payoff * reach[None, :]).sum(axis=1)
        for _ in range(3 if depth else 0):
            gate = next(gates)
            weights = T.maximum(reach + value / (gate + 2), f32(0.001))
            below = node(weights / weights.sum(), depth - 1)
            value = T.maximum(value, ifelse(allowed[gate] > 0, below + 1, T.zeros_like(value)))
        return value

    matrix = np.random.default_rng(0).random((9, 9), f32)
    f, _ = compiled([payoff, allowed], [node(payoff[0], 3)], [matrix, np.ones(39, f32)])
    executable = f._runner.executable

    def sums_run(*open_gates):
        executable.counters[:] = 0
        f(matrix, np.isin(np.arange(39), open_gates).astype(f32))
        sums = [sum(operation.name == "sum" for operation in step.operations) for step in executable.descriptions]
        is_work = [step.kind in (Kind.KERNEL, Kind.GEMM) for step in executable.descriptions]
        return (executable.counters[:, 1] * sums * is_work).sum()

    # The root takes one sum, and each node that is reached takes two. Gate 1 is below gate 0, and gate 14 below 13.
    assert [sums_run(), sums_run(0), sums_run(0, 1), sums_run(1, 2, 14), sums_run(*range(39))] == [1, 3, 5, 1, 79]
