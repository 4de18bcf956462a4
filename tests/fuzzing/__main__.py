"""Long runs: `PYTHONPATH=tests python -m fuzzing --seconds 600`."""

import argparse
import itertools
import pathlib
import sys
import time
from collections import Counter
from functools import partial

from fuzzing.runner import Runner, generate_code_for


def main():
    parser = argparse.ArgumentParser("python -m fuzzing", description="Compare compiled random graphs with NumPy.")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, help="stop after this many graphs")
    parser.add_argument("--seconds", type=float, default=60, help="stop after this long")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--machine", help="generate code for this kind of processor, such as sse2")
    parser.add_argument("--level", type=int, help="of LLVM's code generator; 0 runs more graphs in the same time")
    parser.add_argument("--each", type=int, default=2, help="how many failures of each kind to shrink")
    parser.add_argument("--out", type=pathlib.Path, default="fuzz-failures", help="the folder for failing cases")
    options = parser.parse_args()
    deadline, kinds, count = time.monotonic() + options.seconds, Counter(), 0
    with Runner(options.device, prepare=partial(generate_code_for, options.machine, options.level)) as runner:
        for seed in itertools.islice(itertools.count(options.first), options.count):
            if time.monotonic() > deadline:
                break
            source, finding = runner.run_seed(seed)
            count += 1
            if count % 1000 == 0:
                print(f"{count} graphs", flush=True)
            if finding:
                kinds[finding.kind] += 1
                script = runner.shrunk(source, finding, 10 if kinds[finding.kind] <= options.each else 0)
                options.out.mkdir(parents=True, exist_ok=True)
                (options.out / f"seed_{seed}.py").write_text(script)
                print(f"seed {seed}: {finding.kind}", flush=True)
    print(f"{count} graphs from seed {options.first}, {kinds.total()} failures", *kinds.most_common(), sep="\n  ")
    return bool(kinds)


if __name__ == "__main__":
    sys.exit(main())
