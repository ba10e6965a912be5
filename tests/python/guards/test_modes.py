"""Modes: who sees a call, in what order, and for how long."""

import asyncio
import gc
import pickle
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fastdispatch as fd

X = np.ones(2)


class Log(fd.Mode):
    """Notes each op's short name, and passes the call on or declines it."""

    def __init__(self, seen=None, prefix="", declines=False):
        self.seen = [] if seen is None else seen
        self.prefix = prefix
        self.declines = declines

    def dispatch(self, op, args, kwargs):
        self.seen.append(self.prefix + op.__name__)
        return NotImplemented if self.declines else op(*args, **kwargs)


class Run(fd.Mode):
    """Handles calls with a function: those of one op, if it is given."""

    def __init__(self, handler, only=None):
        self.handler = handler
        self.only = only

    def dispatch(self, op, args, kwargs):
        return self.handler(op, args, kwargs) if self.only in (None, op) else NotImplemented


def answer(value, only=None):
    return Run(lambda op, args, kwargs: value, only)


@pytest.fixture
def f(op):
    op.register("numpy", lambda x: "kernel")
    return op


@pytest.fixture
def outer(define, f):
    """An op whose kernel calls f."""
    op = define("outer(Tensor x) -> Tensor")
    op.register("default", f)
    return op


def test_a_mode_sees_calls_only_inside_its_block(f):
    f(X)
    with Log() as mode:
        assert f(X) == "kernel"
    f(X)
    assert mode.seen == ["f"]


def test_a_mode_gets_the_canonical_form_even_with_no_array_or_kernel(define):
    op = define("f(int a, float b=1, *, str c='c') -> Any")
    with Run(lambda *call: call):
        assert op(a=np.int64(3)) == (op, (3, 1.0), {"c": "c"})


def test_modes_run_innermost_first_and_before_layers(f, layers):
    seen = []
    f.register(layers.high, lambda x: seen.append("layer") or NotImplemented)
    with Log(seen, "outer "), Log(seen, "inner "), fd.include(layers.high):
        assert f(X) == "kernel"
    assert seen == ["inner f", "outer f", "layer"]


def test_a_mode_is_off_while_it_handles_a_call(outer):
    with Log() as mode:
        outer(X)
        outer(X)
    assert mode.seen == ["outer", "outer"]


def test_a_mode_that_declines_sees_the_calls_of_the_kernel(outer):
    with Log(declines=True) as mode:
        assert outer(X) == "kernel"
    assert mode.seen == ["outer", "f"]


def test_modes_entered_later_are_off_while_a_mode_handles_a_call(outer):
    seen = []
    with Log(seen, "first ", declines=True), Log(seen, "second "), Log(seen, "third ", True):
        outer(X)
    assert seen == ["third outer", "second outer", "first outer", "first f"]


def test_a_handler_may_enter_another_mode(f):
    def handler(op, args, kwargs):
        with Log() as inner:
            return op(*args, **kwargs), inner.seen

    with Run(handler):
        assert f(X) == f(X) == ("kernel", ["f"])


def test_a_handler_may_enter_its_own_mode_again_to_see_inside_an_op(outer):
    class Inside(Log):
        def dispatch(self, op, args, kwargs):
            if op is not outer:
                return super().dispatch(op, args, kwargs)
            with self:
                return op.kernel("default")(*args, **kwargs)

    with Inside() as mode:
        assert outer(X) == "kernel"
    assert mode.seen == ["f"]


def test_below_does_not_show_a_call_to_the_modes_again(f, layer):
    f.register(layer, f.below(layer))
    with Log(declines=True) as mode, fd.include(layer):
        assert f(X) == "kernel"
    assert mode.seen == ["f"]


@pytest.mark.parametrize("error", [KeyError("x"), KeyboardInterrupt()])
def test_an_exception_arrives_as_it_is_and_leaves_the_mode_on(f, error):
    def fail(op, args, kwargs):
        raise error

    with Run(fail):
        for _ in range(2):
            with pytest.raises(type(error)) as caught:
                f(X)
            assert caught.value is error
    assert f(X) == "kernel"


def test_the_error_names_a_mode_that_declined(op):
    with Log(declines=True), pytest.raises(fd.DispatchError, match=r"Declined: .*mode .*Log"):
        op(X)


def test_a_mode_without_dispatch_is_an_error(f):
    class Empty(fd.Mode):
        pass

    with pytest.raises((TypeError, NotImplementedError), match="dispatch"), Empty():
        f(X)
    assert f(X) == "kernel"


def test_modes_may_be_left_in_any_order(f):
    a, b = answer("a"), answer("b")
    a.__enter__()
    b.__enter__()
    a.__exit__(None, None, None)
    between = f(X)
    b.__exit__(None, None, None)
    assert (between, f(X)) == ("b", "kernel")


def test_a_mode_entered_twice_sees_a_call_twice(f):
    mode = Log()
    with mode:
        with mode:
            f(X)
        assert mode.seen == ["f"] * 2
        f(X)
    assert mode.seen == ["f"] * 3


def test_a_mode_lives_while_it_is_on_and_no_longer(f):
    with Log() as mode:
        reference = weakref.ref(mode)
        del mode
        gc.collect()
        f(X)
        assert reference().seen == ["f"]
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize("caller", ["call", "call_boxed", "call_without_gil"])
def test_a_mode_sees_calls_from_cpp(cpp, f, caller):
    with Log(declines=True) as mode:
        assert getattr(cpp, caller)(f.name, X) == "kernel"
    assert mode.seen == [caller, "f"]
    with answer("mode", only=f):
        assert getattr(cpp, caller)(f.name, X) == "mode"
    with Run(lambda op, args, kwargs: "passed " + op(*args, **kwargs), only=f):
        assert getattr(cpp, caller)(f.name, X) == "passed kernel"


def test_a_mode_that_handles_a_call_is_off_for_cpp_too(cpp, f):
    with Log() as mode:
        assert cpp.call(f.name, X) == "kernel"
    assert mode.seen == ["call"]


def test_a_modes_wrong_result_for_cpp_is_an_error_that_names_the_op(cpp, define):
    op = define("pair(Tensor x) -> (int, str)")
    with answer((1, 2, 3), only=op), pytest.raises(TypeError, match=op.name):
        cpp.call_pair(op.name, X)


def test_other_threads_do_not_see_a_mode(cpp, f):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()  # starts the thread now, so that it has no mode to inherit
        with answer("mode", only=f):
            assert pool.submit(f, X).result() == "kernel"
            assert cpp.call_in_thread(f.name, X) == "kernel"


def test_a_new_thread_has_its_starters_mode_only_where_threads_inherit_the_context(f):
    inherits, seen = getattr(sys.flags, "thread_inherit_context", False), []
    with answer("mode", only=f):
        thread = threading.Thread(target=lambda: seen.append(f(X)))
        thread.start()
    thread.join()
    assert seen == ["mode" if inherits else "kernel"]


def test_a_mode_that_is_handling_a_call_in_one_thread_is_on_in_another(f):
    both_inside = threading.Barrier(2, timeout=20)
    mode = Run(lambda op, args, kwargs: both_inside.wait())

    def work(_):
        with mode:
            return f(X)

    with ThreadPoolExecutor(2) as pool:
        assert set(pool.map(work, range(2))) == {0, 1}


def test_a_task_does_not_see_the_mode_of_a_sleeping_one(cpp, f):
    async def work(mode):
        with mode:
            await asyncio.sleep(0)
            return f(X), cpp.call(f.name, X)

    async def plain():
        return f(X), cpp.call(f.name, X)

    async def main():
        return await asyncio.gather(work(answer("a", f)), plain(), work(answer("b", f)))

    assert asyncio.run(main()) == [("a", "a"), ("kernel", "kernel"), ("b", "b")]


def test_a_task_keeps_the_mode_that_it_was_made_under(f):
    async def call():
        return f(X)

    async def main():
        with answer("mode"):
            task = asyncio.create_task(call())
        return f(X), await task

    assert asyncio.run(main()) == ("kernel", "mode")


def test_a_task_made_by_a_handler_does_not_inherit_that_the_mode_is_off(f, outer):
    async def call():
        return f(X)

    def handler(op, args, kwargs):
        return asyncio.create_task(call()) if op is outer else "mode"

    async def main():
        with Run(handler):
            return await outer(X)

    assert asyncio.run(main()) == "mode"


def call_under(state, op):
    with state:
        return op(X)


def test_captured_modes_work_in_another_thread_in_order(f):
    seen = []
    with Log(seen, "outer "), Log(seen, "inner "):
        state = fd.capture_state()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(call_under, state, f).result()
        pool.submit(f, X).result()
    assert seen == ["inner f", "outer f"]


def test_a_captured_state_stands_in_place_of_the_current_modes(f):
    empty = fd.capture_state()
    with answer("mode"):
        assert (call_under(empty, f), f(X)) == ("kernel", "mode")


def test_a_state_captured_by_a_handler_records_that_its_mode_is_off(f):
    with Log() as below, Run(lambda op, args, kwargs: fd.capture_state()):
        state = f(X)
    assert call_under(state, f) == "kernel"
    assert below.seen == ["f"]


def test_captured_modes_reach_another_process_by_pickle(import_source, run_python, tmp_path):
    module = import_source("""
        class Suffix(fd.Mode):
            def __init__(self, text):
                self.text = text

            def dispatch(self, op, args, kwargs):
                return op(*args, **kwargs) + self.text
    """)
    with module.Suffix(" outer"), module.Suffix(" inner"):
        state = pickle.dumps(fd.capture_state())
    source = """
        import pickle
        sys.path.insert(0, sys.argv[2])
        op = fd.define("child::f() -> str")
        op.register("default", lambda: "kernel")
        with pickle.loads(bytes.fromhex(sys.argv[1])):
            print(op())
        print(op())
    """
    assert run_python(source, state.hex(), tmp_path) == "kernel outer inner\nkernel"


def test_a_mode_that_enters_itself_forever_is_a_recursion_error(run_python):
    source = """
        class Forever(fd.Mode):
            def dispatch(self, op, args, kwargs):
                with self:
                    return op(*args, **kwargs)

        op = fd.define("child::f() -> str")
        op.register("default", lambda: "kernel")
        try:
            with Forever():
                op()
        except RecursionError:
            print(op())
        Forever().__enter__()  # and one that is still on at exit does no harm
    """
    assert run_python(source) == "kernel"
