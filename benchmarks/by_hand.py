"""A yardstick for the wide set: some of its programs in C, and one in NumPy with LAPACK."""

import ctypes
import shutil
import subprocess
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
from scipy.linalg import lapack

from benchmarks.wide import PROGRAMS

COMPILER = ["cc", "-O3", "-march=native", "-ffast-math", "-fopenmp-simd"]

# Given the length of a program's last argument, the lengths of its scratch arrays.
IN_C = {
    "nbody": lambda n: [3 * n],
    "softmax_regression": lambda n: [],
    "hidden_markov": lambda n: [28 * n],
    "wave_inversion": lambda n: [302 * n, 5 * n],
    "small_choleskys": lambda n: [],
    "symmetrise": lambda n: [],
}


def has_compiler():
    return bool(shutil.which(COMPILER[0]))


def available(name):
    return name == "gaussian_process" or (name in IN_C and has_compiler())


@cache
def _compiled():
    with tempfile.TemporaryDirectory() as folder:
        run = partial(subprocess.run, cwd=folder, check=True)
        run([*COMPILER, "-fPIC", "-c", Path(__file__).resolve().with_suffix(".c")])
        # Linked with -ffast-math, it would flush the whole process's subnormals to zero.
        run([COMPILER[0], "-shared", "by_hand.o", "-o", "by_hand.so", "-lm"])
        return ctypes.CDLL(str(Path(folder, "by_hand.so")))


def _in_c(name, args, parameters):
    """Every call writes into the same arrays."""
    function, size = getattr(_compiled(), name), len(args[-1])
    results = [np.empty(()), *map(np.empty_like, args[:parameters])] if parameters else [np.empty_like(args[0])]
    arrays = [*args, *results, *map(np.empty, IN_C[name](size))]
    pointers = [array.ctypes.data_as(ctypes.c_void_p) for array in arrays]  # each keeps its array alive

    def call():
        function(ctypes.c_int64(size), *pointers)
        return results

    return call


def _gaussian_process(logs, places, seen):
    """The gradient by the covariance K is (K^-1 - w w') / 2, where K w = seen."""
    noise = np.exp(logs[2])
    distances = (places[:, None] - places) ** 2
    signal = np.exp(logs[0] - distances * np.exp(logs[1]))
    root, _ = lapack.dpotrf(signal + noise * np.eye(len(seen)), lower=True)
    weights, _ = lapack.dpotrs(root, seen, lower=True)
    lower_inverse, _ = lapack.dpotri(root, lower=True)
    slopes = lower_inverse + np.tril(lower_inverse, -1).T - np.outer(weights, weights)
    by_signal = slopes * signal
    gradient = [by_signal.sum(), -np.exp(logs[1]) * (by_signal * distances).sum(), noise * np.trace(slopes)]
    return [seen @ weights / 2 + np.log(np.diag(root)).sum(), np.array(gradient) / 2]


def build(name, scale):
    """A function of no arguments that gives a program's results."""
    _, args, parameters = PROGRAMS[name](None, scale)
    return _in_c(name, args, parameters) if name in IN_C else partial(_gaussian_process, *args)
