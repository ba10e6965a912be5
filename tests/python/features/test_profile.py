"""fd.profile(): what it counts, how it divides time, and what it leaves as it was."""

import asyncio
import gc
import json
import os
import pickle
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fastdispatch as fd

X = np.ones(2)
CALLERS = ["call", "call_boxed", "call_without_gil", "call_in_thread"]


@pytest.fixture
def same(op):
    op.register("numpy", lambda x: x)
    return op


@pytest.fixture
def exported(tmp_path):
    def export(profile):
        profile.export_chrome_trace(tmp_path / "trace.json")
        return json.loads((tmp_path / "trace.json").read_text(encoding="utf-8"))

    return export


def kernel_counts(profile, op):
    return {row.kernel: (row.calls, row.declined) for row in profile.kernels if row.op == op.name}


def paths(trace):
    """Each event as the names of those around it. Fails if two overlap without nesting."""
    spans = [
        (each["tid"], round(each["ts"] * 1e3), round(each["dur"] * 1e3), each["name"])
        for each in reversed(trace["traceEvents"])
        if each["ph"] == "X"
    ]
    found, around = [], []
    for thread, start, duration, name in sorted(spans, key=lambda s: (s[0], s[1], -s[2])):
        around = [each for each in around if each[0] == thread and each[1] > start]
        assert all(start + duration <= end for _, end, _ in around)
        around.append((thread, start + duration, name))
        found.append([name for _, _, name in around])
    return found


def test_only_calls_inside_the_block_are_counted(same):
    same(X)
    with fd.profile() as p:
        assert same(X) is X
        same(x=X)
    same(X)
    assert p.ops[same.name].calls == 2
    assert kernel_counts(p, same) == {"the 'numpy' kernel": (2, 0)}
    assert "test_profile.py:" in p.kernels[0].place


def test_own_time_leaves_out_nested_calls(define):
    inner, outer = define("inner(Tensor x) -> ()"), define("outer(Tensor x) -> ()")
    inner.register("numpy", lambda x: time.sleep(0.01))
    outer.register("default", inner)
    with fd.profile() as p:
        outer(X)
    first, second = p.ops.values()
    assert (first.op, second.op) == (outer.name, inner.name)
    assert second.own >= 0.009
    assert p.kernels[0].total == pytest.approx(first.own + second.total)


def test_recursion_counts_every_call_but_its_time_once(define):
    down = define("down(int n) -> int")
    down.register("default", lambda n: down(n - 1) if n else time.sleep(0.005) or 0)
    start = time.perf_counter()
    with fd.profile() as p:
        down(50)
    elapsed = time.perf_counter() - start
    for row in (p.ops[down.name], *p.kernels):
        assert row.calls == 51
        assert 0.004 <= row.own <= row.total <= elapsed


def test_declines_and_fallbacks_have_rows_of_their_own(op, layer, namespace, keep):
    op.register(layer, lambda x: NotImplemented)
    op.register("numpy", lambda x: x if x.ndim else NotImplemented)
    keep(fd.fallback("numpy", lambda op, args, kwargs: "fallback", namespace=namespace))
    with fd.profile() as p, fd.include(layer):
        assert (op(X) is X, op(np.ones(()))) == (True, "fallback")
    assert p.ops[op.name].calls == 2
    assert kernel_counts(p, op) == {
        "the 'tests.first' kernel": (0, 2),
        "the 'numpy' kernel": (1, 1),
        f"the 'numpy' fallback for {namespace}::*": (1, 0),
    }


@pytest.mark.parametrize("how", ["below", "again", "reentrant"])
def test_a_call_that_a_layer_passes_on_is_one_call(same, layers, how):
    layer = layers.reentrant if how == "reentrant" else layers.first
    same.register(layer, lambda x: same(x) if how == "again" else same.below(layer)(x))
    with fd.profile() as p, fd.include(layer):
        same(X)
    assert p.ops[same.name].calls == 1
    assert kernel_counts(p, same) == {
        f"the '{layer.name}' kernel": (1, 0),
        "the 'numpy' kernel": (1, 0),
    }


def test_a_layer_between_two_belows_is_named_with_the_one_above(same, layers):
    for layer in (layers.high, layers.low):
        same.register(layer, lambda x, layer=layer: same.below(layer)(x))
    with fd.profile() as p, fd.include(layers.high, layers.low):
        same(X)
    assert p.ops[same.name].calls == 1
    assert kernel_counts(p, same) == {
        "the 'tests.high' kernel + layer 'tests.low'": (1, 0),
        "the 'numpy' kernel": (1, 0),
    }


def test_another_op_that_a_layer_calls_is_another_call(same, define, layer):
    other = define("other(Tensor x) -> Tensor")
    other.register(layer, lambda x: same.below(layer)(same(x)))
    with fd.profile() as p, fd.include(layer):
        other(X)
    assert (p.ops[other.name].calls, p.ops[same.name].calls) == (1, 2)


def test_a_call_that_a_mode_and_a_wrapper_pass_on_is_one_call(same):
    class Passing(fd.Mode):
        def dispatch(self, op, args, kwargs):
            return op(*args, **kwargs)

    class Wrapped:
        @classmethod
        def __fastdispatch__(cls, op, args, kwargs):
            return op(X)

    with Passing(), fd.profile() as p:
        assert same(Wrapped()) is X
    assert p.ops[same.name].calls == 1
    assert kernel_counts(p, same) == {"the wrapper types": (1, 0), "the 'numpy' kernel": (1, 0)}


@pytest.mark.parametrize("caller", CALLERS)
def test_calls_from_cpp_are_seen(same, cpp, caller):
    with fd.profile() as p:
        assert getattr(cpp, caller)(same.name, X) is X
    assert {name: row.calls for name, row in p.ops.items()} == {f"cpp::{caller}": 1, same.name: 1}


def test_a_call_that_a_cpp_layer_passes_on_is_one_call(same, cpp, namespace):
    cpp.add_fallback(namespace, "pass_on")
    with fd.profile() as p, fd.include("tests.cpp"):
        same(X)
    assert p.ops[same.name].calls == 1
    assert list(kernel_counts(p, same).values()) == [(1, 0), (1, 0)]


@pytest.mark.parametrize("caller", [None, *CALLERS])
def test_a_call_with_no_kernel_fails_in_the_same_words(op, cpp, caller):
    offers = []
    op.register("numpy", lambda x: offers.append(x) or NotImplemented)

    def message():
        with pytest.raises(fd.DispatchError) as caught:
            getattr(cpp, caller)(op.name, X) if caller else op(X)
        return str(caught.value)

    with fd.profile() as p:
        profiled = message()
    assert (len(offers), p.ops[op.name].calls) == (1, 1)
    assert profiled == message()


def test_an_exception_passes_through_and_ends_its_spans(same, define, exported):
    error = KeyError("mine")
    failing = define("failing(Tensor x) -> Tensor")

    @failing.register("numpy")
    def fail(x):
        raise error

    with fd.profile() as p:
        with pytest.raises(KeyError) as caught:
            failing(X)
        same(X)
    assert caught.value is error
    trace = exported(p)
    assert [path for path in paths(trace) if len(path) == 1] == [[failing.name], [same.name]]
    assert [each["args"]["outcome"] for each in trace["traceEvents"][1:3]] == ["raised"] * 2


def test_endless_recursion_is_an_error_that_the_profile_survives(run_python):
    code = """
        op = fd.define("t::f(int n) -> int")
        op.register("default", lambda n: op(n))
        sys.setrecursionlimit(10**6)
        with fd.profile() as p:
            try:
                op(1)
            except RecursionError:
                print(p.ops["t::f"].calls > 100)
    """
    assert run_python(code) == "True"


def test_arguments_and_results_are_not_converted(define):
    op = define("f(Tensor[] xs, int n, *, Any extra=None) -> int")
    op.register("numpy", lambda xs, n, *, extra: (xs, n, extra))
    xs, extra = [X], object()
    with fd.profile():
        out = op(xs, 2**100, extra=extra)
    assert out[0] is xs
    assert out[1:] == (2**100, extra)


def test_a_function_op_gets_its_arguments(namespace):
    @fd.op(name=f"{namespace}::spread")
    def spread(x, /, scale=2, *rest, flag=False, **more):
        return scale, rest, flag, more

    with fd.profile() as p:
        assert spread(X, 3, 4, flag=True, x=5) == (3, (4,), True, {"x": 5})
        assert spread(X) == (2, (), False, {})
    assert kernel_counts(p, spread) == {"the default kernel": (2, 0)}


def test_every_thread_is_seen_and_has_its_own_track(same, define, exported):
    outer = define("outer(Tensor x) -> Tensor")
    outer.register("numpy", lambda x: time.sleep(0.001) or same(x))
    with ThreadPoolExecutor(4) as pool, fd.profile() as p:
        list(pool.map(outer, [X] * 40))
    assert [row.calls for row in p.ops.values()] == [40, 40]
    assert sorted(map(len, paths(exported(p)))) == sorted([1, 2, 3, 4] * 40)


def test_profiles_that_overlap_in_tasks_each_see_their_own_stretch_of_time(same):
    async def task(turns):
        with fd.profile() as p:
            for _ in range(turns):
                same(X)
                await asyncio.sleep(0)
        return p.ops[same.name].calls

    async def main():
        return await asyncio.gather(task(1), task(3))

    assert asyncio.run(main()) == [2, 3]


def test_a_profile_inside_a_kernel_sees_only_the_calls_that_it_encloses(define):
    down, inner = define("down(int n) -> int"), fd.profile()

    @down.register("default")
    def kernel(n):
        if n == 2:
            with inner:
                return down(1)
        return down(n - 1) if n else 0

    with fd.profile() as outer:
        down(3)
    assert (outer.ops[down.name].calls, inner.ops[down.name].calls) == (4, 2)
    assert 0 < inner.ops[down.name].own <= inner.ops[down.name].total


def test_nothing_is_left_in_the_chain_afterwards(same):
    before = same.table(), same.explain(X)
    with pytest.raises(ZeroDivisionError), fd.profile(), fd.profile():
        same(1 / 0)
    assert (same.table(), same.explain(X)) == before


def test_a_removed_kernel_is_released_and_keeps_its_row(op):
    with fd.profile() as p:
        for _ in range(3):

            def kernel(x):
                return x

            with op.register("numpy", kernel):
                op(X)
        watched = weakref.ref(kernel)
        del kernel
        gc.collect()
        assert watched() is None
    assert [row.calls for row in p.kernels] == [3]


def test_events_past_the_limit_are_dropped_visibly_and_the_table_stays_exact(same, exported):
    with fd.profile(max_events=5000) as p:
        for _ in range(3000):
            same(X)
    trace = exported(p)
    assert (p.ops[same.name].calls, p.dropped_events) == (3000, 1000)
    assert (len(paths(trace)), trace["otherData"]) == (5000, {"dropped_events": 1000})
    assert "dropped 1,000 events" in str(p)
    assert "dropped 1,000 events" in trace["traceEvents"][0]["args"]["name"]


def test_the_table_lists_kernels_under_their_op(same):
    with fd.profile() as p:
        assert str(p) == "no op was called"
        same(X)
    header, op_line, kernel_line = str(p).splitlines()
    assert header.split("  ")[0] == "op and kernel"
    assert op_line.split()[:2] == [same.name, "1"]
    assert kernel_line.split()[:4] == ["the", "'numpy'", "kernel", "1"]


def test_any_text_in_a_trace_stays_text(op, exported):
    file = 'a"}]\\\n\u00e9</script>.py'
    exec(compile("op.register('numpy', lambda x: x)", file, "exec"), {"op": op})
    with fd.profile() as p:
        op(X)
    assert exported(p)["traceEvents"][1]["args"]["place"] == f"{file}:1"


@pytest.mark.parametrize(
    ("limit", "error"), [(-1, ValueError), (1.5, TypeError), (True, TypeError)]
)
def test_a_bad_limit_is_refused(limit, error):
    with pytest.raises(error, match="max_events"):
        fd.profile(max_events=limit)


def test_a_profile_is_used_once():
    with fd.profile() as p, pytest.raises(RuntimeError, match="only once"):
        p.__enter__()
    with pytest.raises(RuntimeError, match="not open"):
        p.__exit__(None, None, None)


def test_it_takes_its_two_layers_on_first_use(run_python):
    code = """
        for i in range(48):
            fd.layer(f"mine{i}")
        with fd.profile():
            pass
        try:
            fd.layer("one.more")
        except fd.RegistrationError:
            print("full")
    """
    assert run_python(code) == "full"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_can_profile(run_python):
    code = """
        import os
        op = fd.define("t::f(int n) -> int")
        op.register("default", lambda n: n)
        with fd.profile():
            if os.fork() == 0:
                with fd.profile() as child:
                    op(1)
                os._exit(child.ops["t::f"].calls)
            print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert run_python(code) == "1"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_is_rid_of_its_parents_profile(run_python):
    code = """
        import os
        op = fd.define("t::f(int n) -> int")
        op.register("default", lambda n: n)
        plain = op.explain(1)
        with fd.profile():
            if is_child := os.fork() == 0:
                print(op.explain(1) == plain, flush=True)
                own = fd.profile().__enter__()
        if is_child:
            op(1)
            print(own.ops["t::f"].calls, flush=True)
            os._exit(0)
        os.wait()
    """
    assert run_python(code).split() == ["True", "1"]


def test_recursion_counts_once_though_the_op_gains_a_kernel_meanwhile(define, keep):
    down = define("down(int n) -> int")

    @down.register("default")
    def _(n):
        if n == 0:
            time.sleep(0.01)
            return 0
        keep(down.register("numpy", lambda n: n, override=True))
        return down(n - 1)

    with fd.profile() as p:
        down(3)
    assert p.kernels[0].total <= p.ops[down.name].total


def test_calls_that_greenlets_end_out_of_order_are_all_counted(define):
    greenlet = pytest.importorskip("greenlet")
    pause = define("pause(int n) -> int")
    main = greenlet.getcurrent()
    pause.register("default", lambda n: main.switch())
    with fd.profile() as p:
        waiting = [greenlet.greenlet(pause) for _ in range(3)]
        for each in waiting:
            each.switch(0)
        for i in (1, 0, 2):
            waiting[i].switch(0)
    rows = [p.ops[pause.name], *p.kernels]
    assert [row.calls for row in rows] == [3, 3]
    assert all(row.own >= 0 and row.total >= 0 for row in rows)


@pytest.mark.parametrize("protocol", [0, pickle.HIGHEST_PROTOCOL])
def test_a_profile_does_not_pickle(protocol):
    with pytest.raises(TypeError, match="cannot pickle"):
        pickle.dumps(fd.profile(), protocol)
