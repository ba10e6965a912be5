"""Wrapper types, and return_and_correct_aliasing."""

import numpy as np
import pytest

import fastdispatch as fd

X = np.ones(2)


class Box:
    """Unwraps, calls the op, wraps the results and corrects their aliasing."""

    def __init__(self, value):
        self.value = value

    @classmethod
    def __fastdispatch__(cls, op, args, kwargs):
        inner_args, inner_kwargs = op.map_arguments(
            lambda x: x.value if isinstance(x, Box) else x, args, kwargs
        )
        out = op.map_results(cls, op(*inner_args, **inner_kwargs))
        return fd.return_and_correct_aliasing(op, args, kwargs, out)


class Tracked(Box):
    base = metadata_from = None

    def __fastdispatch_view_of__(self, base):
        self.base = base

    def __fastdispatch_copy_metadata__(self, result):
        self.metadata_from = result


@pytest.fixture
def tried():
    return []


@pytest.fixture
def declining(tried):
    """Makes a wrapper class that notes its name and declines."""

    def decline(cls, op, args, kwargs):
        tried.append(cls.__name__)
        return NotImplemented

    return lambda name, *bases: type(name, bases, {"__fastdispatch__": classmethod(decline)})


def test_a_wrapper_gets_its_class_the_op_and_the_canonical_form(define):
    class Echo:
        @classmethod
        def __fastdispatch__(cls, op, args, kwargs):
            return cls, op, args, kwargs

    class Child(Echo):
        pass

    op, x = define("f(Tensor x, float a=1, *, int b=2) -> Any"), Child()
    assert op(x=x) == (Child, op, (x, 1.0), {"b": 2})


@pytest.mark.parametrize("place", ["x", "items", "out"])
def test_a_wrapper_is_found_wherever_dispatch_looks(define, place):
    op = define("f(Tensor x, Tensor[] items, *, Tensor? out=None) -> Tensor")
    op.register("numpy", lambda x, items, *, out: {type(x), *map(type, items), type(out)})
    arguments = {"x": X, "items": [X, X], "out": X}
    arguments[place] = [X, Box(X)] if place == "items" else Box(X)
    assert op(**arguments).value == {np.ndarray}


def test_a_wrapper_for_an_any_parameter_is_not_asked(define):
    op, box = define("f(Tensor x, Any other) -> Any"), Box(X)
    op.register("numpy", lambda x, other: other)
    assert op(X, box) is box


def test_nested_wrappers_are_opened_one_at_a_time(op):
    op.register("numpy", lambda x: x + 1)
    assert op(Box(Box(X))).value.value.tolist() == [2, 2]


def test_each_class_is_tried_once_subclasses_first_then_left_to_right(define, declining, tried):
    base, left, right = declining("Base"), declining("Left"), declining("Right")
    child = declining("Child", base)
    op = define("f(Tensor[] items) -> Tensor")
    op.register("default", lambda items: "default")
    assert op([left(), base(), right(), base(), child(), left()]) == "default"
    assert tried == ["Left", "Child", "Base", "Right"]


def test_very_many_wrapper_classes_are_all_tried(define, declining, tried):
    names = [f"Wrapper{i}" for i in range(300)]
    op = define("f(Tensor[] items) -> Tensor")
    op.register("default", lambda items: "default")
    assert op([declining(name)() for name in names]) == "default"
    assert tried == names


def test_no_backend_kernel_gets_a_wrapper_that_declined(define, declining, layer):
    op = define("f(Tensor x, Tensor y) -> Tensor")
    op.register("numpy", lambda x, y: "numpy")
    op.register(layer, lambda x, y: "layer", backend="numpy")
    with fd.include(layer), pytest.raises(fd.DispatchError, match=r"Declined: .*wrapper .*Shy"):
        op(X, declining("Shy")())


def test_a_wrapper_runs_after_the_layers_that_it_shows(op, layer):
    class Shown(Box):
        __fastdispatch_keys__ = fd.KeySet(layer)

    op.register("numpy", lambda x: "kernel")
    op.register(layer, lambda x: ("layer", op.below(layer)(x).value))
    assert op(Shown(X)) == ("layer", "kernel")
    with fd.exclude(layer):
        assert op(Shown(X)).value == "kernel"


def test_a_class_may_become_a_wrapper_and_stop_being_one(op):
    class Late:
        pass

    op.register("default", lambda x: "default")
    assert op(Late()) == "default"
    Late.__fastdispatch__ = classmethod(lambda cls, op, args, kwargs: "wrapper")
    assert op(Late()) == "wrapper"
    del Late.__fastdispatch__
    assert op(Late()) == "default"


@pytest.mark.parametrize("caller", ["call", "call_boxed", "call_without_gil", "call_in_thread"])
def test_cpp_calls_reach_a_wrapper(cpp, op, caller):
    class Picky(Box):
        @classmethod
        def __fastdispatch__(cls, called, args, kwargs):
            return super().__fastdispatch__(op, args, kwargs) if called is op else NotImplemented

    op.register("numpy", lambda x: x + 1)
    assert getattr(cpp, caller)(op.name, Picky(X)).value.tolist() == [2, 2]


def test_a_wrapper_reaches_a_cpp_kernel_that_writes(native):
    box = Box(np.zeros(2))
    assert native.fill(box, value=3) is box
    assert box.value.tolist() == [3, 3]


def test_a_wrapper_that_never_unwraps_is_a_recursion_error(run_python):
    source = """
        class Forever:
            @classmethod
            def __fastdispatch__(cls, op, args, kwargs):
                return op(*args, **kwargs)

        op = fd.define("child::f(Tensor x) -> str")
        op.register("default", lambda x: "kernel")
        sys.setrecursionlimit(100_000)
        try:
            op(Forever())
        except RecursionError:
            print(op(1))
    """
    assert run_python(source) == "kernel"


def test_a_result_with_no_alias_is_returned_as_it_is(op):
    out = Tracked(X)
    assert fd.return_and_correct_aliasing(op, (Tracked(X),), {}, out) is out
    assert out.base is None


def test_written_returns_become_the_callers_arguments(define):
    op = define("f(Tensor(a!) x, Tensor y, *, Tensor(b!) out) -> (Tensor(b!), Tensor, Tensor(a!))")
    op.register("numpy", lambda x, y, *, out: (out, y, x))
    x, y, out = Tracked(X), Tracked(X), Tracked(X)
    first, second, third = op(x, y, out=out)
    assert (first, third) == (out, x)
    assert second is not y
    assert (second.base, x.metadata_from) == (None, None)


def test_a_positional_parameter_is_found_among_the_keywords(define):
    op, out = define("f(Tensor x, Tensor(a!) out) -> Tensor(a!)"), Box(X)
    assert fd.return_and_correct_aliasing(op, (X,), {"out": out}, Box(X)) is out


@pytest.mark.parametrize("kwargs", [{}, {"out": None}])
def test_a_written_return_stays_if_its_argument_is_none(define, kwargs):
    op, result = define("f(Tensor x, *, Tensor(a!)? out=None) -> Tensor(a!)"), Box(X)
    assert fd.return_and_correct_aliasing(op, (X,), kwargs, result) is result


def test_a_view_is_told_its_base(define):
    op, x = define("f(Tensor other, Tensor(a) x) -> Tensor(a)"), Tracked(X)
    op.register("numpy", lambda other, x: x[1:])
    view = op(Tracked(X), x)
    assert (view.base, view.value.shape) == (x, (1,))


def test_each_view_of_a_list_is_told_its_base(define):
    op, x = define("split(Tensor(a -> *) x) -> Tensor(a)[]"), Tracked(X)
    op.register("numpy", lambda x: np.split(x, 2))
    assert [view.base for view in op(x)] == [x, x]


def test_an_inplace_view_copies_the_results_metadata_to_the_argument(define):
    op = define("unsqueeze_(Tensor(a!) x) -> Tensor(a!)", tags=[fd.Tag.inplace_view])
    op.register("numpy", lambda x: x[None])
    x = Tracked(X)
    assert op(x) is x
    assert x.metadata_from.value.shape == (1, 2)


def test_a_class_may_lack_both_hooks(define):
    view = define("view(Tensor(a) x) -> Tensor(a)")
    inplace = define("view_(Tensor(a!) x) -> Tensor(a!)", tags=["inplace_view"])
    x, out = Box(X), Box(X)
    assert fd.return_and_correct_aliasing(view, (x,), {}, out) is out
    assert fd.return_and_correct_aliasing(inplace, (x,), {}, out) is x


def test_an_attribute_error_inside_a_hook_is_not_taken_for_a_missing_hook(define):
    class Broken(Box):
        def __fastdispatch_view_of__(self, base):
            return self.misspelt

    op = define("view(Tensor(a) x) -> Tensor(a)")
    with pytest.raises(AttributeError, match="misspelt"):
        fd.return_and_correct_aliasing(op, (Broken(X),), {}, Broken(X))


@pytest.mark.parametrize("out", [None, Box(X), (Box(X),), (Box(X),) * 3])
def test_the_wrong_number_of_results_is_an_error_that_names_the_op(define, out):
    op = define("f(Tensor(a!) x) -> (Tensor, Tensor(a!))")
    with pytest.raises(TypeError, match=op.name):
        fd.return_and_correct_aliasing(op, (Box(X),), {}, out)


def test_correcting_needs_an_op():
    with pytest.raises(TypeError):
        fd.return_and_correct_aliasing(len, (X,), {}, X)


def test_a_hook_that_is_no_classmethod_is_named(op):
    class Forgetful:
        def __fastdispatch__(self, op, args, kwargs): ...

    with pytest.raises(TypeError, match=r"Forgetful\.__fastdispatch__ must be a classmethod"):
        op(Forgetful())
