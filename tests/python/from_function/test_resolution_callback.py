"""Resolving names in a caller's scope."""

import collections.abc
import gc
import weakref

import pytest

import fastdispatch as fd

where = "global"


def test_each_depth_sees_its_own_locals():
    def inner():
        where = "inner"  # noqa: F841
        return [fd.resolution_callback(0), fd.resolution_callback(1), fd.resolution_callback(2)]

    def middle():
        where = "middle"  # noqa: F841
        return inner()

    where = "outer"  # noqa: F841
    assert [resolve("where") for resolve in middle()] == ["inner", "middle", "outer"]


def test_locals_hide_globals_which_hide_builtins():
    scope = {"fd": fd, "len": "global", "abs": "global"}
    exec("def f(abs): return fd.resolution_callback()", scope)
    resolve = scope["f"]("local")
    assert [resolve(name) for name in ("abs", "len", "int")] == ["local", "global", int]


def test_a_class_body_is_a_scope():
    class Holder:
        where = "class"
        resolve = staticmethod(fd.resolution_callback())

    assert Holder.resolve("where") == "class"


def test_a_nested_function_sees_the_variables_it_closes_over():
    alias = int

    def inner():
        return fd.resolution_callback(), alias

    assert inner()[0]("alias") is int


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("collections.abc.Sequence", collections.abc.Sequence),
        (" list[int] ", list[int]),
        ("dict[str, tuple[int, ...]]", dict[str, tuple[int, ...]]),
        ("int |\n None", int | None),
        ("collections.abc.Callable[[int], str]", collections.abc.Callable[[int], str]),
        ("None", None),
    ],
)
def test_type_expressions_resolve(expression, expected):
    assert fd.resolution_callback()(expression) == expected


def test_a_name_bound_to_none_is_none_and_a_missing_one_is_an_error():
    where = None  # noqa: F841
    resolve = fd.resolution_callback()
    assert resolve("where") is None
    for expression in ("absent", "absent.part", "list[absent]"):
        with pytest.raises(NameError, match="absent"):
            resolve(expression)


@pytest.mark.parametrize("expression", ["f()", "list[f()]", "1 + 1", "lambda: 0", "", "a b"])
def test_other_expressions_are_refused_and_not_run(expression):
    calls = []

    def f():
        calls.append(1)

    with pytest.raises(ValueError, match="cannot resolve"):
        fd.resolution_callback()(expression)
    assert not calls


@pytest.mark.parametrize("depth", [-1, 10_000, 2**70])
def test_a_depth_outside_the_stack_is_refused(depth):
    with pytest.raises(ValueError, match="frames_up"):
        fd.resolution_callback(depth)


def test_no_frame_is_kept():
    class Witness:
        pass

    def inner():
        return fd.resolution_callback()

    def outer():
        witness = Witness()
        return inner(), weakref.ref(witness)

    resolve, witness = outer()
    gc.collect()
    assert witness() is None
    assert resolve("where") == "global"


def test_no_file_is_opened_and_inspect_is_not_imported(run_python):
    source = """
        opened = []
        sys.addaudithook(lambda event, args: event == "open" and opened.append(args))
        print(fd.resolution_callback()("opened"), "inspect" in set(sys.modules) - before)
    """
    assert run_python(source, first="import sys; before = set(sys.modules)") == "[] False"
