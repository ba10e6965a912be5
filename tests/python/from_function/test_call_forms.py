"""The body of an op is called as the op was, whatever the call passes through."""

import contextlib
import functools
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import fastdispatch as fd

X = np.ones(2)


def recording(function):
    """Returns its call, as a decorator such as SciPy's for `rng` would see it."""

    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return repr((args, kwargs))

    return wrapper


@pytest.fixture
def make(namespace, unique):
    def make(function, **options):
        return fd.op(recording(function), name=f"{namespace}::{unique()}", **options)

    return make


class Passing(fd.Mode):
    def __init__(self, change=lambda args, kwargs: (args, kwargs)):
        self.change = change

    def dispatch(self, op, args, kwargs):
        args, kwargs = self.change(args, kwargs)
        return op(*args, **kwargs)


class Declining(fd.Mode):
    def dispatch(self, op, args, kwargs):
        return NotImplemented


class InThread(fd.Mode):
    def dispatch(self, op, args, kwargs):
        def work(state):
            with state:
                return op(*args, **kwargs)

        with ThreadPoolExecutor(1) as pool:
            return pool.submit(work, fd.capture_state()).result()


class Box:
    def __init__(self, value):
        self.value = value

    @classmethod
    def __fastdispatch__(cls, op, args, kwargs):
        args, kwargs = op.map_arguments(lambda x: x.value if type(x) is Box else x, args, kwargs)
        return op(*args, **kwargs)


@pytest.fixture
def handlers(cpp, layers, namespace, keep):
    """Each makes a context manager under which a call is passed on in one more way."""
    cpp.add_fallback(namespace, "pass_on")
    for layer, pass_on in {
        layers.high: lambda op, args, kwargs: op(*args, **kwargs),
        layers.reentrant: lambda op, args, kwargs: op.below(layers.reentrant)(*args, **kwargs),
        layers.first: lambda op, args, kwargs: NotImplemented,
        layers.low: lambda op, args, kwargs: op.below(layers.low)(*args, **kwargs),
    }.items():
        keep(fd.fallback(layer, pass_on, namespace=namespace))
    keys = [layers.high, layers.reentrant, layers.first, layers.low, "tests.cpp"]
    return [Passing, Declining, fd.profile, *(functools.partial(fd.include, key) for key in keys)]


SIGNATURES = [
    lambda x, size, rng=None: 0,
    lambda x, a=1, b=2.0, /, c="c", *, d=(), e=[]: 0,
    lambda x, a=1, *rest, b, c=None: 0,
    lambda x, /, a=1, b=None, **more: 0,
    lambda x, a=None, *rest, b=2, **more: 0,
]
VALUES = st.sampled_from([None, 1, 2, 2.0, "c", (), [], True, 1 << 70, 1j, [1, 2]])
NAMES = st.sampled_from(["size", "rng", "a", "b", "c", "d", "e", "other", "rest"])


@settings(max_examples=400, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from(SIGNATURES),
    st.lists(VALUES, max_size=4),
    st.dictionaries(NAMES, VALUES, max_size=3),
    st.data(),
)
def test_any_form_reaches_the_body_through_any_handlers(
    make, handlers, function, args, kwargs, data
):
    op = make(function, dispatch_on="x")
    expected = op.__wrapped__(X, *args, **kwargs)
    try:
        op.call_key(X, *args, **kwargs)
        x = data.draw(st.sampled_from([X, Box(X)]))
    except TypeError:
        x = X  # the call does not bind, so nothing would unwrap a box
    with contextlib.ExitStack() as stack:
        for handler in data.draw(st.lists(st.sampled_from(handlers), max_size=5)):
            stack.enter_context(handler())
        assert op(x, *args, **kwargs) == expected
    op.remove()


def test_a_changed_value_goes_where_the_old_one_was_and_a_new_one_by_keyword(make):
    op = make(lambda x, a=1, b=2, c=3: 0)
    with Passing(lambda args, kwargs: ((10, 11, 12, 3), kwargs)):
        assert op(0, b=0) == repr(((10,), {"b": 12, "a": 11}))


def test_a_changed_positional_only_value_brings_those_before_it(make):
    op = make(lambda x, a=1, b=2, /, c=3: 0)
    with Passing(lambda args, kwargs: ((0, 1, 12, 3), kwargs)):
        assert op(0) == repr(((0, 1, 12), {}))


def test_a_handler_may_drop_and_add_extra_arguments(make):
    op = make(lambda x, a=1, *rest, **more: 0)
    with Passing(lambda args, kwargs: ((*args, 7), {"new": 8})):
        assert op(0, a=2, old=3) == repr(((0, 2, 7), {"new": 8}))


def test_a_default_list_is_not_added_behind_a_cpp_layer(make, handlers):
    def function(x, sizes: list[int] = [1, 2]): ...  # noqa: B006

    with fd.include("tests.cpp"):
        assert make(function)(0) == repr(((0,), {}))


def test_the_calls_that_a_kernel_makes_keep_their_own_form(namespace, define, handlers):
    @functools.wraps(lambda depth, rng=None: 0)
    def body(*args, **kwargs):
        depth = args[0] if args else kwargs["depth"]
        return [(args, kwargs), *(op(0, 5) + helper() if depth else ())]

    op = fd.op(body, name=f"{namespace}::recursive")
    helper = fd.define(f"{namespace}_other::helper() -> Any")
    helper.register("default", lambda: op(depth=0))
    for handler in handlers:
        with handler():
            assert op(1, rng=0) == [((1,), {"rng": 0}), ((0, 5), {}), ((), {"depth": 0})]
    helper.remove()


def test_a_kernel_that_a_handler_reaches_through_another_op_keeps_its_form(make, op):
    inner = make(lambda x, rng=None: 0)
    op.register("default", lambda x: inner(x, 5))

    class Detour(fd.Mode):
        def dispatch(self, called, args, kwargs):
            return op(0), called(*args, **kwargs)

    with Detour():
        assert inner(0, rng=1) == (repr(((0, 5), {})), repr(((0,), {"rng": 1})))


def test_a_backends_fallback_passes_the_form_on(make, namespace, new_backend, keep):
    backend, array = new_backend()
    op = make(lambda x, size=1, rng=None: 0)
    convert = lambda op, args, kwargs: op(0, *args[1:], **kwargs)  # noqa: E731
    keep(fd.fallback(backend, convert, namespace=namespace))
    assert op(array(), 2, rng=0) == repr(((0, 2), {"rng": 0}))


def test_with_no_form_the_optional_arguments_go_by_keyword(make, layer):
    op = make(lambda x, size=1, rng=None: 0)
    assert op.below(layer)(0, 2, 3) == repr(((0,), {"size": 2, "rng": 3}))
    assert op.below(layer)(x=0) == repr(((), {"x": 0}))


def test_a_call_that_does_not_bind_reaches_only_an_unchecked_body(make):
    function = lambda x, method=None: 0  # noqa: E731
    unchecked, checked = make(function, dispatch_on="x"), make(function)
    unchecked.register("numpy", lambda x, method: "kernel")
    assert unchecked(X, mode=1) == repr(((X,), {"mode": 1}))
    assert "straight to its body" in unchecked.explain(X, mode=1)
    with pytest.raises(TypeError, match="unexpected keyword argument 'mode'"):
        checked(X, mode=1)
    unchecked.remove()
    with pytest.raises(TypeError, match="unexpected keyword argument 'mode'"):
        unchecked(X, mode=1)


def test_an_unchecked_body_may_return_not_implemented(namespace, handlers):
    calls = []

    class Number:
        @fd.op(name=f"{namespace}::equals", dispatch_on="other")
        def __eq__(self, other):
            return calls.append(other) or NotImplemented

        __hash__ = None

    assert (Number() == 1) is False
    for handler in handlers[:-1]:  # C++ has no such result
        with Passing(), handler():
            assert (Number() == 1) is False
    assert len(calls) == len(handlers)


class Pair(NamedTuple):
    first: object
    second: object


@pytest.mark.parametrize(
    ("annotation", "result", "options"),
    [
        (tuple[int, ...], (1, 2), {}),
        (list[int], [1, 2], {}),
        (list[np.ndarray], [X], {}),
        (tuple[np.ndarray, int], Pair(X, 2), {}),
        (tuple[list[int], str], ([1], "text"), {}),
        (float, np.float32(3), {"dispatch_on": "x"}),
        (float, 3, {"dispatch_on": "x"}),
    ],
)
def test_the_bodys_own_result_comes_back_through_a_cpp_layer(
    namespace, handlers, annotation, result, options
):
    def function(x) -> annotation:
        return result

    op = fd.op(function, name=f"{namespace}::f", **options)
    for handler in handlers:
        with handler(), fd.include("tests.cpp"):
            assert op(0) is result


def test_a_first_call_with_extra_keywords_may_raise(run_python):
    source = """
        @fd.op(name="a::f", dispatch_on="x")
        def f(x, **options):
            raise ValueError("its own error")

        try:
            f(1, size=2)
        except ValueError as error:
            print(error)
    """
    assert run_python(source) == "its own error"


def test_a_state_that_a_handler_captures_takes_the_form_to_another_thread(make, handlers):
    op = make(lambda x, rng=None, *, axis=0: x)
    for args, kwargs in [((X,), {}), ((X,), {"rng": None}), ((X, 1), {}), ((), {"x": X})]:
        for handler in handlers:
            with InThread(), handler(), InThread():
                assert op(*args, **kwargs) == repr((args, kwargs))


def test_a_state_that_is_captured_inside_a_handlers_state_keeps_the_form(make):
    class Relaying(fd.Mode):
        def dispatch(self, op, args, kwargs):
            def relay(state, hops):
                with state, ThreadPoolExecutor(1) as pool:
                    if hops == 0:
                        return op(*args, **kwargs)
                    return pool.submit(relay, fd.capture_state(), hops - 1).result()

            with ThreadPoolExecutor(1) as pool:
                return pool.submit(relay, fd.capture_state(), 2).result()

    op = make(lambda x, rng=None: x)
    with Relaying():
        assert op(1, rng=2) == repr(((1,), {"rng": 2}))


def test_only_a_handlers_last_call_makes_not_implemented_a_result(namespace):
    op = fd.op(lambda x: x or NotImplemented, name=f"{namespace}::f", dispatch_on="x")

    class Trying(fd.Mode):
        def dispatch(self, op, args, kwargs):
            assert (op(0), op(1)) == (NotImplemented, 1)
            return NotImplemented

    with Trying():
        assert op(5) == 5
