"""Greenlets and tasks that take turns at random each see what they would see alone."""

import asyncio
import contextvars
import functools

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import fastdispatch as fd

greenlet = pytest.importorskip("greenlet")

# A program is a list of actions. All but the first three hold a program to run inside them.
LEAVES = st.sampled_from(["look", "pause", "elsewhere"])
SCOPES = ["include", "exclude", "C++ include", "mode", "layer", "C++ layer", "kernel", "copy"]
PROGRAMS = st.recursive(
    st.lists(LEAVES, max_size=3),
    lambda inner: st.lists(LEAVES | st.tuples(st.sampled_from(SCOPES), inner), max_size=3),
    max_leaves=12,
)


class World:
    def __init__(self, cpp, define, namespace, layer):
        self.cpp, self.layer = cpp, layer
        self.look = define("look(Tensor x) -> Tensor")
        self.look.register("default", lambda x: "kernel")
        self.look.register(layer, lambda x: f"layer {self.look(x)}")
        self.look.register("tests.cpp", lambda x: f"C++ layer {self.look(x)}")
        self.in_kernel = define("in_kernel(Tensor run) -> Tensor")
        self.in_kernel.register("default", lambda run: run())
        self.in_layer = define("in_layer(Tensor run) -> Tensor")
        for key in (layer, "default"):
            self.in_layer.register(key, lambda run: run())
        cpp.add_fallback(namespace, "pass_on")

    def run(self, program, pause, seen):
        for action in program:
            if action == "pause":
                pause()
            elif action == "elsewhere":
                seen.append(contextvars.Context().run(self.look, 0))
            elif action != "look":
                self.enter(action[0], functools.partial(self.run, action[1], pause, seen))
            seen.append((self.look(0), self.cpp.local_keys()))
        return seen

    def enter(self, scope, inner):
        layer = self.layer
        if scope == "mode":
            with Marking(self.look):
                return self.in_kernel(inner)
        return {
            "include": fd.include(layer)(inner),
            "exclude": fd.exclude(layer)(inner),
            "C++ include": lambda: self.cpp.call_including(layer.name, self.in_kernel.name, inner),
            "layer": lambda: self.in_layer(inner),
            "C++ layer": lambda: fd.include("tests.cpp")(self.in_kernel)(inner),
            "kernel": lambda: self.in_kernel(inner),
            "copy": lambda: contextvars.copy_context().run(inner),
        }[scope]()


class Marking(fd.Mode):
    def __init__(self, look):
        self.look = look
        self.handles = True

    def dispatch(self, op, args, kwargs):
        if op is self.look:
            return f"mode {op(*args)}"
        self.handles = not self.handles
        return op(*args, **kwargs) if self.handles else NotImplemented


@pytest.fixture
def world(cpp, define, namespace, layer):
    return World(cpp, define, namespace, layer)


def pause():
    greenlet.getcurrent().parent.switch()


def as_greenlets(jobs, turns):
    running, results = [greenlet.greenlet(job) for job in jobs], {}
    while len(results) < len(jobs):
        waiting = [index for index in range(len(jobs)) if index not in results]
        index = waiting[next(turns, 0) % len(waiting)]
        result = running[index].switch()
        if running[index].dead:
            results[index] = result
    return [results[index] for index in range(len(jobs))]


def as_tasks(jobs, turns):
    """Each task drives a greenlet that shares its context, as SQLAlchemy's bridge does."""

    async def drive(job):
        child = greenlet.greenlet(job)
        child.gr_context = greenlet.getcurrent().gr_context
        while True:
            result = child.switch()
            if child.dead:
                return result
            for _ in range(next(turns, 0) + 1):
                await asyncio.sleep(0)

    async def main():
        return await asyncio.gather(*map(drive, jobs))

    return asyncio.run(main())


@pytest.mark.parametrize("schedule", [as_greenlets, as_tasks])
@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    programs=st.lists(PROGRAMS, min_size=2, max_size=4),
    turns=st.lists(st.integers(0, 3), max_size=20),
    is_enabled=st.booleans(),
)
def test_each_greenlet_sees_what_it_would_see_alone(world, schedule, programs, turns, is_enabled):
    (fd.enable if is_enabled else fd.disable)(world.layer)
    try:
        before = world.look(0)
        alone = [world.run(each, lambda: None, []) for each in programs]
        jobs = [functools.partial(world.run, each, pause, []) for each in programs]
        assert schedule(jobs, iter(turns)) == alone
        assert world.look(0) == before
    finally:
        fd.disable(world.layer)
