"""A second copy of libfastdispatch in the process, as a wheel that bundles one would bring."""

import subprocess
import sys
from pathlib import Path

import pytest

from fastdispatch import _core

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="renames an ELF library")

NAME, RENAMED = b"libfastdispatch.so", b"libfastdispatc2.so"


def renamed(source, target):
    """Do what auditwheel does: change the library's name wherever it is spelled."""
    target.write_bytes(Path(source).read_bytes().replace(NAME, RENAMED))
    return str(target)


@pytest.fixture
def copy(tmp_path):
    original = Path(_core.__file__).parent / "lib" / NAME.decode()
    return renamed(original, tmp_path / RENAMED.decode())


def test_importing_after_another_copy_names_both(copy):
    code = f"import ctypes; ctypes.CDLL({copy!r}); import fastdispatch"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert done.returncode == 1
    error = done.stderr.splitlines()[-1]
    assert error.startswith("ImportError: this process has two copies")
    assert copy in error
    assert "libfastdispatch.so" in error


def test_a_library_linked_to_another_copy_registers_nothing(
    run_python, copy, library_path, tmp_path
):
    library = renamed(library_path("kernels"), tmp_path / "bundled.so")
    run_python(f"""
        import ctypes
        import fastdispatch as fd
        ctypes.CDLL({copy!r})
        for attempt in range(2):
            try:
                fd.load_library({library!r})
            except fd.RegistrationError as error:
                assert "two copies" in str(error) and {copy!r} in str(error), error
            else:
                raise AssertionError("the library loaded")
        assert len(fd.ops) == 0
        fd.load_library({str(library_path("kernels"))!r})
        assert len(fd.ops) > 0
    """)
