"""Guards as decorators."""

from __future__ import annotations

import functools
import sys
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from typing import Any

from .. import _core


class _Resumable:
    """Holds a guard while a generator runs, and only then.

    The guards that the generator itself entered leave and return with it, in their order.
    """

    def __init__(self, guard: _core.Guard) -> None:
        self._guard = guard
        self._suspended: tuple[object, ...] = ()

    def __enter__(self) -> None:
        if self._suspended:
            _core.resume(self._suspended)
        else:
            _core.mark(self)
            self._guard.__enter__()

    def __exit__(self, *exc_info: object) -> None:
        self._suspended = _core.suspend(self)


def _wrap_generator(guard: _core.Guard, fn: Callable[..., Any]) -> Callable[..., Any]:
    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        generator, running = fn(*args, **kwargs), _Resumable(guard)
        advance, value = generator.send, None
        while True:
            try:
                with running:
                    item = advance(value)
            except StopIteration as stop:
                return stop.value
            try:
                advance, value = generator.send, (yield item)
            except BaseException as error:  # noqa: BLE001
                advance, value = generator.throw, error

    return wrapper


def _start_unwatched(generator: AsyncGenerator[Any, Any]) -> Awaitable[Any]:
    """Hide a generator from the event loop, which would close it behind its wrapper's back."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda _: None)
    try:
        return generator.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)


def _wrap_async_generator(guard: _core.Guard, fn: Callable[..., Any]) -> Callable[..., Any]:
    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        generator, running = fn(*args, **kwargs), _Resumable(guard)
        step = _start_unwatched(generator)
        while True:
            try:
                with running:
                    item = await step
            except StopAsyncIteration:
                return
            try:
                step = generator.asend((yield item))
            except BaseException as error:  # noqa: BLE001
                step = generator.athrow(error)

    return wrapper


def _wrap_coroutine(guard: _core.Guard, fn: Callable[..., Awaitable[Any]]) -> Callable[..., Any]:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        with guard:
            return await fn(*args, **kwargs)

    return wrapper


def _wrap_function(guard: _core.Guard, fn: Callable[..., Any]) -> Callable[..., Any]:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        with guard:
            return fn(*args, **kwargs)

    return wrapper


def decorate(guard: _core.Guard, fn: Callable[..., Any]) -> Callable[..., Any]:
    """Return ``fn`` with the guard held whenever its body runs."""
    import inspect

    if isinstance(fn, staticmethod | classmethod):
        return type(fn)(decorate(guard, fn.__func__))
    if isinstance(fn, type) or not callable(fn):
        raise TypeError(f"a guard decorates a function, not {fn!r}")
    if inspect.isgeneratorfunction(fn):
        wrap = _wrap_generator
    elif inspect.isasyncgenfunction(fn):
        wrap = _wrap_async_generator
    elif inspect.iscoroutinefunction(fn):
        wrap = _wrap_coroutine
    else:
        wrap = _wrap_function
    return functools.wraps(fn)(wrap(guard, fn))
