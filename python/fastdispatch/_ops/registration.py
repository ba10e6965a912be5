"""Registrations, and the two forms that make them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self, TypeVar, final, overload

from .. import _core
from .._base.keys import Key
from .._base.origin import caller_frame, origin_of
from .._base.registration_log import note
from .kernel_signature import check_fallback
from .lazy_kernel import LazyKernel

Function = TypeVar("Function", bound=Callable[..., Any])


@final
class Registration:
    """A kernel's place in the registry. It lasts until `remove`, or the end of a ``with``."""

    __module__ = "fastdispatch"
    __slots__ = ("_handle",)

    def __init__(self, handle: _core.KernelHandle, /) -> None:
        self._handle = handle

    def remove(self) -> None:
        """Remove the kernel. It is released once the calls inside it have returned."""
        self._handle.remove()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.remove()


def now_or_as_decorator(
    add: Callable[[Any], _core.KernelHandle], fn: object
) -> Registration | Callable[[Function], Function]:
    """Register ``fn``, or if there is none return a decorator that registers its function."""
    if fn is not None:
        return Registration(add(fn))

    def decorator(function: Function) -> Function:
        add(function)
        return function

    return decorator


@overload
def fallback(
    key: Key | str, fn: None = None, *, namespace: str | None = None, override: bool = False
) -> Callable[[Function], Function]: ...
@overload
def fallback(
    key: Key | str,
    fn: Callable[..., Any] | str,
    *,
    namespace: str | None = None,
    override: bool = False,
) -> Registration: ...
def fallback(
    key: Key | str,
    fn: Callable[..., Any] | str | None = None,
    *,
    namespace: str | None = None,
    override: bool = False,
) -> Registration | Callable[[Function], Function]:
    """Register one ``fn(op, args, kwargs)`` for every op of a namespace.

    With no ``namespace`` it serves every op, which only a layer's may. As a decorator it returns
    the function; with ``fn`` it returns a `Registration`. A ``"package.module:function"`` is
    imported on its first call.
    """
    found, origin = _core.key(key), origin_of(caller_frame())
    if not isinstance(namespace, str | None):
        raise TypeError(f"namespace must be a str, not {type(namespace).__name__}")
    if namespace == "":
        raise ValueError("namespace is empty; leave it out to serve every op")

    def add(function: Any) -> _core.KernelHandle:
        is_named = isinstance(function, str)
        if is_named:
            served = f"{namespace}::*" if namespace else "every op"
            function = LazyKernel(
                function, f"the {found.name!r} fallback for {served}", check_fallback
            )
        elif callable(function):
            check_fallback(function)
        else:
            raise TypeError(f"a fallback must be callable, not {type(function).__name__}")
        takes = ... if is_named else None
        handle = _core.register_fallback(
            namespace or "", found, function, bool(override), origin, takes
        )
        note(origin, function, handle.remove)
        return handle

    return now_or_as_decorator(add, fn)
