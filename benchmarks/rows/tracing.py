"""What it costs to trace a chain of ops, to keep its graph, and to replay it."""

import gc
import time
import traceback
from collections.abc import Callable
from typing import Any

from harness.catalog import NO_SLOWER, Group, faster, within
from harness.timing import Bench, Measurement, in_fresh_process, require

GROUP = Group("Tracing", position=35, charted=True)

LENGTH = 1_000


def chain_of(add: Callable[[Any, Any], Any], length: int) -> Callable[[Any, Any], Any]:
    # make_fx keeps a stack trace only for a function of this name.
    def forward(x: Any, step: Any) -> Any:
        for _ in range(length):
            x = add(x, step)
        return x

    return forward


def add_op(bench: Bench | None, kernel: Callable[[Any, Any], Any]) -> Any:
    import fastdispatch as fd

    op = fd.define("bench::chained(Tensor x, Tensor y) -> Tensor")
    op.register("default", kernel)
    if bench is not None:
        bench.callback(op.remove)
    return op


def timed(work: Callable[[], Any], is_right: Callable[[Any], object]) -> Callable[[], float]:
    def side() -> float:
        start = time.perf_counter_ns()
        result = work()
        elapsed = time.perf_counter_ns() - start
        require(is_right(result), "the whole chain was recorded or run")
        return elapsed

    return side


@GROUP.row("Trace a 1,000-op chain with stack traces", "make_fx", faster(20))
def tracing(bench: Bench) -> Measurement:
    import torch
    from torch.fx.experimental.proxy_tensor import make_fx

    import fastdispatch as fd

    x, step = torch.zeros(1), torch.ones(1)
    ours, theirs = chain_of(add_op(bench, torch.add), LENGTH), chain_of(torch.add, LENGTH)

    def ours_is_right(graph: Any) -> bool:
        located = [node for node in graph.nodes if "add(x, step)" in node.stack_traces[0]]
        return bool(len(located) == LENGTH == graph(x, step))

    def theirs_is_right(module: Any) -> bool:
        calls = [node for node in module.graph.nodes if node.op == "call_function"]
        located = [node for node in calls if "add(x, step)" in (node.stack_trace or "")]
        return bool(len(located) == LENGTH == module(x, step))

    return bench.take_turns(
        timed(lambda: fd.trace(ours, x, step), ours_is_right),
        timed(lambda: make_fx(theirs, record_stack_traces=True)(x, step), theirs_is_right),
        rounds=5,
    )


@GROUP.row("Replay a 1,000-op chain", "the function", NO_SLOWER)
def replay(bench: Bench) -> Measurement:
    import numpy as np

    import fastdispatch as fd

    x, step = np.zeros(1), np.ones(1)
    chain = chain_of(add_op(bench, np.add), LENGTH)
    graph = fd.trace(chain, x, step)
    return bench.take_turns(
        timed(lambda: graph(x, step), lambda total: total == LENGTH),
        timed(lambda: chain(x, step), lambda total: total == LENGTH),
        rounds=200,
    )


@GROUP.row("Trace it with lazy stack traces", "formatting each with traceback")
def lazy_stack_traces(bench: Bench) -> Measurement:
    import numpy as np

    import fastdispatch as fd

    x, step, add = np.zeros(1), np.ones(1), add_op(bench, np.add)
    texts: list[str] = []

    # The same two frames of the user's that a node shows, and not the whole stack.
    def eager_add(x: Any, step: Any) -> Any:
        texts.append("".join(traceback.format_stack(limit=2)))
        return add(x, step)

    def lazy_add(x: Any, step: Any) -> Any:
        return add(x, step)

    def side(add: Any, text_of_last: Callable[[Any], str]) -> Callable[[], float]:
        return timed(
            lambda: fd.trace(chain_of(add, LENGTH), x, step),
            lambda graph: len(graph.nodes) == LENGTH and "in forward" in text_of_last(graph),
        )

    return bench.take_turns(
        side(lazy_add, lambda graph: graph.nodes[-1].stack_traces[0]),
        side(eager_add, lambda _: texts[-1]),
        rounds=10,
    )


def replayed_graph(length: int) -> Callable[[], Any]:
    import numpy as np

    import fastdispatch as fd

    x, step, chain = np.zeros(1), np.ones(1), chain_of(add_op(None, np.add), length)

    def make() -> Any:
        graph = fd.trace(chain, x, step).simplify()
        require(graph(x, step) == length == len(graph.nodes), "the whole chain is replayed")
        return graph

    return make


def time_of_graph(length: int) -> float:
    make = replayed_graph(length)
    start = time.perf_counter_ns()
    make()
    return time.perf_counter_ns() - start


def megabytes_of_graph(length: int) -> float:
    import psutil

    make, process = replayed_graph(length), psutil.Process()
    gc.collect()
    before = process.memory_info().rss
    graph = make()
    grown = process.memory_info().rss - before
    del graph
    return float(grown) / 1e6


# Linear growth, with the same 20% of room as the other rows of growth have.
@GROUP.row("Trace, simplify, replay and free 100,000 nodes", "10,000 nodes", within(12))
def time_growth(bench: Bench) -> Measurement:
    return bench.take_turns(
        lambda: in_fresh_process(time_of_graph, 100_000),
        lambda: in_fresh_process(time_of_graph, 10_000),
        rounds=2,
    )


@GROUP.row("Memory of a graph of 100,000 nodes", "10,000 nodes", within(12))
def memory_growth(bench: Bench) -> Measurement:
    large, small = (in_fresh_process(megabytes_of_graph, n) for n in (100_000, 10_000))
    return Measurement(large, small, unit="MB")
