"""However C++ writes to a torch tensor, autograd hears of it."""

import contextlib
import ctypes

import pytest

import fastdispatch as fd

torch = pytest.importorskip("torch")

WAYS = ["direct", "slice", "thread", "typed", "typed slice", "boxed"]
SLICES = ["slice", "slice_without_gil", "slice_twice", "slice_in_thread"]


@pytest.fixture(autouse=True)
def _nothing_stays_kept(kernels):
    yield
    kernels.drop_kept()


@contextlib.contextmanager
def noticed(x):
    """Saves x for a backward pass, which must fail after the block."""
    loss = (torch.ones(x.shape, requires_grad=True) * x).sum()
    yield
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("name", SLICES)
def test_a_view_shares_its_bases_counter(kernels, name):
    x = torch.ones(9)
    view = getattr(kernels, name)(x, 1)
    assert x._version == 0
    with noticed(x):
        kernels.clear_first([kernels.slice(view, 0)])
    assert x[:3].tolist() == [1, 0, 1]
    with noticed(view):
        x.add_(1)
    with noticed(x):
        view.add_(1)


def test_each_view_of_a_list_finds_its_own_base(kernels):
    xs = [torch.ones(2) for _ in range(20)]
    for count, view in enumerate(kernels.slice_each(xs, 1)):
        for _ in range(count):
            view.add_(1)
    assert [x._version for x in xs] == list(range(20))


def test_a_view_of_another_dtype_shares_the_counter(kernels):
    x = torch.ones(5)[1:]
    bits = kernels.bits_of(x)
    assert torch.equal(bits, x.view(torch.int16))
    with noticed(x):
        bits.zero_()


def test_a_view_of_a_parameter_shares_the_counter(kernels):
    x = torch.nn.Parameter(torch.ones(2))
    with noticed(x), torch.no_grad():
        kernels.slice(x, 0).zero_()


@pytest.mark.parametrize("layers", [(), ("tests.cpp",)])
@pytest.mark.parametrize("name", ["use", "use_without_gil"])
@pytest.mark.parametrize("way", WAYS)
def test_a_write_by_a_cpp_caller_is_noticed(kernels, way, name, layers):
    x = torch.ones(2)
    kernels.use(x)
    assert x._version == 0
    with noticed(x), fd.include(*layers):
        getattr(kernels, name)(x, way)
    assert (x.tolist(), x._version) == ([0, 1], 1)


@pytest.mark.parametrize("name", ["clear_and", "clear_without_gil_and"])
@pytest.mark.parametrize("ending", ["return", "decline", "throw", "throw anything"])
def test_a_write_is_noticed_however_the_kernel_ends(kernels, name, ending):
    x = torch.ones(2)
    with noticed(x), contextlib.suppress(ValueError, RuntimeError):
        getattr(kernels, name)(x, ending)
    assert x.tolist() == [0, 1]


def test_a_write_by_a_kernel_that_is_called_by_itself_is_noticed(kernels):
    x = torch.ones(2)
    with noticed(x):
        kernels.clear_first.kernel("default")([x])


def test_a_write_is_noticed_before_the_kernel_calls_python(cpp, define):
    op = define("look(Tensor x) -> ()")
    versions = []
    op.register("torch", lambda x: versions.append(x._version))
    cpp.write_and_call(op.name, torch.ones(1))
    assert versions == [1]


@pytest.mark.parametrize("keep", ["keep", "keep_slice", "keep_slice_in_thread"])
@pytest.mark.parametrize("way", ["direct", "slice", "typed", "typed slice", "boxed"])
def test_a_write_to_a_kept_tensor_is_noticed(kernels, keep, way):
    x = torch.ones(4)
    getattr(kernels, keep)(x)
    for _ in range(2):
        with noticed(x):
            kernels.use_kept(way)


def test_a_write_by_an_extensions_own_function_is_noticed(kernels, library_path):
    exchange = ctypes.PyDLL(str(library_path("arrays"))).exchange_kept
    exchange.argtypes, exchange.restype = [ctypes.c_float], ctypes.c_float
    x = torch.ones(2)
    kernels.keep(x)
    with noticed(x):
        assert exchange(5) == 1
    x.data = torch.full((2,), 7.0)
    assert (exchange(8), x.tolist()) == (7, [8, 7])


@pytest.mark.parametrize("way", ["direct", "slice", "typed", "typed slice"])
def test_a_tensor_that_cpp_made_and_kept_has_one_counter(kernels, way):
    kernels.keep_copy(torch.ones(2))
    first, second = kernels.get_kept(), kernels.get_kept()
    with noticed(first):
        kernels.use_kept(way)
    with noticed(first):
        second.add_(1)
    with noticed(first), torch.inference_mode():
        kernels.get_kept().add_(1)
    with noticed(first):
        kernels.slice_kept().add_(1)
    assert first.tolist() == [3, 3]


@pytest.mark.parametrize("way", ["direct", "slice", "typed"])
def test_a_write_to_numpys_memory_that_torch_was_handed_is_noticed(kernels, way):
    kernels.keep_slice_for_torch(torch.ones(2).numpy())
    x = kernels.get_kept()
    with noticed(x):
        kernels.use_kept(way)
    with noticed(x):
        kernels.get_kept().add_(1)
    assert x.tolist() == [1, 2]


def test_a_blob_shares_the_counter_of_a_tensor_that_it_overlaps(kernels):
    part = kernels.part_of_arena(torch.ones(1), 2, 2)
    with noticed(part):
        kernels.part_of_arena(part, 0, 8).add_(0)


@pytest.mark.filterwarnings("ignore")
def test_a_write_under_torch_compile_is_noticed(kernels):
    @torch.compile(backend="eager")
    def clear(x):
        kernels.clear_first([kernels.slice(x, 0)])

    x = torch.ones(2)
    with noticed(x):
        clear(x)
    with pytest.raises(BufferError, match="gradient"):
        clear(torch.ones(2, requires_grad=True))


def test_a_first_call_under_a_tracer_misleads_no_later_one(run_python, library_path):
    source = """
        import torch, warnings
        warnings.simplefilter("ignore")
        fd.load_library(sys.argv[1])
        copy = fd.ops["arrays::copy"]
        trace = lambda x: torch.jit.trace(lambda x: copy(x) + 0, x, check_trace=False)
        for run in (trace, trace, copy, trace):
            try:
                print(run(torch.ones(1, 1)).item())
            except BufferError:
                print("refused")
    """
    output = run_python(source, library_path("arrays")).split()
    assert output == ["refused", "refused", "1.0", "refused"]
