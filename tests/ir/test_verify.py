"""The verifier accepts real programs, and refuses spoiled ones."""

from dataclasses import replace

import pytest

import croton.tensor as T
from croton import function, scan
from croton.graph.types import TensorType
from croton.ir.builder import Builder, Following
from croton.ir.expr import ZERO, Poly
from croton.ir.functions import ADD, Combiner
from croton.ir.places import Buffer, Slot
from croton.ir.program import Extent, Kernel, Repeat, Reserve, Sink, Start
from croton.ir.target import CPU
from croton.ir.verify import InvalidProgram, verify, verify_kernel


def scheduled():
    v = TensorType("float64", [False])()
    first = T.exp(v - v.max())
    second = T.tanh(first[::-1] / first.sum())
    history, _ = scan(lambda h: T.sin(h[::-1] * first) + second[::-1], outputs_info=v, n_steps=3)
    return function([v], history, "REFERENCE")._runner.build.program(CPU)


def stores(block):
    targets = [sink.target for x in block if isinstance(x, Kernel) for sink in x.sinks]
    return [target for target in targets if isinstance(target, Buffer) and target.role == "temporary"]


def changed(program, old, *new):
    return replace(program, main=[y for x in program.main for y in (new if x is old else [x])])


def loop_of(program):
    return next(x for x in program.main if isinstance(x, Repeat))


def sharing(program, buffer, other):
    return replace(program, memory={**program.memory, buffer: program.memory.get(other, other)})


def with_first_store(program, **fields):
    kernel = next(x for x in program.main if stores([x]))
    return changed(program, kernel, replace(kernel, sinks=[replace(kernel.sinks[0], **fields), *kernel.sinks[1:]]))


SPOILED = {
    "memory holds|share memory": lambda p: sharing(p, stores(p.main)[-1], stores(p.main)[0]),
    "share memory|memory holds": lambda p: sharing(p, stores(loop_of(p).body)[-1], stores(p.main)[0]),
    "before it is reserved": lambda p: replace(p, main=[x for x in p.main if not isinstance(x, Reserve)]),
    "holds nothing|before it is written": lambda p: changed(p, next(x for x in p.main if stores([x]))),
    "the input b0 is written": lambda p: with_first_store(p, target=p.inputs[0].place),
    "does not fit": lambda p: with_first_store(p, target=Buffer(99, "int8")),
    "not last in its loop": lambda p: changed(p, loop_of(p), replace(loop_of(p), body=loop_of(p).body[::-1])),
    "outside a loop": lambda p: changed(p, loop_of(p), loop_of(p), *loop_of(p).handovers),
}


@pytest.mark.parametrize("complaint", SPOILED)
def test_a_spoiled_program_is_refused(complaint):
    verify(program := scheduled(), CPU)
    with pytest.raises(InvalidProgram, match=complaint):
        verify(SPOILED[complaint](program), CPU)


def escaping(b, x):
    inside = []
    b.inner_loop(Poly.of(2), [x], lambda _, now: inside.extend(now) or Following(now))
    return inside[0]


ILL_FORMED = {
    "wrong types": lambda b, x: b.apply(ADD, "float64", x, b.const(1, "float32")),
    "wrong types|left its inner loop": escaping,
    "InnerLoop have the wrong": lambda b, x: b.inner_loop(ZERO, [x], lambda *_: Following([b.const(1, "int8")]))[1][0],
    "too far out": lambda b, x: b.inner_loop(ZERO, [b.const(0, x.dtype)], lambda *_: Following([x]), [])[1][0],
    "1000 elements": lambda b, x: b.extract(b.filled(x, 1000), ZERO),
}


@pytest.mark.parametrize("complaint", ILL_FORMED)
def test_an_ill_formed_kernel_is_refused(complaint):
    b, data = Builder([0]), Buffer(0, "float64")
    sink = Sink(Buffer(1, "float64"), b.affine(b.index(0)), ILL_FORMED[complaint](b, b.load(data, b.index(0))))
    with pytest.raises(InvalidProgram, match=complaint):
        verify_kernel(Kernel.of([Extent(0, Poly.of(4))], [sink]), CPU)


def test_a_sum_of_columns_needs_a_start_unless_the_target_can_finish_it():
    b, loops = Builder([0, 1]), [Extent(0, Poly.of(4)), Extent(1, Poly.of(4))]
    sink = Sink(Buffer(0, "int64"), b.affine(b.index(1)), b.read(Slot(1, "int64")), Combiner.ADD, Start.IDENTITY)
    verify_kernel(Kernel.of(loops, [sink]), replace(CPU, reduces_along_any_loop=True))
    with pytest.raises(InvalidProgram, match="no start"):
        verify_kernel(Kernel.of(loops, [sink]), CPU)
