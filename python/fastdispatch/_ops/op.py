"""The op class. Its base, in C++, holds what a call needs."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import FunctionType
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Generic,
    ParamSpec,
    Self,
    TypeVar,
    cast,
    final,
    overload,
)

from .. import _core
from .._base.keys import Key
from .._base.origin import caller_frame, origin_of
from .._base.parameter_layout import Shape
from .birth import Birth
from .kernel_signature import parameters_taken
from .reference import reduce_to_reference
from .registration import Function, Registration, now_or_as_decorator

if TYPE_CHECKING:
    from functools import cached_property
    from inspect import Signature
else:

    class cached_property:  # noqa: N801
        """That of functools, without the lock of Python 3.11, which a fork can catch held."""

        def __init__(self, compute: Callable[[Any], object]) -> None:
            self._compute, self.__doc__ = compute, compute.__doc__

        def __get__(self, op: object, owner: type | None = None) -> object:
            if op is None:
                return self
            return vars(op).setdefault(self._compute.__name__, self._compute(op))


P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")


def _slot(key: Key | str) -> Key | None:
    return None if isinstance(key, str) and key == "default" else _core.key(key)


class _LazySignature:
    """Keeps ``inspect`` out of the import, and leaves the class's own signature alone."""

    def __get__(self, op: Op[..., Any] | None, owner: type) -> Signature | None:
        from .signature import signature_of

        return None if op is None else signature_of(op.schema)


def _of_function(name: str) -> Any:
    """Return a property that gives that attribute of the function which an op was made from."""
    return property(lambda op: getattr(op.__wrapped__, name))


def _seeming_class(op: Any) -> type:
    """Have ``inspect`` and ``mock`` take an op for its function, as they ask with ``isinstance``.

    Compilers and picklers ask in the same way, and would go on to rebuild the bare function. They
    see an op, and for the same reason an op has no ``__globals__``.
    """
    is_tool = caller_frame().f_globals.get("__name__") in ("inspect", "unittest.mock")
    return FunctionType if is_tool and hasattr(op, "__code__") else type(op)


@final
class Op(_core.OpBase, Generic[P, R]):
    """An operator: a function whose kernel is chosen at each call. See `op` and `define`."""

    __module__ = "fastdispatch"
    __slots__ = ("__dict__", "__weakref__", "_birth")  # which functools.wraps must not copy
    __signature__ = _LazySignature()
    __code__ = _of_function("__code__")
    __defaults__ = _of_function("__defaults__")
    __kwdefaults__ = _of_function("__kwdefaults__")

    if TYPE_CHECKING:
        # An annotation would give the class an `__annotations__`, which hides the function's.
        _birth = cast(Birth, ...)

        def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R: ...
        def below(self, layer: Key | str, /) -> Callable[P, R]: ...
        @overload
        def __get__(self, instance: None, owner: type | None = None, /) -> Self: ...
        @overload
        def __get__(
            self: Op[Concatenate[Any, Q], R], instance: object, owner: type | None = None, /
        ) -> Callable[Q, R]: ...
        def __get__(self, instance: object, owner: type | None = None, /) -> object: ...

    else:
        __class__ = property(_seeming_class)

    def _describe(self) -> None:
        """Give a new object the attributes of a function. C++ calls it."""
        self.__name__ = self.__qualname__ = self.name.partition("::")[2].partition(".")[0]
        self.__module__ = _core.owner_of(self)
        self.__doc__ = str(_core.schema_of(self))

    @cached_property
    def schema(self) -> _core.Schema:
        """The op's parameters and returns."""
        return _core.schema_of(self)

    @cached_property
    def _shape(self) -> Shape:
        """An op from a function is given its own."""
        return Shape.of_schema(self.schema)

    @overload
    def register(
        self,
        key: Key | str,
        fn: None = None,
        *,
        backend: Key | str | None = None,
        override: bool = False,
    ) -> Callable[[Function], Function]: ...
    @overload
    def register(
        self,
        key: Key | str,
        fn: Callable[..., Any] | str,
        *,
        backend: Key | str | None = None,
        override: bool = False,
    ) -> Registration: ...
    def register(
        self,
        key: Key | str,
        fn: Callable[..., Any] | str | None = None,
        *,
        backend: Key | str | None = None,
        override: bool = False,
    ) -> Registration | Callable[[Function], Function]:
        """Register a kernel for a key, or for ``"default"``.

        As a decorator it returns the function; with ``fn`` it returns a `Registration`.
        ``backend`` limits a layer's kernel to calls on that backend. ``override`` allows taking a
        slot that another module holds. A ``"package.module:function"`` is imported on its first
        call.
        """
        frame = caller_frame()
        slot, origin, code = _slot(key), origin_of(frame), frame.f_code
        limit = None if backend is None else _core.key(backend)
        what = f"the {'default' if slot is None else slot.name!r} kernel of {self.name}"
        fit = partial(parameters_taken, self.name, self._shape)
        commit = partial(_core.register_kernel, self, slot, limit, bool(override), origin, code)
        return now_or_as_decorator(fn, what, fit, origin, commit)

    def kernel(self, key: Key | str) -> Callable[..., Any] | None:
        """Return the kernel registered for a key or for ``"default"``, or ``None``."""
        return _core.kernel_at(self, _slot(key))

    def explain(self, /, *args: P.args, **kwargs: P.kwargs) -> str:
        """Say which kernels this call would try, and why. It runs none of them."""
        return _core.explain(self, *args, **kwargs)

    def table(self) -> str:
        """List the op's kernels and the fallbacks that serve it, with their files and lines."""
        from .op_table import table_of_op

        return table_of_op(self)

    def remove(self) -> None:
        """Drop the op and its kernels. Later calls raise `DispatchError`."""
        _core.remove_op(self)

    def __repr__(self) -> str:
        return f"<op {self.name}>"

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[object, ...]:
        return reduce_to_reference(self)
