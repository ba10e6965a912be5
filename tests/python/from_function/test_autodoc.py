"""A library that turns its functions into ops keeps its Sphinx pages."""

import os
import subprocess
import sys

import pytest

LIBRARY = '''
import fastdispatch as fd

{decorator}
def blur(image, /, sigma: float = 1.5, *, mode: str = "edge") -> object:
    """Blur an image."""

class Filter:
    """A filter."""

    {decorator}
    def apply(self, image, times: int = 2):
        """Apply it."""
'''
PAGE = """
.. automodule:: imaging
   :members:

.. autofunction:: imaging.blur
   :no-index:
"""


def page_of(folder, decorator):
    folder.mkdir()
    (folder / "imaging.py").write_text(LIBRARY.format(decorator=decorator))
    (folder / "index.rst").write_text(PAGE)
    flags = ["-qWC", "-btext", "-Dextensions=sphinx.ext.autodoc"]
    subprocess.run(
        [sys.executable, "-m", "sphinx", *flags, folder, folder / "site"],
        env=os.environ | {"PYTHONPATH": str(folder)},
        timeout=120,
        check=True,
    )
    return (folder / "site/index.txt").read_text("utf-8")


def test_autodoc_shows_an_op_as_it_shows_its_function(tmp_path):
    pytest.importorskip("sphinx")
    page = page_of(tmp_path / "op", "@fd.op")
    assert page.count("blur(image, /, sigma: float = 1.5, *, mode: str = 'edge') -> object") == 2
    assert page == page_of(tmp_path / "plain", "")
