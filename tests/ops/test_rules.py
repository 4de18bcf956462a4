"""Every rule and trait of every primitive is run, and compared with what the evaluator makes of the primitive."""

import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from ops.samples import SAMPLES, input_nodes

from croton.gradient import Lop, Rop
from croton.graph.evaluate import evaluate
from croton.graph.leaves import constant
from croton.graph.nodes import Interner
from croton.graph.op import PRIMITIVES
from croton.graph.traverse import toposort
from croton.graph.types import TensorType
from croton.graph.value import is_float
from croton.ir.target import CPU, Target
from croton.ops.elementwise import CAST, TABLE, At
from croton.transforms.batch import batch

LACKING = Target("lacking", True, has_cumulative_sum=True, functions=dict.fromkeys(("int64", "float64"), ()))
each_sample = pytest.mark.parametrize("sample", SAMPLES, ids=str)


class Applied:
    """A sample on users' variables."""

    def __init__(self, sample, seed=0):
        self.rng = np.random.default_rng(seed)
        self.arrays, self.inputs = sample.arrays(self.rng), [type_() for type_ in sample.types()]
        self.outputs = sample.apply(self.inputs)
        self.op = self.outputs[0].op

    def run(self, outputs=None, changed=()):
        """The results, with the arrays at some positions changed."""
        arrays = [dict(changed).get(k, x) for k, x in enumerate(self.arrays)]
        return evaluate(self.outputs if outputs is None else outputs, dict(zip(self.inputs, arrays)))

    def like(self, array):
        return np.asarray(self.rng.normal(size=array.shape) * 2).astype(array.dtype)


def close(got, wanted, tolerance=1e-9):
    for a, b in zip(got, wanted, strict=True):
        assert a.shape == np.shape(b)
        assert_allclose(a, b, *[max(tolerance, 2e-3 if a.dtype == "float32" else 0)] * 2)


def test_every_primitive_has_a_sample():
    found = set()
    for sample in SAMPLES:
        outputs = Applied(sample).outputs
        found |= {type(x.op) for x in (toposort(outputs) if not hasattr(sample.op, "apply") else outputs)}
    assert [name for name, kind in PRIMITIVES.items() if kind not in found] == ["input"]  # which each test here uses


@each_sample
def test_types_and_sizes(sample):
    case = Applied(sample)
    with Interner():
        inputs = input_nodes(sample.types())
        nodes = sample.apply(inputs)
    values = dict(zip(inputs, case.arrays))
    for y, node, array in zip(case.outputs, nodes, case.run(), strict=True):
        assert node.type == y.type == TensorType(array.dtype, y.broadcastable)
        assert all(size == 1 for size, unit in zip(array.shape, y.broadcastable, strict=True) if unit)
        assert tuple(evaluate(node.shape, values)) == array.shape
        evaluate(node.needs, values)
        close(evaluate([node], values), [array])


@each_sample
def test_both_derivatives(sample):
    case = Applied(sample)
    positions = [k for k, x in enumerate(case.inputs) if is_float(x)]
    outputs = [y for y in case.outputs if is_float(y)]
    weights = [case.like(y) for y in case.run(outputs)]
    subsets = [s for n in {1, len(positions)} for s in itertools.combinations(positions, n)] if positions else []
    for moving in subsets if outputs else []:
        wrt, directions = [case.inputs[k] for k in moving], [case.like(case.arrays[k]) for k in moving]
        modes = lambda: Rop(outputs, wrt, directions, "ignore"), lambda: Lop(outputs, wrt, weights, None, "ignore")  # noqa: B023
        if sample.slope is None and case.op.connected(case.inputs):
            for mode in modes:
                with pytest.raises(NotImplementedError, match="no derivative"):
                    mode()
            continue
        tangents, adjoints = (case.run(mode()) for mode in modes)
        step = 1e-2 if wrt[0].dtype == "float32" else 1e-6
        ends = [
            case.run(outputs, {k: case.arrays[k] + sign * step * v for k, v in zip(moving, directions)})
            for sign in (1, -1)
        ]
        close(tangents, [(a - b) / (2 * step) * (sample.slope or 0) for a, b in zip(*ends)], 1e-6)
        assert [t.dtype for t in tangents] == [y.dtype for y in outputs]
        assert [g.shape for g in adjoints] == [v.shape for v in directions]
        forward, reverse = sum(map(np.vdot, tangents, weights)), sum(map(np.vdot, adjoints, directions))
        assert forward == pytest.approx(reverse, rel=1e-4 if step > 1e-3 else 1e-9, abs=1e-12)


@pytest.mark.parametrize("on_nodes", [False, True], ids=["variables", "nodes"])
@each_sample
def test_batching(sample, on_nodes):
    case, types = Applied(sample), sample.types()
    for batched, count in itertools.product(itertools.product((False, True), repeat=len(types)), (0, 1, 3)):
        cases = [sample.arrays(case.rng) for _ in range(3)]
        stacks = {k: np.stack([arrays[k] for arrays in cases])[:count] for k in np.flatnonzero(batched)}
        stack_types = [TensorType(types[k].dtype, (False, *types[k].broadcastable)) for k in stacks]

        def build(leaves):
            inputs, given = leaves[: len(types)], dict(zip(stacks, leaves[len(types) :]))  # noqa: B023
            outputs = sample.apply(inputs)
            results = batch(outputs, {inputs[k]: stack for k, stack in given.items()}, constant(count, "int64"))  # noqa: B023
            assert [y.broadcastable for y in results] == [(False, *y.broadcastable) for y in outputs]
            return leaves, results

        if on_nodes:
            with Interner():
                leaves, results = build(input_nodes(types + stack_types))
        else:
            leaves, results = build([type_() for type_ in types + stack_types])
        values = dict(zip(leaves, [*case.arrays, *stacks.values()]))
        got = evaluate(results, {x: array for k, (x, array) in enumerate(values.items()) if k not in stacks})
        rows = [case.run(None, {k: stack[t, ...] for k, stack in stacks.items()}) for t in range(count)]
        assert [(len(x), x.dtype) for x in got] == [(count, y.dtype) for y in case.outputs]
        if count:
            close(got, list(map(np.stack, zip(*rows))))


@each_sample
def test_an_op_says_whether_it_has_a_batched_form(sample):
    y = Applied(sample).outputs[0]
    for k, x in enumerate(y.inputs):
        stacks = [TensorType(x.dtype, (False, *x.broadcastable))() if z is x else None for z in y.inputs]
        has_form = y.op.can_batch(y.inputs, [stack is not None for stack in stacks])
        assert (y.op.batch(y.inputs, stacks, constant(3)) is not None) == has_form
        assert not (has_form and k in y.op.sizing_inputs(y.inputs))


def test_decompositions():
    decomposed = set()
    for sample, target in itertools.product(SAMPLES, (CPU, replace(LACKING, functions=None), LACKING)):
        if target is LACKING and not all(type_.dtype in LACKING.functions for type_ in sample.types()):
            continue
        with Interner():
            inputs = input_nodes(sample.types())
            forms = {node: node.op.decompose(node, target) for node in sample.apply(inputs)}
        values = dict(zip(inputs, sample.arrays(np.random.default_rng(0))))
        for node, form in forms.items():
            if form is not None:
                decomposed.add(type(node.op))
                assert form is not node
                close(evaluate([node], values), evaluate([form], values))
    assert decomposed == {kind for kind in PRIMITIVES.values() if kind.decompose is not PRIMITIVES["input"].decompose}


@each_sample
def test_traits(sample):
    case = Applied(sample)
    op, y = case.op, case.outputs[0]
    inputs, result = y.inputs, case.run()[0]
    if list(inputs) != case.inputs:
        return  # its operands are not free to vary
    for group in op.linear_inputs(inputs):
        a, b = ({k: case.like(case.arrays[k]) for k in group} for _ in range(2))
        mixed = case.run(None, {k: 2 * a[k] + 3 * b[k] for k in group})
        close(mixed, [2 * p + 3 * q for p, q in zip(case.run(None, a), case.run(None, b))])
    if moved := op.moved_inputs(inputs):
        close(case.run(None, {k: np.cos(case.arrays[k]) for k in moved}), [np.cos(result)], 0)
    for k in op.addends:
        if case.arrays[k].shape == result.shape:
            close(case.run(None, {k: case.arrays[k] + 5}), [result + 5])
    for k in set(range(len(inputs))).difference(op.sizing_inputs(inputs)):
        for _ in range(4):
            changed = case.run(None, {k: sample.arrays(case.rng)[k]})
            assert [x.shape for x in changed] == [x.shape for x in case.run()]
    if op.is_strided:
        assert np.shares_memory(result, case.arrays[0])
    if op.is_wrapper and is_float(y) and is_float(inputs[0]) and op.moved_inputs(inputs):
        assert set(result.flat) == set(case.arrays[0].flat)
    if op.is_exact:
        assert np.isin(abs(result * 1.0), abs(np.concatenate([x.ravel() * 1.0 for x in case.arrays]))).all()
    if moved and not op.selects and len(op.strict_inputs(inputs)) == len(inputs):
        assert all(np.isin(case.arrays[k], result).all() for k in moved)
    first = op.demand(inputs, {})
    assert set(op.strict_inputs(inputs)) == set(first)


@each_sample
def test_what_cannot_fail_does_not(sample):
    """Its sizes and checks are other nodes, which may fail for it."""
    with Interner():
        inputs = input_nodes(sample.types())
        node = sample.apply(inputs)[0]
    rng = np.random.default_rng(0)
    for _ in range(0 if node.op.can_fail or node.op != sample.op else 8):
        arrays = [np.asarray(rng.integers(-5, 6, x.shape), x.dtype) for x in sample.arrays(rng)]
        values = dict(zip(inputs, arrays))
        try:
            evaluate([x for x in node.deps if x in node.op.demand(node.inputs, {}) or x not in node.inputs], values)
        except (ValueError, IndexError):
            continue
        assert evaluate([node], values)[0].ndim == node.ndim


NUMBERS = np.array([-7.25, -2, -0.3, 0.7, 1, 2.5, 6])


def on_grid(function, numbers=NUMBERS):
    operands = [x.ravel() for x in np.meshgrid(*[numbers] * len(function.partials))]
    if function.kind == "select":
        operands[0] = operands[0] > 0
    return operands, call(function, *operands)


def call(function, *operands):
    with np.errstate(all="ignore"):
        return np.asarray(function.numpy(*operands))


def declaring(trait):
    functions = [f for f in TABLE.values() if (value := getattr(f, trait)) is not False and value not in (None, ())]
    assert functions
    return pytest.mark.parametrize("function", functions, ids=repr)


@declaring("combiner")
def test_a_combiner_is_the_function_and_commutes(function):
    (a, b), result = on_grid(function, np.arange(-3, 4))
    assert_array_equal(result, function.combiner.ufunc(b, a))


@declaring("identity")
def test_identity(function):
    numbers = np.arange(-3, 4)
    assert_array_equal(call(function, numbers, np.asarray(function.identity)), numbers)


@declaring("linear")
def test_linear_functions(function):
    operands, result = on_grid(function)
    for group in function.linear:
        other = [x[::-1] ** 2 if k in group else x for k, x in enumerate(operands)]
        mixed = [2 * x + y if k in group else x for k, (x, y) in enumerate(zip(operands, other))]
        assert_allclose(call(function, *mixed), 2 * result + call(function, *other), atol=1e-12)


@declaring("nonnegative_if")
def test_signs(function):
    for a, b in itertools.product(np.array([-2, 0, 1, 5]), np.array([-3, 1, 4])):
        assert not function.nonnegative_if([a >= 0, b >= 0]) or call(function, a, b) >= 0


@declaring("is_exact")
def test_exact_functions_agree_in_both_precisions(function):
    operands, result = on_grid(function, NUMBERS.astype("float32"))
    assert_array_equal(result, call(function, *[x if x.dtype == bool else x.astype("float64") for x in operands]))


@declaring("has_steps")
def test_steps(function):
    operands, result = on_grid(function, np.array([-1, 0, 0.5, 1]))
    nudged = [call(function, operands[0] + step, *operands[1:]) * 1.0 for step in (-1e-9, 1e-9)]
    assert abs(np.nan_to_num(nudged, posinf=0, neginf=0) - np.nan_to_num(result * 1.0, posinf=0, neginf=0)).max() > 0.4


@declaring("selects")
def test_a_function_that_selects_can_hide_what_is_not_finite(function):
    operands, result = on_grid(function, np.array([-np.inf, 1, np.inf, np.nan]))
    assert (np.isfinite(result) & ~np.isfinite(operands[-1])).any()


@declaring("absorbing")
def test_an_absorbing_value_leaves_no_slope(function):
    for position, values in enumerate(function.absorbing):
        for value, at in values.items():
            operands = [np.array([0.3, 0.31]) for _ in function.partials]
            operands[position] = np.full(2, float(value))
            first, second = call(function, *operands)
            assert first == second
            assert (At.FINITE if math.isfinite(first) else At.INFINITE) in at


@pytest.mark.parametrize("function", [f for f in TABLE.values() if At.FINITE not in f.singular], ids=repr)
def test_a_function_without_poles_has_finite_slopes(function):
    inputs = [TensorType("float64", (False,))() for _ in function.partials]
    y = function(*inputs) if function is not CAST else inputs[0]
    grid = np.meshgrid(np.arange(-4, 4.5, 0.5), *[[-1.0, 2.0]] * (len(inputs) - 1))
    values = {x: axis.ravel() for x, axis in zip(inputs, grid)}
    assert np.isfinite(evaluate([Rop(y, inputs, [np.ones(grid[0].size)] * len(inputs))], values)).all()
