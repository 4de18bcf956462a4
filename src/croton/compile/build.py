"""From a signature to an image: the passes, the scheduler and the back end, or else the disk cache."""

from __future__ import annotations

import dataclasses
import gc
import hashlib
import os
import pickle
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from croton.backends import store
from croton.backends.cpu import jit
from croton.backends.cpu.assemble import Image, assemble
from croton.compile.signature import Signature
from croton.config import config
from croton.graph.function_graph import Graph, intern_variables, variables_between
from croton.graph.leaves import Input, array_key
from croton.graph.limits import (
    MOST_AXES,
    MOST_NESTED_LOOPS,
    NestedBranchesError,
    too_many_axes,
    too_many_branches,
    too_many_loops,
)
from croton.graph.nodes import Interner, Node
from croton.graph.origins import current_origin
from croton.graph.variables import SharedVariable, Variable
from croton.ops.external import External
from croton.ops.loop import Loop
from croton.ops.views import with_pattern
from croton.passes.pipeline import MINIMAL, PIPELINE
from croton.schedule import schedule
from croton.schedule.program import Program

Stage = TypeVar("Stage")


def _hint(variable: Variable) -> tuple[int, ...] | None:
    """A shared variable's shape, each size rounded up to a power of two so that like models share a cache entry."""
    shape = variable.storage.shape if isinstance(variable, SharedVariable) else None
    return None if shape is None else tuple(1 << max(size - 1, 0).bit_length() for size in shape)


def check_limits(build: Build) -> None:
    """Those that were not checked as each variable was made. The scheduler finds how deeply branches nest."""
    for x in (*build.signature.inputs, *build.signature.results):
        if x.ndim > MOST_AXES:
            raise too_many_axes(x.ndim, x.origin)
    depths: dict[int, int] = {}  # by scope; a loop comes before those inside it
    for x in reversed(build.order):
        if type(x.op) is Loop:
            depths[x.op.scope] = 1 + max((depths.get(scope, 0) for scope in x.free), default=0)
            if depths[x.op.scope] > MOST_NESTED_LOOPS:
                raise too_many_loops(x.origin)


class _CollectorPause:
    """Compiling makes many objects and frees few. Scanning them again and again would make its time superlinear."""

    is_on = False

    def __enter__(self) -> None:
        if gc.isenabled():
            self.is_on = True
            gc.disable()

    def __exit__(self, *_: object) -> None:
        if self.is_on:
            gc.enable()
            self.is_on = False


_without_collector = _CollectorPause()
os.register_at_fork(after_in_child=_without_collector.__exit__)  # the thread that would end the pause is not there


class Build:
    """One compilation. Origins, in nodes and in the image, are positions in `order`."""

    def __init__(self, signature: Signature, mode: str) -> None:
        self.signature, self.mode = signature, mode
        self.order = variables_between(signature.positions, signature.results)
        self.seconds: dict[str, float] = {}  # by phase
        self.cache_hit = False

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[name] = self.seconds.get(name, 0.0) + time.perf_counter() - start

    def nodes(self) -> tuple[Graph, dict[Variable, Node]]:
        """The user's graph in the current interner, and the node for each variable."""
        signature = self.signature
        inputs: list[Node] = [Input(position, x.type, _hint(x))() for position, x in enumerate(signature.inputs)]
        leaves = {x: with_pattern(inputs[position], x.broadcastable) for x, position in signature.positions.items()}
        nodes = intern_variables(self.order, leaves)
        return Graph(tuple(inputs), tuple(nodes[x] for x in signature.results), tuple(signature.updates)), nodes

    def optimised(self) -> Graph:
        graph = dumped("interned", self.nodes()[0])
        for run in MINIMAL if self.mode == "FAST_COMPILE" else PIPELINE:
            graph = dumped(run.__name__, run(graph))
        return graph

    def program(self) -> Program:
        with Interner():
            with self.phase("optimise"):
                graph = self.optimised()
            return self.scheduled(graph)

    def scheduled(self, graph: Graph) -> Program:
        try:
            with self.phase("schedule"):
                return dumped("program", schedule(graph))
        except NestedBranchesError as error:
            raise too_many_branches(
                self.order[error.origins[0]].origin if error.origins else current_origin()
            ) from None

    def image(self) -> Image:
        with self.phase("cache"):
            key = None if config.dump else self._key()
            saved = key and store.read(key)
            if saved:
                self.cache_hit = True
                image: Image = pickle.loads(saved)
                return image
        with _without_collector:
            program = self.program()
            with self.phase("emit"):
                image, text = assemble(program, jit.host_machine())
        with self.phase("LLVM"):
            if dumped("LLVM", text):
                image.code = jit.compile_object(text, jit.host_machine(), int(self.mode != "FAST_COMPILE"))
        with self.phase("cache"):
            if key and sum(data.nbytes for data in image.constants.values()) < config.cache_megabytes << 18:
                store.write(key, pickle.dumps(image, pickle.HIGHEST_PROTOCOL))
        return image

    def _key(self) -> str | None:
        """The graph's structure, without names or origins. None if it has an Op whose code is not ours."""
        if not config.cache_megabytes:
            return None
        inputs, positions = self.signature.positions, {x: position for position, x in enumerate(self.order)}
        ops: dict[Any, int] = {}
        parts: list[Any] = [self.mode, config.floatX, jit.host_machine(), list(self.signature.updates)]
        parts += [(x.dtype, x.broadcastable, _hint(x)) for x in self.signature.inputs]
        for x in self.order:
            if x in inputs or x.known is not None:
                parts.append((inputs[x] if x in inputs else array_key(x.known), x.broadcastable))  # type: ignore[arg-type]
            else:
                parts.append((ops.setdefault(x.op, len(ops)), x.index, *[positions[y] for y in x.inputs]))
        parts.append([positions[x] for x in self.signature.results])
        described = _described(list(ops))
        return None if described is None else hashlib.sha256(repr(parts).encode() + described).hexdigest()


def _described(ops: Sequence[Any]) -> bytes | None:
    """Ops as bytes, with loops' scopes numbered in order of appearance."""
    scopes: dict[int, int] = {}
    described = []
    for op in ops:
        runs_in_python = isinstance(op, External) and op.routine is None
        if runs_in_python or not dataclasses.is_dataclass(op) or not type(op).__module__.startswith("croton."):
            return None
        fields = {field.name: getattr(op, field.name) for field in dataclasses.fields(op)}
        if "scope" in fields:
            fields["scope"] = scopes.setdefault(fields["scope"], len(scopes))
        described.append((type(op).__module__, type(op).__name__, fields))
    return repr(described).encode()


def dumped(stage: str, result: Stage) -> Stage:
    if config.dump:
        print(f"--- {stage} ---\n{result}", file=sys.stderr)
    return result
