"""A traced function sees what it would see on real values, and nothing else is recorded."""

import contextlib
import contextvars
import ctypes
import enum
import gc
import numbers
import operator
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fastdispatch as fd

X = np.arange(3.0)


@pytest.fixture
def function(namespace, unique):
    return lambda fn, **options: fd.op(fn, name=f"{namespace}::{unique()}", **options)


@pytest.fixture
def neg(function):
    return function(lambda x: -x)


@pytest.mark.parametrize(
    "use",
    [
        lambda m: np.ones(2, np.float32) * m,
        lambda m: operator.iadd(np.ones(2), m),
        lambda m: np.float32(2) * m,
        np.sqrt,
        lambda m: np.array([m, m]),
        lambda m: np.full(2, m),
        lambda m: np.where([True, False], m, np.zeros(2, np.float32)),
        lambda m: np.ma.ones(2).data > m,
        lambda m: m.real,
        lambda m: str([m]),
    ],
)
@pytest.mark.parametrize("kind", [float, int, bool, np.float64, np.int32])
def test_numpy_sees_a_number_that_an_op_returned_as_that_number(function, use, kind):
    mean = function(lambda x: kind(x.mean()))
    graph = fd.trace(lambda x: use(mean(x)), X)
    np.testing.assert_array_equal(graph(X), use(kind(1)), strict=True)
    with pytest.raises(fd.GuardError):
        graph(0 * X)


def test_a_result_that_is_none_only_in_the_replay_fails(function, neg):
    find = function(lambda x: {True: x}.get(bool(x.any())))
    pair = function(lambda x: (x, find(x)))
    outer = function(lambda x: x if (found := find(x)) is None else neg(found))
    for fn in (
        lambda x: x if find(x) is None else neg(x),
        lambda x: x if pair(x)[1] is None else neg(x),
    ):
        graph = fd.trace(fn, X)
        for each in (graph, graph.simplify()):
            np.testing.assert_equal(each(X), -X)
            with pytest.raises(fd.GuardError, match="is None, but was not"):
                each(0 * X)
    with pytest.raises(fd.GuardError, match="is None"):
        fd.trace(outer, X).decompose(outer)(0 * X)


@pytest.mark.parametrize("kind", [bool, enum.Enum("Answer", {"no": False, "yes": True})])
def test_a_bool_or_enum_result_can_be_compared_with_is(function, kind):
    is_set = function(lambda x: kind(bool(x.any())))
    graph = fd.trace(lambda x: is_set(x) is kind(True), X)
    assert graph(X) is True
    with pytest.raises(fd.GuardError):
        graph(0 * X)


def by_match(x):
    match x:
        case np.ndarray():
            return True
    return False


@pytest.mark.parametrize(
    "ask", [lambda x: isinstance(x, np.ndarray), lambda x: x.__class__ is np.ndarray, by_match]
)
def test_isinstance_sees_the_real_class_and_makes_a_check(ask):
    class Other:
        __array__ = X.__array__

    graph = fd.trace(ask, X)
    assert graph(np.ones(9)) is True
    assert "assert type(x) is numpy.ndarray" in str(graph)
    with pytest.raises(fd.GuardError, match=r"type\(x\) is .*, but was .*ndarray"):
        graph(Other())


def test_isinstance_sees_the_class_of_a_number(function):
    size = function(lambda x: x.size)
    graph = fd.trace(lambda x: (isinstance(size(x), int), isinstance(size(x), numbers.Real)), X)
    assert graph(np.ones(9)) == (True, True)


def test_asking_whether_an_array_is_a_container_makes_no_check():
    assert "assert" not in str(fd.trace(lambda x: isinstance(x, (list, tuple)), X))


def test_c_code_never_takes_a_stand_in_for_a_tensor():
    torch = pytest.importorskip("torch")
    x = torch.ones(2)
    assert fd.trace(torch.is_tensor, x)(x) is True
    assert fd.trace(lambda y: isinstance(y, int | torch.nn.Parameter), x)(x) is False
    old = [torch.FloatTensor]
    for use in (
        torch.sin,
        lambda y: x + y,
        lambda y: isinstance(torch.sin(y), torch.Tensor),
        lambda y: isinstance(y, torch.FloatTensor),
        lambda y: isinstance(y, (int, old[0])),
    ):
        with pytest.raises((TypeError, RuntimeError)):
            fd.trace(use, x)


@pytest.mark.parametrize("convert", [float, complex, operator.index])
@pytest.mark.parametrize("x", [X, np.array(2)])
def test_catching_the_error_of_a_conversion_is_refused(neg, convert, x):
    def fn(x):
        with contextlib.suppress(TypeError):
            return convert(x)
        return neg(x)

    with pytest.raises(RuntimeError, match="catches this error"):
        fd.trace(fn, x)


@pytest.mark.parametrize("default", [slice(None), {}, [], ([], 1)], ids=repr)
def test_a_default_that_is_an_argument_picks_the_kernel_that_it_does_untraced(function, default):
    pick = function(lambda x, index=default: -x, dispatch_on="x")
    pick.register("numpy", lambda x: 2 * x)
    graph = fd.trace(lambda x, options: pick(x, options["index"]), X, {"index": default})
    for index in (default, eval(repr(default))):
        for each in (graph, graph.simplify()):
            np.testing.assert_equal(each(X, {"index": index}), pick(X, index))


def test_a_call_that_does_not_bind_is_refused(function):
    def body(*args, **kwargs):
        return args[0]

    body.__wrapped__ = lambda x: None
    op = function(body, dispatch_on="x")
    with pytest.raises(TypeError, match="old_name"):
        fd.trace(lambda: op(X, old_name=1))


def test_a_call_by_the_collector_is_not_recorded(neg):
    finalised = []

    class Garbage:
        def __del__(self):
            finalised.append(neg(X))

    def fn(x):
        garbage = Garbage()
        garbage.itself = garbage
        del garbage
        gc.collect(1)
        return neg(x)

    assert len(fd.trace(fn, X).nodes) == 1
    assert [type(each) for each in finalised] == [np.ndarray]


@pytest.mark.parametrize(
    "tag", ["nondeterministic_seeded", "nondeterministic_bitwise", "maybe_aliasing_or_mutating"]
)
def test_the_passes_respect_pytorchs_tags(function, tag):
    rng = np.random.default_rng(0)
    noise = function(lambda x: x + rng.random(), tags=tag)
    sub = function(lambda a, b: a - b)
    assert fd.trace(lambda x: sub(noise(x), noise(x)), X).simplify().decompose(noise)(X).all()


def test_nesting_is_accepted_up_to_the_limit(function):
    def nested(depth, leaf):
        return leaf if depth == 0 else [nested(depth - 1, leaf)]

    same = function(lambda tree, *, other: tree)
    graph = fd.trace(lambda tree: same(tree, other=tree), nested(64, X))
    for each in (graph, graph.simplify(), graph.decompose(same)):
        assert str(each(nested(64, -X))) == str(nested(64, -X))
        assert str(each)
        assert each.to_dot()
    for fn, argument in (
        (len, nested(65, X)),
        (lambda x: same(nested(65, x), other=1), X),
        (lambda x: nested(65, x), X),
    ):
        with pytest.raises(ValueError, match="nested over 64"):
            fd.trace(fn, argument)


def test_a_write_or_a_draw_in_a_thread_that_the_trace_can_see_is_refused(function):
    draw = function(lambda: 4, tags="nondeterministic")

    def fn():
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(contextvars.copy_context().run, draw).result()

    with pytest.raises(RuntimeError, match="in another thread"):
        fd.trace(fn)


@pytest.mark.usefixtures("cpp")
def test_guards_that_cpp_enters_are_recorded(library_path, define, layers):
    call_guarded = ctypes.PyDLL(library_path("callers")).call_guarded
    op, seen = define("f() -> ()"), []
    op.register("default", lambda: seen.append(fd.local_keys()))
    names = [each.name.encode() for each in (op, layers.first, layers.second)]
    fd.trace(lambda: call_guarded(*names))()
    assert seen == [(fd.KeySet(layers.first), fd.KeySet(layers.second))] * 2


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer")
def test_an_interrupt_at_any_moment_leaves_nothing_on(run_python):
    run_python("""
        import random, signal
        layer, state, rng = fd.layer("on"), {"sum": 0}, random.Random(0)
        fd.backend("thing", types=[Thing := type("Thing", (), {})])

        @fd.op(mutates="state")
        def count(state, x):
            state["sum"] += 1

        def fn(x):
            with fd.include(layer):
                count(state, x)
                return x

        graph = fd.trace(fn, Thing())
        sys.unraisablehook = lambda _: signal.setitimer(signal.ITIMER_REAL, 1e-4)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for attempt in range(1500):
            try:
                signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-5, 6e-4))
                for _ in range(1000):
                    graph(Thing()) if attempt % 3 == 0 else fd.trace(graph, Thing())
                signal.pause()
            except KeyboardInterrupt:
                pass
            assert "modes ()" in repr(fd.capture_state()) and not fd.local_keys().included
            assert type(state["sum"]) is int
    """)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_while_another_thread_first_replays_a_graph_does_not_hang(run_python):
    source = """
        import os, signal, threading, warnings
        warnings.simplefilter("ignore")
        graph, other = fd.trace(lambda: 1), fd.trace(lambda: 2)
        is_inside, may_go_on = threading.Event(), threading.Event()

        def pause(frame, event, arg):
            if frame.f_code.co_name == "__init__":
                is_inside.set()
                may_go_on.wait()

        thread = threading.Thread(target=lambda: (sys.setprofile(pause), graph()))
        thread.start()
        is_inside.wait()
        if os.fork() == 0:
            signal.alarm(10)
            os._exit(graph() + other() + len(graph.nodes))
        may_go_on.set()
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert run_python(source) == "3"
