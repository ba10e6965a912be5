"""Tools take an op for its function, or fail aloud. None silently gets the bare body."""

import asyncio
import functools
import inspect
import types
from unittest import mock

import pytest

import fastdispatch as fd


@pytest.fixture
def make(namespace, unique):
    return lambda function: fd.op(function, name=f"{namespace}::{unique()}")


def add(x, y=2, *, z=3):
    return x + y + z


async def wait(x):
    return x()


def steps(x):
    yield x()


async def later_steps(x):
    yield x()


def test_inspect_sees_the_function(make, define):
    op = make(add)
    assert inspect.isfunction(op)
    assert (inspect.getsourcefile(op), inspect.getsource(op)) == (__file__, inspect.getsource(add))
    assert (op.__defaults__, op.__kwdefaults__) == ((2,), {"z": 3})
    assert inspect.getfullargspec(op) == inspect.getfullargspec(add)
    assert not inspect.isfunction(define("f() -> ()"))


@pytest.mark.parametrize("function", [add, wait, steps, later_steps])
def test_inspect_sees_the_kind_of_function(make, function):
    for ask in (
        inspect.iscoroutinefunction,
        inspect.isgeneratorfunction,
        inspect.isasyncgenfunction,
    ):
        assert ask(make(function)) == ask(function)


def test_autospec_checks_the_signature_of_a_function_and_of_a_method(make):
    holder = type("Holder", (), {"method": make(add)})
    for mocked, most in (
        (mock.create_autospec(make(add)), 2),
        (mock.create_autospec(holder)().method, 1),
    ):
        mocked(*range(most))
        with pytest.raises(TypeError):
            mocked(*range(most + 1))


def test_an_edit_is_a_miss_for_joblib(run_python, write_module, tmp_path):
    pytest.importorskip("joblib")
    source = """
        import joblib, sys
        @joblib.Memory(sys.argv[1], verbose=0).cache
        @fd.op
        def f(x):
            print("ran", end=" ")
            return x + {}
    """
    name, outputs = None, []
    for step in (1, 1, 2):
        name = write_module(source.format(step), name)
        script = f"sys.path.insert(0, sys.argv[1]); import {name}; print({name}.f(1))"
        outputs.append(run_python(script, tmp_path, env={"PYTHONDONTWRITEBYTECODE": "1"}))
    assert outputs == ["ran 2", "2", "ran 3"]


def test_an_op_cannot_be_rebuilt_as_its_bare_function(make):
    op = make(add)
    assert not isinstance(op, types.FunctionType)
    assert not hasattr(op, "__globals__")


@pytest.mark.parametrize("tool", ["script", "script a caller", "compile", "symbolic_trace"])
@pytest.mark.filterwarnings("ignore")
def test_torchs_tools_run_the_kernel_or_fail(make, tool):
    torch = pytest.importorskip("torch")

    @make
    def op(x):
        return x * 2

    def caller(x):
        return op(x)

    op.register("default", lambda x: x * 2 + 100)
    try:
        result = {
            "script": lambda: torch.jit.script(op),
            "script a caller": lambda: torch.jit.script(caller),
            "compile": lambda: torch.compile(op, backend="eager"),
            "symbolic_trace": lambda: torch.fx.symbolic_trace(op),
        }[tool]()(torch.ones(1))
    except Exception:  # noqa: BLE001 - to fail aloud is allowed
        return
    assert result == 102


class Awaitable:
    async def __call__(self, x):
        return x()


def plain_wrapper(function):
    return functools.wraps(function)(lambda x: function(x))  # noqa: PLW0108


@pytest.mark.parametrize("function", [wait, steps, later_steps, Awaitable()])
@pytest.mark.parametrize("kind", ["op", "kernel", "wrapper"])
def test_a_guard_decorates_whatever_runs_later(make, op, layer, function, kind):
    op.register("default", function)
    target = {"op": make, "kernel": lambda _: op, "wrapper": plain_wrapper}[kind](function)

    async def drive(running):
        if inspect.isasyncgen(running):
            return await anext(running)
        return next(running) if inspect.isgenerator(running) else await running

    is_included = lambda: layer in fd.local_keys().included  # noqa: E731
    assert asyncio.run(drive(fd.include(layer)(target)(is_included)))
