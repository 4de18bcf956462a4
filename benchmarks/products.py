"""Croton's matrix product beside NumPy's BLAS, on one thread. Prints Markdown."""

from functools import partial
from timeit import timeit

import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits

import croton
import croton.tensor as T
from benchmarks.measure import machine
from benchmarks.report import ratio, table

SHAPES = [(32, 128, 512), (64, 784, 500), (784, 64, 500), (30, 1000, 1000), *((n, n, n) for n in (100, 250, 500, 1000))]
DTYPES = ["float32", "float64"]


def lead(dtype, m, k, n):
    a, b = T.matrix(dtype=dtype), T.matrix(dtype=dtype)
    ours, random = croton.function([a, b], T.dot(a, b)), np.random.default_rng(0)
    arrays = random.random((m, k), dtype), random.random((k, n), dtype)
    np.testing.assert_allclose(ours(*arrays), np.dot(*arrays), rtol=1e-4)
    calls = max(1, 500_000_000 // (m * k * n))
    turns = [[timeit(partial(product, *arrays), number=calls) for product in (np.dot, ours)] for _ in range(9)]
    return ratio(*np.min(turns, axis=0))


def main():
    kernels = ", ".join(f"{blas['internal_api']} for {blas.get('architecture')}" for blas in threadpool_info())
    with threadpool_limits(1), croton.config.change_flags(threads=1):
        rows = [[" x ".join(map(str, shape)), *(lead(dtype, *shape) for dtype in DTYPES)] for shape in SHAPES]
    print(table(f"**Croton's speed over NumPy's** ({machine()}; {kernels})", ["m x k x n", *DTYPES], rows))


if __name__ == "__main__":
    main()
