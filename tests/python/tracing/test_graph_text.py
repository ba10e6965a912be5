"""A graph as text, as DOT, and in a notebook."""

import os
import shutil
import subprocess
import sys
from typing import NamedTuple
from xml.etree import ElementTree as ET

import numpy as np
import pytest

import fastdispatch as fd

needs_dot = pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
X = np.ones((2, 3))
SVG = "{http://www.w3.org/2000/svg}"
quiet = fd.layer("graph_text.quiet")
loud = fd.layer("graph_text.loud")


def define(schema, kernel):
    op = fd.define(schema)
    op.register("default", kernel)
    return op


add = define("graph_text::add(Tensor a, Tensor b) -> Tensor", np.add)
other_add = define("graph_text_other::add(Tensor a, Tensor b) -> Tensor", np.add)
halves = define("graph_text::halves(Tensor x) -> (Tensor, Tensor)", lambda x: (x[0], x[1]))
count = define("graph_text::count(Tensor x) -> int", len)
maybe = define("graph_text::maybe(Tensor x) -> Tensor?", lambda x: x)
fill = define("graph_text::fill(Tensor(a!) x, *, int value) -> ()", lambda x, value: x.fill(value))
tag = define("graph_text::tag(Tensor x, Any note) -> Tensor", lambda x, note: x)


def body(graph):
    return [line[4:].partition("  #")[0] for line in str(graph).splitlines()[1:]]


def chain(length):
    def doubled(x):
        for _ in range(length):
            x = add(x, x)
        return x

    return fd.trace(doubled, np.zeros(1))


def drawn(graph):
    """Return the lines in each box, and the arrows, as Graphviz itself understands them."""
    done = subprocess.run(
        ["dot", "-Tsvg"], input=graph.to_dot().encode(), capture_output=True, check=True
    )
    boxes, arrows = {}, []
    for group in ET.fromstring(done.stdout).iter(f"{SVG}g"):
        title = group.findtext(f"{SVG}title")
        if group.get("class") == "node":
            boxes[title] = [text.text for text in group.iter(f"{SVG}text")]
        elif group.get("class") == "edge":
            arrows.append(title.split("->"))
    return list(boxes.values()), sorted((boxes[a][0], boxes[b][0]) for a, b in arrows)


def test_a_graph_reads_like_a_program():
    def model(x, weights, name):
        top, bottom = halves(add(x, weights["w"]))
        fill(top, value=x.shape[1])
        return {name: [top, (bottom,)]}

    assert str(fd.trace(model, X, {"w": X}, "out")).splitlines() == [
        "def model(x, weights, name):",
        "    {'w': weights_0} = weights",
        "    assert name == 'out'",
        "    t0 = add(x, weights_0)  # float64[2, 3]",
        "    (t1, t2) = halves(t0)  # float64[3], float64[3]",
        "    assert x.ndim == 2",
        "    assert x.shape[1] == 3",
        "    fill(t1, value=3)",
        "    return {'out': [t1, (t2,)]}",
    ]


def test_checks_on_dtypes_and_results_are_asserts():
    graph = fd.trace(lambda x: x.dtype == "float64" and count(x) > 1 and maybe(x), X)
    assert body(graph) == [
        "assert x.dtype == float64",
        "t0 = count(x)",
        "assert t0 == 2",
        "t1 = maybe(x)",
        "assert t1 is not None",
        "return t1",
    ]


def test_calls_under_the_same_guards_share_a_with_block():
    def guarded(x):
        with fd.exclude(quiet):
            x = add(add(x, x), x)
            with fd.include(loud):
                x = add(x, x)
        return add(x, x)

    assert body(fd.trace(guarded, X)) == [
        "with exclude('graph_text.quiet'):",
        "    t0 = add(x, x)",
        "    t1 = add(t0, x)",
        "with include('graph_text.loud'), exclude('graph_text.quiet'):",
        "    t2 = add(t1, t1)",
        "t3 = add(t2, t2)",
        "return t3",
    ]


def test_a_namespace_is_shown_where_a_name_is_ambiguous():
    assert body(fd.trace(lambda x: other_add(add(x, x), x), X))[:2] == [
        "t0 = graph_text::add(x, x)",
        "t1 = graph_text_other::add(t0, x)",
    ]
    graph = fd.trace(lambda add: other_add(add, add), X)
    assert body(graph)[0] == "t0 = graph_text_other::add(add, add)"


class Point(NamedTuple):
    x: int
    y: float


class Broken:
    def __repr__(self):
        raise ZeroDivisionError


@pytest.mark.parametrize(
    ("constant", "text"),
    [
        (np.zeros((100, 5), "int8"), "<constant int8[100, 5]>"),
        ("a\nb", r"'a\nb'"),
        ("a" * 10_000, "'" + "a" * 56 + "..."),
        (slice(1, None), "slice(1, None, None)"),
        (Point(1, 2.0), "Point(1, 2.0)"),
        (Broken(), "<Broken>"),
    ],
    ids=["array", "line break", "long", "slice", "named tuple", "broken repr"],
)
def test_a_constant_is_short_and_on_one_line(constant, text):
    assert body(fd.trace(lambda x: tag(x, constant), X)) == [f"t0 = tag(x, {text})", "return t0"]


def test_printing_an_inner_graph_adds_no_check_to_the_outer_trace():
    def outer(x):
        assert "stand-in" in str(fd.trace(lambda: x))

    assert "assert" not in str(fd.trace(outer, X))


@needs_dot
def test_arrows_follow_the_data():
    def model(x, y):
        top, bottom = halves(x)
        return add(top, bottom), y

    split, joined, returned = "(t0, t1) = halves(x)", "t2 = add(t0, t1)", "return (t2, y)"
    assert drawn(fd.trace(model, X, X))[1] == sorted(
        [("x", split), (split, joined), (joined, returned), ("y", returned)]
    )


@needs_dot
@pytest.mark.parametrize(
    "note", ['"]; a -> b; //', "\\", r"\N\G\l", "<b>&amp;&#65;</b>", "{a|b}", "a\n\0\ud800", "é数"]
)
def test_a_string_argument_stays_text_in_the_picture(note):
    boxes, arrows = drawn(fd.trace(lambda x: tag(x, note), X))
    assert [f"t0 = tag(x, {note!r})", "float64[2, 3]"] in boxes
    assert (len(boxes), len(arrows)) == (3, 2)


@needs_dot
@pytest.mark.parametrize("name", ["node", "edge", "digraph", "output", "add.overload"])
def test_an_op_name_stays_text_in_the_picture(name):
    op = define(f"graph_text_names::{name}(Tensor x) -> Tensor", lambda x: x)
    boxes, _ = drawn(fd.trace(op, X))
    assert [f"t0 = {name}(arg0)", "float64[2, 3]"] in boxes


@needs_dot
def test_a_call_too_long_for_a_label_is_cut():
    boxes, _ = drawn(fd.trace(lambda x: tag(x, list(range(10_000))), X))
    assert any(box[0].startswith("t0 = tag(x, [0, 1, ") and box[0].endswith("...") for box in boxes)


@needs_dot
def test_a_notebook_gets_a_picture():
    view = chain(2)._repr_mimebundle_(include=None, exclude=None)
    assert "t1 = add(t0, t0)" in ET.fromstring(view["image/svg+xml"]).itertext()


@pytest.mark.skipif(sys.platform == "win32", reason="the dot is a shell script")
@pytest.mark.parametrize("script", [None, "echo half; exit 1", f"exec {shutil.which('sleep')} 600"])
def test_a_notebook_gets_text_if_dot_is_missing_or_fails_or_hangs(script, tmp_path, monkeypatch):
    if script:
        (tmp_path / "dot").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "dot").chmod(0o755)
    monkeypatch.setenv("PATH", os.fspath(tmp_path))
    graph = chain(2)
    assert graph._repr_mimebundle_() == {"text/plain": str(graph)}


def test_a_huge_graph_prints_in_full_but_a_notebook_gets_only_its_start(many_nodes):
    graph = chain(many_nodes)
    assert str(graph).count("\n") == graph.to_dot().count(" -> ") == many_nodes + 1
    (text,) = graph._repr_mimebundle_().values()
    assert text.count("\n") == 1000
    assert text.endswith("print the graph to see the rest")
