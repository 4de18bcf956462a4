"""Faults to plant in a worker process, one for each stage of the compiler, to show that the fuzzer finds them."""

import itertools

from croton.ops import scalar
from croton.passes.simplify import RULES
from croton.schedule import buffers, indexing, kernels
from croton.schedule.expressions import ONE


def rule_that_swaps_a_difference():
    RULES(scalar.sub)(lambda node: scalar.add(scalar.neg(node.inputs[0]), node.inputs[1]) if node.ndim else None)


def slightly_wrong_rule():
    RULES(scalar.tanh)(lambda node: scalar.sub(scalar.mul(scalar.sigmoid(scalar.mul(node.inputs[0], 2.000001)), 2), 1))


def wrong_derivative():
    object.__setattr__(scalar.sin, "partials", (lambda g, y, x: scalar.mul(g, y),))


def sum_that_starts_from_one():
    right = kernels.identity_of
    kernels.identity_of = lambda combiner, dtype: right("mul" if combiner == "add" else combiner, dtype)


def size_check_left_out():
    kernels.KernelBuilder._check = lambda *_: None


def live_ranges_too_short():
    right = buffers.live_ranges
    buffers.live_ranges = lambda *given: {buffer: (first, first) for buffer, (first, _) in right(*given).items()}


def loops_one_too_long():
    right = indexing.Indexer.__init__

    def start(self, *given):
        right(self, *given)
        self.extents[-1:] = [extent + ONE for extent in itertools.islice(reversed(self.extents), 1)]

    indexing.Indexer.__init__ = start


# For each, the kind of finding that it must cause, and what a case must say to have a chance of showing it.
PLANTED = {
    rule_that_swaps_a_difference: ("values from simplify", r"= v\d+ - \w+\n"),
    slightly_wrong_rule: ("values from simplify", r"(?s)float64.*tanh"),
    wrong_derivative: ("gradient", r"(?s)sin.*slopes"),
    sum_that_starts_from_one: ("values from native code", r"sum\(\[?0"),
    size_check_left_out: ("hidden error from native code", ""),
    live_ranges_too_short: ("buffer plan", r"(?s)scan.*plan"),
    loops_one_too_long: ("crash", "guarded-end"),
}
