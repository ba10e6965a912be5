"""Binding and converting arguments."""

import enum
import inspect

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import fastdispatch as fd

X = np.ones(2)


class Index:
    def __index__(self):
        return 7


class Colour(enum.IntEnum):
    RED = 1


class Side(enum.StrEnum):
    LEFT = "left"


@pytest.fixture
def spy(define):
    """Defines an op that returns what its kernel got."""

    def make(parameters):
        op = define(f"spy({parameters}) -> Any")
        op.register("default", lambda *args, **kwargs: (args, kwargs))
        return op

    return make


@pytest.fixture
def picker(define):
    """Defines an op that returns whether it reached the NumPy kernel."""

    def make(parameters):
        op = define(f"picker({parameters}) -> Any")
        op.register("numpy", lambda *args, **kwargs: True)
        op.register("default", lambda *args, **kwargs: False)
        return op

    return make


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=300)
@given(st.integers(0, 4), st.lists(st.sampled_from("abcdez"), unique=True))
def test_binding_agrees_with_pythons_own(spy, count, keywords):
    def reference(a, b=20, c=30, *, d, e=50):
        pass

    op = spy("Tensor a, int b=20, int c=30, *, int d, int e=50")
    args, kwargs = range(count), {name: ord(name) for name in keywords}
    try:
        bound = inspect.signature(reference).bind(*args, **kwargs)
    except TypeError:
        with pytest.raises(TypeError, match=op.name):
            op(*args, **kwargs)
    else:
        bound.apply_defaults()
        assert op(*args, **kwargs) == (bound.args, bound.kwargs)


@pytest.mark.parametrize(
    ("args", "kwargs", "words"),
    [
        ((), {}, "missing.*'image'"),
        ((1, 2, 3), {}, "2.*3"),
        ((1,), {"image": 1}, "'image'"),
        ((1,), {"raduis": 1}, "'raduis'"),
    ],
)
def test_a_bad_call_names_the_op_and_the_cause(spy, args, kwargs, words):
    op = spy("Tensor image, int radius=1, *, bool wrap=False")
    with pytest.raises(TypeError, match=f"{op.name}.*{words}"):
        op(*args, **kwargs)


def test_keywords_need_not_be_interned(spy):
    op = spy("int first, *, int second")
    keywords = {"SECOND".lower(): 2, np.str_("first"): 1}
    assert op(**keywords) == ((1,), {"second": 2})


def test_a_fallback_gets_the_canonical_form(define, namespace):
    op = define("f(Tensor x, float a=1, *, bool b=False) -> Any")
    with fd.fallback("numpy", lambda *call: call, namespace=namespace):
        assert op(b=np.True_, x=X) == (op, (X, 1.0), {"b": True})


def test_a_fallback_that_edits_its_keywords_and_declines_changes_nothing(spy, namespace, layer):
    op = spy("*, int n=1")

    def meddle(op, args, kwargs):
        kwargs["n"] = 5
        return NotImplemented

    with fd.fallback(layer, meddle, namespace=namespace), fd.include(layer):
        assert op() == op() == ((), {"n": 1})


def test_an_op_with_the_most_parameters_binds(spy):
    op = spy(", ".join(f"float p{n}={n}" for n in range(255)))
    assert op(0, p254=254)[0] == op(*range(255))[0] == tuple(map(float, range(255)))


def test_an_array_counts_wherever_it_is_passed(picker):
    op = picker("Tensor a, Tensor? b=None, Tensor[] c=[], *, Tensor?[]? d=None")
    assert not op(1, 2, [3], d=[None])
    assert op(a=X)
    assert op(1, b=X)
    assert op(1, None, [1, 2, X])
    assert op(1, d=(None, X))


def test_a_tensor_parameter_looks_one_level_into_exact_lists_and_tuples(picker):
    op = picker("Tensor x")
    assert op([1, X])
    assert op((1, X))
    for opaque in ([[X]], {"a": X}, iter([X]), type("Items", (list,), {})([X])):
        assert not op(opaque)


@pytest.mark.parametrize("kind", ["Any", "Device", "ScalarType", "Dict(str, Tensor)", "my.Class"])
def test_other_types_are_passed_untouched_and_never_inspected(spy, picker, kind):
    assert spy(f"{kind} x")(X)[0][0] is X
    assert not picker(f"{kind} x")(X)


def test_a_numpy_scalar_for_a_number_gives_no_backend(picker):
    assert not picker("int n, Scalar s")(np.int64(1), np.float32(1))


def test_an_iterator_is_refused_and_left_unread(spy):
    items = (x for x in [X])
    with pytest.raises(TypeError, match=r"'xs'.*generator"):
        spy("Tensor[] xs")(items)
    assert next(items) is X


ACCEPTED = [
    *[("bool", v, bool(v)) for v in (True, False, np.True_, np.False_)],
    *[("int", v, int(v)) for v in (3, -1, 2**70, True, np.int64(3), np.uint8(3), Colour.RED)],
    ("int", Index(), 7),
    ("SymInt", np.int32(3), 3),
    *[("float", v, float(v)) for v in (0.5, 2, np.float32(0.5), np.float64(0.5), np.int8(2))],
    *[("complex", v, complex(v)) for v in (1j, 2, 0.5, np.complex64(1j), np.complex128(1j))],
    ("complex", np.float32(0.5), 0.5 + 0j),
    *[("Scalar", v, v) for v in (True, 2, 0.5, 1j)],
    *[("Scalar", v, v.item()) for v in (np.True_, np.int8(2), np.float16(0.5), np.complex64(1j))],
    ("str", "é\0", "é\0"),
    ("str", np.str_("a"), "a"),
    ("str", Side.LEFT, "left"),
    ("int?", None, None),
    ("float?", 1, 1.0),
    ("int[]", [1, np.int64(2)], (1, 2)),
    ("float[]", (1, 2.5), (1.0, 2.5)),
    ("int[3]", 2, (2, 2, 2)),
    ("int[2]?", np.int64(2), (2, 2)),
    ("int[2]", [1, 2, 3], [1, 2, 3]),
    ("bool[2]", [], []),
    ("int?[]", [None, True], (None, 1)),
    ("float[][]", [[1.0], [2]], ([1.0], (2.0,))),
]


@pytest.mark.parametrize(("kind", "value", "expected"), ACCEPTED)
def test_kernels_get_exact_python_values(spy, kind, value, expected):
    ((got,), _) = spy(f"{kind} value")(value)
    assert (type(got), repr(got)) == (type(expected), repr(expected))


REFUSED = {
    "bool": [1, 0, 2.5, None, "yes", np.int8(1), np.ones(1, bool)],
    "int": [2.0, np.float32(2.7), np.float64(2), None, "1", X, [1]],
    "float": [None, "1.5", 1j, np.complex64(1j), X],
    "complex": [None, "1j", X],
    "Scalar": [None, "1", X, [1]],
    "str": [None, b"a", 1],
    "int?": [1.5],
    "int[]": [1, None, "12", range(2), {1}, [1.5], [1, None]],
    "int[2]": [1.5, None],
    "str[]": ["ab"],
    "Tensor[]": [X, None],
}


@pytest.mark.parametrize(("kind", "value"), [(k, v) for k, bad in REFUSED.items() for v in bad])
def test_a_wrong_type_names_the_op_and_the_parameter(spy, kind, value):
    op = spy(f"{kind} value")
    with pytest.raises(TypeError, match=f"{op.name}.*'value"):
        op(value)


def test_a_wrong_type_says_what_was_expected_and_what_came(spy):
    with pytest.raises(TypeError, match=r"\bint\b.*float32"):
        spy("int n")(np.float32(2.7))


def test_an_integer_too_large_for_a_float_overflows(spy):
    with pytest.raises(OverflowError):
        spy("float r")(10**400)


def test_an_error_inside_a_conversion_is_not_swallowed(spy):
    with pytest.raises(ZeroDivisionError):
        spy("int n")(type("Broken", (), {"__index__": lambda self: 1 / 0})())


def test_a_list_that_needs_no_conversion_arrives_itself(spy):
    numbers, arrays = [1, 2], [X]
    got, _ = spy("int[] numbers, Tensor[] arrays")(numbers, arrays)
    assert got[0] is numbers
    assert got[1] is arrays


def test_defaults_arrive_converted_and_lists_as_tuples(spy):
    op = spy(
        "float a=1, int[2] b=3, int[] c=[], float[] d=[1, 2], int e=Mean, str f='é', int? g=None"
    )
    assert repr(op()[0]) == repr((1.0, (3, 3), (), (1.0, 2.0), 1, "é", None))


def test_a_list_that_shrinks_while_it_is_read_does_not_crash(run_python):
    code = """
        import contextlib

        class Shrinker:
            def __index__(self):
                items.clear()
                return 1

            @property
            def __fastdispatch_keys__(self):
                items.clear()
                return fd.KeySet()

        for kind in ("int[]", "Tensor[]", "Tensor"):
            op = fd.define(f"a::f({kind} items) -> Any")
            op.register("default", len)
            items = [Shrinker() for _ in range(1000)]
            with contextlib.suppress(RuntimeError):
                op(items)
            print(len(items), end="")
            op.remove()
    """
    assert run_python(code, env={"PYTHONMALLOC": "debug"}) == "000"


def test_one_value_is_not_repeated_through_nested_lists(namespace):
    op = fd.define(f"{namespace}::nested(int[1024][1024][1024] sizes) -> ()")
    with pytest.raises(TypeError, match="argument 'sizes' must be"):
        op(1)
    op.remove()
