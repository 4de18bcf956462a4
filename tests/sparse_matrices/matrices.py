"""Sparse matrices for the tests, tidy and not."""

import numpy as np
import scipy.sparse
from numpy.testing import assert_allclose


def messy(rng, shape, format="csr", index="int32", dtype="float64", kind="matrix"):
    """Out of order, with repeats and empty lines. No element's entries add up to zero."""
    major, minor = shape if format == "csr" else shape[::-1]
    lengths = rng.integers(0, minor + 1, major) * (rng.random(major) < 0.8)
    indices = rng.integers(0, max(minor, 1), lengths.sum())
    data = (rng.uniform(0.2, 0.9, len(indices)) * (1 if dtype.startswith("float") else 9)).astype(dtype)
    matrix = getattr(scipy.sparse, f"{format}_{kind}")((data, indices, np.r_[0, np.cumsum(lengths)]), shape=shape)
    matrix.indices, matrix.indptr = matrix.indices.astype(index), matrix.indptr.astype(index)
    return matrix


def tidy(matrix):
    matrix = matrix.copy()
    matrix.sum_duplicates()
    return matrix


def dense(value):
    if scipy.sparse.issparse(value):
        value.copy().check_format(full_check=True)
        return value.toarray()
    return np.asarray(value)


def close(got, wanted, tolerance=1e-10, **options):
    assert dense(got).shape == dense(wanted).shape
    assert_allclose(dense(got), dense(wanted), tolerance, tolerance, **options)
