"""PyMC's own formula, unrewritten, evaluated in mpmath: what a compiler would give if nothing were rounded.

Arithmetic is wide enough to hold 1 - exp(-8000). Other functions get few digits, but give a result near 1 as 1 minus
a small number, so that cancellation after them loses nothing.
"""

import functools
import operator

import mpmath as mp
import numpy as np
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Constant
from pytensor.tensor.elemwise import CAReduce, Elemwise

from .special import beta_tails, gamma_tails

WIDE_BITS, DIGITS = 12_000, 70
with mp.workprec(WIDE_BITS):
    PI = +mp.pi
    # PyMC writes these as floats, and means the real numbers.
    MEANT = {float(x): x for x in (PI, 2 * PI, 2 / PI, mp.sqrt(2), mp.sqrt(0.5), mp.log(2))}


def narrow(function):
    @functools.lru_cache(20_000)
    def call(*arguments):
        with mp.workdps(DIGITS):
            return function(*[+x for x in arguments])

    return call


_exp, _expm1, _log, _log1p, _erf, _erfc, _atan = map(
    narrow, (mp.exp, mp.expm1, mp.log, mp.log1p, mp.erf, mp.erfc, mp.atan)
)
_gamma_tails, _beta_tails = narrow(gamma_tails), narrow(beta_tails)


def exp(x):
    if abs(x) > 1e100:
        return mp.inf if x > 0 else mp.mpf(0)
    return 1 + _expm1(x) if abs(x) < 1 else _exp(x)


def log(x):
    if not 0 < x < mp.inf:
        return mp.nan if x < 0 else _log(x)
    short = mp.mpf(x, dps=DIGITS)  # the rest still counts, as in log(a + tiny) - log(a)
    return _log1p(x - 1) if abs(x - 1) < 1e-3 else _log(short) + (x - short) / short


def log1p(x):
    return _log1p(x) if abs(x) < 0.5 else log(1 + x)


def expm1(x):
    return _expm1(x) if abs(x) < 1 else exp(x) - 1


def divide(x, y):
    return x / y if y else x * mp.inf


def power(x, y):
    if mp.isint(y) and abs(y) < 5:
        return x ** int(y) if y >= 0 else divide(1, x ** int(-y))
    return exp(y * log(x))


def erfc(x):
    return 2 - erfc(-x) if x < 0 else 1 - _erf(x) if x < 1 else _erfc(x) if x < 1e50 else mp.mpf(0)


def erfcx(x):
    return erfc(x) * exp(x * x) if x < 1e20 else 1 / (x * mp.sqrt(PI))


def smaller_first(tails):
    lower, upper = tails
    return (lower, 1 - lower) if lower < upper else (1 - upper, upper)


def incomplete_gamma(side):
    def function(a, x):
        if a == mp.inf and 0 <= x < a:
            return mp.mpf(side)
        return smaller_first(_gamma_tails(a, x))[side] if 0 < a < mp.inf and x >= 0 else mp.nan

    return function


def betainc(a, b, x):
    if 0 < a < b == mp.inf and 0 < x <= 1:
        return mp.mpf(1)
    valid = 0 < a < mp.inf and 0 < b < mp.inf and 0 <= x <= 1
    return smaller_first(_beta_tails(a, b, x, 1 - x))[0] if valid else mp.nan


def rounding(function):
    return lambda x: function(x) if mp.isfinite(x) else x


# fmt: off
FUNCTIONS = {
    "Add": lambda *x: sum(x), "Mul": lambda *x: functools.reduce(operator.mul, x), "Sub": operator.sub,
    "Neg": operator.neg, "Abs": abs, "Sign": mp.sign, "TrueDiv": divide, "Reciprocal": lambda x: divide(1, x),
    "Pow": power, "Sqr": lambda x: x * x, "Sqrt": lambda x: mp.sqrt(x) if x >= 0 else mp.nan,
    "Exp": exp, "Expm1": expm1, "Log": log, "Log1p": log1p, "Log1mexp": lambda x: log(-expm1(x)),
    "Softplus": lambda x: max(x, 0) + log1p(exp(-abs(x))), "Sigmoid": lambda x: 1 / (1 + exp(-x)),
    "Tanh": lambda x: 1 - 2 / (1 + exp(2 * x)), "Cos": narrow(mp.cos), "Sin": narrow(mp.sin),
    "ArcTan": lambda x: _atan(x) if abs(x) < 1 else mp.sign(x) * PI / 2 - _atan(1 / x), "ArcTan2": narrow(mp.atan2),
    "Erf": lambda x: 1 - erfc(x), "Erfc": erfc, "Erfcx": erfcx,
    "GammaLn": narrow(lambda x: mp.inf if x <= 0 and mp.isint(x) else mp.loggamma(x).real),
    "GammaInc": incomplete_gamma(0), "GammaIncC": incomplete_gamma(1), "BetaInc": betainc,
    "I0": narrow(lambda x: mp.besseli(0, x)), "Ive": narrow(lambda v, x: mp.besseli(v, x) * mp.exp(-abs(x))),
    "Floor": rounding(mp.floor), "Ceil": rounding(mp.ceil), "Clip": lambda x, a, b: min(max(x, a), b),
    "Maximum": max, "Minimum": min, "ScalarMaximum": max, "ScalarMinimum": min,
    "LT": operator.lt, "LE": operator.le, "GT": operator.gt, "GE": operator.ge, "EQ": operator.eq, "NEQ": operator.ne,
    "IsNan": mp.isnan, "IsInf": mp.isinf, "Cast": lambda x: x, "Identity": lambda x: x,
}
MOVERS = {
    "DimShuffle", "Reshape", "Alloc", "Join", "Split", "MakeVector", "Subtensor", "AdvancedSubtensor",
    "AdvancedSubtensor1", "ExtractDiag", "Shape", "Shape_i", "IncSubtensor", "AdvancedIncSubtensor",
    "AdvancedIncSubtensor1",
}
# fmt: on
SELECTORS = {"Switch": np.where, "Second": lambda x, y: np.broadcast_arrays(x, y)[1]}


def each(function, *arrays):
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)


def _is_real(x):
    """Real arrays hold mpmath's numbers. Integer and boolean arrays stay NumPy's."""
    return isinstance(x, np.ndarray) and x.dtype == object


def real(x):
    return x if _is_real(x) else each(lambda v: MEANT.get(v) or mp.mpf(v), x.astype(float))


def _typed(x, variable):
    x, dtype = np.asarray(x), variable.type.dtype
    if dtype == "float64":
        return real(x) if x.dtype != object else each(mp.mpmathify, x)
    # A float32 result, such as PyTensor's log(2), is rounded by the formula itself.
    return each(lambda v: mp.mpf(float(v)), x.astype(dtype)) if dtype.startswith("float") else x.astype(dtype)


def _perform(node, inputs):
    cells = [[None] for _ in node.outputs]
    node.op.perform(node, [x.copy() if isinstance(x, np.ndarray) else x for x in inputs], cells)
    return [cell[0] for cell in cells]


def _move(node, inputs):
    """An Op that only moves elements is run on their serial numbers."""
    table, coded = [mp.mpf(0)], []
    for x in inputs:
        if _is_real(x):
            table, x = [*table, *x.flat], np.arange(len(table), len(table) + x.size, dtype=float).reshape(x.shape)
        coded.append(x)
    table = np.array(table, object)
    if not getattr(node.op, "set_instead_of_inc", True):
        return [inputs[0] + table[_perform(node, [0 * coded[0], *coded[1:]])[0].astype(int)]]
    moved = map(np.asarray, _perform(node, coded))
    return [table[x.astype(int)] if x.dtype.kind == "f" else x for x in moved]


def _solve_triangular(op, a, b):
    a, x = np.tril(a) if op.lower else np.triu(a), 0 * b
    for i in range(len(a)) if op.lower else reversed(range(len(a))):
        x[i] = (b[i] - a[i] @ x) / a[i, i]
    return x


def _cholesky(op, a):
    factor = np.array(mp.cholesky(mp.matrix(a.tolist())).tolist(), object)
    return factor if op.lower else factor.T


def _softmax(op, x):
    return each(exp, x) / each(exp, x).sum(op.axis, keepdims=True)


ALGEBRA = {
    "Dot": lambda op, a, b: a @ b,
    "Cholesky": _cholesky,
    "SolveTriangular": _solve_triangular,
    "MatrixInverse": lambda op, a: np.array((mp.matrix(a.tolist()) ** -1).tolist(), object),
    "Det": lambda op, a: mp.det(mp.matrix(a.tolist())),
    "PosDefMatrix": lambda op, a: np.array(min(mp.eigsy(mp.matrix(a.tolist()))[0]) > 0),
    "FillDiagonal": lambda op, a, x: np.where(np.eye(len(a), dtype=bool), x, a),
    "Softmax": _softmax,
    "CumOp": lambda op, x: (np.cumsum if op.mode == "add" else np.cumprod)(x, op.axis),
}


def _apply(node, inputs):
    op, name = node.op, type(node.op).__name__
    if name in ("CheckParameterValue", "CheckAndRaise", "Assert"):
        return [inputs[0] if all(map(np.all, inputs[1:])) else np.full(np.shape(inputs[0]), -np.inf)]
    if name in ("SpecifyShape", "ScalarFromTensor", "TensorFromScalar", "ViewOp", "TransformedValue"):
        return inputs[:1]
    if isinstance(op, OpFromGraph):
        known = evaluate(op.inner_outputs, dict(zip(op.inner_inputs, inputs)))
        return [known[x] for x in op.inner_outputs]
    if isinstance(op, Elemwise) and (scalar := type(op.scalar_op).__name__) in SELECTORS:
        return [SELECTORS[scalar](*inputs)]
    if isinstance(op, Elemwise) and scalar in FUNCTIONS:
        return [each(FUNCTIONS[scalar], *map(real, inputs))]
    if not any(map(_is_real, inputs)):
        return _perform(node, inputs)
    if name in MOVERS:
        return _move(node, [real(x) if i == 1 and "Inc" in name else x for i, x in enumerate(inputs)])
    if isinstance(op, CAReduce):
        combine = np.frompyfunc(FUNCTIONS[type(op.scalar_op).__name__], 2, 1, identity=int(name == "Prod"))
        return [combine.reduce(inputs[0], op.axis)]
    if name == "Blockwise" and type(op.core_op).__name__ in ALGEBRA:
        core = functools.partial(ALGEBRA[type(op.core_op).__name__], op.core_op)
        return [np.vectorize(core, [object], signature=op.signature)(*map(real, inputs))]
    if name in ALGEBRA:
        return [ALGEBRA[name](op, *map(real, inputs))]
    raise NotImplementedError(f"no exact form of {op}")


def evaluate(outputs, given):
    """The value of every variable on the way to the outputs."""
    known, varying = dict(given), set(given)

    def value(x):
        if x not in known and x.owner is None:
            data = x.data if isinstance(x, Constant) else x.get_value()
            known[x] = _typed(data, x) if hasattr(x.type, "dtype") else data
        elif x not in known:
            inputs = [value(y) for y in x.owner.inputs]
            if varying.intersection(x.owner.inputs):
                varying.update(x.owner.outputs)
            # A constant factor of zero removes its term, even where the rest is infinite.
            if x.owner.op == pt.mul and any(y not in varying and not known[y].any() for y in x.owner.inputs):
                inputs = [np.zeros(y.shape) for y in inputs]
            results = _apply(x.owner, inputs)
            for y, result in zip(x.owner.outputs, results):
                known[y] = _typed(result, y) if hasattr(y.type, "dtype") else result
        return known[x]

    with mp.workprec(WIDE_BITS), np.errstate(all="ignore"):
        for x in outputs:
            value(x)
    return known
