"""The interface of a primitive."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeAlias

from numpy.typing import ArrayLike

from croton.config import config
from croton.graph.evaluate import compute_test_values
from croton.graph.purposes import Purpose
from croton.graph.types import TensorType
from croton.graph.value import Computed, V, Value
from croton.graph.variables import Apply
from croton.stored import stored_value

if TYPE_CHECKING:  # a node has an Op, and an Op's rules take nodes
    from croton.graph.nodes import Interner, Node
    from croton.ir.target import Target

Positions: TypeAlias = Sequence[int]  # among an Op's inputs


class _Building(threading.local):
    interner: Interner | None = None


building = _Building()
PRIMITIVES: dict[str, type[Op]] = {}  # by their names in stored graphs, which never change


@contextmanager
def as_the_user_builds() -> Iterator[None]:
    """Make users' variables, without test values, even in the middle of compiling."""
    interner, building.interner = building.interner, None
    try:
        with config.change_flags(compute_test_value="off"):
            yield
    finally:
        building.interner = interner


class Sizes(NamedTuple):
    """What the compiler knows of a result before it is computed."""

    shape: Sequence[Node | None]  # int64 scalars, never negative; None is a size that only running the Op gives
    needs: Sequence[Node] = ()  # checks and positions that must be worked out first


class Op:
    """A primitive, with all its rules. Ops with equal attributes are equal, and none of them knows about memory.

    Calling one makes a user's variable, or an interned node inside `with Interner():`. A rule that takes `V` serves
    both. An Op with one result defines the singular form of a rule; one with several overrides the plural. Every
    default is safe: leaving out a trait may cost speed, but never gives a wrong number.
    """

    def __init_subclass__(cls, name: str | None = None) -> None:
        """A class that is only a base for others has no name."""
        if name is not None:
            PRIMITIVES[name] = stored_value(name)(cls)

    def __call__(self, *inputs: V) -> V:
        return self.apply(inputs)[0]

    def apply(self, inputs: Sequence[V]) -> Sequence[V]:
        """All the results of this Op."""
        # Whether the values are nodes or variables follows from the interner, which no static type can say.
        if building.interner is not None:
            return building.interner.apply(self, inputs)  # type: ignore[arg-type, return-value]
        outputs = [type_.variable_class(type_) for type_ in self.result_types(*inputs)]
        Apply(self, inputs, outputs)  # type: ignore[arg-type]
        if config.compute_test_value != "off":
            compute_test_values(outputs)
        return outputs  # type: ignore[return-value]

    def _primitive_for(self, node: Apply) -> Op:
        """What stands for this Op in the compiler. Users' Ops answer too."""
        return self

    def __str__(self) -> str:
        return type(self).__name__

    @property
    def title(self) -> str:
        """What a profile calls it."""
        return str(self)

    @property
    def purpose(self) -> Purpose:
        return Purpose.COMPUTE

    # Types and sizes. Each Op names its own inputs, which only `*inputs: Any` allows.

    def result_type(self, *inputs: Any) -> TensorType:
        raise NotImplementedError

    def result_types(self, *inputs: Value) -> Sequence[TensorType]:
        return (self.result_type(*inputs),)

    def sizes(self, *inputs: Any) -> Sizes:
        raise NotImplementedError

    def result_sizes(self, *inputs: Node) -> Sequence[Sizes]:
        return (self.sizes(*inputs),)

    def open_size(self, result: Node) -> Node | None:
        """What stands for a size that `result_sizes` left open. By default it is read from the array."""
        return None

    def fold(self, *inputs: Any) -> Node | None:
        """An existing or plainer node with the same value, type and checks. It keeps symbolic sizes canonical."""
        return None

    def shape_advice(self, lengths: Sequence[int]) -> str | None:
        """What a user should do when two of its operands' lengths, which must agree, do not."""
        return None

    def scopes(self, of_inputs: frozenset[int]) -> frozenset[int]:
        """The loops whose step the results change with."""
        return of_inputs

    # Evaluation.

    def evaluate(self, *arrays: Any) -> ArrayLike:
        """The result by NumPy. It may be a view of an operand, and never writes to one."""
        raise NotImplementedError

    def run(self, outputs: Sequence[Value], values: Computed) -> Sequence[ArrayLike]:
        """All the results, given the values of the inputs that `demand` asked for."""
        return (self.evaluate(*(values[x] for x in outputs[0].inputs)),)

    def demand(self, inputs: Sequence[V], values: Computed) -> Sequence[V]:
        """The inputs whose values `run` needs, as far as the values so far can tell."""
        return inputs

    # Derivatives. None stands for zero, coming in and going out.

    def connected(self, inputs: Sequence[Value]) -> Positions:
        """The inputs that a derivative passes through: not sizes or indices."""
        return range(len(inputs))

    def derivative(self, adjoint: V, position: int, output: V) -> V:
        """The adjoint of `output.inputs[position]`. If that input was stretched, the caller sums it back."""
        raise NotImplementedError

    def derivatives(
        self, adjoints: Sequence[V | None], positions: Positions, outputs: Sequence[V]
    ) -> Sequence[V | None]:
        """The adjoints of the inputs at `positions`."""
        (adjoint,) = adjoints
        return [None if adjoint is None else self.derivative(adjoint, k, outputs[0]) for k in positions]

    def tangents(self, tangents: Sequence[V | None], outputs: Sequence[V]) -> Sequence[V | None] | None:
        """The results' tangents, given the inputs' in their own types, of which one at least is not zero.

        None in place of the list leaves it to forward mode, which goes by `linear_inputs`, or else by `derivatives`.
        """
        return None

    # Batching.

    # How many of the first inputs may differ from case to case in the batched form. None is all of them.
    batches_inputs: ClassVar[int | None] = 0

    def can_batch(self, inputs: Sequence[Value], batched: Sequence[bool]) -> bool:
        """Whether there is a better form than a loop over the cases. The inputs are those of one case."""
        return self.batches_inputs is None or not any(batched[self.batches_inputs :])

    def batched_result(self, inputs: Sequence[V], batched: Sequence[bool], count: V) -> V:
        raise NotImplementedError

    def batched_results(self, inputs: Sequence[V], batched: Sequence[bool], count: V) -> Sequence[V]:
        return (self.batched_result(inputs, batched, count),)

    def batch(self, case: Sequence[V], stacks: Sequence[V | None], count: V) -> Sequence[V] | None:
        """The results for `count` cases, stacked along a new first axis. None if only a loop can give them.

        `case` has the inputs of one case. `stacks` has all the cases of each input that differs between them.
        """
        batched = [stack is not None for stack in stacks]
        if not self.can_batch(case, batched):
            return None
        return self.batched_results([x if stack is None else stack for x, stack in zip(case, stacks)], batched, count)

    # Decomposition.

    def decompose(self, node: Node, target: Target) -> Node | None:
        """The node in plainer primitives, or None if the target does best with it as it is."""
        return None

    def runs_whole(self, node: Node) -> bool:
        """Whether every back end can run it undecomposed, so that `decompose` only saves time."""
        return False

    # Traits. A subclass may set any of them as a plain attribute.

    # Whether it may be run while compiling, when its inputs are constants.
    foldable: ClassVar[bool] = True
    # Whether the passes then do so. Some Ops cost less than their results would, or fold themselves.
    precomputed: ClassVar[bool] = True
    # Whether it gives its first input's memory with other strides, and checks nothing but scalars.
    is_strided: ClassVar[bool] = False
    # Whether working out its sizes works out all of its operands'.
    checks_operand_sizes: ClassVar[bool] = False
    # Whether its result is an integer that is never negative.
    is_count: ClassVar[bool] = False
    # Whether it hides work whose derivative may be infinite.
    is_opaque: ClassVar[bool] = False

    @property
    def can_fail(self) -> bool:
        """Whether running it can raise. Such work is never moved to where it might not have run."""
        return False

    @property
    def modes_agree(self) -> bool:
        """Whether forward and reverse mode are sure to give one Jacobian. A user's rule need not be linear."""
        return True

    @property
    def is_wrapper(self) -> bool:
        """Whether it only dresses its first input, in a way that the front end may add unasked."""
        return False

    @property
    def selects(self) -> bool:
        """Whether an operand's element, even a NaN, may leave no trace in the result."""
        return False

    @property
    def accumulates(self) -> bool:
        """Whether an element of the result combines many of the operands', in an order that is not fixed."""
        return False

    @property
    def is_exact(self) -> bool:
        """Whether it never rounds. An Op whose `moved_inputs` say so need not repeat it here."""
        return False

    @property
    def addends(self) -> Positions:
        """The inputs that, where they have the result's shape, are added to it as they are."""
        return ()

    def is_costly(self, inputs: Sequence[Value]) -> bool:
        """Whether reading a stored result is quicker than computing it again."""
        return False

    def is_nonnegative(self, operands: Iterable[bool]) -> bool:
        """Whether an integer result cannot be negative, given that of each operand."""
        return False

    def strict_inputs(self, inputs: Sequence[V]) -> Sequence[V]:
        """The inputs that are computed whenever the result is."""
        return inputs

    def sizing_inputs(self, inputs: Sequence[Value]) -> Positions:
        """The inputs whose elements, and not only whose shapes, may decide the results' shapes."""
        return range(len(inputs))

    def moved_inputs(self, inputs: Sequence[Value]) -> Positions:
        """The inputs whose elements it only moves or picks. Any function of those can be taken before the Op."""
        return ()

    def linear_inputs(self, inputs: Sequence[Value]) -> Sequence[Positions]:
        """Groups of inputs. The result is linear in each group as a whole, while the other inputs stay fixed."""
        return ()
