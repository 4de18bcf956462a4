"""On random graphs of branches, a program runs just the work that the reference needs, and each piece once."""

import itertools
import random

import numpy as np
import pytest
from numpy.testing import assert_allclose

import croton.tensor as T
from croton import as_op, function, scan
from croton.ifelse import ifelse
from croton.ir.evaluate import run_program
from croton.ir.target import CPU
from croton.ir.verify import verify


def random_graph(rng, ran):
    x, flags = T.dvector(), T.bvector()
    conditions, values = [flags[k] for k in range(4)], [x]

    def noted(number):
        return as_op([T.dvector], [T.dvector])(lambda a: ran.append(number) or np.cos(a))

    for number in range(rng.randint(10, 45)):
        a, b = (values[-1 - min(int(rng.expovariate(0.25)), len(values) - 1)] for _ in range(2))
        makers = [
            *[lambda a, b: ifelse(rng.choice(conditions), a, b)] * 5,
            *[lambda a, b, number=number: noted(number)(a)] * 3,
            lambda a, b: T.sin(a) + b.sum(),
            lambda a, b: T.concatenate([a[1:], b[:2]]),
            lambda a, b: T.tanh(a[::-1]) * a,
            lambda a, b: T.repeat(a[:2], 2) - T.tile(a[:2], 2),
            lambda a, b: T.inc_subtensor(a[0], b[-1]),
            lambda a, b: ifelse(a.sum() > 1, b, a),
            lambda a, b: scan(lambda h: ifelse(rng.choice(conditions), T.sin(h), h * b.mean()), None, a, n_steps=2)[0][
                -1
            ],
        ]
        values.append(rng.choice(makers)(a, b))
    outputs = [ifelse(rng.choice(conditions), value, x) for value in rng.sample(values[-8:], 3)]
    return function([x, flags], outputs, "REFERENCE")


@pytest.mark.parametrize("seed", [*range(35), 41, 55, 103])
def test_each_path_runs_what_it_needs_and_no_more(seed):
    ran, x = [], np.array([0.3, -1.0, 2.0])
    reference = random_graph(random.Random(seed), ran)
    program = reference._runner.build.program(CPU)
    verify(program, CPU)
    for flags in np.array(list(itertools.product([0, 1], repeat=4)), "int8"):
        ran.clear()
        wanted, needed = reference(x, flags), set(ran)
        ran.clear()
        for got, expected in zip(run_program(program, [x, flags]), wanted, strict=True):
            assert_allclose(got, expected, 1e-9, 1e-12)
        assert sorted(ran) == sorted(needed)
