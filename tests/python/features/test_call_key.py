"""op.call_key."""

import copy
import gc
import itertools
import sys
import weakref
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastdispatch as fd


class Point(NamedTuple):
    x: object
    y: object


class Duck:
    """An undeclared array with a dtype, a shape and whatever else it is given."""

    dtype = shape = "unknown"

    def __init__(self, **attributes):
        vars(self).update(attributes)

    def __array__(self):
        raise AssertionError("a key never converts an array")


class Metres(float):
    pass


@pytest.fixture(params=["Tensor", "Any"])
def key(define, request):
    return define(f"f({request.param} x) -> Tensor").call_key


def assert_told_apart(key, make):
    """`make` gives new objects each time. Each must match its twin, and no other."""
    keys, twins = [key(value) for value in make()], [key(value) for value in make()]
    assert [hash(each) for each in keys] == [hash(each) for each in twins]
    for (i, first), (j, second) in itertools.product(enumerate(keys), enumerate(twins)):
        assert (first == second, first != second) == (i == j, i != j), (make()[i], make()[j])


def test_values_count_by_type_and_bits(key):
    def make():
        nan, big = float("nan"), int("1" * 30)
        numbers = [0, 1, -1, -2, True, False, 1.0, 0.0, -0.0, nan, -nan, big, big + 2**61 - 1]
        others = [1 + 0j, complex(1, -0.0), complex(nan, 0), Metres(0.0), Metres(-0.0), Metres(nan)]
        return [*numbers, *others, None, "1", b"1", "", int, float, np.float32, np.dtype("f4")]

    assert_told_apart(key, make)


def test_numpy_scalars_count_by_value(key):
    def make():
        kinds = [np.float16, np.float32, np.float64, np.longdouble, np.complex64, np.clongdouble]
        floats = [kind(value) for kind in kinds for value in (0.0, -0.0, 1.5, np.nan)]
        times = [
            np.timedelta64(*time) for time in [(1, "s"), (1, "ms"), (1000, "ms"), ("NaT", "s")]
        ]
        records = np.array([(1, 2), (1, 3)], dtype="i4,i4")
        return [*floats, *times, *records, np.int8(1), np.int8(2), np.True_, np.str_("a"), "a", 1.5]

    assert_told_apart(key, make)


@pytest.mark.skipif(np.finfo(np.longdouble).nmant != 63, reason="needs a padded long double")
def test_the_padding_of_a_long_double_does_not_count(key):
    pair = np.ones(2, np.longdouble)
    pair.view(np.uint8)[-1] ^= 0xFF
    assert key(pair[0]) == key(pair[1])


def test_containers_count_by_type_and_elements(key):
    def make():
        lists = [[], [[]], [[], []], [[[]]], [1], [1.0], [1, 2], [[1], 2], [[1, 2]], [1, [2]]]
        tuples = [(), (1, 2), (1, 2.0), Point(1, 2), Point(1, 2.0), (float("nan"),), (None,), (0,)]
        sets = [frozenset(), frozenset([1]), frozenset([1.0]), frozenset([1, 2])]
        long = [list(range(500)), [*range(499), 0]]
        return [*lists, *tuples, *sets, *long, slice(1), slice(1.0), slice(1, None)]

    assert_told_apart(key, make)
    assert key(frozenset([0, 8])) == key(frozenset([8, 0]))


def test_arrays_count_by_class_dtype_shape_and_strides(key):
    def make():
        dtypes = ["f8", ">f8", "<i8", "u8", "?", "U2", "S8", "O", "M8[s]", "M8[ms]", "i4,i4", "g"]
        dtypes += ["i4,f4", [("a", "i4"), ("b", "i4")]]
        shapes = [(), (1,), (0,), (2, 3), (3, 2), (1,) * 20]
        square = np.zeros((4, 4))
        views = [
            square,
            square.T,
            square[::-1],
            square[0, ::2],
            np.zeros(2),
            np.zeros(8, "U2")[::2],
        ]
        others = [np.ma.zeros(4), np.ma.zeros(5), np.zeros(4).view(np.recarray), np.float64(0)]
        return [*(np.zeros(4, each) for each in dtypes), *map(np.zeros, shapes), *views, *others]

    assert_told_apart(key, make)
    assert key(np.zeros(3)) == key(np.arange(3.0))
    assert key(np.ma.array([1, 2], mask=[0, 1])) == key(np.ma.array([3, 4], mask=[1, 0]))


@pytest.mark.skipif(np.__version__ < "2", reason="needs StringDType")
def test_a_string_dtype_counts_by_its_settings_and_is_not_held(key):
    settings = [{}, {"coerce": False}, {"na_object": None}, {"na_object": np.nan}]
    string = np.dtypes.StringDType
    assert_told_apart(key, lambda: [np.array(["a"], string(**each)) for each in settings])
    assert not any(isinstance(held, string) for held in gc.get_referents(key(np.zeros(1, "T"))))


def test_renaming_a_records_fields_changes_the_key(key):
    records = np.zeros(1, [("a", "i4")])
    before = key(records)
    records.dtype.names = ("b",)
    assert key(records) != before


@pytest.mark.filterwarnings("ignore:Sparse")
def test_torch_tensors_count_by_strides_layout_and_device_too(key):
    torch = pytest.importorskip("torch")

    def make():
        x = torch.ones(2, 2)
        return [x, x.T, x[0], x.double(), x.to("meta"), x.to_sparse(), x.to_sparse_csr()]

    assert_told_apart(key, make)


def test_sparse_and_dask_arrays_have_keys(key):
    sparse, da = pytest.importorskip("scipy.sparse"), pytest.importorskip("dask.array")

    def make():
        lazy = da.ones(4)
        matrices = [sparse.csr_array((2, 2)), sparse.csr_array((2, 3)), sparse.csc_array((2, 2))]
        return [*matrices, lazy, lazy[:2], lazy[lazy > 0]]

    assert_told_apart(key, make)


def test_an_array_may_lack_strides_and_a_device(key):
    def make():
        names = ["dtype", "shape", "strides", "device"]
        return [Duck(), *(Duck(**{name: v}) for name in names for v in (None, [1], [2]))]

    assert_told_apart(key, make)


@pytest.mark.parametrize(("has", "lacks"), [("shape", "dtype"), ("dtype", "shape")])
def test_an_array_whose_instances_would_share_a_key_is_refused(key, has, lacks):
    with pytest.raises(TypeError, match=f"Bare with no {lacks}"):
        key(type("Bare", (), {"__array__": Duck.__array__, has: ()})())


def test_an_instances_keys_count(key, layer):
    class Flagged:
        __slots__ = ("__fastdispatch_keys__",)
        dtype, shape = float, ()

        def __init__(self, *keys):
            self.__fastdispatch_keys__ = fd.KeySet(*keys)

    assert_told_apart(key, lambda: [Flagged(), Flagged(layer), Flagged("numpy")])


def test_an_unhashable_device_counts_by_its_dlpack_numbers(key):
    class OnDevice(Duck):
        def __dlpack_device__(self):
            return 2, self.device["id"]

    assert_told_apart(key, lambda: [OnDevice(device={"id": 0}), OnDevice(device={"id": 1})])


def test_an_attributes_error_reaches_the_caller(key):
    class Lazy(Duck):
        @property
        def shape(self):
            raise RuntimeError("not computed yet")

    with pytest.raises(RuntimeError, match="not computed yet"):
        key(Lazy())


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({}, "holds a value of the unhashable type dict"),
        ([1, ({2},)], "holds a value of the unhashable type set"),
        (Duck(dtype={}), "has an attribute of the unhashable type dict"),
        (Duck(device={}), "has an attribute of the unhashable type dict"),
        (Duck(shape=np.array([2, 3])), "has an array in its dtype, shape"),
        (np.zeros(1, "O,i4")[0], "holds a record with Python objects"),
    ],
)
def test_what_cannot_be_a_key_is_refused(key, value, message):
    with pytest.raises(TypeError, match=rf"::f\.call_key\(\): argument 'x' {message}"):
        key(value)


def test_endless_values_are_refused_and_long_chains_of_keys_are_freed(run_python):
    out = run_python("""
        key = fd.define("t::f(Any x) -> Tensor").call_key
        loop, doubled = [], [0]
        loop.append(loop)
        for _ in range(60):
            doubled = [doubled, doubled]
        for value in loop, doubled:
            try:
                key(value)
            except ValueError as error:
                print(error)
        chain = None
        for _ in range(200_000):
            chain = key(chain)
        del chain
    """)
    assert "argument 'x' holds itself" in out
    assert "a call key holds at most" in out


def test_every_spelling_of_a_call_has_one_key(define):
    op = define("f(Tensor x, int[2] size=[3, 3], float p=2, *, bool flag=False) -> Tensor")
    x = np.ones(1)
    same = {
        op.call_key(x),
        op.call_key(x, 3, 2),
        op.call_key(x, [3, np.int8(3)], 2.0),
        op.call_key(flag=np.False_, size=(3, 3), x=x),
        op.call_key(x, [3, 3]),
    }
    assert len(same) == 1
    assert op.call_key(x, flag=True) not in same
    with pytest.raises(TypeError, match="missing the required argument 'x'"):
        op.call_key()


def test_items_do_not_slip_between_parameters(define):
    op = define("f(Tensor[] a, Tensor[] b) -> Tensor")
    x = np.ones(1)
    assert op.call_key([x], []) != op.call_key([], [x])


def test_a_functions_extra_arguments_count_in_order(namespace):
    @fd.op(name=f"{namespace}::table")
    def table(*rows, **columns):
        return list(columns)

    def make():
        x = np.ones(1)
        keywords = [{"a": x}, {"b": x}, {"a": 1, "b": 2}, {"b": 2, "a": 1}, {"columns": 1}]
        return [((), {}), ((x,), {}), ((x, x), {}), (([x],), {}), *(((), k) for k in keywords)]

    assert_told_apart(lambda call: table.call_key(*call[0], **call[1]), make)


def test_ops_have_different_keys_even_under_one_name(define):
    keys = [define("f(int n) -> int").call_key(1) for _ in range(3)]
    assert len(set(keys)) == 3
    assert "::f>" in repr(keys[0])
    assert copy.deepcopy({keys[0]: 1}) == {keys[0]: 1}
    assert keys[0] != hash(keys[0])


def test_changing_a_list_later_does_not_change_its_key(key):
    sizes = [1, 2]
    before = key(sizes)
    sizes.append(3)
    assert before == key([1, 2])


def test_no_array_is_kept_alive(key):
    class Methods(Duck):
        def device(self):
            return "cpu"

    arrays = [np.ones(2), np.ma.ones(2), np.zeros(2, "i4,i4"), Duck(shape=(2,)), Methods()]
    refs = [weakref.ref(array) for array in arrays]
    held = [*map(key, arrays), key([Point(arrays, slice(arrays[0]))]), key(arrays[2][0])]
    held.append(key(frozenset(arrays[3:])))
    del arrays
    assert [ref() for ref in refs] == [None] * 5
    assert len(set(held)) == 8


def test_a_cycle_through_a_key_is_collected(key):
    class Config:
        pass

    config = Config()
    config.key = Config.key = key(config)
    refs = weakref.ref(config), weakref.ref(Config)
    del config, Config
    gc.collect()
    assert [ref() for ref in refs] == [None, None]


def test_no_reference_is_gained_or_lost(key):
    value = object()
    before = sys.getrefcount(value)
    for size in range(100):
        key([value] * size)
        with pytest.raises(TypeError):
            key([*[value] * size, {}])
    assert sys.getrefcount(value) == before


def test_an_error_in_a_values_comparison_reaches_the_caller(key):
    class Touchy:
        def __hash__(self):
            return 1

        def __eq__(self, other):
            raise RuntimeError("do not compare")

    with pytest.raises(RuntimeError, match="do not compare"):
        _ = key(Touchy()) == key(Touchy())


VALUES = st.recursive(
    st.sampled_from([None, 0, 1, 2, True, False, 0.0, -0.0, 1.0, float("nan"), "", "a"]),
    lambda inner: st.lists(inner, max_size=3) | st.lists(inner, max_size=3).map(tuple),
    max_leaves=5,
)


def test_keys_are_equal_exactly_when_the_values_print_alike(key):
    @given(st.lists(VALUES, max_size=12))
    def check(values):
        for first, second in itertools.product(values, copy.deepcopy(values)):
            assert (key(first) == key(second)) == (repr(first) == repr(second))

    check()
