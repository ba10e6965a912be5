"""Pointwise ops on Dask arrays, on a cluster of worker processes."""

import importlib
import os
import pickle
import sys

import numpy as np
import pytest

import fastdispatch as fd

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")

from test_dask import CELLS  # noqa: E402

from fastdispatch.dask import install  # noqa: E402

X = np.arange(12.0).reshape(3, 4)


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "processes": True}
    # Even with no dashboard the scheduler serves HTTP, by default on every interface.
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, scheduler_kwargs=scheduler, **options
        ) as workers,
        distributed.Client(workers, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def remote(cluster, tmp_path):
    """Computes on the cluster, whose workers can import the test's modules but have not yet."""

    def add_to_path():
        sys.path.append(str(tmp_path))

    cluster.run(add_to_path)
    return lambda lazy: cluster.compute(lazy).result(timeout=60)


@pytest.fixture
def library(import_source, namespace, keep):
    keep(install(namespace))
    return import_source(f"""
        import os
        import numpy as np

        @fd.op(name="{namespace}::inner", tags="pointwise")
        def inner(x):
            return x + 1

        @fd.op(name="{namespace}::outer", tags="pointwise")
        def outer(x):
            return 10 * inner(x), np.full(x.shape, os.getpid())
    """)


def test_ops_run_in_the_worker_processes(remote, library, x):
    values, processes = map(remote, library.outer(x))
    assert values.tolist() == (10 * (X + 1)).tolist()
    assert os.getpid() not in processes


def test_a_module_that_only_adds_a_kernel_reaches_the_workers(remote, library, import_source, x):
    import_source(f"fd.ops['{library.inner.name}'].register('numpy', lambda x: -x)")
    assert remote(library.outer(x)[0]).tolist() == (-10 * X).tolist()


def test_a_kernel_named_by_string_reaches_the_workers(
    remote, library, write_module, import_source, x
):
    kernels = write_module("def negate(x): return -x")
    import_source(f"fd.ops['{library.inner.name}'].register('numpy', '{kernels}:negate')")
    with fd.profile():
        assert remote(library.inner(x)).tolist() == (-X).tolist()


def test_guards_reach_the_workers(cluster, remote, library, import_source, x, layer):
    import_source(f"""
        layer = fd.layer("{layer.name}")
        fd.ops["{library.inner.name}"].register(layer, lambda x: -x, backend="numpy")
    """)
    with fd.include(layer):
        included = library.inner(x)
        with fd.exclude(layer):
            excluded = library.inner(x)
    fd.enable(layer)
    try:
        enabled = library.inner(x)
    finally:
        fd.disable(layer)
    assert remote(da.stack([included, excluded, enabled])).tolist() == [
        each.tolist() for each in (-X, X + 1, -X)
    ]
    cluster.run(fd.enable, layer)
    try:
        assert remote(library.inner(x)).tolist() == (X + 1).tolist()
    finally:
        cluster.run(fd.disable, layer)


def test_modes_reach_the_workers(remote, library, import_source, x):
    modes = import_source("""
        class Negate(fd.Mode):
            def dispatch(self, op, args, kwargs):
                return -args[0] if fd.backend_of(*args).name == "numpy" else NotImplemented
    """)
    with modes.Negate():
        lazy = library.inner(x)
    assert remote(lazy).tolist() == (-X).tolist()


def test_a_cpp_library_reaches_the_workers(remote, native, x):
    with install("native"):
        assert remote(native.scale(x, 3.0)).tolist() == (3 * X).tolist()


def test_a_cpp_kernel_of_a_python_op_reaches_the_workers(
    run_python, write_module, tmp_path, library_path
):
    module = write_module("""
        twice = fd.define("early::twice(int n) -> int")

        @fd.op(name="late::shift", tags="pointwise")
        def shift(x):
            return x + twice(21)
    """)
    program = f"""
        import dask.array, distributed, fastdispatch.dask, {module}
        fd.load_library(sys.argv[1])
        fastdispatch.dask.install("late")
        with distributed.LocalCluster(
            n_workers=1, host="127.0.0.1", dashboard_address=None, silence_logs=50,
            scheduler_kwargs={{"dashboard": False, "dashboard_address": "127.0.0.1:0"}},
        ) as cluster, distributed.Client(cluster):
            print({module}.shift(dask.array.zeros(2, chunks=1)).compute())
    """
    env = {"PYTHONPATH": str(tmp_path)}
    assert run_python(program, library_path("early"), env=env) == "[42. 42.]"


def test_a_kernel_that_workers_cannot_load_is_an_error_only_where_it_matters(remote, library, x):
    library.inner.register("torch", lambda x: x)
    assert remote(library.inner(x)).tolist() == (X + 1).tolist()
    library.inner.register("numpy", lambda x: x)
    with pytest.raises(fd.DispatchError, match=r"(?s)inner would not.*Missing.*top level"):
        remote(library.outer(x)[0])


def test_a_worker_refuses_a_kernel_that_was_edited(remote, write_module, namespace, keep, x):
    keep(install(namespace))
    source = f"""
        def factor(): return %d
        @fd.op(name="{namespace}::scale", tags="pointwise")
        def scale(x): return x * factor()
    """
    name = write_module(source % 2)
    module = importlib.import_module(name)
    write_module(source % 3, name)
    with pytest.raises(fd.DispatchError, match="Different: the default kernel"):
        remote(module.scale(x))


def test_a_worker_refuses_its_imports_closure_for_a_later_one(remote, library, import_source, x):
    weights = import_source(f"""
        def use(weights):
            fd.ops["{library.inner.name}"].register("numpy", lambda x: x * weights[0])

        use([2])
    """)
    assert remote(library.inner(x)).tolist() == (2 * X).tolist()
    weights.use([3])
    with pytest.raises(fd.DispatchError, match="Different"):
        remote(library.inner(x))


@pytest.mark.parametrize("cell", ["code", "kernel", "inner op", "method"])
def test_a_notebooks_ops_reach_workers_that_hold_older_ones(remote, run_cell, x, cell):
    old, new = (run_cell(CELLS[cell], number)(x) for number in (2, 3))
    assert remote(old).tolist() == (2 * X).tolist()
    assert remote(new - old).tolist() == X.tolist()


def test_a_notebooks_op_that_is_looked_up_by_name_reaches_the_workers(remote, run_cell, x):
    cell = "fd.op(lambda x: x * N, name=name + 'g')\nf = op(lambda x: fd.ops[name + 'g'](x))"
    for number in (2, 3):
        assert remote(run_cell(cell, number)(x)).tolist() == (number * X).tolist()


def test_threads_of_a_worker_share_an_op_that_is_looked_up_by_name(run_cell, run_python, x):
    cell = "g = fd.op(abs, name=name + 'g'); g.register('numpy', lambda x: x * N)\n"
    lazy = run_cell(cell + "f = op(lambda x: fd.ops[name + 'g'](x))", 2)(x)
    task = next(iter(lazy.dask.layers[lazy.name].values())).func
    source = """
        import concurrent.futures, pickle, numpy
        sys.setswitchinterval(1e-6)
        run = lambda _: pickle.loads(bytes.fromhex(sys.argv[1]))(numpy.ones((1, 1))).item()
        print(set(concurrent.futures.ThreadPoolExecutor(4).map(run, range(40))))
    """
    assert run_python(source, pickle.dumps(task).hex()) == "{2.0}"


def test_a_client_can_submit_a_factorys_op(cluster, import_source):
    make = import_source("def make(k): return fd.op(lambda x: x * k)").make
    for factor in (2, 3):
        op = make(factor)
        assert cluster.submit(op, 1).result(60) == factor
    op.remove()


def test_a_future_is_a_delayed_value(cluster, remote, add, x):
    assert remote(add(x, y=cluster.submit(abs, -5))).tolist() == (X + 5).tolist()


def test_a_copy_with_other_kernels_than_at_the_call_is_an_error(remote, add, x, namespace):
    with add.register("numpy", lambda x, *, y: x - y, override=True):
        lazy = add(x, y=1)
    with pytest.raises(fd.DispatchError, match="Missing"):
        remote(lazy)
    fallback = fd.fallback("numpy", lambda op, args, kwargs: NotImplemented, namespace=namespace)
    with fallback, pytest.raises(fd.DispatchError, match=r"Missing.*fallback"):
        remote(add(x, y=1))


def test_blocks_have_the_callers_form_and_defaults(remote, import_source, namespace, keep, x):
    keep(install(namespace))
    f = import_source(f"""
        import functools
        UNSET = object()

        def count_keywords(fn):
            return functools.wraps(fn)(lambda *args, **kw: fn(*args, **kw) + 10 * len(kw))

        @fd.op(name="{namespace}::f", tags="pointwise", dispatch_on="x")
        @count_keywords
        def f(x, by=0, other=UNSET):
            return x + by + (other is not UNSET)
    """).f
    lazy = da.stack([f(x), f(x, 1), f(x, by=1), f(x=x, by=1)])
    expected = [(X + each).tolist() for each in (0, 1, 11, 21)]
    assert lazy.compute().tolist() == remote(lazy).tolist() == expected
