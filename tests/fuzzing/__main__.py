"""Long runs: `PYTHONPATH=tests python -m fuzzing --count 100000 --jobs 2`."""

import argparse
import math
import pathlib
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from fuzzing.kernels import OPENINGS
from fuzzing.runner import Runner, generate_code_for
from fuzzing.tables import over_data
from fuzzing.transforms import rows_against_a_loop


def parse_options():
    parser = argparse.ArgumentParser("python -m fuzzing", description="Compare compiled random graphs with NumPy.")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, help="stop after this many graphs")
    parser.add_argument("--seconds", type=float, help="stop after this long; 60 unless there is a count")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes share the seeds")
    parser.add_argument("--small", action="store_true", help="only small graphs, about twice as many in the same time")
    parser.add_argument("--data", action="store_true", help="only graphs on repeated, sparse and changing data")
    parser.add_argument("--kernels", action="store_true", help="only graphs of short axes, blocks and stencils")
    parser.add_argument("--vmap", action="store_true", help="only graphs that compare vmap with a loop")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--machine", help="generate code for this kind of processor, such as sse2")
    parser.add_argument("--level", type=int, help="of LLVM's code generator; 0 runs more graphs in the same time")
    parser.add_argument("--each", type=int, default=2, help="how many failures of each kind to shrink")
    parser.add_argument("--out", type=pathlib.Path, default="fuzz-failures", help="the folder for failing cases")
    return parser.parse_args()


class Campaign:
    """Hands out seeds in order, so those that were tried are always one range."""

    def __init__(self, options):
        self.options, self.kinds, self.count, self.lock = options, Counter(), 0, threading.Lock()
        self.start = time.monotonic()
        self.deadline = self.start + (options.seconds or (math.inf if options.count else 60))

    def next_seed(self):
        with self.lock:
            if self.count == self.options.count or time.monotonic() > self.deadline:
                return None
            self.count += 1
            if self.count % 1000 == 0:
                print(f"{self.count} graphs in {time.monotonic() - self.start:.0f} s", flush=True)
            return self.options.first + self.count - 1

    def work(self):
        options = self.options
        opening = over_data if options.data else rows_against_a_loop if options.vmap else None
        with Runner(options.device, prepare=partial(generate_code_for, options.machine, options.level)) as runner:
            for seed in iter(self.next_seed, None):
                source, finding = runner.run_seed(
                    seed,
                    options.small,
                    OPENINGS[seed % len(OPENINGS)] if options.kernels else opening,
                )
                if finding:
                    self.kinds[finding.kind] += 1
                    script = runner.shrunk(source, finding, 10 if self.kinds[finding.kind] <= options.each else 0)
                    options.out.mkdir(parents=True, exist_ok=True)
                    (options.out / f"seed_{seed}.py").write_text(script)
                    print(f"seed {seed}: {finding.kind}", flush=True)


def main():
    options = parse_options()
    campaign = Campaign(options)
    with ThreadPoolExecutor(options.jobs) as pool:
        try:
            for job in [pool.submit(campaign.work) for _ in range(options.jobs)]:
                job.result()
        finally:
            campaign.deadline = 0
    summary = f"{campaign.count} graphs from seed {options.first}, {campaign.kinds.total()} failures"
    print(summary, *campaign.kinds.most_common(), sep="\n  ")
    return bool(campaign.kinds)


if __name__ == "__main__":
    sys.exit(main())
