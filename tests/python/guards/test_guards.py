"""Guards and process-wide layers, in threads, tasks and generators."""

import asyncio
import contextlib
import contextvars
import gc
import inspect
import pickle
import random
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import fastdispatch as fd


@pytest.fixture
def is_on(define, layer):
    """An op that returns whether `layer` took the call."""
    op = define("is_on() -> bool")
    op.register(layer, lambda: True)
    op.register("default", lambda: False)
    return op


def in_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(contextvars.Context().run, function).result()


def test_the_innermost_guard_wins(is_on, layer):
    with fd.include(layer, "numpy"):
        with fd.exclude(layer):
            assert not is_on()
            assert layer in fd.local_keys().excluded
            with fd.include(layer, "torch"):
                assert is_on()
                assert fd.local_keys().included == fd.KeySet(layer, "torch")
            assert not is_on()
        assert is_on()
        assert fd.backend_of() == fd.key("numpy")
    assert not is_on()


def test_a_guard_is_left_when_its_block_raises(is_on, layer):
    with pytest.raises(KeyError), fd.include(layer):
        raise KeyError
    assert not is_on()


@pytest.mark.parametrize("use", [fd.exclude, fd.enable, fd.disable])
def test_a_backend_is_refused_where_a_layer_is_needed(use):
    with pytest.raises(ValueError, match="numpy"):
        use("numpy")


def test_a_guard_includes_one_backend_at_most():
    with pytest.raises(ValueError, match="one backend"):
        fd.include("numpy", "torch")


GUARDS = [(fd.include, "numpy"), (fd.include, "torch")] + [
    (make, name) for make in (fd.include, fd.exclude) for name in ("tests.first", "tests.second")
]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from(GUARDS), max_size=6), st.data())
def test_leaving_guards_in_any_order_removes_exactly_their_own_entries(is_on, entries, data):
    open_guards = {index: make(name) for index, (make, name) in enumerate(entries)}
    order = data.draw(st.permutations(list(open_guards)))
    for guard in open_guards.values():
        guard.__enter__()
    for index in order:
        open_guards.pop(index).__exit__(None, None, None)
        left = [entries[each] for each in open_guards]
        innermost = {name: make for make, name in left}
        backends = [fd.key(name) for _, name in left if name in {"numpy", "torch"}]
        assert is_on() == (innermost.get("tests.first") is fd.include)
        assert fd.backend_of() == (backends[-1] if backends else None)
        assert {key.name for key in fd.local_keys().excluded} == {
            name for name, make in innermost.items() if make is fd.exclude
        }


def test_one_guard_can_be_reused_and_nested(is_on, layer):
    guard = fd.include(layer)
    for _ in range(2):
        with guard:
            with fd.exclude(layer):
                with guard:
                    assert is_on()
                assert not is_on()
            assert is_on()
        assert not is_on()


def test_one_guard_can_be_shared_by_threads(is_on, layer):
    guard = fd.include(layer)

    def visit():
        before = is_on()
        with guard:
            inside = is_on()
        return before, inside, is_on()

    with guard:
        assert in_thread(visit) == (False, True, False)
        assert is_on()


def test_a_process_wide_layer_reaches_every_thread_unless_excluded(is_on, layer):
    fd.enable(layer)
    try:
        assert is_on()
        assert in_thread(is_on)
        with fd.exclude(layer):
            assert not is_on()
    finally:
        fd.disable(layer)
    assert not is_on()


def test_the_environment_enables_layers_as_they_are_made(run_python):
    code = """
        op = fd.define("a::f() -> ()")
        op.register("default", lambda: None)
        for name in ("a", "ab", "c"):
            op.register(fd.layer(name), lambda name=name: print(name) or NotImplemented)
        op()
    """
    assert run_python(code, env={"FASTDISPATCH_ENABLE": "a, c,unused"}).split() == ["a", "c"]


def test_a_guard_decorates_a_function(is_on, layer):
    @fd.include(layer)
    def countdown(n):
        """Its own text."""
        return [is_on()] if n == 0 else [*countdown(n - 1), is_on()]

    assert (countdown(1), is_on()) == ([True, True], False)
    assert (countdown.__name__, countdown.__doc__) == ("countdown", "Its own text.")


def test_a_decorated_generator_keeps_its_guard_from_its_caller(is_on, layer):
    @fd.include(layer)
    def steps():
        sent = yield is_on()
        try:
            yield sent, is_on()
        except KeyError:
            yield "caught", is_on()
        return "result", is_on()

    assert inspect.isgeneratorfunction(steps)
    running = steps()
    assert (next(running), is_on()) == (True, False)
    assert (running.send("sent"), is_on()) == (("sent", True), False)
    assert (running.throw(KeyError()), is_on()) == (("caught", True), False)
    with pytest.raises(StopIteration) as stop:
        next(running)
    assert stop.value.value == ("result", True)


def test_a_decorated_generator_is_closed_under_its_guard(is_on, layer):
    seen = []

    @fd.include(layer)
    def steps():
        try:
            yield
        finally:
            seen.append(is_on())

    running = steps()
    next(running)
    running.close()
    assert (seen, is_on()) == ([True], False)


def test_a_with_inside_a_decorated_generator_stays_innermost_across_a_yield(is_on, layer):
    @fd.include(layer)
    def steps():
        with fd.exclude(layer):
            yield is_on()
            yield is_on()
        yield is_on()

    assert list(steps()) == [False, False, True]


def test_a_with_that_spans_a_yield_reaches_the_caller(is_on, layer):
    def steps():
        with fd.include(layer):
            yield

    assert [is_on() for _ in steps()] == [True]
    assert not is_on()


def test_a_guard_decorates_coroutines_and_async_generators(is_on, layer):
    @fd.include(layer)
    async def coroutine():
        await asyncio.sleep(0)
        return is_on()

    @fd.include(layer)
    async def steps():
        for _ in range(2):
            await asyncio.sleep(0)
            yield is_on()

    async def main():
        return await coroutine(), is_on(), [(inside, is_on()) async for inside in steps()]

    assert inspect.iscoroutinefunction(coroutine)
    assert asyncio.run(main()) == (True, False, [(True, False)] * 2)


def test_the_event_loop_closes_a_decorated_async_generator_once_and_under_its_guard(is_on, layer):
    seen, errors = [], []

    @fd.include(layer)
    async def steps():
        try:
            yield
        finally:
            await asyncio.sleep(0)
            seen.append(is_on())

    async def main():
        asyncio.get_running_loop().set_exception_handler(lambda _, error: errors.append(error))
        for each in unfinished:
            await anext(each)

    unfinished = [steps() for _ in range(10)]
    asyncio.run(main())
    assert (seen, errors) == ([True] * 10, [])


def test_guards_end_in_the_caller_when_the_loop_closes_an_abandoned_generator(is_on, layers):
    class Answering(fd.Mode):
        def dispatch(self, op, args, kwargs):
            return True

    async def steps():
        with fd.capture_state(), fd.include(layers.first), Answering():
            yield

    async def main():
        async for _ in steps():
            break
        with fd.include(layers.low):
            for _ in range(3):
                await asyncio.sleep(0)
            return is_on(), list(fd.local_keys().included)

    assert asyncio.run(main()) == (False, [layers.low])


@pytest.mark.parametrize("outer_guards", [0, 1, 20])
def test_abandoned_generators_end_their_guards_whatever_happens_meanwhile(layers, outer_guards):
    shared = fd.include(layers.first)

    async def steps(guard):
        with guard:
            yield

    async def job():
        with contextlib.ExitStack() as stack:
            for _ in range(outer_guards):
                stack.enter_context(fd.include(layers.low))
            for guard in (shared, fd.include(layers.high), shared):
                async for _ in steps(guard):
                    break
        for _ in range(3):
            await asyncio.sleep(0)
        return list(fd.local_keys().included)

    async def main():
        task = asyncio.create_task(job())
        with fd.include(layers.low):
            return await task

    assert asyncio.run(main()) == []


def test_closing_a_generator_leaves_the_guards_of_others_alone(layers):
    shared = fd.include(layers.first)

    def steps():
        with shared:
            yield

    foreign = steps()
    contextvars.Context().run(next, foreign)
    with shared:
        contextvars.copy_context().run(foreign.close)
        assert layers.first in fd.local_keys().included


def test_a_state_ignores_a_later_enable_but_not_an_argument_or_a_guard(namespace, layers):
    class Carrier:
        __fastdispatch_keys__ = fd.KeySet(layers.first)

    op = fd.define(f"{namespace}::f(Tensor x) -> bool")
    op.register("default", lambda x: False)
    op.register(layers.first, lambda x: True)
    with fd.capture_state():
        fd.enable(layers.first)
        try:
            assert "not in the captured state" in op.explain(1)
            with fd.capture_state(), fd.profile() as profile:
                assert (op(1), op(Carrier())) == (False, True)
            assert profile.ops[op.name].calls == 2
            with fd.include(layers.first):
                assert op(1)
        finally:
            fd.disable(layers.first)


def test_a_guard_that_the_collector_leaves_stays_left(is_on, layers):
    def abandoned():
        _cycle = yield
        with fd.include(layers.first):
            yield

    def survives_collection_after(allocations):
        gc.collect(0)
        running = abandoned()
        next(running)
        running.send(running)
        del running
        gc.set_threshold(gc.get_count()[0] + allocations)
        with fd.include(layers.low):
            pass
        gc.set_threshold(*thresholds)
        gc.collect(0)
        return is_on()

    thresholds = gc.get_threshold()
    gc.collect()
    assert not any(contextvars.Context().run(survives_collection_after, n) for n in range(12))


def test_tasks_do_not_see_each_others_guards(is_on, layer):
    async def watch(guard):
        seen = set()
        with guard:
            for _ in range(3):
                await asyncio.sleep(0)
                seen |= {is_on(), layer in fd.local_keys().included}
        return seen

    async def main():
        return await asyncio.gather(watch(fd.include(layer)), watch(contextlib.nullcontext()))

    assert asyncio.run(main()) == [{True}, {False}]


def test_a_task_keeps_the_guards_it_was_made_under(is_on, layer):
    async def ask():
        return is_on()

    async def main():
        with fd.include(layer):
            task = asyncio.create_task(ask())
        return is_on(), await task, is_on()

    assert asyncio.run(main()) == (False, True, False)


def test_a_task_does_not_inherit_a_layer_being_off(op, is_on, layer):
    async def ask():
        return is_on()

    async def main():
        with fd.include(layer):
            inside, task = op(1)
        return inside, await task

    op.register(layer, lambda x: (is_on(), asyncio.create_task(ask())))
    assert asyncio.run(main()) == (False, True)


def test_a_copied_context_carries_guards_into_a_thread(is_on, layer):
    with fd.include(layer):
        context = contextvars.copy_context()
    assert in_thread(lambda: (context.run(is_on), is_on())) == (True, False)


@pytest.mark.parametrize("variables", [0, 3, 20, 200])
def test_copies_of_a_context_never_see_each_others_later_guards(is_on, layer, variables):
    """Other variables change the shape of the map, whose nodes the copies share."""
    others = [contextvars.ContextVar(str(i)) for i in range(variables)]
    choose = random.Random(variables)
    guards = {True: fd.include(layer), False: fd.exclude(layer)}
    worlds = [(contextvars.Context(), [])]
    for other in others:
        worlds[0][0].run(other.set, 0)
    for step in range(1500):
        context, entered = choose.choice(worlds)
        action = choose.choice(["enter", "leave", "copy", "set"])
        if action == "enter":
            entered.append(choose.random() < 0.5)
            context.run(guards[entered[-1]].__enter__)
        elif action == "leave" and entered:
            context.run(guards[entered.pop()].__exit__, None, None, None)
        elif action == "copy":
            worlds = [*worlds[-3:], (context.copy(), entered.copy())]
        elif others:
            context.run(choose.choice(others).set, step)
        for context, entered in worlds:
            assert context.run(is_on) == (entered[-1] if entered else False)


@pytest.mark.parametrize("junk", [None, 7, types.CellType(), types.CellType(7)])
def test_overwriting_every_context_variable_only_drops_the_guards(is_on, layer, junk):
    def overwrite():
        fd.include(layer).__enter__()
        for variable in contextvars.copy_context():
            variable.set(junk)
        assert not contextvars.copy_context().run(is_on)
        with fd.include(layer):
            assert is_on()

    contextvars.Context().run(overwrite)


def test_a_captured_state_replaces_another_threads(is_on, layers):
    with fd.include(layers.first), fd.exclude(layers.low):
        state = fd.capture_state()

    def work():
        with fd.include(layers.high):
            with state:
                inside = is_on(), list(fd.local_keys().included), list(fd.local_keys().excluded)
            return inside, list(fd.local_keys().included)

    assert in_thread(work) == ((True, [layers.first], [layers.low]), [layers.high])


def test_a_captured_state_records_that_a_layer_is_off(op, is_on, layer):
    op.register(layer, lambda x: fd.capture_state())
    with fd.include(layer):
        with op(1):
            assert not is_on()
        assert is_on()


def test_a_captured_state_reaches_another_process_by_pickle(run_python, layers):
    with fd.include(layers.first, "torch"), fd.exclude(layers.second):
        state = pickle.dumps(fd.capture_state())
    code = """
        import pickle
        fd.layer("tests.second"), fd.layer("tests.first")
        with pickle.loads(bytes.fromhex(sys.argv[1])):
            keys = fd.local_keys()
        print(*(key.name for key in keys.included), "-", *(key.name for key in keys.excluded))
    """
    assert run_python(code, state.hex()) == "tests.first torch - tests.second"


def test_a_layer_is_off_only_in_the_thread_that_it_is_handling(op, is_on, layer):
    handling, asked = threading.Event(), threading.Event()
    op.register(layer, lambda x: handling.set() or asked.wait(30))
    with ThreadPoolExecutor(1) as pool, fd.include(layer):
        waited = pool.submit(fd.include(layer)(op), 1)
        assert handling.wait(30)
        answer = is_on()
        asked.set()
    assert answer
    assert waited.result()
