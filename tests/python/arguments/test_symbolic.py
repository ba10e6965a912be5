"""SymBool and SymInt: when they are made concrete, and when they pass through."""

import numpy as np
import pytest

import fastdispatch as fd


class Counted:
    def __init__(self, value):
        self.value = value
        self.guards = 0

    def guard(self):
        self.guards += 1
        return self.value


class Flag(Counted, fd.SymBool):
    pass


class Size(Counted, fd.SymInt):
    pass


@pytest.fixture
def echo(define):
    """Makes an op that returns what its kernel got for a parameter of the given type."""

    def make(type_name):
        op = define(f"echo({type_name} value) -> Any")
        op.register("default", lambda value: value)
        return op

    return make


@pytest.mark.parametrize(
    ("type_name", "cls", "value"),
    [("bool", Flag, True), ("bool", Flag, False), ("bool?", Flag, True), ("int", Size, 7)],
)
def test_a_plain_parameter_guards_once(echo, type_name, cls, value):
    symbol = cls(value)
    assert echo(type_name)(symbol) is value
    assert symbol.guards == 1


def test_the_symbols_in_a_list_are_guarded(echo):
    assert echo("int[]")([1, Size(2), np.int8(3)]) == (1, 2, 3)


def test_a_repeated_symbol_is_guarded_once(echo):
    size = Size(4)
    assert (echo("int[3]")(size), size.guards) == ((4, 4, 4), 1)


@pytest.mark.parametrize(
    ("type_name", "cls"), [("SymBool", Flag), ("SymInt", Size), ("SymInt?", Size), ("Any", Size)]
)
def test_a_symbolic_parameter_passes_a_symbol_untouched(echo, type_name, cls):
    symbol = cls(1)
    assert echo(type_name)(symbol) is symbol
    assert symbol.guards == 0


def test_a_symbolic_list_keeps_its_symbols_and_converts_the_rest(echo):
    size = Size(2)
    got = echo("SymInt[]")([np.int8(1), size])
    assert (got, type(got[0]), size.guards) == ((1, size), int, 0)


def test_a_symbol_with_index_still_passes_untouched(echo):
    class Indexable(Size):
        __index__ = Size.guard

    size = Indexable(2)
    assert echo("SymInt")(size) is size
    assert size.guards == 0


@pytest.mark.parametrize(
    ("type_name", "given", "got"),
    [("SymBool", True, True), ("SymBool", np.False_, False), ("SymInt", np.int64(3), 3)],
)
def test_a_symbolic_parameter_takes_plain_values(echo, type_name, given, got):
    assert echo(type_name)(given) is got


@pytest.mark.parametrize(
    ("type_name", "value"),
    [("bool", Size(1)), ("SymBool", Size(1)), ("SymBool", 1), ("SymInt", 2.5), ("int", Counted(1))],
)
def test_a_value_of_another_kind_is_refused(echo, type_name, value):
    with pytest.raises(TypeError, match=r"echo.*'value'"):
        echo(type_name)(value)


@pytest.mark.parametrize(
    ("type_name", "symbol"),
    [("bool", Flag(1)), ("bool", Flag(None)), ("int", Size(2.5)), ("int", Size("2"))],
)
def test_a_guard_that_returns_the_wrong_type_is_an_error(echo, type_name, symbol):
    with pytest.raises(TypeError, match=r"echo.*'value'.*guard\(\)"):
        echo(type_name)(symbol)


def test_a_guard_that_returns_its_own_symbol_is_an_error(run_python):
    source = """
        class Loop(fd.SymInt):
            def guard(self):
                return self

        try:
            fd.define("child::f(int n) -> ()")(Loop())
        except TypeError:
            print("refused")
    """
    assert run_python(source) == "refused"


def test_a_guards_exception_reaches_the_caller(echo):
    class Unknown(fd.SymInt):
        def guard(self):
            raise LookupError("depends on data")

    with pytest.raises(LookupError, match="depends on data"):
        echo("int")(Unknown())


def test_a_mode_sees_a_symbol_and_a_cpp_kernel_its_value(define, native):
    op, size, seen = define("f(SymInt n) -> Tensor"), Size(3), []
    op.register("default", native.arange)

    class Watch(fd.Mode):
        def dispatch(self, op, args, kwargs):
            seen.extend(args)
            return NotImplemented

    with Watch(), fd.include("numpy"):
        assert op(size).tolist() == [0, 1, 2]
    assert (seen, size.guards) == ([size, 3], 1)


def test_a_symbol_passes_through_a_cpp_layer_untouched(cpp, echo, namespace):
    op, size = echo("SymInt"), Size(3)
    cpp.add_fallback(namespace, "pass_on")
    cpp.take_count()  # what earlier tests left
    with fd.include("tests.cpp"):
        assert op(size) is size
    assert (cpp.take_count(), size.guards) == (1, 0)


@pytest.mark.parametrize(
    "wanted", ["int", "bool", "float", "complex", "Scalar", "SymInt", "SymBool"]
)
@pytest.mark.parametrize("value", [Size(3), Flag(True), True, 3, 2.5, np.int64(3), "text"])
def test_cpp_converts_a_value_as_python_does(cpp, echo, wanted, value):
    def outcome(call):
        try:
            return repr(call())
        except TypeError:
            return "refused"

    op = echo(wanted)
    assert outcome(lambda: cpp.call_with_value(op.name, value)) == outcome(lambda: op(value))


def test_a_cpp_thread_passes_a_symbol_on_without_the_gil(run_python, library_path):
    source = """
        fd.load_library(sys.argv[1])
        print(fd.ops["cpp::forget_in_thread_holding_gil"](fd.SymInt()))
    """
    assert run_python(source, library_path("callers")) == "None"


def test_a_float_with_index_counts_as_an_integer(echo):
    assert echo("int")(type("Whole", (float,), {"__index__": lambda self: 3})(3.0)) == 3


def test_annotations_declare_symbolic_parameters(namespace):
    @fd.op(name=f"{namespace}::sized")
    def sized(n: fd.SymInt, m: int | fd.SymInt, flag: fd.SymBool, sizes: list[fd.SymInt]):
        return n

    types = [argument.type for argument in sized.schema.arguments]
    assert types == ["SymInt", "SymInt", "SymBool", "SymInt[]"]
    size = Size(3)
    assert sized(size, 1, True, [size]) is size
