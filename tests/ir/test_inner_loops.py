"""Inner loops and local arrays, by the evaluator and on the CPU. The devices run the same cases in their own tests."""

import textwrap

import pytest
from ir import by_hand

from croton.ir import expr
from croton.ir.printer import program_text
from croton.ir.target import CPU


@pytest.mark.parametrize("device", ["evaluator", "cpu"])
@pytest.mark.parametrize("n", [0, 1, 37])
@pytest.mark.parametrize("case", by_hand.CASES)
def test_against_numpy(case, n, device):
    by_hand.check_case(case, n, device)


@pytest.mark.parametrize("case", [by_hand.sums_of_squares, by_hand.halvings])
def test_in_chunks_on_several_threads(case):
    by_hand.check_case(case, 200_001, "cpu")


@pytest.mark.parametrize("device", ["evaluator", "cpu"])
def test_a_check_inside_names_its_site(device):
    by_hand.check_failure(device)


@pytest.mark.parametrize("seed", range(45))
def test_random_kernels_agree_with_the_evaluator(seed):
    by_hand.check_random_kernel(seed, "cpu")


def test_an_array_that_is_read_no_more_is_written_in_place():
    kernel, _ = by_hand.triangular_solves(1)
    loops = [x for x in expr.with_bodies(kernel.program(CPU).main[-1].body) if isinstance(x, expr.InnerLoop)]
    assert [len(loop.in_place) for loop in loops] == [0, 1]


def test_a_loop_prints_with_its_body_inside():
    expected = """\
        kernel for i0 < s1:
          e0 = 0.0
          e1 = loop j1 < s2:
            e2 = b0[i0*s2 + j1]
            e3 = sqr(e2)
            e4 = add(e0, e3)
            next e0 = e4
          b100[i0] = e0
          s101[0] = add of e0
        """
    assert textwrap.indent(textwrap.dedent(expected), "  ") in program_text(by_hand.sums_of_squares(1)[0].program(CPU))
