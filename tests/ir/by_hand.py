"""Kernels with inner loops, written straight in the IR, and a way to run one on any back end."""

import math
import random

import numpy as np
import pytest
from numpy.testing import assert_allclose

from croton.backends.base import Binding, Log
from croton.backends.choice import backend_for
from croton.graph.faults import OUT_OF_RANGE, Failure, Site
from croton.graph.types import TensorType
from croton.ir.builder import Builder, Following
from croton.ir.evaluate import run_program
from croton.ir.expr import ONE, ZERO, Poly
from croton.ir.functions import ADD, CAST, DIV, GE, IN_RANGE, LT, MUL, SELECT, Combiner
from croton.ir.places import Buffer, Placed, Slot
from croton.ir.printer import program_text
from croton.ir.program import Extent, Kernel, Program, Reserve, Sink, Start
from croton.ir.verify import verify
from croton.ops import scalar
from croton.schedule.stages import program_stages

F, I64 = "float64", "int64"


class _Host:
    def report(self, error, inputs):
        raise error


class OneKernel:
    """Arguments have sizes that are known only at run time. The loops run over the first axes of the first one."""

    def __init__(self, rank, *arrays):
        self.arrays, self.b, self.sinks, self.outputs = arrays, Builder(range(rank)), [], []
        self.inputs = [
            Placed(
                Buffer(10 * k, x.dtype.name, "input"),
                tuple(Slot(10 * k + 1 + axis, I64) for axis in range(x.ndim)),
                TensorType(x.dtype, [False] * x.ndim),
            )
            for k, x in enumerate(arrays)
        ]
        self.domain = self.inputs[0].shape[:rank]
        self.at = [self.b.index(loop) for loop in range(rank)]

    def size(self, k, axis):
        return Poly.of(self.b.read(self.inputs[k].shape[axis]))

    def _offset(self, shape, position):
        offset = ZERO
        for size, index in zip(shape, position, strict=True):
            offset = offset * Poly.of(self.b.read(size)) + index
        return offset

    def load(self, k, *position):
        return self.b.load(self.inputs[k].place, self._offset(self.inputs[k].shape, position))

    def do(self, function, *operands):
        operands = [self.b.affine(x) if isinstance(x, Poly) else x for x in operands]
        function = getattr(function, "intrinsic", function)
        return self.b.apply(function, "bool" if function in (LT, GE, IN_RANGE) else operands[-1].dtype, *operands)

    def give(self, value, kept=None):
        """Store a value, or sum it along all but the first `kept` loops."""
        shape, number = self.domain[:kept], 100 + len(self.outputs)
        place = Buffer(number, value.dtype, "result") if shape else Slot(number, value.dtype)
        self.outputs.append(Placed(place, shape, TensorType(value.dtype, [False] * len(shape))))
        offset = self.b.affine(self._offset(shape, self.at[:kept]))
        self.sinks.append(Sink(place, offset, value, *(() if kept is None else (Combiner.ADD, Start.IDENTITY))))
        return self

    def program(self, target):
        loops = [Extent(loop, Poly.of(self.b.read(size))) for loop, size in enumerate(self.domain)]
        main = [
            *(Reserve(x.place, x.shape) for x in self.outputs if x.shape),
            Kernel.of(loops, self.sinks, self.b.checks),
        ]
        program = Program(self.inputs, self.outputs, {}, main)
        for stage in program_stages(target).values():
            program = stage(program)
        verify(program, target)
        return program

    def run(self, device):
        backend = backend_for("cpu" if device == "evaluator" else device, log := Log())
        program = self.program(backend.target)
        if device == "evaluator":
            return run_program(program, self.arrays)
        binding = Binding(_Host(), [], ["x"] * len(self.arrays), False, [])
        return backend.load(backend.generate(program, False, log), binding, log).try_call(self.arrays)


def _normal(*shape):
    return np.random.default_rng(0).normal(size=shape)


def sums_of_squares(n):
    k = OneKernel(1, x := _normal(n, 3))

    def step(j, now):
        return Following([k.do(ADD, now[0], k.do(scalar.square, k.load(0, k.at[0], j)))])

    _, (total,) = k.b.inner_loop(k.size(0, 1), [k.b.const(0, F)], step)
    return k.give(total).give(total, kept=0), [(x**2).sum(1), (x**2).sum()]


def rows_over_their_sums(n):
    """The inner loop runs once for a row, outside the kernel's loop along that row."""
    k = OneKernel(2, x := abs(_normal(3, n)))

    def step(j, now):
        return Following([k.do(ADD, now[0], k.load(0, k.at[0], j))])

    _, (total,) = k.b.inner_loop(k.size(0, 1), [k.b.const(0, F)], step, within=[0])
    return k.give(k.do(DIV, k.load(0, *k.at), total)), [x / x.sum(1, keepdims=True)]


def _sparse(n, columns=None):
    counts = np.arange(n) * 7 % 5
    columns = np.arange(counts.sum()) * 3 % 11 if columns is None else np.full(counts.sum(), columns)
    k = OneKernel(1, counts, starts := counts.cumsum() - counts, columns, v := _normal(11))

    def step(j, now):
        column, length = k.load(2, Poly.of(k.load(1, k.at[0])) + j), k.b.affine(k.size(3, 0))
        checked = k.b.check(column, k.do(IN_RANGE, column, length), Site(OUT_OF_RANGE, (5,)), column, length)
        return Following([k.do(ADD, now[0], k.load(3, Poly.of(checked)))])

    steps, (total,) = k.b.inner_loop(Poly.of(k.load(0, k.at[0])), [k.b.const(0, F)], step)
    return k, total, steps, lambda: [[v[columns[s : s + c]].sum() for s, c in zip(starts, counts)], counts]


def sparse_rows(n):
    """Each row has its own length, and the last may have nothing to read."""
    k, total, steps, expected = _sparse(n)
    return k.give(total).give(steps), expected()


def halvings(n):
    k = OneKernel(1, x := np.arange(n) * 3.0)

    def step(_, now):
        half = k.do(MUL, now[0], k.b.const(0.5, F))
        return Following([half], stop=k.do(LT, half, k.b.const(1, F)))

    steps, (left,) = k.b.inner_loop(Poly.of(5), [k.load(0, k.at[0])], step)
    counts = np.array([min(max(math.frexp(value)[1], 1), 5) for value in x], I64)
    return k.give(steps).give(left), [counts, x / 2.0**counts]


def triangular_solves(n):
    """Forward substitution: a loop in a loop, whose length is the outer counter, and a local array."""
    k = OneKernel(1, a := np.tril(_normal(n, 4, 4)) + 5 * np.eye(4), y := _normal(n, 4))

    def row(r, now):
        def term(c, sums):
            return Following([k.do(scalar.sub, sums[0], k.do(MUL, k.load(0, k.at[0], r, c), k.b.extract(now[0], c)))])

        _, (rest,) = k.b.inner_loop(r, [k.load(1, k.at[0], r)], term)
        return Following([k.b.insert(now[0], r, k.do(DIV, rest, k.load(0, k.at[0], r, r)))])

    _, (x,) = k.b.inner_loop(Poly.of(4), [k.b.filled(k.b.const(0, F), 4)], row)
    for position in range(4):
        k.give(k.b.extract(x, Poly.of(position)))
    return k, list(np.linalg.solve(a, y[..., None])[..., 0].T)


def with_no_loop_around(n):
    k = OneKernel(0, x := _normal(n))

    def step(j, now):
        return Following([now[1], k.do(ADD, now[0], k.load(0, j))])

    _, (first, second) = k.b.inner_loop(k.size(0, 0), [k.b.const(0, F)] * 2, step)
    return k.give(first).give(second), [x[::-1][1::2].sum(), x[::-1][::2].sum()]


CASES = [sums_of_squares, rows_over_their_sums, sparse_rows, halvings, triangular_solves, with_no_loop_around]


def check_case(case, n, device):
    kernel, expected = case(n)
    for got, wanted in zip(kernel.run(device), expected, strict=True):
        assert_allclose(got, wanted, 1e-11, 1e-13)


def check_failure(device):
    """The check runs although nothing reads the loop."""
    k, *_ = _sparse(40, columns=11)
    with pytest.raises(Failure, match="Index 11 is out of range for an axis of length 11") as caught:
        k.give(k.b.const(0, F)).run(device)
    assert caught.value.site.origins == (5,)


def random_kernel(seed):
    """Integer arithmetic through nested loops and local arrays, so that every back end must agree exactly."""
    rng, rank = random.Random(seed), seed % 3
    k = OneKernel(rank, np.random.default_rng(seed).integers(0, 50, (rng.choice([3, 13, 37]), rng.choice([2, 9, 20]))))
    length = rng.choice([2, 3, 20])

    def below(x, limit):
        return Poly.of(k.do(scalar.mod, x, k.b.affine(limit)))

    def grow(numbers, arrays, depth):
        numbers, arrays = list(numbers), list(arrays)
        for _ in range(rng.randint(3, 8)):
            x, y, array, choice = rng.choice(numbers), rng.choice(numbers), rng.choice(arrays), rng.randrange(9)
            if choice < 2:
                numbers.append(k.do(rng.choice([ADD, MUL, scalar.xor]), x, y))
            elif choice == 2:
                row = k.at[0] if rank and rng.random() < 0.5 else below(x, k.size(0, 0))
                numbers.append(k.load(0, row, k.at[1] if rank > 1 and rng.random() < 0.5 else below(y, k.size(0, 1))))
            elif choice == 3:
                numbers.append(k.b.extract(array, below(x, Poly.of(length))))
            elif choice < 6:
                arrays.append(k.b.insert(array, below(x, Poly.of(length)), y))
            elif choice == 6:
                arrays.append(k.b.filled(k.do(SELECT, k.do(LT, x, y), x, y), length))
            elif depth:
                counts = rng.randint(1, 2), rng.randint(0, 2)

                def step(j, now, counts=counts, numbers=numbers, arrays=arrays):
                    own = [*numbers[-2:], k.b.affine(j), *now[: counts[0]]], [*arrays[-1:], *now[counts[0] :]]
                    inner = grow(*own, depth - 1)
                    nexts = [rng.choice(made[-3:]) for made, count in zip(inner, counts) for _ in range(count)]
                    stop = k.do(LT, below(inner[0][-1], Poly.of(4)), ONE) if rng.random() < 0.4 else None
                    return Following(nexts, stop)

                trips = below(x, Poly.of(5)) if rng.random() < 0.5 else Poly.of(rng.randint(0, 4))
                initials = [*rng.choices(numbers, k=counts[0]), *rng.choices(arrays, k=counts[1])]
                steps, finals = k.b.inner_loop(trips, initials, step)
                numbers += [steps, *finals[: counts[0]]]
                arrays += finals[counts[0] :]
        return numbers, arrays

    start = [k.b.const(7, I64), k.load(0, *[*k.at, ONE, ONE][:2]), *(k.b.affine(index) for index in k.at)]
    numbers, arrays = grow(*grow(start, [k.b.filled(start[0], length)], 2), 2)
    for x in [*numbers[-4:], *(k.b.extract(array, Poly.of(j)) for array in arrays[-2:] for j in (0, length - 1))]:
        k.give(x, kept=rng.choice([None, None, max(rank - 1, 0)]) if rank else None)
    k.give(k.b.apply(CAST, "int8", numbers[-1]))
    return k


def check_random_kernel(seed, device):
    kernel = random_kernel(seed)
    for got, wanted in zip(kernel.run(device), kernel.run("evaluator"), strict=True):
        assert np.array_equal(got, wanted), program_text(kernel.program(backend_for(device, Log()).target))
