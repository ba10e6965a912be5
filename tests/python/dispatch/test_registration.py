"""Adding and removing kernels and fallbacks."""

import functools
import gc
import itertools

import numpy as np
import pytest

import fastdispatch as fd

X = np.ones(2)


def returning(value):
    return lambda *args, **kwargs: value


def test_the_decorators_return_the_function(op, namespace):
    kernel, fallback = returning("kernel"), returning("fallback")
    assert fd.fallback("numpy", namespace=namespace)(fallback) is fallback
    assert op(X) == "fallback"
    assert op.register("numpy")(kernel) is kernel
    assert op(X) == "kernel"


def test_a_registration_is_a_context_manager_and_removes_once(op):
    op.register("numpy", returning("old"))
    with op.register("numpy", returning("new")) as registration:
        assert op(X) == "new"
    registration.remove()
    assert op(X) == "old"


def test_garbage_collection_removes_nothing(define):
    name = define("f(Tensor x) -> Any").name
    fd.ops[name].register("numpy", returning("alive"))
    gc.collect()
    assert fd.ops[name](X) == "alive"


def test_kernel_returns_what_is_registered_in_that_slot(op, layer):
    op.register("numpy", returning("numpy"))
    op.register("default", returning("default"))
    assert (op.kernel(fd.key("numpy"))(X), op.kernel("default")(X)) == ("numpy", "default")
    assert op.kernel("torch") is op.kernel(layer) is None


def test_any_callable_is_a_kernel(op):
    class Callable:
        def __call__(self, x):
            return 2

        def method(self, x):
            return 2

    for kernel in (len, np.size, Callable(), Callable().method, functools.partial(np.size, axis=0)):
        with op.register("numpy", kernel):
            assert op(X) == 2


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_the_newest_survivor_runs_after_removals_in_any_order(op, order):
    op.register("default", returning(-1))
    alive = {n: op.register("numpy", returning(n), override=True) for n in range(3)}
    for n in order:
        alive.pop(n).remove()
        assert op(X) == max(alive, default=-1)


def test_another_modules_kernel_slot_needs_override(op, import_source):
    owner = import_source(f"fd.ops['{op.name}'].register('numpy', lambda x: 'theirs')")
    places = rf"{owner.__name__}\.py:2.*test_registration\.py:\d+"
    with pytest.raises(fd.RegistrationError, match=places):
        op.register("numpy", returning("mine"))
    with pytest.raises(fd.RegistrationError, match=places):
        op.register("numpy")(returning("mine"))
    with op.register("numpy", returning("mine"), override=True):
        assert op(X) == "mine"
    assert op(X) == "theirs"


def test_another_modules_fallback_slot_needs_override(op, namespace, import_source):
    import_source(f"fd.fallback('numpy', lambda *call: 'theirs', namespace='{namespace}')")
    with pytest.raises(fd.RegistrationError, match="override"):
        fd.fallback("numpy", returning("mine"), namespace=namespace)
    with fd.fallback("numpy", returning("mine"), namespace=namespace, override=True):
        assert op(X) == "mine"
    assert op(X) == "theirs"


def test_a_kernel_belongs_to_the_module_that_registered_it(op, import_source):
    op.register("numpy", import_source("def kernel(x): return 'theirs'").kernel)
    op.register("numpy", returning("mine"))
    assert op(X) == "mine"


@pytest.mark.parametrize(
    ("key", "kernel", "backend", "error"),
    [
        ("nunpy", len, None, LookupError),
        (3, len, None, TypeError),
        ("numpy", 3, None, TypeError),
        ("numpy", len, "torch", fd.RegistrationError),
        ("default", len, "numpy", fd.RegistrationError),
        ("tests.first", len, "tests.second", fd.RegistrationError),
        ("tests.first", len, "nunpy", LookupError),
    ],
)
def test_a_failed_registration_changes_nothing(op, layer, key, kernel, backend, error):
    op.register("default", returning("before"))
    with pytest.raises(error):
        op.register(key, kernel, backend=backend)
    with fd.include(layer):
        assert op(X) == "before"
    op.register("numpy", len)
    assert op(X) == 2


def test_a_decorator_without_its_key_is_refused(op):
    with pytest.raises(TypeError):
        op.register(returning(1))
    with pytest.raises(TypeError):
        fd.fallback(returning(1))


def test_a_backends_fallback_needs_a_namespace():
    with pytest.raises(fd.RegistrationError, match="namespace"):
        fd.fallback("numpy", returning(1))


def test_a_fallback_serves_later_ops_of_its_namespace_only(define, namespace, keep):
    keep(fd.fallback("numpy", lambda op, args, kwargs: op, namespace=namespace))
    later, outsider = define("g(Tensor x) -> Any"), fd.define(f"{namespace}x::g(Tensor x) -> Any")
    assert later(X) is later
    with pytest.raises(fd.DispatchError):
        outsider(X)
    outsider.remove()


def test_a_kernel_may_remove_itself_and_then_decline(op):
    def once(x):
        registration.remove()
        gc.collect()
        return NotImplemented

    op.register("default", returning("default"))
    registration = op.register("numpy", once)
    del once
    assert (op(X), op.kernel("numpy")) == ("default", None)


def test_a_kernel_may_remove_its_op(op):
    op.register("numpy", lambda x: op.remove() or "finished")
    assert op(X) == "finished"
    with pytest.raises(fd.DispatchError):
        op(X)


def test_converting_an_argument_may_remove_the_op(define):
    op = define("f(int n) -> Any")
    op.register("default", returning("ran"))

    class Remover:
        def __index__(self):
            op.remove()
            return 1

    with pytest.raises(fd.DispatchError, match="removed"):
        op(Remover())
