"""What calls allocate, and what they and registrations keep alive."""

import contextlib
import gc
import os
import platform
import sys
import tracemalloc
import weakref

import numpy as np
import pytest

import fastdispatch as fd


class Kernel:
    def __call__(self, x):
        return x


def test_a_removed_kernel_is_released_at_once(op):
    kernel = Kernel()
    alive, registration = weakref.ref(kernel), op.register("default", kernel)
    del kernel
    op(1)
    registration.remove()
    assert alive() is None


def test_a_removed_kernel_is_released_once_its_call_returns(op):
    class RemovesItself:
        def __call__(self, x):
            registration.remove()
            return "finished"

    kernel = RemovesItself()
    alive, registration = weakref.ref(kernel), op.register("default", kernel)
    del kernel
    assert (op(1), alive()) == ("finished", None)


@pytest.mark.parametrize("fate", ["removed", "replaced"])
def test_an_op_and_a_kernel_that_refers_to_it_are_collected(define, layer, fate):
    op, kernel = define("f(Tensor x) -> Any"), Kernel()
    kernel.refers_to = op, op.below(layer), op.register("default", kernel), fd.overloads(op)
    references = weakref.ref(op), weakref.ref(kernel)
    op(1)
    if fate == "removed":
        op.remove()
    else:
        define("f(Tensor x) -> Any")
    del op, kernel
    gc.collect()
    assert [each() for each in references] == [None, None]


def test_a_kernels_finalizer_may_use_the_registry(op):
    class Successor(Kernel):
        def __del__(self):
            op.register("default", lambda x: "successor")

    op.register("default", Successor()).remove()
    assert op(1) == "successor"


def test_a_new_array_does_not_keep_the_argument_alive(native):
    x = np.ones(2)
    alive, out = weakref.ref(x), native.scale(x)
    del x
    assert (alive(), out.tolist()) == (None, [2, 2])


LEAK_CHECKS = {
    "python kernel": "op(x, [x, x], n)",
    "keywords and conversions": "op(xs=(x,), x=x, n=index, r=n, dims=[n, index])",
    "repeated value": "op(x, [], n, dims=n)",
    "instance keys": "op(carrier, [carrier], n)",
    "below": "op.below(layer)(x, [x], n)",
    "fallback": "with fd.include(layer): op(x, [x], n)",
    "cpp layer": "with fd.include('tests.cpp'): op(x, [x], n)",
    "overloads": "fd.overloads(unary, op)(x, [x], n)",
    "map": "op.map_arguments(lambda v: v, (x, [x], n), {'r': 1.0}); op.map_results(id, x)",
    "keys": "fd.keys_of(carrier), fd.backend_of(x, [x]), fd.local_keys(), fd.capture_state()",
    "registration": "unary.register('torch', carrier).remove()",
    "cpp kernel": "native.scale(x), native.fill(x), native.layout(x), native.echo_int(n)",
    "cpp lists": "native.echo_tensors([x, None, carrier]), native.echo_any(x)",
    "cpp caller": "cpp.call(unary.name, x), cpp.call_boxed(unary.name, x)",
    "cpp memory": "cpp.call_on_blob(unary.name)",
    "error: missing": "op(x, [x])",
    "error: late conversion": "op(x, [x], index, r=n, dims=[index, x])",
    "error: no kernel": "op(n, [n], index)",
    "error: raised": "unary([x, n][1])",
    "error: raised under cpp": "cpp.call(unary.name, n)",
    "error: overflow": "native.echo_ints([n, 2**70])",
    "error: declined in cpp": "native.scale(x.view(int))",
    "error: thrown in cpp": "native.first(x.view(int))",
    "error: wrong results": "cpp.call_pair(pair.name, x)",
}


@pytest.fixture
def leak_scope(define, namespace, layer, keep, native, cpp):
    class Carrier(Kernel):
        __fastdispatch_keys__ = fd.KeySet("numpy")

        def __index__(self):
            return n

    n = int("1000000")
    op = define("f(Tensor x, Tensor[] xs, int n, int[2] dims=1, *, float r=1) -> Tensor")
    op.register("numpy", lambda x, *args, **kwargs: x)
    unary, pair = define("unary(Tensor x) -> Tensor"), define("pair(Tensor x) -> (int, str)")
    unary.register("numpy", Kernel())
    unary.register("default", lambda x: x.no_such_attribute)
    pair.register("numpy", lambda x: (n, x))
    keep(fd.fallback(layer, lambda op, args, kwargs: op(*args, **kwargs), namespace=namespace))
    cpp.add_fallback(namespace, "pass_on")
    values = {"x": np.ones(2), "n": n, "carrier": Carrier(), "index": Carrier(), "layer": layer}
    return values | {"op": op, "unary": unary, "pair": pair, "native": native, "cpp": cpp, "fd": fd}


@pytest.mark.parametrize("name", LEAK_CHECKS)
def test_calls_leak_neither_references_nor_objects(leak_scope, name):
    code = compile(LEAK_CHECKS[name], name, "exec")
    watched = [*leak_scope.values(), leak_scope["carrier"].__fastdispatch_keys__, NotImplemented]

    def counts_after(calls):
        failures = 0
        for _ in range(calls):
            try:
                exec(code, leak_scope)
            except (TypeError, AttributeError, OverflowError, fd.DispatchError):
                failures += 1
        assert failures == (calls if name.startswith("error") else 0)
        gc.collect()
        return [sys.getrefcount(each) for each in watched], sys.getallocatedblocks()

    with frozen_heap():
        references, blocks = counts_after(300)
        later_references, later_blocks = counts_after(1000)
    assert later_references == references
    assert later_blocks - blocks < 500  # caches may grow a little, but a leak adds one per call


@contextlib.contextmanager
def frozen_heap():
    """Makes collections quick, however much the tests have imported."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


def peak_bytes(call):
    call()
    tracemalloc.start()
    try:
        with frozen_heap():
            gc.collect()  # empties the free lists, which would hide a tuple or a dict
            tracemalloc.reset_peak()
            before, _ = tracemalloc.get_traced_memory()
            call()
            return tracemalloc.get_traced_memory()[1] - before
    finally:
        tracemalloc.stop()


def test_a_call_to_a_python_kernel_builds_no_tuple_or_dict(define, namespace, layer):
    op, x = define("f(Tensor x, int n=1, *, bool flag=False) -> Any"), np.ones(1)
    op.register("numpy", lambda x, n, *, flag: x)
    peak_bytes(lambda: None)  # without the GIL, a process's first measurement reads high
    nothing = peak_bytes(lambda: None)
    assert peak_bytes(lambda: op(x)) == peak_bytes(lambda: op(flag=True, x=x)) == nothing
    with fd.fallback(layer, lambda *call: x, namespace=namespace), fd.include(layer):
        assert peak_bytes(lambda: op(x)) > nothing


@pytest.mark.skipif(
    platform.libc_ver()[0] != "glibc" or "LD_PRELOAD" in os.environ,
    reason="it preloads a counter in place of glibc's malloc",
)
def test_calls_from_python_allocate_nothing(run_python, library_path):
    code = """
        import ctypes, itertools
        import numpy as np

        count = ctypes.CDLL(sys.argv[1]).malloc_count
        fd.load_library(sys.argv[2])
        x, layer = np.ones((2, 2)), fd.layer("a.layer")
        xs = [x, x]
        op = fd.define("a::f(Tensor x, Tensor[] xs=[], int n=1, *, bool flag=False) -> Tensor")
        below = op.below(layer)
        op.register("numpy", lambda x, xs, n, *, flag: x)
        op.register(layer, lambda x, xs, n, *, flag: below(x, xs, n, flag=flag))
        echo_int, fill, scale = (fd.ops[f"native::{n}"] for n in ("echo_int", "fill", "scale"))

        def per_call(call):
            for _ in range(100):
                call()
            before = count()
            for _ in itertools.repeat(None, 1000):
                call()
            return (count() - before) // 100 / 10

        print(per_call(lambda: op(x)), per_call(lambda: op(x, flag=True, xs=xs)))
        with fd.include(layer):
            print(per_call(lambda: op(x)))
        print(per_call(lambda: echo_int(3)), per_call(lambda: fill(x)))
        print(per_call(lambda: scale(x)))
    """
    counter = str(library_path("count_mallocs"))
    env = {"LD_PRELOAD": counter}
    if "free-threading" not in sys.version:  # that build has only its own allocator
        env["PYTHONMALLOC"] = "malloc"
    output = run_python(code, counter, library_path("kernels"), env=env)
    *calls, making_an_array = map(float, output.split())
    assert calls == [0] * 5
    assert making_an_array >= 1
