"""What a call has switched belongs to that call, and not to others that share its thread."""

import asyncio
import contextvars
import ctypes
import functools
import time

import pytest

import fastdispatch as fd

greenlet = pytest.importorskip("greenlet")


def pause():
    return greenlet.getcurrent().parent.switch()


def start(function, *args, context=None):
    """Runs a greenlet until it first pauses."""
    started = greenlet.greenlet(function)
    started.gr_context = context
    started.switch(*args)
    return started


@pytest.fixture
def enabled(layer):
    fd.enable(layer)
    yield layer
    fd.disable(layer)


@pytest.fixture
def is_on(define, layer):
    op = define("is_on(Tensor x=None) -> Tensor")
    op.register(layer, lambda x: True)
    op.register("default", lambda x: False)
    return op


@pytest.fixture
def handle(op, layer):
    """Calls a function inside a kernel of the layer."""
    op.register(layer, lambda function: function())
    return op


class Handling(fd.Mode):
    """Calls the function that `op` is given, and answers True to all else."""

    def __init__(self, op):
        self.op = op

    def dispatch(self, op, args, kwargs):
        return args[0]() if op is self.op else True


@pytest.mark.parametrize("shares_context", [False, True])
def test_a_greenlet_that_waits_in_a_layer_leaves_it_on_for_others(
    handle, is_on, enabled, shares_context
):
    def main():
        context = greenlet.getcurrent().gr_context if shares_context else None  # as SQLAlchemy does
        waiting = start(handle, lambda: (pause(), is_on())[1], context=context)
        return is_on(), waiting.switch(), is_on()

    assert contextvars.copy_context().run(main) == (True, False, True)


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 0, 2)])
def test_greenlets_may_leave_a_layer_in_any_order(handle, is_on, layer, order):
    def work():
        with fd.include(layer):
            return handle(lambda: (pause(), is_on())[1]), is_on()

    waiting = [start(work) for _ in order]
    assert [waiting[index].switch() for index in order] == [(False, True)] * 3
    with fd.include(layer):
        assert is_on()


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_a_mode_is_off_only_in_the_greenlet_that_it_is_handling(op, is_on, order):
    with Handling(op):
        contexts = [contextvars.copy_context() for _ in order]
        waiting = [start(op, lambda: (pause(), is_on())[1], context=each) for each in contexts]
        assert is_on()
        assert [waiting[index].switch() for index in order] == [False, False]
        assert is_on()


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_a_cpp_guard_is_on_only_in_the_greenlet_that_entered_it(cpp, op, is_on, layer, order):
    op.register("default", lambda x: (pause(), is_on())[1])
    waiting = [start(cpp.call_including, layer.name, op.name, 0) for _ in order]
    assert not is_on()
    assert not cpp.call(is_on.name, 0)
    assert [waiting[index].switch() for index in order] == [True, True]
    assert not is_on()


def test_a_cpp_layer_is_off_only_in_the_greenlet_that_it_is_handling(cpp, op, namespace):
    cpp.add_fallback(namespace, "pass_on")
    op.register("default", lambda function: function())
    work = fd.include("tests.cpp")(op)
    cpp.take_count()
    waiting = [start(work, pause) for _ in range(3)]
    for each in waiting:
        each.switch(0)
    work(int)
    assert cpp.take_count() == 4


def test_a_greenlet_that_is_dropped_in_a_layer_leaves_nothing_behind(handle, is_on, enabled):
    start(handle, pause)
    assert is_on()
    assert handle(is_on) is False


def test_a_greenlet_that_starts_in_a_layer_is_outside_its_call(handle, is_on, enabled):
    assert handle(lambda: (greenlet.greenlet(is_on).switch(), is_on())) == (True, False)


def test_greenlet_may_be_imported_in_the_middle_of_a_call(run_python):
    source = """
        layer, op = fd.layer("late"), fd.define("late::f(Tensor x) -> Tensor")
        op.register("default", lambda x: "below")

        @op.register(layer)
        def _(x):
            if x:
                return "layer"
            import greenlet
            return greenlet.greenlet(op).switch(1), op(1)

        fd.enable(layer)
        print(*op(0))
    """
    assert run_python(source) == "layer below"


def test_waiting_greenlets_do_not_count_as_nested_calls(handle, enabled):
    waiting = [start(handle, pause) for _ in range(11_000)]
    assert [each.switch(7) for each in waiting] == [7] * 11_000


def test_a_profile_keeps_the_calls_of_greenlets_apart(op, define, enabled):
    slow = define("slow() -> ()")
    slow.register("default", lambda: time.sleep(0.02))
    op.register(enabled, lambda x: (pause(), op(x)))
    op.register("default", lambda x: x)
    with fd.profile() as profile:
        waiting = [start(op, 0) for _ in range(3)]
        slow()
        for each in waiting:
            each.switch()
    row = profile.ops[op.name]
    assert row.calls == 3
    assert row.own >= 3 * 0.02  # each of them waited, and `slow` was nested in none


def test_a_context_that_a_handler_copies_is_inside_its_call(handle, is_on, enabled):
    async def ask():
        return is_on()

    assert handle(lambda: contextvars.copy_context().run(is_on)) is False
    assert handle(lambda: asyncio.run(ask())) is False


def test_other_contexts_are_outside_a_handlers_call(handle, is_on, enabled):
    stale = handle(contextvars.copy_context)
    for context in (contextvars.Context(), contextvars.copy_context(), stale):
        assert handle(lambda: (context.run(is_on), is_on())) == (True, False)  # noqa: B023


def test_a_task_that_runs_while_a_handler_drives_its_loop_is_outside_that_call(op, is_on):
    async def ask():
        return is_on()

    with asyncio.Runner() as runner, Handling(op):
        loop = runner.get_loop()
        task = loop.create_task(ask())
        assert op(lambda: (loop.run_until_complete(task), is_on())) == (True, False)


@pytest.mark.parametrize("caller", ["Python", "C++"])
@pytest.mark.parametrize("step", ["kernel", "layer", "mode"])
def test_a_cpp_step_gets_the_callers_guards_after_one_that_used_another_context(
    cpp, is_on, layers, keep, step, caller
):
    def decline(*_):
        contextvars.Context().run(is_on)
        return NotImplemented

    class Declining(fd.Mode):
        dispatch = decline

    op = cpp.local_keys
    if step == "mode":
        keep(Declining())
    else:
        keep(op.register(layers.second if step == "layer" else "numpy", decline))
    with fd.include(layers.second, "numpy"):
        included, _ = op() if caller == "Python" else cpp.call_local_keys()
    assert list(included) == [layers.second.name, "numpy"]


@pytest.mark.parametrize("hook", ["__fastdispatch_keys__", "__dlpack__", "__del__"])
def test_a_cpp_kernel_keeps_its_guards_across_an_arguments_own_code(cpp, is_on, layer, hook):
    def elsewhere(self, **_):
        contextvars.Context().run(is_on)
        if hook == "__dlpack__":
            raise BufferError
        return fd.KeySet()

    cls = type("Hooked", (), {hook: property(elsewhere) if "keys" in hook else elsewhere})
    cpp.keep_tensor(cls())
    with fd.include(layer):
        assert cpp.keys_after_using(cls()) == [layer.name]


def test_guards_follow_a_context_that_is_copied_variable_by_variable(cpp, is_on, layer):
    """asgiref and others carry contexts between threads in this way."""
    with fd.include(layer):
        source = contextvars.copy_context()
    assert not is_on()
    tokens = [variable.set(value) for variable, value in source.items()]
    assert (is_on(), cpp.call(is_on.name, 0)) == (True, True)
    for token in tokens:
        token.var.reset(token)
    assert not is_on()


def test_a_copy_is_inside_the_call_after_another_greenlet_used_the_context(handle, is_on, enabled):
    def main():
        shared = greenlet.getcurrent().gr_context
        work = lambda: (pause(), contextvars.copy_context().run(is_on))[1]  # noqa: E731
        return [each.switch() for each in [start(handle, work, context=shared) for _ in range(2)]]

    assert contextvars.copy_context().run(main) == [False, False]


def test_an_extension_that_does_not_sync_still_meets_the_modes(cpp, library_path, define, op):
    number = define("number() -> int")
    number.register("default", lambda: 1)
    call = functools.partial(
        ctypes.PyDLL(library_path("callers")).call_unsynced, number.name.encode()
    )

    class Adding(fd.Mode):
        def dispatch(self, called, args, kwargs):
            return called() + 100 if called is number else args[0]()

    with Adding():
        assert [call(), number(), call()] == [101] * 3
        earlier = contextvars.copy_context()
        assert op(lambda: earlier.run(call)) in {1, 101}  # its state is stale, but it returns


def test_a_trace_leaves_out_what_a_kernel_calls_in_a_greenlet(op, is_on):
    def kernel(x):
        child = greenlet.greenlet(is_on)
        child.gr_context = greenlet.getcurrent().gr_context
        return child.switch()

    op.register("default", kernel)
    assert [node.op for node in fd.trace(op, 1).nodes] == [op]


def test_a_greenlet_may_start_in_one_of_our_functions(namespace):
    op = greenlet.greenlet(fd.define).switch(f"{namespace}::f(Tensor x) -> Tensor")
    greenlet.greenlet(op.register).switch("default", lambda x: x)
    assert len(greenlet.greenlet(fd.trace).switch(op, 1).nodes) == 1
