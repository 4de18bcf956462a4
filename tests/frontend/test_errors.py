"""Mistakes get an error that names the cause."""

import pytest
from frontend.support import ARRAYS, evaluate_text, symbol_for

import croton
import croton.tensor as T
from croton.ifelse import ifelse

WHILE_BUILDING = [
    ("v + 'a'", TypeError, "numbers, arrays or variables"),
    ("v + None", TypeError, "None"),
    ("v + 1j", TypeError, "complex128"),
    ("v + [[1], [1, 2]]", TypeError, "rectangular"),
    ("v + 2**70", OverflowError, "64 bits"),
    ("T.pow(10, 30)", OverflowError, "64 bits"),
    ("v & u", TypeError, "bools and integers"),
    ("v + croton.shared([1, 2])", TypeError, "np.asarray"),
    ("croton.shared(v)", TypeError, "'v' is symbolic"),
    ("croton.shared(1, 's').set_value(0.5)", TypeError, "'s' cannot take"),
    ("v.sum(1)", ValueError, "no axis 1"),
    ("m.sum((0, -2))", ValueError, "twice"),
    ("m.sum(i)", TypeError, "fixed integer"),
    ("v.sum(acc_dtype='float32')", TypeError, "lose precision"),
    ("v[0, 0]", IndexError, "Too many indices"),
    ("v[x]", TypeError, "'x' holds float64"),
    ("v[: v.shape[0] / 2]", TypeError, "Use //"),
    ("v[::0]", ValueError, "zero"),
    ("v[True]", TypeError, "bool"),
    ("m[..., ...]", IndexError, "one ellipsis"),
    ("v.__setitem__(0, 1)", TypeError, "set_subtensor"),
    ("T.set_subtensor(v, 1)", TypeError, "indexed tensor"),
    ("T.set_subtensor(v[1:], m)", TypeError, "2 dimension"),
    ("v.reshape(2, 2)", TypeError, "one tuple"),
    ("v.reshape((-1, -1))", ValueError, "one -1"),
    ("v.reshape(lv)", ValueError, "not known"),
    ("T.zeros((-1,))", ValueError, "negative"),
    ("T.zeros((x,))", TypeError, "integer scalar"),
    ("T.alloc(m, 3)", TypeError, "Cannot fill"),
    ("T.concatenate([v, m])", TypeError, "'v' has 1, 'm' has 2"),
    ("T.concatenate(v, u)", TypeError, "list of tensors"),
    ("T.concatenate([x, x])", TypeError, "stack"),
    ("T.stack([])", ValueError, "at least one"),
    ("m.dimshuffle(0, 0, 1)", ValueError, "twice"),
    ("T.repeat(v, -1)", ValueError, "negative"),
    ("T.arange(0, 1, 0)", ValueError, "zero"),
    ("T.tensordot(v, m, 2)", ValueError, "Cannot sum"),
    ("ifelse(v, x, x)", TypeError, "switch"),
    ("ifelse(x, [x, x], [x])", ValueError, "equally long"),
    ("croton.clone(v + 1, {v: fv})", TypeError, "Cannot replace 'v'"),
    ("croton.scan(lambda: x)", ValueError, "how many steps"),
    ("croton.scan(lambda a: a, x)", TypeError, "'x' is a scalar"),
    ("croton.scan(lambda a, p: (a, p), v, x)", ValueError, "2 output"),
    ("croton.scan(lambda p: p + v, None, x, n_steps=2)", ValueError, "1 dimension"),
    ("croton.scan(lambda p: p, None, dict(initial=v, taps=[0]), n_steps=2)", ValueError, "negative"),
    ("croton.scan(lambda a: a, dict(inputs=v))", ValueError, "inputs"),
    ("croton.scan(lambda a: {x: a}, v)", TypeError, "only shared"),
    ("croton.scan(lambda a: (a, croton.until(v > 0)), v)", TypeError, "scalar"),
]

WHILE_RUNNING = [
    ("v[lv > 0]", IndexError, "mask of length 3"),
    ("v[lv + 2]", IndexError, "Index 4"),
    ("T.repeat(v, lv)", ValueError, "3 repeats for 4"),
    ("T.repeat(v, iv - 1)", ValueError, "negative"),
    ("T.repeat(v, -i)", ValueError, "negative"),
    ("T.bincount(iv - 1)", ValueError, "negative"),
    ("T.extra_ops.to_one_hot(iv, 2)", IndexError, "Index 2"),
    ("T.choose(iv - 1, m)", ValueError, "3 choices"),
    ("T.tensordot(m, n, 2)", ValueError, "do not match"),
    ("T.split(v, [1, 2], 2)[0]", ValueError, "add up to 3"),
    ("T.specify_shape(v, [3])", AssertionError, "length 4"),
    ("T.arange(0, 1, x - 1.5)", ValueError, "step is zero"),
    ("T.unravel_index(lv, (2, 1))[0]", ValueError, "between 0 and 1"),
    ("T.opt.Assert('needs {x} < 0')(v, x < 0)", AssertionError, "needs {x} < 0"),
    ("empty.argmax(0)", ValueError, "empty"),
]


@pytest.mark.parametrize(("expression", "error", "message"), WHILE_BUILDING)
def test_while_building(expression, error, message):
    names = {name: symbol_for(array, name) for name, array in ARRAYS.items()}
    with pytest.raises(error, match=message):
        eval(expression, {"T": T, "croton": croton, "ifelse": ifelse, **names})


@pytest.mark.parametrize(("expression", "error", "message"), WHILE_RUNNING)
def test_while_running(expression, error, message):
    with pytest.raises(error, match=message):
        evaluate_text(expression)
