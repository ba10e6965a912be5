"""Running a module or a cell again releases the kernels that it has replaced, and no others."""

import gc
import importlib
import random
import weakref

import numpy as np
import pytest

import fastdispatch as fd

X = np.ones(1)
RUNS = 10

DEFINITIONS = {
    "another module's op": "op = fd.ops['{name}']",
    "its own op": "op = fd.define('{name}.own(Tensor x) -> Any')",
    "its own function": "op = fd.op((lambda big: lambda x: big)(big), name='{name}.own')",
}
# Each kernel holds its op too, which makes a cycle that the collector has to see.
REGISTRATIONS = {
    "decorator": "@op.register('numpy')\ndef _(x, held=(big, op)): return held[0]",
    "call": "op.register('numpy', lambda x, held=(big, op): held[0])",
    "default": "op.register('default', lambda x, held=(big, op): held[0])",
    "layer": "op.register('tests.first', lambda x, held=(big, op): held[0], backend='numpy')",
    "fallback": "fd.fallback('numpy', lambda *call, big=big: big, namespace='{namespace}')",
    "helper": "def add(big): op.register('numpy', lambda x: big)\nadd(big)",
}


def alive(references):
    gc.collect()
    return [index for index, each in enumerate(references) if each() is not None]


@pytest.mark.parametrize("definition", DEFINITIONS)
def test_reloads_keep_only_the_last_kernel_alive(unique, layer, write_module, definition):
    runs = {}
    for kind, registration in REGISTRATIONS.items():
        namespace = unique("reloaded")
        name = f"{namespace}::f"
        other = fd.define(f"{name}(Tensor x) -> Any")
        lines = ["import numpy", "big = numpy.ones(1)", DEFINITIONS[definition], registration]
        source = "\n".join(lines).format(name=name, namespace=namespace)
        module = importlib.import_module(write_module(source))
        runs[kind] = [weakref.ref(module.big)]
        for edit in range(1, RUNS):
            write_module("pass\n" * (edit // 2) + source, module.__name__)
            runs[kind].append(weakref.ref(importlib.reload(module).big))
        with fd.include(layer):
            assert module.op(X) is module.big
        runs[kind].append(weakref.ref(other))
    gc.collect()
    for kind, (*arrays, other) in runs.items():
        assert [each() is not None for each in arrays] == [False] * (RUNS - 1) + [True], kind
        for name in [each for each in fd.ops if each.startswith(other().name)]:
            fd.ops[name].remove()


@pytest.mark.parametrize("file", ["<cell>", "<cell {}>"])
def test_so_does_a_cell_that_is_run_again(op, file):
    scope, arrays = {"__name__": "__main__", "op": op}, []
    for run in range(RUNS):
        scope["big"] = np.ones(1)
        arrays.append(weakref.ref(scope["big"]))
        source = "\n" * run + "op.register('numpy', lambda x, big=big: big)"
        exec(compile(source, file.format(run), "exec"), scope)
    assert alive(arrays) == [RUNS - 1]


def test_an_old_reference_keeps_its_op_and_kernel(namespace, import_source):
    module = import_source(f"""
        op = fd.define('{namespace}::f(Tensor x) -> Any')
        token = object()
        op.register('numpy', lambda x, token=token: token)
    """)
    old, token = module.op, module.token
    importlib.reload(importlib.reload(module))
    gc.collect()
    assert (old(X), module.op(X)) == (token, module.token)


def test_a_reload_that_keeps_its_registration_can_uncover_the_one_before(op, import_source):
    module = import_source(f"""
        run = globals().get('run', 0) + 1
        kept = fd.ops['{op.name}'].register('numpy', lambda x, run=run: run)
    """)
    for _ in range(RUNS):
        importlib.reload(module)
    assert op.table().count("(overridden)") == 1
    module.kept.remove()
    assert op(X) == RUNS


@pytest.mark.parametrize("as_fallbacks", [False, True])
def test_the_newest_survivor_runs_whichever_registrations_are_dropped(op, namespace, as_fallbacks):
    rng = random.Random(0)
    op.register("default", lambda x: -1)
    add = (
        "fd.fallback('numpy', fn, namespace=namespace"
        if as_fallbacks
        else "op.register('numpy', fn"
    )
    survivors, held = {-1}, {}
    for step in range(600):
        action = rng.choice(["add", "add", "remove", "drop"]) if held else "add"
        if action == "add":
            scope = {"__name__": rng.choice("ab"), "fd": fd, "op": op, "namespace": namespace}
            scope["fn"] = lambda *call, step=step: step
            held[step] = eval(f"{add}, override=True)", scope)
            survivors.add(step)
        else:
            chosen = rng.choice(list(held)[-rng.choice([2, 1000]) :])
            if action == "remove":
                held[chosen].remove()
                survivors.remove(chosen)
            del held[chosen]
        assert op(X) == max(survivors)


def test_a_replaced_kernels_finalizer_may_use_the_registry(op):
    class Kernel:
        def __call__(self, x):
            return "kernel"

        def __del__(self):
            op.register("default", lambda x: "successor")

    for kernel in (Kernel, lambda: len):
        op.register("numpy", kernel())
    assert op(1) == "successor"
