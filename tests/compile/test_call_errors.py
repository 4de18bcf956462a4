"""A call that fails names the variables, the shapes and the user's line, and changes nothing."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import croton
import croton.tensor as T
from croton import function, grad, scan, shared
from croton.ifelse import ifelse

m, v, at, k = T.dmatrix("table"), T.dvector("weights"), T.lvector("rows"), T.lscalar("count")
VALUES = (np.ones((2, 3)), np.ones(4), np.array([0, 7, 0]), 0)

# Each is on one line, which the message must quote.
MISTAKES = {
    "add": (lambda: m + v, ValueError, ["'table' with shape (2, 3)", "'weights'", "4"]),
    "dot": (lambda: T.dot(m, v), ValueError, ["'table'", "(2, 3)", "'weights'", "4"]),
    "large dot": (lambda: T.dot(m, m), ValueError, ["dot", "'table' with shape (2, 3)"]),
    "fused": (lambda: T.exp(m[0] * v).sum(), ValueError, ["mul", "'weights' with shape (4,)"]),
    "gather": (lambda: v[at].sum(), IndexError, ["Index 7", "length 4"]),
    "element": (lambda: m[k + 2, 0], IndexError, ["Index 2", "'table' with shape (2, 3)"]),
    "scatter": (lambda: T.inc_subtensor(v[at], 1), IndexError, ["Index 7", "length 4"]),
    "write": (lambda: T.set_subtensor(m[0], v), ValueError, ["'weights' with shape (4,)"]),
    "reshape": (lambda: v.reshape((3, -1)), ValueError, ["'weights'", "4"]),
    "concatenate": (lambda: T.concatenate([m, m.T]), ValueError, ["'table' with shape (2, 3)"]),
    "empty maximum": (lambda: v[:k].max(), ValueError, ["empty"]),
    "division": (lambda: at // k, ZeroDivisionError, ["'rows'"]),
    "power": (lambda: at ** (k - 1), ValueError, ["negative", "-1"]),
    "negative size": (lambda: T.zeros([k - 3]), ValueError, ["-3"]),
    "zero step": (lambda: v[::k], ValueError, ["step"]),
    "in a loop": (lambda: scan(lambda row, total: total + v[row], at, T.zeros(()))[0], IndexError, ["Index 7"]),
    "carry": (lambda: scan(lambda h: h[1:], outputs_info=v, n_steps=2)[0], ValueError, ["4", "3"]),
    "steps": (lambda: scan(lambda a: a, v, n_steps=k + 5)[0], ValueError, ["n_steps is 5", "4 row"]),
    "in a branch": (lambda: ifelse(k > 0, v, v * m[1]), ValueError, ["'weights' with shape (4,)"]),
    "in a gradient": (lambda: grad(T.tanh(m * v).sum(), v), ValueError, ["4", "3"]),
}


@pytest.mark.parametrize("mode", ["FAST_RUN", "FAST_COMPILE", "REFERENCE"])
@pytest.mark.parametrize("name", MISTAKES)
def test_the_message_says_what_and_where(name, mode):
    build, error, phrases = MISTAKES[name]
    f = function([m, v, at, k], build(), mode, on_unused_input="ignore")
    with pytest.raises(error) as caught:
        f(*VALUES)
    for phrase in [*phrases, f'File "{__file__}", line {build.__code__.co_firstlineno}', f'"{name}": (lambda']:
        assert phrase in str(caught.value)


def test_a_wrong_argument_names_the_input_and_the_call():
    f = function([m], m, name="model")
    with pytest.raises(TypeError, match=r"(?s)'model'.*'table'.*shape \(4,\).*f\(np.ones\(4\)\)"):
        f(np.ones(4))


def test_of_two_lines_with_the_same_check_the_one_that_ran_is_named():
    first = v + m[0]
    second = v * m[0]
    f = function([m, v, k], ifelse(k > 0, first, second))
    for count, line in [(1, "first = v"), (0, "second = v")]:
        with pytest.raises(ValueError, match=line):
            f(*VALUES[:2], count)


@pytest.mark.parametrize("mode", ["FAST_RUN", "FAST_COMPILE", "REFERENCE", "DebugMode"])
def test_a_failed_call_changes_no_shared_variable(mode):
    calls, plain, rows, weights = shared(0), shared(np.zeros(3)), shared(np.zeros((4, 3))), shared(np.zeros((3, 3)))
    updates = {calls: calls + 1, plain: plain + 1, weights: weights - T.dot(m.T, m), rows: T.inc_subtensor(rows[at], 1)}
    f = function([m, at, k], scan(lambda total: total + at[0] // k, outputs_info=k, n_steps=3)[0], mode, updates)
    for arguments in [(np.ones((2, 3)), [0, 1, 4], 1), (np.ones((2, 4)), [0], 1), (np.ones((2, 3)), [0], 0)]:
        with pytest.raises((IndexError, ValueError, ZeroDivisionError)):
            f(*arguments)
        assert not any(variable.get_value().any() for variable in updates)
    f(np.ones((2, 3)), [1, 1], 1)
    assert [variable.get_value().sum() for variable in updates] == [1, 3, -18, 6]


def test_an_error_in_one_call_leaves_the_next_right():
    f = function([v, at], T.cumsum(v[at]) * 2)
    for _ in range(2):
        with pytest.raises(IndexError):
            f(np.ones(100_000), np.r_[np.zeros(200_000, "int64"), 100_000])
        assert_array_equal(f([1.0, 2.0], [1, 0]), [4, 6])


def test_the_first_bad_index_is_reported_whatever_the_thread_count():
    f, rows = function([v, at], T.exp(v[at]).sum()), np.zeros(1_000_000, "int64")
    rows[[300_000, 900_000]] = 11, 22
    for threads in (1, 2):
        with croton.config.change_flags(threads=threads), pytest.raises(IndexError, match="Index 11 "):
            f(np.ones(3), rows)
