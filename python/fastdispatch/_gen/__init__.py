"""The binding generator behind ``python -m fastdispatch gen``."""

from pathlib import Path

from . import cpp, names, python
from .model import GeneratorError
from .output import write_files
from .reader import read_ops

__all__ = ["GeneratorError", "generate"]

_MAX_SHARDS = 256


def generate(source: Path, namespace: str, out: Path, shards: int, library: str | None) -> None:
    """Bring ``out`` up to date with ``source``, or raise `GeneratorError`."""
    if not names.is_namespace(namespace):
        raise GeneratorError(
            f"the namespace must be one ASCII name that C++ does not reserve, not {namespace!r}"
        )
    if not 1 <= shards <= _MAX_SHARDS:
        raise GeneratorError(f"the number of shards must be 1 to {_MAX_SHARDS}, not {shards}")
    try:
        ops = read_ops(source, namespace)
        files = cpp.render(ops, namespace, shards) | python.render(ops, namespace, library)
        write_files(out, files)
    except OSError as error:
        raise GeneratorError(f"{error.filename or out}: {error.strerror}") from error
