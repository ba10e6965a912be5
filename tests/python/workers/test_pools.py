"""Ops, kernel libraries and guards in thread pools, and in process pools that spawn."""

import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest

import fastdispatch as fd


@pytest.fixture(params=["threads", "processes"])
def pool(request, library):
    spawn = multiprocessing.get_context("spawn")
    is_threads = request.param == "threads"
    with ThreadPoolExecutor(1) if is_threads else ProcessPoolExecutor(1, spawn) as executor:
        yield executor


@pytest.fixture
def library(import_source, namespace, layer):
    return import_source(f"""
        @fd.op(name="{namespace}::shift", tags="pointwise")
        def shift(x):
            return x + 1

        shift.register(fd.layer("{layer.name}"), lambda x: -x, backend="numpy")

        def under(state, fn, *args):
            with state:
                return fn(*args)

        def pickled_state():
            import pickle
            return pickle.dumps(fd.capture_state())
    """)


def test_ops_and_guards_reach_the_worker_and_do_not_stay(pool, library, layer):
    with fd.include(layer):
        state = fd.capture_state()
    assert pool.submit(library.under, state, library.shift, np.ones(1)).result(60) == -1
    assert pool.submit(library.shift, np.ones(1)).result(60) == 2


def test_a_cpp_op_reaches_the_worker(pool, native):
    assert pool.submit(native.scale, np.ones(1), 3.0).result(60) == 3


def test_an_op_that_lost_its_name_says_what_to_pickle(library):
    library.shift.remove()
    with pytest.raises(pickle.PicklingError, match="pickle the newer one"):
        pickle.dumps(library.shift)


@pytest.mark.parametrize("scheduler", ["threads", "processes"])
def test_dasks_own_pools_get_added_kernels_and_guards(
    scheduler, library, import_source, namespace, layer
):
    da = pytest.importorskip("dask.array")
    from fastdispatch.dask import install

    import_source(f"fd.ops['{library.shift.name}'].register('numpy', lambda x: 7 * x)")
    x = da.ones(2, chunks=1)
    with install(namespace):
        plain = library.shift(x)
        with fd.include(layer):
            guarded = library.shift(x)
    both = da.concatenate([plain, guarded]).compute(scheduler=scheduler, num_workers=1)
    assert both.tolist() == [7, 7, -1, -1]


def test_a_module_that_only_adds_a_kernel_comes_with_the_state(pool, library, import_source):
    import_source(f"fd.ops['{library.shift.name}'].register('numpy', lambda x: 7 * x)")
    assert pool.submit(library.under, fd.capture_state(), library.shift, np.ones(1)).result(60) == 7


@pytest.mark.parametrize("pool", ["processes"], indirect=True)
def test_a_kernel_that_the_worker_cannot_load_is_an_error(pool, library):
    library.shift.register("numpy", lambda x: x)
    with pytest.raises(fd.DispatchError, match="Missing"):
        pool.submit(library.under, fd.capture_state(), library.shift, np.ones(1)).result(60)


@pytest.mark.parametrize("pool", ["processes"], indirect=True)
def test_a_state_that_a_worker_pickles_holds_only_guards_and_modes(pool, library, layer):
    with fd.include(layer):
        state, expected = fd.capture_state(), library.pickled_state()
    assert pool.submit(library.under, state, library.pickled_state).result(60) == expected
