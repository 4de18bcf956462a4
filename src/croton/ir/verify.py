"""The verifier. It checks each kernel's form, and follows every path through a program, keeping track of whose value
each piece of memory holds. It shares no reasoning with the scheduler."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from croton.ir import expr as E
from croton.ir import program as P
from croton.ir.functions import CAST, SELECT
from croton.ir.places import Buffer, Place, Slot
from croton.ir.target import Target
from croton.ir.traverse import Descent, descend, walk


class InvalidProgram(Exception):
    """A stage of the compiler has a fault."""


def _require(holds: object, problem: str) -> None:
    if not holds:
        raise InvalidProgram(problem)


def verify(program: P.Program, target: Target) -> None:
    """For a finished program. Raises `InvalidProgram` at the first fault."""
    handovers = 0
    for x in walk(*program.blocks()):
        handovers += isinstance(x, P.Handover)
        if isinstance(x, P.Kernel):
            verify_kernel(x, target)
        elif isinstance(x, P.Assignment):
            alike = type(x.source) is type(x.target) and x.source.dtype == x.target.dtype
            _require(alike, f"{x.source} does not fit {x.target}")
        elif isinstance(x, P.Repeat):
            handovers -= len(x.handovers)
            _require(
                x.handovers == list(x.body[len(x.body) - len(x.handovers) :]), "a handover is not last in its loop"
            )
    _require(not handovers, "a handover is outside a loop")
    _Paths(program).follow()


def verify_kernel(kernel: P.Kernel, target: Target) -> None:
    defined: set[E.Expr] = set()
    _verify_body(kernel.body, defined)
    _require(all(min(x.loops, default=0) >= 0 for x in kernel.body), "a value has left its inner loop")
    for _, length in kernel.loops:
        _require(all(x in defined and not x.loops for x in length.atoms), "a loop's length is not known before it")
    for sink in kernel.sinks:
        _require({sink.offset, sink.value} <= defined, f"what goes to {sink.target} is not computed")
        is_wide_sum = sink.accumulates and (sink.value.dtype, sink.target.dtype) == ("float32", "float64")
        _require(
            (sink.value.dtype == sink.target.dtype or is_wide_sum) and not sink.value.length,
            f"a value does not fit {sink.target}",
        )
        if sink.combiner and not sink.accumulates:
            _require(target.reduces_along_any_loop or kernel.is_innermost(sink), f"{sink.target} is given no start")


def _verify_body(body: Sequence[E.Expr], defined: set[E.Expr]) -> None:
    for x in body:
        _require(defined.issuperset(x.args), "an expression comes before its operand")
        _require(
            type(x) in (E.Affine, E.InnerLoop) or not any(type(y) is E.Index for y in x.args),
            "an index is outside a polynomial",
        )
        _require(0 <= x.length <= E.MOST_LOCAL_ELEMENTS, f"a local array has {x.length} elements")
        _require(_is_well_typed(x), f"the operands of a {type(x).__name__} have the wrong types")
        if type(x) is E.InnerLoop:
            _require(
                all(y.loops == x.loops | x.counter.loops for y in x.carries), "an inner loop is placed too far out"
            )
            _verify_body(x.body, {*x.args, x.counter, *x.carries})
        defined.add(x)


def _is_scalar(x: E.Expr, dtype: str) -> bool:
    return x.dtype == dtype and not x.length


def _is_well_typed(x: E.Expr) -> bool:
    match x:
        case E.Affine():
            return all(_is_scalar(atom, "int64") for atom in x.args)
        case E.Apply():
            numbers = x.args[1:] if x.function == SELECT else x.args
            keeps_dtype = x.dtype in (numbers[0].dtype, "bool") or x.function == CAST
            has_selector = x.function != SELECT or _is_scalar(x.args[0], "bool")
            return keeps_dtype and has_selector and all(_is_scalar(y, numbers[0].dtype) for y in numbers)
        case E.Check():
            return _is_scalar(x.condition, "bool") and not x.value.length and len(x.details) <= 2
        case E.Filled():
            return x.length > 0 and not x.value.length
        case E.Insert():
            return x.length > 0 and _is_scalar(x.value, x.dtype)
        case E.Extract():
            return x.array.length > 0
        case E.InnerLoop():
            types = [[(y.dtype, y.length) for y in part] for part in (x.carries, x.nexts)]
            return types[0] == types[1] and (x.stop is None or _is_scalar(x.stop, "bool"))
    return type(x) is not E.Carried


@dataclass
class _Facts:
    """What is true on every path to a point."""

    holds: dict[Buffer, Buffer] = field(default_factory=dict)  # for each memory, the buffer whose value is in it
    ready: set[Place] = field(default_factory=set)  # slots that are set, and memory that is reserved
    forced: set[Slot] = field(default_factory=set)  # the flags of thunks that have run
    unread: set[Buffer] = field(default_factory=set)  # written, and not read since
    spoiled: set[Buffer] = field(default_factory=set)  # those that then lost their memory: no partial write mends that

    def copy(self) -> _Facts:
        return _Facts(dict(self.holds), set(self.ready), set(self.forced), set(self.unread), set(self.spoiled))

    def meet(self, other: _Facts) -> None:
        self.holds = {memory: buffer for memory, buffer in self.holds.items() if other.holds.get(memory) is buffer}
        self.ready &= other.ready
        self.forced &= other.forced
        self.unread &= other.unread
        self.spoiled |= other.spoiled


class _Paths:
    def __init__(self, program: P.Program) -> None:
        self.program, self.facts = program, _Facts()
        self.writable_inputs: set[Place] = set()
        self.left_by: dict[Slot, tuple[dict[Buffer, Buffer], set[Place]]] = {}  # by each thunk that was followed

    def follow(self) -> None:
        program = self.program
        descend(self._run(program.setup))
        for x in program.inputs:
            self.facts.ready.update(place for place in (x.place, *x.shape) if isinstance(place, Slot))
            if isinstance(x.place, Buffer):
                self.facts.holds[x.place] = x.place
        descend(self._run(program.main))
        self.writable_inputs = {program.inputs[k].place for k, new in program.updates.items() if new is None}
        descend(self._run(program.commit))
        self._read(place for x in program.results for place in (x.place, *x.shape))
        buffers = [self._memory(x.place) for x in program.results if isinstance(x.place, Buffer)]
        are_fresh = len(set(buffers)) == len(buffers) and not any(x.role in ("input", "constant") for x in buffers)
        _require(are_fresh, "a result is not in memory of its own")

    def _memory(self, buffer: Buffer) -> Buffer:
        return self.program.memory.get(buffer, buffer)

    def _read(self, places: Iterable[Place]) -> None:
        for place in places:
            if isinstance(place, Slot):
                _require(place.value is not None or place in self.facts.ready, f"{place} is read before it is written")
            elif place.role != "constant":
                holder = self.facts.holds.get(self._memory(place))
                is_whole = holder is place and place not in self.facts.spoiled
                _require(is_whole, f"{place} is read while its memory holds {holder or 'nothing'}")
                self.facts.unread.discard(place)

    def _write(self, place: Place, whole: bool = True) -> None:
        facts = self.facts
        if isinstance(place, Slot):
            _require(place.value is None, f"the constant {place} is written")
            facts.ready.add(place)
            facts.forced.discard(place)
            return
        memory, is_given = self._memory(place), place.role in ("constant", "input")
        _require(not is_given or place in self.writable_inputs, f"the {place.role} {place} is written")
        _require(is_given or memory in facts.ready, f"{place} is written before it is reserved")
        if (holder := facts.holds.get(memory, place)) is not place and holder in facts.unread:
            facts.spoiled.add(holder)
        if whole:
            facts.spoiled.discard(place)
        facts.holds[memory] = place
        facts.unread.add(place)

    def _apart(self, written: Iterable[Place], others: Iterable[Place]) -> None:
        owners = {self._memory(x): x for x in written if isinstance(x, Buffer)}
        for x in (*written, *others):
            owner = owners.get(self._memory(x), x) if isinstance(x, Buffer) else x
            _require(owner is x, f"{owner} and {x} share memory within one instruction")

    def _run(self, block: P.Block) -> Descent:
        for x in block:
            if isinstance(x, P.Repeat):
                yield self._repeat(x)
                continue
            self._read(x.reads())
            if isinstance(x, P.Blocks):
                self._finish(x)
                yield from (self._run(x.body) for _ in range(2))  # the second block sees what the first left
            elif isinstance(x, P.Branch):
                other = self.facts.copy()
                yield self._run(x.if_true)
                self.facts, other = other, self.facts
                yield self._run(x.if_false)
                self.facts.meet(other)
            elif isinstance(x, P.Force):
                yield self._force(x.done)
            else:
                self._finish(x)

    def _finish(self, x: P.Instruction) -> None:
        """All but the reading of its operands."""
        facts = self.facts
        match x:
            case P.Reserve():
                facts.ready.add(self._memory(x.buffer))
                if not x.keep:
                    facts.holds.pop(self._memory(x.buffer), None)
                    facts.spoiled.discard(x.buffer)
                return
            case P.Kernel():
                self._read(sink.target for sink in x.sinks if sink.accumulates)
                for sink in x.sinks:
                    elsewhere = [load.buffer for load in x.loads if x.loops and load.offset is not sink.offset]
                    _require(sink.target not in elsewhere, f"{sink.target} is read at one index and written at another")
                    self._apart([sink.target], [*elsewhere, *x.writes()])
                    self._write(sink.target, whole=sink.start is P.Start.IDENTITY)
                return
            case P.Move(source=Buffer() as source):
                _require(source.role not in ("input", "constant"), f"the {source.role} {source} gives its memory away")
                del facts.holds[self._memory(source)]
            case P.Gemm():
                self._read([x.target] * x.accumulate)
                _require(x.target not in x.reads(), f"{x.target} is both a factor and the product")
                self._apart(x.writes(), x.reads())
            case P.Call():
                self._apart(x.writes(), x.reads())
                opened = [y.place for y in x.results if not set(y.shape).isdisjoint(x.open_sizes)]
                facts.ready.update(self._memory(place) for place in opened if isinstance(place, Buffer))
        for place in x.writes():
            self._write(place)

    def _repeat(self, loop: P.Repeat) -> Descent:
        self._read([loop.trips])
        self._write(loop.steps_run)
        before = self.facts.copy()
        self._write(loop.counter)
        for _ in range(2):  # the second step sees what the first left
            self.facts.spoiled, self.facts.unread = set(before.spoiled), self.facts.unread & before.unread
            yield self._run(loop.body)
            self._read(loop.reads())
        # After no step at all, a history is empty and so needs no contents; but nothing else was prepared.
        self.facts.ready &= before.ready
        self.facts.forced &= before.forced

    def _force(self, done: Slot) -> Descent:
        """A thunk runs once, so it is followed once. On other paths it leaves what it left then."""
        if done in self.facts.forced:
            return
        body = self.program.thunks[done]
        if done in self.left_by:
            yield from (self._force(x.done) for x in body if isinstance(x, P.Force))
            holds, ready = self.left_by[done]
            self.facts.holds |= holds
            self.facts.ready |= ready
        else:
            yield self._run(body)
            own = {place for x in walk(body) for place in x.places()}
            own |= {self._memory(place) for place in own if isinstance(place, Buffer)}
            self.left_by[done] = {m: x for m, x in self.facts.holds.items() if x in own}, self.facts.ready & own
        self.facts.forced.add(done)
