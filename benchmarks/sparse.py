"""Croton's sparse products beside SciPy's, by turns on one thread. Prints Markdown."""

import argparse
from time import thread_time
from timeit import timeit

import numpy as np
import scipy.sparse

import croton
import croton.tensor as T
from benchmarks.measure import machine
from benchmarks.report import table
from croton import sparse

SIZES = [(30, 3), (2000, 5), (2000, 200), (100_000, 3), (50_000, 20)]  # rows and columns; entries in a row
WIDTHS = [0, 3, 32]
WAYS = ["argument", "int64 argument", "constant", "shared"]


def at_entries(a, left, right):
    lines = np.repeat(np.arange(len(a.indptr) - 1), np.diff(a.indptr))
    rows, columns = (lines, a.indices) if a.format == "csr" else (a.indices, lines)
    terms = left[rows] * right[columns] if left.ndim == 1 else np.einsum("ij,ij->i", left[rows], right[columns])
    return type(a)((terms, a.indices, a.indptr), a.shape)


def loss(a, b):
    return T.sqr(a @ b).sum() / 2


# Croton's formula, SciPy's, and whether the dense operand lies on its side.
FORMS = {
    "A @ b": (lambda a, b: a @ b, lambda a, b: a @ b, False),
    "b @ A": (lambda a, b: b @ a, lambda a, b: b @ a, True),
    "gradient by b": (lambda a, b: croton.grad(loss(a, b), b), lambda a, b: a.T @ (a @ b), False),
    "gradient by A": (lambda a, b: croton.grad(loss(a, b), a), lambda a, b: at_entries(a, a @ b, b), False),
}


def made(format, length, per_row, way):
    random, count = np.random.default_rng(0), length * per_row
    places = random.integers(0, length, (2, count), "int64" if way.startswith("int64") else "int32")
    return scipy.sparse.coo_array((random.random(count), tuple(places)), (length, length)).asformat(format)


def lead(form, a, width, way):
    """SciPy's time over Croton's."""
    ours, theirs, is_flipped = FORMS[form]
    b = np.random.default_rng(1).random(a.shape[:1] if not width else (a.shape[0], width)[:: -1 if is_flipped else 1])
    operand = T.tensor("float64", [False] * b.ndim)
    if way.endswith("argument"):
        x = sparse.matrix(a.format, dtype="float64")
        f, arguments = croton.function([x, operand], ours(x, operand)), (a, b)
    else:
        f, arguments = croton.function([operand], ours(getattr(sparse, way)(a), operand)), (b,)
    assert abs(f(*arguments) - theirs(a, b)).max() < 1e-9 * abs(theirs(a, b)).max()
    calls = max(1, 400_000 // (a.nnz * (width or 1) + 4000))
    turns = [
        [timeit(call, timer=thread_time, number=calls) for call in (lambda: theirs(a, b), lambda: f(*arguments))]
        for _ in range(9)
    ]
    scipy_seconds, seconds = np.min(turns, axis=0)
    return scipy_seconds / seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=list(FORMS))
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=WAYS)
    parser.add_argument("--widths", nargs="+", type=int, default=WIDTHS, help="of the dense operand; 0 is a vector")
    options, rows = parser.parse_args(), []
    with croton.config.change_flags(threads=1):
        for way in options.ways:
            matrices = [[made(format, *size, way) for format in ("csr", "csc")] for size in SIZES]
            for form in options.forms:
                for width in options.widths:
                    cells = [" / ".join(f"{lead(form, a, width, way):.2f}" for a in pair) for pair in matrices]
                    rows.append([way, form, f"{width} wide" if width else "vector", *cells])
    heads = ["A is", "Result", "b is", *(f"{length}², {per_row} a row" for length, per_row in SIZES)]
    print(table(f"**Croton's speed over SciPy's,** for CSR / CSC ({machine()})", heads, rows))


if __name__ == "__main__":
    main()
