"""Random programs on sparse matrices, each held to its twin on dense ones.

For a long run: `PYTHONPATH=tests python -m sparse.programs FIRST LAST [DEVICE]`.
"""

import sys

import numpy as np
from sparse_matrices.matrices import close, dense, messy

import croton
import croton.tensor as T
from croton import sparse as S
from croton.ifelse import ifelse

# From two square matrices, a dense one and a permutation, to a square matrix. Every gradient is regular.
STEPS = [
    (lambda a, b, d, k: a + b, None),
    (lambda a, b, d, k: a - 2 * b.T, None),
    (lambda a, b, d, k: a * b, None),
    (lambda a, b, d, k: a * d, None),
    (lambda a, b, d, k: a * d.sum(0), None),
    (lambda a, b, d, k: a[k], None),
    (lambda a, b, d, k: a[::-1, k], None),
    (lambda a, b, d, k: S.true_dot(a, b), lambda a, b, d, k: a @ b),
    (lambda a, b, d, k: S.true_dot(d, a), lambda a, b, d, k: d @ a),
    (lambda a, b, d, k: S.remove0(a), lambda a, b, d, k: a),
    (lambda a, b, d, k: S.vstack([a[:2], b[2:]]), lambda a, b, d, k: T.concatenate([a[:2], b[2:]])),
    (lambda a, b, d, k: S.hstack([a[:, 1:], b[:, :1]]), lambda a, b, d, k: T.concatenate([a[:, 1:], b[:, :1]], 1)),
    (lambda a, b, d, k: ifelse(d.sum() > 0, a.tocsr(), b.tocsr()), lambda a, b, d, k: ifelse(d.sum() > 0, a, b)),
]


def check_random_program(seed, device="cpu"):
    rng = np.random.default_rng(seed)
    formats, d, k = rng.choice(["csr", "csc"], 2), T.dmatrix(), T.lvector()
    ours, twins = [S.matrix(format, dtype="float64") for format in formats], list(T.dmatrices(2))
    for _ in range(rng.integers(1, 4)):
        (step, twin), other = STEPS[rng.integers(len(STEPS))], rng.integers(len(ours))
        ours.append(step(ours[-1], ours[other], d, k))
        twins.append((twin or step)(twins[-1], twins[other], d, k))
    in_loop, functions = rng.random() < 0.3, []
    for chain, dot, options in ((ours, S.dot, {"device": device}), (twins, T.dot, {"mode": "REFERENCE"})):
        advance = lambda h: T.sin(dot(chain[-1], h))  # noqa: B023, E731
        cost = (croton.scan(advance, outputs_info=d, n_steps=2)[0] if in_loop else advance(d)).sum()
        outputs = [chain[-1], *croton.grad(cost, [chain[1], d])]
        functions.append(croton.function([*chain[:2], d, k], outputs, on_unused_input="ignore", **options))
    for n in (0, 1, 3, 7, 12):
        matrices, rest = (
            [messy(rng, (n, n), format) for format in formats],
            [rng.normal(size=(n, n)), rng.permutation(n)],
        )
        for got, wanted in zip(functions[0](*matrices, *rest), functions[1](*map(dense, matrices), *rest), strict=True):
            close(got, wanted, 1e-7, err_msg=f"seed {seed}, order {n}")


if __name__ == "__main__":
    for seed in range(*map(int, sys.argv[1:3])):
        check_random_program(seed, *sys.argv[3:])
