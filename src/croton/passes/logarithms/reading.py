"""Which form each value has. See Note [Logarithms]."""

from __future__ import annotations

from collections.abc import Container, Sequence

import numpy as np

from croton.graph.op import Op
from croton.graph.traverse import toposort
from croton.graph.value import Value, moved_inputs, op_of, rank
from croton.ops import scalar, special
from croton.ops.checks import GradientMark
from croton.ops.elementwise import CAST, cast, function_of
from croton.ops.linalg import Determinant
from croton.ops.lowering import only_relabels
from croton.ops.reductions import CumulativeSum, Dot, Reduce
from croton.passes.affine import Affine, Term, affine, cancels, constant_of, number_in
from croton.passes.logarithms import leaves
from croton.passes.logarithms.forms import (
    Absolute,
    Constant,
    Form,
    LikeOperandNearZero,
    Moved,
    Plain,
    Postponed,
    Power,
    Product,
    ProductAlong,
    number,
)
from croton.passes.logarithms.leaves import Shifted
from croton.passes.logarithms.sums import Difference, Linear, OnePlus, Sum, SumAlong

_TALLEST = 24  # forms, one inside another, that are built by recursion
_MOST_TERMS = 6
_DEEPEST = 6  # views that hide a shift
_ARITHMETIC = (scalar.add, scalar.sub, scalar.neg, scalar.mul, scalar.div)
_POWERS = {scalar.square: 2.0, scalar.sqrt: 0.5}


def _is_reduction(x: Value, *functions: object) -> bool:
    return type(x.op) is Reduce and x.op.function in functions


def _is_shifted(x: Value) -> bool:
    """Whether x is `exp(a - max(a))`, whose sum is at least 1 already."""
    if function_of(x) is not scalar.exp or function_of(x.inputs[0]) is not scalar.sub:
        return False
    a, shift = x.inputs[0].inputs
    for _ in range(_DEEPEST):
        if function_of(shift) is scalar.where:
            shift = next((side for side in shift.inputs[1:] if constant_of(side) is None), shift)
        elif only_relabels(shift.op):
            shift = shift.inputs[0]
    return (_is_reduction(shift, scalar.maximum) or function_of(shift) is scalar.maximum) and a in shift.inputs


class Reader:
    """The forms of one graph's values. Nothing in `opaque` is looked into, so no stable form goes around it."""

    def __init__(self, opaque: Container[Value] = ()) -> None:
        self.opaque = opaque
        self._forms: dict[Value, Form] = {}
        # A long or scaled sum is one term of any other, so that a chain of sums shares its work.
        self._whole: set[Value] = set()

    def form(self, x: Value) -> Form:
        if x not in self._forms:
            for value in toposort([x], lambda y: () if y in self._forms else self._operands(y)):
                if value not in self._forms:
                    form = self._forms[value] = _with_scales(self._read(value), value)
                    vars(form).setdefault("value", value)
        return self._forms[x]

    def one_plus(self, y: Value) -> Form | None:
        """The form of `1 + y`, if it gains."""
        if (form := self.form(y)).smooth and form.gains and form.may_overflow:
            return OnePlus(self._operand(y))
        offset, terms = affine(y, self.opaque)
        return self._of_sum(Affine(offset + 1, terms), y)

    def _operands(self, x: Value) -> Sequence[Value]:
        if x in self.opaque or constant_of(x, self.opaque) is not None:
            return ()
        function = function_of(x)
        if function in _ARITHMETIC or function in _POWERS or function in (scalar.absolute, scalar.log1p):
            return x.inputs
        if type(x.op) in (Dot, CumulativeSum):
            return x.inputs
        if function is scalar.power or _is_reduction(x, scalar.add, scalar.mul):
            return x.inputs[:1]
        return [x.inputs[position] for position in moved_inputs(x)]

    def _operand(self, x: Value) -> Form:
        form = self._forms[x]
        return form if form.height < _TALLEST else Postponed(form)

    def _read(self, x: Value) -> Form:
        if x in self.opaque:
            return Plain(x)
        if constant_of(x, self.opaque) is not None:
            return Constant(x)
        form = self._case(x, [self._operand(operand) for operand in self._operands(x)])
        return form if form.gains or form.smooth else Plain(x, form.nonnegative)

    def _case(self, x: Value, operands: Sequence[Form]) -> Form:
        function = function_of(x)
        if function is special.betainc and (p := self._taken_from_one(x.inputs[2])) is not None:
            return leaves.LEAVES[function](x.inputs[1], x.inputs[0], p).complement  # a small p keeps its digits
        if function in leaves.LEAVES:
            leaf = leaves.LEAVES[function](*x.inputs)
            leaf.may_overflow &= not _is_shifted(x)
            return leaf
        if x.op == Determinant():
            return leaves.determinant(x)
        if function is CAST and x.dtype == "float64" and operands and operands[0].gains:
            return self.form(self._widened(x.inputs[0]))
        if positions := moved_inputs(x):
            return Moved(x, dict(zip(positions, operands)))
        if function is scalar.div and (logit := self.logit(x)) is not None:
            return leaves.logistic(logit)
        if function in _ARITHMETIC or function is scalar.expm1:
            return self._of_arithmetic(x, operands)
        if function is scalar.cosh:
            halves = [leaves.exponential(y) for y in (x.inputs[0], scalar.neg(x.inputs[0]))]
            return _times(0.5, Sum(halves, x), x)
        if function is scalar.power or function in _POWERS:
            exponent = number(_POWERS[function], x) if function in _POWERS else x.inputs[1]
            return Power(operands[0], exponent, number_in(exponent, self.opaque))
        if function is scalar.log1p or function is scalar.softplus:
            return LikeOperandNearZero(x, operands[0] if operands else leaves.exponential(x.inputs[0]))
        if function is scalar.absolute:
            return Absolute(operands[0])
        if _is_reduction(x, scalar.mul):
            return ProductAlong(operands[0], x.inputs[0], op_of(x, Reduce).axes)
        if _is_reduction(x, scalar.add):
            return self._of_total(x, operands[0])
        if type(x.op) is CumulativeSum:
            return _of_linear(x, operands, [[x.op.axis]])
        if type(x.op) is Dot and not _only_selects(*operands):
            return _of_linear(x, operands, [[x.ndim - 1], [x.ndim - 2]])
        return Plain(x, function is scalar.erfcx or (function is CAST and np.dtype(x.inputs[0].dtype).kind in "bu"))

    def _of_arithmetic(self, x: Value, operands: Sequence[Form]) -> Form:
        function = function_of(x)
        if function in (scalar.mul, scalar.div) and any(isinstance(self._forms[y], Sum) for y in x.inputs):
            self._whole.add(x)
        normal = affine(x, self.opaque, self._whole)
        if function in (scalar.mul, scalar.div) and normal.terms == [Term(1.0, x)]:
            return Product(operands[0], operands[1], divides=function is scalar.div)
        if (form := self._of_sum(normal, x)) is not None:
            if isinstance(form, Sum) and len(form.terms) >= _MOST_TERMS:
                self._whole.add(x)
            return form
        if function in (scalar.mul, scalar.div):
            return Product(operands[0], operands[1], divides=function is scalar.div)
        return Plain(x, function is scalar.add and all(operand.nonnegative for operand in operands))

    def _of_total(self, x: Value, terms: Form) -> Form:
        operand, axes = x.inputs[0], op_of(x, Reduce).axes
        if _is_shifted(operand):
            total = Plain(x, nonnegative=True)
            total.smooth = True
            return total
        if _varies(terms, axes) and any(rank(scale) == rank(operand) for scale in terms.scales):
            return SumAlong(terms, operand, axes)
        return _of_linear(x, [terms], [axes])

    def _widened(self, x: Value) -> Value:
        """A float32 formula done again in float64, so that its logarithm has the digits of the wider type."""

        def operands(y: Value) -> Sequence[Value]:
            is_read = y in self._forms and self._forms[y].gains and function_of(y) is not CAST
            return [z for z in y.inputs if z.dtype == "float32"] if is_read else ()

        wide: dict[Value, Value] = {}
        for y in toposort([x], operands):
            if operands(y):
                wide[y] = (function_of(y) or op_of(y, Op))(*[wide.get(z, z) for z in y.inputs])
            elif function_of(y) is CAST and y.inputs[0].dtype == "float64" and y not in self.opaque:
                wide[y] = y.inputs[0]
            else:  # as an operation's result, a parameter keeps its gradient's dtype
                wide[y] = cast(y if constant_of(y, self.opaque) is not None else GradientMark("same")(y), "float64")
        return wide[x]

    def _taken_from_one(self, x: Value) -> Value | None:
        offset, terms = affine(x, self.opaque)
        return terms[0].value if offset == 1 and [term.coefficient for term in terms] == [-1] else None

    def logit(self, x: Value) -> Value | None:
        """z where a quotient is `sigmoid(z)`, spelt `1 / (1 + exp(-z))` or `exp(z) / (1 + exp(z))`."""
        above, below = x.inputs
        if (z := self.exponent_beside_one(below)) is None:
            return None
        offset, terms = affine(above, self.opaque)
        if offset == 1 and not terms:
            return scalar.neg(z)
        other = self._exponent_of(terms) if offset == 0 else None
        return z if other is not None and affine(other, self.opaque) == affine(z, self.opaque) else None

    def exponent_beside_one(self, x: Value) -> Value | None:
        """z where x is `1 + exp(z)`."""
        offset, terms = affine(x, self.opaque)
        return self._exponent_of(terms) if offset == 1 else None

    def _exponent_of(self, terms: Sequence[Term]) -> Value | None:
        if len(terms) != 1 or terms[0].coefficient != 1 or terms[0].value in self.opaque:
            return None
        return terms[0].value.inputs[0] if function_of(terms[0].value) is scalar.exp else None

    def _shifted(self, term: Term) -> Shifted:
        coefficient, x = term
        function = None if x in self.opaque else function_of(x)
        if function not in leaves.SHIFTED:
            return Shifted(0, coefficient, self._operand(x))
        offset, scale, form = leaves.SHIFTED[function](x.inputs[0])
        return Shifted(coefficient * offset, coefficient * scale, _with_scales(form, x))

    def _of_sum(self, normal: Affine, x: Value) -> Form | None:
        """The form of a sum in normal form, if it gains."""
        if len(normal.terms) == 1 and (form := self._of_one_term(normal, x)) is not None:
            return form
        offset, parts = normal.offset, list[tuple[float, Form]]()
        for shift, scale, form in map(self._shifted, normal.terms):
            offset = 0 if cancels(offset, shift) else offset + shift
            parts.append((scale, form))
        for k, (scale, form) in enumerate(parts):
            if cancels(offset, scale) and form.gains and (form.is_probability or len(parts) == 1):
                offset, parts[k] = 0, (offset, form.complement)
        if not any(form.gains for _, form in parts):
            return None
        if len(parts) == 1 and not offset:
            return _times(*parts[0], x)
        return _of_terms(offset, parts, x)

    def _of_one_term(self, normal: Affine, x: Value) -> Form | None:
        """erf and erfc as themselves: near 0 they have digits that a distribution function has not."""
        offset, ((coefficient, value),) = normal
        if function_of(value) not in (scalar.erf, scalar.erfc) or value in self.opaque or abs(coefficient) != 1:
            return None
        form = self._forms[value]
        if cancels(offset, coefficient):
            return _times(offset, form.complement, x)
        return None if offset else _times(coefficient, form, x)


def _with_scales(form: Form, x: Value) -> Form:
    if form.smooth and form.gains and not form.scales:
        form.scales = (x,)
    return form


def _times(coefficient: float, form: Form, x: Value) -> Form:
    return form if coefficient == 1 else Product(Constant(number(coefficient, x)), form)


def _only_selects(a: Form, b: Form) -> bool:
    """Whether a product is with a constant one-hot matrix. It sums nothing, and a later pass makes it an index."""
    matrices = [(form.data, axis) for form, axis in ((a, -1), (b, -2)) if isinstance(form, Constant)]
    return any(data.ndim > 1 and np.all(np.count_nonzero(data, axis) <= 1) for data, axis in matrices)


def _varies(form: Form, axes: Sequence[int]) -> bool:
    return any(scale.ndim and not scale.broadcastable[axis] for scale in form.scales for axis in axes)


def _of_linear(x: Value, operands: Sequence[Form], summed: Sequence[Sequence[int]]) -> Form:
    """The form of a sum over some axes of each operand. A bounded operand, such as a layer's, is left as it is."""
    nonnegative = all(form.nonnegative for form in operands)
    for position, (form, axes) in enumerate(zip(operands, summed)):
        if form.may_overflow and _varies(form, axes):
            return Linear(x, position, form, axes, nonnegative)
    return Plain(x, nonnegative)


def _of_terms(offset: float, parts: Sequence[tuple[float, Form]], x: Value) -> Form | None:
    """The form of a sum of several terms, or of one and a constant, if it gains."""
    forms = [form for _, form in parts]
    if offset > 0 and not any(form.may_overflow for form in forms):
        return None  # it can neither vanish nor overflow
    if len(parts) == 1 and forms[0].smooth and (scale := parts[0][0]) > 0:
        if offset > 0:
            return _times(offset, OnePlus(_times(scale / offset, forms[0], x)), x)
        return Difference(_times(scale, forms[0], x), Constant(number(-offset, x))) if forms[0].may_overflow else None
    if offset < 0 or len(parts) == 1:
        return None
    (top, a), (bottom, b), *_ = sorted(parts, key=lambda part: -part[0])
    is_pair = len(parts) == 2 and not offset and a.gains and b.gains
    if is_pair and top > 0 > bottom and a.smooth and b.smooth:
        return _times(top, Difference(a, _times(1 if cancels(top, bottom) else -bottom / top, b, x)), x)
    # The normal form has lost the order in which terms of both signs would cancel.
    if not all((scale > 0 or is_pair) and (form.scales or (form.nonnegative and scale > 0)) for scale, form in parts):
        return None
    # A term that overflows as it stands would outweigh any that is shifted, and so could give the sum a wrong sign.
    can_cancel = any(scale < 0 or not form.nonnegative for scale, form in parts)
    if can_cancel and any(form.may_overflow and not (form.smooth or form.scales) for form in forms):
        return None
    # A few scales, times long arrays of plain numbers, would make an exponential of each element for nothing.
    scales = [scale for form in forms for scale in form.scales]
    varies = any(scale.free == x.free and rank(scale) == rank(x) for scale in scales)
    if not (varies or all(form.smooth for form in forms)):
        return None
    return Sum([_times(*part, x) for part in parts] + ([Constant(number(offset, x))] if offset else []), x)
