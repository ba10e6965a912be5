"""What the Dask tests share."""

import numpy as np
import pytest


@pytest.fixture
def on_dask(namespace, keep):
    keep(pytest.importorskip("fastdispatch.dask").install(namespace))


@pytest.fixture
def x():
    da = pytest.importorskip("dask.array")
    return da.from_array(np.arange(12.0).reshape(3, 4), chunks=(2, 3))


@pytest.fixture
def make(define, on_dask):
    def make_op(schema, kernel, tags="pointwise"):
        op = define(schema, tags=tags)
        op.register("numpy", kernel)
        return op

    return make_op


@pytest.fixture
def add(make):
    return make("add(Tensor x, *, Tensor y) -> Tensor", lambda x, *, y: x + y)


@pytest.fixture
def run_cell(namespace, on_dask):
    """Runs code as a notebook does, with a number in place of N, and returns its op `f`."""

    def run(cell, number):
        start = "import functools, threading, numpy as np, fastdispatch as fd\n"
        start += f"name = '{namespace}::f'; op = fd.op(name=name, tags='pointwise')\n"
        scope = {"__name__": "__main__"}
        exec(start + cell.replace("N", str(number)), scope)
        return scope["f"]

    return run
