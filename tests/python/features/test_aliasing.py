"""fd.return_and_correct_aliasing."""

import sys
from typing import NamedTuple

import numpy as np
import pytest

import fastdispatch as fd

correct = fd.return_and_correct_aliasing


class Hooked:
    def __init__(self):
        self.bases = []
        self.copied = []

    def __fastdispatch_view_of__(self, base):
        self.bases.append(base)

    def __fastdispatch_copy_metadata__(self, result):
        self.copied.append(result)


def test_a_written_return_becomes_the_callers_argument(define):
    op = define("add_(Tensor other, Tensor(a!) self) -> Tensor(a!)")
    x, result = Hooked(), Hooked()
    assert correct(op, (Hooked(), x), {}, result) is x
    assert correct(op, [Hooked(), x], None, result) is x
    assert correct(op, (Hooked(),), {"self": x}, result) is x
    assert (x.copied, x.bases, result.bases) == ([], [], [])


def test_an_optional_output_replaces_the_result_only_if_it_is_given(define):
    op = define("f(Tensor x, *, Tensor(a!)? out=None) -> Tensor(a!)")
    x, out, result = object(), object(), object()
    assert correct(op, (x,), {"out": out}, result) is out
    assert correct(op, (x,), {"out": None}, result) is result
    assert correct(op, (x,), {}, result) is result


def test_a_written_list_becomes_the_callers_list(define):
    op = define("f(Tensor(a!)[] xs) -> Tensor(a!)[]", tags="inplace_view")
    xs, results = [Hooked(), Hooked()], [Hooked(), Hooked()]
    assert correct(op, (xs,), {}, results) is xs
    assert [x.copied for x in xs] == [[result] for result in results]


def test_one_written_tensor_is_never_replaced_by_a_list(define):
    op = define("f(Tensor(a!)[] xs) -> Tensor(a!)")
    result = object()
    assert correct(op, ([object()],), {}, result) is result


class Triple(NamedTuple):
    written: object
    fresh: object
    view: object


@pytest.mark.parametrize("make", [tuple, list, Triple._make])
def test_several_returns_are_each_corrected_and_keep_their_container(define, make):
    op = define("f(Tensor(b) x, *, Tensor(a!) out) -> (Tensor(a!), Tensor, Tensor(b))")
    x, out = Hooked(), Hooked()
    results = make([Hooked(), Hooked(), Hooked()])
    corrected = correct(op, (x,), {"out": out}, results)
    assert type(corrected) is type(results)
    assert list(corrected) == [out, results[1], results[2]]
    assert [result.bases for result in results] == [[], [], [x]]


def test_a_view_is_told_its_base(define):
    op = define("view(Tensor(a) self) -> Tensor(a)")
    x, view = Hooked(), Hooked()
    assert correct(op, (x,), {}, view) is view
    assert (view.bases, x.bases) == ([x], [])


def test_nothing_becomes_a_view_of_itself_or_of_none(define):
    op = define("view(Tensor(a)? self) -> Tensor(a)?")
    x = Hooked()
    assert correct(op, (x,), {}, x) is x
    assert correct(op, (None,), {}, x) is x
    assert correct(op, (x,), {}, None) is None
    assert x.bases == []


def test_each_view_of_a_list_is_told_its_base(define):
    op = define("split(Tensor(a -> *) self, Tensor(b -> *) other) -> Tensor(a)[]")
    x, views = Hooked(), [Hooked(), Hooked()]
    assert correct(op, (x, Hooked()), {}, views) is views
    assert [view.bases for view in views] == [[x], [x]]


def test_an_inplace_view_copies_metadata_to_the_argument(define):
    op = define("t_(Tensor(a!) self) -> Tensor(a!)", tags="inplace_view")
    x, result = Hooked(), Hooked()
    assert correct(op, (x,), {}, result) is x
    assert correct(op, (x,), {}, x) is x
    assert x.copied == [result]


def test_hooks_are_optional_and_never_borrowed_from_the_contents(define):
    class Forwarding:
        def __init__(self):
            self.inner = Hooked()

        def __getattr__(self, name):
            return getattr(self.inner, name)

    x, result = Forwarding(), Forwarding()
    assert correct(define("view(Tensor(a) x) -> Tensor(a)"), (x,), {}, result) is result
    transpose = define("t_(Tensor(a!) x) -> Tensor(a!)", tags="inplace_view")
    assert correct(transpose, (x,), {}, result) is x
    assert (x.inner.copied, result.inner.bases) == ([], [])


@pytest.mark.parametrize(
    "schema",
    ["f(Tensor x) -> Tensor", "f(Tensor(a!) x) -> ()", "f(Tensor(a!) x) -> Tensor(b)"],
)
def test_a_result_that_aliases_nothing_is_returned_as_it_is(define, schema):
    result = Hooked()
    assert correct(define(schema), (Hooked(),), {}, result) is result
    assert result.bases == []


def test_an_op_from_a_function_names_no_alias(namespace):
    @fd.op(name=f"{namespace}::fill", mutates=("out",))
    def fill(out, *rest, **options):
        return out

    result = object()
    assert correct(fill, (object(), 1, 2), {"a": 3}, result) is result


def test_declining_passes_through(define):
    op = define("add_(Tensor(a!) x) -> Tensor(a!)")
    assert correct(op, (Hooked(),), {}, NotImplemented) is NotImplemented


def test_a_choice_of_arguments_is_settled_or_refused_but_never_guessed(define):
    op = define("f(Tensor(a!)? x, Tensor(a!)? y) -> Tensor(a!)")
    x, y = object(), object()
    assert correct(op, (x, y), {}, y) is y
    assert correct(op, (None, y), {}, object()) is y
    assert correct(op, (x, x), {}, object()) is x
    with pytest.raises(TypeError, match=r"return 0 of .*::f, .* any of several arguments"):
        correct(op, (x, y), {}, object())


def test_a_bad_call_is_refused_before_any_hook_runs(define):
    op = define("f(Tensor(a) x, Tensor(b) y) -> (Tensor(a), Tensor(b)[])")
    x, view = Hooked(), Hooked()
    for arguments, message in [
        ((op, (x,), {}, (view, [])), "neither args nor kwargs holds the argument 'y'"),
        ((op, (x, x, x), {}, (view, [])), "takes 2 positional arguments, but args holds 3"),
        ((op, (x, x), {}, (view,)), "returns a tuple of 2 values"),
        ((op, (x, x), {}, (view, view)), "expected a list or tuple"),
        ((len, (x, x), {}, (view, [])), "expected an op"),
        ((op, x, {}, view), "takes an op, a tuple"),
        ((op, (x, x), [], view), "takes an op, a tuple"),
        ((op, (x, x)), "takes an op, a tuple"),
    ]:
        with pytest.raises(TypeError, match=message):
            correct(*arguments)
    assert view.bases == []


def test_a_hooks_error_reaches_the_caller(define):
    class Broken:
        def __fastdispatch_view_of__(self, base):
            raise AttributeError("inside the hook")

    with pytest.raises(AttributeError, match="inside the hook"):
        correct(define("view(Tensor(a) x) -> Tensor(a)"), (object(),), {}, Broken())


def test_no_reference_is_gained_or_lost(define):
    op = define("f(Tensor x, *, Tensor(a!) out) -> (Tensor(a!), Tensor)")
    out, result = object(), object()
    before = sys.getrefcount(out), sys.getrefcount(result)
    for _ in range(100):
        correct(op, (result,), {"out": out}, (result, result))
    assert (sys.getrefcount(out), sys.getrefcount(result)) == before


def test_a_wrapper_returns_the_callers_own_object_from_an_inplace_op(define):
    class Box:
        def __init__(self, array):
            self.array = array

        @classmethod
        def __fastdispatch__(cls, op, args, kwargs):
            inner, keywords = op.map_arguments(lambda box: box.array, args, kwargs)
            return correct(op, args, kwargs, op.map_results(cls, op(*inner, **keywords)))

    op = define("double_(Tensor(a!) x) -> Tensor(a!)")
    op.register("numpy", lambda x: np.multiply(x, 2, out=x))
    box = Box(np.ones(2))
    assert op(box) is box
    assert box.array.tolist() == [2, 2]
