"""Signs and scalar factors move to the outside of a product, where they meet and can leave a sum."""

from __future__ import annotations

from croton.graph.leaves import Literal
from croton.graph.nodes import Node
from croton.graph.value import is_float, op_of, rank
from croton.ops.elementwise import function_of
from croton.ops.scalar import div, mul, neg
from croton.passes.driver import Rules
from croton.passes.matching import number_of
from croton.passes.uses import is_decisive, is_shared

RULES = Rules()
_LARGEST_FACTOR = 2.0**20


def scaled(node: Node) -> tuple[Node, Node] | None:
    """(factor, rest) for a product of an array and one with fewer elements, or of a scalar and a constant."""
    if function_of(node) is not mul:
        return None
    for factor, rest in (node.inputs, node.inputs[::-1]):
        if rank(factor) < rank(rest) == rank(node) or (not rank(node) and number_of(factor) is not None):
            return factor, rest
    return None


def is_moderate(factor: Node) -> bool:
    """Whether a factor is a constant that can be applied earlier or later, except close to overflow or underflow."""
    number = number_of(factor)
    return number is not None and 1 / _LARGEST_FACTOR <= abs(float(number)) <= _LARGEST_FACTOR


@RULES(mul, div)
def sign_outwards(node: Node) -> Node | None:
    if not is_float(node):
        return None
    pair = scaled(node)
    for position, x in enumerate(node.inputs):
        if function_of(x) is neg and not (pair and x is pair[0]):
            operands = [x.inputs[0] if k == position else other for k, other in enumerate(node.inputs)]
            return mul(neg(pair[0]), x.inputs[0]) if pair else neg(node.op(*operands))
    return None


@RULES(neg)
def sign_into_factor(node: Node) -> Node | None:
    pair = scaled(node.inputs[0]) if is_float(node) else None
    return pair and mul(neg(pair[0]), pair[1])


@RULES(mul)
def join_factors(node: Node) -> Node | None:
    """Two factors that come at run time stay apart: their product could overflow where the whole does not."""
    outer = scaled(node) if is_float(node) and not is_decisive(node) else None
    inner = None if outer is None or is_decisive(outer[1]) else scaled(outer[1])
    if outer is None or inner is None or not (is_moderate(outer[0]) or is_moderate(inner[0])):
        return None
    joined = mul(outer[0], inner[0])
    is_safe = joined.known is None or is_moderate(joined)
    return mul(joined, inner[1]) if is_safe and _has_moderate_constants(joined) else None


def _has_moderate_constants(factor: Node) -> bool:
    """Whether the constants in a chain of joined factors are still moderate together."""
    number = 1.0
    while function_of(factor) is mul and (known := [x for x in factor.inputs if number_of(x) is not None]):
        number *= abs(float(op_of(known[0], Literal).data))
        factor = factor.inputs[factor.inputs[0] is known[0]]
    return 1 / _LARGEST_FACTOR <= number <= _LARGEST_FACTOR


@RULES(mul)
def factor_outwards(node: Node) -> Node | None:
    """Not out of a quotient, which must stay exact where it is: `(3 * x) / y` is 1 where y is 3 * x."""
    if not is_float(node) or not rank(node) or scaled(node) or is_decisive(node):
        return None
    for position, x in enumerate(node.inputs):
        pair = scaled(x)
        if pair is None or scaled(pair[1]) or not is_moderate(pair[0]):
            continue
        # A product that is smaller, is computed anyway or stays outside a loop is already in its best place.
        if rank(x) == rank(node) and x.free == node.free and not is_shared(x):
            return mul(pair[0], mul(pair[1], node.inputs[1 - position]))
    return None
