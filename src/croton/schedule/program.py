"""A program: the one form that every back end runs and that the profiler reports on.

A scalar lives in a Slot. An array lives in a Buffer, in C order, and is given its size by a Reserve step before each
time it is made. A step reads only what earlier steps have finished.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

from croton.graph.types import Array, TensorType
from croton.schedule.expressions import Expr, Poly, reachable

Role: TypeAlias = Literal["temporary", "input", "constant", "result"]


@dataclass(eq=False)
class Slot:
    number: int
    dtype: str
    value: Any = None  # set if it is a constant

    def __repr__(self) -> str:
        return f"s{self.number}" if self.value is None else str(self.value)


@dataclass(eq=False)
class Buffer:
    number: int
    dtype: str
    role: Role = "temporary"
    data: Array | None = None  # a constant's value
    memory: Buffer | None = None  # the plan may give it the memory of a buffer that is no longer in use

    def __repr__(self) -> str:
        return f"b{self.number}"


Place: TypeAlias = Slot | Buffer


class Tensor(NamedTuple):
    """A whole array, or a scalar, with its shape."""

    place: Place
    shape: tuple[Slot, ...]
    type: TensorType


class Operation(NamedTuple):
    """One operation of the graph within a step, with its rough cost for each element."""

    name: str
    cost: int
    origins: tuple[int, ...]


@dataclass(eq=False)
class Step:
    operations: list[Operation] = field(default_factory=list, kw_only=True)

    def places(self) -> Iterator[Place]:
        """Everything that it reads or writes itself, not counting the steps inside it."""
        for value in vars(self).values():
            for part in value if isinstance(value, list) else [value]:
                if isinstance(part, Slot | Buffer):
                    yield part
                elif isinstance(part, Tensor):
                    yield from (part.place, *part.shape)

    def blocks(self) -> Sequence[list[Step]]:
        return ()


@dataclass(eq=False)
class Reserve(Step):
    """Make room for the product of `factors` elements. What the buffer held is lost, unless `keep`."""

    buffer: Buffer
    factors: list[Slot]
    keep: bool = False


@dataclass(eq=False)
class Fill(Step):
    buffer: Buffer
    value: Slot


@dataclass(eq=False)
class Copy(Step):
    """Between two slots, or two buffers of one size."""

    target: Place
    source: Place


@dataclass(eq=False)
class Move(Step):
    """A copy of a buffer that is not read again: the two may simply trade memory."""

    target: Buffer
    source: Buffer


@dataclass(eq=False)
class Sink:
    """Where a kernel puts a value. `combiner` is a scalar function's name, or None to store.

    With a combiner, `complete` says that one run of the inner loops gives the element's final value, which is stored.
    Otherwise values are combined with what the target holds.
    """

    target: Place
    offset: Expr
    value: Expr
    combiner: str | None = None
    complete: bool = False
    may_repeat: bool = False  # a scatter: any two iterations may reach the same element


class Extent(NamedTuple):
    index: int  # type: ignore[assignment]
    length: Poly


def _places_read(expressions: Sequence[Expr]) -> Iterator[Place]:
    return (expr.detail for expr in expressions if expr.kind in ("read", "load"))


@dataclass(eq=False)
class Kernel(Step):
    """A loop nest (outermost first) around scalar expressions. An index that is not among `loops` is zero."""

    loops: list[Extent]
    sinks: list[Sink]
    checks: list[Expr]
    shape: list[Poly]  # the iteration domain before loops were merged and reordered

    _expressions: list[Expr] = field(default_factory=list, init=False, repr=False)

    def expressions(self) -> list[Expr]:
        """In an order of evaluation. Ask only once the kernel is finished."""
        if not self._expressions:
            sizes = [atom for size in self.shape for atom in size.atoms]
            written = [expr for sink in self.sinks for expr in (sink.offset, sink.value)]
            self._expressions = reachable([*sizes, *self.checks, *written])
        return self._expressions

    def places(self) -> Iterator[Place]:
        yield from _places_read(self.expressions())
        yield from (sink.target for sink in self.sinks)


class Strided(NamedTuple):
    """A matrix, or a stack of them, inside a buffer: the strides are of the stack, the rows and the columns."""

    buffer: Buffer
    offset: Poly
    strides: tuple[Poly, ...]


@dataclass(eq=False)
class Gemm(Step):
    """target = scale * a @ b, plus the target itself if `accumulate`. `shape` is (stack, m, n, k)."""

    target: Buffer
    a: Strided
    b: Strided
    shape: tuple[Poly, ...]
    scale: Expr
    accumulate: bool

    def expressions(self) -> list[Expr]:
        polys = [*self.shape, *(poly for x in (self.a, self.b) for poly in (x.offset, *x.strides))]
        return reachable([self.scale, *(atom for poly in polys for atom in poly.atoms)])

    def places(self) -> Iterator[Place]:
        yield from (self.target, self.a.buffer, self.b.buffer, *_places_read(self.expressions()))


@dataclass(eq=False)
class Call(Step):
    """An External Op. Its results are reserved before it, except where it must set the slots in `open_sizes`."""

    op: Any
    arguments: list[Tensor]
    results: list[Tensor]
    open_sizes: list[Slot]


@dataclass(eq=False)
class Branch(Step):
    condition: Slot
    if_true: list[Step]
    if_false: list[Step]

    def blocks(self) -> Sequence[list[Step]]:
        return self.if_true, self.if_false


@dataclass(eq=False)
class Repeat(Step):
    """A loop. `steps_run` counts the steps that have begun, and `stop` is read after each."""

    trips: Slot
    counter: Slot
    steps_run: Slot
    stop: Slot | None
    reverse: bool
    body: list[Step]
    name: str | None

    def blocks(self) -> Sequence[list[Step]]:
        return (self.body,)


@dataclass(eq=False)
class Routine:
    """Work that is needed under unrelated conditions. `done` is cleared by a Copy before any of those is tested."""

    done: Slot
    body: list[Step]


@dataclass(eq=False)
class Ensure(Step):
    """Run a routine, unless it has run."""

    routine: Routine


@dataclass(eq=False)
class Program:
    """`setup` runs once for each workspace. `main` may fail; `commit` cannot, and alone writes to inputs.

    `updates` gives inputs their new values: a Tensor, or None where `commit` changes the input in place.
    """

    inputs: list[Tensor]
    outputs: list[Tensor]
    updates: dict[int, Tensor | None]
    main: list[Step]
    commit: list[Step]
    routines: list[Routine]
    setup: list[Step] = field(default_factory=list)

    def blocks(self) -> list[list[Step]]:
        return [self.setup, self.main, self.commit, *(routine.body for routine in self.routines)]

    def steps(self) -> Iterator[Step]:
        return (step for block in self.blocks() for step in walk(block))

    def __str__(self) -> str:
        from croton.schedule.listing import listing

        return listing(self)


def walk(block: Sequence[Step]) -> Iterator[Step]:
    """Every step of a block in order, each before the steps inside it."""
    pending = list(reversed(block))
    while pending:
        step = pending.pop()
        yield step
        for inner in reversed(step.blocks()):
            pending += reversed(inner)


def is_recurrence(step: Step) -> bool:
    """Whether a step is a loop whose body is all scalars."""
    return isinstance(step, Repeat) and all(
        (isinstance(inner, Kernel) and not inner.loops)
        or (isinstance(inner, Copy) and isinstance(inner.target, Slot))
        or isinstance(inner, Branch)
        for inner in walk(step.body)
    )
