"""The workloads: their values, and what a call costs once the shared values are on the device."""

import pytest
from gpu.cases import assert_close, costs

from benchmarks.workloads import WORKLOADS, library
from croton.graph.evaluate import evaluate

# The most launches, and the uploads. Each call has one download and one wait.
COSTS = {
    "pulsar": (7, 1),
    "ratings_wide": (8, 1),
    "ratings_long": (8, 1),
    "attention_step": (15, 3),
    "lstm_train": (700, 2),
    "garch": (6, 0),
    "branch_tree": (110, 1),
    "mlp_train": (22, 2),
}


def check_workload(name, device):
    th, T = library("croton")
    inputs, outputs, updates, arguments = WORKLOADS[name](th, T)
    expected = evaluate([*outputs, *(new for _, new in updates)], dict(zip(inputs, arguments)))
    before = [x.get_value() for x, _ in updates]
    f = th.function(inputs, outputs, updates=updates, device=device)
    for pair in zip(f(*arguments), expected):
        assert_close(*pair)
    for (x, _), old, new in zip(updates, before, expected[len(outputs) :]):
        assert abs(x.get_value() - new).max() < 1e-2 * abs(new - old).max()
    counts, (launches, uploads) = costs(f, *arguments), COSTS[name]
    # A device with more units cuts more sums in two.
    assert counts.launches <= launches * (1 if f._runner.executable.device.units <= 2 else 2)
    assert (counts.uploads, counts.downloads, counts.synchronisations) == (uploads, 1, 1)
    assert counts.bytes_up <= sum(x.nbytes + 16 for x in arguments)
    assert counts.bytes_down <= sum(x.nbytes for x in expected[: len(outputs)]) + 1024


@pytest.mark.parametrize("name", COSTS)
def test_workload(name, fast_device):
    check_workload(name, fast_device)


@pytest.mark.parametrize("name", ["pulsar", "ratings_long", "garch", "mlp_train"])
def test_workload_through_the_cuda_host_path(name, cuda_double):
    check_workload(name, cuda_double)
