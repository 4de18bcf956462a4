"""Where PyTensor broadcasts from a length that is 1 only when it runs, and where it refuses to."""

import numpy as np
import pytest

pytest.importorskip("nutpie", reason="needs the extra [pymc]")

import pytensor
import pytensor.tensor as pt

import croton.pymc  # noqa: F401

m, y, v, i, j = pt.dmatrix("m"), pt.dmatrix("y"), pt.dvector("v"), pt.lvector("i"), pt.lvector("j")
TABLE = np.arange(6.0).reshape(3, 2)


def compiled(output, mode="CROTON"):
    return pytensor.function([m, y, v, i, j], output, mode=mode, on_unused_input="ignore")


def test_indices_and_written_values_broadcast_as_in_python():
    outputs = [m[1:].set(y), m[1:].inc(y), m[:, j].set(y), m[i, j], m[i, j].inc(v)]
    ours, theirs = compiled(outputs), compiled(outputs, pytensor.compile.Mode("py", None))
    for value, rows in (([[7.0]], [2]), ([[7.0, 8.0]], [2, 0])):
        arguments = TABLE, value, [5.0], rows, [1, 0]
        for got, want in zip(ours(*arguments), theirs(*arguments)):
            np.testing.assert_array_equal(got, want)


def test_what_pytensor_refuses_is_refused():
    with pytest.raises(IndexError, match=r"length [23] meets one of length [23]"):
        compiled(m[i, j])(TABLE, TABLE, [], [0, 1, 2], [0, 1])
    with pytest.raises(ValueError, match="Shapes do not match"):
        compiled(m[i].set(y))(TABLE, [[1.0, 2.0]], [], [0, 1], [0])
