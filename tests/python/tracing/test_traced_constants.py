"""A replay does what the function does with its constants and surroundings, or `trace` refuses."""

import array
import collections
import contextvars
import copy
import functools
import io
import itertools
import operator
import pickle
import random
import sys
import types

import numpy as np
import pytest

import fastdispatch as fd

X = np.arange(3.0)
SHIFT = 0


@pytest.fixture
def function(namespace, unique):
    return lambda fn, **options: fd.op(fn, name=f"{namespace}::{unique()}", **options)


@pytest.fixture
def apply(function):
    return function(lambda fn, x: fn(x))


@pytest.fixture
def neg(function):
    return function(lambda x: -x)


def bump(values):
    values[0] += 1


def sparse_matrix():
    return pytest.importorskip("scipy.sparse").csr_matrix(np.eye(3))


CHANGES = [
    (lambda: {1}, lambda c: c.add(2)),
    (collections.deque, lambda c: c.append(2)),
    (collections.OrderedDict, lambda c: c.update(a=1)),
    (lambda: bytearray(1), bump),
    (lambda: array.array("i", [0]), bump),
    (lambda: np.ones(1), bump),
    (lambda: np.broadcast_to(np.ones(1), 3), lambda c: bump(c.base)),
    (lambda: np.ma.array(X, mask=[0, 0, 1]), lambda c: c.mask.fill(True)),
    (lambda: types.SimpleNamespace(a=1), lambda c: setattr(c, "a", 2)),
    (lambda: functools.partial(np.add, np.ones(1)), lambda c: bump(c.args[0])),
    (lambda: np.ones(1).dot, lambda c: bump(c.__self__)),
    (sparse_matrix, lambda c: bump(c.data)),
    (lambda: np.random.default_rng(0), lambda c: c.random()),
]


@pytest.mark.parametrize(("make", "change"), CHANGES)
@pytest.mark.parametrize("wrap", [lambda c: c, lambda c: lambda: c, lambda c: lambda c=c: c])
def test_a_constant_that_changes_after_an_op_got_it_is_refused(function, make, change, wrap):
    use = function(lambda x, c: -x)

    def fn(x, changes):
        constant = make()
        x = use(x, wrap(constant))
        if changes:
            change(constant)
        return x

    assert fd.trace(fn, X, False)(X, False).tolist() == [0, -1, -2]
    with pytest.raises(RuntimeError, match="after an op got it"):
        fd.trace(fn, X, True)


def test_an_array_that_changes_and_changes_back_is_refused(function):
    add = function(lambda a, b: a + b)

    def fn(x):
        step = np.zeros(3)
        x = add(x, step)
        step[0] = 1
        x = add(x, step)
        step[0] = 0
        return x

    with pytest.raises(RuntimeError, match="after an op got it"):
        fd.trace(fn, X)


def test_a_variable_that_a_lambda_reads_may_not_change(apply, monkeypatch):
    def late(x):
        for k in range(3):
            x = apply(lambda v: v + k, x)  # noqa: B023
        return x

    def early(x):
        for k in range(3):
            x = apply(lambda v, k=k: v + k, x)
        return x

    def through_a_global(x):
        x = apply(lambda v: v + SHIFT, x)
        monkeypatch.setitem(globals(), "SHIFT", 1)
        return x

    assert fd.trace(early, X)(X).tolist() == [3, 4, 5]
    with pytest.raises(RuntimeError, match="closure's variable after an op got it"):
        fd.trace(late, X)
    with pytest.raises(RuntimeError, match="the global SHIFT"):
        fd.trace(through_a_global, X)


def counter():
    count = 0

    def draw():
        nonlocal count
        count += 1
        return count

    return draw


SOURCES = [
    (lambda: (i for i in range(9)), next),
    (lambda: map(float, range(9)), next),
    (itertools.count, next),
    (lambda: io.BytesIO(bytes(range(9))), lambda c: c.read(1)[0]),
    (lambda: collections.deque(range(9)), collections.deque.pop),
    (lambda: np.random.default_rng(0), lambda c: c.random()),
    (lambda: np.random.default_rng(0), lambda c: c.spawn(1)[0].random()),
    (lambda: np.random.RandomState(0), lambda c: c.random()),
    (lambda: random.Random(0), lambda c: c.random()),
    (lambda: np.random.default_rng(0).random, operator.call),
    (counter, operator.call),
]


@pytest.mark.parametrize(("make", "draw"), SOURCES)
@pytest.mark.parametrize("tags", [(), "nondeterministic"])
def test_what_an_op_uses_up_must_come_from_outside(function, make, draw, tags):
    shift = function(lambda x, source: x + draw(source), tags=tags)
    with pytest.raises(RuntimeError, match="all replays would share it"):
        fd.trace(lambda x: shift(x, make()), X)
    ours, theirs = make(), make()
    graph = fd.trace(lambda x: shift(shift(x, ours), ours), X)
    expected = [shift(shift(X, theirs), theirs) for _ in range(3)]
    np.testing.assert_array_equal([graph(X), graph(X)], expected[1:])


def test_an_op_may_fill_a_cache_or_write_what_a_lambda_reads(function, apply):
    class Weights:
        total = functools.cached_property(lambda self: X.sum())

        def scale(self, x):
            return x * self.total

    assert fd.trace(lambda x: apply(Weights().scale, x), X)(X).tolist() == [0, 3, 6]
    total, grow = np.zeros(3), function(lambda a, b: np.add(a, b, a), mutates="a")
    graph = fd.trace(lambda x: (apply(lambda v: v + total, x), grow(total, x))[0], X)
    assert graph(X).tolist() == [0, 2, 4]


@pytest.mark.parametrize("tags", [(), "nondeterministic"])
def test_an_op_may_get_what_a_library_keeps(function, tags):
    use = function(lambda x, fn, *others: x + fn(3), tags=tags)
    for fn in (
        lambda x: use(x, np.mean, np.add, sys.stdout, functools.partial(np.sum, axis=0)),
        lambda x: use(x, np.random.rand),
        lambda x: use(x, random.randrange),
    ):
        assert fd.trace(fn, X)(X).shape == (3,)


@pytest.mark.parametrize(
    "make",
    [
        lambda: np.random.default_rng(0).random,
        lambda: np.random.RandomState(0).normal,
        lambda: random.Random(0).random,
        lambda: random.seed(0) or (lambda: random.random()),  # noqa: PLW0108
        lambda: itertools.count().__next__,
    ],
)
def test_decompose_draws_nothing(function, make):
    def second_result(change):
        draw = make()
        noise = function(lambda x: draw() + x, tags="nondeterministic")
        return change(fd.trace(noise, X), noise)(X).tolist()

    assert second_result(fd.Graph.decompose) == second_result(lambda graph, _: graph)


def test_a_state_that_the_function_captures_holds_only_its_own_guards(function, layers):
    which = function(lambda x: fd.local_keys().included)

    def fn(x):
        plain = fd.capture_state()
        with fd.include(layers.first, "torch"):
            first = fd.capture_state()
            with plain:
                found = [which(x)]
        with first, fd.include(layers.second, "numpy"), fd.capture_state():
            found.append(which(x))
        with first, fd.exclude(layers.first):
            return [*found, which(x)]

    with fd.include(layers.low):
        graph = fd.trace(fn, X)
    assert graph(X) == fn(X)
    assert fd.trace(lambda x: fd.trace(fn, x)(x), X)(X) == fn(X)
    with fd.include(layers.high):
        assert graph(X) == fn(X)


def test_only_a_kernel_may_enter_a_state_from_before_the_trace(function, neg):
    state = fd.capture_state()

    def fn(x):
        with state:
            return neg(x)

    with pytest.raises(RuntimeError, match="a state which was captured outside it"):
        fd.trace(fn, X)
    assert fd.trace(function(fn), X)(X).tolist() == [0, -1, -2]


@pytest.mark.skipif(np.__version__ < "2", reason="errstate is a context variable since NumPy 2")
def test_a_replay_keeps_errstate(function):
    log = function(lambda x: np.log(x))  # noqa: PLW0108

    def fn(x):
        with np.errstate(divide="raise"):
            return log(x)

    before, graph = np.geterr(), fd.trace(fn, X + 1)
    for each in (graph, graph.decompose(log).simplify(), fd.trace(graph, X + 1)):
        with pytest.raises(FloatingPointError):
            each(X)
    assert np.geterr() == before
    with np.errstate(over="raise"), pytest.raises(fd.GuardError, match="context variable"):
        graph(X + 1)


def test_a_replay_sets_only_the_variables_that_the_function_did(function):
    variable = contextvars.ContextVar("scale", default=1)
    scale = function(lambda x: x * variable.get())
    choose = function(lambda x: variable.set(x.sum()) and x)

    def fn(x):
        token = variable.set(5)
        inside = scale(x)
        variable.reset(token)
        return inside, scale(x), scale(choose(x))

    graph = contextvars.copy_context().run(fd.trace, fn, X)
    assert "with context('scale'):" in str(graph)
    assert [each[1] for each in contextvars.copy_context().run(graph, 2 * X)] == [10, 2, 12]


def test_a_graph_can_be_copied_but_not_pickled(neg):
    graph = fd.trace(neg, X)
    assert copy.copy(graph) is copy.deepcopy(graph) is graph
    with pytest.raises(TypeError, match="a Graph cannot be pickled"):
        pickle.dumps(graph)
