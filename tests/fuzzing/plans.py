"""A verifier of buffer plans that shares no reasoning with the planner: it follows every path through a program,
keeping track of whose value each piece of memory holds."""

from dataclasses import dataclass, field

from croton.schedule.program import (
    Branch,
    Buffer,
    Call,
    Copy,
    Ensure,
    Fill,
    Gemm,
    Kernel,
    Move,
    Repeat,
    Reserve,
    Slot,
    walk,
)


class _Broken(Exception):
    pass


def _memory(buffer):
    return buffer.memory or buffer


@dataclass
class _Facts:
    """What is true on every path to a point."""

    holds: dict = field(default_factory=dict)  # memory: the buffer whose value is in it
    ready: set = field(default_factory=set)  # slots that are set, memory that is reserved, and routines that have run
    unread: set = field(default_factory=set)  # buffers that were written and not read since
    spoiled: set = field(default_factory=set)  # those that then lost their memory, which a partial write cannot mend

    def copy(self):
        return _Facts(dict(self.holds), set(self.ready), set(self.unread), set(self.spoiled))

    def meet(self, other):
        self.holds = {memory: buffer for memory, buffer in self.holds.items() if other.holds.get(memory) is buffer}
        self.ready, self.unread = self.ready & other.ready, self.unread & other.unread
        self.spoiled |= other.spoiled


class _Verifier:
    def __init__(self, program):
        self.facts, self.writable_inputs, self.step = _Facts(), set(), "the end"
        self.routines = {routine.done: routine for routine in program.routines}
        self.left_by = {}

    def refuse(self, problem):
        raise _Broken(
            f"{problem}, at {type(self.step).__name__} {[x.name for x in getattr(self.step, 'operations', [])]}"
        )

    def read(self, *places):
        for place in places:
            if isinstance(place, Slot):
                if place.value is None and place not in self.facts.ready:
                    self.refuse(f"{place} is read before it is written")
            elif place.role != "constant":
                if (holder := self.facts.holds.get(_memory(place))) is not place or place in self.facts.spoiled:
                    self.refuse(f"{place} is read while its memory holds {holder or 'nothing'}")
                self.facts.unread.discard(place)

    def write(self, place, whole=True):
        facts = self.facts
        if isinstance(place, Slot):
            if place.value is not None:
                self.refuse(f"the constant {place} is written")
            facts.ready.add(place)
            facts.ready.discard(self.routines.get(place))
            return
        if place.role in ("constant", "input") and place not in self.writable_inputs:
            self.refuse(f"the {place.role} {place} is written")
        if place.role != "input" and _memory(place) not in facts.ready:
            self.refuse(f"{place} is written before it is reserved")
        holder = facts.holds.get(_memory(place))
        if holder is not place and holder in facts.unread:
            facts.spoiled.add(holder)
        if whole:
            facts.spoiled.discard(place)
        facts.holds[_memory(place)] = place
        facts.unread.add(place)

    def apart(self, written, read):
        for target in written:
            for other in (*written, *read):
                buffers = isinstance(target, Buffer) and isinstance(other, Buffer)
                if buffers and other is not target and _memory(other) is _memory(target):
                    self.refuse(f"{target} and {other} share memory within one step")

    def run(self, block):
        for self.step in block:
            getattr(self, next(kind for kind in _KINDS if isinstance(self.step, kind)).__name__.lower())(self.step)

    def reserve(self, step):
        self.read(*step.factors)
        self.facts.ready.add(_memory(step.buffer))
        if not step.keep:
            self.facts.holds.pop(_memory(step.buffer), None)
            self.facts.spoiled.discard(step.buffer)

    def fill(self, step):
        self.read(step.value)
        self.write(step.buffer)

    def copy(self, step):
        self.read(step.source)
        self.write(step.target)

    def move(self, step):
        self.read(step.source)
        if step.source.role in ("input", "constant"):
            self.refuse(f"the {step.source.role} {step.source} gives its memory away")
        self.facts.holds.pop(_memory(step.source))
        self.write(step.target)

    def kernel(self, step):
        accesses = [e for e in step.expressions() if e.kind in ("read", "load")]
        self.read(*(e.detail for e in accesses))
        self.read(*(sink.target for sink in step.sinks if sink.combiner and not sink.complete))
        for sink in step.sinks:
            # A kernel with no loop has loaded everything before it stores anything.
            loads = [e for e in accesses if e.kind == "load" and step.loops]
            elsewhere = [e.detail for e in loads if e.args[0] is not sink.offset]
            if sink.target in elsewhere:
                self.refuse(f"{sink.target} is read at one index and written at another")
            self.apart([sink.target], elsewhere + [other.target for other in step.sinks])
            self.write(sink.target, whole=sink.complete)

    def gemm(self, step):
        operands = [step.a.buffer, step.b.buffer, *(e.detail for e in step.expressions() if e.kind in ("read", "load"))]
        self.read(*operands, *[step.target] * step.accumulate)
        if step.target in operands:
            self.refuse(f"{step.target} is both a factor and the product")
        self.apart([step.target], operands)
        self.write(step.target)

    def call(self, step):
        self.read(*(place for x in step.arguments for place in (x.place, *x.shape)))
        self.apart([x.place for x in step.results], [x.place for x in step.arguments])
        self.facts.ready.update(step.open_sizes)
        for x in step.results:
            if set(x.shape) & set(step.open_sizes):
                self.facts.ready.add(_memory(x.place))
            self.write(x.place)

    def branch(self, step):
        self.read(step.condition)
        other = self.facts.copy()
        self.run(step.if_true)
        self.facts, other = other, self.facts
        self.run(step.if_false)
        self.facts.meet(other)

    def repeat(self, step):
        self.read(step.trips)
        self.write(step.steps_run)
        before = self.facts.copy()
        self.write(step.counter)
        for _ in range(2):  # the second step sees what the first left
            self.facts.spoiled, self.facts.unread = set(before.spoiled), self.facts.unread & before.unread
            self.run(step.body)
            self.read(*[step.stop] * (step.stop is not None))
        # After no step at all, a history is empty and so needs no contents; but nothing else was prepared.
        self.facts.ready &= before.ready

    def ensure(self, step):
        """A routine runs once, so it is followed once. On other paths it leaves what it left then."""
        routine = step.routine
        self.read(routine.done)
        if routine in self.facts.ready:
            return
        if routine in self.left_by:
            for inner in routine.body:
                if isinstance(inner, Ensure):
                    self.ensure(inner)
            holds, ready = self.left_by[routine]
            self.facts.holds |= holds
            self.facts.ready |= ready
        else:
            self.run(routine.body)
            own = {place for inner in walk(routine.body) for place in inner.places()}
            own |= {_memory(place) for place in own if isinstance(place, Buffer)}
            self.left_by[routine] = {m: b for m, b in self.facts.holds.items() if b in own}, self.facts.ready & own
        self.facts.ready.add(routine)


_KINDS = (Reserve, Fill, Copy, Move, Kernel, Gemm, Call, Branch, Repeat, Ensure)


def verify_plan(program):
    """The first fault in a program's use of memory, in words, or None."""
    verifier = _Verifier(program)
    try:
        verifier.run(program.setup)
        for x in program.inputs:
            verifier.facts.ready.update(place for place in (x.place, *x.shape) if isinstance(place, Slot))
            verifier.facts.holds[x.place] = x.place
        verifier.run(program.main)
        verifier.writable_inputs = {program.inputs[k].place for k, new in program.updates.items() if new is None}
        verifier.run(program.commit)
        results = [*program.outputs, *filter(None, program.updates.values())]
        verifier.read(*(place for x in results for place in (x.place, *x.shape)))
        buffers = [_memory(x.place) for x in results if isinstance(x.place, Buffer)]
        if len(set(buffers)) < len(buffers) or any(buffer.role in ("input", "constant") for buffer in buffers):
            verifier.refuse("a result is not in memory of its own")
    except _Broken as problem:
        return str(problem)
    return None
