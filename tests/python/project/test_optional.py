"""Array libraries are optional, and a missing one names its extra."""

import tomllib
from pathlib import Path

import pytest

PROJECT = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text("utf-8"))


@pytest.mark.parametrize("module", ["fastdispatch", "fastdispatch.testing"])
def test_importing_imports_no_array_library(run_python, module):
    libraries = {"numpy", "scipy", "torch", "jax", "dask", "distributed", "cupy", "yaml"}
    assert run_python(f"import {module}; print({libraries} & set(sys.modules))") == "set()"


@pytest.mark.parametrize(
    ("missing", "use", "extra"),
    [
        ("dask", "import fastdispatch.dask", "dask"),
        ("numpy", "import fastdispatch.dask", "dask"),
        ("torch", "import fastdispatch.torch", "torch"),
        (
            "numpy",
            "from fastdispatch.testing import opcheck; opcheck(fd.op(abs), [bytearray(1)])",
            "testing",
        ),
    ],
)
def test_a_missing_library_names_the_extra(run_python, missing, use, extra):
    message = run_python(f"""
        sys.modules["{missing}"] = None
        try:
            {use}
        except ImportError as error:
            print(error)
    """)
    assert f'pip install ".[{extra}]"' in message
    assert extra in PROJECT["project"]["optional-dependencies"]
