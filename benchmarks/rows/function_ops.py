"""Ops made from functions, and the look-up of their annotations."""

import inspect
from collections.abc import Callable

from harness.catalog import Group, faster, within
from harness.timing import Bench, Measurement, Side, expression

GROUP = Group("Ops from functions", position=32)

# The two sides should do the same work, so the margin is only for the noise between them.
AS_FAST = within(1.05)
DEPTH = 30


def pair(a, b) -> int:
    return 7


def options(a, b, order: int = 1, *, exact: bool = False) -> int:
    return 7


def race_with_define(bench: Bench, kernel: Callable[..., int], key: str, call: str) -> Measurement:
    """The kernel is the op's body too, so for "default" nothing more is registered."""
    import numpy as np

    import fastdispatch as fd

    extra = ", int order=1, *, bool exact=False" if kernel is options else ""
    ours = fd.op(kernel, name=f"bench::decorated_{kernel.__name__}_{key}")
    peer = fd.define(f"bench::defined_{kernel.__name__}_{key}(Tensor a, Tensor b{extra}) -> int")
    peer.register(key, kernel)
    if key != "default":
        ours.register(key, kernel)
    arrays = {"a": np.ones(4), "b": np.ones(4)}
    return bench.race(expression(call, 7, f=ours, **arrays), expression(call, 7, f=peer, **arrays))


@GROUP.row("Two arrays to a kernel", "fd.define", AS_FAST)
def to_a_kernel(bench: Bench) -> Measurement:
    return race_with_define(bench, pair, "numpy", "f(a, b)")


@GROUP.row("Two arrays to the body", "fd.define", AS_FAST)
def to_the_body(bench: Bench) -> Measurement:
    return race_with_define(bench, pair, "default", "f(a, b)")


@GROUP.row("A keyword and a default to a kernel", "fd.define", AS_FAST)
def keyword_to_a_kernel(bench: Bench) -> Measurement:
    return race_with_define(bench, options, "numpy", "f(a, b, order=2)")


@GROUP.row("A keyword and a default to the body", "fd.define", AS_FAST)
def keyword_to_the_body(bench: Bench) -> Measurement:
    return race_with_define(bench, options, "default", "f(a, b, order=2)")


def deep(side: Side) -> Side:
    """Run a side on a stack of DEPTH frames."""

    def descend(n: int, frames: int) -> float:
        return side(n) if frames <= 0 else descend(n, frames - 1)

    # descend's last call, the side and its loop are three more frames.
    return lambda n: descend(n, DEPTH - len(inspect.stack(0)) - 3)


@GROUP.row(f"Resolve a local, {DEPTH} frames deep", "inspect.stack()", faster(100))
def resolution_callback(bench: Bench) -> Measurement:
    import fastdispatch as fd

    ours = expression("find()('alias')", int, find=fd.resolution_callback, alias=int)
    peer = expression("find()[0].frame.f_locals['alias']", int, find=inspect.stack, alias=int)
    return bench.race(deep(ours), deep(peer), rounds=20)
