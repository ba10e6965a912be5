"""Which kernel a call reaches."""

import contextlib

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import fastdispatch as fd

X = np.ones(2)


def returning(value):
    return lambda *args, **kwargs: value


def declining(log, name):
    return lambda *args, **kwargs: log.append(name) or NotImplemented


@pytest.fixture
def pair(define):
    op = define("pair(Tensor a, Tensor b) -> Tensor")
    op.register("numpy", returning("numpy"))
    op.register("default", returning("default"))
    return op


@pytest.fixture(params=["python", "typed C++", "boxed C++"])
def call(request):
    """Calls a unary op from each place that walks the chain."""
    if request.param == "python":
        return lambda op, x: op(x)
    cpp = request.getfixturevalue("cpp")
    caller = cpp.call if request.param == "typed C++" else cpp.call_boxed
    return lambda op, x: caller(op.name, x)


def test_declining_walks_the_whole_chain_in_order(op, namespace, layers, keep, call):
    log = []
    op.register("default", returning("end"))
    keep(fd.fallback("numpy", declining(log, "numpy fallback"), namespace=namespace))
    op.register("numpy", declining(log, "numpy"))
    for name in ("low", "second", "first", "high"):
        op.register(getattr(layers, name), declining(log, name))
    keep(fd.fallback(layers.first, declining(log, "namespace"), namespace=namespace))
    everywhere = declining(log, "global")
    keep(fd.fallback(layers.first, lambda o, *_: everywhere() if o is op else NotImplemented))
    op.register(layers.first, declining(log, "first on numpy"), backend="numpy")
    op.register(layers.first, declining(log, "first on torch"), backend="torch")
    with fd.include(layers.low, layers.second, layers.first, layers.high):
        assert call(op, X) == "end"
    assert log == [
        *("high", "first on numpy", "first", "namespace", "global", "second", "low"),
        *("numpy", "numpy fallback"),
    ]


ORDER = ["tests.high", "tests.reentrant", "tests.first", "tests.second", "tests.low"]
SOME = st.sets(st.sampled_from(ORDER))


@pytest.mark.usefixtures("layers")
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(SOME, SOME, SOME, SOME, SOME)
def test_a_calls_layers_are_carried_enabled_or_included_less_excluded(
    op, call, registered, carried, enabled, included, excluded
):
    log = []
    x = type("Carrier", (), {"__fastdispatch_keys__": fd.KeySet(*carried)})()
    with contextlib.ExitStack() as stack:
        stack.enter_context(op.register("default", returning("end")))
        for name in registered:
            stack.enter_context(op.register(name, declining(log, name)))
        for name in enabled:
            fd.enable(name)
            stack.callback(fd.disable, name)
        with fd.include(*included), fd.exclude(*excluded):
            assert call(op, x) == "end"
    active = (carried | enabled | included) - excluded
    assert log == [name for name in ORDER if name in active & registered]


def test_the_highest_backend_wins_and_lower_kernels_never_run(pair, new_backend):
    key, cls = new_backend()
    assert pair(X, cls()) == "default"
    with pair.register(key, returning("higher")):
        assert pair(X, cls()) == pair(cls(), X) == "higher"
    with pair.register(key, returning(NotImplemented)):
        assert pair(X, cls()) == "default"


def test_a_tie_skips_backend_kernels_unless_a_higher_backend_breaks_it(define, new_backend, layer):
    op = define("f(Tensor[] xs) -> Any")
    made = [new_backend(priority) for priority in (1, 1, 2)]
    a, b, top = (cls() for _, cls in made)
    op.register("default", returning("default"))
    for key, _ in made:
        op.register(layer, returning(key), backend=key)
        op.register(key, returning(key))
    for guard in (fd.include(layer), fd.exclude(layer)):
        with guard:
            assert op([a, b]) == op([a, b, a]) == op([X, b, a]) == "default"
            assert op([a, b, top]) == op([top, a, b]) == op([a, top, b]) == made[2][0]


def test_a_masked_array_never_reaches_the_numpy_kernel(pair):
    assert pair(np.ma.ones(2), 1) == pair(X, np.ma.ones(2)) == "default"
    with fd.include("numpy"):
        assert pair(np.ma.ones(2), 1) == "default"


def test_an_array_beside_a_series_never_reaches_the_numpy_kernel(pair):
    pandas = pytest.importorskip("pandas")
    assert pair(X, pandas.Series(X)) == "default"


def test_the_included_backend_serves_only_calls_that_carry_none(pair, new_backend):
    key, _ = new_backend(priority=1000)
    pair.register(key, returning("included"))
    assert pair(1, 2) == "default"
    with fd.include(key):
        assert (pair(1, 2), pair(X, 2)) == ("included", "numpy")


def test_the_calls_that_a_kernel_makes_pick_their_own_backend(op, pair):
    op.register("numpy", lambda x: pair(1, 2))
    assert op(X) == "default"


def test_below_binds_afresh_and_enters_after_the_layer(define, layers):
    op = define("f(Tensor x, int n=3) -> Any")
    op.register("numpy", lambda x, n: ["numpy", n])
    op.register(layers.high, returning("high"))
    op.register(layers.first, lambda x, n: ["first", *op.below(layers.first)(x=X)])
    op.register(layers.low, lambda x, n: ["low", *op.below("tests.low")(x, n)])
    with fd.include(layers.high, layers.first, layers.low):
        assert op.below(layers.high)("no array", 7) == ["first", "low", "numpy", 3]
        assert op.below(layers.second)(X, 7) == ["low", "numpy", 7]
        with pytest.raises(TypeError, match="'n'"):
            op.below(layers.high)(X, 1.5)


def test_below_takes_only_a_layer(op):
    with pytest.raises(ValueError, match="numpy"):
        op.below("numpy")


def test_a_tape_records_an_op_once_and_not_the_ops_inside_it(define, layer):
    mul, square = define("mul(Tensor a, Tensor b) -> Tensor"), define("square(Tensor x) -> Tensor")
    mul.register("default", lambda a, b: a * b)
    square.register("default", lambda x: mul(x, x))
    slopes = []
    mul.register(layer, lambda a, b: slopes.append(a + b) or mul.below(layer)(a, b))
    square.register(layer, lambda x: slopes.append(2 * x) or square.below(layer)(x))
    with fd.include(layer):
        assert square(3) == 9
    assert slopes == [6]


@pytest.fixture
def nested(define):
    """An op whose kernel calls another."""
    inner, outer = define("inner(Tensor x) -> Tensor"), define("outer(Tensor x) -> Tensor")
    inner.register("default", lambda x: x)
    outer.register("default", lambda x: inner(x))  # noqa: PLW0108
    return outer


@pytest.mark.parametrize(
    ("name", "handler", "expected"),
    [
        ("first", lambda op, layer, x: op(x), ["outer"]),
        ("first", lambda op, layer, x: op.below(layer)(x), ["outer"]),
        ("first", lambda op, layer, x: NotImplemented, ["outer", "inner"]),
        ("first", lambda op, layer, x: fd.include(layer)(op.below(layer))(x), ["outer", "inner"]),
        ("reentrant", lambda op, layer, x: op.below(layer)(x), ["outer", "inner"]),
    ],
    ids=["calls again", "calls below", "declines", "includes itself", "reentrant"],
)
def test_when_a_layer_sees_nested_calls(nested, namespace, layers, call, name, handler, expected):
    layer, seen = getattr(layers, name), []

    def watch(op, args, kwargs):
        seen.append(op.name.partition("::")[2])
        return handler(op, layer, *args)

    with fd.fallback(layer, watch, namespace=namespace), fd.include(layer):
        assert call(nested, X) is call(nested, X) is X
    assert seen == expected * 2


def test_a_layer_is_off_again_after_an_include_inside_its_handler(op, layer):
    def handler(x):
        with fd.include(layer):
            pass
        return op(x)

    op.register("default", returning("default"))
    op.register(layer, handler)
    with fd.include(layer):
        assert op(X) == "default"


@pytest.mark.parametrize("error", [ValueError("x"), KeyboardInterrupt(), NotImplementedError()])
def test_a_kernels_exception_arrives_itself_and_the_layer_is_on_again(op, layer, call, error):
    def fail(x):
        raise error

    op.register("default", returning("default"))
    op.register(layer, fail)
    with fd.include(layer):
        for _ in range(2):
            with pytest.raises(type(error)) as caught:
                call(op, X)
            assert caught.value is error
            assert "fail" in [entry.name for entry in caught.traceback]


def message_of(call, *args):
    with pytest.raises(fd.DispatchError) as caught:
        call(*args)
    return str(caught.value)


def test_the_end_of_the_chain_says_what_came_what_declined_and_what_exists(op, layer, call):
    op.register("torch", returning(1))
    op.register(layer, returning(NotImplemented))
    with fd.include(layer):
        message = message_of(call, op, X)
    for part in (op.name, "'numpy'", "'x'", "ndarray", "Declined", layer.name, "torch"):
        assert part in message


def test_the_end_of_the_chain_says_why_the_backend_was_skipped(define, new_backend):
    op = define("f(Tensor a, Tensor[] rest) -> Any")
    (key_a, a), (key_b, b) = new_backend(), new_backend()
    assert "undeclared" in message_of(op, X, [np.ma.ones(1)])
    assert "MaskedArray" in message_of(op, X, [np.ma.ones(1)])
    for arguments in ((a(), [b()]), (1, [a(), b()]), ([a(), b()], [])):
        tie = message_of(op, *arguments)
        assert "priority" in tie
        assert key_a.name in tie
        assert key_b.name in tie
    assert len(message_of(op, X, [X] * 10_000)) < 1000


def test_an_argument_whose_keys_keep_changing_still_gets_an_error(define):
    op = define("f(Tensor a, Tensor b) -> Any")
    answers = iter(["torch", "jax", "numpy", "dask"] * 4)
    cls = type(
        "Fickle", (), {"__fastdispatch_keys__": property(lambda _: fd.KeySet(next(answers)))}
    )
    assert op.name in message_of(op, cls(), cls())


def test_a_default_kernel_that_declines_ends_the_chain(op, call):
    op.register("default", returning(NotImplemented))
    assert "default" in message_of(call, op, 1)
