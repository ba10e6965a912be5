"""Kernels and fallbacks named by ``"package.module:function"``, imported on their first call."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import reduce
from importlib import import_module
from typing import Any

from .. import _core
from .kernel_signature import Takes


class LazyKernel:
    """Stands for the function until C++ calls `load`. Calls then go to the function itself.

    ``slot`` names the registration in errors. ``fit`` says which parameters a function takes.
    """

    def __init__(self, path: str, slot: str, fit: Callable[[Callable[..., Any]], Takes]) -> None:
        self._module, _, attributes = path.partition(":")
        self._attributes = attributes.split(".")
        if not all(each.isidentifier() for each in (*self._module.split("."), *self._attributes)):
            raise ValueError(
                f"{slot} must be callable or a string such as 'package.module:function', "
                f"not {path!r}"
            )
        self.__qualname__ = path
        self._label = f"{path!r}, {slot}"
        self._fit = fit

    def load(self, may_import: bool) -> tuple[Callable[..., Any], Takes] | None:
        """Return the function and what it takes. Reports may not import, and never get an error."""
        if may_import:
            return self._find(import_module)
        try:
            return self._find(sys.modules.__getitem__)
        except (ImportError, _core.RegistrationError):
            return None

    def _find(self, get_module: Callable[[str], object]) -> tuple[Callable[..., Any], Takes]:
        try:
            found = reduce(getattr, self._attributes, get_module(self._module))
        except Exception as error:
            raise ImportError(
                f"cannot import {self._label}: {type(error).__name__}: {error}", name=self._module
            ) from error
        if not callable(found):
            raise _core.RegistrationError(
                f"{self._label}, must be callable, not {type(found).__name__}"
            )
        try:
            return found, self._fit(found)
        except _core.RegistrationError as error:
            raise _core.RegistrationError(f"{self._label}, does not fit: {error}") from None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._find(import_module)[0](*args, **kwargs)
