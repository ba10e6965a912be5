"""Where nodes say that they came from, and what that costs until it is read."""

import gc
import linecache
import re
import sys
import weakref

import numpy as np
import pytest

import fastdispatch as fd

X = np.ones(2)


@pytest.fixture
def double(op):
    op.register("numpy", lambda x: 2 * x)
    return op


@pytest.fixture
def source_reads(monkeypatch):
    reads, getlines = [], linecache.getlines
    monkeypatch.setattr(linecache, "getlines", lambda *args: reads.append(args) or getlines(*args))
    return reads


def test_a_stack_trace_has_the_users_frames_inside_the_trace_outermost_first(double):
    def inner(x):
        return double(x)

    def outer(x):
        return inner(x)

    (text,) = fd.trace(outer, X).nodes[0].stack_traces
    assert text.splitlines() == [
        f'  File "{__file__}", line {outer.__code__.co_firstlineno + 1}, in outer',
        "    return inner(x)",
        f'  File "{__file__}", line {inner.__code__.co_firstlineno + 1}, in inner',
        "    return double(x)",
    ]


def test_nothing_is_formatted_until_it_is_read_and_then_only_once(double, source_reads):
    def fn(x):
        for _ in range(50 * x.ndim):
            x = double(x)
        return x

    graph = fd.trace(fn, X)
    graph(X)
    graph.simplify()(X)
    assert len(source_reads) == 0
    texts = graph.nodes[7].stack_traces
    assert len(source_reads) == 1
    assert graph.nodes[7].stack_traces is texts
    assert len(source_reads) == 1


def test_a_graph_keeps_no_frame_or_local(double):
    kept = []

    def fn(x):
        local = np.ones(1)
        kept.append(weakref.ref(local))
        sys._getframe()  # so that a frame object exists, and would hold the local
        return double(x), x.ndim

    gc.disable()
    try:
        graph = fd.trace(fn, X)
        assert kept[0]() is None
    finally:
        gc.enable()
    assert "return double(x)" in graph.nodes[0].stack_traces[0]


def test_like_code_in_two_files_has_two_stack_traces(double):
    first, second = (
        eval(compile("lambda x: double(x)", name, "eval"), {"double": double})
        for name in ("<first>", "<second>")
    )
    graph = fd.trace(lambda x: [double(fn(x)) for fn in (first, second)], X).simplify()
    files = re.findall("<first>|<second>", "".join(graph.nodes[0].stack_traces))
    assert files == ["<first>", "<second>"]


def test_an_inner_trace_shows_only_its_own_frames(double):
    graphs = []

    def inner(x):
        return double(x)

    def outer(x):
        graphs.append(fd.trace(inner, x))

    graphs.append(fd.trace(outer, X))
    names = [re.findall(r", in (\w+)", graph.nodes[0].stack_traces[0]) for graph in graphs]
    assert names == [["inner"], ["outer", "inner"]]
