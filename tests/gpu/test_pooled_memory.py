"""How long a device's pool keeps the memory of large calls."""

import numpy as np

import croton
import croton.tensor as T
from croton.backends.gpu import open_device
from croton.backends.retention import LARGE_WORKSPACE_BYTES, LEAST_PATIENCE, Retention


def test_large_memory_is_kept_only_while_large_calls_recur(opencl, monkeypatch):
    device, v = open_device(opencl), T.dvector()
    monkeypatch.setattr(device, "retention", Retention())
    f, large = croton.function([v], v + 1, device=opencl), np.zeros(LARGE_WORKSPACE_BYTES // 8)

    def is_held_after(values, count):
        assert all(f(values)[-1] == 1 for _ in range(count))
        return device.pool.managed_bytes - device.pool.active_bytes >= LARGE_WORKSPACE_BYTES

    assert not is_held_after(large, 1)
    assert is_held_after(large, 2) and is_held_after(large[:3], LEAST_PATIENCE)
    assert not is_held_after(large[:3], LEAST_PATIENCE)
