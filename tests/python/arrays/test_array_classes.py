"""What dispatch makes of an argument's class."""

import gc
import sys
import weakref

import numpy as np
import pytest

import fastdispatch as fd

WIDER = ["int", "SymInt", "float", "complex"]


@pytest.mark.parametrize("wanted", ["bool", *WIDER, "Scalar", "str"])
@pytest.mark.parametrize(
    ("name", "plain"),
    [("bfloat16", 2.0), ("float8_e5m2", 2.0), ("int4", 2), ("uint2", 2), ("complex32", 2 + 0j)],
)
def test_a_scalar_of_ml_dtypes_is_the_number_that_it_holds(define, wanted, name, plain):
    dtype = getattr(pytest.importorskip("ml_dtypes"), name, None) or pytest.skip(f"no {name}")
    op = define(f"f({wanted} x) -> Any")
    op.register("default", lambda x: (type(x), x))
    scalar = np.array([plain], dtype)[0]
    try:
        expected = op(plain)
    except TypeError:
        with pytest.raises(TypeError, match=name):
            op(scalar)
    else:
        assert op(scalar) == expected


def test_cpp_reads_a_bfloat16_scalar_as_a_tensor(kernels):
    x = np.array([1, 2], pytest.importorskip("ml_dtypes").bfloat16)
    np.testing.assert_array_equal(kernels.copy(x.max()), x[1, ...], strict=True)


def test_a_class_that_keeps_changing_runs_no_python(op, new_backend):
    key, cls = new_backend()
    op.register(key, id)
    x = cls()
    op(x)
    frames = []
    sys.setprofile(lambda frame, event, _: event == "call" and frames.append(frame))
    try:
        for cls.count in range(2000):  # from 3.13 it then has no version tags left
            op(x)
    finally:
        sys.setprofile(None)
    assert frames == []


def test_a_class_that_keeps_changing_is_still_followed(new_backend):
    (first, one), (second, other) = new_backend(), new_backend()
    cls = type("Changing", (one,), {})
    for cls.count in range(2000):
        assert fd.backend_of(cls()) == first
    cls.__bases__ = (other,)
    assert fd.backend_of(cls()) == second
    other.__fastdispatch_keys__ = fd.KeySet(first)
    assert fd.backend_of(cls()) == first
    del other.__fastdispatch_keys__
    fd.backend(first.name, types=cls)
    assert fd.backend_of(cls()) == first


def test_no_class_is_kept_alive():
    cls = type("Passing", (), {})
    fd.backend_of(cls())
    gone = weakref.ref(cls)
    del cls
    gc.collect()
    assert gone() is None
