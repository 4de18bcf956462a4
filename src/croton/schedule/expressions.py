"""The scalar expressions inside a kernel, and the polynomials that address memory."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Any, Literal, TypeAlias

import numpy as np

Kind: TypeAlias = Literal["constant", "index", "read", "affine", "load", "call", "check"]
_serial = attrgetter("serial")


class Expr:
    """One scalar of a kernel. What `detail` holds depends on the kind:

    constant: the number.  index: the loop's number.  read: the Slot.  affine: a Poly, whose atoms are `args`.
    load: the Buffer; `args` is one affine offset, in elements.  call: a scalar function's name, "cast" or "quotient".
    check: the error and message raised unless `args[0]` holds; the other args fill the message.
    """

    __slots__ = ("args", "detail", "dtype", "kind", "loops", "origins", "serial")

    kind: Kind
    dtype: str
    args: tuple[Expr, ...]
    detail: Any
    loops: frozenset[int]  # the loops that it changes with
    origins: tuple[int, ...] | None  # set if it can fail
    serial: int  # creation order, which is a valid order of evaluation

    def __repr__(self) -> str:
        if self.kind in ("constant", "read"):
            return str(self.detail)
        if self.kind == "index":
            return f"i{self.detail}"
        return f"({self.detail})" if self.kind == "affine" else f"e{self.serial}"


class Poly:
    """An int64 polynomial: a coefficient for each product of expressions."""

    __slots__ = ("terms",)

    def __init__(self, terms: Mapping[tuple[Expr, ...], int]) -> None:
        self.terms = {atoms: number for atoms, number in terms.items() if number}

    @staticmethod
    def of(value: int | Expr) -> Poly:
        if isinstance(value, int):
            return Poly({(): value})
        if value.kind == "affine":
            poly: Poly = value.detail
            return poly
        return Poly({(): int(value.detail)} if value.kind == "constant" else {(value,): 1})

    def __add__(self, other: Poly) -> Poly:
        terms = dict(self.terms)
        for atoms, number in other.terms.items():
            terms[atoms] = terms.get(atoms, 0) + number
        return Poly(terms)

    def __sub__(self, other: Poly) -> Poly:
        return self + other * Poly.of(-1)

    def __mul__(self, other: Poly) -> Poly:
        terms: dict[tuple[Expr, ...], int] = {}
        for left, a in self.terms.items():
            for right, b in other.terms.items():
                atoms = tuple(sorted(left + right, key=_serial)) if left and right else left or right
                terms[atoms] = terms.get(atoms, 0) + a * b
        return Poly(terms)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Poly) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(frozenset(self.terms.items()))

    def __repr__(self) -> str:
        products = [[*([number] if number != 1 or not atoms else []), *atoms] for atoms, number in self.terms.items()]
        return " + ".join("*".join(map(str, factors)) for factors in products) or "0"

    @property
    def number(self) -> int | None:
        """Its value, if that is a constant."""
        return None if any(self.terms) else self.terms.get((), 0)

    @property
    def atoms(self) -> list[Expr]:
        return list({atom: None for atoms in self.terms for atom in atoms})

    def along(self, loop: int) -> tuple[Poly, Poly, Poly]:
        """Split into (base, stride, indirect), to be base + stride * index + indirect. Only `indirect` is irregular."""
        base, stride, indirect = {}, {}, {}
        for atoms, number in self.terms.items():
            varying = [atom for atom in atoms if loop in atom.loops]
            if not varying:
                base[atoms] = number
            elif len(varying) == 1 and varying[0].kind == "index":
                stride[tuple([atom for atom in atoms if atom is not varying[0]])] = number
            else:
                indirect[atoms] = number
        return Poly(base), Poly(stride), Poly(indirect)

    def divided(self, divisor: Poly) -> tuple[Poly, Poly]:
        """The terms that a one-term divisor divides, divided by it; and the other terms."""
        ((needed, factor),) = divisor.terms.items()
        quotient, rest = {}, {}
        for atoms, number in self.terms.items():
            left = list(atoms)
            for atom in needed:
                if atom in left:
                    left.remove(atom)
            if number % factor == 0 and len(left) + len(needed) == len(atoms):
                quotient[tuple(left)] = number // factor
            else:
                rest[atoms] = number
        return Poly(quotient), Poly(rest)


ZERO, ONE = Poly.of(0), Poly.of(1)


def flat_offset(index: Sequence[Poly], shape: Sequence[Poly]) -> Poly:
    """The position of an element in C order."""
    offset = ZERO
    for position, size in zip(index, shape, strict=True):
        offset = offset * size + position if offset.terms else position
    return offset


class Expressions:
    """The expressions of one step. Equal ones are one object."""

    def __init__(self) -> None:
        self._known: dict[tuple[Any, ...], Expr] = {}

    def make(self, kind: Kind, dtype: str, args: Sequence[Expr] = (), detail: Any = None) -> Expr:
        key = (kind, dtype, tuple(args), np.asarray(detail, dtype).tobytes() if kind == "constant" else detail)
        expr = self._known.get(key)
        if expr is None:
            expr = self._known[key] = Expr()
            expr.kind, expr.dtype, expr.args, expr.detail = kind, dtype, tuple(args), detail
            expr.loops = frozenset([detail]) if kind == "index" else frozenset().union(*[arg.loops for arg in args])
            expr.origins, expr.serial = None, len(self._known)
        return expr

    def affine(self, poly: Poly) -> Expr:
        return self.make("affine", "int64", poly.atoms, poly)


def reachable(roots: Iterable[Expr]) -> list[Expr]:
    """The expressions that the roots need, in an order of evaluation."""
    seen, pending = set(), list(roots)
    while pending:
        expr = pending.pop()
        if expr not in seen:
            seen.add(expr)
            pending += expr.args
    return sorted(seen, key=_serial)
