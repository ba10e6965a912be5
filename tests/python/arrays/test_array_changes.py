"""C++ follows an array that Python reshapes or moves, or else refuses."""

import weakref

import numpy as np
import pytest


def ones(library):
    xp = pytest.importorskip(library)
    return xp.ones((2, 3), dtype=xp.float32)


CHANGES = {
    "shrink": ("torch", lambda x: x.resize_(2)),
    "grow": ("torch", lambda x: x.resize_(100_000)),
    "transpose": ("torch", lambda x: x.t_()),
    "many dimensions": ("torch", lambda x: x.resize_((1,) * 8)),
    "data": ("torch", lambda x: setattr(x, "data", x.clone())),
    "set": ("torch", lambda x: x.set_(x.new_ones(4))),
    "offset": ("torch", lambda x: x.as_strided_((2,), (1,), 3)),
    "share": ("torch", lambda x: x.share_memory_()),
    "shape": ("numpy", lambda x: x.resize(3, 2, refcheck=False)),
    "resize": ("numpy", lambda x: x.resize(100_000, refcheck=False)),
}
each_change = pytest.mark.parametrize(("library", "change"), CHANGES.values(), ids=CHANGES)


@pytest.fixture(autouse=True)
def _nothing_stays_kept(kernels):
    yield
    kernels.drop_kept()


def change_and_mark(x, change):
    change(x)
    x[(0,) * x.ndim] = 7


@each_change
@pytest.mark.parametrize("name", ["use", "use_without_gil"])
@pytest.mark.parametrize("passed", [True, False])
def test_a_view_follows_a_python_kernel(kernels, define, library, change, name, passed):
    x = ones(library)
    op = define("change(Tensor(a!)[] xs) -> ()")
    op.register("default", lambda xs: change_and_mark(xs[0] if passed else x, change))
    way = "typed" if passed else "boxed"
    assert getattr(kernels, name)(x, way, op.name) == [*x.shape, 7]


@each_change
def test_a_kept_view_follows_changes_between_calls(kernels, library, change):
    x = ones(library)
    kernels.keep(x)
    assert kernels.use_kept() == [2, 3, 1]
    change_and_mark(x, change)
    assert kernels.use_kept() == [*x.shape, 7]
    kernels.use_kept("direct")
    assert x[(0,) * x.ndim] == 0


@each_change
def test_an_argument_is_followed_while_its_call_waits_for_python(kernels, define, library, change):
    x = ones(library)
    op = define("callback() -> ()")

    @op.register("default")
    def callback():
        assert kernels.use_kept() == [2, 3, 1]
        change_and_mark(x, change)
        assert kernels.use_kept() == [*x.shape, 7]

    kernels.keep_and_call(x, op.name)


def test_a_kept_array_that_became_read_only_is_not_written(kernels):
    x = ones("numpy")
    kernels.keep(x)
    x.flags.writeable = False
    for way in ("direct", "typed", "boxed"):
        with pytest.raises(BufferError, match="read-only"):
            kernels.use_kept(way)
    assert x.all()


def test_a_kept_tensor_that_came_to_need_a_gradient_is_refused(kernels):
    x = ones("torch")
    kernels.keep(x)
    kernels.use_kept()
    x.requires_grad_()
    with pytest.raises(BufferError, match="gradient"):
        kernels.use_kept()


def test_threads_read_a_kept_ndarray_without_the_gil(kernels):
    x = ones("numpy")
    kernels.keep(x)
    assert kernels.use_kept("thread") == [2, 3, 0]


@pytest.mark.parametrize("name", ["grow", "share"])
def test_a_view_that_cpp_made_follows_torchs_storage(kernels, name):
    x = ones("torch").flatten()
    view = kernels.slice(x, 0)
    kernels.keep_slice(x)
    change_and_mark(x, CHANGES[name][1])
    assert view.tolist() == [7, 1, 1]
    for use in (kernels.use_kept, kernels.get_kept):
        with pytest.raises(BufferError, match="resized or given other memory"):
            use()


def test_an_ndarray_that_cpp_made_of_torchs_memory_fixes_the_storage(kernels):
    x = ones("torch").flatten()
    kernels.keep_bits(x)
    assert type(kernels.get_kept()) is np.ndarray
    with pytest.raises(RuntimeError, match="not resizable"):
        x.resize_(100_000)


def test_a_view_that_cpp_made_keeps_its_base(kernels):
    x = np.arange(4, dtype=np.float32)
    base = weakref.ref(x)
    view = kernels.slice(x, 1)
    with pytest.raises(ValueError, match="cannot resize"):
        x.resize(100_000)
    del x
    assert (base() is not None, view.tolist()) == (True, [1, 3])
    del view
    assert base() is None


def test_an_ndarray_that_cpp_made_keeps_storage_that_torch_replaced(kernels):
    x = ones("torch")
    storage = weakref.ref(x.untyped_storage())
    kernels.keep_bits(x)
    view = kernels.get_kept()
    for _ in range(3):
        x.data = x.clone()
        with pytest.raises(BufferError, match="resized or given other memory"):
            kernels.use_kept()
    kernels.drop_kept()
    assert storage() is not None
    assert view.view(np.float32).tolist() == [1] * 6
    del view
    assert storage() is None


def test_a_call_with_no_tensors_goes_on_using_a_kept_one_while_it_views_another(kernels):
    class Producer:
        def __dlpack__(self, **options):
            return np.ones(1).__dlpack__(**options)

    x = ones("numpy")
    base = weakref.ref(x)
    kernels.keep(x)
    kernels.keep_also(Producer())
    view = kernels.slice_kept_after_another()
    kernels.drop_kept()
    del x
    assert base() is not None
    assert view.tolist() == [1]


@pytest.mark.parametrize("library", ["numpy", "torch"])
@pytest.mark.parametrize("is_kept", [False, True])
def test_a_view_that_a_kernels_thread_made_keeps_its_base(kernels, library, is_kept):
    x = ones(library).flatten()
    base = weakref.ref(x)
    if is_kept:
        kernels.keep(x)
        kernels.keep_slice_of_kept_in_thread()
    else:
        kernels.keep_slice_in_thread(x)
    del x
    assert base() is not None
    assert kernels.use_kept() == [3, 1]
    kernels.drop_kept()
    assert base() is None


@pytest.mark.parametrize("library", ["numpy", "torch"])
@pytest.mark.parametrize(("start", "size"), [(2, 6), (0, 4), (0, 8), (3, 2)])
def test_a_blob_may_reach_beyond_an_array_that_it_overlaps(kernels, library, start, size):
    part = kernels.part_of_arena(ones(library), 2, 2)
    assert kernels.part_of_arena(part, start, size).tolist() == list(range(start, start + size))


def test_a_read_only_part_does_not_make_a_larger_blob_read_only(kernels):
    part = kernels.part_of_arena(ones("numpy"), 2, 2)
    part.flags.writeable = False
    assert kernels.part_of_arena(part, 0, 8).flags.writeable


def test_a_view_of_a_read_only_array_is_read_only(kernels):
    assert not kernels.slice(np.frombuffer(bytes(16), np.float32), 0).flags.writeable


@pytest.mark.parametrize("name", ["shrink", "transpose", "data", "set", "shape"])
def test_python_cannot_reshape_a_tensor_that_cpp_made(kernels, define, name):
    library, change = CHANGES[name]
    op = define("change(Tensor(a!)[] xs) -> ()")
    kernels.keep_copy(ones(library))
    with op.register("default", lambda xs: change_and_mark(xs[0], lambda x: None)):
        assert kernels.use_kept("typed", op.name) == [2, 3, 7]
    op.register("default", lambda xs: change_and_mark(xs[0], change))
    with pytest.raises(BufferError, match="another shape or other memory"):
        kernels.use_kept("typed", op.name)
