"""What fd.trace records, and what it refuses."""

import collections
import contextlib
import contextvars
import dataclasses
import types
import typing
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fastdispatch as fd

X, Y = np.arange(3.0), np.arange(4.0) - 9


class Pair(typing.NamedTuple):
    left: object
    right: object


@dataclasses.dataclass
class Box:
    content: object


@pytest.fixture
def add(define):
    op = define("add(Tensor x, Tensor y) -> Tensor")
    op.register("default", lambda x, y: x + y)
    return op


@pytest.fixture
def count(define):
    op = define("count(Tensor x) -> int")
    op.register("default", lambda x: int((x > 0).sum()))
    return op


def test_nodes_are_the_calls_in_order_and_each_kernel_runs_once(op, add):
    seen = []
    op.register("numpy", lambda x: seen.append(x) or x)
    first, second = fd.trace(lambda x: add(op(x), 2), X).nodes
    assert (first.op, second.op, second.args, second.origins) == (op, add, (first, 2), ())
    assert [each is X for each in seen] == [True]


def test_the_calls_that_a_kernel_makes_are_not_recorded(op, add):
    op.register("default", lambda x: add(x, x))
    assert [node.op for node in fd.trace(op, X).nodes] == [op]


def test_arguments_and_results_may_be_nested(add):
    def fn(weights, pair):
        return {"sums": [add(weights["w"][0], pair.left)], "pair": Pair(pair.right, "text")}

    graph = fd.trace(fn, {"w": [X]}, Pair(X, X))
    out = graph({"w": [Y]}, Pair(Y + 1, X))
    np.testing.assert_array_equal(out["sums"], [2 * Y + 1])
    assert out["pair"].left is X
    assert out["pair"].right == "text"


def test_an_op_with_no_array_is_recorded(define):
    draw, numbers = define("draw(int n) -> Tensor"), iter(range(9))
    draw.register("default", lambda n: np.full(n, next(numbers)))
    graph = fd.trace(lambda: draw(2))
    assert [graph().tolist(), graph().tolist()] == [[1, 1], [2, 2]]


def test_an_array_given_twice_is_two_arguments(add):
    np.testing.assert_array_equal(fd.trace(add, X, X)(X, X + 1), 2 * X + 1)


@pytest.mark.parametrize(
    "use",
    [
        lambda x: x + 1,
        lambda x: 1 - x,
        lambda x: x == 1,
        lambda x: x[0],
        lambda x: x.T,
        lambda x: X * x,
        *(bool, len, list, float, range, np.sin, np.sum, np.asarray),
    ],
)
def test_any_other_use_of_a_stand_in_is_an_error(use):
    with pytest.raises(TypeError, match="cannot be traced"):
        fd.trace(use, X)


def test_catching_a_refusal_does_not_record_the_wrong_branch(add):
    with pytest.raises(RuntimeError, match=r"catches.*__iter__"):
        fd.trace(lambda x: add(x, x) if np.iterable(x) else x, X)


def test_catching_the_error_of_an_op_is_refused(add):
    def fn(x, y):
        with contextlib.suppress(ValueError):
            return add(x, y)

    with pytest.raises(RuntimeError, match=r"catches.*ValueError"):
        fd.trace(fn, X, Y)


@pytest.mark.parametrize("kind", ["int", "float", "bool", "Scalar"])
def test_overloads_pick_as_they_do_for_the_array(define, add, kind):
    either = fd.overloads(define(f"add.number(Tensor x, {kind} y) -> Tensor"), add)
    assert [node.op for node in fd.trace(either, X, X).nodes] == [add]


@pytest.mark.parametrize(
    "wrap",
    [
        Box,
        lambda x: [types.SimpleNamespace(inner=Box([x]))],
        lambda x: collections.OrderedDict(x=x),
        lambda x: {x: 1},
        lambda x: lambda: x,
        lambda x: Box(x.shape),
    ],
)
def test_a_stand_in_returned_inside_another_object_is_refused(wrap):
    with pytest.raises(TypeError, match="inside another object"):
        fd.trace(wrap, X)


def test_any_other_object_is_returned_as_a_constant():
    box = Box(1)
    assert fd.trace(lambda x: box, X)(Y) is box


@pytest.mark.parametrize(
    "change", [dict.clear, lambda d: d.update(w=d["all"][0]), lambda d: d["all"].append(1)]
)
def test_changing_a_list_or_dict_argument_is_refused(change):
    state = {"w": X, "all": [Y]}
    with pytest.raises(RuntimeError, match="changes a list or dict"):
        fd.trace(change, state)
    assert state["w"] is X
    assert len(state["all"]) == 1


@pytest.mark.parametrize("ask", [fd.backend_of, fd.keys_of, lambda x: fd.backend_of(1, [x])])
def test_a_function_cannot_ask_for_a_stand_ins_keys(ask):
    with pytest.raises(TypeError, match="_of cannot be traced"):
        fd.trace(ask, X)


def test_arguments_that_cannot_be_checked_are_refused():
    endless = []
    endless.append(endless)
    with pytest.raises(ValueError, match="nested over"):
        fd.trace(len, endless)
    with pytest.raises(TypeError, match="Box argument"):
        fd.trace(id, Box(X))
    with pytest.raises(TypeError, match="takes a function"):
        fd.trace(X)


def test_a_stand_in_kept_after_its_trace_is_an_error(add, count):
    kept = []
    fd.trace(lambda x: kept.extend([x, count(x)]), X)
    x, number = kept
    for use in (
        lambda: add(x, X),
        lambda: x.shape,
        lambda: x + 1,
        lambda: number + 1,
        lambda: fd.trace(lambda y: add(x, y), X),
        lambda: fd.trace(lambda: x),
    ):
        with pytest.raises(RuntimeError, match="ended"):
            use()


def test_a_stand_in_in_another_thread_is_an_error(add):
    with ThreadPoolExecutor(1) as pool, pytest.raises(RuntimeError, match="another thread"):
        fd.trace(lambda x: pool.submit(add, x, x).result(), X)


def test_a_thread_that_inherits_the_context_is_not_recorded(add):
    def in_thread(*args):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(contextvars.copy_context().run, add, *args).result()

    assert len(fd.trace(lambda x: add(x, in_thread(X, X)), X).nodes) == 1
    with pytest.raises(RuntimeError, match="another thread"):
        fd.trace(lambda x: in_thread(x, x), X)


def test_an_error_in_the_function_ends_the_trace(add):
    with pytest.raises(ZeroDivisionError):
        fd.trace(lambda x: 1 / 0, X)
    assert type(add(X, X)) is np.ndarray


def test_a_graph_keeps_no_argument_or_result(op):
    made = []
    op.register("numpy", lambda x: (y := x + 1, made.append(weakref.ref(y)))[0])
    x = np.ones(2)
    made.append(weakref.ref(x))
    graph = fd.trace(lambda x: (op(op(x)), x.shape), x)
    del x
    assert [each() is None for each in made] == [True] * 3
    assert len(graph.nodes) == 2


def test_a_trace_inside_a_trace_adds_only_the_checks_that_were_read(add):
    def outer(x):
        inner = fd.trace(lambda y: add(add(y, y), x), x)
        return inner(add(x, 1))

    np.testing.assert_array_equal(fd.trace(outer, X)(Y.astype(int)), 3 * Y + 2)


def test_a_trace_inside_a_trace_can_branch_on_a_result(add, count):
    def outer(x):
        return fd.trace(lambda y: add(y, y) if count(y) else y, x)(x)

    graph = fd.trace(outer, X)
    np.testing.assert_array_equal(graph(3 * X), 6 * X)
    with pytest.raises(fd.GuardError):
        graph(Y)


def test_tracing_a_graph_keeps_its_checks(add, count):
    graph = fd.trace(fd.trace(lambda x: add(x, divmod(7, count(x))[0]), X), X)
    np.testing.assert_array_equal(graph(2 * X), 2 * X + 3)
    with pytest.raises(fd.GuardError, match="is 0, but was 2"):
        graph(Y)
