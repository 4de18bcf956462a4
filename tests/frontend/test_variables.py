"""Constants, shared variables, ifelse, clone and printing."""

import copy
import io
import pickle

import numpy as np
import pytest
from frontend.support import run, same

import croton
import croton.tensor as T
from croton.ifelse import ifelse
from croton.printing import debugprint, pp

x, y = T.dscalars("xy")
v, m = T.dvector("v"), T.dmatrix("m")


def chain(depth):
    out = x
    for _ in range(depth):
        out = T.sin(out)
    return out


def test_a_constant_keeps_its_own_copy():
    array = np.ones(2, ">f8")
    total = v + array
    array += 1
    same(total.eval({v: [0, 0]}), [1, 1])


def test_static_values_and_lengths():
    assert T.get_scalar_constant_value(T.ones((2, 3)).T * 2 + 1) == 3
    assert T.get_vector_length(T.concatenate([m.shape * 2, [1]])[1:]) == 2
    with pytest.raises(T.NotScalarConstantError):
        T.get_scalar_constant_value(x + 1)


def test_shared_values_are_checked():
    s = croton.shared(np.zeros((1, 2), "float32"), broadcastable=(True, False))
    s.set_value([[1, 2]])
    for bad in (np.zeros((2, 2), "float32"), np.zeros((1, 2)), 1.0):
        with pytest.raises(TypeError):
            s.set_value(bad)
    same(s.get_value(), [[1, 2]])
    s.zero()
    same(s.get_value(), [[0, 0]])
    lenient = croton.shared(np.float32(0), allow_downcast=True)
    lenient.set_value(np.array(0.1))
    assert lenient.get_value() == np.float32(0.1)


def test_a_read_only_array_is_never_borrowed():
    array = np.zeros(2)
    array.flags.writeable = False
    assert croton.shared(array, borrow=True).get_value(borrow=True).flags.writeable


def test_an_input_used_only_for_its_shape_counts_as_used():
    row = T.drow()
    same(croton.function([x, row], T.ones_like(x) + row.shape[0])(5, [[1, 2]]), 2)


def test_ifelse_with_lists_literals_and_differing_shapes():
    part, number = ifelse(x > 0, [v, 1], [v[1:], y])
    f = croton.function([x, y, v], [part.shape[0], number])
    same(f(1, 5, [1, 2]), [2, 1])
    same(f(0, 5, [1, 2]), [1, 5])


def test_clone_replaces_all_at_once():
    untouched = T.exp(v)
    swapped, kept = croton.clone([x - 2 * y, untouched], replace=[(x, y), (y, x)])
    assert kept is untouched
    same(run(swapped, {x: 1, y: 5}), 3)
    same(croton.clone(v + x, {v: np.ones(1), x: T.constant(2)}, strict=False).eval(), [3])


def test_clone_reaches_into_a_loop():
    out, _ = croton.scan(lambda p: p * y, outputs_info=x, n_steps=2)
    same(croton.clone(out, {y: x + 1}).eval({x: 2}), [6, 18])


def test_a_clone_does_not_inherit_the_compiled_function():
    s = croton.shared(1.0)
    s.eval()
    twin = s.clone()
    twin.default_update = twin + 1
    twin.eval()
    assert s.get_value() == 2


def test_pp():
    assert pp((x + 1) * -(T.exp(y) ** 2)) == "((x + 1.0) * (-(exp(y) ** 2.0)))"
    assert pp(m.T[1:, m.shape[0] - 1 :: -1].sum(0) + v[[0, 1]]) == (
        "(sum(m.T[1:, (m.shape[0] - 1)::-1], axis=0) + v[[0 1]])"
    )


def test_pp_names_long_repeated_parts():
    out = x
    for _ in range(100):
        out = out * out
    text = pp(out)
    assert len(text) < 5000 and text.startswith("_0 = ")


def test_debugprint():
    total = x + y
    total.name = "total"
    lines = ["mul [id A]", " |add [id B] 'total'", " | |x [id C]", " | |y [id D]", " |add [id B] 'total'"]
    assert debugprint(total * total, file="str").splitlines() == lines
    file = io.StringIO()
    debugprint([total], depth=1, print_type=True, ids="", file=file)
    assert file.getvalue() == "add <TensorType(float64, scalar)> 'total'\n"


def test_deep_graphs_need_no_recursion():
    out = chain(3000)
    copies = [croton.clone(out, {x: y}), pickle.loads(pickle.dumps(out)), copy.deepcopy(out)]
    assert [pp(each).count("sin(") for each in copies] == [3000] * 3
    assert len(debugprint(out, file="str").splitlines()) == 3001


def test_a_result_is_a_variable_of_its_own_even_if_nothing_changed():
    results = [v.T, v[:], v.copy(), v.sum(())]
    cost = sum(k * result.sum() for k, result in enumerate(results, 1)) + v.sum()
    same(run(T.grad(cost, results), {v: [0]}), [[1], [2], [3], [4]])


def test_debugprint_of_a_function_shows_what_really_runs():
    text = debugprint(croton.function([v], T.log(1 + v)), file="str")
    assert "log1p" in text and "add" not in text
