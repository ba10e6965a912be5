"""What a C++ kernel must not do to a torch tensor."""

import contextlib
import warnings
import weakref

import pytest

import fastdispatch as fd

torch = pytest.importorskip("torch")


def fake(x):
    return torch._subclasses.FakeTensorMode().from_tensor(x)


REFUSED = {
    "leaf": (lambda x: x.requires_grad_(), "gradient"),
    "result": (lambda x: x.requires_grad_() * 2, "gradient"),
    "parameter": (torch.nn.Parameter, "gradient"),
    "view of what later needs a gradient": (lambda x: (x[1:], x.requires_grad_())[0], "gradient"),
    "conjugate": (lambda x: (x * 1j).conj(), "conjugate"),
    "negative": (lambda x: (x * 1j).conj().imag, "negative"),
    "sparse": (lambda x: x.to_sparse(), "sparse"),
    "meta": (lambda x: x.to("meta"), "meta"),
    "fake": (fake, "__torch_dispatch__"),
    "zero": (lambda x: torch._efficientzerotensor(3)[1:], "no memory"),
    "int4": (lambda x: x.view(torch.int4), "dtype"),
    "uint1": (lambda x: x.view(torch.uint1), "dtype"),
    "quantized": (lambda x: torch.quantize_per_tensor(x, 1.0, 0, torch.qint8), "dlpack"),
}


@pytest.mark.parametrize(("make", "reason"), REFUSED.values(), ids=REFUSED)
def test_a_tensor_that_is_more_than_its_memory_is_refused(kernels, make, reason):
    with warnings.catch_warnings(action="ignore"):
        x = make(torch.ones(3))
    with pytest.raises(BufferError, match=rf"arrays::copy\(\): argument 'x': .*{reason}.*\Z"):
        kernels.copy(x)
    with pytest.raises(fd.DispatchError):
        kernels.if_viewable(x)


@pytest.mark.filterwarnings("ignore")
def test_every_dtype_is_kept_or_refused(kernels):
    for dtype in {each for each in vars(torch).values() if isinstance(each, torch.dtype)}:
        x = torch.zeros(16, dtype=torch.uint8).view(dtype)
        for _ in range(2):  # the second call takes the short way
            with contextlib.suppress(BufferError):
                assert kernels.copy(x).dtype == dtype


def test_the_negative_bit_is_seen_in_inference_mode(kernels):
    with torch.inference_mode(), pytest.raises(BufferError, match="negative"):
        kernels.copy((torch.ones(1) * 1j).conj().imag)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forward_gradient_is_not_lost(kernels):
    forward = torch.autograd.forward_ad
    with forward.dual_level(), pytest.raises(BufferError, match="forward-mode"):
        kernels.copy(forward.make_dual(torch.ones(1), torch.ones(1)))


def test_a_batched_tensor_is_refused(kernels):
    with pytest.raises(BufferError, match="argument 'x'"):
        torch.vmap(lambda x: kernels.copy(x))(torch.ones(2, 2))  # noqa: PLW0108


def test_a_kernel_serves_as_the_forward_of_an_autograd_function(kernels):
    class Copy(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: kernels.copy(x))
        backward = staticmethod(lambda ctx, gradient: gradient)

    x = torch.tensor([3.0], requires_grad=True)
    (Copy.apply(x) ** 2).sum().backward()
    assert x.grad.tolist() == [6]


@pytest.mark.parametrize("layers", [(), ("tests.cpp",)])
def test_autograd_notices_a_write(kernels, layers):
    x = torch.ones(2)
    loss = (torch.ones(2, requires_grad=True) * x).sum()
    kernels.copy(x)
    assert x._version == 0
    with fd.include(*layers):
        kernels.clear_first([x])
    assert x.tolist() == [0, 1]
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


KINDS = {"plain": lambda x: x, "parameter": torch.nn.Parameter}


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
@pytest.mark.parametrize("replace", [torch.Tensor.set_, lambda x: setattr(x, "data", x.clone())])
def test_a_view_keeps_its_storage_alive(kernels, kind, replace):
    x = kind(torch.ones(3))
    storage = weakref.ref(x.untyped_storage())
    alive = []

    class Replacing:  # C++ views it after x
        def __dlpack__(self, **options):
            replace(x)
            alive.append(storage() is not None)
            return torch.ones(1).__dlpack__(**options)

    with torch.no_grad():
        kernels.mixed([x], Replacing(), "")
    assert (alive, storage()) == ([True], None)


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
@pytest.mark.parametrize("size", [0, 3])
@pytest.mark.parametrize("outcome", [None, NotImplemented, KeyError])
def test_a_view_follows_memory_that_a_python_kernel_moved(cpp, define, kind, size, outcome):
    op = define("grow(Tensor(a!) x) -> ()")

    @op.register("torch")
    def grow(x):
        x.data = x.data.resize_(1_000_000)
        if outcome is KeyError:
            raise KeyError
        return outcome

    x = kind(torch.ones(size))
    before = x.data_ptr()
    with torch.no_grad():
        assert cpp.address_after(op.name, x) == x.data_ptr() != before


@pytest.mark.parametrize("second", [0, 1])
def test_a_view_stays_while_its_memory_does(cpp, define, second):
    op = define("nothing(Tensor x) -> ()")
    op.register("torch", lambda x: None)
    assert cpp.size_across(op.name, torch.ones(5, second, 1, 1, 1, 1, 1)) == 5


def test_autograd_notices_a_write_to_memory_that_moved_afterwards(cpp, define):
    op = define("move(Tensor x) -> ()")
    op.register("torch", lambda x: [x.untyped_storage().resize_(1 << 20), None][1])
    x = torch.ones(3)
    loss = (torch.ones(3, requires_grad=True) * x).sum()
    cpp.write_and_call(op.name, x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
@pytest.mark.parametrize("size", [0, 4, 399])
@pytest.mark.parametrize("part", [lambda x: x[5:], lambda x: x[1::7], lambda x: x.view(4, 25).T])
def test_a_tensor_must_lie_in_its_storage(kernels, kind, part, size):
    x = kind(part(torch.ones(100)))
    with torch.no_grad():
        assert kernels.address(x) == x.data_ptr()
        x.untyped_storage().resize_(size)
        with pytest.raises(BufferError, match=r"argument 'x'.*(too small|no memory)"):
            kernels.address(x)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("step", [lambda x: x, lambda x: x + 1], ids=["input", "intermediate"])
def test_jit_trace_does_not_record_a_result_as_a_constant(kernels, step):
    x = torch.ones(2)
    kernels.copy(x)
    with pytest.raises(BufferError, match=r"torch\.jit\.trace"):
        torch.jit.trace(lambda x: kernels.copy(step(x)) + 0, x, check_trace=False)
    assert kernels.copy(x).tolist() == [1, 1]


@pytest.mark.parametrize("pre_dispatch", [False, True])
@pytest.mark.parametrize("step", [lambda x: x, lambda x: x + 1], ids=["input", "intermediate"])
def test_make_fx_does_not_record_a_result_as_a_constant(kernels, step, pre_dispatch):
    from torch.fx.experimental.proxy_tensor import make_fx

    x = torch.ones(2)
    kernels.copy(x)
    with pytest.raises(BufferError, match="make_fx"):
        make_fx(lambda x: kernels.copy(step(x)) + 0, pre_dispatch=pre_dispatch)(x)
    assert kernels.copy(x).tolist() == [1, 1]


def test_constant_memory_is_not_handed_to_torch(kernels):
    with pytest.raises(BufferError, match=r"constant_like.*read-only"):
        kernels.constant_like(torch.ones(1))


def test_a_dtype_that_torch_lacks_is_an_error(kernels):
    x = pytest.importorskip("numpy").ones(1, pytest.importorskip("ml_dtypes").float8_e3m4)
    with pytest.raises(RuntimeError, match="Unsupported"):
        kernels.mixed([x], torch.ones(1), "")
