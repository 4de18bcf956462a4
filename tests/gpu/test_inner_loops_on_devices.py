"""The IR's inner loops and local arrays, in both dialects."""

import pytest
from ir import by_hand


@pytest.mark.parametrize("case", by_hand.CASES)
def test_against_numpy(case, device):
    for n in (0, 37):
        by_hand.check_case(case, n, device)


def test_a_check_inside_names_its_site(device):
    by_hand.check_failure(device)


@pytest.mark.parametrize("seed", range(12))
def test_random_kernels_agree_with_the_evaluator(seed, quick_device):
    by_hand.check_random_kernel(seed, quick_device)
