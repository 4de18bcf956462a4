"""NanGuardMode finds a user's first NaN, and DebugMode finds the stage of ours that went wrong."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import croton
import croton.tensor as T
from croton import function, grad, scan, shared
from croton.backends.cpu.codegen import vectors
from croton.debug.debug_mode import DebugModeError
from croton.debug.rounding import difference
from croton.graph.evaluate import evaluate
from croton.ifelse import ifelse
from croton.ir.places import Slot
from croton.ops import scalar
from croton.passes.simplify import RULES
from croton.schedule import loop_order

v, u, x = T.dvector("v"), T.dvector("u"), T.dscalar("x")


def complaint(inputs, outputs, *arguments, mode="NanGuardMode", error=FloatingPointError, **options):
    with pytest.raises(error) as caught:
        function(inputs, outputs, mode, **options)(*arguments)
    return str(caught.value)


def assert_mentions(text, *phrases):
    assert [phrase for phrase in phrases if phrase not in text] == [], text


def test_the_first_operation_to_make_a_nan_is_named_with_its_line_and_operands():
    ratio = v / u
    text = complaint([v, u], T.sqrt(T.tanh(ratio) - 5).sum(), [1.0, 0.0, 2.0], [1.0, 0.0, 4.0])
    assert_mentions(text, "div made nan at [1] (1 of 3", "forward", "ratio = v / u", "'u' is 0.0 there", "0.0 to 4.0")


def test_a_nan_that_only_the_gradient_makes():
    length = T.sqrt((v**2).sum())
    assert function([v], length, "NanGuardMode")([0.0, 0.0]) == 0
    assert_mentions(complaint([v], grad(length, v), [0.0, 0.0]), "made inf", "backward", "length = T.sqrt")


def test_the_step_of_each_loop_is_named():
    def step(a, total):
        inner, _ = scan(lambda b: T.log(a - b), u)
        return total * 2 + inner.sum()

    history, _ = scan(step, v, T.zeros(()))
    text = complaint([v, u], history[-1], [9.0, 8.0, 7.0, 2.5, 9.0], [1.0, 3.0])
    assert_mentions(text, "log made nan", "in step 3 of a scan, in step 1 of an inner scan", "T.log(a - b)", "is -0.5")


def test_a_cause_is_followed_through_a_carry():
    (_, late), _ = scan(lambda a, first, second: (T.exp(a), first + second), v, [T.zeros(()), T.zeros(())])
    assert_mentions(complaint([v], late, [1.0, 1000.0, 1.0]), "exp made inf", "step 1")
    assert_allclose(function([v], late, "NanGuardMode")([0.0, 0.0, 1000.0]), [0, 1, 2])


def test_an_overflow_that_a_later_operation_swallows_still_counts():
    assert_mentions(complaint([x], T.tanh(T.exp(x)), 1000), "exp made inf", "'x' is 1000.0")


def test_inputs_and_shared_variables_are_named_and_nothing_is_updated():
    assert_mentions(complaint([v], v * 2, [1.0, np.nan]), "'v' already holds nan at [1]")
    s, count = shared(np.array([1.0, 0.0]), "s"), shared(0)
    assert_mentions(complaint([], [], updates={count: count + 1, s: T.log(s)}), "log made -inf", "'s' is 0.0")
    assert count.get_value() == 0 and s.get_value()[0] == 1


def test_what_is_guarded_stabilised_or_masked_is_no_alarm():
    guarded = T.switch(v > 0, T.log(v), 0).sum()
    outputs = [
        guarded,
        grad(guarded, v),
        T.sqrt(v)[2:],
        ifelse(v[0] > 0, T.log(v), v),
        T.log(1 + T.exp(v * 1000)),
        T.nnet.softmax(v + u),
        T.exp(T.switch(v > 0, v, -np.inf)),
        scan(lambda a: a / a, v[:0])[0],
    ]
    arguments = [-1.0, 0.0, 2.0], [0.0, -np.inf, 0.0]
    for got, wanted in zip(*(function([v, u], outputs, mode)(*arguments) for mode in ("NanGuardMode", "FAST_RUN"))):
        assert_allclose(got, wanted)


def test_the_blame_skips_a_guarded_nan_and_a_harmless_mask():
    safe = T.switch(v > 0, T.log(v), 1)
    assert_mentions(complaint([v], safe / (v - 2), [-1.0, 2.0]), "div made inf at [1]")
    assert_mentions(complaint([v, u], v * u, [0.0], [np.inf]), "mul made nan", "'u' is inf")


def test_other_errors_still_name_the_line():
    total = v + u
    assert_mentions(complaint([v, u], total, [1.0], [1.0, 2.0], error=ValueError), "total = v + u")


@pytest.fixture
def no_cache():
    with croton.config.change_flags(cache_megabytes=0):
        yield


def test_debug_mode_names_a_wrong_pass(monkeypatch, no_cache):
    monkeypatch.setitem(RULES.by_root, scalar.cos, [lambda node: scalar.sin(node.inputs[0])])
    s = shared(np.zeros(1), "s")
    wave = T.cos(v * 2)
    text = complaint([v], v + 1, [1.0], mode="DebugMode", error=DebugModeError, updates={s: T.exp(wave)})
    assert_mentions(text, "pass 'simplify'", "the update of 's'", "result of cos", "wave = T.cos")
    assert s.get_value() == 0


@pytest.mark.parametrize(
    ("module", "name", "fault", "stage"),
    [
        (loop_order, "Slot", lambda number, dtype, _: Slot(number, dtype, 1.0), "scheduled program"),
        (vectors, "combine", lambda sink, old, new: old.eq(0).select(1, old) + new, "generated code"),
    ],
)
def test_debug_mode_names_a_wrong_kernel(module, name, fault, stage, monkeypatch, no_cache):
    monkeypatch.setattr(module, name, fault)
    m = T.dmatrix()
    columns = T.exp(m).sum(0)
    text = complaint([m], columns * 2, np.zeros((3, 2)), mode="DebugMode", error=DebugModeError)
    assert_mentions(text, stage, "is 8.0 where the reference has 6.0", "columns = T.exp", "a kernel step (")


def test_debug_mode_allows_rounding_and_stabler_forms():
    values = np.random.default_rng(0).normal(size=1000) * 300
    outputs = [(v - v.mean()).sum(), T.log(1 + T.exp(v)), T.log(T.nnet.softmax(v)), T.floor(v / 3 * 3 - v)]
    assert_allclose(function([v], outputs, "DebugMode")(values)[1], np.logaddexp(0, values))


@pytest.mark.parametrize(
    ("expression", "value", "got", "is_allowed"),
    [
        (lambda: T.exp(x), 1.0, np.e * (1 + 1e-15), True),
        (lambda: T.exp(x), 1.0, np.e * (1 + 1e-11), False),
        (lambda: (x + 1e9) - 1e9, 0.1, 0.1, True),
        (lambda: (x + 1e9) - 1e9, 0.1, 0.101, False),
        (lambda: T.sqrt(x) ** 2, -1.0, -1.0, False),
        (lambda: x / x, 0.0, 1.0, False),
        (lambda: x * 0, np.nan, 0.0, False),
        (lambda: x * 2, 1.0, np.nan, False),
        (lambda: T.log(1 + T.exp(x)), 800.0, 800.0, True),
        (lambda: T.log(T.exp(x)), -800.0, -800.0, True),
        (lambda: T.exp(x) / T.exp(x + 1), -720.0, np.inf, False),
        (lambda: T.exp(x) / T.exp(x + 1), -720.0, 1 / np.e, True),
        (lambda: x * 3, 1e300, np.inf, False),
        (lambda: x * 3, 5e307, np.inf, True),
        (lambda: T.exp(x) / T.exp(x), 0.3, 1 - 2**-53, False),
        (lambda: x * 49 / 49, 3.0, 3 + 2**-51, False),
        (lambda: x / 49 * 49, 1.0, 1.0, True),
        (lambda: T.sqrt(1 - x / x), 0.3, np.nan, False),
        (lambda: T.stack([x * 0.1, x / 10]).argmax(), 0.7, 0, True),
        (lambda: T.stack([x * 0.1, x / 10]).argmax(), 0.7, 1, True),
        (lambda: T.stack([x * 0.1, x / 10]).argmax(), 0.7, 2**63 - 1, False),
        (lambda: T.stack([x * 2, x + x]).argmax(), 3.0, 1, False),
    ],
)
def test_the_comparison_allows_rounding_but_keeps_exact_values_and_nans(expression, value, got, is_allowed):
    y = expression()
    assert (difference([np.array(got)], lambda: evaluate([y], {x: np.array(value)}), True) is None) == is_allowed
