"""The interface of a primitive."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from croton.config import config
from croton.graph.evaluate import compute_test_values
from croton.graph.types import Array, TensorType
from croton.graph.value import V, Value
from croton.graph.variables import Apply
from croton.stored import stored_value

if TYPE_CHECKING:
    from croton.graph.nodes import Interner, Node


class _Building(threading.local):
    interner: Interner | None = None


building = _Building()
PRIMITIVES: dict[str, type[Op]] = {}  # by their names in stored graphs, which never change


class Sizes(NamedTuple):
    """What the compiler knows of a result before it is computed."""

    shape: Sequence[Node | None]  # int64 scalars, never negative; None is a size that only running the Op gives
    needs: Sequence[Node] = ()  # checks and positions that must be worked out first


class Op:
    """A primitive. Ops with equal attributes are equal, and none of them knows about memory.

    Calling one makes a user's variable, or an interned node inside `with Interner():`.
    """

    # Whether running it can raise. Such work is never moved to where it might not have run.
    can_fail: ClassVar[bool] = False
    # Whether it may be run while compiling, when its inputs are constants.
    foldable: ClassVar[bool] = True

    def __init_subclass__(cls, name: str | None = None) -> None:
        """A class that is only a base for others has no name."""
        if name is not None:
            PRIMITIVES[name] = stored_value(name)(cls)

    def __call__(self, *inputs: V) -> V:
        return self.apply(inputs)[0]

    def apply(self, inputs: Sequence[V]) -> Sequence[V]:
        """All the results of this Op."""
        if building.interner is not None:
            return building.interner.apply(self, inputs)  # type: ignore[arg-type, return-value]
        outputs: list[Any] = [type_.variable_class(type_) for type_ in self.result_types(*inputs)]
        Apply(self, inputs, outputs)  # type: ignore[arg-type]
        if config.compute_test_value != "off":
            compute_test_values(outputs)
        return outputs

    def __str__(self) -> str:
        return type(self).__name__

    # An Op with one result defines the singular form of each rule; one with several overrides the plural.

    def result_type(self, *inputs: Any) -> TensorType:
        raise NotImplementedError

    def result_types(self, *inputs: Any) -> Sequence[TensorType]:
        return (self.result_type(*inputs),)

    def sizes(self, *inputs: Any) -> Sizes:
        raise NotImplementedError

    def result_sizes(self, *inputs: Any) -> Sequence[Sizes]:
        return (self.sizes(*inputs),)

    def evaluate(self, *arrays: Any) -> Any:
        """The result by NumPy. It may be a view of an operand, and never writes to one."""
        raise NotImplementedError

    def run(self, outputs: Sequence[Value], values: Mapping[Any, Array]) -> Sequence[Any]:
        """All the results, given the values of the inputs that `demand` asked for."""
        return (self.evaluate(*(values[x] for x in outputs[0].inputs)),)

    def demand(self, inputs: Sequence[V], values: Mapping[Any, Array]) -> Sequence[V]:
        """The inputs whose values `run` needs, as far as the values so far can tell."""
        return inputs

    def connected(self, inputs: Sequence[Value]) -> Sequence[int]:
        """The positions of the inputs that a gradient can reach: not sizes or indices."""
        return range(len(inputs))

    def derivative(self, adjoint: V, position: int, output: V) -> V:
        """The adjoint of `output.inputs[position]`, with that input's rank and shape."""
        raise NotImplementedError

    def derivatives(
        self, adjoints: Sequence[V | None], positions: Sequence[int], outputs: Sequence[V]
    ) -> list[V | None]:
        """The adjoints of the inputs at `positions`. None stands for zero, coming in and going out."""
        (adjoint,) = adjoints
        return [None if adjoint is None else self.derivative(adjoint, k, outputs[0]) for k in positions]

    def batch(self, inputs: Sequence[Node], batched: Sequence[bool], count: Node) -> Node | None:
        """The result for `count` cases at once, stacked along a new first axis as the `batched` inputs are.

        None says that this case has no batched form.
        """
        raise NotImplementedError

    def fold(self, *inputs: Any) -> Node | None:
        """An existing or plainer node with the same value, type and checks. It keeps symbolic sizes canonical."""
        return None

    def shape_advice(self, lengths: Sequence[int]) -> str | None:
        """What a user should do when two of its operands' lengths, which must agree, do not."""
        return None

    def scopes(self, of_inputs: frozenset[int]) -> frozenset[int]:
        """The loops whose step the results change with."""
        return of_inputs
