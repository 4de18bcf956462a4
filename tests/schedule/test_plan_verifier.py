"""The verifier that the fuzzer runs on buffer plans accepts real plans and refuses spoiled ones."""

import pytest
from fuzzing.plans import verify_plan

import croton.tensor as T
from croton import function, scan
from croton.schedule.program import Buffer, Kernel, Repeat, Reserve


def program():
    v = T.dvector()
    first = T.exp(v - v.max())
    second = T.tanh(first[::-1] / first.sum())
    history, _ = scan(lambda h: T.sin(h[::-1] * first) + second[::-1], outputs_info=v, n_steps=3)
    return function([v], history, "REFERENCE")._build.program()


def stores(block):
    sinks = [sink for step in block if isinstance(step, Kernel) for sink in step.sinks]
    return [sink.target for sink in sinks if isinstance(sink.target, Buffer) and sink.target.role == "temporary"]


def share_two_live_buffers(program):
    first, *_, last = stores(program.main)
    last.memory = first.memory or first


def overwrite_an_invariant_inside_the_loop(program):
    (loop,) = [step for step in program.main if isinstance(step, Repeat)]
    outer = stores(program.main)[0]
    stores(loop.body)[-1].memory = outer.memory or outer


def drop_the_reservations(program):
    program.main[:] = [step for step in program.main if not isinstance(step, Reserve)]


def drop_a_kernel(program):
    program.main.remove(next(step for step in program.main if stores([step])))


def write_to_an_argument(program):
    next(step for step in program.main if stores([step])).sinks[0].target = program.inputs[0].place


@pytest.mark.parametrize(
    "spoil",
    [
        share_two_live_buffers,
        overwrite_an_invariant_inside_the_loop,
        drop_the_reservations,
        drop_a_kernel,
        write_to_an_argument,
    ],
)
def test_a_spoiled_plan_is_refused(spoil):
    plan = program()
    assert verify_plan(plan) is None
    spoil(plan)
    assert verify_plan(plan)
