"""Importing the libraries that only some features need."""

from importlib import import_module
from types import ModuleType


def require(module: str, extra: str) -> ModuleType:
    """Import ``module``. If it is missing, the `ImportError` names the extra that installs it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"this part of fastdispatch needs {module}, which cannot be imported ({error}). "
            f'In a clone of fastdispatch, run: pip install ".[{extra}]"',
            name=error.name,
        ) from error
