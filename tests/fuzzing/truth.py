"""True values, by mpmath, to settle whether a result that is far from the plain formula's is a better one.

The reference does the evaluating. Each float in its arrays is a handle to a long number, so that views, gathers, joins,
switches and loops need no code here.
"""

import functools
import operator

import mpmath
import numpy as np

from croton.debug.rounding import difference, differs, is_close
from croton.graph.evaluate import evaluate, watched_by
from croton.graph.traverse import toposort
from croton.ops.elementwise import function_of
from croton.ops.external import External
from croton.ops.reductions import CumulativeSum, Dot, Reduce

mp = mpmath.mp.clone()
mp.prec = 3200
_rough = mpmath.mp.clone()  # enough for a tail, which keeps its digits by being small
_rough.prec = 200
_FARTHEST = 2000  # 1 - exp(-2000) is not 1 with so many bits
_STEP = mp.mpf(2) ** -70


class Undecided(Exception):
    """The graph or its data are beyond this evaluator."""


def _exp(x):
    if not abs(x) < _FARTHEST and mp.isfinite(x):
        raise Undecided
    return mp.exp(x) if abs(x) < 1e-30 else mp.mpf(_rough.exp(x))


def _log(x):
    if not x > 0:
        return mp.ninf if x == 0 else mp.nan
    return mp.mpf(_rough.log1p(x - 1) if 0.5 < x < 2 else _rough.log(x))


def _erfc(x):
    if not x * x < _FARTHEST and mp.isfinite(x):
        raise Undecided
    return 2 - _erfc(-x) if x < 0 else mp.mpf(_rough.erfc(x)) if x > 1e-30 or x != x else 1 - mp.mpf(_rough.erf(x))


def _divide(a, b):
    if b == 0:
        raise Undecided  # the sign of the zero is lost
    return a / b


def _power(a, b):
    if not (mp.isfinite(a) and a != 0 and abs(b) < 100):
        raise Undecided
    return a**b if a > 0 or b == int(b) else mp.nan


def _extreme(choose):
    return lambda a, b: mp.nan if a != a or b != b else choose(a, b)


_FUNCTIONS = {
    "add": operator.add, "sub": operator.sub, "mul": operator.mul, "div": _divide, "neg": operator.neg, "abs": abs,
    "sqr": lambda x: x * x, "pow": _power, "sqrt": lambda x: mp.sqrt(x) if x >= 0 else mp.nan, "cast": lambda x: x,
    "exp": _exp, "expm1": lambda x: _exp(x) - 1, "sigmoid": lambda x: 1 / (1 + _exp(-x)),
    "log": _log, "log1p": lambda x: _log(1 + x), "log2": lambda x: _log(x) / mp.ln2,
    "log10": lambda x: _log(x) / mp.ln10, "erfc": _erfc, "erf": lambda x: 1 - _erfc(x),
    "maximum": _extreme(max), "minimum": _extreme(min), "isnan": mp.isnan, "isinf": mp.isinf,
    "lt": operator.lt, "le": operator.le, "gt": operator.gt, "ge": operator.ge, "eq": operator.eq, "neq": operator.ne,
}  # fmt: skip


class _Numbers:
    def __init__(self):
        self.table = [mp.zero]

    def handles(self, numbers, dtype):
        numbers, first = np.asarray(numbers, object), len(self.table)
        self.table += map(mp.mpf, numbers.ravel())
        return np.arange(first, len(self.table), dtype=dtype).reshape(numbers.shape)

    def read(self, array):
        look_up = (lambda handle: self.table[int(handle)]) if array.dtype.kind == "f" else mp.mpf
        return np.asarray(np.frompyfunc(look_up, 1, 1)(array), object)

    def __call__(self, value, result, values):
        function = function_of(value) or (value.op.function if type(value.op) is Reduce else None)
        if not any(x.dtype[0] == "f" for x in (value, *value.inputs)) or (function and function.name == "switch"):
            return result
        if function is None:
            if isinstance(value.op, Dot | CumulativeSum | External) or getattr(value.op, "mode", None) == "add":
                raise Undecided
            return result
        if function.name not in _FUNCTIONS or (function.name == "cast" and result.dtype.kind != "f"):
            raise Undecided
        compute, operands = _FUNCTIONS[function.name], [self.read(values[x]) for x in value.inputs]
        if type(value.op) is Reduce:
            if not operands[0].size:
                raise Undecided
            combine = np.frompyfunc(compute, 2, 1).reduce
            numbers = functools.reduce(combine, value.op.axes[::-1], operands[0])
        else:
            numbers = np.frompyfunc(compute, len(operands), 1)(*operands)
        return self.handles(numbers, result.dtype) if result.dtype.kind == "f" else np.asarray(numbers, result.dtype)


def true_value(y, values):
    """A float variable as an array of long numbers. `values` may hold such arrays too."""
    numbers = _Numbers()
    leaves = {x: x.known for x in toposort([y]) if x.known is not None} | values
    known = {x: numbers.handles(array, x.dtype) if x.dtype[0] == "f" else array for x, array in leaves.items()}
    with watched_by(numbers):
        return numbers.read(evaluate([y], known)[0])


def _rounded(numbers, dtype):
    return np.asarray(np.frompyfunc(float, 1, 1)(numbers), "float64").astype(dtype)


@np.errstate(all="ignore")
def unjustified(y, got, values):
    """How `got` is neither the plain formula's value, within rounding, nor nearer to the true value. Or None."""
    plain = evaluate([y], dict(values))[0]
    if plain.shape != got.shape or not (differs(got, plain) & ~is_close(got, plain)).any():
        return None
    true = _rounded(true_value(y, values), y.dtype)
    with mp.extraprec(200), _rough.extraprec(200):
        if not np.allclose(_rounded(true_value(y, values), y.dtype), true, equal_nan=True):
            raise Undecided  # terms cancel exactly, and even the long numbers hold only their rounding
    # A sum of logarithms rounds against its largest term, and x * x is the logarithm of erfc(x).
    largest = max((abs(x).max(initial=0, where=np.isfinite(x)) for x in values.values()), default=0)
    eps = max(np.finfo(x.dtype).eps for x in toposort([y]) if x.dtype[0] == "f" and (x is y or function_of(x)))
    slack = 100 * eps * (abs(true) + 100 + largest * min(largest, 45))
    is_true = ~differs(got, true) | (abs(got - true) < slack)
    is_nearer = np.isfinite(plain) & (abs(got - true) < abs(plain - true))
    is_no_worse = differs(plain, true) & ~np.isfinite(plain) & ~np.isfinite(got)
    rest = np.where(is_true | is_nearer | is_no_worse, plain, got)
    found = difference([rest], lambda: evaluate([y], dict(values)), rewritten=False)
    return found and f"{found.text}, and the true values are {true.tolist()}"


@np.errstate(all="ignore")
def true_slope(cost, leaf, at, values):
    """The derivative by one element, which is `Undecided` at a kink or where the cost is not finite."""

    def moved(step):
        numbers = np.array(np.frompyfunc(mp.mpf, 1, 1)(values[leaf].astype("float64")), object)
        numbers[at] += step
        return true_value(cost, values | {leaf: numbers})[()]

    below, middle, above = (moved(k * _STEP) for k in (-1, 0, 1))
    left, right = (middle - below) / _STEP, (above - middle) / _STEP
    if not abs(left - right) <= 1e-12 * abs(left) + 1e-30 or not mp.isfinite(left):
        raise Undecided
    return _rounded((left + right) / 2, leaf.dtype)
