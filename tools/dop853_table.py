"""Writes `croton/integrate/dop853.py`: Dormand and Prince's coefficients, in the form that the solver uses.

The numbers are read from SciPy, which takes 0.3 s to import. Run this, and then `ruff format`.
"""

from pathlib import Path

import numpy as np
from numpy.polynomial import Polynomial
from scipy.integrate import DOP853

STAGES = 16
HEAD = '''"""DOP853, from Hairer, Norsett and Wanner, "Solving ordinary differential equations I" (1993).

Written by `tools/dop853_table.py`. Each row weighs the slopes of the stages, of which the last three serve only DENSE.
"""

# fmt: off
'''


def padded(row):
    return np.pad(row, (0, STAGES - len(row)))


def dense_weights(solution):
    """For the powers 1 to 7 of the fraction of the step."""
    first, last = np.eye(STAGES)[[0, 12]]
    terms = [solution, first - solution, 2 * solution - first - last, *DOP853.D]
    x, basis, weights = Polynomial([0, 1]), Polynomial([1]), np.zeros((8, STAGES))
    for k, term in enumerate(terms):
        basis *= 1 - x if k % 2 else x
        weights[: k + 2] += np.outer(basis.coef, term)
    return weights[1:]


def text(row):
    numbers = [repr(float(x)) if x else "0" for x in np.trim_zeros(row, "b")]
    lines = [", ".join(numbers[k : k + 4]) + "," for k in range(0, len(numbers), 4)]
    return "(" + "\n     ".join(lines) + ")"


if __name__ == "__main__":
    tables = {
        "STAGES": [*DOP853.A, DOP853.B, *DOP853.A_EXTRA],
        "ERRORS": [DOP853.E5, DOP853.E3],
        "DENSE": dense_weights(padded(DOP853.B)),
    }
    body = "".join(
        f"{name} = (\n" + "".join(f"    {text(row)},\n" for row in rows) + ")\n" for name, rows in tables.items()
    )
    (Path(__file__).parents[1] / "src/croton/integrate/dop853.py").write_text(HEAD + body)
