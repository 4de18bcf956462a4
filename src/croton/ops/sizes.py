"""Arithmetic on the compiler's symbolic sizes, kept in a form in which equal sizes are mostly one node."""

from __future__ import annotations

from collections.abc import Iterable
from operator import attrgetter

from croton.graph.faults import Fault
from croton.graph.leaves import constant_node
from croton.graph.nodes import Node
from croton.graph.traverse import rebuild
from croton.ops import scalar
from croton.ops.agreement import Same, atoms, is_nonnegative, static_size
from croton.ops.checks import require
from croton.ops.elementwise import Map, function_of


def integer(number: int) -> Node:
    return constant_node(number, "int64")


def factors(size: Node) -> tuple[int, list[Node]]:
    """A size as a number times other sizes, those in a fixed order."""
    number, rest, pending = 1, [], [size]
    while pending:
        part = pending.pop()
        function = function_of(part)
        if (known := static_size(part)) is not None:
            number *= known
        elif function is scalar.times or (function is scalar.mul and all(map(is_nonnegative, part.inputs))):
            pending += part.inputs
        else:
            rest.append(part)
    return number, sorted(rest, key=attrgetter("serial"))


def product(sizes: Iterable[Node]) -> Node:
    number = 1
    parts: list[Node] = []
    for size in sizes:
        coefficient, rest = factors(size)
        number, parts = number * coefficient, parts + rest
    parts.sort(key=attrgetter("serial"))
    if number != 1 or not parts:
        parts.append(integer(min(number, scalar.LARGEST_SIZE)))
    result = parts[0]
    for part in parts[1:]:
        result = scalar.times(result, part)
    result.is_size = True
    return result


def quotient(total: Node, divisor: Node) -> Node:
    """`total // max(divisor, 1)`, with common factors cancelled where both are products."""
    (top, above), (bottom, below) = factors(total), factors(divisor)
    for part in below:
        if part not in above:
            break
        above.remove(part)
    else:
        if bottom and top % bottom == 0:
            return product([integer(top // bottom), *above])
    return scalar.floordiv(total, scalar.maximum(divisor, 1))


def as_size(number: Node) -> Node:
    """An int64 scalar as the length of an axis, checked unless it cannot be negative."""
    if is_nonnegative(number):
        return product([number]) if function_of(number) is scalar.mul else number
    size = require(
        number, scalar.ge(number, 0), Fault(ValueError, "An axis cannot have the negative length {}."), number
    )
    size.is_size = True  # or each rule that states this size again would add one more check
    return size


def unchecked(size: Node, depth: int = 6) -> Node:
    """The same size without the checks that it equals others, for use where those checks need not hold."""
    if type(size.op) is Same:
        return unchecked(
            min(atoms(size) if len(atoms(size)) > 1 else size.inputs, key=lambda x: x.known is None), depth
        )
    if type(size.op) is Map and depth:
        return rebuild(size, [unchecked(x, depth - 1) for x in size.inputs])[0]
    return size
