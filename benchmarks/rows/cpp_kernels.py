"""From Python to a C++ kernel. No side releases the GIL."""

import functools
from collections.abc import Callable

from harness import native
from harness.catalog import NO_SLOWER, Group, faster
from harness.timing import Bench, Measurement, Side, expression

GROUP = Group("Python to C++", position=20, charted=True)


@functools.cache
def loaded_op(name: str) -> Callable[..., object]:
    import fastdispatch as fd

    if name not in fd.ops:
        fd.load_library(native.library("fastdispatch_kernels"))
    return fd.ops[name]


@GROUP.row("(int, int, bool)", "plain pybind11", NO_SLOWER)
def scalars(bench: Bench) -> Measurement:
    ours = loaded_op("native::choose")
    peer = native.extension("plain_pybind11").choose
    return bench.race(*(expression("f(3, 4, True)", 3, f=f) for f in (ours, peer)))


@GROUP.row("Two arrays, data read", "tvm-ffi", faster(4))
def arrays(bench: Bench) -> Measurement:
    import numpy as np
    import tvm_ffi

    def side(function: Callable[..., object]) -> Side:
        a, b = np.full(4, 3, np.int64), np.full(4, 4, np.int64)
        return expression("f(a, b)", 7, f=function, a=a, b=b)

    module = tvm_ffi.load_module(str(native.library("tvm_ffi_kernels")))
    peer = module["add_first"]
    peer.release_gil = False
    return bench.race(side(loaded_op("native::add_first")), side(peer))
