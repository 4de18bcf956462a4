"""Graphs that measure one thing each, with the builders' convention of `workloads`."""

import numpy as np


def chain(th, T, nodes):
    """One long elementwise expression, with no two constants alike."""
    y = x = T.dvector("x")
    for k in range(nodes // 3):
        y = T.tanh(y * (1 + 0.001 * k)) + x
    return [x], [y], [], [np.linspace(-1, 1, 100)]


def terms(th, T, nodes):
    """A sum of many small log-densities, with its gradient."""
    x = T.dvector("x")
    rng = np.random.default_rng(0)
    logp = sum(T.sum(T.log1p((rng.normal(size=20) - x[k % 50]) ** 2)) for k in range(nodes // 21))
    return [x], [logp, th.grad(logp, x)], [], [rng.normal(size=50)]


def layers(th, T, nodes):
    """A deep stack of matrix products, with its gradient."""
    h, weights = inputs = [T.dmatrix("x"), T.dmatrix("weights")]
    for _ in range(nodes // 12):
        h = h + T.tanh(T.dot(h, weights))
    rng = np.random.default_rng(0)
    return inputs, [th.grad(T.sum(h), weights)], [], [rng.normal(size=(4, 8)), rng.normal(0, 0.001, (8, 8))]


def branches(th, T, nodes):
    """A chain of lazy conditionals."""
    y, gates = inputs = [T.dvector("x"), T.dvector("gates")]
    count = nodes // 8
    for k in range(count):
        y = th.ifelse(gates[k] > 0, T.exp(-y) / T.sum(y), y + 1)
    return inputs, [y], [], [np.ones(16), np.arange(count) % 2.0]


def trivial(th, T, scale):
    """Next to no work: the cost of a call itself."""
    x = T.dvector("x")
    return [x], [x + 1], [], [np.ones(4)]


STATE_SIZE = 1000


def _recurrence(T, steps):
    rate, start, drive = T.dscalar("rate"), T.dvector("start"), T.dvector("drive")
    args = [np.asarray(0.9), np.linspace(0, 1, STATE_SIZE), np.linspace(0, 1, steps)]
    return [rate, start, drive], args, lambda push, state: T.tanh(rate * state + push)


def last_state(th, T, steps):
    """A loop whose history is unused."""
    inputs, args, step = _recurrence(T, steps)
    _, start, drive = inputs
    states, _ = th.scan(step, sequences=drive, outputs_info=start)
    return inputs, [states[-1]], [], args


def _last_state_gradient(th, T, steps, scan, **options):
    inputs, args, step = _recurrence(T, steps)
    rate, start, drive = inputs
    states, _ = scan(step, sequences=drive, outputs_info=start, **options)
    return inputs, [th.grad(T.sum(states[-1]), rate)], [], args


def full_history(th, T, steps):
    """The gradient of that loop, from every state."""
    return _last_state_gradient(th, T, steps, th.scan)


def checkpoints(th, T, steps):
    """The same gradient, from one state in every square root of the steps."""
    return _last_state_gradient(th, T, steps, th.scan_checkpoints, save_every_N=round(steps**0.5))


GRAPHS = {
    build.__name__: build for build in (chain, terms, layers, branches, trivial, last_state, full_history, checkpoints)
}
