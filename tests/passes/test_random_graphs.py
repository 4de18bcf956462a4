"""Seeded random graphs, with their gradients, give the same values and errors before and after the passes."""

from dataclasses import replace

import numpy as np
import pytest
from passes.optimised import ERRORS, Optimised

import croton
import croton.tensor as T
from croton.ifelse import ifelse
from croton.ops.loop import Loop, LoopParts
from croton.passes.loop_prune import prune_loops
from croton.passes.walk import transform, updated


class Builder:
    """Makes scalars, vectors of length n and n x n matrices from one another."""

    def __init__(self, rng, n):
        self.rng, self.n = rng, n
        self.inputs = [T.dscalar(), T.dvector(), T.dvector(), T.dmatrix(), T.dmatrix(), T.lvector(), T.lscalar()]
        self.index, self.steps = self.inputs[5:]
        self.pool = [self.inputs[:1], self.inputs[1:3], self.inputs[3:5]]

    def choice(self, items):
        return items[self.rng.integers(len(items))]

    def pick(self, ndim=None):
        pool = self.pool[self.rng.integers(3) if ndim is None else ndim]
        return self.choice(pool[-2:] if self.rng.random() < 0.6 else pool)

    def sparse(self):
        matrix = np.zeros((self.n, self.n))
        matrix[np.arange(self.n), self.rng.integers(max(self.n, 1), size=self.n)] = self.choice([1.0, 0.5])
        return matrix if self.rng.random() < 0.5 else matrix.T

    def grow(self, count, depth=0):
        for _ in range(count):
            new = self.loop(depth) if depth < 2 and self.rng.random() < 0.12 else self.choice(self.forms())()
            self.pool[new.ndim].append(new)

    def forms(self):
        pick, index, n = self.pick, self.index, self.n
        x, y, s, v, w, a, b = pick(), pick(), pick(0), pick(1), pick(1), pick(2), pick(2)
        axis, c = self.choice([0, 1]), self.choice([0.0, 1.0, -1.0, 2.0, 0.3])
        return [
            *[lambda: x + y, lambda: x - y, lambda: x * y] * 3,
            *[lambda: c * x, lambda: -x, lambda: T.tanh(x), lambda: a.sum(axis), lambda: x.sum()] * 2,
            *[lambda: T.dot(a, v), lambda: T.dot(v, a), lambda: T.dot(a, b.T), lambda: T.outer(v, w)] * 2,
            lambda: x + c,
            lambda: x / (1 + y**2),
            lambda: x ** self.choice([1, 2, 3]),
            lambda: T.sqrt(1 + x * x),
            lambda: T.switch(x > 0.123, y, c),
            lambda: T.switch(v[:, None] > 0.123, a, s),
            lambda: a * v[:, None],
            lambda: a.T,
            lambda: T.dot(v, w),
            lambda: T.zeros_like(x) + y,
            lambda: T.ones_like(x) * y,
            lambda: T.alloc(v, w.shape[0], v.shape[0]),
            lambda: a.flatten().reshape(b.shape),
            lambda: (T.repeat(v, n) * T.tile(w, n) + a.flatten()).reshape((n, n)),
            lambda: T.tanh(T.repeat(v, 3)).reshape((v.shape[0], 3)).sum(1),
            lambda: v[np.repeat(np.arange(n), 2)].reshape((n, 2)).sum(1),
            lambda: T.exp(v[np.tile(np.arange(n), 5)[::-1].copy()] / 9).sum(),
            lambda: a[np.tile(np.arange(n), 2)].sum(0),
            lambda: v[index],
            lambda: a[index],
            lambda: a[:, index],
            lambda: a[T.arange(index.shape[0]), index],
            lambda: v[T.arange(w.shape[0])],
            lambda: T.inc_subtensor(T.zeros_like(v)[index], w),
            lambda: T.inc_subtensor(a[1:], b[:-1]),
            lambda: T.set_subtensor(v[:2], s),
            lambda: T.concatenate([v[2:], w[:2]]),
            lambda: a[:, :1].sum(1) * a[:, 1:3].sum(1) + a[:, 3:].sum(1),
            lambda: T.stack([v, w])[axis],
            lambda: T.stack([s, x.sum(), y.sum()])[1:].sum(),
            lambda: a[::-1][::-1, ::-1],
            lambda: T.cumsum(a, axis),
            lambda: T.dot(self.sparse(), self.choice([v, a])),
            lambda: T.dot(self.choice([v, a]), self.sparse()),
            lambda: ifelse(s > 0.123, v + w, w * s),
            lambda: v[self.steps % max(n, 1)],
        ]

    def loop(self, depth):
        rng, outer = self.rng, self.pool
        sequences = [self.pick(self.choice([1, 2, 2])) for _ in range(rng.integers(3))]
        sequences += [self.index] * (rng.random() < 0.3) + [T.arange(self.index.shape[0])] * (rng.random() < 0.2)
        starts = [self.choice([T.zeros_like(x), x]) for x in (self.pick() for _ in range(rng.integers(3)))]
        starts = [T.patternbroadcast(x, [False] * x.ndim) for x in starts]
        stops, plain = rng.random() < 0.15, int(not starts or rng.random() < 0.4)
        sums = [rng.random() < 0.4 for _ in starts]

        def step(*values):
            self.pool = [[self.choice(pool), self.choice(pool)] for pool in outer]
            for x, is_sum in zip(values, [False] * len(sequences) + sums):
                x = self.pick(self.choice([1, 2]))[x] if x.dtype == "int64" else x
                self.pool[x.ndim] += [] if is_sum else [x]
            self.grow(rng.integers(2, 7), depth + 1)
            states = values[len(sequences) :]
            nexts = [x + self.pick(x.ndim) if is_sum else T.tanh(self.pick(x.ndim)) for x, is_sum in zip(states, sums)]
            outs = nexts + [self.pick() for _ in range(plain)]
            return (outs, croton.until(self.pick(0) > 0.321)) if stops else outs

        count = None if sequences else self.choice([2, self.steps])
        backwards = bool(sequences) and rng.random() < 0.2
        results, _ = croton.scan(step, sequences, starts + [None] * plain, None, count, -1, backwards, return_list=True)
        self.pool = outer
        for history in results:
            kept = history[-1] if self.n and rng.random() < 0.5 else T.tanh(history).sum(0)
            self.pool[kept.ndim].append(kept)
        return kept

    def arguments(self):
        rng, n = self.rng, self.n
        numbers = [rng.normal(size=(n,) * x.ndim) * 0.6 for x in self.inputs[:5]]
        return [*numbers, rng.integers(-n, max(n, 1), n), rng.integers(4)]


def without_invariants(graph):
    def visit(node, new):
        if type(node.op) is Loop:
            return replace(LoopParts.of(updated(node, new)[0]), invariants=()).apply().steps_run.outputs
        return None

    return transform(graph, visit)


def fails(f, arguments):
    try:
        f.run(*arguments)
    except ERRORS:
        return True
    return False


def compare(seed):
    rng = np.random.default_rng(seed)
    builder = Builder(rng, int(rng.choice([0, 1, 4, 4, 9])))
    builder.grow(rng.integers(3, 12))
    outputs = [pool[-1] for pool in builder.pool]
    if rng.random() < 0.6:
        cost = sum(T.tanh(x).sum() for x in outputs)
        outputs = [cost, *croton.grad(cost, builder.inputs[:5], disconnected_inputs="ignore")]
    f = Optimised(builder.inputs, outputs)
    # Work that only a shape, an unread result or a step that never runs asked for is dead, and so are its errors.
    live = Optimised(builder.inputs, outputs, [prune_loops, without_invariants, prune_loops])
    for trial in ("plain", "nan", "mismatch"):
        arguments = builder.arguments()
        k = rng.integers(1, 5)
        if trial == "nan" and builder.n:
            arguments[k].flat[0] = np.nan
        if trial == "mismatch":
            arguments[k] = np.concatenate([arguments[k], np.ones((1, *arguments[k].shape[1:]))])
        try:
            expected = f.reference(*arguments)
        except ERRORS:
            if fails(live, arguments):
                yield f, arguments
            continue
        if trial == "mismatch" and not builder.n:
            continue  # the rows of a history with no rows have no agreed length
        for got, want in zip(f.run(*arguments), expected):
            assert got.shape == want.shape or got.size == want.size == 0
            # The zeros of a constant matrix may be skipped, and with them a NaN.
            kept = ~np.isnan(want) if trial == "nan" else ...
            np.testing.assert_allclose(got[kept], want[kept], rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("seed", range(120))
def test_random_graph(seed):
    for f, arguments in compare(seed):
        f.check_fails(*arguments)
