"""Loading the sources of ops and kernels: C++ libraries and Python modules."""

import importlib
import os

from .. import _core
from .._base.registration_log import loads, note, note_setting
from .kernels import kernels_of


def load_library(path: str | os.PathLike[str]) -> None:
    """Load a C++ kernel library and register all of it, or raise and register none of it.

    Loading it again does nothing. It is never unloaded.
    """
    before = _cpp_origins() if loads else None
    revoke = _core.load_library(os.fsencode(path))
    if before is not None:
        note_setting(os.path.realpath(path), revoke)
        for origin in _cpp_origins() - before:
            note(origin, None, undo=None)


def _cpp_origins() -> set[tuple[str, str, int]]:
    ops = filter(None, map(_core.OpIndex().get, _core.op_names()))
    kernels = (each for op in ops for each in kernels_of(op))
    return {(each.module, each.file, each.line) for each in kernels if each.function is None}


def load_source(source: str) -> None:
    """Import a module by its name, or load a kernel library by its path."""
    if os.path.isabs(source):  # noqa: PTH117 - pathlib is slow to import
        load_library(source)
    else:
        importlib.import_module(source)
