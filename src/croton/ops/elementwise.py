"""Map, which applies a scalar function to every element, and the machinery of the table of such functions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, overload

import numpy as np

from croton.config import config
from croton.graph.faults import Fault, Site
from croton.graph.leaves import constant, literal_value
from croton.graph.nodes import Node
from croton.graph.op import Sizes
from croton.graph.types import FLOATS, Array, TensorType
from croton.graph.value import V, Value
from croton.graph.variables import Variable
from croton.ir.builder import Builder
from croton.ir.expr import Expr
from croton.ir.functions import Intrinsic
from croton.ops.agreement import broadcast_advice, broadcast_shape, check_broadcast, is_nonnegative, joint_pattern
from croton.ops.lowering import Elementwise, Indexer, Position
from croton.ops.transpose import pad_left, with_batch_axis
from croton.stored import Reduced, loader, record, unknown

Kind = Literal["arithmetic", "division", "floating", "comparison", "bitwise", "select"]
TABLE: dict[str, ScalarFunction] = {}
COSTLY = 20  # the cost of exp and its kin


class Precondition(NamedTuple):
    """What a function of two integers requires of them. Those two fill the fault's message."""

    fault: Fault
    holds: Callable[[Builder, Expr, Expr], Expr]


@dataclass(frozen=True, eq=False)
class ScalarFunction:
    """One row of the table. Calling it promotes dtypes and pads ranks; a Python number takes its neighbour's dtype.

    `partials` has an entry for each operand: a function of (adjoint, result, *operands) that gives the operand's
    adjoint before broadcast axes are summed, or None where that is zero. `cost` is in vector instructions, roughly.
    """

    name: str
    kind: Kind
    numpy: Callable[..., Any]
    partials: tuple[Callable[..., Any] | None, ...]
    cost: int = 1
    precondition: Precondition | None = None

    def __post_init__(self) -> None:
        TABLE[self.name] = self

    @functools.cached_property
    def intrinsic(self) -> Intrinsic:
        return Intrinsic(self.name, self.numpy, self.cost)

    def __reduce__(self) -> Reduced:
        return record("scalar_function", name=self.name)

    def __repr__(self) -> str:
        return self.name

    @overload
    def __call__(self, *operands: Variable | float) -> Variable: ...
    @overload
    def __call__(self, *operands: Any) -> Any: ...
    def __call__(self, *operands: Any) -> Any:
        selector = [cast(operands[0], "bool")] if self.kind == "select" else []
        numbers = operands[len(selector) :]
        dtype = _working_dtype(self.kind, tuple([x.dtype for x in numbers if isinstance(x, Value)]), config.floatX)
        if dtype[0] != "f" and any(isinstance(x, float) for x in numbers):
            dtype = config.floatX
        if self.kind == "bitwise" and dtype[0] == "f":
            raise TypeError(f"{self.name} works on bools and integers, but its operands combine to {dtype}.")
        values = selector + [cast(x, dtype) if isinstance(x, Value) else constant(x, dtype) for x in numbers]
        if ndim := max([x.ndim for x in values]):
            values = [pad_left(x, ndim) if x.ndim else x for x in values]
        return _map(self, "bool" if self.kind == "comparison" else dtype)(*values)


@loader("scalar_function")
def function_named(name: str) -> ScalarFunction:
    if name not in TABLE:
        raise unknown(f"the scalar function {name!r}")
    return TABLE[name]


@functools.cache
def _working_dtype(kind: Kind, dtypes: tuple[str, ...], default_float: str) -> str:
    if not dtypes:
        return default_float
    common = np.result_type(*dtypes)
    if common.kind != "f" and kind == "division":
        return default_float
    return np.result_type(common, "float32").name if kind == "floating" else common.name


@dataclass(frozen=True)
class Map(Elementwise, name="map"):
    """Operands share one dtype (a selector is bool), and each has the result's rank or rank 0."""

    function: ScalarFunction
    dtype: str

    def __str__(self) -> str:
        return f"cast to {self.dtype}" if self.is_wrapper else self.function.name

    @property
    def is_wrapper(self) -> bool:
        return self.function is CAST

    @property
    def can_fail(self) -> bool:  # type: ignore[override]
        return self.function.precondition is not None and self.dtype not in FLOATS

    @property
    def cost(self) -> int:
        return self.function.cost

    def result_type(self, *inputs: Value) -> TensorType:
        return TensorType(self.dtype, joint_pattern(inputs))

    def sizes(self, *inputs: Node) -> Sizes:
        return Sizes(broadcast_shape(inputs))

    def evaluate(self, *arrays: Array) -> Array:
        return np.asarray(self.function.numpy(*arrays)).astype(self.dtype, copy=False)

    def run(self, outputs: Sequence[Value], values: Any) -> Sequence[Any]:
        check_broadcast(outputs[0].inputs, values)
        return super().run(outputs, values)

    def element(self, node: Node, position: Position, at: Indexer) -> Expr:
        operands, needed = [at.operand(x, position) for x in node.inputs], self.function.precondition
        if needed and self.can_fail:
            holds = needed.holds(at.builder, *operands)
            operands[0] = at.builder.check(operands[0], holds, Site(needed.fault, node.origins), *operands)
        return at.builder.apply(self.function.intrinsic, self.dtype, *operands)

    def shape_advice(self, lengths: Sequence[int]) -> str:
        return broadcast_advice(lengths)

    def partial(self, adjoint: V, position: int, output: V) -> V | None:
        """An operand's adjoint, still with the result's shape. None is zero."""
        rule = self.function.partials[position]
        return rule and rule(adjoint, output, *output.inputs)

    def batch(self, inputs: Sequence[Node], batched: Sequence[bool], count: Node) -> Node:
        ndim = max(x.ndim - flag for x, flag in zip(inputs, batched))
        return self(*[with_batch_axis(x, flag, ndim) if flag or x.ndim else x for x, flag in zip(inputs, batched)])

    def fold(self, *inputs: Node) -> Node | None:
        if any(x.ndim for x in inputs):
            return None
        # A costly function of a constant waits for the passes, which may need no value of it: log(exp(800.0)).
        is_costly = self.function.cost >= COSTLY and self.dtype[0] == "f"
        if all(x.known is not None for x in inputs) and not is_costly:
            try:
                with np.errstate(all="ignore"):
                    folded: Node = constant(self.evaluate(*[x.known for x in inputs]))  # type: ignore[arg-type]
            except (ArithmeticError, ValueError, IndexError):
                return None  # it raises if and when it runs
            return folded
        return _fold_size(self.function.name, *inputs) if self.dtype == "int64" and len(inputs) == 2 else None


def _fold_size(name: str, a: Node, b: Node) -> Node | None:
    """The identities that keep shape arithmetic short."""
    if name in ("add", "mul", "maximum", "minimum") and a.known is not None:
        a, b = b, a
    number = None if b.known is None else int(b.known)
    if (name in ("add", "sub") and number == 0) or (name in ("mul", "floordiv") and number == 1):
        return a
    if name in ("maximum", "minimum") and a is b:
        return a
    return a if name == "maximum" and number is not None and number <= 0 and is_nonnegative(a) else None


_map = functools.cache(Map)

# A gradient keeps its own dtype through a cast, as in Theano.
CAST = ScalarFunction("cast", "arithmetic", lambda x: x, (lambda g, y, x: g,))


def cast(x: V, dtype: str) -> V:
    if x.dtype == dtype:
        return x
    if x.ndim == 0 and (number := literal_value(x)) is not None:
        with np.errstate(all="ignore"):
            converted: V = constant(number.astype(dtype))
        return converted
    return _map(CAST, dtype)(x)


def function_of(value: Value) -> ScalarFunction | None:
    """The scalar function that made a value, if one did."""
    op = value.op
    return op.function if type(op) is Map else None
