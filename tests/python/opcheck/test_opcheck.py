"""opcheck catches each kind of wrong kernel, and passes right ones."""

import array
import dataclasses

import numpy as np
import pytest

import fastdispatch as fd
from fastdispatch.testing import opcheck


@pytest.fixture
def make(define):
    def make_op(signature, kernel):
        op = define(f"f{signature}")
        op.register("default", kernel)
        return op

    return make_op


@pytest.fixture(params=["numpy", "torch"])
def x(request):
    return pytest.importorskip(request.param).asarray(np.arange(1.0, 5.0))


def write(x):
    x[0] = -1


def write_and_copy(x):
    write(x)
    return x + 0


@pytest.mark.parametrize(
    ("signature", "kernel", "fault"),
    [
        ("(Tensor x) -> ()", write, "undeclared write to 'x': -1.0 instead of 1.0"),
        ("(Tensor(a) x) -> ()", write, "undeclared write"),
        ("(Tensor x) -> Tensor", lambda x: x, "undeclared alias: return 0 .* 'x'"),
        ("(Tensor x) -> Tensor", lambda x: x[1::2], "undeclared alias"),
        ("(Tensor x) -> Tensor[]", lambda x: [x + 1, x[:1]], "undeclared alias"),
        ("(Tensor x) -> (Tensor, Tensor)", lambda x: (x + 1,) * 2, "returns 0 and 1 share"),
        ("(Tensor(a) x) -> Tensor(a)", lambda x: x + 0, "missing alias"),
        ("(Tensor(a!) x) -> Tensor(a!)", write_and_copy, "missing alias"),
        ("(Tensor(a -> *) x) -> Tensor(a)[]", lambda x: [x[:1], x + 0], "missing alias"),
        ("(Tensor x) -> ()", lambda x: x + 1, "number of returns: expected None"),
        ("(Tensor x) -> (Tensor, Tensor)", lambda x: x[:2] + 1, "expected 2, got one"),
        ("(Tensor x) -> (Tensor, Tensor)", lambda x: (x + 1,), "expected 2, got 1"),
        ("(Tensor x) -> Tensor", lambda x: (x + 1, x + 2), "expected Tensor, got tuple"),
        ("(Tensor x) -> Tensor", lambda x: None, "expected Tensor, got NoneType"),
        ("(Tensor x) -> (Tensor, int)", lambda x: (x + 1, 2.5), "return 1: expected int"),
        ("(Tensor x) -> bool", lambda x: 1, "expected bool"),
        ("(Tensor x) -> int[]", lambda x: [1, "2"], r"expected int\[\]"),
    ],
)
def test_a_kernel_that_breaks_its_schema_is_caught(make, x, signature, kernel, fault):
    with pytest.raises(AssertionError, match=fault):
        opcheck(make(signature, kernel), (x,))
    assert x.tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("signature", "kernel"),
    [
        ("(Tensor x) -> Tensor", lambda x: x * float("nan")),
        ("(Tensor x) -> Tensor", lambda x: x.sum()),
        ("(Tensor(a!) x) -> ()", write),
        ("(Tensor(a!) x) -> Tensor(a!)", lambda x: write(x) or x),
        ("(Tensor(a) x) -> Tensor(a)", lambda x: x[:0]),
        ("(Tensor(a -> *) x) -> Tensor(a)[]", lambda x: [x[:1], x[1:]]),
        ("(Tensor x) -> (Tensor?, int, bool, float[])", lambda x: (None, 1, np.True_, [1, 0.5])),
    ],
)
def test_a_right_kernel_passes_and_the_arguments_are_unchanged(make, x, signature, kernel):
    opcheck(make(signature, kernel), (x,), reference=kernel)
    assert x.tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("reference", "fault"),
    [
        (lambda x: x + 1, r"4.0 instead of 3.0 at \(1,\) \(3 of 4 differ\)"),
        (lambda x: 2 * x[None], "shape"),
        (lambda x: np.float32([2, 4, 6, 8]), "dtype float64 instead of float32"),
        (lambda x: 2.0, "shape"),
    ],
)
def test_disagreement_with_the_reference_is_caught(make, x, reference, fault):
    op = make("(Tensor x) -> Tensor", lambda x: 2 * x)
    opcheck(op, (x,), reference=lambda x: np.asarray(x) * 2.000000001)
    with pytest.raises(AssertionError, match=f"disagrees with the reference: {fault}"):
        opcheck(op, (x,), reference=reference)


def test_what_is_written_is_compared_with_the_reference(make, x):
    op = make("(*, Tensor(a!) x) -> ()", lambda *, x: write(x))
    with pytest.raises(AssertionError, match="'x' disagrees"):
        opcheck(op, (), {"x": x}, reference=lambda x: None)


def test_a_write_inside_a_keyword_list_is_caught(make, x):
    op = make("(int n, *, Tensor[] xs) -> ()", lambda n, *, xs: write(xs[1]))
    with pytest.raises(AssertionError, match="write to 'xs': item 1"):
        opcheck(op, (1,), {"xs": [x + 1, x]})


def test_an_array_passed_as_input_and_output_may_be_written(make, x):
    op = make("(Tensor x, Tensor(a!) out) -> Tensor(a!)", lambda x, out: write(out) or out)
    opcheck(op, (x, x))
    with pytest.raises(AssertionError, match="write to 'out'"):
        opcheck(make("2(Tensor! x, Tensor out) -> ()", lambda x, out: write(out)), (x, x + 0))


def test_a_function_may_return_its_argument_but_must_declare_writes(namespace, x):
    opcheck(fd.op(lambda x: x, name=f"{namespace}::same"), (x,))
    opcheck(fd.op(write, name=f"{namespace}::declared", mutates="x"), (x,))
    with pytest.raises(AssertionError, match="undeclared write to 'rest'"):
        opcheck(fd.op(lambda n, *rest: write(rest[1]), name=f"{namespace}::f"), (1, x + 1, x))


def test_the_kernel_sees_the_strides_that_were_given(make, native):
    x = np.arange(12.0).reshape(3, 4)[::-1, ::2]
    opcheck(native.scale, (x, 3.0), reference=np.multiply)
    opcheck(make("(Tensor x) -> int[]", lambda x: x.strides), (x,), reference=lambda _: (-32, 16))


class OnlyDLPack:
    def __init__(self):
        self.values = np.ones(2)

    def __dlpack__(self, **options):
        return self.values.__dlpack__(**options)

    def __setitem__(self, index, value):
        self.values[index] = value


@pytest.mark.parametrize(
    "new",
    [
        OnlyDLPack,
        lambda: array.array("d", [1, 2]),
        lambda: np.ma.array([1.0, 2.0], mask=[False, True]),
        lambda: pytest.importorskip("scipy.sparse").csr_array(np.ones((2, 2))),
        lambda: pytest.importorskip("torch").ones(2, requires_grad=True).bfloat16(),
        lambda: pytest.importorskip("dask.array").ones(2),
    ],
)
def test_other_kinds_of_array_are_read(make, new):
    opcheck(make("(Tensor(a) x) -> Tensor(a)", lambda x: x), (new(),), reference=lambda x: x)
    with pytest.raises(AssertionError, match="undeclared write"):
        opcheck(make("2(Tensor x) -> ()", write), (new(),))
    with pytest.raises(AssertionError, match="undeclared alias"):
        opcheck(make("3(Tensor x) -> Tensor", lambda x: x), (new(),))


def test_immutable_arrays_have_values_but_no_aliases(make):
    x = pytest.importorskip("jax.numpy").ones(2)
    op = make("(Tensor x) -> Tensor", lambda x: x)
    opcheck(op, (x,))
    with pytest.raises(AssertionError, match="disagrees"):
        opcheck(op, (x,), reference=lambda x: x + 1)


def test_a_bad_use_is_a_type_error(op, new_backend):
    with pytest.raises(TypeError, match="takes an op"):
        opcheck(abs, (1,))
    with pytest.raises(TypeError, match="must be a tuple"):
        opcheck(op, np.ones(1))
    with pytest.raises(TypeError, match=op.name):
        opcheck(op, (1, 2))
    with pytest.raises(TypeError, match="cannot read"):
        opcheck(op, (new_backend()[1](),))


def test_a_dataclass_is_copied_and_a_write_to_it_is_seen(define):
    @dataclasses.dataclass(frozen=True)
    class State:
        total: object

    op, state = define("f(Any state) -> ()"), State(np.zeros(2))
    op.register("default", lambda state: state.total.fill(1))
    with pytest.raises(AssertionError, match="undeclared write to 'state'"):
        opcheck(op, (state,))
    assert not state.total.any()


def test_passing_a_default_checks_the_kernel_that_a_plain_call_runs(namespace):
    default = {}
    op = fd.op(lambda x, options=default: x + 1, name=f"{namespace}::f", dispatch_on="x")
    op.register("numpy", lambda x: x + 2)
    with pytest.raises(AssertionError, match="disagrees"):
        opcheck(op, (np.ones(2), default), reference=lambda x, options: x + 1)
