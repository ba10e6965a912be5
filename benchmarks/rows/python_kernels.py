"""From Python to a Python kernel that does nothing but return a constant, which shows it ran."""

import functools
from collections.abc import Callable
from typing import Any

from harness.catalog import Group, faster, within
from harness.timing import Bench, Measurement, Side, expression

GROUP = Group("Python to Python", position=10, charted=True)


def kernel(a: Any, b: Any) -> int:
    return 7


def other_kernel(a: Any, b: Any) -> int:
    return 0


@functools.cache
def pair_op() -> Callable[..., object]:
    import fastdispatch as fd

    op = fd.define("bench::pair(Tensor a, Tensor b) -> int")
    op.register("numpy", kernel)
    op.register("torch", kernel)
    op.register("default", other_kernel)
    return op


def on_arrays(function: Callable[..., object]) -> Side:
    import numpy as np

    return expression("f(a, b)", 7, f=function, a=np.ones(4), b=np.ones(4))


def on_tensors(function: Callable[..., object]) -> Side:
    import torch

    return expression("f(a, b)", 7, f=function, a=torch.ones(4), b=torch.ones(4))


@GROUP.row("Two arrays", "a direct call", within(2.0))
def direct(bench: Bench) -> Measurement:
    return bench.race(on_arrays(pair_op()), on_arrays(kernel))


# CPython runs a direct call in the caller's own loop. Anything written in C has to leave that loop
# and start another, and this does no more than that.
@GROUP.row("Two arrays", "functools.partial")
def bare_forwarder(bench: Bench) -> Measurement:
    return bench.race(on_arrays(pair_op()), on_arrays(functools.partial(kernel)))


@GROUP.row("Two arrays, the kernel named by a string", "given as a function")
def named_by_string(bench: Bench) -> Measurement:
    import fastdispatch as fd

    op = fd.define("bench::named(Tensor a, Tensor b) -> int")
    op.register("numpy", f"{__name__}:kernel")
    return bench.race(on_arrays(op), on_arrays(pair_op()))


@GROUP.row("A keyword and a default", "a direct call", within(2.5))
def keyword_and_default(bench: Bench) -> Measurement:
    import numpy as np

    import fastdispatch as fd

    def with_options(a: Any, b: Any, order: int = 1, *, exact: bool = False) -> int:
        return order

    def side(function: Callable[..., object]) -> Side:
        return expression("f(a, b, order=2)", 2, f=function, a=np.ones(4), b=np.ones(4))

    op = fd.define("bench::options(Tensor a, Tensor b, int order=1, *, bool exact=False) -> int")
    op.register("numpy", with_options)
    return bench.race(side(op), side(with_options))


@GROUP.row("Two arrays", "__array_function__", faster(1.5))
def array_function(bench: Bench) -> Measurement:
    from numpy._core import overrides

    peer = overrides.array_function_dispatch(lambda a, b: (a, b))(kernel)
    return bench.race(on_arrays(pair_op()), on_arrays(peer))


def multimethod(decorate: Callable[[Any], Any]) -> Callable[..., object]:
    """A function with two methods, for the peers that dispatch on annotations."""
    import numpy as np

    @decorate
    def pair(a: object, b: object) -> Any:
        return 0

    @decorate
    def pair(a: np.ndarray, b: np.ndarray) -> Any:  # noqa: F811
        return 7

    return pair


@GROUP.row("Two arrays", "ovld", faster(2))
def ovld(bench: Bench) -> Measurement:
    from ovld import Ovld

    peer = Ovld()
    multimethod(peer.register)
    peer.compile()
    # The generated function is what @ovld gives its users, and is faster than the Ovld object.
    return bench.race(on_arrays(pair_op()), on_arrays(peer.dispatch))


@GROUP.row("Two arrays", "plum")
def plum(bench: Bench) -> Measurement:
    from plum import Dispatcher

    return bench.race(on_arrays(pair_op()), on_arrays(multimethod(Dispatcher())))


@GROUP.row("Two arrays", "singledispatch")
def singledispatch(bench: Bench) -> Measurement:
    import numpy as np

    peer = functools.singledispatch(other_kernel)
    peer.register(np.ndarray, kernel)
    return bench.race(on_arrays(pair_op()), on_arrays(peer))


@GROUP.row("Two arrays", "uarray")
def uarray(bench: Bench) -> Measurement:
    import uarray as ua

    # This is uarray's fastest form: with no __ua_convert__, it never looks at the arguments.
    class Backend:
        __ua_domain__ = "bench"

        @staticmethod
        def __ua_function__(method: Any, args: Any, kwargs: Any) -> int:
            return kernel(*args, **kwargs)

    peer = ua.generate_multimethod(lambda a, b: (), lambda args, kw, _: (args, kw), "bench")
    bench.enter_context(ua.set_backend(Backend))
    return bench.race(on_arrays(pair_op()), on_arrays(peer))


@functools.cache
def torch_overload() -> Any:
    import torch

    torch.library.define("bench::pair", "(Tensor a, Tensor b) -> int")
    torch.library.impl("bench::pair", "cpu", kernel)
    return torch.ops.bench.pair.default


@GROUP.row("Two tensors", "torch.library", faster(15))
def torch_library(bench: Bench) -> Measurement:
    return bench.race(on_tensors(pair_op()), on_tensors(torch_overload()))


@GROUP.row("Two tensors, inference mode", "torch.library")
def torch_library_without_autograd(bench: Bench) -> Measurement:
    import torch

    bench.enter_context(torch.inference_mode())
    return bench.race(on_tensors(pair_op()), on_tensors(torch_overload()))


@GROUP.row("Two tensors", "torch.library.custom_op")
def custom_op(bench: Bench) -> Measurement:
    import torch

    schema = "(Tensor a, Tensor b) -> int"
    peer = torch.library.custom_op("bench::custom", kernel, mutates_args=(), schema=schema)
    return bench.race(on_tensors(pair_op()), on_tensors(peer))
