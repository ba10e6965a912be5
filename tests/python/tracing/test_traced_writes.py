"""Ops that write to lists, dicts, other objects and constants."""

import collections
import copy
import dataclasses
import random
import types

import numpy as np
import pytest

import fastdispatch as fd

X = np.arange(3.0)


@pytest.fixture
def lib(namespace):  # noqa: C901
    lib = types.SimpleNamespace()

    def op(fn, **options):
        setattr(lib, fn.__name__, fd.op(fn, name=f"{namespace}::{fn.__name__}", **options))

    def add(a, b):
        return a + b

    def add_(a, b):
        a += b
        return a

    def flip(x):
        return x[::-1]

    def total(state):
        return state["sum"] + sum(state.get("log", ()))

    def accumulate(state, x):
        state["sum"] = state.get("sum", 0) + x

    def accumulate_in_place(state, x):
        state["sum"] += x
        return state

    def log(state, x):
        state.setdefault("log", []).append(x)

    def push(items, x):
        items.append(x)

    def store(state, x):
        state.sum = state.sum + x

    def twice(x):
        return lib.add(x, x)

    def shift(*args, **kwargs):
        """Its result depends on its caller's form, as behind SciPy's decorators."""
        return lib.add(args[0], len(args) + 10.0 * len(kwargs))

    shift.__wrapped__ = lambda x, by=1, axes=[]: None
    for each in (add, flip, total, twice):
        op(each)
    op(shift, dispatch_on="x")
    op(add_, mutates="a")
    op(push, mutates="items")
    for each in (accumulate, accumulate_in_place, log, store):
        op(each, mutates="state")
    return lib


def with_passes(graph, lib):
    flat = graph.decompose(*(each for each in vars(lib).values() if isinstance(each, fd.Op)))
    return graph, graph.simplify(), flat, flat.simplify()


@pytest.mark.parametrize("make", [dict, lambda: {"sum": 0}, lambda: {"sum": np.zeros(3)}])
def test_later_ops_and_the_function_read_what_an_op_put_in_a_dict(lib, make):
    def fn(x):
        state = make()
        lib.accumulate(state, x)
        lib.accumulate(state, x)
        return lib.total(state), lib.twice(state["sum"])

    graph = fd.trace(fn, X)
    assert [node.op for node in graph.nodes] == [*[lib.accumulate] * 2, lib.total, lib.twice]
    assert "{'sum': t" in str(graph)
    assert "accumulate" in graph.to_dot()
    for each in with_passes(graph, lib):
        np.testing.assert_equal(each(X + 5), fn(X + 5))


def test_each_replay_starts_from_the_array_that_the_function_put_in_a_dict(lib):
    def fn(x):
        return lib.accumulate_in_place({"sum": np.ones(3)}, x)["sum"]

    graph = fd.trace(fn, 0 * X)
    np.testing.assert_equal([graph(X), graph(2 * X)], [X + 1, 2 * X + 1])


def test_a_write_to_an_argument_reaches_the_callers_dict_in_the_trace_and_in_a_replay(lib):
    def fn(states, x):
        lib.accumulate(states["main"], x)
        lib.log(states["main"], x)
        return lib.total(states["main"])

    traced, given = {"sum": X}, {"sum": 2 * X}
    graph = fd.trace(fn, {"main": traced}, X)
    np.testing.assert_equal(traced, {"sum": 2 * X, "log": [X]})
    np.testing.assert_equal(graph({"main": given}, X + 1), 4 * X + 2)
    np.testing.assert_equal(given, {"sum": 3 * X + 1, "log": [X + 1]})


def test_a_written_dict_cannot_be_passed_twice(lib):
    def fn(a, b, x):
        lib.accumulate(a, x)
        return lib.total(b)

    state = {"sum": X}
    graph = fd.trace(fn, dict(state), dict(state), X)
    for call in (graph, lambda *args: fd.trace(fn, *args)):
        with pytest.raises(fd.GuardError, match="passed twice"):
            call(state, state, X)
    assert state["sum"] is X


def test_a_dict_from_outside_the_function_is_shared_with_every_replay(lib):
    state = {"sum": np.zeros(3)}
    graph = fd.trace(lambda x: (lib.accumulate(state, x), lib.total(state))[1], X)
    assert type(state["sum"]) is np.ndarray
    np.testing.assert_equal([graph(X), graph(X), state["sum"]], [2 * X, 3 * X, 3 * X])


def test_an_outside_dict_can_be_read_first_if_only_its_arrays_are_written(lib):
    state = {"sum": X.copy()}
    graph = fd.trace(lambda: lib.accumulate_in_place(state, lib.total(state))["sum"])
    np.testing.assert_equal(graph(), 4 * X)
    state["sum"] = X.copy()
    with pytest.raises(fd.GuardError, match="has other items now"):
        graph()


def test_what_a_replay_could_not_repeat_on_an_outside_object_is_refused(lib):
    state, box = {"sum": np.zeros(3)}, types.SimpleNamespace(sum=X)
    for fn, cause in (
        (lambda x: (lib.total(state), lib.accumulate(state, x)), "one op reads a dict"),
        (lambda x: (lib.add(state["sum"], x), lib.accumulate(state, x)), "which an op replaces"),
        (lambda x: (lib.store(box, x), lib.add(box.sum, x)), "which an op replaces"),
        (lambda x: (lib.accumulate(state, x), state.update(more=1)), "dict that outlives it"),
    ):
        with pytest.raises(RuntimeError, match=cause):
            fd.trace(fn, X)
        assert type(state["sum"]) is np.ndarray


def test_a_write_that_changes_a_dict_in_another_way_fails_its_check(namespace):
    @fd.op(name=f"{namespace}::note", mutates="state")
    def note(state, x) -> None:
        if x.any():
            state["seen"] = x

    with pytest.raises(fd.GuardError, match=r"what an op wrote is {'seen': _}, but was {}"):
        fd.trace(lambda x: note({}, x), 0 * X)(X)


def test_a_dict_that_an_op_returned_can_be_written_unless_it_has_another_holder(lib, namespace):
    kept = {"sum": X}
    new, old, same = (
        fd.op(fn, name=f"{namespace}::get{index}")
        for index, fn in enumerate([lambda x: {"sum": x, "log": []}, lambda x: kept, lambda x: x])
    )

    def fn(x, get):
        state = get({"sum": x} if get is same else x)
        lib.accumulate(state, x)
        return lib.total(state)

    np.testing.assert_equal(fd.trace(fn, X, new)(X + 1, new), 2 * X + 2)
    for get in (old, same):
        with pytest.raises(RuntimeError, match="something else holds"):
            fd.trace(fn, X, get)


def test_an_undeclared_write_to_a_list_is_refused(define):
    op = define("push(Any items, Tensor x) -> ()")
    op.register("default", lambda items, x: items.append(x))
    with pytest.raises(RuntimeError, match="does not declare"):
        fd.trace(lambda x: op([], x), X)


def test_an_op_cannot_write_to_what_the_function_made_without_an_op(lib, define):
    draw = define("draw(Any rng) -> float", tags="nondeterministic")
    draw.register("default", lambda rng: rng.random())
    for fn in (
        lambda x: lib.add_(np.zeros(3), x),
        lambda x: lib.add_(np.zeros(6)[:3], x),
        lambda x: lib.add_(lib.flip(np.zeros(3)), x),
        lambda x: lib.accumulate(collections.OrderedDict(), x),
        lambda x: lib.accumulate_in_place({"sum": (alias := np.zeros(3))}, x) and alias,
        lambda x: draw(np.random.default_rng(0)),
    ):
        with pytest.raises(RuntimeError, match="made without an op"):
            fd.trace(fn, X)
    np.testing.assert_equal(
        fd.trace(lambda x: lib.add_(lib.add(x, np.ones(3)), x), X)(X), 2 * X + 1
    )


WEIGHTS = np.zeros((2, 3))


def test_an_op_can_write_to_an_array_from_outside_the_function(lib):
    class Model:
        def __init__(self):
            self.buffers = {"a": np.zeros(3)}

        def step(self, x):
            lib.add_(self.buffers["a"], x)
            lib.add_(WEIGHTS[1], x)

    WEIGHTS[:], model = 0, Model()
    fd.trace(model.step, X)(X)
    np.testing.assert_equal([model.buffers["a"], WEIGHTS[1]], [2 * X, 2 * X])


def test_the_same_holds_for_torch(lib):
    torch = pytest.importorskip("torch")
    outside, x = torch.zeros(2, 3), torch.ones(3)
    fd.trace(lambda x: lib.add_(outside[0], x), x)(x)
    assert outside.tolist() == [[2] * 3, [0] * 3]
    with pytest.raises(RuntimeError, match="made without an op"):
        fd.trace(lambda x: lib.add_(torch.zeros(2, 3)[0], x), x)


def test_changing_a_constant_between_ops_is_refused(lib):
    def fn(x):
        step = np.zeros(3)
        x = lib.add(x, step)
        step += 1
        return lib.add(x, step)

    def with_object(x):
        state = collections.OrderedDict(sum=1)
        x = lib.add(x, lib.total(state))
        state["sum"] = 2
        return lib.add(x, lib.total(state))

    for each in (fn, with_object):
        with pytest.raises(RuntimeError, match="after an op got it"):
            fd.trace(each, X)


def test_each_replay_returns_its_own_copy_of_an_array_that_the_function_made():
    graph = fd.trace(lambda: (np.zeros(3), X))
    graph()[0][:] = 7
    assert graph()[0].tolist() == [0, 0, 0]
    assert graph()[1] is X


def test_what_an_object_among_the_arguments_holds_is_checked(lib):
    @dataclasses.dataclass(eq=False)
    class Model:
        layers: list
        rate: float = 0.5

    model = Model([X])
    graph = fd.trace(lambda model, x: lib.add(lib.add(x, model.layers[0]), model.rate), model, X)
    np.testing.assert_equal(graph(model, X), 2 * X + 0.5)
    model.rate = 0.25
    with pytest.raises(fd.GuardError, match=r"model.rate is 0.25, but was 0.5"):
        graph(model, X)
    model.rate, model.layers[0] = 0.5, X + 1
    with pytest.raises(fd.GuardError, match=r"model.layers.0 is not the array"):
        graph(model, X)


def test_a_stand_in_cannot_reach_an_op_inside_another_object(lib):
    with pytest.raises(TypeError, match="inside a OrderedDict"):
        fd.trace(lambda x: lib.total(collections.OrderedDict(sum=x)), X)


def random_program(lib, seed):
    rng = random.Random(seed)
    steps = [
        lambda a, b, s, t: lib.add(a, b),
        lambda a, b, s, t: lib.add_(a, lib.twice(b)),
        lambda a, b, s, t: lib.flip(a),
        lambda a, b, s, t: lib.twice(a),
        lambda a, b, s, t: lib.total(s),
        lambda a, b, s, t: s["sum"],
        lambda a, b, s, t: s["log"][-1],
        lambda a, b, s, t: lib.accumulate(s, a) or b,
        lambda a, b, s, t: lib.accumulate(x=a, state=s) or b,
        lambda a, b, s, t: lib.accumulate_in_place(s, lib.twice(a))["sum"],
        lambda a, b, s, t: lib.log(s, a) or b,
        lambda a, b, s, t: lib.push(s["log"], a) or b,
        lambda a, b, s, t: t.update(sum=a) or b,
        lambda a, b, s, t: t["log"].append(a) or b,
        lambda a, b, s, t: lib.shift(a),
        lambda a, b, s, t: lib.shift(a, 1),
        lambda a, b, s, t: lib.shift(a, by=1),
        lambda a, b, s, t: lib.shift(a, axes=[], by=1),
    ]
    plan = []
    for _ in range(rng.randrange(2, 14)):
        a, b = (rng.randrange(len(plan) + 2) for _ in "ab")
        fresh = rng.choice(steps), a, b, rng.randrange(3)
        plan.append(rng.choice(plan[-3:]) if plan and rng.random() < 0.3 else fresh)
    outputs = [rng.randrange(len(plan) + 2) for _ in range(2)] + [-1]

    def program(x, y, given):
        values, own = [x, y], {"sum": np.ones(3), "log": [y]}
        states = given, own, {"sum": x, "log": own["log"]}
        for step, a, b, state in plan:
            values.append(step(values[a], values[b], states[state], own))
        return [values[index] for index in outputs], own

    return program


def test_graphs_of_random_programs_do_what_the_programs_do(lib):
    def observe(fn, start):
        arguments = copy.deepcopy((X + start, X * start, {"sum": X - start, "log": [X * 2]}))
        return fn(*arguments), arguments

    traced = 0
    for seed in range(200):
        program = random_program(lib, seed)
        try:
            graph, arguments = observe(lambda *args, fn=program: fd.trace(fn, *args), 1)
        except RuntimeError as error:  # an earlier op read the array that a later one writes
            assert "made without an op" in str(error), seed  # noqa: PT017
            continue
        traced += 1
        np.testing.assert_equal(arguments, observe(program, 1)[1], err_msg=str(seed))
        expected = observe(program, 5)
        for each in (*with_passes(graph, lib), graph):
            np.testing.assert_equal(observe(each, 5), expected, err_msg=str(seed))
    assert traced > 160
