"""Registrations, and the two forms that make them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import EllipsisType
from typing import Any, TypeVar, final, overload

from .. import _core
from .._base.keys import Key
from .._base.origin import Origin, caller_frame, origin_of
from .._base.registration_log import note
from .birth import note_kernel
from .kernel_signature import Takes, check_fallback
from .lazy_kernel import LazyKernel

Function = TypeVar("Function", bound=Callable[..., Any])

# What a worker has in place of its sender's fallbacks, by the key's name and the namespace.
stand_ins: dict[tuple[str, str], tuple[object, _core.KernelHandle]] = {}


@final
class Registration(_core.ScopeBase):
    """A kernel's place in the registry. It lasts until `remove`, or the end of a ``with``."""

    __module__ = "fastdispatch"
    __slots__ = ("_end",)

    def __init__(self, handle: _core.KernelHandle, /) -> None:
        self._end = handle.remove

    def remove(self) -> None:
        """Remove the kernel. It is released once the calls inside it have returned."""
        self._end()


def now_or_as_decorator(
    fn: object,
    what: str,
    fit: Callable[[Callable[..., Any]], Takes],
    origin: Origin,
    commit: Callable[[Any, Takes | EllipsisType], _core.KernelHandle],
) -> Registration | Callable[[Function], Function]:
    """Register ``fn``, or if there is none return a decorator that registers its function.

    ``what`` names the slot, ``fit`` checks a function, and ``commit`` runs no Python code.
    """

    def add(function: Any) -> Registration:
        if not callable(function) and not isinstance(function, str):
            raise TypeError(f"{what} must be callable, not {type(function).__name__}")
        is_named = isinstance(function, str)
        if is_named:
            function = LazyKernel(function, what, fit)
        takes = ... if is_named else fit(function)
        note_kernel(function)
        # Ctrl-C can arrive as any call returns. `extend` has stored the handle by then, so the
        # kernel is either removed here or handed to the caller's `with`.
        made: list[_core.KernelHandle] = []
        try:
            made.extend(map(commit, [function], [takes]))
            note(origin, function, made[0].remove)
            return Registration(made[0])
        except BaseException:
            if made:
                made[0].remove()
            raise

    if fn is not None:
        return add(fn)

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
    frame = caller_frame()
    found, origin, code = _core.key(key), origin_of(frame), frame.f_code
    if not isinstance(namespace, str | None):
        raise TypeError(f"namespace must be a str, not {type(namespace).__name__}")
    if namespace == "":
        raise ValueError("namespace is empty; leave it out to serve every op")

    if stand_in := stand_ins.pop((found.name, namespace or ""), None):
        stand_in[1].remove()  # a job may register the fallback itself
    what = f"the {found.name!r} fallback for " + (f"{namespace}::*" if namespace else "every op")
    commit = partial(_core.register_fallback, namespace or "", found, bool(override), origin, code)
    return now_or_as_decorator(fn, what, check_fallback, origin, commit)
