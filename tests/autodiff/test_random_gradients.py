"""Random graphs of selections, branches and loops, whose gradients are compared with finite differences."""

import random

import pytest
from autodiff.derivative_checks import check_orders, loop, random_arrays, total

from croton.graph.faults import Fault
from croton.graph.leaves import constant
from croton.ops import scalar
from croton.ops.branch import ifelse
from croton.ops.checks import require
from croton.ops.gather import gather, scatter
from croton.ops.reductions import dot, reduce
from croton.ops.scalar import add, gt, mul, sin, where
from croton.ops.slices import sliced, update_slice
from croton.ops.transpose import insert_axes, transpose
from croton.ops.views import broadcast_like, concatenate, reshape

ALL = slice(None)


def grow(rng, pool, count, depth=0):
    """Add `count` values to a pool of 2 x 2 matrices, and give the last."""
    pool, tests = list(pool), []

    def pick():
        return pool[max(rng.randrange(len(pool)), rng.randrange(len(pool)))]

    def branch(a, b):
        if not tests or rng.random() < 0.5:
            tests.append(gt(sin(mul(total(rng.choice(pool)), 7)), 0.1))
        test = rng.choice(tests)
        return ifelse(test, sin(require(a, test, Fault(ValueError, "an untaken side ran"))), b)

    def guarded_root(a, b):
        shifted = sin(add(a, 2.1))
        return where(gt(shifted, 0.2), mul(scalar.sqrt(shifted), b), 0.3)

    def repeated(a, b):
        listed = [pick(), pick()]

        def step(t, p, q, x):
            last = grow(rng, [*listed, q, add(p, x), p], 3, depth + 1)
            return [scalar.tanh(last), p], [sliced(last, [0])]

        results = loop(step, 2, [a, b], [pick()], listed, reverse=rng.random() < 0.5)
        return rng.choice([*results.lasts, *results.histories])

    def at():
        return constant([rng.randrange(2), rng.randrange(2)])

    makers = [
        add,
        branch,
        branch,
        guarded_root,
        lambda a, b: mul(sin(a), b),
        lambda a, b: scalar.tanh(dot(a, b)),
        lambda a, b: transpose(a, [1, 0]),
        lambda a, b: where(gt(sliced(a, [0]), 0.77), a, b),
        lambda a, b: scalar.maximum(a, sin(add(b, 0.4))),
        lambda a, b: mul(sliced(a, [ALL, rng.randrange(2)]), b),
        lambda a, b: broadcast_like(insert_axes(reduce(add, sin(a), [1]), [1]), a),
        lambda a, b: gather(a, [at()], rng.randrange(2)),
        lambda a, b: scatter(a, [at()], b, rng.choice(["set", "add"])),
        lambda a, b: update_slice(a, [0], sliced(b, [1, 1]), rng.choice(["set", "add"])),
        lambda a, b: reshape(sliced(reshape(concatenate([a, b], 1), [8]), [slice(1, 5)]), [2, 2]),
        *[repeated] * (2 - depth),
    ]
    for _ in range(count):
        pool.append(rng.choice(makers)(pick(), pick()))
    return add(pool[-1], pool[-2])


@pytest.mark.parametrize("seed", range(20))
def test_random_graph(seed):
    points = random_arrays((2, 2), (2, 2), seed=seed)
    check_orders(lambda *inputs: grow(random.Random(seed), inputs, 9), points)
