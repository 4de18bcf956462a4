"""Running cases in another process, so that a crash or a hang is one more finding."""

import ctypes
import gc
import multiprocessing
import os
import signal
import tempfile
import traceback
import warnings
from typing import NamedTuple

import croton
from croton.backends.cpu.llvm import jit
from croton.graph.evaluate import evaluate
from fuzzing.draft import NAME
from fuzzing.generate import generate
from fuzzing.oracle import Fault
from fuzzing.shrink import shrink

_PERTURB = -6


class Finding(NamedTuple):
    kind: str
    detail: str


def run_case(source):
    """What is wrong with a case, if anything. This runs it in the present process."""
    try:
        with warnings.catch_warnings(action="ignore"):
            exec(compile(source, "<case>", "exec"), {})
    except Fault as fault:
        return Finding(fault.kind, str(fault))
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        stage = "checking" if any(frame.name == "check" for frame in frames) else "building"
        return Finding(f"{type(error).__name__} in {frames[-1].name} while {stage}", traceback.format_exc(-6))
    return None


def _leaves_for(source):
    names = {}
    exec(source[: source.rindex("check(")], names)
    leaves = [x for x in names.values() if hasattr(x, "recipe")]
    calls = [{x: x.recipe.value(k) for x in leaves} for k in range(len(leaves[0].recipe.shapes) if leaves else 1)]
    found = {}
    for name, x in names.items():
        if NAME.fullmatch(name) and name[0] == "v":
            try:
                shapes = [evaluate([x], values)[0].shape for values in calls]
            except Exception:
                continue
            units = tuple(axis for axis, unit in enumerate(x.broadcastable) if unit)
            found[name] = f"argument({x.dtype!r}, {shapes}, seed={name[1:]}{f', units={units}' * bool(units)})"
    return found


def generate_code_for(machine=None, level=None):
    """For `prepare`: another of `jit.MACHINES` that this processor can run, or one level of LLVM's code generator."""
    compile_object = jit.compile_object
    if machine is not None:
        jit.host_machine = lambda: jit.MACHINES[machine]
    if level is not None:
        jit.compile_object = lambda text, machine, *_: compile_object(text, machine, level)


def _serve(connection, flags, prepare):
    # The C library now fills fresh and freed memory with a pattern, so that reading either gives wrong numbers.
    ctypes.CDLL(None).mallopt(_PERTURB, 0xAB)
    gc.freeze()
    gc.set_threshold(200_000)  # a case's objects live until it ends, so looking at them sooner is in vain
    with croton.config.change_flags(flags):
        if prepare:
            prepare()
        while request := connection.recv():
            try:
                connection.send(request[0](*request[1]))
            except Exception as error:
                connection.send(Finding(f"{type(error).__name__} in {request[0].__name__}", traceback.format_exc(-6)))


class Runner:
    """A worker process, started again whenever it dies. `prepare`, a function, runs in it first."""

    def __init__(self, device="cpu", patience=60, prepare=None):
        self._folder = tempfile.TemporaryDirectory()
        self._flags, self._prepare = {"device": device, "base_compiledir": self._folder.name}, prepare
        self._patience, self._process = patience, None
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload([__name__, "scipy.special", "scipy.linalg", "llvmlite.binding"])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stop()
        self._folder.cleanup()

    def _stop(self):
        if self._process:
            self._process.kill()
            self._process.join()
            self._connection.close()
        self._process = None

    def _ask(self, function, *arguments):
        if not self._process:
            self._connection, theirs = self._context.Pipe()
            self._process = self._context.Process(target=_serve, args=(theirs, self._flags, self._prepare), daemon=True)
            self._process.start()
            theirs.close()
        try:
            self._connection.send((function, arguments))
            if self._connection.poll(self._patience):
                return self._connection.recv()
            finding = Finding("hang", f"{function.__name__} gave no answer in {self._patience} s")
        except (EOFError, OSError):
            self._process.join()
            code = self._process.exitcode
            finding = Finding("crash", signal.strsignal(-code) if code < 0 else f"exit status {code}")
        self._stop()
        return finding

    def run(self, source):
        return self._ask(run_case, source)

    def run_seed(self, seed, small=False, opening=None):
        """The case for a seed, and what is wrong with it."""
        source = self._ask(generate, seed, small, opening)
        return ("", source) if isinstance(source, Finding) else (source, self.run(source))

    def shrunk(self, source, finding, seconds=30):
        """A short case that fails in the same way, under a comment that says how."""

        def still_fails(candidate):
            nonlocal finding
            found = self.run(candidate)
            finding = found if found and found.kind == finding.kind else finding
            return finding is found

        def leaves_for(candidate):
            found = self._ask(_leaves_for, candidate)
            return found if isinstance(found, dict) else {}

        source = shrink(source, still_fails, leaves_for, seconds) if source else ""
        return "".join(f"# {line}{os.linesep}" for line in f"{finding.detail}".splitlines()) + source
