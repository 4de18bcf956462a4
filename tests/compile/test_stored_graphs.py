"""A stored graph keeps pickle's own semantics, at any depth and in linear size."""

import copy
import gc
import io
import pickle
import weakref

import numpy as np
import pytest

import croton
import croton.tensor as T
from croton import function, shared
from croton.tensor.random import MRG_RandomStreams


def by_cloudpickle(value):
    return pickle.loads(pytest.importorskip("cloudpickle").dumps(value))


COPIERS = {
    "pickle": lambda value: pickle.loads(pickle.dumps(value)),
    "pickle in Python": lambda value: pickle._loads(pickle._dumps(value)),
    "deepcopy": copy.deepcopy,
    "cloudpickle": by_cloudpickle,
}
each_way = pytest.mark.parametrize("twin_of", COPIERS.values(), ids=COPIERS)


def chain(length):
    links = [T.dscalar("x")]
    for _ in range(length):
        links.append(-links[-1])
    return links


def depth(y):
    count = 0
    while y.owner:
        y, count = y.owner.inputs[0], count + 1
    return count


class Holder:
    def __init__(self, held):
        self.held = held


class Noted(T.TensorVariable):
    pass


class WithCache(T.TensorVariable):
    def __getstate__(self):
        return {name: value for name, value in vars(self).items() if name != "cache"}

    def __setstate__(self, state):
        vars(self).update(state, cache="rebuilt")


class OfParent(T.TensorVariable):
    def __init__(self, parent):
        super().__init__(parent.type)
        self.parent = parent

    def __reduce__(self):
        return OfParent, (self.parent,)


class Scaled(croton.Op):
    """It compiles a function again when it is loaded, as an Op that wraps a solver does."""

    itypes = otypes = (T.dscalar,)

    def __init__(self, factor):
        self.__setstate__([factor])

    def __getstate__(self):
        return [self.factor]

    def __setstate__(self, state):
        self.factor, self.next_factor = state[0], function([], state[0], "REFERENCE")

    def perform(self, node, inputs, output_storage):
        output_storage[0][0] = inputs[0] * self.next_factor()


class Streams(MRG_RandomStreams):
    pass


@each_way
def test_identities_are_kept(twin_of):
    x, s = T.dvector("x"), shared(np.ones(2))
    y = T.exp(x) * s
    f = function([x], y, "REFERENCE", {s: s + 1})
    node, table, y2, f2, x2, s2, other = twin_of([y.owner, {x: y}, y, f, x, s, s.clone()])
    assert y2.owner is node and node.outputs[0] is y2 and node.inputs[1] is s2 and table[x2] is y2
    assert x2.serial < s2.serial < y2.serial and x2.origin == x.origin and y2 is not y
    f2([0, 0])
    assert (list(other.get_value()), list(s.get_value())) == ([2, 2], [1, 1])


@each_way
@pytest.mark.parametrize("first", range(4))
def test_cycles_through_attributes(twin_of, first):
    x, s, streams = T.dscalar("x"), shared(1.0), Streams()
    y = x * s + streams.uniform(()) * 0
    s.default_update, x.tag.result, x.me, y.owner.note, streams.me = s + 1, y, Holder(x), [y], streams
    y.streams, x.compiled = streams, function([x], y, "REFERENCE")
    parts = [x, y, x.compiled, streams]
    x, y, f, streams = twin_of((parts[first], parts))[1]
    assert x.tag.result is y and x.me.held is x and y.owner.note[0] is y and x.compiled is f
    assert type(streams) is Streams and streams.me is y.streams is streams
    assert [f(3), f(3), y.eval({x: 3})] == [3, 6, 9]


@each_way
def test_subclasses_keep_their_attributes_and_their_ways_of_pickling(twin_of):
    noted, cached = Noted(T.dscalar, name="noted"), WithCache(T.dscalar)
    noted.note, cached.note, cached.cache = 7, 8, (x for x in ())
    child = OfParent(noted)
    y, noted, cached, child = twin_of([noted + cached * child, noted, cached, child])
    assert (type(noted), noted.name, noted.note, cached.note, cached.cache) == (Noted, "noted", 7, 8, "rebuilt")
    assert child.parent is noted and y.eval({noted: 1, cached: 2, child: 3}) == 7


@each_way
def test_an_op_may_compile_as_it_loads(twin_of):
    x, s = T.dscalar(), shared(2.0)
    s.default_update = s * 10
    y, x = twin_of([Scaled(s)(x + s), x])
    assert [y.owner.op.next_factor(), y.owner.op.next_factor()] == [2, 20]
    assert y.owner.op.factor is y.owner.inputs[0].owner.inputs[1]


def test_a_shallow_copy_is_another_variable_with_the_same_parts():
    s = shared(1.0, "s")
    y = s + 1
    y.note = []
    y.eval()
    twin, same_value, f = copy.copy(y), copy.copy(s), copy.copy(function([], y))
    assert twin is not y and twin.serial > y.serial and "_compiled" not in vars(twin)
    assert twin.owner is y.owner and twin.note is y.note and twin.tag is y.tag
    same_value.set_value(4.0)
    assert f() == 5 and copy.copy(croton.In(y, value=2)).variable is y and copy.copy(y.owner).inputs[0] is s


@each_way
def test_nothing_recurses_through_later_variables(twin_of):
    """Each state's update depends on the layer before, and each variable notes the next."""
    y = T.dscalar()
    for _ in range(400):
        state = shared(0.0)
        state.default_update, y.tag.next = state + y, state * y
        y = y.tag.next
    assert twin_of(y).owner.inputs[0].default_update.owner.inputs[1].tag.next.type == y.type


@pytest.mark.parametrize("order", [1, -1])
def test_a_list_of_one_graphs_variables_is_linear(order):
    small, large = (len(pickle.dumps(chain(length)[::order])) for length in (300, 1200))
    assert large < 4.5 * small


def test_one_pickler_writes_each_variable_once_and_others_between_do_no_harm():
    links, file = chain(1500), io.BytesIO()
    pickler = pickle.Pickler(file)
    pickler.dump(links[1000])
    size = file.tell()
    pickler.dump(links[1001])
    assert file.tell() - size < 500
    assert depth(pickle.loads(pickle.dumps(links[-1]))) == 1500
    pickler.dump(links[-1])
    file.seek(0)
    unpickler = pickle.Unpickler(file)
    first, second = unpickler.load(), unpickler.load()
    first.name = "renamed"
    last = unpickler.load()
    assert second.owner.inputs[0] is first and first.name == "renamed" and depth(last) == 1500


def test_a_failed_pickling_does_not_spoil_the_next():
    class Failing(pickle.Pickler):
        def reducer_override(self, value):
            if value is links[1]:
                raise OSError
            return NotImplemented

    links = chain(3)
    pickler = Failing(io.BytesIO())
    with pytest.raises(OSError):
        pickler.dump(links[-1])
    assert depth(pickle.loads(pickle.dumps(links[-1]))) == 3


def test_persistent_ids_stand_for_variables():
    s, file = shared(2.0), io.BytesIO()

    class Pickler(pickle.Pickler):
        def persistent_id(self, value):
            return "s" if value is s else None

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, key):
            return s

    storage = s.storage
    Pickler(file).dump(s * 3)
    y = Unpickler(io.BytesIO(file.getvalue())).load()
    assert y.owner.inputs[0] is s and s.storage is storage and y.eval() == 6


def test_large_arrays_are_neither_copied_nor_kept():
    s, c, buffers = shared(np.ones(10**5)), T.constant(np.ones(10**5)), []
    gc.disable()
    try:
        data = pickle.dumps([s * c, s, c], 5, buffer_callback=buffers.append)
        _, s2, c2 = pickle.loads(data, buffers=buffers)
        assert len(data) < 3000 and len(buffers) == 2 and np.shares_memory(c2.data, c.data)
        assert np.shares_memory(s2.get_value(borrow=True), s.get_value(borrow=True))
        pickle.dumps(lone := shared(1.0))
        alive = weakref.ref(lone)
        del lone
        assert alive() is None
    finally:
        gc.enable()


def test_cloudpickle_takes_local_classes_and_dask_gets_one_token():
    class Local(T.TensorVariable):
        scale = shared(3.0)

    x = Local(T.dscalar)
    y, twin = by_cloudpickle([x * Local.scale, x])
    assert y.eval({twin: 2}) == 6
    tokenize = pytest.importorskip("dask.base").tokenize
    assert tokenize(y, ensure_deterministic=True) == tokenize(y) != tokenize(-y)
