"""Times `einsum`, `convolve` and `interp` beside NumPy and JAX, in float64.

    taskset -c 1 python -m benchmarks.contractions [WORD ...]

Words choose the rows whose names hold one. NumPy's `einsum` has `optimize=True`, and JAX's functions are compiled.
"""

import sys
import time
from functools import partial

import numpy as np

import croton
import croton.tensor as T

CONTRACTIONS = {
    "product": ("ij,jk->ik", "i300 j300 k300"),
    "batched product": ("bij,bjk->bik", "b64 i64 j64 k64"),
    "tiny batched product": ("bij,bjk->bik", "b20000 i3 j3 k3"),
    "batched vector": ("bij,bj->bi", "b2000 i20 j20"),
    "attention scores": ("bhqd,bhkd->bhqk", "b4 h8 q128 k128 d32"),
    "attention, heads inside": ("bhqk,bkhd->bqhd", "b4 h8 q128 k128 d32"),
    "quadratic forms": ("ni,ij,nj->n", "n5000 i50 j50"),
    "bilinear layer": ("bi,oij,bj->bo", "b128 o32 i64 j64"),
    "chain": ("ij,jk,kl,lm->im", "i500 j10 k500 l10 m500"),
    "Tucker": ("abc,ai,bj,ck->ijk", "a60 b60 c60 i10 j10 k10"),
    "CP": ("ir,jr,kr->ijk", "i60 j60 k60 r20"),
    "tensor network": ("ab,asc,bsd,cte,dtf->ef", "a64 b64 c64 d64 e64 f64 s4 t4"),
    "trace of a product": ("ij,ji->", "i700 j700"),
    "traces": ("bii->b", "b2000 i20"),
    "outer products": ("bi,bj->bij", "b500 i30 j30"),
    "middle axis": ("ijk,j->ik", "i100 j100 k100"),
    "matrix by stack": ("ij,bjk->bik", "b100 i50 j50 k50"),
}


def cases(rng):
    """A name, a function of the library and the arrays, and the arrays."""
    for name, (subscripts, text) in CONTRACTIONS.items():
        lengths = {word[0]: int(word[1:]) for word in text.split()}
        arrays = [rng.normal(size=[lengths[i] for i in term]) for term in subscripts.partition("->")[0].split(",")]
        yield name, lambda library, *x, text=subscripts: library.einsum(text, *x, optimize=True), arrays
    for mode in ("full", "same", "valid"):
        for n, k in ((200, 8), (100_000, 8), (10_000, 500)):
            arrays = [rng.normal(size=n), rng.normal(size=k)]
            yield f"convolve {mode} {n} by {k}", lambda library, a, v, mode=mode: library.convolve(a, v, mode), arrays
    for order in ("sorted", "random"):
        for k in (20, 1000):
            x = rng.uniform(size=100_000)
            arrays = [np.sort(x) if order == "sorted" else x, np.linspace(0, 1, k), rng.normal(size=k)]
            yield f"interp {order} in {k}", lambda library, *x: library.interp(*x), arrays


def microseconds(call):
    times, end = [], time.perf_counter() + 0.15
    while len(times) < 5 or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times) * 1e6


def main(words):
    import jax

    jax.config.update("jax_enable_x64", True)
    print(f"{'':32}{'Croton, us':>11}{'/ NumPy':>9}{'/ JAX':>8}{'compile, s':>12}")
    for name, function, arrays in cases(np.random.default_rng(0)):
        if words and not any(word in name for word in words):
            continue
        inputs, start = [T.TensorType("float64", [False] * x.ndim)() for x in arrays], time.perf_counter()
        ours = croton.function(inputs, function(T, *inputs))
        result, compiling = ours(*arrays), time.perf_counter() - start
        np.testing.assert_allclose(result, function(np, *arrays), rtol=1e-8, atol=1e-7)
        jitted, placed = jax.jit(partial(function, jax.numpy)), [jax.numpy.asarray(x) for x in arrays]
        own, plain = microseconds(partial(ours, *arrays)), microseconds(partial(function, np, *arrays))
        other = microseconds(lambda f=jitted, x=placed: f(*x).block_until_ready())
        print(f"{name:32}{own:11.1f}{own / plain:9.2f}{own / other:8.2f}{compiling:12.2f}")


if __name__ == "__main__":
    main(sys.argv[1:])
