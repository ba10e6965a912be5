"""Kernels that were written for an older form of their op, and kernels that do not fit it."""

import functools

import numpy as np
import pytest

import fastdispatch as fd

X = np.ones(2)


@pytest.fixture(params=["schema", "function"])
def reduce(request, define, namespace):
    if request.param == "function":

        @fd.op(name=f"{namespace}::f")
        def f(x, axis: int | None = None, keepdims: bool = False, *, scale: float = 0.0):
            return "default"

        return f
    f = define("f(Tensor x, int? axis=None, bool keepdims=False, *, float scale=0.0) -> Any")
    f.register("default", lambda *args, **kwargs: "default")
    return f


def passing_on(fn):
    @functools.wraps(fn)
    def wrapper(*args, **kwargs):
        return fn(*args, **kwargs)

    return wrapper


class Old:
    def __call__(self, x, axis):
        return "old", axis

    def method(self, x, axis):
        return "old", axis


OLD_KERNELS = {
    "function": lambda x, axis: ("old", axis),
    "other names": lambda a, dim, /: ("old", dim),
    "wrapper": passing_on(lambda x, axis: ("old", axis)),
    "partial": functools.partial(lambda label, x, axis: (label, axis), "old"),
    "method": Old().method,
    "instance": Old(),
}


@pytest.mark.parametrize("kernel", OLD_KERNELS.values(), ids=OLD_KERNELS)
def test_an_old_kernel_runs_while_the_new_parameters_are_at_their_defaults(reduce, kernel):
    reduce.register("numpy", kernel)
    assert reduce(X) == ("old", None)
    assert reduce(X, 1, False, scale=float("0")) == ("old", 1)
    assert reduce(X, keepdims=True) == "default"
    assert reduce(X, scale=2.0) == "default"
    assert reduce(X, scale=-0.0) == "default"


def test_explain_names_the_parameter_that_a_kernel_lacks(reduce):
    reduce.register("numpy", lambda x, axis: "old")
    given, omitted = reduce.explain(X, keepdims=True), reduce.explain(X)
    assert given.count("keepdims") > omitted.count("keepdims")


def test_a_keyword_only_parameter_ends_the_kernels_positional_ones(reduce):
    reduce.register("numpy", lambda x, scale: scale)
    assert reduce(X, scale=2.0) == 2.0
    assert reduce(X, 1) == "default"


def test_a_kernel_with_star_args_gets_everything(reduce):
    reduce.register("numpy", lambda *args, **kwargs: (args[1:], kwargs))
    assert reduce(X) == ((None, False), {"scale": 0.0})


def test_a_kernel_keeps_its_own_optional_parameters(op):
    op.register("numpy", lambda x, extra=1, *, more=2: extra + more)
    assert op(X) == 3


@pytest.mark.parametrize(
    ("kernel", "fault"),
    [
        (lambda x, keepdims: 0, "'keepdims' at another position"),
        (passing_on(lambda x, keepdims: 0), "'keepdims' at another position"),
        (lambda x, *, axis=0: 0, "'axis' at another position"),
        (lambda x, scale, /: 0, "'scale' at another position"),
        (np.sum, "'keepdims' at another position"),
        (lambda: 0, "lacks 'x'"),
        (lambda x, axis, keepdims, more: 0, "requires 'more'"),
        (lambda x, *, more: 0, "requires 'more'"),
    ],
)
def test_an_unfit_kernel_is_refused_and_nothing_changes(reduce, kernel, fault):
    with pytest.raises(fd.RegistrationError, match=fault) as caught:
        reduce.register("numpy", kernel)
    assert reduce.name in str(caught.value)
    assert reduce(X) == "default"


def test_a_required_keyword_must_be_taken(define):
    with pytest.raises(fd.RegistrationError, match="lacks 'mode'"):
        define("f(Tensor x, *, str mode) -> Any").register("numpy", lambda x: 0)


def test_a_wrapper_may_supply_or_take_arguments_of_its_own(define):
    def inner(stream, x):
        return stream

    op = define("f(Tensor x) -> Any")
    op.register("numpy", functools.wraps(inner)(lambda *args, **kw: inner("given", *args, **kw)))
    assert op(X) == "given"
    op.register("numpy", functools.wraps(inner)(lambda x: inner("fixed", x)))
    assert op(X) == "fixed"


@pytest.mark.parametrize(("kernel", "expected"), [(np.add, 5), (max, 3), (pow, 8)])
def test_ufuncs_and_builtins_are_kernels(define, kernel, expected):
    op = define("f(Tensor a, Tensor b) -> Tensor")
    op.register("default", kernel)
    assert op(2, 3) == expected


def test_an_older_op_is_a_kernel(reduce, define):
    older = define("older(Tensor x) -> Any")
    older.register("numpy", lambda x: "old")
    reduce.register("numpy", older)
    assert (reduce(X), reduce(X, 1)) == ("old", "default")


def test_a_kernel_without_the_ops_star_parameters_runs_while_they_are_empty(namespace):
    op = fd.op(lambda x, *more, **options: "default", name=f"{namespace}::f")
    op.register("numpy", lambda x: "old")
    assert (op(X), op(X, X), op(X, flag=1)) == ("old", "default", "default")


def test_registering_a_function_does_not_import_inspect(run_python):
    source = """
        fd.define("a::f(Tensor x, int n=1) -> Any").register("default", lambda x: x)
        print("inspect" in set(sys.modules) - before)
    """
    assert run_python(source, first="import sys; before = set(sys.modules)") == "False"


@pytest.mark.parametrize("fn", [lambda x: 1, lambda a, b, c, d: 1, lambda *args, needed: 1])
def test_a_fallback_that_cannot_take_three_arguments_is_refused(op, namespace, layer, fn):
    with pytest.raises(fd.RegistrationError, match=r"takes \(op, args, kwargs\)"):
        fd.fallback(layer, fn, namespace=namespace)
    assert "fallback" not in op.table()
