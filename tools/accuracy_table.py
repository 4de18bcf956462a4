"""Print the table of docs/accuracy.md: each vector function's largest error against mpmath, in ULP."""

from __future__ import annotations

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from cpu.vecmath_harness import DTYPES, EXACT, arguments, exact_values, run, runs_here, ulp_errors

from croton.backends.cpu.llvm import jit

POINTS_PER_RANGE = 4000


def main() -> None:
    targets = {"": {}, ", no FMA": {"machine": jit.MACHINES["sse2"]}, ", scalar": {"lanes": 1}}
    if not runs_here(jit.MACHINES["sse2"]):
        del targets[", no FMA"]
    print("| Function |", " | ".join(dtype + target for dtype in DTYPES for target in targets), "|")
    print("|---|" + "---:|" * len(DTYPES) * len(targets))
    for name in EXACT:
        worst = []
        for dtype in DTYPES:
            operands = arguments(name, dtype, POINTS_PER_RANGE)
            exact = exact_values(name, operands)
            for options in targets.values():
                worst.append(ulp_errors(name, operands, run(name, *operands, **options), exact).max())
        print(f"| `{name}` |", " | ".join(f"{error:.1f}" for error in worst), "|", flush=True)


if __name__ == "__main__":
    main()
