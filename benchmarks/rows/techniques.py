"""What each technique buys over the plain way to do the same.

Thread state, pushes and tags are measured in the library itself. The other three cannot be switched
off there, so the rows marked "alone" time both ways in native/plain_pybind11.cpp, with no call
around them.
"""

import functools

from harness import native
from harness.catalog import Group
from harness.timing import Bench, Measurement, expression, summing

GROUP = Group("Techniques", position=60)


def inline_against_accessor(bench: Bench, loop: str) -> Measurement:
    inline, accessor = (
        bench.isolated(native.loop, native.library("fastdispatch_loops", **build), loop)
        for build in ({}, {"accessor": True})
    )
    return bench.race(inline, accessor)


@GROUP.row("Inline thread state, typed call", "the accessor")
def thread_state_in_a_call(bench: Bench) -> Measurement:
    return inline_against_accessor(bench, "typed_call_alone")


@GROUP.row("Inline thread state, guard", "the accessor")
def thread_state_in_a_guard(bench: Bench) -> Measurement:
    return inline_against_accessor(bench, "guard")


@GROUP.row("Moving pushes, two tensors", "copying pushes")
def pushes(bench: Bench) -> Measurement:
    loops = native.library("fastdispatch_loops")
    moving, copying = (
        bench.isolated(native.loop, loops, name, 2) for name in ("moving_pushes", "copying_pushes")
    )
    return bench.race(moving, copying)


@GROUP.row("Tag mask, last of three tags", "a scan of pybind11 enums")
def tags(bench: Bench) -> Measurement:
    import fastdispatch as fd

    plain = native.extension("plain_pybind11")
    names = ["view_copy", "nondeterministic", "pointwise"]
    op = fd.define("bench::three_tags(Tensor x) -> Tensor", tags=names)
    return bench.race(
        expression("tag in tags", True, tag=fd.Tag.pointwise, tags=op.tags),
        expression("tag in tags", True, tag=plain.Tag.pointwise, tags=plain.three_tags()),
    )


def alone(bench: Bench, tuned: str, plain: str, *args: object) -> Measurement:
    module = native.extension("plain_pybind11")
    ours, peer = (summing(functools.partial(getattr(module, f), *args)) for f in (tuned, plain))
    return bench.race(ours, peer)


@GROUP.row("Bool pre-check, alone", "symbolic and NumPy checks first")
def bool_pre_check(bench: Bench) -> Measurement:
    import numpy as np

    symbolic = type("SymBool", (), {})
    return alone(bench, "singletons_first", "singletons_last", True, symbolic, np.bool_)


@GROUP.row("Interned name, alone", "a fresh name")
def names(bench: Bench) -> Measurement:
    array = type("Array", (), {"__fastdispatch_keys__": True})()
    return alone(bench, "interned_name", "fresh_name", array)


@GROUP.row("One probe, alone", "two probes")
def probes(bench: Bench) -> Measurement:
    return alone(bench, "one_probe", "two_probes", "library::operator_500.overload")
