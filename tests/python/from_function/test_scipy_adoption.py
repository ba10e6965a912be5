"""A large existing API takes the decorator, and its callers see no change."""

import importlib
import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fastdispatch as fd

pytest.importorskip("scipy")

RANDOM = np.random.default_rng(0)
A, B = RANDOM.normal(size=(2, 4, 4))
POSITIVE = A @ A.T + np.eye(4)
U, V, W = RANDOM.uniform(1, 2, size=(3, 32))


def call(names, *args, **kwargs):
    module, *functions = names.split()
    return [pytest.param(module, each, args, kwargs, id=f"{module}.{each}") for each in functions]


CALLS = [
    *call("linalg inv det pinv norm svd svdvals qr rq lu lu_factor eig eigvals schur expm", A),
    *call("linalg sinm cosm polar hessenberg orth null_space bandwidth issymmetric", A),
    *call("linalg cholesky cho_factor eigh eigvalsh sqrtm ldl pinvh", POSITIVE),
    *call("linalg solve lstsq solve_triangular khatri_rao subspace_angles block_diag", A, B),
    *call("linalg toeplitz circulant hankel companion fiedler", [1, 2, 3]),
    *call("linalg hilbert pascal hadamard dft", 4),
    *call("linalg solve", a=POSITIVE, b=B, assume_a="pos"),
    *call("linalg norm", A, 1, keepdims=1),
    *call("fft fft ifft rfft irfft hfft dct idct dst fftshift", U),
    *call("fft fft2 ifft2 rfft2 fftn dctn", A, norm="ortho"),
    *call("fft fftfreq rfftfreq next_fast_len", 13),
    *call("stats gmean hmean skew kurtosis describe zscore sem iqr rankdata mode entropy", U),
    *call("stats variation shapiro normaltest jarque_bera boxcox median_abs_deviation", U),
    *call("stats pearsonr spearmanr kendalltau linregress ttest_ind ttest_rel wilcoxon", U, V),
    *call("stats mannwhitneyu ks_2samp wasserstein_distance energy_distance", U, V),
    *call("stats f_oneway kruskal levene bartlett friedmanchisquare", U, V, W),
    *call("stats skew moment sem", A, axis=1, keepdims=True),
    *call("stats ttest_1samp", U, popmean=1.5, alternative="less"),
]


def public_functions(module):
    for name in module.__all__:
        function = getattr(module, name)
        if inspect.isroutine(function):
            try:
                yield name, function, inspect.signature(function)
            except ValueError:
                continue


@pytest.fixture(scope="module")
def adopted():
    ops = {}
    for part in ("linalg", "fft", "stats"):
        for name, function, signature in public_functions(importlib.import_module(f"scipy.{part}")):
            first = [p.name for p in signature.parameters.values() if p.kind != p.VAR_KEYWORD][:1]
            ops[part, name] = fd.op(name=f"adopt_{part}::{name}", dispatch_on=first)(function)
    yield ops
    for op in ops.values():
        op.remove()


def test_every_public_function_keeps_its_signature_and_docs(adopted):
    assert len(adopted) > 250
    for (part, name), op in adopted.items():
        function = getattr(importlib.import_module(f"scipy.{part}"), name)
        assert str(inspect.signature(op)) == str(inspect.signature(function))
        assert op.__doc__ == function.__doc__


@pytest.mark.parametrize("is_layered", [False, True], ids=["direct", "layered"])
@pytest.mark.parametrize(("part", "name", "args", "kwargs"), CALLS)
def test_results_are_unchanged(adopted, layer, keep, is_layered, part, name, args, kwargs):
    expected = getattr(importlib.import_module(f"scipy.{part}"), name)(*args, **kwargs)
    if is_layered:
        keep(fd.fallback(layer, lambda op, args, kwargs: op.below(layer)(*args, **kwargs)))
        keep(fd.include(layer))
    result = adopted[part, name](*args, **kwargs)
    assert type(result) is type(expected)
    np.testing.assert_equal(result, expected)


def test_another_backend_takes_over_a_function(adopted, new_backend):
    backend, array = new_backend()
    inverse = adopted["linalg", "inv"]
    with inverse.register(backend, lambda a: "theirs"):
        assert inverse(array()) == "theirs"
        np.testing.assert_allclose(inverse(A) @ A, np.eye(4), atol=1e-12)


def test_a_seeded_function_gives_the_same_numbers_inside_a_profile(adopted):
    sketch = adopted["linalg", "clarkson_woodruff_transform"]
    with fd.profile():
        np.testing.assert_equal(sketch(A, 2, rng=0), sketch.__wrapped__(A, 2, rng=0))


def test_a_renamed_keyword_still_works(adopted):
    test = adopted["stats", "ks_2samp"]
    assert test(U, V, mode="exact") == test(U, V, method="exact")


def test_a_sample_of_scipys_own_tests_passes_with_its_functions_wrapped():
    script = Path(__file__).with_name("scipy_suite.py")
    command = [sys.executable, script, "--sample=150"]
    env = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    passed = [int(count) for count in re.findall(r"(\d+) pass,", done.stdout)]
    calls = re.findall(r"([\d,]+) calls of", done.stdout)
    assert (len(passed), len(set(passed)), len(calls)) == (3, 1, 2), done.stdout
    assert passed[0] > 200
