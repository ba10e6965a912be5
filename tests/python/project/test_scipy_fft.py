"""examples/scipy_fft stands in for scipy.fft, by SciPy's own tests and call by call."""

import importlib
import inspect
import itertools
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

scipy_fft = pytest.importorskip("scipy.fft")

EXAMPLE = Path(__file__).resolve().parents[3] / "examples" / "scipy_fft"
NAMES = [f"{kind}fft{rank}" for kind in ("", "i", "r", "ir", "h", "ih") for rank in ("", "2", "n")]
X = np.random.default_rng(0).normal(size=(3, 4, 6))


def load(module):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(EXAMPLE)
        return importlib.import_module(module)


@pytest.fixture
def front():
    load("fft_numpy")
    front = load("fft_front")
    yield front
    front.set_global_backend("scipy")


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    load("fft_torch")
    return torch


@pytest.fixture
def who_runs(front):
    layer = load("fft_numpy").LAYER
    with front.fft.register(layer, lambda x: "numpy", backend="numpy", override=True):
        yield lambda: "numpy" if isinstance(front.fft(X), str) else "scipy"


def run_python(*arguments):
    command = [sys.executable, *arguments]
    return subprocess.run(
        command, cwd=EXAMPLE, capture_output=True, text=True, timeout=300, check=False
    )


@pytest.mark.parametrize("backend", ["scipy", "numpy"])
def test_scipys_own_tests_pass_through_the_front(backend):
    done = run_python("run_scipy_tests.py", "--backend", backend)
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(re.search(r"(\d+) passed", done.stdout)[1]) > 100
    assert set(re.findall(r"^  (\w+) +\d+$", done.stdout, re.MULTILINE)) == set(NAMES)
    by_numpy, by_scipy = map(int, re.search(r"took (\d+), and SciPy (\d+)", done.stdout).groups())
    assert (by_numpy > 0) == (backend == "numpy")
    assert by_scipy > 0


def test_the_runner_fails_a_call_that_goes_around_the_front():
    done = run_python(
        "-c",
        "from scipy.fft import fft; import run_scipy_tests as r\n"
        "r.put_the_front_in_scipy(); fft([1])",
    )
    assert "AssertionError: fft went through uarray" in done.stderr


@pytest.mark.parametrize("name", NAMES)
def test_the_signature_is_scipys(front, name):
    assert inspect.signature(getattr(front, name)) == inspect.signature(getattr(scipy_fft, name))


def outcome(function, *args, **kwargs):
    try:
        return function(*args, **kwargs)
    except (TypeError, ValueError, IndexError, NotImplementedError) as error:
        return repr(error)


def assert_same(got, expected):
    if isinstance(expected, str):
        assert got == expected
    else:
        np.testing.assert_allclose(got, expected, atol=1e-4, strict=True)


@pytest.mark.parametrize("backend", ["scipy", "numpy"])
@pytest.mark.parametrize("name", NAMES)
def test_odd_and_bad_calls_get_scipys_result_or_error(front, name, backend):
    arrays = [X.astype(dtype) for dtype in ("f2", "f4", "f8", ">f8", "c8", "i4")]
    arrays += [X + 1j, X[..., :1], X[:0], np.array(1.0), list(X), X.tolist()]
    sizes = [None, 1, 5, 0, 2.0, (5, 3), (2, 1), (-1, 4)]
    axes = [None, -1, 0, 3, (), (1,), (2, 0), (0, -3)]
    options = [{"norm": "ortho"}, {"norm": "x"}, {"workers": 0}, {"workers": 2}, {"plan": 1}]
    calls = [(args, {}) for args in itertools.product(arrays, sizes, axes)]
    calls += [((X,), kwargs) for kwargs in options]
    for args, kwargs in calls:
        with front.set_backend(backend):
            got = outcome(getattr(front, name), *args, **kwargs)
        assert_same(got, outcome(getattr(scipy_fft, name), *args, **kwargs))


@pytest.mark.parametrize("name", NAMES)
def test_a_tensor_gets_scipys_values_as_a_tensor(front, torch, name):
    shapes = [(), (5, 0)] if name.endswith("fft") else [(), ((5, 3), (2, 0)), (5, 1)]
    arrays = [X.astype(dtype) for dtype in ("f2", "f4", "f8", "i4")]
    if not name.startswith(("rfft", "ihfft")):
        arrays.append(X + 1j * X[::-1])
    for x, args, norm in itertools.product(arrays, shapes, [None, "forward"]):
        got = getattr(front, name)(torch.from_numpy(x), *args, norm=norm)
        assert_same(got.numpy(force=True), getattr(scipy_fft, name)(x, *args, norm=norm))


def test_a_tensor_keeps_its_gradient_with_the_numpy_layer_on(front, torch):
    x = torch.ones(4, requires_grad=True)
    with front.set_backend("numpy"):
        front.fft(x)[0].real.backward()
    assert x.grad.tolist() == [1, 1, 1, 1]


def test_workers_are_refused_for_a_tensor(front, torch):
    with pytest.raises(ValueError, match="set_num_threads"):
        front.fft(torch.ones(4), workers=2)


def test_the_innermost_choice_of_backend_wins(front, who_runs):
    assert who_runs() == "scipy"
    with front.set_backend("numpy"):
        for inner in (front.skip_backend("numpy"), front.set_backend("scipy")):
            with inner:
                assert who_runs() == "scipy"
            assert who_runs() == "numpy"
    assert who_runs() == "scipy"


def test_only_the_global_backend_reaches_other_threads(front, who_runs):
    with ThreadPoolExecutor(1) as pool:
        with front.set_backend("numpy"):
            assert pool.submit(who_runs).result() == "scipy"
        front.set_global_backend("numpy")
        with front.skip_backend("numpy"):
            assert (who_runs(), pool.submit(who_runs).result()) == ("scipy", "numpy")
        front.set_global_backend("scipy")
        assert pool.submit(who_runs).result() == "scipy"


@pytest.mark.parametrize("choose", ["set_backend", "skip_backend", "set_global_backend"])
def test_an_unknown_backend_is_refused_and_changes_nothing(front, who_runs, choose):
    front.set_global_backend("numpy")
    with pytest.raises(ValueError, match=r"'fftw' is not an opt-in FFT backend.*'numpy'"):
        getattr(front, choose)("fftw")
    assert who_runs() == "numpy"
