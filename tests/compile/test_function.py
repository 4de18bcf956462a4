"""What `function` takes and returns, in native code and in the reference alike."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import croton
import croton.tensor as T
from croton import In, Out, function, shared
from croton.compile import MissingInputError, UnusedInputError
from croton.ifelse import ifelse

x, y, v, u = T.dscalar("x"), T.dscalar("y"), T.dvector("v"), T.dvector("u")


@pytest.fixture(autouse=True, params=["FAST_RUN", "REFERENCE", "NanGuardMode", "DebugMode"])
def _every_mode(request):
    with croton.config.change_flags(mode=request.param):
        yield


@pytest.mark.parametrize(
    ("dtype", "value", "accepted"),
    [
        ("float32", np.array([0.5]), False),
        ("float32", [0.5], True),
        ("float32", [0.1], False),
        ("float32", np.array([1], "int32"), False),
        ("float32", np.array([1], "int16"), True),
        ("float64", np.array([0.1], "float32"), True),
        ("float64", np.array([3.0], ">f8"), True),
        ("float64", ["1"], False),
        ("float64", [[1.0]], False),
        ("float64", 1.0, False),
        ("float64", None, False),
        ("float64", [1j], False),
        ("int8", [127], True),
        ("int8", [128], False),
        ("int64", np.array([7], "longlong"), True),
        ("int64", [1.5], False),
        ("uint8", [-1], False),
        ("bool", [2], False),
    ],
)
def test_an_argument_may_not_lose_precision(dtype, value, accepted):
    given = T.vector("given", dtype)
    f = function([given], given)
    if accepted:
        assert f(value).dtype == dtype and f(value) == np.asarray(value)
    else:
        with pytest.raises(TypeError, match="'given'"):
            f(value)


def test_python_numbers_as_scalars():
    single, small, flag = T.fscalar(), T.bscalar(), T.scalar(dtype="bool")
    f = function([single, small, flag], [single, small, flag])
    assert f(0.1, -128, True) == [np.float32(0.1), -128, True]
    assert f(3, True, np.False_) == [3, 1, False]
    for wrong in [(np.array(0.1), 0, True), (0.0, 128, True), (0.0, 2**70, True), (0.0, 0.5, True), (0.0, 0, 2)]:
        with pytest.raises(TypeError):
            f(*wrong)


def test_downcasting_and_strictness():
    whole, single = T.ivector(), T.fscalar()
    assert function([whole], whole, allow_input_downcast=True)([1.9]) == [1]
    assert function([In(whole, allow_downcast=True)], whole)(np.array([-2.5])) == [-2]
    with pytest.raises(TypeError):
        function([single], single, allow_input_downcast=False)(0.1)
    with pytest.raises(TypeError, match="strict"):
        function([In(v, strict=True)], v)([1.0])


def test_only_the_static_pattern_broadcasts():
    with pytest.raises(ValueError, match="Shapes do not match"):
        function([v, u], v + u)([1.0], [1.0, 2.0])
    declared = function([v, u], T.addbroadcast(v, 0) + u)
    assert_array_equal(declared([1.0], [1.0, 2.0]), [2, 3])
    with pytest.raises(ValueError):
        declared([1.0, 1.0], [1.0, 2.0])
    row = T.drow()
    with pytest.raises(TypeError, match="must be 1"):
        function([row], row)(np.ones((2, 2)))


def test_updates_are_simultaneous_and_outputs_see_old_values():
    for shape in [(), (3,)]:
        a, b = shared(np.full(shape, 1.0)), shared(np.full(shape, 2.0))
        f = function([], a, updates=[(a, b), (b, a)])
        assert_array_equal([f(), a.get_value(), b.get_value()], [np.full(shape, k) for k in (1, 2, 1)])


def test_two_variables_updated_to_one_value_do_not_share_it():
    a, b = shared(np.zeros(2)), shared(np.zeros(2))
    result = function([v], v * 2, updates={a: v * 2, b: v * 2})([1.0, 2.0])
    function([], updates={a: T.inc_subtensor(a[0], 5)})()
    assert_array_equal([result, a.get_value(), b.get_value()], [[2, 4], [7, 4], [2, 4]])


def test_updates_must_fit():
    s = shared(np.float32(0), "s")
    with pytest.raises(TypeError, match=r"'s'.*float32.*float64"):
        function([x], updates=[(s, s + x)])
    with pytest.raises(ValueError, match="two updates"):
        function([], updates=[(s, s + 1), (s, s + 2)])
    with pytest.raises(TypeError):
        function([], updates=[(shared(0.0), s)])
    with pytest.raises(TypeError, match="Only a shared variable"):
        function([x], updates=[(x, x + 1)])


def test_an_update_may_be_more_broadcastable_and_change_the_shape():
    s = shared(np.ones((3, 3)))
    function([], updates=[(s, T.zeros((1, 2)))])()
    assert_array_equal(s.get_value(), [[0, 0]])


def test_default_updates():
    s = shared(0)
    s.default_update = s + 1
    seen = []
    for options in [{}, {"no_default_updates": True}, {"no_default_updates": [s]}, {"updates": [(s, s + 10)]}]:
        function([], s, **options)()
        seen.append(s.get_value())
    assert seen == [1, 1, 1, 11]


def test_a_clone_of_a_shared_variable_updates_the_same_storage():
    s = shared(1.0)
    twin = croton.clone(s, share_inputs=False)
    twin.default_update = twin + 1
    assert function([], x * 1 + 0 * twin, givens={x: T.constant(0.0, dtype="float64")})() == 0
    assert twin is not s and s.get_value() == 2


def test_a_borrowed_array_is_read_as_it_is_now():
    array = np.zeros(2)
    copied, borrowed = shared(array), shared(array, borrow=True)
    f = function([], [copied, borrowed])
    array += 1
    assert_array_equal(f(), [[0, 0], [1, 1]])
    assert borrowed.get_value(borrow=True) is array
    array.resize((1, 2), refcheck=False)
    if croton.config.mode == "FAST_RUN":
        with pytest.raises(TypeError, match="no longer fits"):
            f()


def test_a_shared_variable_may_change_its_shape_after_compiling():
    s = shared(np.ones((2, 3)))
    f = function([], s.sum(0))
    for shape in [(2, 3), (70, 1), (0, 4), (3, 0)]:
        s.set_value(np.ones(shape))
        assert_array_equal(f(), np.ones(shape).sum(0))


def test_mistakes_in_the_list_of_inputs():
    with pytest.raises(UnusedInputError, match="'y'"):
        function([x, y], x)
    with pytest.warns(UserWarning, match="'y'"):
        assert function([x, y], x, on_unused_input="warn")(1, 2) == 1
    with pytest.raises(MissingInputError, match="'y'"):
        function([x], x + y)
    with pytest.raises(UnusedInputError, match="twice"):
        function([x, x], x)
    for inputs in ([shared(1.0)], [T.constant(1.0)], [1.0], x):
        with pytest.raises(TypeError):
            function(inputs, [])
    with pytest.raises(ValueError, match="FAST_RUN"):
        function([x], x, mode="FASTEST")


def test_the_result_has_the_form_of_the_outputs():
    forms = [x, [x], (x, x), {"a": x}, None, Out(x, borrow=True)]
    results = [function([x], form, on_unused_input="ignore")(1) for form in forms]
    assert [type(result) for result in results] == [np.ndarray, list, list, dict, list, np.ndarray]
    assert results == [1, [1], [1, 1], {"a": 1}, [], 1]


def test_names_and_defaults():
    f = function([x, In(y, value=5), In(v, name="w", value=[1.0])], x - y + v.sum())
    assert [f(1), f(x=1), f(1, 2), f(y=0, x=3), f(0, w=[2.0, 2.0])] == [-3, -3, 0, 4, -1]
    for given, named, problem in [
        ((), {}, "no value for 'x'"),
        ((1, 2, [3.0], 4), {}, "takes 3"),
        ((1,), {"x": 2}, "two values for 'x'"),
        ((1,), {"v": 2}, "no single input named 'v'"),
    ]:
        with pytest.raises(TypeError, match=problem):
            f(*given, **named)


def test_intermediate_inputs_and_givens():
    h = x * 2
    assert function([h], h + 1)(5) == 6
    assert function([h, x], h + x * 2)(5, 1) == 7
    assert function([y], h, givens={x: y + 1})(1) == 4
    data, k = shared(np.arange(6.0)), T.lscalar()
    assert function([k], v.sum(), givens=[(v, data[2 * k : 2 * k + 2])])(2) == 9


def test_ifelse_is_lazy_and_switch_is_not():
    bad = T.opt.Assert()(x, x < 0)
    assert function([x], ifelse(x > 0, x, bad))(1) == 1
    with pytest.raises(AssertionError):
        function([x], T.switch(x > 0, x, bad))(1)
    with pytest.raises(TypeError):
        ifelse(x > 0, T.fvector(), v)
