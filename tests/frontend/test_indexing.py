"""Reading and writing with every kind of index, against NumPy."""

import numpy as np
import pytest
from frontend.support import ARRAYS, agrees, cases, evaluate_text, run, same

import croton
import croton.tensor as T
from croton.graph.leaves import Size

KEYS = """
t[1]; t[-1, i]; t[:]; t[...]; t[None]; t[..., None, 0]; t[i:, ::-1]; t[:, :, -i::-i]; t[np.int64(1), 5:]; t[0, 1, 2]
t[lv]; t[:, iv]; t[lv, lv]; t[0, lv]; t[0, :, lv]; t[lv, :, lv]; t[1:, lm, 1]; t[lv[:, None], iv]; t[lv, None, lv]
t[:, lv, ..., lv]; t[None, -lv]; t[[0]]; t[[]]; t[[0, 0], 1:, [1, 1]]; t[t > 0]; t[..., flags]; t[:, m > 0]
t[lv > 0, :, 1]; t[t > 9]; t[np.array([True, False, True])]; row[:, lv]; row[[0, 0]]; row[0]; empty[:, lv]; x[None]
"""


@pytest.mark.parametrize("part", [part for part, _ in cases(KEYS)])
def test_read_and_write(part):
    agrees(part)
    name, key = part.split("[", 1)
    key, whole = eval(f"np.s_[{key}", {"np": np, **ARRAYS}), ARRAYS[name]
    new = np.arange(whole[key].size, dtype=float).reshape(whole[key].shape)
    replaced, increased = whole.copy(), whole.copy()
    replaced[key] = new
    places = np.arange(whole.size).reshape(whole.shape)[key]
    np.add.at(increased.reshape(-1), places, new)
    both = evaluate_text(f"T.stack([T.set_subtensor({part}, new), T.inc_subtensor({part}, new)])", new=new)
    same(both, [replaced, increased])


def test_random_keys():
    rng = np.random.default_rng(2)
    items = [0, -1, slice(None), slice(1, None), slice(None, None, -2), None, [1, 0], [[0], [1]], ...]
    x, value = T.dtensor4(), rng.normal(size=(2, 3, 4, 5))
    keys = [tuple(items[k] for k in rng.integers(len(items), size=rng.integers(1, 5))) for _ in range(60)]
    keys = [key for key in keys if key.count(...) < 2]
    reads, writes = run([x[key] for key in keys], {x: value}), run([T.set_subtensor(x[k], 7) for k in keys], {x: value})
    for key, read, written in zip(keys, reads, writes):
        want = value.copy()
        want[key] = 7
        same(read, value[key])
        same(written, want)


WRITES = """
T.set_subtensor(m[1:][0], v) => [v, m[2]]; T.set_subtensor(m[:, 0][lv], 0) => np.zeros(3)
T.inc_subtensor(m[lv], v) => m + v; T.inc_subtensor(m[:], col) => m + col
T.set_subtensor(m[lv].T, n) => n[:, [1, 2, 0]]
T.inc_subtensor(m[:2].flatten(), T.arange(8)) => m + np.r_[0:8, 0, 0, 0, 0].reshape(3, 4)
T.set_subtensor(t.shape[1], 7) => [3, 7, 4]; T.set_subtensor(t.shape[1:][0], 7) => [7, 4]
T.set_subtensor(iv[0], 5.5) => [5, 0, 1, 2]; m[[slice(1), 1]] => m[:1, 1]
"""


@pytest.mark.parametrize(("expression", "reference"), cases(WRITES))
def test_write_goes_to_the_tensor_that_was_last_indexed(expression, reference):
    agrees(expression, reference)


def test_a_cloned_part_can_be_written():
    a, b = T.dmatrices("ab")
    part = croton.clone(a[1:, [0]], {a: b})
    same(run(T.set_subtensor(part, 1), {b: np.zeros((2, 2))}), [[0, 0], [1, 0]])


def test_parts_of_a_shape_are_plain_sizes():
    t = T.dtensor3()
    for size, axis in [(t.shape[-1], 2), (t.shape[1:][0], 1), (next(iter(t.shape)), 0), (t.shape[2:].prod(), 2)]:
        assert size.owner.op == Size(axis) and size.owner.inputs == [t]
    assert [size.owner.op for size in T.zeros(t.shape[::-1]).owner.inputs[1:]] == [Size(2), Size(1), Size(0)]
