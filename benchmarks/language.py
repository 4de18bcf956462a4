"""`vmap` beside JAX's and `odeint` beside diffrax, by turns, in float64. Prints Markdown.

    taskset -c 1 python -m benchmarks.language [WORD ...]

Words choose the rows whose names hold one. An ODE's error is the largest in its solution or gradient, relative to the
largest element, and diffrax gets the loosest tolerance at which it is as accurate as Croton.
"""

import sys
from functools import partial
from time import perf_counter
from timeit import timeit

import jax
import numpy as np

import croton
import croton.tensor as T
from benchmarks.measure import machine
from benchmarks.report import number, ratio, table

jax.config.update("jax_enable_x64", True)
normal = np.random.default_rng(0).normal


class Croton:
    xp, vmap = T, staticmethod(croton.vmap)

    @staticmethod
    def grad(f):
        return lambda *x: croton.grad(f(*x), x[0])

    @staticmethod
    def last(step, start, sequence):
        return croton.scan(step, sequence, start)[0][-1]

    @staticmethod
    def compiled(f, arrays):
        inputs = [T.TensorType("float64", [False] * x.ndim)() for x in arrays]
        return partial(croton.function(inputs, f(*inputs)), *arrays)


class Jax:
    xp, vmap, grad = jax.numpy, staticmethod(jax.vmap), staticmethod(jax.grad)

    @staticmethod
    def last(step, start, sequence):
        return jax.lax.scan(lambda y, x: (step(x, y), None), start, sequence)[0]

    @staticmethod
    def compiled(f, arrays):
        jitted, placed = jax.jit(f), list(map(jax.numpy.asarray, arrays))
        return lambda: jax.block_until_ready(jitted(*placed))


def per_example(lib, w, v, xs, ys):
    def loss(w, x, y):
        return (lib.xp.dot(lib.xp.tanh(lib.xp.dot(x, w)), v) - y) ** 2

    return lib.vmap(lib.grad(loss), (None, 0, 0))(w, xs, ys)


def recurrences(lib, rates, shocks):
    def one(rate, shocks):
        return lib.last(lambda shock, y: lib.xp.tanh(rate * y) + shock, rate * 0, shocks)

    return lib.vmap(one)(rates, shocks)


def recurrences_gradient(lib, *arrays):
    return lib.grad(lambda *x: (recurrences(lib, *x) ** 2).sum())(*arrays)


MAPPED = {
    "per-example gradients, 128 x 10 x 16": (per_example, [(10, 16), 16, (128, 10), 128]),
    "per-example gradients, 512 x 30 x 32": (per_example, [(30, 32), 32, (512, 30), 512]),
    "1,000 recurrences of 20 steps": (recurrences, [1000, (1000, 20)]),
    "the same, with a gradient": (recurrences_gradient, [1000, (1000, 20)]),
}


def lotka_volterra(y, t, p):
    return [(p[0] - p[1] * y[1]) * y[0], (p[3] * y[0] - p[2]) * y[1]]


def robertson(y, t, p):
    slow, fast = p[0] * y[0] - p[2] * y[1] * y[2], p[1] * y[1] ** 2
    return [-slow, slow - fast, fast]


# The start, the parameters, the times, and diffrax's solver.
ODES = {
    lotka_volterra: ([30.0, 4.0], [0.55, 0.028, 0.8, 0.024], np.arange(21.0), "Dopri8"),
    robertson: ([1.0, 0.0, 0.0], [0.04, 3e7, 1e4], np.r_[0, np.logspace(-2, 4, 7)], "Kvaerno5"),
}


def by_croton(f, tolerance=None):
    y0, p, t, _ = ODES[f]

    def both(scale):
        rows = croton.integrate.odeint(f, y0, t, (scale * p,), rtol=tolerance, atol=tolerance)
        return [rows, croton.grad((rows**2).sum(), scale)]

    return Croton.compiled(both, [np.ones(len(p))])


def by_diffrax(f, tolerance):
    import diffrax

    y0, p, t, solver = ODES[f]

    def cost(scale):
        rows = diffrax.diffeqsolve(
            diffrax.ODETerm(lambda t, y, p: jax.numpy.stack(f(y, t, p))), getattr(diffrax, solver)(), t[0], t[-1], None,
            jax.numpy.array(y0), scale * np.array(p), saveat=diffrax.SaveAt(ts=t),
            stepsize_controller=diffrax.PIDController(tolerance, tolerance),
        ).ys  # fmt: skip
        return (rows**2).sum(), rows

    return Jax.compiled(lambda scale: jax.grad(cost, has_aux=True)(scale)[::-1], [np.ones(len(p))])


def started(make):
    """A call, its result, and the seconds up to that."""
    began = perf_counter()
    call = make()
    return call, call(), perf_counter() - began


def error(results, exact):
    return max(abs(np.asarray(x) - y).max() / abs(y).max() for x, y in zip(results, exact, strict=True))


def row(name, ours, theirs, *more):
    calls = [call for call, _, _ in (ours, theirs)]
    counts = [max(1, int(0.03 / timeit(call, number=1))) for call in calls]
    own, other = np.median([[timeit(f, number=n) / n for f, n in zip(calls, counts)] for _ in range(9)], axis=0)
    return [name, number(own * 1e6), ratio(other, own), number(ours[2]), ratio(theirs[2], ours[2]), *more]


def rows(is_wanted):
    for name, (f, shapes) in MAPPED.items():
        if is_wanted(name):
            arrays = [normal(size=shape) / 2 for shape in shapes]
            ours, theirs = (started(partial(lib.compiled, partial(f, lib), arrays)) for lib in (Croton, Jax))
            assert error([ours[1]], [theirs[1]]) < 1e-9
            yield row(name, ours, theirs, "")
    for f in ODES:
        if is_wanted(f.__name__):
            ours, exact = started(partial(by_croton, f)), by_croton(f, 1e-13)()
            for tolerance in 10.0 ** np.arange(-6, -12, -1):
                theirs = started(partial(by_diffrax, f, tolerance))
                if error(theirs[1], exact) <= error(ours[1], exact):
                    break
            errors = " / ".join(f"{error(results, exact):.0e}" for _, results, _ in (ours, theirs))
            yield row(f"{f.__name__}, with a gradient", ours, theirs, errors)


def main(words):
    for lib in (Croton, Jax):  # so that no row pays for starting up
        lib.compiled(lambda x, xp=lib.xp: xp.dot(x, x), [np.eye(2)])()
    heads = ["Program", "A call, us", "Lead", "Compile, s", "Lead", "Error: Croton's / diffrax's"]
    with croton.config.change_flags(cache_megabytes=0, threads=1):
        print(table(f"**{machine()}**", heads, list(rows(lambda name: not words or any(w in name for w in words)))))


if __name__ == "__main__":
    main(sys.argv[1:])
