"""Kernels and fallbacks named by ``"package.module:function"``, imported on their first call."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from importlib import import_module
from typing import Any

from .. import _core
from .kernel_signature import parameters_taken


def lazy_kernel(path: str, slot: str, op: Any = None) -> Callable[..., Any]:
    """Return the callable to register for ``path``. With no ``op`` it is a fallback.

    It is a partial, which later turns to the function itself. So the registration never moves, and
    a call costs one more jump in C and no Python frame.
    """
    module, _, attributes = path.partition(":")
    if not all(each.isidentifier() for each in (*module.split("."), *attributes.split("."))):
        raise ValueError(
            f"{slot} must be callable or a string such as 'package.module:function', not {path!r}"
        )

    def find() -> Callable[..., Any]:
        try:
            found: object = reduce(getattr, attributes.split("."), import_module(module))
        except Exception as error:
            raise ImportError(
                f"cannot import {path!r}, {slot}: {type(error).__name__}: {error}", name=module
            ) from error
        if not callable(found):
            raise _core.RegistrationError(
                f"{path!r}, {slot}, must be callable, not {type(found).__name__}"
            )
        return found

    def fit(function: Callable[..., Any]) -> tuple[Callable[..., Any], tuple[object, ...]]:
        """Return what the partial is to call, and the arguments that it puts first."""
        try:
            takes = None if op is None else parameters_taken(op.name, op._shape, function)
        except _core.RegistrationError as error:
            raise _core.RegistrationError(f"{path!r}, {slot}, does not fit: {error}") from None
        if takes is None:
            return function, ()
        return _core.call_taking, (op, function, bytes(takes))

    def first_call(*args: object, **kwargs: object) -> object:
        # No lock of ours is held, so none can deadlock with the import lock. Threads that race
        # here all adopt the first one's result.
        function = find()
        target, leading = own.setdefault("_resolved", fit(function))
        own["__code__"] = getattr(function, "__code__", None)  # for explain to locate
        kernel.__setstate__((target, leading, None, own))
        return kernel(*args, **kwargs)

    kernel: Any = partial(first_call)
    own = vars(kernel)
    # A partial only borrows its function during a call, so one that it gives up is kept alive.
    own.update(__qualname__=path, _first_call=first_call)
    return kernel  # type: ignore[no-any-return]
