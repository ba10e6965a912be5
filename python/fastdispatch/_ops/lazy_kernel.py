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

    def load(self) -> tuple[Callable[..., Any], Takes]:
        """Import the function, and return it with what it takes."""
        return self._find(import_module, getattr)

    def peek(self) -> tuple[Callable[..., Any], Takes] | None:
        """Return the same if that runs none of the module's code and works, and else ``None``."""
        from inspect import getattr_static

        try:
            return self._find(sys.modules.__getitem__, getattr_static)
        except (ImportError, _core.RegistrationError):
            return None

    def _find(
        self, get_module: Callable[[str], object], get_attribute: Callable[[object, str], object]
    ) -> tuple[Callable[..., Any], Takes]:
        try:
            found = reduce(get_attribute, self._attributes, get_module(self._module))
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
        return self.load()[0](*args, **kwargs)

    def __repr__(self) -> str:
        return f"<kernel {self.__qualname__}>"
