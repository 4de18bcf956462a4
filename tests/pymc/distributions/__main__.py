"""Check PyMC's distributions against mpmath. From the repository's root: python -m tests.pymc.distributions

FAIL marks wrong numbers. PYMC marks those where PyMC's formula, evaluated exactly, is itself not the truth.
"""

import argparse
import collections
import sys
import time
from fnmatch import fnmatchcase

from .cases import CASES
from .judge import Judge
from .routes import ROUTES


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["*"], help="distributions, such as Gamma or 'Half*'")
    parser.add_argument("--form", nargs="+", default=["*"], help=" ".join(sorted({form for _, form in CASES})))
    parser.add_argument("--route", nargs="+", default=["sample", "mode"], choices=ROUTES, help="peer is PyTensor's VM")
    parser.add_argument("--show", type=int, default=3, help="how many wrong numbers to print on a line")
    options = parser.parse_args()
    totals = collections.Counter()
    for name, form in CASES:
        if not all(any(fnmatchcase(x, y) for y in ys) for x, ys in ((name, options.names), (form, options.form))):
            continue
        judge = Judge(name, form)
        for route in options.route:
            checks, ours, pymcs = judge.verdict(route)
            totals.update(cases=1, failing=1 if ours else 0, checks=checks, wrong=len(ours), pymcs=len(pymcs))
            for mark, lines in (("FAIL", ours), ("PYMC", pymcs)):
                if lines:
                    print(
                        mark, name, form, route, f"{len(lines)}/{checks}:", "; ".join(lines[: options.show]), flush=True
                    )
    print(
        "{failing} of {cases} cases fail; {wrong} of {checks} numbers are wrong,".format_map(totals),
        f"and {totals['pymcs']} more are PyMC's own; {time.process_time():.0f} s of processor time",
    )
    return bool(totals["failing"]) or not totals["cases"]


sys.exit(main())
