"""Guards as decorators."""

from __future__ import annotations

import functools
import sys
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from types import AsyncGeneratorType, CoroutineType, FunctionType, GeneratorType
from typing import Any

from .. import _core


def _wrap_generator(guard: _core.Guard, fn: Callable[..., Any]) -> Callable[..., Any]:
    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        generator, running = fn(*args, **kwargs), _core.resumable(guard)
        advance, value = generator.send, None
        try:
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
        finally:
            with running:  # it is still open if Ctrl-C arrived in this frame
                generator.close()

    return wrapper


def _start_unwatched(generator: AsyncGenerator[Any, Any]) -> Awaitable[Any]:
    """Hide a generator from the event loop, which would close it behind its wrapper's back."""
    hooks = sys.get_asyncgen_hooks()
    try:
        sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda _: None)
        return generator.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)


def _wrap_async_generator(guard: _core.Guard, fn: Callable[..., Any]) -> Callable[..., Any]:
    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        generator, running = fn(*args, **kwargs), _core.resumable(guard)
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


def _wrap_unknown(guard: _core.Guard, fn: Callable[..., Any]) -> Callable[..., Any]:
    """Only its result can tell whether an op, an object or a decorator's wrapper runs later."""

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        with guard:
            result = fn(*args, **kwargs)
        wrap = _WRAPS_BY_RESULT.get(type(result))
        return result if wrap is None else wrap(guard, lambda: result)()

    return wrapper


_WRAPS_BY_RESULT: dict[type, Callable[[_core.Guard, Callable[..., Any]], Callable[..., Any]]] = {
    GeneratorType: _wrap_generator,
    AsyncGeneratorType: _wrap_async_generator,
    CoroutineType: _wrap_coroutine,
}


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
    elif type(fn) is FunctionType and not hasattr(fn, "__wrapped__"):
        wrap = _wrap_function
    else:
        wrap = _wrap_unknown
    return functools.wraps(fn)(wrap(guard, fn))
