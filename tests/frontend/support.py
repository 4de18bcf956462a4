"""Running expressions, and comparing them with NumPy."""

import numpy as np

import croton
import croton.tensor as T

_rng = np.random.default_rng(0)
ARRAYS = {
    "x": np.array(1.5),
    "i": np.array(2, "int32"),
    "v": _rng.normal(size=4),
    "u": _rng.normal(size=4),
    "m": _rng.normal(size=(3, 4)),
    "n": _rng.normal(size=(4, 3)),
    "t": _rng.normal(size=(3, 3, 4)),
    "q": _rng.normal(size=(3, 4, 3)),
    "row": _rng.normal(size=(1, 4)),
    "col": _rng.normal(size=(3, 1)),
    "empty": np.zeros((0, 4)),
    "holes": np.array([[1.0, np.nan, 3.0, np.nan], [np.inf, 2.0, np.inf, -np.inf]]),
    "fv": _rng.normal(size=4).astype("float32"),
    "bv": np.array([1, 0, 3, 2], "int8"),
    "iv": np.array([2, 0, 1, 2], "int32"),
    "lv": np.array([2, 0, 1]),
    "lm": np.array([[1, 0, 2], [0, 2, 1]]),
    "flags": np.array([True, False, True, True]),
}


def symbol_for(array, name=None):
    return T.TensorType(array.dtype, [size == 1 for size in array.shape])(name)


def run(outputs, values=None):
    values = values or {}
    return croton.function(list(values), outputs, on_unused_input="ignore")(*values.values())


def same(got, want):
    """Equal in shape, and in value to the precision of `got`."""
    got, want = np.asarray(got), np.asarray(want)
    assert got.shape == want.shape
    if got.dtype.kind == "f":
        tolerance = 1e-5 if got.dtype == "float32" else 1e-11
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance / 10)
    else:
        np.testing.assert_array_equal(got, want)


def evaluate_text(expression, **extra):
    """The value of a symbolic expression over `ARRAYS`, whose type is checked against that value."""
    code = compile(expression, "<expression>", "eval")
    symbols = {name: symbol_for(array, name) for name, array in ARRAYS.items() if name in code.co_names}
    variable = eval(code, {"T": T, "np": np, **symbols, **extra})
    value = run(variable, {symbol: ARRAYS[name] for name, symbol in symbols.items()})
    variable.type.filter(value, strict=True)
    return value


def agrees(expression, reference=None, **extra):
    """Compare with a NumPy expression: by default the same text, with NumPy as `T`."""
    with np.errstate(all="ignore"):
        want = eval(reference or expression, {"T": np, "np": np, **ARRAYS, **extra})
    same(evaluate_text(expression, **extra), want)


def cases(text):
    """Expressions separated by lines or semicolons, each with an optional `=>` and its NumPy form."""
    items = [item.strip() for line in text.splitlines() for item in line.split(";") if item.strip()]
    return [(item.partition(" => ")[0], item.partition(" => ")[2]) for item in items]
