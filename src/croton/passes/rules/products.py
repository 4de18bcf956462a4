"""Signs and scalar factors move to the outside of a product, where they meet and can leave a sum."""

from __future__ import annotations

from typing import Any

from croton.graph.nodes import Node
from croton.graph.value import is_float
from croton.ops.elementwise import function_of
from croton.ops.scalar import div, mul, neg
from croton.passes.driver import Rules
from croton.passes.matching import number_of, rank
from croton.passes.uses import is_rounded, is_shared

RULES = Rules()
# In a long product the factors keep each other in range, so only so much is gathered in one place.
_MOST_FACTORS = 4
_LARGEST_FACTOR = 2.0**20


def scaled(node: Node) -> tuple[Node, Node] | None:
    """(factor, rest) for a product of an array and one with fewer elements, or of a scalar and a constant."""
    if function_of(node) is not mul:
        return None
    for factor, rest in (node.inputs, node.inputs[::-1]):
        if rank(factor) < rank(rest) == rank(node) or (not rank(node) and number_of(factor) is not None):
            return factor, rest
    return None


def _is_moderate(*factors: Node) -> bool:
    number, count, pending = 1.0, 0, list(factors)
    while pending and count <= _MOST_FACTORS:
        x = pending.pop()
        if (value := number_of(x)) is not None:
            number *= abs(float(value))
        elif function_of(x) in (mul, neg):
            pending += x.inputs
        else:
            count += 1
    return count <= _MOST_FACTORS and 1 / _LARGEST_FACTOR <= number <= _LARGEST_FACTOR


def _fit(a: Node, b: Node, whole: Node) -> bool:
    """Whether the product of two factors is still smaller than the whole, and safe to take."""
    axes = sum(not all(units) for units in zip(*[x.broadcastable for x in (a, b) if x.ndim]))
    return (axes < rank(whole) or not axes) and _is_moderate(a, b)


@RULES(mul, div)
def sign_outwards(node: Node) -> Any:
    if not is_float(node):
        return None
    pair = scaled(node)
    for position, x in enumerate(node.inputs):
        if function_of(x) is neg and not (pair and x is pair[0]):
            operands = [x.inputs[0] if k == position else other for k, other in enumerate(node.inputs)]
            return mul(neg(pair[0]), x.inputs[0]) if pair else neg(node.op(*operands))
    return None


@RULES(neg)
def sign_into_factor(node: Node) -> Any:
    pair = scaled(node.inputs[0]) if is_float(node) else None
    return pair and mul(neg(pair[0]), pair[1])


@RULES(mul)
def join_factors(node: Node) -> Any:
    outer = scaled(node) if is_float(node) and not is_rounded(node) else None
    inner = outer and scaled(outer[1])
    return mul(mul(outer[0], inner[0]), inner[1]) if outer and inner and _fit(outer[0], inner[0], node) else None


@RULES(mul, div)
def factor_outwards(node: Node) -> Any:
    if not is_float(node) or not rank(node) or scaled(node) or is_rounded(node):
        return None
    for position, x in enumerate(node.inputs if node.op.function is mul else node.inputs[:1]):
        pair = scaled(x)
        if pair is None or pair[0].ndim or scaled(pair[1]) or not _is_moderate(pair[0]):
            continue
        # A product that is smaller, is computed anyway or stays outside a loop is already in its best place.
        if rank(x) == rank(node) and x.free == node.free and not is_shared(x):
            return mul(pair[0], node.op(*[pair[1] if k == position else y for k, y in enumerate(node.inputs)]))
    return None
