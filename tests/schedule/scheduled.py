"""A formula compiled once, with the program that a given call runs."""

import numpy as np
from routines.both_ways import BothWays

import croton
from croton.ir import program as P
from croton.ir.traverse import walk
from croton.ir.verify import verify


def normal(*shape, dtype="float64", seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(dtype)


def find(kind, *blocks):
    return [x for x in walk(*blocks) if type(x) is kind]


def kernels(*blocks):
    """Those on arrays."""
    return [x for x in find(P.Kernel, *blocks) if x.loops]


def outcome(function, *arrays):
    try:
        return function(*arrays)
    except (ValueError, IndexError, ZeroDivisionError, AssertionError) as error:
        return error


class Compiled(BothWays):
    @property
    def versions(self):
        return self.native._runner.executable.versions

    def program(self, *arrays):
        runner = self.native._runner
        program = runner.build.program(runner.target, runner.executable.assumptions(list(map(np.asarray, arrays))))
        verify(program, runner.target)
        return program

    def kinds(self, *arrays):
        """Of the entries that the back end made for this call."""
        general = self.native._runner.executable
        key = general.key(list(map(np.asarray, arrays)))
        return [x.kind for x in (general if key is None else general.version(key)).descriptions]

    def check_threads(self, *arrays):
        results = []
        for threads in (1, 2, 3):
            with croton.config.change_flags(threads=threads):
                results.append([x.tobytes() for x in self.native(*arrays)])
        assert results[0] == results[1] == results[2]
