"""One C++ kernel for NumPy, torch, JAX, DLPack objects and buffers."""

import array
import contextlib
import ctypes
import sys
import time

import numpy as np
import pytest

import fastdispatch as fd

GRID = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


@pytest.fixture(params=["numpy", "torch", "jax.numpy"])
def xp(request):
    return pytest.importorskip(request.param)


class Versioned:
    def __init__(self, data):
        self.data = data

    def __dlpack__(self, **options):
        return self.data.__dlpack__(**options)


class Legacy(Versioned):
    def __dlpack__(self, stream=None):
        return self.data.__dlpack__(stream=stream)


LAYOUTS = {
    "contiguous": lambda xp, x: x,
    "transposed": lambda xp, x: xp.swapaxes(x, 0, 2),
    "strided": lambda xp, x: x[1:, ::2, 1::2],
    "reversed": lambda xp, x: xp.flip(x, (0, 2)),
    "broadcast": lambda xp, x: xp.broadcast_to(x[0, 0], (3, 4)),
    "0-d": lambda xp, x: x[1, 1, 1, ...],
    "empty": lambda xp, x: x[:0],
    "many dimensions": lambda xp, x: x.reshape((2,) + (1,) * 8 + (12,)),
}


@pytest.mark.parametrize("op", ["copy", "copy_without_gil"])
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_every_layout_is_read_and_comes_back_in_the_callers_type(kernels, xp, layout, op):
    x = layout(xp, xp.asarray(GRID))
    out = getattr(kernels, op)(x)
    assert type(out) is type(x)
    np.testing.assert_array_equal(np.asarray(out), np.asarray(x), strict=True)


@pytest.mark.parametrize(
    "name",
    ["bool", "int8", "uint16", "int32", "float16", "complex64", "bfloat16", "float8_e4m3fn"],
)
def test_dtypes_keep_their_names_and_values(kernels, native, xp, name):
    dtype = getattr(xp, name, None) or getattr(pytest.importorskip("ml_dtypes"), name)
    x = xp.asarray([1, 0, 1], dtype=dtype)
    out = kernels.copy(x)
    assert (native.layout(x)[2], out.dtype, out.tolist()) == (name, x.dtype, [1, 0, 1])


def test_no_array_is_copied(kernels, xp):
    x = xp.asarray(GRID)
    assert kernels.address(x) == np.asarray(x).ctypes.data


@pytest.mark.parametrize("layered", [False, True])
def test_lists_optionals_strings_and_several_results(kernels, xp, layered):
    a, b = xp.asarray([1, 2]), xp.asarray([0.5])
    with fd.include("tests.cpp") if layered else contextlib.nullcontext():
        copies, other, text = kernels.mixed([a, b], b, "é")
        assert kernels.mixed([], None, "") == ([], None, "!")
    assert [(type(x), x.tolist()) for x in (*copies, other)] == [
        (type(x), x.tolist()) for x in (a, b, b)
    ]
    assert text == "é!"


OTHERS = {
    "scalar": (np.float32(1.5), np.array(1.5, np.float32)),
    "bool scalar": (np.True_, np.array(True)),
    "complex scalar": (np.complex128(1j), np.array(1j)),
    "array.array": (array.array("h", [1, -2]), np.array([1, -2], np.int16)),
    "bytes": (b"ab", np.array([97, 98], np.uint8)),
    "no bytes": (b"", np.array([], np.uint8)),
    "ctypes": ((ctypes.c_double * 2)(1, 2), np.array([1.0, 2.0])),
    "ctypes bytes": ((ctypes.c_uint8 * 2)(1, 2), np.array([1, 2], np.uint8)),
    "ctypes longs": ((ctypes.c_long * 2)(1, 2), np.array([1, 2], "l")),
    "reversed memoryview": (memoryview(GRID[::-1, :, ::-2]), GRID[::-1, :, ::-2]),
    "versioned": (Versioned(GRID.T), GRID.T),
    "legacy": (Legacy(GRID), GRID),
}


@pytest.mark.parametrize(("x", "expected"), OTHERS.values(), ids=OTHERS)
def test_buffers_and_dlpack_objects_are_read(kernels, x, expected):
    np.testing.assert_array_equal(kernels.copy(x), expected, strict=True)


def test_another_producer_with_the_exchange_api_is_read(kernels):
    tvm_ffi = pytest.importorskip("tvm_ffi")
    np.testing.assert_array_equal(kernels.copy(tvm_ffi.from_dlpack(GRID)), GRID, strict=True)


def of_fields(kind, field, **settings):
    return (type("Record", (kind,), {**settings, "_fields_": [("a", field), ("b", field)]}) * 2)()


REFUSED = {
    "masked": (np.ma.array([1.0], mask=[True]), "subclass of ndarray"),
    "swapped array": (np.ones(1, np.dtype(float).newbyteorder()), "byte order"),
    "swapped buffer": (memoryview(np.ones(1, np.dtype(float).newbyteorder())), "byte order"),
    "date": (np.datetime64(1, "s"), "dtype"),
    "records": (memoryview(np.zeros(2, "f8,i4")), "format"),
    "unions": (of_fields(ctypes.Union, ctypes.c_double), "union"),
    "small unions": (of_fields(ctypes.Union, ctypes.c_int8), "union"),
    "view of unions": (memoryview(of_fields(ctypes.Union, ctypes.c_double)), "format"),
    "packed": (
        of_fields(ctypes.Structure, ctypes.c_int32, _pack_=1, _layout_="ms"),
        "DLPack lacks",
    ),
    "failing producer": (Versioned(np.array(["a"])), "DLPack"),
    "no array": (object(), "neither"),
}


@pytest.mark.parametrize(("x", "reason"), REFUSED.values(), ids=REFUSED)
def test_an_array_with_no_view_is_named_or_declined(kernels, x, reason):
    with pytest.raises(BufferError, match=rf"arrays::mixed\(\): argument 'y': .*{reason}"):
        kernels.mixed([], x, "")
    with pytest.raises(BufferError, match=rf"copy_without_gil\(\): argument 'x': .*{reason}"):
        kernels.copy_without_gil(x)
    with pytest.raises(fd.DispatchError):
        kernels.if_viewable(x)


def test_an_interrupt_in_a_producer_is_not_taken_for_a_refusal(kernels):
    class Interrupted:
        def __dlpack__(self, **options):
            raise KeyboardInterrupt

    assert kernels.if_viewable(GRID) is True
    with pytest.raises(KeyboardInterrupt):
        kernels.if_viewable(Interrupted())


def test_an_unaligned_buffer_has_no_typed_data(native):
    with pytest.raises(BufferError, match=r"native::first\(\): argument 'x'.*not aligned"):
        native.first(memoryview(bytearray(17))[1:].cast("d"))


EMPTY = {
    "array.array": lambda: array.array("f"),
    "buffer": lambda: memoryview(bytearray(9))[1:].cast("d")[:0],
    "numpy": lambda: np.frombuffer(bytearray(9), offset=1)[:0],
    "dlpack": lambda: Versioned(np.frombuffer(bytearray(9), offset=1)[:0]),
    "torch": lambda: pytest.importorskip("torch").ones(3)[1:1],
}


@pytest.mark.parametrize("make", EMPTY.values(), ids=EMPTY)
def test_an_empty_array_has_a_null_pointer_and_so_is_aligned(kernels, make):
    assert kernels.address(make()) == 0


def test_a_claimed_subclass_is_read_and_rebuilt(kernels, unique):
    cls = type("Mine", (np.ndarray,), {})
    fd.backend(unique(), types=cls, from_dlpack=lambda x: np.from_dlpack(x).view(cls))
    out = kernels.copy(GRID.view(cls))
    assert (type(out), out.tolist()) == (cls, GRID.tolist())


@pytest.fixture
def exported(kernels, unique):
    """What a backend's from_dlpack is given for a view of [0, 1, 2, 3]."""
    cls = type("Mine", (Versioned,), {})
    fd.backend(unique(), types=cls, from_dlpack=lambda x: x)
    return kernels.slice(cls(np.arange(4, dtype=np.float32)), 1)


def test_an_export_goes_to_no_other_device(exported):
    exported.__dlpack__(dl_device=exported.__dlpack_device__())
    for device in [(2, 0), (1, 1)]:
        with pytest.raises(BufferError, match="cannot be exported"):
            exported.__dlpack__(dl_device=device)
    with pytest.raises(TypeError, match="pair of integers"):
        exported.__dlpack__(dl_device="cuda")


@pytest.mark.parametrize(("copy", "expected"), [(True, [1, 3]), (False, [0, 0]), (None, [0, 0])])
def test_an_export_is_a_copy_only_when_asked(exported, copy, expected):
    np.from_dlpack(exported, copy=copy)[...] = 0
    assert np.from_dlpack(exported, copy=True).tolist() == expected


@pytest.mark.parametrize("wrap", [np.asarray, Versioned, memoryview])
def test_writes_reach_the_callers_memory(kernels, wrap):
    x = np.ones(2)
    kernels.clear_first([wrap(x)])
    assert x.tolist() == [0, 1]


READ_ONLY = {
    "numpy": lambda x: np.broadcast_to(x, (2,)),
    "versioned": lambda x: Versioned(np.broadcast_to(x, (2,))),
    "legacy": Legacy,
    "buffer": lambda x: memoryview(x).toreadonly(),
    "scalar": lambda x: x[0],
    "jax": lambda x: pytest.importorskip("jax.numpy").asarray(x),
    "expanded torch": lambda x: pytest.importorskip("torch").asarray(x).expand(2, 2),
}


@pytest.mark.parametrize("wrap", READ_ONLY.values(), ids=READ_ONLY)
def test_a_read_only_array_is_refused_before_anything_is_written(kernels, wrap):
    first, second = np.ones(2), np.ones(2)
    with pytest.raises(BufferError, match=r"clear_first\(\): argument 'xs\[1\]'.*read-only"):
        kernels.clear_first([first, wrap(second)])
    assert first.tolist() == second.tolist() == [1, 1]


@pytest.mark.parametrize("way", ["typed", "boxed", "layer"])
def test_a_read_only_array_is_refused_behind_cpp_too(kernels, way):
    x = np.broadcast_to(np.float32(1), (2,))
    with (
        pytest.raises(BufferError, match="read-only"),
        fd.include(*["tests.cpp"] * (way == "layer")),
    ):
        kernels.clear_first([x]) if way == "layer" else kernels.use(x, way)
    assert x.tolist() == [1, 1]


def test_views_are_released_with_the_call(kernels):
    data, x = bytearray(2), np.ones(1)
    count = sys.getrefcount(x)
    kernels.copy(data), kernels.copy(Versioned(x)), kernels.copy(Legacy(x))
    data.append(0)  # refused while the buffer is lent
    assert sys.getrefcount(x) == count


def test_threads_agree_on_one_view_and_may_drop_it(kernels):
    data = np.ones(4)

    class Slow:
        def __dlpack__(self, **options):
            time.sleep(0.005)
            return data[starts.pop() :].__dlpack__(**options)

    starts = [0, 1, 2, 3]  # threads without a GIL cannot share a generator
    count = sys.getrefcount(data)
    kernels.keep(Slow())
    assert len(set(kernels.view_kept_in_threads())) == 1
    assert sys.getrefcount(data) == count


@pytest.mark.parametrize("way", ["direct", "layer", "typed"])
@pytest.mark.parametrize(("name", "expected"), [("holding", True), ("releasing", False)])
def test_the_gil_is_released_however_the_kernel_is_reached(kernels, way, name, expected):
    probe = ctypes.cast(ctypes.pythonapi.PyGILState_Check, ctypes.c_void_p).value
    for x in (GRID, Versioned(GRID), object()):
        if way == "typed":
            assert kernels.call_typed(f"arrays::{name}", x, probe) is expected
            continue
        with fd.include("tests.cpp") if way == "layer" else contextlib.nullcontext():
            assert getattr(kernels, name)(x, probe) is expected


@pytest.mark.parametrize(
    ("kind", "error"),
    [
        ("invalid_argument", ValueError),
        ("domain_error", ValueError),
        ("length_error", ValueError),
        ("range_error", ValueError),
        ("out_of_range", IndexError),
        ("overflow_error", OverflowError),
        ("logic_error", RuntimeError),
    ],
)
def test_standard_exceptions_become_the_fitting_ones(kernels, kind, error):
    with pytest.raises(error, match=kind) as caught:
        kernels.fail(kind)
    assert caught.type is error


@pytest.mark.parametrize("name", ["twice", "twice_without_gil"])
def test_a_typed_kernel_guards_a_symbolic_integer_once(kernels, name):
    guards = []

    class Size(fd.SymInt):
        def guard(self):
            guards.append(self)
            return 21

    assert (getattr(kernels, name)(Size()), len(guards)) == (42, 1)
